"""Which load level a trial measures next, and when it has measured enough."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from enginesweep.core import capacity
from enginesweep.core.config.space import Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.measure import early_end
from enginesweep.report.progress import figure
from enginesweep.selection.paired_test import CLEAR_MISS
from enginesweep.selection.ranking import ScoredTrial, rank, score_trial
from enginesweep.steps.trial import capacity_search, score_bounds
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial
from enginesweep.steps.trial.score_bounds import load_of, merit
from enginesweep.steps.trial.shortcuts import Shortcuts

NEAR = math.log(1.05)
"""A trial that comes so near to the leader counts as one, since noise may have put it behind."""
_FAR = math.log(1.2)
"""A level that is so far behind shows it with a few requests."""
_ELSEWHERE = math.log(2)
"""How much better than the leader a trial is taken to be at most, under a later workload."""
_LONGEST_STEP = 4
_FEWEST_REPLIES = 10
_NO_SHORTCUTS = Shortcuts()


def _doubt(measurement: Measurement) -> str:
    return f"{measurement.doubts[0]} ({measurement.workload} at {measurement.level})"


def ends_ladder(sweep: Sweep, level: Measurement) -> bool:
    """Tells whether it is too much, as heavier loads would be too. Cost falls with the load."""
    if sweep.search.full_ladder:
        return False
    return level.is_overloaded or any(
        (level.metrics.get(name) or 0) > bound and (name == "error_rate" or not level.doubts)
        for name, bound in sweep.goal.load_limits.items()
    )


@dataclass(frozen=True)
class Ladder:
    """One workload's levels, as far as a trial has measured them."""

    sweep: Sweep
    workload: Workload
    settings: Options
    measured: Sequence[Measurement]
    shortcuts: Shortcuts

    @cached_property
    def lightest_miss(self) -> Measurement | None:
        misses = (level for level in self.measured if ends_ladder(self.sweep, level))
        return min(misses, key=load_of, default=None)

    @cached_property
    def left(self) -> list[Level]:
        """The levels that the whole curve still lacks, rising."""
        if self.workload.is_auto and self.measured:
            level = capacity_search.next_level(self.workload, self.sweep.goal, self.measured)
            return [level] if level else []
        done = set(map(load_of, self.measured))
        end = load_of(self.lightest_miss) if self.lightest_miss else math.inf
        levels = self.sweep.levels(self.workload, self.settings)
        return [level for level in levels if load_of(level) < end and load_of(level) not in done]

    @cached_property
    def reached(self) -> float:
        return score_bounds.reached(self.measured, self.sweep.goal)

    def at_most(self, level: Level) -> float:
        goal, load = self.sweep.goal, load_of(level)
        if not self.measured:
            leader = self.shortcuts.leader
            own = (m for m in (leader.levels if leader else ()) if m.workload == self.workload.name)
            return next((merit(m.metrics, goal) + _ELSEWHERE for m in own), math.inf)
        if self.workload.is_auto:
            load = capacity_search.at_most(self.measured, goal)
        return score_bounds.at_most(load, self.measured, goal)

    @cached_property
    def ceiling(self) -> float:
        return max([self.reached, *map(self.at_most, self.left)])

    @property
    def peak_users(self) -> int:
        """The most users at a level that a climb from the bottom would have reached."""
        levels = capacity.scoring(self.measured, self.sweep.goal) or self.measured
        miss = None if self.workload.is_auto else self.lightest_miss
        return max((m.users for m in levels if not miss or load_of(m) <= load_of(miss)), default=0)

    def is_leap(self, level: Level) -> bool:
        """Tells whether a trial goes to it past a level that might have ended the ladder."""
        can_end = self.sweep.goal.load_limits or level.request_rate
        heaviest = max(
            (load_of(m) for m in self.measured if load_of(m) < load_of(level)), default=0
        )
        skipped = any(heaviest < load_of(other) < load_of(level) for other in self.left)
        return bool(can_end and skipped and not level.is_auto and not self.shortcuts.earlier)

    def first(self) -> Level:
        wanted = self.shortcuts.first_loads.get(str(self.workload.name))
        if not wanted or not (
            self.shortcuts.earlier or score_bounds.gains_from_load(self.sweep.goal)
        ):
            return self.left[0]
        return min(self.left, key=lambda level: abs(math.log(load_of(level) / wanted)))

    def choose(self, levels: Sequence[Level]) -> Level | None:
        """Goes up from the heaviest level that passed, and then down."""
        miss = self.lightest_miss
        passed = [load_of(m) for m in self.measured if not miss or load_of(m) < load_of(miss)]
        if passed or not miss:
            heavier = (level for level in levels if load_of(level) > max(passed))
            return next(heavier, levels[-1] if levels else None)
        # Beyond its limit, a latency seldom falls faster than the load.
        step = min(max(capacity.pressure(miss, self.sweep.goal), 1), _LONGEST_STEP)
        likely = [level for level in levels if load_of(level) <= load_of(miss) / step]
        return likely[-1] if likely else next(iter(levels), None)

    def is_ruled_out(self, level: Level) -> bool:
        """Tells whether a round may leave out a level, once another has scored.

        One mishap must not keep a side from its best level, so that takes two. A challenger gets
        no load beyond those at which it has scored.
        """
        goal, load = self.sweep.goal, load_of(level)
        if load < min(map(load_of, self.measured)) and score_bounds.gains_from_load(goal):
            return True
        best_levels = (m for t in self.shortcuts.earlier for m in score_trial(t, self.sweep).levels)
        loads = [load_of(m) for m in best_levels if m.workload == self.workload.name]
        if not (self.shortcuts.is_live or (loads and min(loads) <= load <= max(loads))):
            return True
        clearly = 0
        for start in self.shortcuts.earlier:
            own = [m for m in start.measurements if m.workload == self.workload.name]
            best = score_bounds.reached(own, goal)
            clearly += any(
                (
                    load_of(m) <= load
                    and (m.is_overloaded or capacity.pressure(m, goal) > CLEAR_MISS)
                )
                or (load_of(m) == load and merit(m.metrics, goal) < best - NEAR)
                for m in own
            )
        return clearly >= 2


