"""Which earlier results a queue's slots measure again, and which slots do it."""

from collections.abc import Callable, Sequence

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.reuse import Inheritance
from enginesweep.core.records.run import Pick, Plan
from enginesweep.selection.ranking import rank
from enginesweep.steps.reuse import second_look

_SLOTS_FOR_ONE_SET_ASIDE = 4


def waiting(
    plan: Plan,
    queue: str,
    inherited: Sequence[Inheritance],
    picks: Sequence[Pick],
    admits: Callable[[Candidate], bool],
) -> list[Candidate]:
    """Returns those that this run may still take: what may be a one-off, then what is old.

    Within each, the best come first. A run takes `search.max_second_looks` on each queue.
    """
    due = [old.trial for part in inherited for old in part.reused if old.second_look]
    due += [trial for part in inherited for trial in part.unsettled]
    ranked = [scored.trial for scored in rank(due, plan.sweep)]
    ranked.sort(key=lambda trial: second_look.is_old(plan, trial))
    own = [t.candidate for t in ranked if plan.sweep.spaces[t.candidate.space].queue == queue]
    picked = {pick.candidate.key for pick in picks}
    left = [candidate for candidate in own if candidate.key not in picked]
    room = plan.sweep.search.max_second_looks - (len(own) - len(left))
    return list(filter(admits, left))[: max(room, 0)]


def have_their_turn(plan: Plan, queue: str, picks: Sequence[Pick], count: int) -> bool:
    """Tells whether the slots that are left are all set aside for second looks.

    Without such slots, a space that is too large to finish would never have a slot to spare.
    """
    left = plan.slots[queue] - sum(pick.queue == queue for pick in picks)
    return 0 < left <= min(count, plan.slots[queue] // _SLOTS_FOR_ONE_SET_ASIDE)
