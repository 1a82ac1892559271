"""Writes a first sweep as short, commented YAML. No value can end its quotes or its comment."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from enginesweep.core.option_data import as_data
from enginesweep.formats.deployments.deployment import Deployment
from enginesweep.host.secrets import redact

_WIDTH = 100
_COMMENT_COLUMN = 40
_BARE = re.compile(r"(--?|(\.{0,2}/)+)?[A-Za-z][\w./@=+-]*", re.ASCII)
_NO_TEXT = re.compile("true|false|null|yes|no|on|off|y|n", re.IGNORECASE)
MAX_TRIALS = 12


@dataclass(frozen=True)
class Draft:
    name: str
    model: str
    hardware: str
    deployment: Deployment
    workload: Mapping[str, Any]
    source: str | None = None
    """The name of the file that was read."""
    schema: str | None = None


def _flow(data: Any) -> str:
    if isinstance(data, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(one)}" for key, one in data.items()) + "}"
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(_flow, data))}]"
    if isinstance(data, str) and _BARE.fullmatch(data) and not _NO_TEXT.fullmatch(data):
        return data
    if isinstance(data, str) and '"' in data and data.isprintable():
        return "'" + data.replace("'", "''") + "'"
    if isinstance(data, float):  # A number with an exponent needs its dot.
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(float(data)))
    return json.dumps(data, ensure_ascii=not str(data).isprintable())


def printable(note: str) -> str:
    return "".join(one if one.isprintable() else " " for one in redact(note))


def _comment(text: str, first: str = "# ") -> list[str]:
    later = "#".ljust(len(first))
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )


def _line(text: str, comment: str) -> str:
    return f"{text.ljust(_COMMENT_COLUMN - 1)} # {comment}"


def _block(key: str, entries: Mapping[str, Any], comment: str) -> Iterator[str]:
    yield _line(f"    {key}:" if entries else f"    {key}: {{}}", comment)
    yield from (f"      {_flow(name)}: {_flow(value)}" for name, value in entries.items())


def _args(flags: Sequence[Sequence[str]]) -> Iterator[str]:
    yield _line("    args: [", "the deployment's own flags: kept, and never swept")
    yield from (f"      {', '.join(map(_flow, words))}," for words in flags)
    yield "      ]"


def _space(draft: Draft) -> Iterator[str]:
    found = draft.deployment
    yield f"  - backend: {found.backend}"
    yield f"    hardware: {_flow(draft.hardware)}"
    for key, value in found.settings.items():
        if isinstance(value, dict):
            yield from _block(key, value, "the deployment's own variables")
        elif key == "api_key_env":
            yield _line(f"    {key}: {value}", "names the variable; the key is never copied")
        else:
            yield f"    {key}: {_flow(value)}"
    if found.args:
        yield from _args(found.args)
    shown = f"'enginesweep plan {draft.name}' shows them, and why"
    if found.fixed:
        values = {name: as_data(value) for name, value in found.fixed.items()}
        fixed = {name: [one] if isinstance(one, list) else one for name, one in values.items()}
        yield from _block("options", {"auto": True, **fixed}, f"{shown}; the rest are fixed")
    else:
        yield _line("    options: auto", shown)
    if found.launch:
        baseline = {name: as_data(value) for name, value in found.baseline.items()}
        yield from _block("baseline", baseline, "what is deployed, which a winner must beat")


def _promote(draft: Draft) -> Iterator[str]:
    yield "promote:"
    changes = f"only shows the change; 'enginesweep promote {draft.name}' makes it"
    server = draft.deployment.server
    yield _line("  mode: propose", changes if server else "add 'servers' for a winner to go live")
    if server:
        yield "  servers:"
        for index, (key, value) in enumerate(server.items()):
            yield f"    {' ' if index else '-'} {key}: {_flow(value)}"


def _lines(draft: Draft) -> Iterator[str]:
    if draft.schema:
        yield f"# yaml-language-server: $schema={draft.schema}"
    origin = f" from {draft.source}" if draft.source else ""
    yield from _comment(f"Written by 'enginesweep new'{origin}. It had to assume:")
    for note in draft.deployment.notes:
        yield from _comment(note, "# - ")
    yield f"model: {_flow(draft.model)}"
    yield "spaces:"
    yield from _space(draft)
    yield "workloads:"
    for index, (key, value) in enumerate(draft.workload.items()):
        yield f"  {' ' if index else '-'} {key}: {_flow(value)}"
    yield "goal:"
    yield _line("  objective: throughput_per_device", "or cost, throughput, latency")
    yield "  # limits: {ttft_p95_ms: 800, tpot_p95_ms: 50}"
    yield "search:"
    yield _line(f"  max_trials: {MAX_TRIALS}", "each starts the server once")
    yield from _promote(draft)


def text(draft: Draft) -> str:
    return "".join(f"{line}\n" for line in _lines(draft))
