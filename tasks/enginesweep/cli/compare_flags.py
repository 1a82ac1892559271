"""Flags and help of `compare` and `import`. As in `main`, the work is imported when it runs."""

from pathlib import Path
from typing import Annotated

import typer

_SHEETS, _OUTPUT = "Reading sheets", "Output"

Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON document on stdout.", rich_help_panel=_OUTPUT)
]
Prices = Annotated[
    list[str] | None,
    typer.Option("--price", metavar="HARDWARE=USD", help="An hour's price, over the catalogue's."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="HEADER=MEANING",
        help="What a column is, as in 'Latency=tpot_p50_ms:s' or 'Notes=ignore'.",
        rich_help_panel=_SHEETS,
    ),
]
Constants = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="What a sheet leaves out, as in hardware=g6e.xlarge or model=ID.",
        rich_help_panel=_SHEETS,
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(
        metavar="point|comma",
        help="The decimal mark, where the cells do not tell.",
        rich_help_panel=_SHEETS,
    ),
]


def _file(flag: str, what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        flag, metavar="FILE", help=what, rich_help_panel=_OUTPUT
    )
    return option


def compare(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="A sweep, a run's id, a sheet, a folder of sheets, or - for standard input. "
            "Try: llama2-70b",
        ),
    ],
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="throughput, throughput_per_device, latency, e2e_latency or cost. Default: the "
            "first sweep's, else throughput.",
        ),
    ] = None,
    limits: Annotated[
        list[str] | None,
        typer.Option("--limit", metavar="METRIC=VALUE", help="An upper bound: tpot_p95_ms=200."),
    ] = None,
    traffic: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET",
            help="Adds replicas and the monthly bill for '500 tokens/s', '20 requests/s' or "
            "'100 users'.",
        ),
    ] = None,
    prices: Prices = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Only such rows: concurrency=5, hardware='g5.*'."),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="NAME=PATTERN", help="Ranks models as one: '7B=*-7b*'."),
    ] = None,
    columns: Columns = None,
    constants: Constants = None,
    decimal: Decimal = None,
    html: Annotated[Path | None, _file("--html", "Write a report, and log it to MLflow.")] = None,
    csv: Annotated[Path | None, _file("--csv", "Export all rows; - for stdout.")] = None,
    markdown: Annotated[Path | None, _file("--markdown", "Export tables; - for stdout.")] = None,
    mlflow: Annotated[
        bool, typer.Option(help="Whether --html logs its report.", rich_help_panel=_OUTPUT)
    ] = True,
    top: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="Rows to print for each model.", rich_help_panel=_OUTPUT
        ),
    ] = 25,
    json: Json = False,
) -> None:
    """Rank sweeps, runs and benchmark sheets under a goal, for each model."""
    from enginesweep.cli import compare as compare_command
    from enginesweep.cli import terminal

    with terminal.command(as_json=json, results="rankings"), terminal.progress():
        hints = compare_command.hints(columns, constants, decimal)
        question = compare_command.question(
            sources, objective, limits, prices, traffic, where, groups, hints
        )
        outputs = compare_command.Outputs(html, csv, markdown, json, top, mlflow)
        status = compare_command.compare(question, outputs)
    raise typer.Exit(status)


def import_sheets(
    sheets: Annotated[
        list[str],
        typer.Argument(metavar="SHEET", help="CSV, TSV, Markdown, xlsx or a tool's results."),
    ],
    experiment: Annotated[
        str, typer.Option(metavar="NAME", help="A sweep's name puts the rows beside its trials.")
    ] = "imports",
    prices: Prices = None,
    columns: Columns = None,
    constants: Constants = None,
    decimal: Decimal = None,
    json: Json = False,
) -> None:
    """Log benchmark sheets to MLflow, a run for each row. Importing twice adds nothing."""
    from enginesweep.cli import compare as compare_command
    from enginesweep.cli import terminal

    with terminal.command(as_json=json, results="sheets"), terminal.progress():
        hints = compare_command.hints(columns, constants, decimal)
        compare_command.import_sheets(sheets, experiment, hints, prices, as_json=json)
