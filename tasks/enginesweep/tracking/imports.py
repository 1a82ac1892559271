"""Sheets and comparisons in MLflow. Each is known by its content, so nothing is logged twice."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from enginesweep.core.digest import digest
from enginesweep.core.metrics import ITL_METRICS
from enginesweep.core.records.base import now
from enginesweep.core.result_rows import Row
from enginesweep.selection.comparison import Comparison
from enginesweep.store import reports
from enginesweep.store.objects import Store
from enginesweep.tracking import fields, links
from enginesweep.tracking.experiment import Experiment

log = logging.getLogger(__name__)

_NOTES = "mlflow"
_DERIVED = ("usd_per_million_tokens", "output_tokens_per_s_per_device")
_NOT_IN_KEYS = {"vllm bench serve": ITL_METRICS}
"""By tool. MLflow has its rows from earlier releases without these, and must know them again."""


@dataclass(frozen=True)
class Imported:
    added: int
    known: int
    url: str | None


def identity(row: Row) -> str:
    """Returns a row's key, which ignores its file's name, layout and precision, and prices."""
    left_out = [*(_DERIVED if "output_tokens_per_s" in row.metrics else ())]
    left_out += _NOT_IN_KEYS.get(row.setup.measured_by, ())
    figures = {
        name: f"{value:.6g}"
        for name, value in row.metrics.items()
        if value is not None and name not in left_out
    }
    return digest(fields.texts(fields.of_row(row).params), figures)


def _run_name(row: Row) -> str:
    """The load comes first: MLflow's table cuts names short, and it is what differs most."""
    return f"{row.load}: {row.setup.label}" if row.load else row.setup.label


def log_rows(store: Store, name: str, sheets: Sequence[Sequence[Row]]) -> Imported:
    experiment, added, total = Experiment.open(store, name, _NOTES), 0, sum(map(len, sheets))
    for rows in sheets:
        seen = Counter[str]()  # Two equal lines of one sheet are two results.
        for row in rows:
            seen[key := identity(row)] += 1
            if experiment.is_done(record := f"row-{key}-{seen[key]}"):
                continue
            run_id = experiment.run_id(record, _run_name(row), now())
            # One that has ended came in through another store.
            if started := experiment.open_since(run_id):
                experiment.log(run_id, values := fields.of_row(row), started)
                # MLflow's compare view shows an error if one of the runs has no artifact.
                text = json.dumps(vars(values) | {"metrics": row.metrics}, indent=1)
                experiment.client.log_text(run_id, text, "row.json")
                experiment.finish(record, run_id, "FAILED" if row.doubt else "FINISHED", started)
                if (added := added + 1) % 100 == 0:
                    log.debug("Imported %d of %d rows", added, total)
            experiment.note_done(record, run_id)
    return Imported(added, total - added, links.address(experiment.id))


def log_comparison(store: Store, name: str, comparison: Comparison, page: str) -> str | None:
    """Logs a comparison and its report, and returns its address."""
    experiment, record = Experiment.open(store, name, _NOTES), f"comparison-{digest(page)}"
    sources = ", ".join(source.rpartition("/")[2] for source in comparison.sources)
    run_id = experiment.run_id(record, f"{comparison.goal.describe()}: {sources}", now())
    if started := experiment.open_since(run_id):
        experiment.log(run_id, fields.of_comparison(comparison), started)
        experiment.client.log_text(run_id, page, reports.NAME)
        experiment.finish(record, run_id, "FINISHED", started)
    return links.address(experiment.id, run_id)
