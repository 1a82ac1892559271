"""Sends a level's first requests once more, in other words, to see what has changed.

They meet an idle server as they did then, so a batch or a queue that fills is no slowdown.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from enginesweep.core.config.workload import Level
from enginesweep.core.records.measurements import RealText, Slowdown
from enginesweep.measure import reply_text, steadiness
from enginesweep.measure.load import Load
from enginesweep.measure.requests import Request, Traffic
from enginesweep.measure.stream import Sample

FEWEST_REQUESTS = 3
_LOOKS = 3


@dataclass(frozen=True)
class Replay:
    traffic: Traffic
    level: Level
    first: Sequence[Sample]
    """What the level's first requests left."""
    send: Callable[[list[Request]], Load]
    """Sends them at the level's pace."""

    def _again(self) -> Sequence[Sample]:
        return self.send(self.traffic.again(self.level, len(self.first))).samples

    def lasting_slowdown(self) -> Slowdown | None:
        """Looks up to three times, as a slow spell passes. Returns the lesser of the last two."""
        found: list[Slowdown] = []
        while len(found) < _LOOKS and all(one.exceeds(steadiness.NOTICEABLE) for one in found):
            if (slowdown := steadiness.slowdown(self.first, self._again())) is None:
                break
            found.append(slowdown)
        return Slowdown.least(found[-2:]) if found else None

    def _in_prose(self, count: int) -> Sequence[Sample]:
        return self.send(self.traffic.in_prose(self.level, count)).samples

    def on_real_text(self) -> RealText | Sample:
        """Times plain English against random tokens. Returns a failed request if none succeeds.

        Speculative decoding and the routing of experts both depend on the text.
        """
        if self.traffic.shared_tokens:
            self._in_prose(1)  # The warm-up had cached the shared random tokens.
        samples = self._in_prose(len(self.first))
        found = [steadiness.slowdown(self.first, samples)]
        while len(found) < _LOOKS and all(s.exceeds(steadiness.NOTICEABLE) for s in found if s):
            # Back to back, since the machine or the server may have changed since the level began.
            # And as long to the token: llama.cpp on a CPU reads 32 three times as fast as 31.
            samples = self._in_prose(len(self.first))
            counted = [sample.input_tokens for sample in samples]
            random_tokens = self.send(self.traffic.as_long_as(self.level, counted)).samples
            found.append(steadiness.slowdown(random_tokens, samples))
        if not (known := [slowdown for slowdown in found if slowdown]):
            return samples[0]
        return RealText(slowdown=Slowdown.least(known), replies=reply_text.describe(samples))
