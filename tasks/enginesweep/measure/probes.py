"""Questions with short answers, asked with normal stopping. A fixed-length benchmark hides what
they show."""

import itertools
from collections.abc import Sequence

from enginesweep.core.config.quality import ANSWER_TOKENS
from enginesweep.core.records.run import Reply
from enginesweep.measure.bench import Bench
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.lexicon import Lexicon
from enginesweep.measure.load import generate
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
_WHO = ("The baker", "A pilot", "My aunt", "The young doctor", "Our neighbour")
_DID = ("painted", "sold", "found", "cleaned", "borrowed", "repaired", "counted")
_WHAT = ("a green boat", "the old clock", "three chairs", "a wooden box")
_WHEN = ("on Monday", "before lunch", "last winter")


def padded(question: str, tokens: int, lexicon: Lexicon) -> str:
    """The question after enough plain sentences to come close to the length, and not exceed it."""

    def count(text: str) -> int:
        return lexicon.count(text) or round(1.25 * len(text.split()))

    parts = zip(*map(itertools.cycle, (_WHO, _DID, _WHAT, _WHEN)), strict=False)
    words: list[str] = []
    room = tokens - count(f"\n\n{question}")
    for sentence in (f" {' '.join(part)}." for part in parts):
        if (room := room - count(sentence)) < 0:
            break
        words.append(sentence)
    return f"{''.join(words).strip()}\n\n{question}".strip()


def _has_stopped(sample: Sample) -> bool:
    """Also by the count, since a server may give no finish reason, or the same for every reply."""
    tokens = sample.output_tokens or len(sample.pieces)
    return sample.finish_reason != "length" and tokens < sample.requested_output_tokens


def ask(bench: Bench, dialect: Dialect, prompts: Sequence[str], users: int = 1) -> list[Reply]:
    """Asks the probes. With several users each asks twice, so that the batch stays full."""
    asked = list(itertools.islice(itertools.cycle(prompts), max(len(prompts), 2 * users)))
    natural = dialect.with_normal_stopping()
    requests = [Request(natural.body(p, ANSWER_TOKENS), None, ANSWER_TOKENS) for p in asked]
    load = generate(dialect.url, requests, users, bench.timeouts, bench.require_alive)
    return [
        Reply(
            probe=index % len(prompts),
            pieces=tuple(sample.pieces),
            stopped=_has_stopped(sample),
            error=None if sample.error == EMPTY else sample.error,
        )
        for index, sample in enumerate(load.samples)
    ]
