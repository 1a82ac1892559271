"""Passages of the user's own documents, for prompts of which only the length is known."""

import random
import re

import numpy as np

from enginesweep.measure.lexicon import Lexicon

_CHARS_AT_A_TIME = 100_000
_PIECE = re.compile(r"\s*\S{1,4}")
"""Without a tokenizer. It errs towards a text that is too short, which still fits."""


class Documents:
    def __init__(self, text: str, lexicon: Lexicon) -> None:
        self._text, ends = f"{text}\n\n", [np.zeros(1, dtype=np.int64)]
        for start in range(0, len(self._text), _CHARS_AT_A_TIME):
            part = self._text[start : start + _CHARS_AT_A_TIME]
            if lexicon.tokenizer:
                spans = lexicon.tokenizer.encode(part, add_special_tokens=False).offsets
            else:
                spans = [found.span() for found in _PIECE.finditer(part)]
            ends.append(start + np.array([end for _, end in spans], dtype=np.int64))
        self._bounds = np.concatenate(ends)
        self.tokens = len(self._bounds) - 1

    def passage(self, seed: str, tokens: int) -> str:
        """Returns about so many tokens. With the same seed, a shorter passage starts a longer."""
        first = random.Random(seed).randrange(self.tokens)
        rounds, last = divmod(first + max(0, tokens), self.tokens)
        start, end = self._bounds[first], self._bounds[last]
        if not rounds:
            return self._text[start:end]
        return self._text[start:] + self._text * (rounds - 1) + self._text[:end]
