"""The `traffic` command. It imports its work when it runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from enginesweep.cli.common_flags import Json


def traffic(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="Read this request log: JSON Lines, CSV or Parquet."),
    ],
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=FIELD", help="Give the log's own name for a field, as in `time=arrived`."
        ),
    ] = None,
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns"] | None,
        typer.Option(
            metavar="s|ms|us|ns", help="Read the log's times in this unit. Default: by its format."
        ),
    ] = None,
    window_s: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Choose a window of this length. Default: 120."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")
    ] = None,
    json: Json = False,
) -> None:
    """Describe a trace: its rates, bursts, lengths and shared prefixes."""
    from enginesweep.cli import terminal
    from enginesweep.core.config.workload import Workload
    from enginesweep.core.errors import BadInput
    from enginesweep.formats.document import DataDocument
    from enginesweep.host.files import write_atomically
    from enginesweep.report import trace_page
    from enginesweep.steps.traffic.describe import describe

    with terminal.command(as_json=json, results="warnings"):
        if unnamed := [pair for pair in column or () if not pair.partition("=")[2]]:
            raise BadInput(f"--column: '{unnamed[0]}' names no field. Write it as in time=arrived.")
        if html and html.resolve() == file.resolve():
            raise BadInput(f"--html: {html} is the trace itself. Name another file.")
        columns = dict(pair.split("=", 1) for pair in column or ())
        keys = {
            "trace": str(file),
            "columns": columns,
            "time_unit": time_unit,
            "window_s": window_s,
        }
        with DataDocument(Path(), keys).blaming():
            workload = Workload.model_validate(keys)
        described = describe(file, workload)
        if html:
            write_atomically(html, trace_page.page(described).encode())
    if json:
        terminal.print_json(trace_page.as_json(described))
    else:
        trace_page.show(described, terminal.console())
        if html:
            terminal.console().print(f"Plots: {html}")
