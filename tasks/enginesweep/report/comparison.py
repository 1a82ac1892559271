"""The output of `enginesweep compare` and `import` in a terminal."""

import textwrap
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from enginesweep.core.plural import counted
from enginesweep.core.result_rows import UNSTATED_TOOL, Sheet
from enginesweep.report import wording
from enginesweep.selection.comparison import Comparison, Ranking
from enginesweep.selection.traffic import Traffic

_MOST_UNREAD = 12


def show_readings(sheets: Sequence[Sheet], console: Console) -> None:
    """Prints how the columns were read. Sheets that were read alike are shown once."""
    alike: dict[object, list[Sheet]] = {}
    for sheet in sheets:
        alike.setdefault(tuple(sheet.readings), []).append(sheet)
    for group in alike.values():
        count, names = sum(len(s.rows) for s in group), ", ".join(s.name for s in group)
        tool = group[0].rows[0].setup.measured_by
        of_tool = f" of {tool}" * (tool != UNSTATED_TOOL)
        console.print(f"{names}: {counted(count, 'row')}{of_tool}", style="bold")
        used = [reading for reading in group[0].readings if reading.meaning != "ignore"]
        width = min(45, max(len(reading.header) for reading in used))
        for reading in used:
            remark = f" ({reading.remark})" if reading.remark else ""
            console.print(f"  {reading.header:{width}}  -> {reading.meaning}{remark}")
        unused: dict[str, list[str]] = {}
        for reading in group[0].readings:
            if reading.meaning == "ignore":
                unused.setdefault(reading.remark, []).append(f"'{reading.header}'")
        for why, headers in unused.items():
            more = f" and {len(headers) - _MOST_UNREAD:,} more" * (len(headers) > _MOST_UNREAD)
            text = (
                f"  Not read{f' ({why})' if why else ''}: {', '.join(headers[:_MOST_UNREAD])}{more}"
            )
            console.print(text, style="dim")


def _show_ranking(ranking: Ranking, traffic: Traffic | None, top: int, console: Console) -> None:
    ranked_rows = ranking.ranked_rows[:top]
    heading = f"\n{ranking.model}: ranked by {ranking.goal.describe()}\n"
    console.print(heading, style="bold")
    columns = wording.columns(ranking, ranked_rows, traffic, reasons=False)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        if column.is_number:
            folded = textwrap.fill(column.heading, 7, break_long_words=False)
            table.add_column(
                folded.replace("USD/month", "USD/\nmonth"), justify="right", no_wrap=True
            )
        else:
            table.add_column(column.heading, overflow="fold")
    for position, ranked in enumerate(ranked_rows):
        cells = (column.cells[position] for column in columns)
        table.add_row(*cells, style=None if ranked.score else "dim")
    console.print(table, soft_wrap=False)
    if (more := len(ranking.ranked_rows) - len(ranked_rows)) > 0:
        console.print(f"And {more:,} more. Raise --top, or export them with --csv.", style="dim")
    console.print()
    for ranked in ranked_rows:
        if ranked.objection:
            console.print(f"{ranked.row.name}: {ranked.objection}", style="dim")
    for price in wording.prices(ranking):
        console.print(f"Price of {price}", style="dim")
    for line in wording.versions(ranking):
        console.print(line, style="dim")
    decision, reason = wording.verdict(ranking)
    console.print(decision, style="bold green" if ranking.winner else "bold red")
    for line in (reason, *wording.bill(ranking, traffic)):
        console.print(line)


def show(comparison: Comparison, top: int, console: Console) -> None:
    for ranking in comparison.rankings[:top]:
        _show_ranking(ranking, comparison.traffic, top, console)
    if (more := len(comparison.rankings) - top) > 0:
        rest = counted(more, "more model")
        console.print(f"\nAnd {rest}. Raise --top, or pick with --where model=ID.")
