"""The HTML report of a run or a comparison: one file, which needs no network."""

import base64
import functools
import gzip
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from enginesweep.core.fields import as_text
from enginesweep.core.plural import counted
from enginesweep.core.records.decisions import Outcome
from enginesweep.core.records.run import Plan
from enginesweep.core.records.summary import Night
from enginesweep.core.result_rows import Setup
from enginesweep.report import charts, origins, spending, wording
from enginesweep.report import traffic as traffic_report
from enginesweep.selection import bottlenecks, sizing
from enginesweep.selection.comparison import Comparison, RankedRow, Ranking, falls_behind
from enginesweep.selection.effects import effects
from enginesweep.selection.nights import Point
from enginesweep.selection.ranking import ScoredTrial
from enginesweep.selection.traffic import Traffic
from enginesweep.store.standing import Standing

_MOST_MODELS = 12
_MOST_ROWS = 200
_DECISIONS = {
    "promoted": ("Promoted", "good"),
    "proposed": ("Proposed", "waiting"),
    "kept": ("Kept", "good"),
    "no_winner": ("No winner", "bad"),
    "rejected": ("Rejected", "past"),
    "void": ("Void", "past"),
    "replaced": ("Replaced", "past"),
    "rolled_back": ("Rolled back", "bad"),
}


@dataclass(frozen=True)
class RunDetails:
    """What a run has to tell beyond its ranking."""

    plan: Plan
    outcome: Outcome | None
    """None while it runs, as is `standing`."""
    standing: Standing | None
    winner: Setup | None = None
    objections: Mapping[Setup, str] = field(default_factory=dict)
    """Why a setup did not win, where its figures do not tell."""
    nights: Sequence[Night] = ()
    trend: Sequence[Point] = ()
    notes: Sequence[str] = ()
    scored_trials: Sequence[ScoredTrial] = ()
    numbers: Mapping[Setup, int] = field(default_factory=dict, kw_only=True)
    """Of the trials."""
    spent: spending.Spending | None = None


@functools.cache
def _plotly() -> str:
    """Returns Plotly's script, gzipped and in base64, without importing Plotly.

    That is a third of its size, which matters since every run stores a copy.
    """
    package = importlib.util.find_spec("plotly")
    script = Path(str(package and package.origin)).with_name("package_data") / "plotly.min.js"
    return base64.b64encode(gzip.compress(script.read_bytes(), 3, mtime=0)).decode()


def _differences(old: Setup, new: Setup) -> list[tuple[str, str, str]]:
    def traits(setup: Setup) -> dict[str, str]:
        own = {"backend": setup.backend, "hardware": setup.hardware, **setup.options}
        return {name: as_text(value) for name, value in own.items() if value is not None}

    before, after = traits(old), traits(new)
    changes = ((name, before.get(name, "-"), after.get(name, "-")) for name in before | after)
    return [change for change in changes if change[1] != change[2]]


def _tiles(
    ranking: Ranking, ranked: RankedRow | None, traffic: Traffic | None
) -> list[tuple[str, str]]:
    if ranked is None:
        return []
    known = (name for name in wording.shown_metrics(ranking) if ranked.row.metrics.get(name))
    tiles = [(wording.amount(n, ranked.row.metrics[n]), wording.long_title(n)) for n in known]
    if traffic and (fleet := traffic.fleet(ranked.row)) and fleet.usd_per_month:
        tiles.append((f"{fleet.usd_per_month:,.0f}", f"USD a month for {traffic}"))
    return tiles


def _anchors(rows: Sequence[RankedRow], details: RunDetails) -> dict[int, int]:
    """The number of each trial, by the position of its first row. Airflow's tasks link to them."""
    first = {ranked.row.setup: at for at, ranked in reversed(list(enumerate(rows)))}
    return {at: details.numbers[setup] for setup, at in first.items() if setup in details.numbers}


