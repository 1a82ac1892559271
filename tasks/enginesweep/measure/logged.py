"""Turns the requests of a user's file into those of a load level."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from enginesweep.core.config.workload import MAX_DISTINCT_LENGTHS, Level
from enginesweep.core.prompt import Body, LoggedRequest, whole_text_of
from enginesweep.measure.requests import Request, Traffic, made_ahead

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class _Place(NamedTuple):
    """A level may need more requests than the log has, and then passes through it again."""

    passes: int
    index_in_log: int


@dataclass(frozen=True)
class LoggedTraffic(Traffic):
    """A server gets the log's text as it is only once. After that, each pass has a mark in front.

    All requests of a pass have the same mark. So what they really share stays shared, and nothing
    carries over from one replay to the next.
    """

    def measured(self, level: Level) -> Iterator[Request]:
        places = self._places(level)
        bodies = (self.log.requests[place.index_in_log].body for place in places)
        is_new = self.prompts.are_new(map(whole_text_of, filter(None, bodies)))
        primers, requests = self._replay(level, places, as_it_is=is_new)
        return itertools.chain(primers, made_ahead(requests, level))

    def again(self, level: Level, count: int) -> list[Request]:
        places = self._places(level)[:count]
        return list(itertools.chain(*self._replay(level, places, as_it_is=False)))

    def warm_up(self, level: Level, users: int) -> list[Request]:
        def length(request: LoggedRequest) -> int:
            return request.input_tokens or len(whole_text_of(request.body))

        used = sorted(self.log.requests[: level.requests], key=length, reverse=True)
        some = used[:: math.ceil(len(used) / MAX_DISTINCT_LENGTHS)]
        outputs = self._warm_up_outputs(level, users, len(some))
        return [
            self._made(one, min(output, one.output_tokens or output), self.prompts.new_mark(), [])
            for one, output in zip(itertools.cycle(some), outputs)
        ]

    def pace(self, level: Level) -> list[float]:
        requests, span_s = self.log.requests, self.log.span_s
        if span_s is None:
            return super().pace(level)
        speed, places = self.speed(level) or 1, self._places(level)
        return [(passes * span_s + (requests[at].at_s or 0)) / speed for passes, at in places]

    def speed(self, level: Level) -> float | None:
        span_s, rate = self.log.span_s, level.request_rate
        return rate * span_s / len(self.log.requests) if span_s and rate else None

    def _places(self, level: Level) -> list[_Place]:
        """Returns the places in the log of a level's requests, in the order of sending.

        At a rate, each conversation is spread over the level, so that its turns seldom wait.
        """
        requests = self.log.requests
        places = [_Place(*divmod(number, len(requests))) for number in range(level.requests)]
        if self.log.span_s or level.concurrency or all(r.conversation is None for r in requests):
            return places
        groups: dict[object, list[_Place]] = {}
        for place in places:
            groups.setdefault(self._conversation(place) or object(), []).append(place)
        shares = {
            place: (turn + number * _GOLDEN_RATIO % 1) / len(turns)
            for number, turns in enumerate(groups.values())
            for turn, place in enumerate(turns)
        }
        return sorted(places, key=shares.__getitem__)

    def _conversation(self, place: _Place) -> tuple[int, int] | None:
        conversation = self.log.requests[place.index_in_log].conversation
        return None if conversation is None else (place.passes, conversation)

    def _lengths(self, level: Level, purpose: Literal["input", "output"]) -> list[int]:
        requests = [self.log.requests[place.index_in_log] for place in self._places(level)]
        if purpose == "input":
            return [request.input_tokens or 1 for request in requests]
        stated = super()._lengths(level, purpose)
        return [one.output_tokens or tokens for one, tokens in zip(requests, stated, strict=True)]

    @property
    def shared_tokens(self) -> int:
        return 0  # The workload has only their mean, for predictions.

    def _replay(
        self, level: Level, places: Sequence[_Place], *, as_it_is: bool
    ) -> tuple[Iterator[Request], Iterator[Request]]:
        """Returns the primers, and the requests."""
        marks: dict[tuple[int, int], str] = defaultdict(self.prompts.new_mark)
        serials: dict[tuple[int, int], int] = defaultdict(self.prompts.new_serial)
        uses, speed = Counter[tuple[int, int]](), self.speed(level) or 1
        if as_it_is:
            marks[0, 0] = ""

        def made(one: LoggedRequest, passes: int, output_tokens: int) -> Request:
            # Only a trace can tell that a prompt really comes twice.
            key = passes, hash(whole_text_of(one.body))
            is_repeat = bool(one.body) and not self.log.span_s and one.conversation is None
            mark, uses[key] = marks[passes, uses[key]], uses[key] + is_repeat
            parts = [(serials[passes, name], name, tokens) for name, tokens in one.prefix]
            return self._made(one, output_tokens, mark, parts)

        def request(place: _Place, output_tokens: int) -> Request:
            one = self.log.requests[place.index_in_log]
            return replace(
                made(one, place.passes, output_tokens),
                conversation=self._conversation(place),
                delay_s=one.delay_s / speed,
                index_in_log=place.index_in_log,
            )

        needed = {(passes, self.log.requests[at].primer) for passes, at in places}
        primers = (
            replace(made(self.log.primers[index], passes, 1), is_primer=True)
            for passes, index in sorted((p, index) for p, index in needed if index is not None)
        )
        return primers, map(request, places, self._lengths(level, "output"))

    def _made(
        self, one: LoggedRequest, output_tokens: int, mark: str, parts: list[tuple[int, int, int]]
    ) -> Request:
        if not one.body:
            passage = -abs(hash((one.input_tokens or 0, one.output_tokens or 0, one.at_s or 0))) - 1
            return self._filled(one.input_tokens or 1, output_tokens, parts, passage)
        # A trace goes as it was, so where it has no temperature the server's default holds.
        body = ({"temperature": None} if self.log.span_s else {}) | marked(one.body, mark)
        dialect = self.dialect.counting_only() if one.may_stop else self.dialect
        return Request(dialect.body(body, output_tokens), None, output_tokens, one.may_stop)


def marked(body: Body, mark: str) -> dict[str, Any]:
    """Returns the request with the mark before its text, and before its first tool's description.

    Chat templates differ in which of the two comes first.
    """
    changed = dict(body)
    if not mark:
        return changed
    if "messages" not in body:
        return changed | {"prompt": mark + body["prompt"]}
    first, *rest = body["messages"]
    content = first.get("content") or ""
    is_text = isinstance(content, str)
    content = mark + content if is_text else [{"type": "text", "text": mark}, *content]
    changed["messages"] = [first | {"content": content}, *rest]
    match body.get("tools"):
        case [{"function": dict(function)} as tool, *others]:
            description = f"{mark}{function.get('description') or ''}"
            changed["tools"] = [tool | {"function": function | {"description": description}}]
            changed["tools"] += others
    return changed
