"""Airflow pipelines that keep an LLM deployment on its best inference engine.

The names in `__all__` are the public Python API. Every submodule may change in any release.
"""

# Every task and `--help` import this file, so it imports nothing of weight until it is called.
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from enginesweep.core.errors import BadInput, EnginesweepError

if TYPE_CHECKING:
    import pandas

__all__ = ["BadInput", "EnginesweepError", "compare"]

_Source = str | os.PathLike[str]


def compare(
    *sources: _Source | Iterable[_Source],
    objective: str | None = None,
    limits: Mapping[str, float] | None = None,
    traffic: str | float | None = None,
    prices: Mapping[str, float] | None = None,
    where: Mapping[str, object] | None = None,
    groups: Mapping[str, str | Sequence[str]] | None = None,
    columns: Mapping[str, str] | None = None,
    constants: Mapping[str, object] | None = None,
    decimal: str | None = None,
) -> "pandas.DataFrame":
    """Returns `enginesweep compare` as a table: a row for each measurement, best first by model.

    The arguments are the command's flags, with `constants` for `--set`. The winners have `rank` 1.
    `attrs` holds the `goal`, the `warnings` and how the `sheets` were read, as in the JSON output.
    It writes nothing. Bad input raises `BadInput`; having no winner does not.
    """
    from enginesweep.report import exports
    from enginesweep.steps.compare import arguments
    from enginesweep.steps.compare import task as compare_task

    question = arguments.question(
        sources,
        objective=objective,
        limits=limits,
        traffic=traffic,
        prices=prices,
        where=where,
        groups=groups,
        columns=columns,
        constants=constants,
        decimal=decimal,
    )
    return exports.as_frame(compare_task.compare(question))
