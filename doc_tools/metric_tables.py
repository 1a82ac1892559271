"""Tables of the metrics, of the objectives, and of other benchmark tools' names for them."""

import re
from typing import get_args

from doc_tools.pages import code, codes, write_table
from enginesweep.core.config.goal import Goal
from enginesweep.core.metrics import DEFINITIONS
from enginesweep.formats.sheets.headers import BASES, OPTION
from enginesweep.formats.sheets.tools import TOOLS
from enginesweep.formats.sheets.tools.interface import Tool


def metrics() -> None:
    """Writes the definition of each metric."""
    write_table(["Metric", "Definition"], ([code(n), text] for n, text in DEFINITIONS.items()))


def objectives() -> None:
    """Writes the metric by which each objective ranks."""
    goals = [Goal(objective=name) for name in get_args(Goal.model_fields["objective"].annotation)]
    rows = (
        [code(goal.objective), f"the {'highest' if goal.maximises else 'lowest'} `{goal.metric}`"]
        for goal in goals
    )
    write_table(["Objective", "Ranks by"], rows)


def _figures_of(tool: Tool) -> list[list[str]]:
    """Returns a row for each meaning and unit. A latency's first statistic stands for the rest."""
    keys: dict[tuple[str, str], list[str]] = {}
    shown: dict[str, str] = {}
    for key, meaning in tool.fields.items():
        name, _, unit = meaning.partition(":")
        latency = re.sub(r"_\w+_ms$", "_*_ms", name)
        if not meaning.startswith(OPTION) and shown.setdefault(latency, name) == name:
            keys.setdefault((name, unit), []).append(key)
    return [[code(name), codes(own), BASES.get(unit, unit)] for (name, unit), own in keys.items()]


def tool_fields() -> None:
    """Writes a table for each benchmark tool, with the keys that are read from its files."""
    for name, tool in {tool.name: tool for tool in TOOLS}.items():
        write_table(["Read as", f"Keys of {name}", "Unit"], _figures_of(tool))
