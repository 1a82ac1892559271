"""Which candidates a run may try, in what order, and within what budget."""
