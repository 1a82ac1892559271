"""The Engines page: what `enginesweep status` says of each sweep, and a trend. It has no script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Freeze
from enginesweep.report import history, html, wording
from enginesweep.report.history import Status

_WIDTH, _HEIGHT, _EDGE = 320, 90, 8
_URGENCY = {"bad": 0, "waiting": 1}


@dataclass(frozen=True)
class Overview:
    sweeps: Sequence[Status] = ()
    errors: Mapping[str, str] = field(default_factory=dict)
    """Why a sweep cannot be read, by its name."""
    freeze: Freeze | None = None


def _trend(status: Status) -> dict[str, Any] | None:
    """A line for an SVG. Its scale starts at zero, so that noise looks like noise."""
    points, metric = status.trend, status.metric
    if not metric or len(points) < 2:
        return None
    highest, step = max(point.score for point in points), (_WIDTH - 2 * _EDGE) / (len(points) - 1)
    line, marks = [], []
    for place, point in enumerate(points):
        x = round(_EDGE + place * step)
        y = round(_HEIGHT - 1 - (_HEIGHT - _EDGE) * point.score / highest, 1)
        line.append(f"{x},{y}")
        is_bad = point.rollback or point.has_regression
        if is_bad or point.promotion or point is points[-1]:
            kind = "worse" if is_bad else "promoted" if point.promotion else "latest"
            marks.append((x, y, kind, "\n".join(wording.point_facts(point, metric))))
    return {
        "size": (_WIDTH, _HEIGHT),
        "line": " ".join(line),
        "marks": marks,
        "title": f"{wording.long_title(metric)}, from 0 to {wording.amount(metric, highest)}",
        "ends": [
            f"{one.time:%Y-%m-%d}: {wording.amount(metric, one.score)}"
            for one in (points[0], points[-1])
        ],
    }


def _card(status: Status) -> dict[str, Any]:
    alerts, facts = list(history.alerts(status)), list(history.facts(status))
    moods = [fact.mood for fact in (*alerts, *facts) if fact.mood in _URGENCY]
    runs = {
        "The last run's report": status.last_run and status.last_run[0],
        "The champion's": status.champion and status.champion.run,
        "The regression's": status.regression and status.regression.run,
    }
    return {
        "name": status.sweep,
        "mood": min(moods, key=_URGENCY.__getitem__, default="good"),
        "alerts": alerts,
        "facts": facts,
        "trend": _trend(status),
        "reports": {name: run for name, run in runs.items() if run},
    }


def page(overview: Overview, never_run: Sequence[str] = ()) -> str:
    """Returns the page, with the sweeps that need a person first."""
    cards = sorted(map(_card, overview.sweeps), key=lambda card: _URGENCY.get(card["mood"], 2))
    template = html.templates().get_template("engines.html")
    return template.render(overview=overview, cards=cards, never_run=never_run, now=now())
