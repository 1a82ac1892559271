"""How long runs that are under way will yet take: `plan`'s estimate, less what is done.

A run's own trials correct it, as those of earlier runs do. It is for a run on this machine, where
one trial or round follows another.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from enginesweep.core.config.space import Candidate
from enginesweep.selection.paired_test import FEWEST_ROUNDS
from enginesweep.selection.verdict import same_workers
from enginesweep.steps.estimate.earlier_runs import as_past_run
from enginesweep.steps.estimate.likely_run import Case, Duel, LikelyRun
from enginesweep.steps.estimate.pricing import Pricing
from enginesweep.steps.estimate.task import pricing_of, simulate
from enginesweep.store.runs import Run


class TimeLeft(NamedTuple):
    """A prediction, from the start of the trial or the round that is under way."""

    current_s: float
    later_s: float
    is_guess: bool = False
    """Whether it rests on a single trial, or on a speed that no trial has measured."""
    current: Literal["trial", "round"] = "trial"


def _state(run: Run) -> tuple[int, ...]:
    """Changes when a trial or a round begins or ends. It takes only listings."""
    folders = ("picks", "trials", "stops", "rounds", "confirmations")
    counts = (len(run.store.names(run.key(folder))) for folder in folders)
    return *counts, run.store.has(run.key("selection.json"))


def _trials_left(run: Run, expected: Sequence[Candidate]) -> list[Candidate]:
    """Those that are picked, and as many others as the search is still expected to try."""
    picks, done = run.picks(), run.trial_numbers()
    picked, ended = {pick.candidate.key for pick in picks}, {stop.queue for stop in run.stops()}
    spaces = run.plan.sweep.spaces
    others = [c for c in expected if c.key not in picked and spaces[c.space].queue not in ended]
    begun = [pick.candidate for pick in picks if pick.number not in done]
    return begun + others[: max(len(expected) - len(picks), 0)]


def _rounds_left(run: Run) -> Duel:
    """Those of a leader that has been selected. After the fewest, any may be the last."""
    selection = run.selection()
    if not selection or selection.verdict != "confirm" or selection.winner in run.confirmations():
        return Duel()
    leader, rival = (run.trial(number or 0) for number in (selection.winner, selection.rival))
    if leader is None:
        return Duel()
    sides = [t.candidate for t in (leader, rival) if t and same_workers(run.plan, leader, t)]
    played = sum(again.number == leader.number for again in run.repeats())
    is_ungated = bool(leader.cut_short) or leader.number not in run.trial_numbers()
    has_gate = bool(run.plan.sweep.quality) and is_ungated and not played
    return Duel(sides, max((FEWEST_ROUNDS if rival else 1) - played, 1), has_gate)


def _predict(run: Run, likely: LikelyRun, expected: Sequence[Candidate]) -> TimeLeft:
    if run.selection():
        trials, duel = [], _rounds_left(run)
    else:
        trials, duel = _trials_left(run, expected), likely.duel(expected, Case.EXPECTED)
    if not (candidates := [*trials, *duel.sides]):
        return TimeLeft(0, 0)
    own = as_past_run(run)
    earlier = replace(likely.earlier, past=[own, *likely.earlier.runs])
    pricing, built = Pricing(replace(likely, earlier=earlier), candidates), set[str]()
    numbered = enumerate(trials, len(own.trials) + len(likely.reused))
    steps = [pricing.trial(one, results, built, Case.EXPECTED) for results, one in numbered]
    steps += pricing.rounds(duel, Case.EXPECTED)
    seconds = [sum(charge.seconds for charge in step.charges) for step in steps]
    is_untimed = any(pricing.corrections.of("measuring", one) is None for one in candidates)
    is_guess = is_untimed or pricing.corrections.trials < 2
    return TimeLeft(sum(seconds[:1]), sum(seconds[1:]), is_guess, "trial" if trials else "round")


class Countdown:
    """Follows the runs of one DAG through the store."""

    def __init__(self, runs: Sequence[Run], likely_run_of: Callable[[Run], LikelyRun]) -> None:
        self._runs, self._likely_run_of = runs, likely_run_of
        self._states: dict[str, tuple[int, ...]] = {}
        self._left: dict[str, TimeLeft] = {}

    @functools.cached_property
    def _expected(self) -> dict[str, tuple[LikelyRun, Sequence[Candidate]]]:
        """Each sweep's likely run, and the trials of it that its budget is likely to allow."""
        found = {}
        for run in self._runs:
            likely = self._likely_run_of(run)
            expected, _ = simulate(pricing_of(likely), Case.EXPECTED)
            found[run.sweep] = likely, likely.trials[Case.EXPECTED][: expected.trials]
        return found

    def update(self) -> TimeLeft | None:
        """Returns a new prediction if a run has moved on since the last one, or else None."""
        before, self._states = self._states, {run.sweep: _state(run) for run in self._runs}
        moved = [run for run in self._runs if self._states[run.sweep] != before.get(run.sweep)]
        if not moved:
            return None
        self._left |= {run.sweep: _predict(run, *self._expected[run.sweep]) for run in moved}
        busy = max(self._left[run.sweep] for run in moved)
        all_s = sum(left.current_s + left.later_s for left in self._left.values())
        is_guess = any(left.is_guess for left in self._left.values())
        return busy._replace(later_s=max(all_s - busy.current_s, 0), is_guess=is_guess)
