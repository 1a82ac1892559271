"""The result files of other benchmark tools. A tool is one module, and one entry in TOOLS."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from enginesweep.core.config.space import SECRET_NAME
from enginesweep.core.errors import BadInput
from enginesweep.core.result_rows import Sheet
from enginesweep.formats.sheets import headers, layout, records
from enginesweep.formats.sheets.headers import IGNORE, OPTION, Meaning
from enginesweep.formats.sheets.tables import Table, tidy
from enginesweep.formats.sheets.tools import (
    aiperf,
    fmbench,
    inference_perf,
    llama_bench,
    llmperf,
    sglang,
    trtllm_bench,
    vllm,
)
from enginesweep.formats.sheets.tools.interface import Record, Tool, plain

# SGLang's benchmark began as a copy of vLLM's and has its marks too, so it goes first.
TOOLS = (
    sglang.TOOL,
    sglang.OFFLINE,
    vllm.TOOL,
    vllm.OFFLINE,
    aiperf.TOOL,
    aiperf.IN_ROWS,
    trtllm_bench.TOOL,
    llama_bench.TOOL,
    llmperf.TOOL,
    inference_perf.TOOL,
    fmbench.TOOL,
)

_LABELLED = re.compile(r"^[ \t]*([A-Za-z\[][^:\n]{1,70}):[ \t]+(\S.*)$", re.MULTILINE)
_MEASURED = re.compile(r"\d+[.,]\d{5,}")
_OF_MACHINE = ("hardware", "backend", "devices", "replicas", "usd_per_hour")
_DOES_NOT_VARY = Meaning(IGNORE, remark="a setting that does not vary in this file")


def of_keys(keys: Collection[str]) -> Tool | None:
    return next((tool for tool in TOOLS if tool.recognises(keys)), None)


def header_score(cells: Sequence[str]) -> int:
    """Returns how many columns a tool's header explains, and 0 for any other line."""
    tool = of_keys(cells)
    return max(1, sum(plain(cell) in tool.meanings for cell in cells)) if tool else 0


def _refuse_byproduct(name: str, keys: Collection[str]) -> None:
    for pattern, why in (pair for tool in TOOLS for pair in tool.no_results.items()):
        if any(re.fullmatch(pattern, plain(key)) for key in keys):
            raise BadInput(f"{name}: {why}")


