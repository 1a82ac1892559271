"""What a score does not show: how a candidate's measured requests are worse than a rival's.

Each side is the trials of one candidate: its own, its rounds of confirmation, or both. Facts that a
record lacks, as those of a vendor's benchmark do, count against nobody.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.metrics import ITL_METRICS, LATENCIES
from enginesweep.core.records.measurements import Measurement, ReplyText, Slowdown
from enginesweep.core.records.run import Trial
from enginesweep.selection import early_stopping
from enginesweep.selection.ranking import gain, score_trial

# Sound engines differ too in how often they loop. The less two shares differ, the smaller must be
# the probability that chance did it.
_CHANCE_BY_MARGIN = ((0.5, 1e-3), (0.15, 1e-5))
_SHORTEST_FREEZE_MS = 200
_NOTICEABLE = 1.2
_GROSS = 2

_Level = tuple[str, str]
"""A workload's name and a load's."""


def _level(measurement: Measurement) -> _Level:
    """Returns a level's key. A capacity search has only one, since no two share their rates."""
    return measurement.workload, "its capacity" if measurement.is_auto else measurement.level


def _by_level(trials: Sequence[Trial]) -> dict[_Level, list[Measurement]]:
    found: dict[_Level, list[Measurement]] = {}
    for measurement in (m for trial in trials for m in trial.measurements):
        if not (measurement.is_auto and measurement.doubts):
            found.setdefault(_level(measurement), []).append(measurement)
    return found


def _median(values: Iterable[float | None]) -> float:
    """Of those that are known, or else 0."""
    return statistics.median([value for value in values if value is not None] or [0])


def _metric(measurements: Iterable[Measurement], name: str) -> float:
    return _median(measurement.metrics.get(name) for measurement in measurements)


def flaw(ours: Sequence[Trial], theirs: Sequence[Trial]) -> str | None:
    """Says how a candidate did less of the work than its rival. Such a candidate cannot win."""
    if stops_early := early_stopping.flaw(ours, theirs):
        return stops_early
    own, other = _by_level(ours), _by_level(theirs)
    pairs = {level: (own[level], other[level]) for level in own if level in other}
    for (workload, load), pair in pairs.items():
        if found := _fewer_prompt_tokens(*pair):
            return f"{found} ({workload} at {load})"
    # Text may break under one load only. But a few requests tell nothing unless they are pooled.
    groups = {f" ({w} at {load})": tuple(map(_forced, pair)) for (w, load), pair in pairs.items()}
    for workload in dict.fromkeys(name for name, _ in own):
        prose = tuple(_prose(levels, workload) for levels in (own, other))
        groups[f" ({workload} on real text)"] = prose
        if all(name != workload for name, _ in pairs):  # In rounds, each has only its best level.
            sides = (
                [m for t in s for m in t.measurements if m.workload == workload]
                for s in (ours, theirs)
            )
            groups[f" ({workload})"] = tuple(map(_forced, sides))
    groups = {where: pair for where, pair in groups.items() if all(pair)}
    groups[""] = tuple([r for pair in groups.values() for r in pair[side]] for side in (0, 1))
    broken = (found + where for where, pair in groups.items() if (found := _broken_text(*pair)))
    return next(broken, None)


def _forced(measurements: Sequence[Measurement]) -> list[ReplyText]:
    return [reply for measurement in measurements for reply in measurement.replies]


def _prose(levels: dict[_Level, list[Measurement]], workload: str) -> list[ReplyText]:
    readings = (m.real_text for (name, _), ms in levels.items() if name == workload for m in ms)
    return [reply for reading in readings if reading for reply in reading.replies]


def _fewer_prompt_tokens(ours: Sequence[Measurement], theirs: Sequence[Measurement]) -> str | None:
    own, other = ours[-1], theirs[-1]
    # A synthetic prompt has been held against its target. Other requests have other prompts.
    is_alike = own.target_input_tokens_mean is None and own.requests == other.requests
    if not is_alike or own.metrics.get("error_rate") or other.metrics.get("error_rate"):
        return None
    if own.input_tokens_max is None or other.input_tokens_max is None:
        return None
    for what, counted, expected in (
        ("an average", own.input_tokens_mean, other.input_tokens_mean),
        ("the longest", own.input_tokens_max, other.input_tokens_max),
    ):
        excused = max(0, other.template_tokens - own.template_tokens)
        if counted and expected and expected - counted - excused > max(8, 0.02 * expected):
            return (
                f"it cuts prompts short: it counted {counted:.0f} tokens in {what} prompt, and its "
                f"rival {expected:.0f}"
            )
    return None


