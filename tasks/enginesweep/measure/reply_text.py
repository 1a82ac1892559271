"""Describes the text of measured replies by a few numbers, which a rival's can be held against.

Sound engines loop too when they are forced to go on after random tokens, and no two trials get the
same prompts. So no single reply is judged here.
"""

import math
import re
from collections.abc import Sequence

from enginesweep.core.records.measurements import ReplyText
from enginesweep.measure.stream import Sample

MOST_REPLIES = 32
"""Of a level, spread evenly over it. The text of the others is not kept."""
_WINDOW_TOKENS = 16
# A word of an alphabetic script, or else one character: not every language has spaces.
_WORD = re.compile(r"[^\W\d_\u0e00-\U0010ffff]{1,12}|\S")


def _words(pieces: Sequence[str]) -> list[str]:
    return _WORD.findall("".join(pieces).casefold())


def _width(sample: Sample) -> int:
    """Returns how many pieces a window has: about 16 tokens, or half of a short reply."""
    pieces = len(sample.pieces)
    tokens = max(sample.output_tokens or 0, pieces)
    return max(1, min(math.ceil(_WINDOW_TOKENS * pieces / tokens), pieces // 2))


def _varieties(sample: Sample) -> list[float]:
    """Returns the distinct words per token in each of a reply's overlapping windows."""
    pieces, width = sample.pieces, _width(sample)
    tokens = width * max(sample.output_tokens or 0, len(pieces)) / len(pieces)
    starts = [*range(0, len(pieces) - width, max(1, width // 2)), len(pieces) - width]
    return [min(1, len(set(_words(pieces[at : at + width]))) / tokens) for at in starts]


def describe(samples: Sequence[Sample]) -> tuple[ReplyText, ...]:
    """Describes the successful replies whose text was kept."""
    kept = [sample for sample in samples if sample.pieces and sample.error is None]
    kept = kept[:: math.ceil(len(kept) / MOST_REPLIES) or 1]
    openings = (
        sample.pieces[: min(2 * _width(sample), len(sample.pieces) // 2)] for sample in kept
    )
    familiar = {word for opening in openings for word in _words(opening)}

    def described(sample: Sample) -> ReplyText:
        varieties, ending = _varieties(sample), _words(sample.pieces[-_width(sample) :])
        unfamiliar = sum(word not in familiar for word in ending) / max(1, len(ending))
        return ReplyText(*(round(x, 2) for x in (min(varieties), varieties[-1], unfamiliar)))

    return tuple(map(described, kept))
