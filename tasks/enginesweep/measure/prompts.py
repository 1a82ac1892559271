"""Prompts that a server has never seen, so that its prefix cache cannot flatter it."""

import itertools
import random
from collections import Counter

from enginesweep.core.prompt import Chat, OwnPrompt, Prompt
from enginesweep.measure.lexicon import Lexicon


class Prompts:
    """The source of every prompt for one server: probes, warm-up and all load levels."""

    def __init__(self, lexicon: Lexicon, seed: str) -> None:
        self.lexicon = lexicon
        self._seed = seed
        self._random = random.Random(seed)
        self._words = self._random.sample(lexicon.words, len(lexicon.words))
        self._ids = self._random.sample(lexicon.ids, len(lexicon.ids))
        self._serials = itertools.count()
        self._uses: Counter[OwnPrompt] = Counter()
        self._marks: dict[int, str] = {}

    def _opening(self, size: int) -> list[int]:
        """Positions that spell a serial number, lowest digit first, so openings part early."""
        serial = next(self._serials)
        first = serial % size
        return [
            first,
            (serial // size + 7 * first + 1) % size,
            (serial // size**2 + 11 * first) % size,
        ]

    def synthetic(self, tokens: int, shared_tokens: int = 0, *, as_ids: bool) -> Prompt:
        size = len(self._ids if as_ids else self._words)
        shared = random.Random(f"{self._seed}/shared").choices(range(size), k=shared_tokens)
        positions = shared + self._opening(size)
        positions += self._random.choices(range(size), k=max(0, tokens - len(positions)))
        del positions[max(1, tokens) :]
        if as_ids:
            return [self._ids[position] for position in positions]
        return " ".join(self._words[position] for position in positions)

    def own(self, prompt: OwnPrompt, *, for_warm_up: bool = False) -> OwnPrompt:
        """A user's prompt: as it is the first time, and after that behind a mark of three words.

        All prompts get the same mark on their nth use. So what they really share, such as a system
        prompt, stays shared within one pass through the file, and nothing carries over to the next.
        """
        if for_warm_up:
            mark = self._new_mark()
        else:
            use = self._uses[prompt]
            self._uses[prompt] += 1
            if use == 0:
                return prompt
            if use not in self._marks:
                self._marks[use] = self._new_mark()
            mark = self._marks[use]
        if isinstance(prompt, str):
            return mark + prompt
        (role, content), *rest = prompt.messages
        return Chat(((role, mark + content), *rest))

    def _new_mark(self) -> str:
        return " ".join(self._words[at] for at in self._opening(len(self._words))) + " "
