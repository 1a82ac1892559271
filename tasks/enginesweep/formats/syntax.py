"""Parses YAML or JSON as its author meant it, and names the slips that a parser would not.

A message here quotes no text of the file, which may hold tokens that are not yet known as such.
"""

import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from enginesweep.core.errors import BadInput, KeyPath, Problem, name_of_character
from enginesweep.core.fields import WrittenFloat
from enginesweep.host import input_limits

Node = Any
"""Of either parser."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_ONLY_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_COMMENT = re.compile(r"\s*/[/*]")
_ODD_SPACE = "[\xa0\u2000-\u200a\u202f\u3000]"
_INVISIBLE = "[\u200b\u200e\u200f\u2060\ufeff]"
# What web pages, word processors and input methods put in the place of YAML's own signs.
_LOOKALIKE = re.compile(f"{_ODD_SPACE}|{_INVISIBLE}|[\u2018\u2019\u201c\u201d\u2013\uff0c\uff1a]")
# Those that a parser takes for a part of a bare value. Within a sentence they are just text.
_MISTAKEN_SIGN = re.compile(
    f"^(?:-|[A-Za-z0-9_.-]+:)({_ODD_SPACE})"
    f"|^({_INVISIBLE})|({_INVISIBLE})$"
    "|^([\u2018\u201c])[^\u2018\u201c]*[\u2019\u201d]$"
    "|^[!-~]+([\uff0c\uff1a])[ -~\uff0c]+$"
)


def parse(content: str, path: Path, lines: dict[KeyPath, int]) -> Any:
    """Returns the data. `lines` is filled as it is read, so that a Problem's place has its line."""
    is_json = path.suffix.lower() == ".json"
    if is_json:
        # YAML is JSON's superset, but for tabs and for these characters within a string.
        content = _ONLY_IN_JSON.sub(lambda raw: f"\\u{ord(raw[0]):04x}", content.replace("\t", " "))
    input_limits.require_bounded(content, path)
    root = _compose(content, path, is_json)
    return None if root is None else _convert(root, (), lines, is_json)


def _compose(content: str, path: Path, is_json: bool) -> Node:
    """Parses the content into nodes, with libyaml or else with ruamel.

    libyaml is ten times as fast. ruamel reads all of JSON, and has the better errors.
    """
    if not re.search("[\x85\u2028\u2029]", content):  # libyaml would break lines at these.
        with suppress(yaml.YAMLError, AttributeError):  # PyYAML may be built without libyaml.
            return yaml.compose(content, yaml.CSafeLoader)

    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    try:
        return YAML(typ="safe", pure=True).compose(content)
    except MarkedYAMLError as error:
        last = (error.problem_mark or error.context_mark).line
        first, problem = error.context_mark.line if error.context_mark else last, error.problem
        if first != last:
            problem = f"{problem} ({error.context}, from line {first + 1})"
    except (YAMLError, *input_limits.RUAMEL_SLIPS) as error:
        first = last = content.count("\n", 0, getattr(error, "position", 0))
        problem = str(error).splitlines()[0]
    remedy = _remedy(re.split("\r\n?|\n", content), first, last, is_json)
    raise BadInput(
        f"{path}:{last + 1}: not valid {'JSON' if is_json else 'YAML'}: {problem}. {remedy}"
    )


def _remedy(rows: list[str], first: int, last: int, is_json: bool) -> str:
    """Returns advice for a syntax error, from the lines around it.

    A parser often stumbles only on the line after the slip.
    """
    # It takes a foreign comment for text, which may run on for any number of lines.
    comments = [n for n, row in enumerate(rows[:last]) if is_json and _COMMENT.match(row)]
    for index in dict.fromkeys(n for n in (*comments, last, last - 1, first) if 0 <= n < len(rows)):
        row, where = rows[index], f"Line {index + 1}"
        if row.lstrip().startswith("```"):
            return f"{where} is the fence of a Markdown block. Remove it."
        if _COMMENT.match(row):
            return f"{where} is a comment of another language. Remove it."
        if re.match(r" *\t", row):
            return f"{where} is indented with a tab. Use spaces."
        if found := _LOOKALIKE.search(row):
            return f"{where} has {name_of_character(found[0])}. If it is no text, type it again."
    if is_json:
        return "Check the commas, brackets and quotes. JSON has no comments."
    return "Check the indentation, brackets and quotes."


