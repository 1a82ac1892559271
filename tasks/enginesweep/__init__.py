"""Airflow pipelines that keep an LLM deployment on its best inference engine.

The names in `__all__` are the public Python API. So is `airflow.sweep_task_group`. Every other
name of a submodule may change in any release.
"""

# Every task and `--help` import this file, so it imports nothing of weight until it is called.
import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from enginesweep.core.errors import BadInput, EnginesweepError

if TYPE_CHECKING:
    import pandas

    from enginesweep.api.results import PlanResult, RunResult, StatusResult

__all__ = [
    "BadInput",
    "EnginesweepError",
    "PlanResult",
    "RunResult",
    "StatusResult",
    "compare",
    "plan",
    "plan_all",
    "run",
    "run_all",
    "status",
    "status_all",
]

_Source = str | os.PathLike[str]
_Sweep = _Source | Mapping[str, Any]


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        if name == "airflow":
            return importlib.import_module("enginesweep.airflow")
        if name in __all__:
            return getattr(importlib.import_module("enginesweep.api.results"), name)
        raise AttributeError(f"module 'enginesweep' has no attribute '{name}'")


def plan(
    sweep: _Sweep, *, model: _Source | None = None, max_trials: int | None = None
) -> "PlanResult":
    """Checks a sweep and returns what a run would try, as `enginesweep plan` does.

    `sweep` is a sweep file's path or name, or a mapping with its keys. The keywords replace the
    sweep's own. It needs no accelerator and starts no trial. Bad input raises `BadInput`.
    """
    from enginesweep.api import results, sweeps

    planned = sweeps.plan(sweeps.load(sweep, model, max_trials).single("plan_all"))
    return results.PlanResult.of_json(sweeps.plans_as_json(planned)[0])


def run(
    sweep: _Sweep, *, model: _Source | None = None, max_trials: int | None = None
) -> "RunResult":
    """Finds the best engine and promotes it as the sweep says, as `enginesweep run` does.

    The arguments are those of `plan`. It asks nothing, and logs its progress to the logger
    `enginesweep`. Having no winner is no error. After an interruption, the same call resumes.
    """
    from enginesweep.api import results, sweeps

    ran = sweeps.run(sweeps.load(sweep, model, max_trials).single("run_all"))
    return results.RunResult.of_json(sweeps.runs_as_json(ran)[0])


def status(sweep: _Sweep) -> "StatusResult":
    """Returns what is live for a sweep, which is given by its name, its file or a mapping.

    It raises `BadInput` if the sweep has never run.
    """
    found = status_all(sweep)
    if len(found) > 1:
        names = ", ".join(one.name for one in found)
        raise BadInput(f"The file has several sweeps: {names}. Name one, or call status_all.")
    return found[0]


def plan_all(sweep: _Sweep, *, max_trials: int | None = None) -> "list[PlanResult]":
    """Plans each model of a file, as `plan` does. One that fails alone has an `error`."""
    from enginesweep.api import results, sweeps

    planned = sweeps.plan(sweeps.load(sweep, None, max_trials))
    return list(map(results.PlanResult.of_json, sweeps.plans_as_json(planned)))


def run_all(sweep: _Sweep, *, max_trials: int | None = None) -> "list[RunResult]":
    """Runs each model of a file, as `run` does. One that fails alone has an `error`."""
    from enginesweep.api import results, sweeps

    ran = sweeps.run(sweeps.load(sweep, None, max_trials))
    return list(map(results.RunResult.of_json, sweeps.runs_as_json(ran)))


def status_all(sweep: _Sweep | None = None) -> "list[StatusResult]":
    """Returns the `status` of every sweep of the store, or of those of a file that have run."""
    from enginesweep.api.results import StatusResult
    from enginesweep.api.status import statuses
    from enginesweep.report.history import status_as_json

    return [StatusResult.of_json(status_as_json(one)) for one in statuses(sweep)]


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
