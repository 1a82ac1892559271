"""Finds the values of a protobuf text file, also of a template, so that each can be replaced.

protobuf's own parser needs Triton's schema, refuses placeholders and drops comments.
"""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from enginesweep.core.errors import BadInput
from enginesweep.core.text import line_end
from enginesweep.host.input_limits import MAX_DEPTH
from enginesweep.servers.edit_lines import terminated
from enginesweep.servers.lookalikes import refuse_lookalike

PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_TOKEN = re.compile(
    r"""\s+|\#[^\n]*|(?P<token>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\$\{\w+\}|[\w.+-]+|\S)"""
)
_ESCAPE = re.compile(
    rb"\\(?:[0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[abfnrtv\\'\"])"
)
_CLOSERS = {"{": "}", "[": "]", "<": ">"}


@dataclass(frozen=True)
class Value:
    path: tuple[str, ...]
    """The fields around it. A parameter's value has ("parameters", its key)."""
    token: re.Match[str]

    @property
    def is_string(self) -> bool:
        return self.token[0][0] in "\"'"

    @property
    def text(self) -> str:
        if not self.is_string:
            return self.token[0]
        return _ESCAPE.sub(_unescaped, self.token[0][1:-1].encode()).decode(errors="replace")

    @property
    def line(self) -> int:
        return _line(self.token)


@dataclass
class _Block:
    opener: re.Match[str]
    path: tuple[str, ...]
    values: list[Value] = field(default_factory=list)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    """Returns an escape's bytes. protobuf writes each byte beyond ASCII as an octal escape."""
    character = codecs.decode(escape[0], "unicode_escape")
    return character.encode("utf-8" if escape[0][1:2] == b"u" else "latin-1", errors="replace")


def _line(token: re.Match[str]) -> int:
    return token.string.count("\n", 0, token.start()) + 1


def _by_key(block: _Block) -> Iterator[Value]:
    """Yields a block's values. In `parameters`, {key: K, value: {string_value: V}} gives V at K."""
    keys = [value.text for value in block.values if value.path == ("parameters", "key")]
    for value in block.values:
        if len(keys) != 1:
            yield value
        elif value.path[-1] == "string_value":
            yield Value(("parameters", keys[0]), value.token)


def values(content: str) -> list[Value]:
    """Returns every value in the text. Raises BadInput if that is not well formed."""
    found: list[Value] = []
    blocks: list[_Block] = []
    name: re.Match[str] | None = None
    for token in (match for match in _TOKEN.finditer(content) if match["token"]):
        word, in_list = token[0], bool(blocks) and blocks[-1].opener[0] == "["
        path = (*(blocks[-1].path if blocks else ()), *([name[0]] if name else ()))
        if word == ":" if name else word in ",;":
            continue
        if word in _CLOSERS and (name or in_list):
            if len(blocks) >= MAX_DEPTH:
                raise BadInput(f"line {_line(token)} is nested more than {MAX_DEPTH} deep.")
            blocks.append(_Block(token, path))
        elif blocks and not name and word == _CLOSERS[blocks[-1].opener[0]]:
            closed = blocks.pop()
            (blocks[-1].values if blocks else found).extend(_by_key(closed))
        elif (name or in_list) and (len(word) > 1 or word.isalnum()):
            (blocks[-1].values if blocks else found).append(Value(path, token))
        elif not name and word.isidentifier():
            name = token
            continue
        else:
            shown = word if len(word) == 1 else "value"  # A longer one may be a secret.
            raise BadInput(f"line {_line(token)} has an unexpected {shown}. Correct it.")
        name = None
    if unfinished := name or (blocks[-1].opener if blocks else None):
        shown = "field" if name else unfinished[0]
        raise BadInput(f"the {shown} in line {_line(unfinished)} is unfinished. Correct it.")
    return found


def parameters(content: str) -> dict[str, str]:
    return {v.path[1]: v.text for v in values(content) if v.path[0] == "parameters" and v.path[1:]}


def replace(content: str, new: Mapping[Value, str]) -> str:
    """Returns the text with these values changed. A string stays a string."""
    for value in sorted(new, key=lambda value: -value.token.start()):
        if value.text != new[value]:
            spelt = json.dumps(new[value], ensure_ascii=False) if value.is_string else new[value]
            content = content[: value.token.start()] + spelt + content[value.token.end() :]
    return content


def add_parameters(content: str, new: Mapping[str, str]) -> str:
    newline, present = line_end(content), parameters(content)
    for key, text in new.items():
        refuse_lookalike(key, present)
        spelt = json.dumps(text, ensure_ascii=False)
        entry = (
            f'parameters: {{\n  key: "{key}"\n  value: {{\n    string_value: {spelt}\n  }}\n}}\n'
        )
        content = terminated(content, newline) + entry.replace("\n", newline)
    return content