def _flat(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        is_nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
    return flat


def _table(name: str, tool: Tool, results: Mapping[int, Sequence[Record]]) -> Table:
    """Returns a tool's results as a table, without its many unknown lists and nested keys."""
    numbered = [(line, result) for line, own in results.items() for result in own]

    def wanted(result: Record) -> Iterator[tuple[str, object]]:
        swept = tool.swept(list(result))
        for key, value in result.items():
            why, is_list = tool.why_unread(key), isinstance(value, list)
            is_setting = why is None and (key in swept or re.fullmatch(tool.varied, plain(key)))
            if is_setting or plain(key) in tool.meanings:
                yield key, str(value) if is_list else value
            elif not is_list and (why or "." not in key):
                yield key, value

    table = records.as_table(name, [dict(wanted(result)) for _, result in numbered])
    pairs = zip(numbered, table.lines, strict=True)
    table.lines = [(line, cells) for (line, _), (_, cells) in pairs]
    return _declared(tool, tool.reshape(table) or table)


def of_records(name: str, documents: Sequence[Mapping[str, Any]]) -> list[Table]:
    """Returns a table for each tool whose results these are. The first must be a tool's."""
    results: dict[Tool, dict[int, Sequence[Record]]] = {}
    tool = None
    for line, record in enumerate(map(_flat, documents), 1):
        if not (tool := of_keys(record) or tool):
            _refuse_byproduct(name, record)
            return []
        results.setdefault(tool, {})[line] = tool.unpack(record)
    return [_table(name, tool, own) for tool, own in results.items()]


def of_printed(name: str, text: str) -> list[Table]:
    """Returns the tables of the reports that tools print, with a `Label: value` in each line."""
    if not (tools := [tool for tool in TOOLS if tool.banner and re.search(tool.banner, text)]):
        return []
    keys = {label: key for tool in tools for label, key in tool.printed.items()}
    meanings = {key: meaning for tool in tools for key, meaning in tool.meanings.items()}
    known = meanings.keys() | map(plain, keys.values())
    reports: list[dict[str, str]] = [{}]
    for label, value in _LABELLED.findall(text.replace("\r", "\n")):
        snake = "_".join(re.findall(r"[a-z0-9]+", label.lower()))
        if plain(key := keys.get(snake, snake)) in known:
            # A report ends with its figures, so a setting after them belongs to the next one.
            is_setting = not re.search(r"_ms|per_s|throughput", meanings.get(plain(key), key))
            if (is_setting or key in reports[-1]) and of_keys(reports[-1]):
                reports.append({})
            reports[-1][key] = value.strip()
    return of_records(name, list(filter(of_keys, reports)))


def _varied(key: str) -> Meaning:
    return headers.option(key.partition(".")[2] or key)


def _meaning(tool: Tool, key: str, values: Collection[str], *, is_swept: bool) -> Meaning | None:
    """Returns a key's meaning, or None for one that the user added and is read like any header."""
    if declared := tool.meanings.get(plain(key)):
        return headers.declared(declared)
    if (why := tool.why_unread(key)) is not None:
        return Meaning(IGNORE, remark=why)
    if SECRET_NAME.search(plain(key).replace("-", "_")) and any(len(v) > 7 for v in values):
        return Meaning(IGNORE, remark="it may be a secret")
    if key and re.fullmatch(tool.varied, plain(key)):
        return _varied(key) if len(values) > 1 else _DOES_NOT_VARY
    guess = headers.meaning_of(key).target
    if is_swept and guess not in _OF_MACHINE:
        return headers.option(key)
    is_figure = str(guess).startswith(OPTION) and any(map(_MEASURED.fullmatch, values))
    if guess is None or (is_figure and not headers.is_setting(key)):
        return Meaning(IGNORE, remark=f"it is no known result of {tool.name}")
    return None


def _declared(tool: Tool, table: Table) -> Table:
    """Returns the table with the tool's name, and the meanings of its keys."""
    lines, header = table.lines, table.header
    if tool.unknown:
        is_unknown = re.compile(tool.unknown, re.IGNORECASE).fullmatch
        lines = [(n, ["" if is_unknown(c.strip()) else c for c in cells]) for n, cells in lines]
    body = [cells for _, cells in layout.body_of(replace(table, lines=layout.filled(lines)), [])]
    swept, meanings, taken = tool.swept(header), dict[str, Meaning](), set[str | None]()
    settings = dict[str, str]()
    order = {key: rank for rank, key in enumerate(tool.meanings)}
    for position, key in sorted(enumerate(header), key=lambda pair: order.get(plain(pair[1]), 0)):
        values = {tidy(cell).casefold() for cell in {cells[position] for cells in body}}
        meaning = _meaning(tool, key, values, is_swept=key in swept)
        if meaning is _DOES_NOT_VARY and body:
            settings[str(_varied(key).target).removeprefix(OPTION)] = tidy(body[0][position])
        if values <= {""}:
            meanings[key] = Meaning(IGNORE, remark="empty")
        elif meaning:
            meanings[key] = replace(meaning, is_weak=meaning.target in taken)
            taken.add(meaning.target)
    return replace(table, lines=lines, measured_by=tool.name, meanings=meanings, settings=settings)


def of_table(table: Table) -> Table:
    """Returns a table of text or of a workbook as its tool declares it, or else as it is."""
    if not (tool := of_keys(table.header)) or not (reshaped := tool.reshape(table)):
        _refuse_byproduct(table.name, table.header)
        return table
    # A result has figures. What stands before the first is a line of units or a note.
    lines = itertools.dropwhile(
        lambda line: not re.search(r"\d", "".join(line[1][1:])), reshaped.lines
    )
    return _declared(tool, replace(reshaped, lines=list(lines)))


def finish(table: Table, sheet: Sheet) -> Sheet:
    if tool := next((tool for tool in TOOLS if tool.name == table.measured_by), None):
        tool.finish(sheet)
    return sheet