def _is_more_common(ours: Sequence[bool], theirs: Sequence[bool]) -> bool:
    """Tells whether our share is beyond twice theirs, by Fisher's exact test."""
    own, hits, total = sum(ours), sum(ours) + sum(theirs), len(ours) + len(theirs)
    margin = statistics.fmean(ours) - 2 * statistics.fmean(theirs)
    ways = sum(
        math.comb(hits, count) * math.comb(total - hits, len(ours) - count)
        for count in range(own, min(hits, len(ours)) + 1)
    )
    chance = ways / math.comb(total, len(ours))
    return any(margin >= least and chance < most for least, most in _CHANCE_BY_MARGIN)


def _is_poorer(variety: float, usual: float) -> bool:
    """Tells whether a reply is far less varied than usual. Two kinds of loop count as equal."""
    return variety < min(0.7 * usual, usual - 0.2)


def _broken_text(ours: Sequence[ReplyText], theirs: Sequence[ReplyText]) -> str | None:
    if not ours or not theirs:
        return None
    least, last, usual = (statistics.median(figures) for figures in zip(*theirs, strict=True))
    signs: tuple[tuple[str, Callable[[ReplyText], bool]], ...] = (
        ("loop or go blank", lambda reply: _is_poorer(reply.least_variety, least)),
        ("end in a loop or blank", lambda reply: _is_poorer(reply.last_variety, last)),
        # Beside a rival that loops, any text would look unfamiliar.
        (
            "end in noise",
            lambda reply: reply.unfamiliar >= max(0.7, (1 + usual) / 2) and last >= 0.5,
        ),
    )
    for what, shows in signs:
        own, other = list(map(shows, ours)), list(map(shows, theirs))
        if _is_more_common(own, other):
            return (
                f"its output breaks: {sum(own)} of {len(own)} measured replies {what}, and "
                f"{sum(other)} of its rival's {len(other)}"
            )
    return None


def concern(ours: Sequence[Trial], theirs: Sequence[Trial], sweep: Sweep) -> str | None:
    """Says why a winner may serve worse than its score promises, so that a person must decide.

    `theirs` is empty if nothing is live. Medians over the trials keep one mishap from counting.
    """
    found = (
        *early_stopping.concerns(ours, theirs, _lead(ours, theirs, sweep)),
        *_overloads(ours, theirs),
        *_freezes(ours, theirs, sweep),
        *_slowdowns(ours, theirs, sweep),
        *_slow_answers(ours, theirs),
    )
    return next(iter(found), None)


def _overloads(ours: Sequence[Trial], theirs: Sequence[Trial]) -> Iterator[str]:
    """Yields the loads at which only the candidate falls behind. Its score may hide them."""

    def falls_behind(measurements: Sequence[Measurement]) -> bool:
        return 2 * sum(m.is_overloaded for m in measurements) > len(measurements)

    other = _by_level(theirs)
    for level, own in _by_level(ours).items():
        where = "{} at {}".format(*level)
        if (
            not own[0].request_rate
            or own[0].is_auto
            or level not in other
            or falls_behind(other[level])
        ):
            continue
        # Both got the same arrivals, so a short level shows more beside the rival than alone.
        own_s, other_s = (_median(m.duration_s for m in side) for side in (own, other[level]))
        is_late = own[0].requests == other[level][0].requests and own_s > 1.1 * other_s + 0.1
        if falls_behind(own) or is_late:
            yield f"it does not keep up with a load that what is live does ({where})"


def _scoring_levels(trials: Sequence[Trial], sweep: Sweep) -> set[_Level]:
    return {_level(m) for trial in trials for m in score_trial(trial, sweep).levels}


