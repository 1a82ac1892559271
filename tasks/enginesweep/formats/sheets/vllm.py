"""What `vllm bench serve --save-result` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from enginesweep.core.result_rows import Row, Sheet
from enginesweep.formats.sheets import headers
from enginesweep.formats.sheets.records import Figures, count, error_rate, of_tool
from enginesweep.formats.sheets.tables import Table

_MEANINGS = {
    "model_id": "model",
    "label": "option:label",
    "num_prompts": "requests",
    "request_rate": "request_rate",
    "max_concurrency": "concurrency",
    "request_throughput": "requests_per_s",
    "output_throughput": "output_tokens_per_s",
    # Its tpot leaves out the first token, as ours does. Its itl is the gap between two events.
    **{
        f"{statistic}_{latency}_ms": f"{latency[:3] if latency == 'e2el' else latency}_{ours}_ms"
        for latency in ("ttft", "tpot", "e2el")
        for statistic, ours in [("mean", "mean"), ("median", "p50")]
        + [(p, p) for p in ("p90", "p95", "p99")]
    },
}

_FAMILIAR = {"hardware", "devices", "usd_per_hour"}
_FAMILIAR |= {
    f"option:{name}" for name in ("tensor_parallel_size", "max_batch_size", "quantization")
}
TOOL = "vllm bench serve"


def recognises(record: Mapping[str, Any]) -> bool:
    return {"completed", "output_throughput"} <= record.keys()


def _metadata(record: Mapping[str, Any]) -> Figures:
    """The pairs of `--metadata`. Once the keys are reordered, only familiar ones can be found."""
    keys = list(record)
    marks = [keys.index(key) for key in ("num_prompts", "request_rate", "completed") if key in keys]
    own = keys[marks[0] + 1 : marks[1]] if len(marks) == 3 and marks == sorted(marks) else []
    meanings = {key: headers.meaning_of(key).target or headers.IGNORE for key in keys}
    return {key: (to, record[key]) for key, to in meanings.items() if key in own or to in _FAMILIAR}


def _figures(record: Mapping[str, Any]) -> Figures:
    figures: Figures = {key: (to, record.get(key)) for key, to in _MEANINGS.items()}
    completed, sent, failed = (count(record, key) for key in ("completed", "num_prompts", "failed"))
    for side in ("input", "output"):
        if completed and (total := count(record, f"total_{side}_tokens")):
            figures[f"total_{side}_tokens / completed"] = f"{side}_tokens", total / completed
    if failed is None and sent and completed:  # Older versions do not count them.
        failed = max(0, sent - completed)
    figures["failed / sent"] = "error_rate", error_rate(failed, completed)
    # What it counted goes before what it was told: `output_len=500` is only where replies are cut.
    taken = {meaning for meaning, value in figures.values() if value is not None}
    told = _metadata(record).items()
    return {
        key: pair for key, pair in told if pair[0] not in taken and key not in figures
    } | figures


def table(name: str, records: Sequence[Mapping[str, Any]]) -> Table:
    return of_tool(name, TOOL, list(map(_figures, records)))


def join_ladders(sheets: Sequence[Sheet]) -> None:
    """Joins the files of one folder and one setup, a load level each, into a curve.

    Two at the same load differ in what only their names tell, and then none is joined.
    """
    ladders: dict[object, list[Row]] = {}
    for row in (sheet.rows[0] for sheet in sheets if len(sheet.rows) == 1):
        if (setup := row.setup).measured_by == TOOL:
            traits = setup.model, setup.hardware, setup.devices, setup.price, *setup.options.items()
            ladders.setdefault((Path(setup.source).resolve().parent, *traits), []).append(row)
    for rows in ladders.values():
        if 1 < len(rows) == len({(row.load, row.workload) for row in rows}):
            setup = rows[0].setup
            folder = Path(setup.source).resolve().parent.name
            words = (f"{name}={value}" for name, value in setup.options.items())
            setup.source, setup.label = folder, " ".join([setup.hardware or folder, *words])
            for row in rows:
                row.setup = setup
