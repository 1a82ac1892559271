"""Asks questions with short answers, with normal stopping.

They show defects that a forced length hides, such as a model that never stops.
"""

import itertools
import time
from collections.abc import Sequence

from enginesweep.core.config.quality import ANSWER_TOKENS
from enginesweep.core.records.references import Reply
from enginesweep.host.secrets import redact
from enginesweep.measure.bench import Bench
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.lexicon import Lexicon
from enginesweep.measure.load import generate
from enginesweep.measure.prose import TOKENS_A_WORD
from enginesweep.measure.requests import Request
from enginesweep.measure.stream import EMPTY, Sample

QUESTIONS = (
    "What is the capital of France? Answer in one short sentence.",
    "What is 2 + 2? Answer with the number only.",
    "Say hello.",
    "Is ice cold? Answer yes or no.",
)
FACTS = (r"paris", r"4|four")
"""What the answers to the first questions must match, if the reference's do."""
_PAUSES_S = (0.2, 1.0)
_WHO = ("The baker", "A pilot", "My aunt", "The young doctor", "Our neighbour")
_DID = ("painted", "sold", "found", "cleaned", "borrowed", "repaired", "counted")
_WHAT = ("a green boat", "the old clock", "three chairs", "a wooden box")
_WHEN = ("on Monday", "before lunch", "last winter")


def padded(question: str, tokens: int, lexicon: Lexicon) -> str:
    """Puts plain sentences before the question, up to the length and not beyond it."""

    def count(text: str) -> int:
        return lexicon.count(text) or round(TOKENS_A_WORD * len(text.split()))

    parts = zip(*map(itertools.cycle, (_WHO, _DID, _WHAT, _WHEN)), strict=False)
    words: list[str] = []
    room = tokens - count(f"\n\n{question}")
    for sentence in (f" {' '.join(part)}." for part in parts):
        if (room := room - count(sentence)) < 0:
            break
        words.append(sentence)
    return f"{''.join(words).strip()}\n\n{question}".strip()


def _has_stopped(sample: Sample) -> bool:
    """Tells whether the reply ended before its cap. Not every server's finish reason shows it."""
    tokens = sample.output_tokens or len(sample.pieces)
    return sample.finish_reason != "length" and tokens < sample.requested_output_tokens


def _without_secrets(pieces: Sequence[str]) -> tuple[str, ...]:
    """Redacts a reply. One with a secret becomes a single piece, since secrets span several."""
    text = "".join(pieces)
    return tuple(pieces) if (clean := redact(text)) == text else (clean,)


def _mean_gap_ms(sample: Sample) -> float | None:
    if sample.events < 2 or sample.first_token_s is None or sample.last_token_s is None:
        return None
    return 1000 * (sample.last_token_s - sample.first_token_s) / (sample.events - 1)


def _may_pass(sample: Sample) -> bool:
    return sample.error not in (None, EMPTY) and not sample.is_refused


def send(
    bench: Bench, dialect: Dialect, requests: Sequence[Request], users: int = 1
) -> list[Sample]:
    """Sends requests that are not measured, and asks up to twice more if some get an error.

    A batch is sent again whole, since the error may come from its size.
    """

    def once(batch: Sequence[Request]) -> Sequence[Sample]:
        return generate(dialect, batch, users, bench.timeouts, bench.require_alive).samples

    samples = list(once(requests))
    for pause_s in _PAUSES_S:
        if not (failed := [index for index, sample in enumerate(samples) if _may_pass(sample)]):
            break
        time.sleep(pause_s)
        repeated = range(len(requests)) if users > 1 else failed
        again = dict(zip(repeated, once([requests[index] for index in repeated]), strict=True))
        # Where many fail each time, it is only luck that they are not the same ones.
        if sum(map(_may_pass, again.values())) <= len(requests) / 10:
            for index in failed:
                samples[index] = again[index]
    return samples


def ask(bench: Bench, dialect: Dialect, prompts: Sequence[str], users: int = 1) -> list[Reply]:
    """Asks the probes. With several users each asks twice, so that the batch stays full."""
    asked = list(itertools.islice(itertools.cycle(prompts), max(len(prompts), 2 * users)))
    natural = dialect.with_normal_stopping()
    requests = [Request(natural.body(p, ANSWER_TOKENS), None, ANSWER_TOKENS) for p in asked]
    return [
        Reply(
            probe=index % len(prompts),
            pieces=_without_secrets(sample.pieces),
            itl_ms=_mean_gap_ms(sample),
            stopped=_has_stopped(sample),
            error=None if sample.error == EMPTY else sample.error,
        )
        for index, sample in enumerate(send(bench, dialect, requests, users))
    ]
