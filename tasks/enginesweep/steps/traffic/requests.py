"""Makes a log's entries the requests that a worker replays, each with its length counted."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from enginesweep.core.config.workload import Workload
from enginesweep.core.plural import counted
from enginesweep.core.prompt import Body, LoggedRequest, whole_text_of
from enginesweep.formats.traces import fields
from enginesweep.formats.traces.entries import Entry, EntryReader
from enginesweep.measure.lexicon import Lexicon
from enginesweep.steps.traffic import prefixes

_CHARS_AT_A_TIME = 100_000
# Room in a user's prompt for a start token and our mark, and in each message for a chat template.
MARK_TOKENS = 6
TEMPLATE_TOKENS = 32
_FEWEST_REPLY_TOKENS = 16


@dataclass(frozen=True)
class Context:
    """What requests have to fit into, and how their text is counted."""

    lexicon: Lexicon
    tokens: int | None

    def count(self, text: str) -> int:
        """Counts a piece at a time, since a tokenizer takes a hundred times its input's memory."""
        tokens = 0
        for start in range(0, len(text), _CHARS_AT_A_TIME):
            if self.tokens and tokens > self.tokens:
                return tokens * len(text) // start  # It does not fit, so an estimate will do.
            piece = text[start : start + _CHARS_AT_A_TIME]
            tokens += self.lexicon.count(piece) or math.ceil(len(piece) / 4)
        return tokens

    def fits(self, tokens: int) -> bool:
        return tokens <= (self.tokens or tokens)

    @property
    def too_long(self) -> str:
        return f"do not fit the context of {self.tokens or 0:,} tokens"


def room_around(body: Body) -> int:
    """Returns the most tokens that a prompt gains on its way to the model."""
    return MARK_TOKENS + TEMPLATE_TOKENS * len(body.get("messages", ())) if body else 0


def prompt_tokens(request: LoggedRequest) -> int:
    """Returns the most context that its prompt takes."""
    return (request.input_tokens or 0) + room_around(request.body)


def _ends_by_itself(body: Body) -> bool:
    """Tells whether a grammar, a tool or a stop word ends the reply. Forcing it on may fail."""
    shape = body.get("response_format")
    has_grammar = shape and shape != {"type": "text"}
    return bool(has_grammar or any(map(body.get, ("tools", "functions", "stop", *fields.GRAMMARS))))


def _request_of(entry: Entry, workload: Workload, context: Context) -> LoggedRequest:
    """A reply's logged length is forced. A cap, or no length at all, lets the model end it."""
    body, is_stated = entry.body, workload.states("output_tokens")
    tokens = max(1, context.count(whole_text_of(body))) if body else entry.input_tokens
    logged = entry.output_tokens or (entry.reply and context.count(entry.reply)) or None
    request = LoggedRequest(
        body, tokens, logged or entry.max_tokens, delay_s=max(0, entry.delay_ms or 0) / 1000
    )
    if is_stated and (workload.prompts or not request.output_tokens):
        request, logged = replace(request, output_tokens=None), 1
    elif not request.output_tokens:
        room = max(_FEWEST_REPLY_TOKENS, (context.tokens or math.inf) - prompt_tokens(request))
        request = replace(request, output_tokens=int(min(workload.output_tokens.mean, room)))
    may_stop = (
        bool(body) and (not logged or _ends_by_itself(body)) and workload.stopping != "forced"
    )
    return replace(request, may_stop=may_stop)


def longest_reply(request: LoggedRequest, workload: Workload) -> int:
    stated = workload.output_tokens
    return request.output_tokens or math.ceil(stated.mean + 2.5 * stated.stdev)


def in_one_form(requests: Sequence[LoggedRequest]) -> list[LoggedRequest]:
    """Returns the requests, all as chats if any is one, since a level is sent to one route."""

    def chat(body: Body) -> dict[str, object]:
        rest = {name: value for name, value in body.items() if name not in ("prompt", "logprobs")}
        return {"messages": [{"role": "user", "content": body["prompt"]}], **rest}

    if not any("messages" in request.body for request in requests):
        return list(requests)
    return [replace(r, body=chat(r.body)) if "prompt" in r.body else r for r in requests]


def of_entries(
    entries: Sequence[Entry], workload: Workload, context: Context, hashed_tokens: int | None = None
) -> list[LoggedRequest | None]:
    """Returns each entry's request with the prefix that it shares, or None if it does not fit."""
    made = in_one_form([_request_of(entry, workload, context) for entry in entries])
    blocks = [
        prefixes.blocks_of(Entry() if entry.body else entry, one.input_tokens or 1)
        for entry, one in zip(entries, made, strict=True)
    ]
    parts = prefixes.shared_parts(blocks, hashed_tokens or prefixes.hashed_tokens(blocks))
    return [
        replace(one, prefix=prefix)
        if one.input_tokens and context.fits(prompt_tokens(one) + longest_reply(one, workload))
        else None
        for one, prefix in zip(made, parts, strict=True)
    ]


def conversations(entries: Sequence[Entry]) -> list[int | None]:
    """Numbers the conversations of several turns, by session or by messages that go on."""
    numbers, known = list[int | None](), dict[object, int]()

    def key(messages: Sequence[object]) -> int:
        return hash(json.dumps(messages, sort_keys=True))

    for position, entry in enumerate(entries):
        messages = entry.body.get("messages", ())
        if entry.session is not None:
            first = known.setdefault(entry.session, position)
        else:
            replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
            first = known.pop(key(messages[: replies[-1]]), position) if replies else position
            known[key(messages)] = first
        numbers.append(None if first == position else first)
        numbers[first] = numbers[-1]
    return numbers


def cautions(name: object, reader: EntryReader, requests: Sequence[LoggedRequest]) -> Iterator[str]:
    """Yields what the user may not expect of how the file's requests are sent."""
    if reader.unused:
        yield f"{name}: these fields are not used: {', '.join(reader.unused)}."
    if stopping := sum(request.may_stop for request in requests):
        yield (
            f"{name}: {stopping:,} of the {len(requests):,} requests end when the model does, "
            "since they have tools, a grammar or stop words, or the log has no length for their "
            "replies."
        )
    contents = (said["content"] for r in requests for said in r.body.get("messages", ()))
    if any("text" not in part for parts in contents if isinstance(parts, list) for part in parts):
        yield (
            f"{name}: has images or other parts that are not text. Their tokens are not counted, "
            "and the server downloads any that are given by an address."
        )


def left_out(name: object, counts: dict[str, int], total: int) -> Iterator[str]:
    for why, count in counts.items():
        yield f"{name}: {count:,} of {counted(total, 'request')} {why}, and are left out."
