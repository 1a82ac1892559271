"""Gets replies of the length that a workload asks for, or finds that the server cannot give them.

Ollama and TGI pass over `ignore_eos`, and gpt-oss's chat route fails once the model's turn has
ended. Such a server is measured with normal stopping, where the length is only a cap.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from enginesweep.measure import doubts
from enginesweep.measure.requests import Traffic
from enginesweep.measure.stream import Sample

WarmUp = Callable[[Traffic, int | None], Sequence[Sample]]
"""Sends so many of a level's warm-up requests, or all."""


def with_normal_stopping(traffic: Traffic, why: str) -> Traffic:
    return replace(traffic, dialect=traffic.dialect.counting_only(), why_not_forced=why)


def _stricter(traffic: Traffic, warm_up: WarmUp) -> Traffic | None:
    """Adds the next means against replies that end early, if any. Each costs the sampler time."""
    dialect = traffic.dialect
    if dialect.spares_min_tokens:
        return replace(traffic, dialect=replace(dialect, spares_min_tokens=False))
    if dialect.banned_tokens == traffic.end_tokens:
        return None
    banning = replace(traffic, dialect=replace(dialect, banned_tokens=traffic.end_tokens))
    (tried,) = warm_up(banning, 1)
    return None if tried.error else banning


def _broke_off(samples: Sequence[Sample]) -> str | None:
    """Returns an error that forcing may have caused. A busy server answers otherwise."""
    broken = (s for s in samples if s.http_status in (200, 400, 500) and not doubts.is_short(s))
    return next(filter(None, (sample.error for sample in broken)), None)


def _fails_only_when_forced(traffic: Traffic, warm_up: WarmUp) -> bool:
    plain = warm_up(with_normal_stopping(traffic, "to compare"), None)
    if _broke_off(plain) or not any(map(doubts.has_stopped_early, plain)):
        return False
    return _broke_off(warm_up(traffic, None)) is not None  # Or else it was a mishap.


def adapted(traffic: Traffic, samples: Sequence[Sample], warm_up: WarmUp) -> Traffic | None:
    """Returns the traffic with which to start the level again, if these samples call for that."""
    if traffic.why_not_forced:
        return None
    samples = [sample for sample in samples if not sample.may_stop]
    short = list(filter(doubts.is_short, samples))
    if short and (stricter := _stricter(traffic, warm_up)):
        return stricter
    if traffic.workload.stopping == "forced":
        return None
    # A reply that a limit has cut is no sign of this, but of a context that is too short.
    if short and all(map(doubts.has_stopped_early, short)):
        return with_normal_stopping(traffic, "the server cannot force a reply's length")
    if (error := _broke_off(samples)) and _fails_only_when_forced(traffic, warm_up):
        return with_normal_stopping(traffic, f"a reply of forced length fails with {error}")
    return None
