"""Turns a task on a table of results into a sweep, and the table's rows into trials.

The file of tasks is a JSON list of `{id, kind, file, filter, model, knobs, objective: {maximize,
divided_by}, constraint: {at_most}}`. Beside it lie `models.json`, `hardware.json` and the tables,
which are CSV files with these columns:

- `hardware`, `num_gpus`, `concurrency`, `isl` and `osl` are required. The workload is the median
  of `isl` and `osl` over the task's rows.
- `backend`, `status` and `server_kv_capacity_tokens` are optional. Only a row whose status is `ok`
  can solve a task.
- `maximize` names the column of output tokens a second. `divided_by` is `num_gpus`,
  `usd_per_hour` or absent.
- A limit is on `ttft_ms`, `itl_ms`, `tpot_ms`, `e2e_ms`, `e2e_per_token_ms`, or a statistic such
  as `itl_p99_ms`.
- Any column can be a knob.
"""

import csv
import functools
import json
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesweep.core.config.goal import LIMIT_NAMES, Goal
from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput
from enginesweep.core.hardware import PRECISIONS, Hardware
from enginesweep.core.model import Model
from enginesweep.core.model_shape import Shape
from enginesweep.core.option_roles import usual_role
from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Failure, Trial
from enginesweep.search.interface import SpaceDescription
from enginesweep.steps.trial import load_levels

Row = dict[str, str]

_PER_TOKEN = "e2e_per_token_ms"
_OBJECTIVES = {None: "throughput", "num_gpus": "throughput_per_device", "usd_per_hour": "cost"}
_METRICS = {
    "ttft_ms": "ttft_p50_ms",
    "itl_ms": "tpot_p50_ms",
    "tpot_ms": "tpot_p50_ms",
    "e2e_ms": "e2e_mean_ms",
    _PER_TOKEN: "e2e_p50_ms",
    "server_kv_capacity_tokens": "server_kv_capacity_tokens",
    **{name: name for name in LIMIT_NAMES if name.endswith("_ms")},
    **{name.replace("tpot", "itl"): name for name in LIMIT_NAMES if name.startswith("tpot")},
}
"""By column."""
_FAILURES = {"oom": "out_of_memory", "kv_overflow": "out_of_memory", "invalid": "invalid"}
_BATCH = "max_batch_size"
_HELP = "See docs/development/benchmarks.md."


@dataclass(frozen=True)
class Task:
    """What a user would know before the sweep is apart from `rows`, which no strategy sees."""

    id: str
    kind: str
    file: str
    landscape: str
    sweep: Sweep
    model: Model
    hardware: Sequence[Hardware]
    candidates: dict[str, Candidate]
    rows: dict[str, list[Row]]
    """By candidate: one row, or one for each level of its ladder."""
    columns: dict[str, str]
    """The column of each metric. Where two would do, it is the one that the task names."""

    @property
    def descriptions(self) -> list[SpaceDescription]:
        """The tables name servers that have no backend here, so options have their usual roles."""
        return [
            SpaceDescription({n: r for n in s.options if (r := usual_role(n))}, {}, s.backend)
            for s in self.sweep.spaces
        ]

    def devices(self, candidate: Candidate) -> int:
        return int(self.rows[candidate.key][0]["num_gpus"])

    def trial(self, number: int, candidate: Candidate) -> Trial:
        rows, measurements = self.rows[candidate.key], []
        for row in rows:
            measurements.append(self.measurement(row))
            if load_levels.ends_ladder(self.sweep, measurements[-1]):
                break
        known = {"number": number, "candidate": candidate, "label": self.sweep.label(candidate)}
        if any(not level.doubts for level in measurements):
            return Trial(**known, started_at=now(), status="ok", measurements=measurements)
        failure = Failure(kind=_FAILURES.get(rows[0]["status"], "crashed"), stage="measure")
        return Trial(**known, started_at=now(), status="failed", failure=failure)

    def measurement(self, row: Row) -> Measurement:
        osl = self.sweep.workloads[0].output_tokens.mean
        metrics = {
            name: float(row[column]) * (osl if column == _PER_TOKEN else 1)
            for name, column in self.columns.items()
            if row.get(column)
        }
        if rate := metrics.get("output_tokens_per_s"):
            metrics["output_tokens_per_s_per_device"] = rate / int(row["num_gpus"])
            if row.get("usd_per_hour"):
                metrics["usd_per_million_tokens"] = float(row["usd_per_hour"]) / 3600 / rate * 1e6
        return Measurement(
            workload="w1",
            concurrency=int(row["concurrency"]),
            request_rate=None,
            requests=0,
            duration_s=0,
            metrics=metrics,
            measured_by="replay",
            api="replay",
            token_source=None,
            target_input_tokens_mean=None,
            input_tokens_mean=None,
            output_tokens_mean=None,
            doubts=() if row["status"] == "ok" else (row["status"],),
        )


