"""`heuristic`: a roofline model, corrected by every trial, picks the most gain for the cost.

1. `roofline` predicts memory, prefill and decode from the model's shape and the data sheet.
2. `belief` corrects that by the trials so far, and learns how much each option matters.
3. `failures` gives each candidate a chance of working, from its memory and from what has failed.
4. `pool` narrows the spaces down, and `strategy` draws possible outcomes for what is left.
5. The next trial is the one with the most expected gain over the square root of its `cost`.
"""
