"""How a move in the figures of what is live is put into words."""

from collections.abc import Sequence

from enginesweep.core.records.decisions import Difference
from enginesweep.report.wording import amount, long_title
from enginesweep.selection.champion_regression import Move

_UNNAMED = {
    "traffic": "the traffic",
    "settings": "its space's settings, or a file that it runs",
    "engine": "its engine, which was built again",
}


def _what_changed(changed: Sequence[Difference]) -> str:
    if not changed:
        return (
            "The toolchain, the driver, the model and the traffic are the same, so look at the "
            "machine, or at what has changed behind the same version."
        )
    parts = (
        f"the {one.what}, from {one.before} to {one.after}" if one.before else _UNNAMED[one.what]
        for one in changed
    )
    return f"What changed: {'; '.join(dict.fromkeys(parts))}."


def describe(move: Move, label: str, role: str) -> str:
    name, before = long_title(move.metric), amount(move.metric, move.before)
    problem = (move.problem or "").strip().partition("\n")[0].rstrip(".:")
    if move.after is None:
        news = f"no longer works: {problem}. In run {move.earlier_run}, {name} was {before}."
    else:
        news = (
            f"has {'become worse' if move.is_worse else 'improved'}: {name} went from {before} to "
            f"{amount(move.metric, move.after)} ({move.after / move.before - 1:+.0%}) since run "
            f"{move.earlier_run}."
        )
        news += f" It breaks the limits: {problem}." if problem else ""
    return f"The {role} ({label}) {news} {_what_changed(move.changed)}"
