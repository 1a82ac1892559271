"""What one row of a request log says. A message about a row never quotes its text."""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from enginesweep.core.config.traffic import Columns
from enginesweep.core.prompt import text_of, whole_text_of
from enginesweep.formats.traces import fields
from enginesweep.formats.traces.files import BadRow

T = TypeVar("T")

MAX_TOKENS = 100_000_000
_MAX_UNUSED_NAMES = 40
_MAX_DEPTH = 4
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_OF_A_REPLY = ("request", "response", "time", "input_tokens", "output_tokens", "error")
_SPEAKERS = {"human": "user", "observation": "user"}
_SPEAKERS |= dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"
)


@dataclass(slots=True)
class Entry:
    """One request, as its log has it."""

    body: dict[str, Any] = field(default_factory=dict)
    time: Any = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    max_tokens: int | None = None
    reply: str | None = None
    hash_ids: list[int] = field(default_factory=list)
    session: str | None = None
    delay_ms: float | None = None


class EntryReader:
    """Reads rows, and notes under which names it has found what, and which it has not used."""

    def __init__(self, columns: Columns | None = None) -> None:
        stated = (columns or Columns()).model_dump(exclude_none=True)
        self.stated: dict[str, str] = {path: role for role, path in stated.items()}
        self.paths: dict[str, str] = {}
        """The first path at which each role was met."""
        self.unused: dict[str, None] = {}
        self.other_routes = 0
        """How many rows have asked for something else than a completion."""
        self._conversations = 0

    def read(self, row: object) -> list[Entry]:
        """Returns a request, or one for each turn of a conversation, or none for another route."""
        if isinstance(row, str):
            row = {"prompt": row}
        if not isinstance(row, dict):
            raise BadRow('is no request. Write {"prompt": "..."} or {"messages": [...]}')
        found: dict[str, Any] = {}
        for role, value in self._fields(row, ""):
            found.setdefault(role, value)
        if fields.OTHER_ROUTE.search(str(found.get("route", ""))):
            self.other_routes += 1
            return []
        body = _body(found)

        def optional(role: str, parse: Callable[[object], T]) -> T | None:
            """Parses a role's value.

            Beside text, a field of a usual name may hold something else, and is then left unused.
            """
            try:
                return None if found.get(role) is None else parse(found[role])
            except BadRow as fault:
                if not body:
                    raise BadRow(f"{fault} for '{role}'") from None
                self.unused[self.paths[role]] = None
                return None

        entry = Entry(
            body=body,
            time=found.get("time"),
            input_tokens=optional("input_tokens", _count),
            output_tokens=0 if found.get("error") else optional("output_tokens", _count),
            max_tokens=optional("max_tokens", _count) or None,
            reply=reply if isinstance(reply := found.get("reply"), str) else None,
            hash_ids=optional("hash_ids", _hash_ids) or [],
            session=_session(found.get("session")),
            delay_ms=delay if isinstance(delay := found.get("delay_ms"), int | float) else None,
        )
        if not body and "turns" in found:
            return self._turns(_from_json(found["turns"]), entry)
        if isinstance(ids := found.get("prompt"), list) and not body:
            if not all(isinstance(token, int) for token in ids):
                raise BadRow("has several prompts in one request. Write a row for each")
            entry.input_tokens = len(ids)  # The ids may be another model's.
        if not entry.body and entry.input_tokens is None:
            names = ", ".join(repr(str(name)[:30]) for name in list(row)[:12])
            raise BadRow(
                f"has no prompt, only the keys [{names}]. Write "
                '{"prompt": "..."} or {"messages": [...]}, or say in \'columns\' which has the '
                "prompt or its length"
            )
        return [entry]

    def _fields(
        self, row: dict[str, Any], parent: str, *, of_reply: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """Yields each role with its value, the outer ones first."""
        inner = []
        for name, value in sorted(row.items(), key=lambda field: fields.rank_of(field[0])):
            if value is None:
                continue
            path, usual = parent + name, fields.role_of(name)
            role = self.stated.get(path) or (None if usual in self.stated.values() else usual)
            role = role or (name if name in fields.SENT else None)
            if of_reply and path not in self.stated and role not in _OF_A_REPLY:
                role = "reply" if name == "choices" else "transport"
                value = _reply_in(value) if name == "choices" else value
            is_on_the_way = any(stated.startswith(f"{path}.") for stated in self.stated)
            if (role in ("request", "response") or is_on_the_way) and path.count(".") < _MAX_DEPTH:
                if isinstance(nested := _from_json(value), dict):
                    inner.append((nested, f"{path}.", of_reply or role == "response"))
                    continue
                role = "reply" if role == "response" else None
            if role is None and len(self.unused) < _MAX_UNUSED_NAMES:
                self.unused[path[:60]] = None
            elif role and role != "transport":
                self.paths.setdefault(role, path)
                yield role, value
        for part, path, is_reply in inner:
            yield from self._fields(part, path, of_reply=is_reply)

    def _turns(self, turns: object, whole: Entry) -> list[Entry]:
        """Returns a request for each question, with the recorded turns before it."""
        if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
            raise BadRow('has no list of turns. Write [{"from": "human", "value": "..."}]')
        spoken = [
            (turn.get("from", turn.get("role")), turn.get("value", turn.get("content")))
            for turn in turns
        ]
        messages = [
            _message({"role": _SPEAKERS.get(str(who).lower(), who), "content": said})
            for who, said in spoken
        ]
        while messages and messages[0]["role"] == "assistant":  # The rest of a longer one.
            del messages[0]
        self._conversations += 1
        entries, session = [], whole.session or f"conversation {self._conversations}"
        for count, (said, answer) in enumerate(
            zip(messages, [*messages[1:], None], strict=False), 1
        ):
            if said["role"] == "user" and (answer is None or answer["role"] == "assistant"):
                body = _body({"messages": messages[:count]})
                reply = answer and text_of({"messages": [answer]})
                entries.append(Entry(body, whole.time, reply=reply or None, session=session))
        return [entry for entry in entries if entry.body]


def _from_json(value: object) -> object:
    """Parses an object or a list that is held as JSON, as in a table's cell."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _reply_in(choices: object) -> object:
    match choices:
        case [{"message": {"content": str(said)}} | {"text": str(said)}, *_]:
            return said
    return None


def _count(value: Any) -> int:
    if isinstance(value, str) and re.fullmatch(r" *(\d{1,3}(,\d{3})+|\d{1,12}(\.0)?) *", value):
        value = float(value.replace(",", ""))
    if type(value) not in (int, float) or not 0 <= value <= MAX_TOKENS or value % 1:
        raise BadRow("has no whole number of tokens")
    return int(value)


def _session(value: object) -> str | None:
    """Returns the session's id as text. In a table's column with gaps, 7 has become 7.0."""
    return None if value in (None, "") else str(value).removesuffix(".0")


def _hash_ids(value: object) -> list[int]:
    ids = _from_json(value) or []
    if not isinstance(ids, list) or not (kinds := set(map(type, ids))) <= {int, float, str}:
        raise BadRow("has no list of numbers or texts")
    return ids if kinds <= {int} else [zlib.crc32(repr(one).encode()) for one in ids]


def _message(message: object) -> dict[str, Any]:
    match message:
        # Chat templates compare a role letter by letter, and some drop what they do not know.
        case {"role": str(role), **rest} if re.fullmatch(r" *[A-Za-z_]+ *", role):
            content = rest.get("content")
            parts = content if isinstance(content, list) else []
            has_parts = parts and all(
                isinstance(part, dict) and isinstance(part.get("text", ""), str) for part in parts
            )
            has_calls = content is None and (rest.get("tool_calls") or rest.get("function_call"))
            if isinstance(content, str) or has_parts or has_calls:
                others = {str(name): value for name, value in rest.items()}
                return {"role": role.strip().lower(), "content": content, **others}
    raise BadRow('has an item that is no message. Write {"role": "user", "content": "..."}')


def _body(found: dict[str, Any]) -> dict[str, Any]:
    body: dict[str, Any]
    match _from_json(found.get("messages")), found.get("prompt"):
        case (list(messages), _) | (_, [{"role": _}, *_] as messages) if messages:
            body = {"messages": list(map(_message, messages))}
        case _, str(prompt) | [str(prompt)]:
            body = {"prompt": prompt}
        case _, int() | float() as number:  # A table's cell.
            body = {"prompt": str(number)}
        case _:
            return {}
    body |= {name: _from_json(found[name]) for name in fields.SENT if name in found}
    has_parts = any(isinstance(said["content"], list) for said in body.get("messages", ()))
    if not (text := whole_text_of(body)).strip() and not has_parts:
        return {}
    if _LONE_SURROGATE.search(text):
        raise BadRow("has half of an escaped character, as a cut emoji has. Remove it")
    return body
