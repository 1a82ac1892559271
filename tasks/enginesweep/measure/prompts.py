"""Prompts that a server has never seen, so that its prefix cache cannot flatter it."""

import itertools
import json
import random
from collections.abc import Iterable

import numpy as np

from enginesweep.core.prompt import Prompt
from enginesweep.measure.lexicon import Lexicon
from enginesweep.measure.prose import Prose

OPENING_TOKENS = 3


class Prompts:
    """The source of every prompt for one server: probes, warm-up and all load levels."""

    def __init__(self, lexicon: Lexicon, seed: str) -> None:
        self.lexicon = lexicon
        self._random = random.Random(seed)
        self._shared_seed = self._random.getrandbits(64)
        self._words = self._random.sample(lexicon.words, len(lexicon.words))
        ids = self._random.sample(lexicon.ids, len(lexicon.ids))
        # Each token as JSON with its separator. NumPy pads them to one width with zero bytes.
        self._word_cells = np.array([f"{word} " for word in self._words], dtype=bytes)
        self._id_cells = np.array([f"{token_id}," for token_id in ids], dtype=bytes)
        self._prose = Prose(lexicon)
        self._serials = itertools.count()
        self._sent: set[int] = set()
        self.shared_serial = self.new_serial()
        """Of the prefix that a workload's `shared_prefix_tokens` declares."""

    def synthetic_json(self, parts: Iterable[tuple[int, int]], *, as_ids: bool) -> bytes:
        """Returns random tokens as a JSON value. It has no loop over them, for a clock may run.

        Each part is a serial number and a length. Parts of one number start alike.
        """
        cells, pieces = self._id_cells if as_ids else self._word_cells, []
        for serial, tokens in parts:
            drawn = np.random.default_rng((self._shared_seed, serial)).integers(
                len(cells), size=tokens
            )
            drawn[:OPENING_TOKENS] = _opening(serial, len(cells))[:tokens]
            pieces.append(cells[drawn].tobytes())
        joined = b"".join(pieces).translate(None, b"\0")[:-1]
        return (b"[%b]" if as_ids else b'"%b"') % joined

    def synthetic(self, tokens: int, shared_tokens: int = 0, *, as_ids: bool) -> Prompt:
        shared = min(shared_tokens, tokens := max(1, tokens))
        parts = (self.shared_serial, shared), (self.new_serial(), tokens - shared)
        prompt: Prompt = json.loads(self.synthetic_json(parts, as_ids=as_ids))
        return prompt

    def prose(self, tokens: int, shared_tokens: int = 0) -> str:
        """Returns plain English of up to this length, with a mark after the part that is shared."""
        shared = self._prose.write(shared_tokens, random.Random(self._shared_seed))
        room = max(1, tokens - shared_tokens)
        mark = self.new_mark().split()[:room]
        own = self._prose.write(room - len(mark), self._random)
        return " ".join([shared, *mark, own]).strip()

    def are_new(self, texts: Iterable[str]) -> bool:
        """Tells whether the server has had none of these as they are, and notes that it has now."""
        hashes = set(map(hash, texts))
        is_new = hashes.isdisjoint(self._sent)
        self._sent |= hashes
        return is_new

    def new_serial(self) -> int:
        """Returns a number that stands for an opening which no prompt has had."""
        return next(self._serials)

    def mark(self, serial: int) -> str:
        """Returns the opening as three words."""
        return " ".join(self._words[at] for at in _opening(serial, len(self._words))) + " "

    def new_mark(self) -> str:
        return self.mark(self.new_serial())


def _opening(serial: int, size: int) -> list[int]:
    """Positions that spell a serial number, lowest digit first, so openings part early."""
    first = serial % size
    return [first, (serial // size + 7 * first + 1) % size, (serial // size**2 + 11 * first) % size]