@functools.cache
def table(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, restval=""))
    whole = {"num_gpus", "concurrency", "tp", "pp", "dp", _BATCH}
    for row in rows:
        # pandas writes 4.0 for 4 in a column that has gaps.
        row |= {name: re.sub(r"\.0+$", "", row[name]) for name in whole & row.keys()}
    return [{"backend": "unstated", "status": "ok"} | row for row in rows]


def _json(path: Path):
    return json.loads(path.read_bytes())


def value_of(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _model(name: str, entry: dict | None) -> Model:
    if entry is None:
        return Model(id=name)
    sizes = {key: value for key, value in entry.items() if key in Shape.model_fields and value}
    sizes.setdefault("ffn", 4 * entry["hidden"])
    sizes.setdefault("kv_heads", entry["heads"])
    sizes.setdefault("head_dim", entry["hidden"] // entry["heads"])
    counts = {
        key: round((entry.get(f"{key}_b") or entry["params_b"]) * 1e9)
        for key in ("params", "active_params")
    }
    return Model(id=name, shape=Shape(**sizes, **counts))


def _hardware(name: str, sheets: dict, row: Row) -> Hardware:
    sheet = {k: v for k, v in sheets.get(name, {}).items() if k in Hardware.model_fields and v}
    peaks = sheet.get("tflops", {})
    peaks = {"bf16": peaks.get("fp16")} | {unit: peak for unit, peak in peaks.items() if peak}
    sheet["tflops"] = {unit: peaks[unit] for unit in PRECISIONS if peaks.get(unit)}
    price = float(row["usd_per_hour"]) if row.get("usd_per_hour") else None
    devices = int(row["num_gpus"])
    own = {"family": "gpu", "accelerator": name, "devices": devices, "usd_per_hour": price}
    return Hardware(**sheet | own)


def _options(row: Row, knobs: Sequence[str], with_ladder: bool) -> dict:
    """The knobs, and the settings that they imply, under the table's own names."""
    implied = [name for name in ("quant", "kv_dtype", "pp") if name in row]
    apart = ("hardware", "backend", "concurrency", "num_gpus", "tp", "dp", _BATCH)
    options = {name: value_of(row[name]) for name in (*knobs, *implied) if name not in apart}
    if "dp" in knobs:
        options["attention_dp"] = value_of(row["dp"])  # It splits attention alone, not the replica.
    if _BATCH in knobs and "concurrency" in knobs:
        options[f"runtime_{_BATCH}"] = value_of(row[_BATCH])  # The other name stands for the load.
    options["tp"] = int(row["num_gpus"]) // int(row.get("pp") or 1)
    return options if with_ladder else options | {_BATCH: int(row["concurrency"])}


def _told_apart(rows: Sequence[Row], knobs: Sequence[str], with_ladder: bool) -> list[dict]:
    """Each row's options. A knob that they would lose, as a `tp` below `num_gpus`, is added."""

    def distinct(chosen: Sequence[dict]) -> int:
        loads = (row["concurrency"] for row in rows)
        return len({(*one.values(), load) for one, load in zip(chosen, loads, strict=True)})

    chosen = [_options(row, knobs, with_ladder) for row in rows]
    for knob in knobs:
        added = ({f"table_{knob}": value_of(row[knob])} for row in rows)
        wider = [one | more for one, more in zip(chosen, added, strict=True)]
        chosen = wider if distinct(wider) > distinct(chosen) else chosen
    if distinct(chosen) < len(rows):
        raise ValueError("its knobs do not tell all rows apart")
    return chosen


def _columns(entry: dict, header: Row) -> dict[str, str]:
    constraint = entry.get("constraint", {})
    if others := constraint.keys() - {"status", "at_most"}:
        raise ValueError(f"its constraint has '{others.pop()}', and only 'at_most' can be replayed")
    rate, limited = entry["objective"].get("maximize"), constraint.get("at_most", {})
    if rate is None:
        raise ValueError("its objective needs 'maximize', with the column of a throughput")
    for column in filter(None, (rate, entry["objective"].get("divided_by"), *limited)):
        if column not in header:
            raise ValueError(f"{entry['file']} has no column '{column}'")
    named = {_METRICS[column]: column for column in limited}
    if len(named) < len(limited):
        raise ValueError("two of its limits are on the same metric")
    present = {name: column for column, name in _METRICS.items() if column in header}
    return present | named | {"output_tokens_per_s": rate}


def task_of(entry: dict, folder: Path, with_ladder: bool = False) -> Task:
    wanted, knobs = entry.get("filter", {}).items(), entry["knobs"]
    rows = [
        r
        for r in table(folder / entry["file"])
        if all(v in (r[k], value_of(r[k])) for k, v in wanted)
    ]
    if not rows:
        raise ValueError(f"no row of {entry['file']} matches its filter")
    with_ladder = with_ladder and "concurrency" in knobs
    # A price is that of a machine, so each number of devices is then a space of its own.
    groups: dict[tuple, list[Row]] = {}
    for row in sorted(rows, key=lambda row: int(row["concurrency"])):
        place = row["hardware"], row["backend"], row.get("usd_per_hour")
        groups.setdefault(place, []).append(row)
    sheets = _json(folder / "hardware.json")
    spaces, hardware, candidates, by_key = [], [], {}, {}
    for position, ((device, backend, _), own) in enumerate(sorted(groups.items(), key=str)):
        chosen = _told_apart(own, knobs, with_ladder)
        options = {name: sorted({one[name] for one in chosen}, key=_order) for name in chosen[0]}
        spaces.append(Space(backend=backend, hardware=device, queue="gpu", options=options))
        hardware.append(_hardware(device, sheets, max(own, key=lambda r: int(r["num_gpus"]))))
        for row, one in zip(own, chosen, strict=True):
            candidate = Candidate.of(position, spaces[-1], one)
            candidates[candidate.key] = candidate
            by_key.setdefault(candidate.key, []).append(row)
    lengths = ([float(row[name]) for row in rows if row[name]] for name in ("isl", "osl"))
    isl, osl = (round(statistics.median(found)) for found in lengths)
    columns = _columns(entry, rows[0])
    limits = {
        _METRICS[column]: bound * (osl if column == _PER_TOKEN else 1)
        for column, bound in entry.get("constraint", {}).get("at_most", {}).items()
    }
    levels = sorted({int(row["concurrency"]) for row in rows}) if with_ladder else _BATCH
    sweep = Sweep(
        name="replay",
        model=entry["model"],
        spaces=spaces,
        workloads=[{"input_tokens": isl, "output_tokens": osl, "concurrency": levels}],
        goal=Goal(objective=_OBJECTIVES[entry["objective"].get("divided_by")], limits=limits),
    )
    return Task(
        id=entry["id"],
        kind=entry.get("kind", "measured"),
        file=entry["file"],
        landscape=f"{entry['file']} {dict(wanted)}",
        sweep=sweep,
        model=_model(entry["model"], _json(folder / "models.json").get(entry["model"])),
        hardware=hardware,
        candidates=candidates,
        rows=by_key,
        columns=columns,
    )


def _order(value: object) -> tuple[bool, object]:
    return isinstance(value, str), value


def load(path: Path, *, only: str = "", with_ladder: bool = False) -> list[Task]:
    """The tasks whose id or kind contains `only`. The tables lie beside the file."""
    place = str(path)
    try:
        tasks = []
        for entry in _json(path):
            place = f"{path}, task {entry['id']}"
            if only in entry["id"] or only == entry.get("kind"):
                tasks.append(task_of(entry, path.parent, with_ladder))
    except KeyError as error:
        raise BadInput(f"{place}: {error} is missing or unknown. {_HELP}") from None
    except (OSError, TypeError, ValueError) as error:
        raise BadInput(f"{place}: {error}. {_HELP}") from None
    if not tasks:
        raise BadInput(f"{path} has no task that matches '{only}'.")
    return tasks