def _freezes(ours: Sequence[Trial], theirs: Sequence[Trial], sweep: Sweep) -> Iterator[str]:
    accepted_ms = max(sweep.goal.limits.get(name, 0) for name in ITL_METRICS)
    others, scoring = _by_level(theirs), _scoring_levels(theirs, sweep)
    for level, own in _by_level(ours).items():
        pause_ms = _median(m.pause_ms for m in own)
        usual_ms = min(_metric(own, "itl_p50_ms"), _metric(own, "tpot_p50_ms"))
        # A stream waits while others' prompts are read, but no longer than those wait themselves.
        prefill_ms = min(
            1.5 * _metric(own, "ttft_p99_ms"), own[0].users * _metric(own, "ttft_p50_ms")
        )
        other = others.get(level) or [
            m for key in scoring if key[0] == level[0] for m in others.get(key, ())
        ]
        other_ms = _median(m.pause_ms for m in other)
        if other_ms:
            prefill_ms = min(prefill_ms, 40 * usual_ms)
        if pause_ms > max(_SHORTEST_FREEZE_MS, accepted_ms, 4 * usual_ms, prefill_ms, 2 * other_ms):
            against = f", and those of what is live {other_ms:.0f} ms" if other_ms else ""
            yield (
                f"its streams freeze: a quarter or more have a gap of {pause_ms:.0f} ms{against} "
                f"({level[0]} at {level[1]}). A limit on itl_max_ms says what you accept"
            )


def _typical(slowdowns: Sequence[Slowdown], over: Slowdown | None = None) -> Slowdown:
    """The median of each ratio, less what a rival has too."""
    return Slowdown(
        **{
            name: (_median(getattr(one, name) for one in slowdowns) or 1)
            / max(1, getattr(over, name, 1))
            for name in LATENCIES
        }
    )


def _lead(ours: Sequence[Trial], theirs: Sequence[Trial], sweep: Sweep) -> float:
    own, other = (_median(score_trial(t, sweep).score for t in side) for side in (ours, theirs))
    return gain(own, other, sweep.goal) if own and other else 0.5


def _slowdowns(ours: Sequence[Trial], theirs: Sequence[Trial], sweep: Sweep) -> Iterator[str]:
    lead, part = _lead(ours, theirs, sweep), "tpot" if sweep.goal.objective == "latency" else "e2e"
    for workload in sweep.workloads:
        own, other = (
            [m for t in side for m in score_trial(t, sweep).levels if m.workload == workload.name]
            for side in (ours, theirs)
        )
        own_text, other_text = (
            [m.real_text.slowdown for m in side if m.real_text] for side in (own, other)
        )
        on_text = _typical(own_text, over=_typical(other_text))
        breaks_limit = any(
            _metric(own, name) * getattr(on_text, name.partition("_")[0], 0) > bound
            for name, bound in sweep.goal.limits.items()
        )
        matters = breaks_limit or getattr(on_text, part) > 1 + lead
        if on_text.exceeds(_NOTICEABLE if matters else _GROSS):
            yield (
                f"it is slower on real text than on random tokens: requests take "
                f"{on_text.describe()} ({workload.name})"
            )
        # No lead makes up for a trend. But one measurement cannot tell a mild one from noise.
        own_end, other_end = ([m.slowdown or Slowdown() for m in side] for side in (own, other))
        at_end = _typical(own_end, over=_typical(other_end))
        if len(own) >= 3 and at_end.exceeds(_NOTICEABLE):
            yield (
                f"it gets slower as it runs: at the end of a level, requests take "
                f"{at_end.describe()} ({workload.name})"
            )


def _slow_answers(ours: Sequence[Trial], theirs: Sequence[Trial]) -> Iterator[str]:
    """Yields a concern if the gate's probes were slow. Only they stop as real requests do."""
    own_ms, other_ms = (_median(trial.probe_itl_ms for trial in side) for side in (ours, theirs))
    loaded_ms = _metric((m for trial in ours for m in trial.measurements), "itl_p50_ms")
    if loaded_ms and own_ms > max(3 * loaded_ms, loaded_ms + 10, 1.2 * other_ms):
        yield (
            f"it is slower on real questions: {own_ms:.0f} ms between tokens in the gate's probes, "
            f"and {loaded_ms:.0f} ms in the measured requests"
        )
