"""Ranks any mix of sweeps, runs and sheets. It reads, and changes nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from pydantic import ValidationError

from enginesweep.backends import common_name
from enginesweep.core.config.goal import Goal
from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.hardware import Hardware
from enginesweep.core.result_rows import LOAD_FIELDS, SETUP_FIELDS, UNNAMED_MODEL, Row, Setup, Sheet
from enginesweep.formats import catalogue
from enginesweep.formats.sheets import Hints
from enginesweep.selection.caveats import warnings_about
from enginesweep.selection.comparison import Comparison, rank_rows
from enginesweep.selection.ranking import ScoredTrial
from enginesweep.selection.repeats import pooled
from enginesweep.selection.traffic import Traffic
from enginesweep.steps.compare import pricing, run_rows, sources
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run


@dataclass(frozen=True)
class Question:
    sources: Sequence[str]
    objective: str | None = None
    limits: Mapping[str, float] = field(default_factory=dict)
    prices: Mapping[str, float] = field(default_factory=dict)
    traffic: Traffic | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values, or patterns, that a row's field or option may have."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Patterns of the model ids that are ranked together, by the name that they get."""
    hints: Hints = field(default_factory=Hints)


def _goal(question: Question, runs: Sequence[Run]) -> Goal:
    """With no flags it is the first sweep's. Limits alone keep that sweep's objective."""
    own = runs[0].plan.sweep.goal if runs else Goal()
    if not question.objective and not question.limits:
        return own
    objective = (question.objective or own.objective).lower().replace("-", "_")
    try:
        return Goal.model_validate({"objective": objective, "limits": question.limits})
    except ValidationError as error:
        first = error.errors()[0]
        why = first["msg"].removeprefix("Value error, ")
        if first["loc"][0] == "objective":
            raise BadInput(f"--objective: '{objective}' is unknown. {why}.") from None
        raise BadInput(" ".join(["--limit", *map(str, first["loc"][1:])]) + f": {why}") from None


def _overrides(prices: Mapping[str, float]) -> pricing.Overrides:
    for name, price in prices.items():
        if not 0 < price < math.inf:
            raise BadInput(f"--price {name}: needs USD an hour above 0, but got {price:g}.")
    return {name.lower(): price for name, price in prices.items()}


def _todays_prices(run: Run, overrides: pricing.Overrides) -> list[tuple[Hardware, str | None]]:
    prices = []
    for space, planned in zip(run.plan.sweep.spaces, run.plan.hardware, strict=True):
        today = catalogue.entries().get(space.hardware)
        hardware = today if today and today.usd_per_hour and not space.usd_per_hour else planned
        if own := overrides.get(space.hardware.lower()):
            hardware = hardware.model_copy(update={"usd_per_hour": own})
        prices.append((hardware, "--price" if own else None))
    return prices


def _check_prices_were_used(prices: Mapping[str, float], rows: Sequence[Row]) -> None:
    setups = {row.setup for row in rows} if prices else set()
    names = {setup.hardware.lower(): setup.hardware for setup in setups if setup.hardware}
    for name in prices:
        if name.lower() not in names:
            remedy = suggest(name, names.values()) if names else "Add --set hardware=NAME."
            raise BadInput(f"--price: no row is on the hardware '{name}'. {remedy}")


def _fits(name: str, value: Scalar, wanted: str) -> bool:
    if isinstance(value, int | float) and wanted.replace(".", "", 1).isdecimal():
        tolerance = 0.1 if name in ("input_tokens", "output_tokens") else 1e-9
        return math.isclose(value, float(wanted), rel_tol=tolerance)
    return fnmatchcase(as_text(value).lower(), wanted.lower())


def _value(row: Row, name: str) -> Scalar:
    """Returns a field of the row, or an option under its own or its common name."""
    if name in LOAD_FIELDS or name in SETUP_FIELDS:
        found: Scalar = getattr(row if name in LOAD_FIELDS else row.setup, name)
        return found
    options, backend, wanted = row.setup.options, row.setup.backend, common_name(name, None)
    if name in options:
        return options[name]
    return next((v for own, v in options.items() if common_name(own, backend) == wanted), None)


def _kept(rows: list[Row], where: Mapping[str, Sequence[str]]) -> list[Row]:
    for name, wanted in where.items():
        values = [_value(row, name) for row in rows]
        if not (seen := dict.fromkeys(value for value in values if value is not None)):
            options = {option for row in rows for option in row.setup.options}
            names = [n for n in (*LOAD_FIELDS, *SETUP_FIELDS, *sorted(options)) if n != name]
            raise BadInput(f"--where: no row has '{name}'. {suggest(name, names)}")
        if not (fine := {value for value in seen if any(_fits(name, value, w) for w in wanted)}):
            shown = ", ".join(map(as_text, list(seen)[:20]))
            raise BadInput(f"--where: no row has {name}={wanted[0]}. There are: {shown}.")
        rows = [row for row, value in zip(rows, values, strict=True) if value in fine]
    return rows