@dataclass(frozen=True)
class Progress:
    """Where a trial stands against the leader. Trials, vendors' benchmarks and reuse ask this."""

    sweep: Sweep
    settings: Options
    measured: Sequence[Measurement]
    shortcuts: Shortcuts = _NO_SHORTCUTS

    @cached_property
    def ladders(self) -> dict[str | None, Ladder]:
        def ladder(workload: Workload) -> Ladder:
            own = [level for level in self.measured if level.workload == workload.name]
            return Ladder(self.sweep, workload, self.settings, own, self.shortcuts)

        return {workload.name: ladder(workload) for workload in self.sweep.workloads}

    def _merit(self, scored: ScoredTrial | None) -> float:
        return (
            merit({self.sweep.goal.metric: scored.score}, self.sweep.goal) if scored else -math.inf
        )

    def _mean(self, of: Callable[[Ladder], float]) -> float:
        terms = [ladder.workload.weight * of(ladder) for ladder in self.ladders.values()]
        weights = sum(workload.weight for workload in self.sweep.workloads)
        return -math.inf if -math.inf in terms else sum(terms) / weights

    def _could_reach(self, ladder: Ladder, value: float, target: float) -> bool:
        """Tells whether it could, with this merit under one workload and luck under the others."""
        return self._mean(lambda one: value if one is ladder else one.ceiling) >= target

    @property
    def leads(self) -> bool:
        return self._mean(lambda one: one.reached) >= self._merit(self.shortcuts.leader) - NEAR

    @property
    def is_behind(self) -> bool:
        """Whether no level that is left could make it the leader."""
        return self._mean(lambda one: one.ceiling) < self._merit(self.shortcuts.leader)

    @property
    def is_far_behind(self) -> bool:
        return self._mean(lambda one: one.ceiling) < self._merit(self.shortcuts.leader) - _FAR

    @property
    def is_rough(self) -> bool:
        """Whether a score may rest on a level that had only enough requests to lose."""
        return any(
            merit(m.metrics, self.sweep.goal) > self.ladders[m.workload].reached - NEAR
            for m in self.measured
            if m.ended_early == "behind"
        )

    @property
    def is_given_up(self) -> bool:
        """Whether it is cut short as it stands. Its checks then wait until it gets a round."""
        return bool(self.shortcuts.leader and self.cut_short())

    def next_level(
        self, workload: Workload, first_rate: Callable[[], float] = lambda: 1
    ) -> Level | None:
        """Returns the workload's level to measure next. None ends it, until another has gone on.

        A search for the capacity begins at `first_rate`.
        """
        ladder, shortcuts = self.ladders[workload.name], self.shortcuts
        levels = ladder.left
        if shortcuts.earlier and ladder.reached > -math.inf and not workload.is_auto:
            better = (level for level in levels if ladder.at_most(level) > ladder.reached)
            levels = [level for level in better if not ladder.is_ruled_out(level)]
        elif shortcuts.leader and not self.leads:
            lacks_score = ladder.reached == -math.inf
            target = self._merit((lacks_score and shortcuts.live) or shortcuts.leader) - NEAR
            bounds = ((level, ladder.at_most(level)) for level in levels)
            levels = [
                level
                for level, bound in bounds
                if bound > ladder.reached and self._could_reach(ladder, bound, target)
            ]
        if not levels or ladder.measured:
            return next(iter(levels), None) if workload.is_auto else ladder.choose(levels)
        if workload.is_auto:
            return capacity_search.level_at(first_rate(), workload, self.sweep.goal, ())
        return ladder.first()

    def early_end(self, workload: Workload) -> early_end.Rules | None:
        """Returns the rules by which the workload's next level may end early."""
        ladder, goal = self.ladders[workload.name], self.sweep.goal
        if not self.shortcuts.ends_levels:
            return None
        if workload.has_own_requests:  # The first few need not be like the rest.
            return early_end.Rules()
        # Broken text shows only in so many replies, so each candidate gives them once.
        before = (*self.measured, *(m for t in self.shortcuts.earlier for m in t.measurements))
        has_replies = any(
            m.workload == workload.name and m.requests >= _FEWEST_REPLIES for m in before
        )
        fewest = early_end.FEWEST_REQUESTS if has_replies else _FEWEST_REPLIES
        is_stated = workload.requests or workload.requests_per_user != Workload().requests_per_user
        target = self._merit(self.shortcuts.leader) - _FAR
        return early_end.Rules(
            math.inf if is_stated else fewest,
            lambda figures: (
                not self.leads and not self._could_reach(ladder, merit(figures, goal), target)
            ),
            lambda figures: has_replies and merit(figures, goal) < ladder.reached - _FAR,
        )

    def cut_short(self) -> str | None:
        """Says why the trial lacks some of its curve, or has only a rough score, if so."""
        is_partial = any(ladder.left for ladder in self.ladders.values())
        if self.shortcuts.earlier:
            return "a round measures only the levels that decide" if is_partial else None
        if not (leader := self.shortcuts.leader) or self.leads or not (is_partial or self.is_rough):
            return None
        score = f"{figure(leader.score)} {self.sweep.goal.metric}"
        return f"it could not catch {leader.trial.label}, which has {score}"


