"""Reasons not to believe a measurement, as pure functions of raw samples."""

from collections import Counter
from collections.abc import Sequence

from enginesweep.measure.load import Load
from enginesweep.measure.stream import Sample

# Below this the client's delays are scheduling noise, however short the measurement is.
_NOTICEABLE_S = 0.25


def about_client(load: Load) -> str | None:
    """Says why the figures describe the load generator and not the server, if they do."""
    duration_s = load.duration_s
    if load.client_stalled_s > max(_NOTICEABLE_S, 0.05 * duration_s):
        how = f"was stalled for {load.client_stalled_s:.2f} s of {duration_s:.2f} s"
    elif load.client_cpu_s > max(_NOTICEABLE_S, 0.9 * duration_s):
        how = f"needed {load.client_cpu_s / duration_s:.0%} of a core"
    else:
        return None
    return f"client-limited: the load generator {how}"


def about_server(load: Load, *, errors_allowed: bool, cacheable_tokens: int | None) -> list[str]:
    """Returns the reasons to reject the trial. `cacheable_tokens` is None if any hit is fair."""
    succeeded = [sample for sample in load.samples if sample.error is None]
    doubts = (
        _errors(load.samples) if not errors_allowed or not succeeded else None,
        _wrong_outputs(succeeded),
        _undelivered(succeeded),
        _wrong_inputs(succeeded),
        _cache_hits(succeeded, cacheable_tokens),
    )
    return [doubt for doubt in doubts if doubt]


def _errors(samples: Sequence[Sample]) -> str | None:
    errors = Counter(sample.error for sample in samples if sample.error)
    if not errors:
        return None
    commonest = errors.most_common(1)[0][0]
    return f"{errors.total()} of {len(samples)} requests ended in an error, such as: {commonest}"


def _wrong_outputs(samples: Sequence[Sample]) -> str | None:
    if any(sample.output_tokens is None for sample in samples):
        return (
            "tokens cannot be counted: the server sends no usage figures, and the model has no "
            "tokenizer.json"
        )

    def surplus(sample: Sample) -> int:
        return (sample.output_tokens or 0) - sample.requested_output_tokens

    def tolerance(sample: Sample) -> float:
        # Text does not always split into the tokens that it was made of.
        if sample.token_source == "tokenizer":
            return max(2, 0.1 * sample.requested_output_tokens)
        return 0.02 * sample.requested_output_tokens

    short = [sample for sample in samples if -surplus(sample) > tolerance(sample)]
    long = [sample for sample in samples if surplus(sample) > tolerance(sample) + 1]
    if not short and not long:
        return None
    worst = max(short or long, key=lambda sample: abs(surplus(sample)))
    return (
        f"{len(short or long)} of {len(samples)} replies were too {'short' if short else 'long'}: "
        f"{worst.requested_output_tokens} tokens requested, {worst.output_tokens} delivered"
    )


def _undelivered(samples: Sequence[Sample]) -> str | None:
    """A token takes at least an event or a byte, so usage figures beyond both are not true."""

    def evidence(sample: Sample) -> int:
        return max(sample.events, len("".join(sample.pieces).encode(errors="replace")))

    hollow = [s for s in samples if evidence(s) < 0.9 * (s.output_tokens or 0) - 1]
    if len(hollow) <= len(samples) / 2:
        return None
    claimed, chars = hollow[0].output_tokens, hollow[0].chars
    return f"replies were too short: {claimed} tokens reported, but {chars} characters delivered"


def _wrong_inputs(samples: Sequence[Sample]) -> str | None:
    for sample in samples:
        target, counted = sample.target_input_tokens, sample.input_tokens
        if target and counted is not None and abs(counted - target) > max(2, 0.01 * target):
            return (
                f"prompt lengths drift: {target} tokens intended, but the server counted {counted}"
            )
    return None


def _cache_hits(samples: Sequence[Sample], cacheable_tokens: int | None) -> str | None:
    most = max((sample.cached_tokens or 0 for sample in samples), default=0)
    # The first few tokens of two prompts may be equal by chance.
    if cacheable_tokens is None or most <= cacheable_tokens + 3:
        return None
    return (
        f"the server took {most} prompt tokens from its cache; only {cacheable_tokens} are shared"
    )