def _by_model(rows: Sequence[Row], groups: Mapping[str, Sequence[str]]) -> dict[str, list[Row]]:
    """Groups the rows by model or by `--group`, ignoring letter case as the Hub does."""
    spellings: dict[str, str] = {}
    names = {}
    for model in dict.fromkeys(row.setup.model for row in rows):
        fitting = (n for n, own in groups.items() if any(_fits("model", model, p) for p in own))
        names[model] = next(fitting, None) or spellings.setdefault(model.lower(), model)
    for name in groups.keys() - names.values():
        raise BadInput(f"--group {name}: it fits no model. There are: {', '.join(names)}.")
    grouped: dict[str, list[Row]] = {}
    for row in rows:
        grouped.setdefault(names[row.setup.model], []).append(row)
    return grouped


def _endings(paths: set[str]) -> dict[str, str]:
    """Returns the shortest endings that tell the paths apart: tools name all files alike."""
    for parts in range(1, max(path.count("/") for path in paths) + 1):
        endings = {path: "/".join(path.split("/")[-parts:]) for path in paths}
        if len(set(endings.values())) == len(paths):
            return endings
    return {path: path for path in paths}


def _tell_apart(rows: Sequence[Row]) -> None:
    """Adds the source or the model to labels that clash within a ranking."""
    namesakes: dict[str, list[Setup]] = {}
    for setup in dict.fromkeys(row.setup for row in rows):
        namesakes.setdefault(setup.label, []).append(setup)
    for setups in (setups for setups in namesakes.values() if len(setups) > 1):
        differing = (n for n in ("source", "model") if len({getattr(s, n) for s in setups}) > 1)
        if trait := next(differing, None):
            endings = _endings({getattr(setup, trait) for setup in setups})
            for setup in setups:
                setup.label += f" ({endings[getattr(setup, trait)]})"


def priced_sheets(
    references: Sequence[str], hints: Hints, prices: Mapping[str, float]
) -> list[Sheet]:
    sheets = sources.read_sheets(references, hints)
    pricing.price_sheets(sheets, _overrides(prices))
    _check_prices_were_used(prices, [row for sheet in sheets for row in sheet.rows])
    return sheets


def compare(question: Question) -> Comparison:
    if not question.sources:
        raise BadInput("Name a sweep, a run or a sheet to compare.")
    _goal(question, [])  # A bad flag is refused before a large file is read.
    hints = replace(question.hints, filters=question.where.keys())
    overrides, found = _overrides(question.prices), sources.load(question.sources, hints)
    goal = _goal(question, list(found.runs.values()))
    rows: list[Row] = []
    scored_trials: dict[Setup, ScoredTrial] = {}
    for name, run in found.runs.items():
        own = run_rows.of_run(run, name, goal, _todays_prices(run, overrides))
        champion = Ledger(run.store, run.sweep).champion()
        if champion:
            own.mark(champion.trial.candidate, "champion")
        else:
            own.mark(run.plan.sweep.baseline, "baseline")
        rows += own.rows
        scored_trials |= own.scored_trials
    pricing.price_sheets(found.sheets, overrides)
    for sheet in found.sheets:
        rows += sheet.rows
    _check_prices_were_used(question.prices, rows)
    rankings = []
    for model, own_rows in _by_model(_kept(rows, question.where), question.groups).items():
        _tell_apart(own_rows)
        rankings.append(rank_rows(model, pooled(own_rows), goal, scored_trials))
    warnings = [*found.warnings, *(text for sheet in found.sheets for text in sheet.warnings)]
    if not rankings:
        raise BadInput(f"{', '.join(question.sources)}: no trial has ended yet.")
    if any(run.plan.sweep.goal != goal for run in found.runs.values()) and not (
        question.objective or question.limits
    ):
        warnings.append(f"The sweeps' goals differ, and the first one's counts: {goal.describe()}.")
    unnamed = [sheet.name for sheet in found.sheets if sheet.rows[0].setup.model == UNNAMED_MODEL]
    if len(unnamed) > 1:
        warnings.append(
            f"{unnamed[0]} and {len(unnamed) - 1:,} more name no model, and are ranked as one. If "
            "their models differ, add a column for it. If not, add --set model=ID."
        )
    warnings += warnings_about(rankings)
    names = list(dict.fromkeys([*found.runs, *(sheet.name for sheet in found.sheets)]))
    return Comparison(goal, rankings, names, question.traffic, found.sheets, warnings)