def _section(
    ranking: Ranking, traffic: Traffic | None, details: RunDetails | None
) -> dict[str, Any]:
    best, objections = ranking.winner, details.objections if details else {}
    if details and details.outcome:
        best = next((p for p in ranking.leaders if p.row.setup is details.winner), None)
    losers = [ranked for ranked in ranking.leaders if ranked is not best]
    rival = next((ranked for ranked in losers if ranked.row.setup.role), None)
    rival = rival or next((ranked for ranked in losers if ranked.is_trusted), None)

    def why_lost(ranked: RankedRow) -> str:
        reasons = (ranking.why_lost(ranked, best), objections.get(ranked.row.setup))
        return "; ".join(filter(None, reasons)) or "it led, but did not win"

    shown = ranking.ranked_rows[:_MOST_ROWS]
    return {
        "ranking": ranking,
        "best": best,
        "tiles": _tiles(ranking, best, traffic),
        "bill": wording.bill(ranking, traffic),
        "prices": wording.prices(ranking),
        "versions": wording.versions(ranking),
        "colours": charts.colours(ranking),
        "front": charts.front(ranking, best),
        "cost": charts.cost(ranking),
        "curves": charts.curves(ranking),
        "effects": effects(ranking),
        "losers": [(ranked, why_lost(ranked)) for ranked in losers[:_MOST_ROWS]],
        "more_losers": max(0, len(losers) - _MOST_ROWS),
        "rival": rival,
        "differences": _differences(rival.row.setup, best.row.setup) if best and rival else [],
        "ranked_rows": shown,
        "anchors": _anchors(shown, details) if details else {},
        "columns": wording.columns(ranking, shown, traffic),
    }


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"behind": falls_behind, "counted": counted}
    return environment


def render(template: str, **values: Any) -> str:
    return templates().get_template(template).render(plotly=_plotly(), **values)


def _page(comparison: Comparison, details: RunDetails | None, **values: Any) -> str:
    rankings = [ranking for ranking in comparison.rankings if ranking.ranked_rows][:_MOST_MODELS]
    return render(
        "report.html",
        comparison=comparison,
        details=details,
        sections=[_section(ranking, comparison.traffic, details) for ranking in rankings],
        trend=charts.trend(details.nights, details.trend, comparison.goal) if details else [],
        **values,
    )


def of_comparison(comparison: Comparison) -> str:
    verdicts = [
        (ranking.model, *wording.verdict(ranking), "good" if ranking.winner else "bad")
        for ranking in comparison.rankings[:_MOST_ROWS]
    ]
    sources = [source.rpartition("/")[2] for source in comparison.sources]
    title = f"Comparison of {', '.join(sources[:3])}" + (" and more" if len(sources) > 3 else "")
    return _page(comparison, None, title=title, verdicts=verdicts)


def _verdict(details: RunDetails) -> tuple[str, str, str]:
    """The headline, the reason and the mood, as things stand."""
    plan, outcome, now = details.plan, details.outcome, details.standing
    if not (outcome and now):
        return "Not finished", "These are the trials that have ended so far.", "waiting"
    (word, mood), reason = _DECISIONS[now.state], outcome.reason
    if now.promotion:
        word += f": {now.promotion.trial.label}"
    elif now.state in ("replaced", "rolled_back") and plan.incumbent:
        word += f": {plan.sweep.label(plan.incumbent)}"
    elif details.winner and outcome.decision in ("promoted", "proposed"):
        word += f": {details.winner.label}"
    if mood == "past" or now.state == "rolled_back":
        return word, f"The run had found: {reason}", mood
    mood = "waiting" if outcome.regression and now.state == "kept" else mood
    return word, reason, "bad" if outcome.error else mood


def of_run(comparison: Comparison, details: RunDetails) -> str:
    plan, outcome, now = details.plan, details.outcome, details.standing
    is_past = now is not None and not now.incumbent_is_live
    title = f"{plan.sweep.name}, run of {plan.created_at:%Y-%m-%d %H:%M} UTC"
    sizings = sizing.sizings(plan, details.scored_trials, outcome.winner if outcome else None)
    limited = ((s.trial.label, bottlenecks.explain(plan, s)) for s in details.scored_trials)
    return _page(
        comparison,
        details,
        title=title,
        verdicts=[(plan.model.id, *_verdict(details))],
        sizing=list(traffic_report.sizing_lines(sizings, "Before" if is_past else "Now")),
        traffic_tables={name: traffic_report.rows(one) for name, one in plan.traffic.items()},
        speeds=traffic_report.speed_lines(details.scored_trials),
        origins=origins.lines(plan, [scored.trial.candidate for scored in details.scored_trials]),
        spent=details.spent and spending.for_page(details.spent),
        bottlenecks=[pair for pair in limited if pair[1]][:_MOST_ROWS],
    )
