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
    typer.Option(
        "--price",
        metavar="HARDWARE=USD",
        help="Price an hour of this hardware, in place of the sheet and the catalogue.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="HEADER=MEANING",
        help="Say what a column means, as in `Latency=tpot_p50_ms:s`. After the colon comes its "
        "cells' unit: `us`, `ms`, `s`, `min`, `%`, or for a rate `/ms`, `/min`, `/h` or `k/s`. The "
        "meaning `ignore` leaves it out, and the header `#3` names the third column.",
        rich_help_panel=_SHEETS,
    ),
]
Constants = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Give a field or an option that sheets lack or leave empty, as in "
        "`hardware=g6e.xlarge`.",
        rich_help_panel=_SHEETS,
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(
        metavar="point|comma",
        help="Name the decimal mark. That settles `1,250` where no other cell shows the mark, or "
        "where the cells and the separator disagree, and `1.250` beside `980` in a pasted table.",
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
            help="Rank these sweeps, runs, sheets or folders of sheets. `-` is standard input, "
            "and `llama2-70b` is an example.",
        ),
    ],
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Rank by `throughput`, `throughput_per_device`, `capacity`, `latency`, "
            "`e2e_latency` or `cost`. Without `--limit`, the goal then has no limits. Default: the "
            "first sweep's goal, else `throughput`.",
        ),
    ] = None,
    limits: Annotated[
        list[str] | None,
        typer.Option(
            "--limit",
            metavar="METRIC=VALUE",
            help="Set an upper bound, as in `tpot_p95_ms=200`. Without `--objective`, the first "
            "sweep's objective stays.",
        ),
    ] = None,
    traffic: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET",
            help="Add the replicas and the monthly bill for a load such as `500 tokens/s`, "
            "`20 requests/s` or `100 users`.",
        ),
    ] = None,
    prices: Prices = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=VALUE",
            help="Keep rows by a field or an option, as in `concurrency=5` or `hardware=ml.g5.*`. "
            "Repeat it to allow several values.",
        ),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--group",
            metavar="NAME=PATTERN",
            help="Rank several model ids as one, such as a model and its GPTQ copy: `7B=*-7b*`.",
        ),
    ] = None,
    columns: Columns = None,
    constants: Constants = None,
    decimal: Decimal = None,
    html: Annotated[Path | None, _file("--html", "Write a report, and log it to MLflow.")] = None,
    csv: Annotated[Path | None, _file("--csv", "Export all rows as CSV. `-` is stdout.")] = None,
    markdown: Annotated[
        Path | None, _file("--markdown", "Export all rows as Markdown. `-` is stdout.")
    ] = None,
    mlflow: Annotated[
        bool, typer.Option(help="Log the report of `--html` to MLflow.", rich_help_panel=_OUTPUT)
    ] = True,
    top: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="Print this many rows for each model.", rich_help_panel=_OUTPUT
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
        typer.Argument(
            metavar="SHEET", help="Read these files: CSV, TSV, Markdown, xlsx or a tool's results."
        ),
    ],
    experiment: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Log to this experiment. A sweep's name puts the rows beside its trials.",
        ),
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
