"""Turns a workload and a load level into the requests to send."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from enginesweep.core.config.workload import MAX_DISTINCT_LENGTHS, Level, Workload
from enginesweep.core.prompt import OwnPrompt, Prompt, text_of
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.prompts import Prompts


@dataclass(frozen=True)
class Request:
    body: bytes
    """Encoded beforehand, so that it costs nothing while the clock runs."""
    input_tokens: int | None
    output_tokens: int


@dataclass(frozen=True)
class Traffic:
    """One workload, as one server is to get it.

    Lengths and arrival times depend on `seed` alone, so all candidates do the same work. The
    wording comes from `prompts`, and is new every time.
    """

    workload: Workload
    dialect: Dialect
    prompts: Prompts
    own_prompts: Sequence[OwnPrompt] = ()
    seed: int = 0

    def measured(self, level: Level) -> list[Request]:
        outputs = self._shuffled(self.workload.output_tokens.spread(level.requests), "output")
        if self.workload.input_tokens is None:
            pairs = zip(itertools.cycle(self.own_prompts), outputs)
            return [self._request(self.prompts.own(own), None, output) for own, output in pairs]
        inputs = self._shuffled(self.workload.input_tokens.spread(level.requests), "input")
        return list(map(self._synthetic, inputs, outputs))

    def warm_up(self, level: Level, users: int) -> list[Request]:
        """Returns the measured shapes in other words: every prompt length, and every batch size.

        The first `users` requests fill the batch and end one after another, which walks it through
        the smaller sizes. Further ones are there for their prompt's length, so they end early.
        """
        longest = self.workload.output_tokens.spread(level.requests)[-1]
        wave = [math.ceil(longest * (1 - user / users / 2)) for user in range(users)]

        def outputs(shapes: int) -> list[int]:
            return wave + [min(longest, 2)] * (shapes - users)

        if self.workload.input_tokens is None:
            used = sorted(self.own_prompts[: level.requests], key=lambda own: -len(text_of(own)))
            some = used[:: math.ceil(len(used) / MAX_DISTINCT_LENGTHS)]
            return [
                self._request(self.prompts.own(own, for_warm_up=True), None, output)
                for own, output in zip(itertools.cycle(some), outputs(len(some)))
            ]
        inputs = sorted(set(self.workload.input_tokens.spread(level.requests)), reverse=True)
        return list(map(self._synthetic, itertools.cycle(inputs), outputs(len(inputs))))

    def arrivals_s(self, count: int, rate: float) -> list[float]:
        """Returns Poisson arrivals, scaled so that this draw has exactly the rate asked for."""
        generator = random.Random(f"{self.seed}/arrivals")
        times = list(itertools.accumulate(generator.expovariate(1) for _ in range(count - 1)))
        return [0, *(time * (count - 1) / rate / times[-1] for time in times)]

    def _shuffled(self, lengths: list[int], purpose: str) -> list[int]:
        return random.Random(f"{self.seed}/{purpose}").sample(lengths, len(lengths))

    def _synthetic(self, input_tokens: int, output_tokens: int) -> Request:
        prompt = self.prompts.synthetic(
            input_tokens - self.dialect.added_tokens,
            max(0, self.workload.shared_prefix_tokens - self.dialect.added_tokens),
            as_ids=self.dialect.form == "ids",
        )
        return self._request(prompt, input_tokens, output_tokens)

    def _request(self, prompt: Prompt, input_tokens: int | None, output_tokens: int) -> Request:
        return Request(self.dialect.body(prompt, output_tokens), input_tokens, output_tokens)