def _convert(node: Node, place: KeyPath, lines: dict[KeyPath, int], is_json: bool) -> Any:
    if not str(node.tag).startswith("tag:yaml.org,2002:") or "python/" in str(node.tag):
        raise Problem(f"the tag {node.tag} is not supported. Remove it.", place)
    if node.id == "scalar":
        return _scalar(node, place, is_json)
    if node.id == "sequence":
        _refuse_split_numbers(node.value, place)
        children = {at: (item.start_mark.line + 1, item) for at, item in enumerate(node.value)}
        return list(_convert_each(children, place, lines, is_json).values())
    _refuse_split_numbers([part for pair in node.value for part in pair], place, in_mapping=True)
    return _convert_each(_entries(node, place, lines), place, lines, is_json)


def _convert_each(
    children: dict[Any, tuple[int, Node]], place: KeyPath, lines: dict[KeyPath, int], is_json: bool
) -> dict[Any, Any]:
    converted = {}
    for key, (line, child) in children.items():
        lines[(*place, key)] = line
        converted[key] = _convert(child, (*place, key), lines, is_json)
    return converted


def _refuse_split_numbers(nodes: list[Node], place: KeyPath, *, in_mapping: bool = False) -> None:
    """Raises Problem for a number that a comma would split into two entries.

    `[512, 1,024]` would be 512, 1 and 24. `[8,128]` is as likely to be two numbers.
    """
    rest = "[0-9]+" if in_mapping else "0[0-9][0-9]"
    for left, right in itertools.pairwise(nodes):
        if right.start_mark.index == left.end_mark.index + 1 and left.id == right.id == "scalar":
            written = f"{left.value},{right.value}"
            if not (left.style or right.style) and re.fullmatch(f"[0-9]+,{rest}", written):
                raise Problem(
                    f"the comma in {written} would part two entries. Write a number without "
                    "separators, and with a decimal point.",
                    place,
                )


def _entries(node: Node, place: KeyPath, lines: dict[KeyPath, int]) -> dict[str, tuple[int, Node]]:
    """A mapping's keys with their lines and values, those merged in by `<<` included."""
    if node.id != "mapping":
        raise Problem("'<<' must merge a mapping. Write the keys out.", place)
    own: dict[str, tuple[int, Node]] = {}
    merged: dict[str, tuple[int, Node]] = {}
    for key_node, value in node.value:
        if key_node.id != "scalar":
            raise Problem("has a list or mapping as a key. Put text with braces in quotes.", place)
        key, line = key_node.value.strip(), key_node.start_mark.line + 1
        if key == "<<":
            for source in reversed(value.value if value.id == "sequence" else [value]):
                merged |= _entries(source, place, lines)
            continue
        lines[here := (*place, key.partition(":")[0])] = line  # Past a colon may be a token.
        if key in own:
            problem = f"duplicate key '{key}', first given on line {own[key][0]}. Remove one."
            raise Problem(problem, here)
        if not key_node.style and key_node.value[:1].isspace():
            character = name_of_character(key_node.value[0])
            raise Problem(f"is indented with {character}. Use ordinary spaces.", here)
        own[_text(key_node, here).strip()] = line, value
    return merged | own


def _text(node: Node, place: KeyPath) -> str:
    word: str = node.value
    if word.isascii():
        return word if node.style else word.strip()
    if node.style:
        try:  # JSON escapes an emoji as two halves, which YAML's parsers leave apart.
            return word.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise Problem("has half of an escaped character. Type it again.", place) from None
    if found := _MISTAKEN_SIGN.search(word := word.strip()):
        character = name_of_character(found[found.lastindex or 0])
        raise Problem(
            f"has {character}, which YAML takes for text. Type it again, or put the value in "
            "straight quotes.",
            place,
        )
    return word


def _scalar(node: Node, place: KeyPath, is_json: bool) -> Any:
    """Returns a scalar's value.

    Only what is plainly a number or a boolean is one. `on`, `no`, `010` and dates stay text.
    """
    word = _text(node, place)
    if node.style:
        return word
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", word):
        return int(word)
    # In YAML a dot is needed, because a commit such as 12e45 is not a number.
    if re.fullmatch(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?", word):
        number = WrittenFloat(word)
        number.text = word
        return number
    if is_json and re.fullmatch(r"-?[0-9]+[eE][-+]?[0-9]+", word):
        return float(word)
    if is_json and " " in word:
        raise Problem("is not JSON: it has a space. Add a comma, or remove a comment.", place)
    return word
