"""How far a server's next-token distribution has drifted from the reference's.

Both get the same prefixes of the reference's own text (teacher forcing). Free-running text would
not do: one different token changes all that follows, even for a near-perfect quantization.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tokenizers import Tokenizer

from enginesweep.core.errors import TrialFailure
from enginesweep.core.records.references import Position
from enginesweep.core.records.run import Drift
from enginesweep.host.secrets import redact
from enginesweep.measure import probes
from enginesweep.measure.bench import Bench
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.requests import Request
from enginesweep.measure.stream import EMPTY, Sample

OPENINGS = (
    "Rivers shape the land around them because",
    "To make bread at home, you first",
    "def average(numbers):\n    total",
    "The old sailor looked at the sky and said that",
)
_TOKENS_AN_OPENING = 16
_SMALLEST_PROBABILITY = 1e-6
_ROUNDING = 1e-3
_MOST_UNSCORED_MISSES = 0.1
"""The share of positions. A few are honest, for an end token comes without log-probabilities."""


def _send(bench: Bench, dialect: Dialect, bodies: Iterable[bytes], tokens: int) -> list[Sample]:
    return probes.send(bench, dialect, [Request(body, None, tokens) for body in bodies])


def prefixes(bench: Bench, dialect: Dialect, openings: Sequence[str]) -> list[str]:
    """Returns each opening, followed by ever more of what the reference makes of it."""
    plain, tokens = dialect.with_normal_stopping(), _TOKENS_AN_OPENING
    samples = _send(bench, plain, (plain.body(opening, tokens) for opening in openings), tokens)
    return [
        opening + redact("".join(sample.pieces[:count]))
        for opening, sample in zip(openings, samples, strict=True)
        for count in range(max(1, len(sample.pieces)))
    ]


def observe(bench: Bench, dialect: Dialect, prompts: Sequence[str]) -> list[Position]:
    """Returns the next token after each prompt, with log-probabilities if the server gives them."""
    plain = dialect.with_normal_stopping()
    asking = replace(plain, extras=("logprobs",))
    # vLLM on Neuron takes the field, answers 200, and then streams an error.
    (first,) = _send(bench, asking, [asking.body(prompts[0], 1)], 1)
    chosen = asking if first.error in (None, EMPTY) else plain
    return _positions(prompts, _send(bench, chosen, (chosen.body(p, 1) for p in prompts), 1))


def observe_in_chat(
    bench: Bench, dialect: Dialect, prompts: Sequence[str], tokenizer: Tokenizer | None
) -> list[Position]:
    """Does as `observe` on the chat route. Returns nothing if that gives no log-probabilities.

    With a tokenizer the prompt's ids go along. trtllm-serve takes them in place of the templated
    message, so the model continues the text and does not answer it.
    """
    chat = replace(dialect.with_normal_stopping(), form="chat", extras=("logprobs",))

    def body(prompt: str) -> bytes:
        ids = {"prompt_token_ids": tokenizer.encode(prompt).ids} if tokenizer else {}
        return chat.body(prompt, 1, **ids)

    (first,) = _send(bench, chat, [body(prompts[0])], 1)
    if first.error or not first.logprobs:
        return []
    return _positions(prompts, _send(bench, chat, map(body, prompts), 1))


def _positions(prompts: Sequence[str], samples: Sequence[Sample]) -> list[Position]:
    # An end token has no text, so an empty reply is an answer here.
    answered = [(p, s) for p, s in zip(prompts, samples, strict=True) if s.error in (None, EMPTY)]
    if len(answered) < len(prompts) / 2:
        error = next(sample.error for sample in samples if sample.error not in (None, EMPTY))
        raise TrialFailure("crashed", f"the quality check got errors, such as: {error}")
    return [
        Position(prefix=prompt, token=redact("".join(s.pieces[:1])), logprobs=_sound(s.logprobs))
        for prompt, s in answered
    ]


def _sound(logprobs: Mapping[str, float] | None) -> dict[str, float] | None:
    """Returns the finite log-probabilities, or None if any value is no log-probability.

    An engine that overflows gives NaN, and a KL divergence of NaN would pass any limit.
    """
    values = (logprobs or {}).values()
    if not all(isinstance(value, int | float) and value <= _ROUNDING for value in values):
        return None
    # JSON has no infinity, so the reference could not be read again.
    return {token: value for token, value in (logprobs or {}).items() if value > -math.inf} or None


def kl_divergence(reference: Mapping[str, float], other: Mapping[str, float]) -> float:
    """Returns a lower bound: over the tokens that both list, and one bucket for the rest."""
    shared = reference.keys() & other.keys()
    pairs = [(math.exp(reference[token]), math.exp(other[token])) for token in shared]
    # A token that the other does not list is at most as likely as the last that it does list.
    ceiling = math.exp(min(other.values()))
    missed = (math.exp(value) for token, value in reference.items() if token not in shared)
    pairs += [(probability, ceiling) for probability in missed if probability > ceiling]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    return max(0, sum(p * math.log(p / max(q, _SMALLEST_PROBABILITY)) for p, q in pairs if p > 0))


def compare(reference: Sequence[Position], observed: Sequence[Position]) -> Drift:
    expected = {position.prefix: position for position in reference}
    pairs = [(expected[position.prefix], position) for position in observed]
    scored = [(a.logprobs, b.logprobs) for a, b in pairs if a.logprobs and b.logprobs]
    # The mean would leave out just those positions at which an engine overflows.
    misses = sum(bool(a.logprobs and not b.logprobs and a.token != b.token) for a, b in pairs)
    usable = len(scored) >= len(pairs) / 2 and misses <= _MOST_UNSCORED_MISSES * len(pairs)
    return Drift(
        positions=len(pairs),
        kl=statistics.fmean(kl_divergence(a, b) for a, b in scored) if usable else None,
        agreement=statistics.fmean(a.token == b.token for a, b in pairs),
    )
