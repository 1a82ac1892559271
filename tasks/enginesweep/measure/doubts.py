"""Reasons not to believe a measurement, as pure functions of raw samples."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from enginesweep.core.config.workload import Level
from enginesweep.core.plural import counted
from enginesweep.core.prompt import text_of
from enginesweep.core.records.measurements import DoubtKind
from enginesweep.measure import steadiness
from enginesweep.measure.load import Load
from enginesweep.measure.requests import Traffic
from enginesweep.measure.stream import EMPTY, Sample

# Below this the client's delays are scheduling noise, however short the measurement is.
_NOTICEABLE_S = 0.25
_PROMPTS_TO_COUNT = 16
_BEHIND = 1.03
"""A server that needs so many times as long as the arrivals took does not keep up."""
_FEWEST_REQUEST_TIMES = 5
_FEWEST_IN_TIME = 0.85
"""If more turns than the rest outlast a level, the server has not had the level's rate."""


class Doubt(NamedTuple):
    kind: DoubtKind
    text: str


def about_client(load: Load) -> Doubt | None:
    """Says why the figures describe the load generator and not the server, if they do."""
    duration_s = load.duration_s
    if load.client_stalled_s > max(_NOTICEABLE_S, 0.05 * duration_s):
        how = f"was stalled for {load.client_stalled_s:.2f} s of {duration_s:.2f} s"
    elif load.client_cpu_s > max(_NOTICEABLE_S, 0.9 * duration_s):
        how = f"needed {load.client_cpu_s / duration_s:.0%} of a core"
    elif (delays_s := load.send_delays_s) and delays_s[len(delays_s) * 9 // 10] > _NOTICEABLE_S:
        how = f"sent a tenth of its requests {delays_s[len(delays_s) * 9 // 10]:.2f} s late or more"
    else:
        return None
    return Doubt("client_limited", f"client-limited: the load generator {how}")


def about_pace(load: Load, level: Level, *, is_trace: bool) -> Doubt | None:
    """Says why an open loop does not show that the server keeps up, if it does not."""
    if not (rate := level.request_rate):
        return None
    if not (level.is_auto or is_trace):
        backlog = steadiness.falls_behind(load.samples, rate)
        return Doubt("overloaded", backlog) if backlog else None
    needed_s = steadiness.sustained_s(load.samples, load.offered_s)
    # A stated speed is no search for the edge, and a short trace may end in a burst.
    allowed_s = load.offered_s * _BEHIND if level.is_auto else load.offered_s * 1.1 + 2
    service_s = steadiness.service_s(load.samples)
    is_short = level.is_auto and load.offered_s < _FEWEST_REQUEST_TIMES * service_s
    # While a batch fills, its streams slow down as they would under a backlog.
    if needed_s > allowed_s + is_short * service_s:
        served = f"it served {len(load.samples) / needed_s:.3g}"
        text = f"it does not keep up with {rate:.4g} requests a second: {served}"
        return Doubt("overloaded", text)
    in_time = len(steadiness.sent_within(load.samples, load.offered_s)) / len(load.samples)
    is_short |= level.is_auto and in_time < _FEWEST_IN_TIME
    return Doubt("too_short", "it was over before a backlog could show") if is_short else None


def about_shedding(load: Load, level: Level) -> Doubt | None:
    """Returns the doubt `overloaded` if a capacity search's only errors are HTTP 429 or 503.

    The search overloads the server on purpose, so a full queue's refusals are only a miss.
    """
    failed = [sample for sample in load.samples if sample.error]
    if not level.is_auto or len(failed) in (0, len(load.samples)):
        return None
    if any(sample.http_status not in (429, 503) for sample in failed):
        return None
    return Doubt(
        "overloaded", f"it turned away {len(failed)} of {counted(len(load.samples), 'request')}"
    )


def about_server(load: Load, traffic: Traffic, errors_allowed: bool) -> list[Doubt]:
    """Returns the reasons to reject the trial, with errors first."""
    succeeded = [sample for sample in load.samples if sample.error is None]
    shared_tokens = max(traffic.shared_tokens, traffic.dialect.added_tokens)
    is_own = traffic.workload.has_own_requests
    found: tuple[tuple[DoubtKind, str | None], ...] = (
        ("errors", _errors(load.samples) if not errors_allowed or not succeeded else None),
        ("reply_length", _wrong_outputs(succeeded)),
        ("reply_length", _undelivered(succeeded)),
        ("prompt_length", _cut_prompts(succeeded, traffic) or _wrong_inputs(succeeded)),
        ("cache", None if is_own else _cache_hits(succeeded, shared_tokens)),
    )
    return [Doubt(kind, text) for kind, text in found if text]


def _errors(samples: Sequence[Sample]) -> str | None:
    errors = Counter(sample.error for sample in samples if sample.error)
    if not errors:
        return None
    commonest = errors.most_common(1)[0][0]
    sent = counted(len(samples), "request")
    return f"{errors.total()} of {sent} ended in an error, such as: {commonest}"


def _surplus(sample: Sample) -> int:
    return (sample.output_tokens or 0) - sample.requested_output_tokens


def _tolerance(sample: Sample) -> float:
    # Text does not always split into the tokens that it was made of.
    if sample.token_source == "tokenizer":
        return max(2, 0.1 * sample.requested_output_tokens)
    return 0.02 * sample.requested_output_tokens


def is_short(sample: Sample) -> bool:
    """Tells whether the server ended the reply before its length, with or without any text."""
    is_counted = sample.error is None and sample.output_tokens is not None
    ended_at_once = sample.error == EMPTY and sample.finish_reason != "length"
    return ended_at_once or (is_counted and -_surplus(sample) > _tolerance(sample))


def has_stopped_early(sample: Sample) -> bool:
    """Tells whether the model ended a short reply, and no limit of the server did."""
    return is_short(sample) and sample.finish_reason not in (None, "length")


def _wrong_outputs(samples: Sequence[Sample]) -> str | None:
    if any(sample.output_tokens is None for sample in samples):
        return (
            "tokens cannot be counted: the server sends no usage figures, and the model has no "
            "tokenizer.json"
        )

    short = [s for s in samples if is_short(s) and (not s.may_stop or s.finish_reason == "length")]
    at_once = [s for s in samples if s.may_stop and is_short(s) and (s.output_tokens or 0) < 2]
    if 2 * len(at_once) > len(samples):
        return "most replies ended at once. Give the workload 'prompts' that the model answers"
    long = [sample for sample in samples if _surplus(sample) > _tolerance(sample) + 1]
    if not short and not long:
        return None
    worst = max(short or long, key=lambda sample: abs(_surplus(sample)))
    remedy = ". If the server cannot force a length, give the workload 'stopping: normal'"
    return (
        f"{len(short or long)} of {counted(len(samples), 'reply', 'replies')} "
        f"{'was' if len(samples) == 1 else 'were'} too {'short' if short else 'long'}: "
        f"{worst.requested_output_tokens} tokens requested, {worst.output_tokens} delivered"
        f"{remedy if short and worst.finish_reason != 'length' else ''}"
    )


def _undelivered(samples: Sequence[Sample]) -> str | None:
    """Says that most replies have less text than their usage figures claim, if they do.

    A token takes at least an event or a byte.
    """
    hollow = [s for s in samples if max(s.events, s.text_bytes) < 0.9 * (s.output_tokens or 0) - 1]
    if len(hollow) <= len(samples) / 2:
        return None
    claimed, chars = hollow[0].output_tokens, hollow[0].chars
    return f"replies were too short: {claimed} tokens reported, but {chars} characters delivered"


def _wrong_inputs(samples: Sequence[Sample]) -> str | None:
    for sample in samples:
        target, count = sample.target_input_tokens, sample.input_tokens
        if target and count is not None and abs(count - target) > max(2, 0.01 * target):
            return f"prompt lengths drift: {target} tokens intended, but the server counted {count}"
    return None


def _cut_prompts(samples: Sequence[Sample], traffic: Traffic) -> str | None:
    """Holds the server's count of the user's own prompts against the tokenizer's.

    A file may be too long to count in every trial. So it counts the longest prompts, and those
    with the fewest tokens for their length, which a cut one would be among.
    """
    counts: dict[str, int] = {}
    for sample in samples:
        # A server that does not count prompts may say 0.
        if sample.index_in_log is not None and sample.input_tokens:
            text = text_of(traffic.log.requests[sample.index_in_log].body)
            counts[text] = min(sample.input_tokens, counts.get(text, sample.input_tokens))
    longest = heapq.nlargest(_PROMPTS_TO_COUNT, counts, key=len)
    thinnest = heapq.nlargest(_PROMPTS_TO_COUNT, counts, key=lambda t: len(t) / counts[t])
    for text in dict.fromkeys(thinnest + longest):
        expected = traffic.prompts.lexicon.count(text) or 0
        # A server's tokenizer may be a conversion of ours, which splits some text otherwise.
        if expected - counts[text] > max(8, 0.05 * expected):
            return (
                f"prompts were cut short: one has {expected} tokens, but the server counted "
                f"{counts[text]}. Give the server a longer context"
            )
    return None


def _cache_hits(samples: Sequence[Sample], cacheable_tokens: int) -> str | None:
    most = max((sample.cached_tokens or 0 for sample in samples), default=0)
    # The first few tokens of two prompts may be equal by chance.
    if most <= cacheable_tokens + 3:
        return None
    return (
        f"the server took {most} prompt tokens from its cache; only {cacheable_tokens} are shared"
    )
