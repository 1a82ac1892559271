"""Records, as JSON and YAML hold them, and the tables that they make."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.core.fields import listed
from enginesweep.formats.sheets.headers import declared
from enginesweep.formats.sheets.tables import MAX_CELLS, Table, as_cell, limit_rows, tidy
from enginesweep.host import input_limits
from enginesweep.host.secrets import excerpt

Figures = dict[str, tuple[str, object]]
"""One result of a known tool. By the tool's own name: the meaning, and the value."""

_FENCE = re.compile(r"^```\w*[ \t]*(?=\r?$)", re.MULTILINE)
# Also behind a comment, so that the error is about that.
_LIKE_JSON = re.compile(r"\s*((```|//|#).*\n\s*)?(\{|\[\s*[\[{\]])")
_SPACE = re.compile(r"\s*")


def is_json(content: str) -> bool:
    return bool(_LIKE_JSON.match(content[:2000]))


def _unfenced(content: str) -> str:
    """As copied from a README or a chat. The lines keep their numbers."""
    return _FENCE.sub("", content) if content.lstrip().startswith("```") else content


def _is_too_deep(documents: list[Any]) -> bool:
    level: list[Any] = [documents]
    for _ in range(input_limits.MAX_DEPTH + 1):
        inner = (own.values() if isinstance(own, dict) else own for own in level)
        level = [value for values in inner for value in values if type(value) in (dict, list)]
    return bool(level)


def of_json(name: str, content: str) -> list[Any]:
    """Reads one document, or several in a row as `--append-result` leaves them."""
    content, decoder, documents, position = _unfenced(content), json.JSONDecoder(), [], 0
    too_deep = BadInput(f"{name}: is nested more than {input_limits.MAX_DEPTH} deep. Flatten it.")
    try:
        while (space := _SPACE.match(content, position)) and space.end() < len(content):
            document, position = decoder.raw_decode(content, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        near = " ".join(content[max(0, error.pos - 20) : error.pos + 20].split())
        raise BadInput(
            f"{name}:{error.lineno}: this is not valid JSON: {error.msg}, in {near!r}. JSON has no "
            "comments and no comma after a last item. Or is the file cut off?"
        ) from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(documents):
        raise too_deep
    return [record for own in documents for record in listed(own)]


def of_yaml(name: str, content: str) -> list[Any]:
    """Reads the documents with libyaml alone, since a report is large and needs no lines."""
    import yaml

    try:
        input_limits.require_bounded(content := _unfenced(content), name)
    except BadInput as error:
        raise BadInput(f"{error} GuideLLM's JSON and CSV hold the same results.") from None
    try:
        return list(listed(yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))
    except yaml.YAMLError as error:
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise BadInput(
            f"{name}:{mark.line + 1 if mark else 1}: this is not valid YAML: {why}. Indent with "
            "spaces, or use the file as the tool wrote it."
        ) from None


def as_table(name: str, records: Sequence[Mapping[str, Any]]) -> Table:
    """Returns the records as a table, in which a line's number is its record's."""
    limit_rows(name, len(records), before_header=0)
    keys = {k: None for r in records for k, v in r.items() if not isinstance(v, list | dict)}
    if len(keys) * len(records) > MAX_CELLS:
        raise BadInput(
            f"{name}: its records have {len(keys):,} different keys, which is past the limit of "
            f"{MAX_CELLS:,} cells. Give all records the same keys."
        )
    lines = [[as_cell(record.get(key)) for key in keys] for record in records]
    return Table(name, 1, [tidy(str(key)) for key in keys], list(enumerate(lines, 1)))


def of_tool(name: str, tool: str, results: Sequence[Figures]) -> Table:
    known = [{k: pair for k, pair in result.items() if pair[1] is not None} for result in results]
    table = as_table(name, [{key: value for key, (_, value) in own.items()} for own in known])
    table.meanings = {key: declared(to) for own in known for key, (to, _) in own.items()}
    table.measured_by = tool
    return table


def dig(record: object, *paths: str) -> Any:
    """Returns the value at the first of the dotted paths that has one."""
    for path in paths:
        value = record
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value not in (None, ""):
            return value
    return None


def count(record: object, key: str) -> float | None:
    """Returns a record's number, also if it was saved in quotes."""
    value = dig(record, key)
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError):
        raise ValueError(f"'{key}' is {excerpt(repr(value), 60)}, and not a number") from None


def error_rate(failed: float | None, succeeded: float | None) -> float | None:
    """Returns the share of failures. With no success it is 1, whatever became of the rest."""
    if succeeded == 0:
        return 1
    return None if failed is None else failed and failed / (failed + (succeeded or 0))
