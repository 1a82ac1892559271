"""Turns a workload and a load level into the requests to send."""

import functools
import itertools
import json
import math
import random
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.prompt import Prompt, RequestLog
from enginesweep.measure import arrivals
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.documents import Documents
from enginesweep.measure.prompts import OPENING_TOKENS, Prompts

_BYTES_AHEAD = 16 << 20
_BYTES_A_REQUEST = 200
"""What Python needs beside the body."""


@dataclass(frozen=True)
class Request:
    body: bytes
    input_tokens: int | None
    output_tokens: int
    may_stop: bool = False
    """Whether `output_tokens` is only a cap."""
    conversation: Hashable = None
    """It waits for the reply to the request before it that has the same."""
    delay_s: float = 0
    """After that reply."""
    index_in_log: int | None = None
    is_primer: bool = False
    """Primers come first, and are sent before the clock starts, to fill the prefix cache."""


def made_ahead(requests: Iterable[Request], level: Level) -> Iterator[Request]:
    """Makes many requests with the first, and the rest as they are needed.

    So a short level costs nothing while its clock runs, and a long one no more memory.
    """
    waiting, ready, room = iter(requests), [], _BYTES_AHEAD
    for request in waiting:
        ready.append(request)
        room -= len(request.body) + _BYTES_A_REQUEST
        if room < 0 and len(ready) >= (level.concurrency or 1):
            break
    yield from itertools.chain(ready, waiting)


@functools.lru_cache(maxsize=1)
def _documents(text: str, prompts: Prompts) -> Documents:
    return Documents(text, prompts.lexicon)


@dataclass(frozen=True)
class Traffic:
    """One workload, as one server is to get it.

    Lengths and arrival times depend on `seed` alone, so all candidates do the same work. The
    wording comes from `prompts`, and is new every time.
    """

    workload: Workload
    dialect: Dialect
    prompts: Prompts
    log: RequestLog = field(default_factory=RequestLog)
    seed: int = 0
    end_tokens: tuple[int, ...] = ()
    """The ids at which the model ends a reply."""
    why_not_forced: str | None = None
    """Why it is sent with normal stopping, if it is."""

    def measured(self, level: Level) -> Iterator[Request]:
        return made_ahead(self._in_new_words(level), level)

    def again(self, level: Level, count: int) -> list[Request]:
        """Returns the level's first requests in other words."""
        return list(itertools.islice(self._in_new_words(level), count))

    def _in_new_words(self, level: Level) -> Iterator[Request]:
        lengths = self._lengths(level, "input"), self._lengths(level, "output")
        return map(self._synthetic, *lengths, itertools.count())

    def as_long_as(self, level: Level, counted: Sequence[int | None]) -> list[Request]:
        """Returns a synthetic level's first requests, with these prompt lengths where known."""
        planned = self._lengths(level, "input")
        inputs = (tokens or own for tokens, own in zip(counted, planned, strict=False))
        return list(map(self._synthetic, inputs, self._lengths(level, "output")))

    def in_prose(self, level: Level, count: int) -> list[Request]:
        """Returns a synthetic level's first requests with plain English for their prompts."""
        # Where ids get no start token, text may.
        added = max(self.dialect.added_tokens, self.dialect.form == "ids")
        shared = max(0, self.shared_tokens - added)
        inputs, outputs = self._lengths(level, "input")[:count], self._lengths(level, "output")
        texts = (self.prompts.prose(tokens - added, shared) for tokens in inputs)
        return list(map(self._request, texts, itertools.repeat(None), outputs))

    def warm_up(self, level: Level, users: int) -> list[Request]:
        """Returns the measured shapes in other words: every prompt length, and every batch size."""
        inputs = sorted(set(self._lengths(level, "input")), reverse=True)
        outputs = self._warm_up_outputs(level, users, len(inputs))
        return list(map(self._synthetic, itertools.cycle(inputs), outputs))

    def _warm_up_outputs(self, level: Level, users: int, shapes: int) -> list[int]:
        """Returns the reply lengths of the warm-up.

        The first `users` requests fill the batch and end one after another, which walks it through
        the smaller sizes. Further ones are there for their prompt, so they end early.
        """
        longest = self.workload.output_tokens.spread(level.requests)[-1]
        wave = [math.ceil(longest * (1 - user / users / 2)) for user in range(users)]
        return wave + [min(longest, 2)] * (shapes - users)

    def pace(self, level: Level) -> list[float]:
        """Returns when each request of an open loop is due."""
        assert level.request_rate
        if level.is_auto:
            return arrivals.typical(self._lengths(level, "output"), level.request_rate, self.seed)
        return arrivals.poisson(level.requests, level.request_rate, self.seed)

    def speed(self, level: Level) -> float | None:
        """Returns the level's multiple of the recorded pace, if there is one."""
        return None

    @property
    def shared_tokens(self) -> int:
        return self.workload.shared_prefix_tokens

    def _lengths(self, level: Level, purpose: Literal["input", "output"]) -> list[int]:
        tokens = self.workload.input_tokens if purpose == "input" else self.workload.output_tokens
        assert tokens
        lengths = tokens.spread(level.requests)
        return random.Random(f"{self.seed}/{purpose}").sample(lengths, len(lengths))

    def _synthetic(self, input_tokens: int, output_tokens: int, passage: int = -1) -> Request:
        shared = max(0, self.shared_tokens - self.dialect.added_tokens)
        prefix = [(self.prompts.shared_serial, -2, shared)] if shared else []
        return self._filled(input_tokens, output_tokens, prefix, passage)

    def _filled(
        self,
        input_tokens: int,
        output_tokens: int,
        prefix: list[tuple[int, int, int]],
        passage: int,
    ) -> Request:
        """Each part of the prefix is a serial number, a passage of the documents, and a length."""
        added, parts = self.dialect.added_tokens, list[tuple[int, int, int]]()
        room = max(1, input_tokens - added)
        for serial, name, tokens in [*prefix, (self.prompts.new_serial(), passage, room)]:
            if tokens := min(tokens, room - sum(part[2] for part in parts)):
                parts.append((serial, name, tokens))
        if not self.log.documents:
            lengths = [(serial, tokens) for serial, _, tokens in parts]
            prompt = self.prompts.synthetic_json(lengths, as_ids=self.dialect.form == "ids")
            return self._request(prompt, room + added, output_tokens)
        documents = _documents(self.log.documents, self.prompts)
        texts = (
            self.prompts.mark(serial)
            + documents.passage(f"{self.seed}/{name}", n - OPENING_TOKENS).lstrip()
            for serial, name, n in parts
        )
        # A passage splits into a few tokens more or fewer than it had within its document.
        return self._request(json.dumps(" ".join(texts)).encode(), None, output_tokens)

    def _request(
        self, prompt: Prompt | bytes, input_tokens: int | None, output_tokens: int
    ) -> Request:
        return Request(self.dialect.body(prompt, output_tokens), input_tokens, output_tokens)