def progress(running: RunningTrial, shortcuts: Shortcuts) -> Progress:
    trial = running.trial
    return Progress(running.run.plan.sweep, trial.settings, trial.measurements, shortcuts)


def expected_rate(running: RunningTrial, workload: Workload) -> float | None:
    """Returns the capacity of the same candidate, or else the leader's, or else the prediction."""
    plan, candidate = running.run.plan, running.trial.candidate
    alone = plan.sweep.model_copy(update={"workloads": (workload,)})
    known = [scored for scored in rank(running.run.all_trials(), alone) if scored.score]
    # The leader may have other hardware, so it comes last.
    known.sort(
        key=lambda s: (s.trial.candidate != candidate, s.trial.candidate.space != candidate.space)
    )
    predicted = plan.predicted_rates.get(candidate.space, {}).get(str(workload.name))
    return known[0].levels[0].request_rate if known else predicted


def record(running: RunningTrial, measurement: Measurement) -> None:
    """Adds the measurement to the trial, with a warning if the client limited it.

    A ladder's levels are kept rising, and those of a search for the capacity in their order.
    """
    names = [workload.name for workload in running.run.plan.sweep.workloads]
    levels = sorted(
        (*running.trial.measurements, measurement),
        key=lambda m: (names.index(m.workload), 0 if m.is_auto else load_of(m)),
    )
    running.note(measurements=tuple(levels))
    if measurement.client_limited:
        running.warn(f"{running.trial.label}: {_doubt(measurement)}")


def distrust(trial: Trial, workload: str) -> Rejection | None:
    """Says why no level of the workload can be ranked. An overloaded one can, as a miss."""
    levels = [m for m in trial.measurements if m.workload == workload]
    if not levels or any(not level.doubts or level.is_overloaded for level in levels):
        return None
    return Rejection(next(iter(levels[-1].doubt_kinds), "reply_length"), _doubt(levels[-1]))
