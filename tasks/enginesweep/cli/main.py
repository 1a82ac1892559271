"""Flags and help. Each command imports its work when it runs, so that `--help` is instant."""

import gc
from functools import partial
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from enginesweep.cli import compare_flags, new_flags, traffic
from enginesweep.cli.common_flags import Json

EXIT_STATUSES = {
    0: "The work is done. Keeping the champion is a success.",
    1: "The work failed, or nothing met the goal. That includes a failed check of `doctor`, and a "
    "store that `prune` cannot fit into its quota.",
    2: "The input is bad. Nothing was built.",
    130: "Ctrl-C stopped the command.",
    143: "SIGTERM stopped the command.",
}

app = typer.Typer(
    help="Keeps an LLM deployment on its best inference engine. "
    "Start with: enginesweep run quickstart",
    epilog=" ".join(f"Exit status {status}: {text}" for status, text in EXIT_STATUSES.items()),
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback can show local variables, and those may hold tokens.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """An unset shell variable must not turn `--remote "$URL"` into a run on this machine."""
        parameter: Any  # Typer keeps the class that `BadParameter` takes private.
        for parameter in self.params:
            value = ctx.params.get(parameter.name)
            if isinstance(value, str) and not value.strip():
                raise typer.BadParameter("It is empty. Give it a value.", ctx, parameter)
        return super().invoke(ctx)


_sweeping = partial(app.command, cls=_Command, rich_help_panel="Sweeps")
_production = partial(app.command, cls=_Command, rich_help_panel="What is live")
_operating = partial(app.command, cls=_Command, rich_help_panel="Set-up and upkeep")

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="Use this sweep file. A bare name is looked for in the config folder, then as "
        "`NAME.yaml` in the working folder, then among the examples, such as `quickstart`.",
    ),
]
ModelFlag = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="Sweep this Hub id, `id@revision` or path. Default: the file's model.",
    ),
]
MaxTrials = Annotated[
    int | None,
    typer.Option(
        "--max-trials",
        metavar="N",
        min=1,
        help="Make at most this many trials. Default: the file's `search.max_trials`.",
    ),
]
Sweep = Annotated[str, typer.Argument(metavar="NAME", help="Use the sweep of this name.")]
AnySweep = Annotated[
    str | None,
    typer.Argument(metavar="NAME", help="Use only the sweep of this name. Default: every sweep."),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"enginesweep {version('enginesweep')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


_sweeping()(new_flags.new)


@_sweeping()
def run(
    file: File,
    model: ModelFlag = None,
    max_trials: MaxTrials = None,
    remote: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Trigger the sweep on this Airflow, and wait for its end."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Find the best engine, and promote it as the file says.

    The DAG runs on this machine, one trial at a time, whatever the queues.

    After an interruption, the same command resumes the run.
    """
    if remote:
        from enginesweep.cli.remote import run as run_remotely

        raise typer.Exit(run_remotely(file, remote, model, max_trials, as_json=json))
    from enginesweep.cli import commands

    raise typer.Exit(commands.run(file, model, max_trials, as_json=json))


@_sweeping()
def plan(
    file: File, model: ModelFlag = None, max_trials: MaxTrials = None, json: Json = False
) -> None:
    """Check a sweep file, and show what would run and what that would cost.

    It needs no accelerator or toolchain.

    With the Hub out of reach, it says what it could not check.
    """
    from enginesweep.cli import commands

    raise typer.Exit(commands.plan(file, model, max_trials, as_json=json))


_sweeping()(traffic.traffic)
_sweeping()(compare_flags.compare)
_sweeping("import")(compare_flags.import_sheets)


@_production()
def status(name: AnySweep = None, json: Json = False) -> None:
    """Show what is live, since when and why, and what it has gained and cost."""
    from enginesweep.cli import production

    raise typer.Exit(production.status(name, as_json=json))


@_production()
def history(name: Sweep, json: Json = False) -> None:
    """List a sweep's promotions and rollbacks."""
    from enginesweep.cli import production

    raise typer.Exit(production.history(name, as_json=json))


@_production()
def promote(name: Sweep, json: Json = False) -> None:
    """Apply what the last run of a sweep proposed."""
    from enginesweep.cli import production

    raise typer.Exit(production.promote(name, as_json=json))


@_production()
def rollback(
    name: Sweep,
    force: Annotated[
        bool, typer.Option("--force", help="Go back even over a hand edit, or on another host.")
    ] = False,
    json: Json = False,
) -> None:
    """Restore the configs from before the last promotion, and hold its candidate."""
    from enginesweep.cli import production

    raise typer.Exit(production.rollback(name, force=force, as_json=json))


@_production()
def repair(
    name: AnySweep = None,
    force: Annotated[
        bool, typer.Option("--force", help="Do not wait for another host that was cut off.")
    ] = False,
) -> None:
    """Undo a promotion, or finish a rollback, that was cut off.

    It also records a rollback that the store could not take.
    """
    from enginesweep.cli import production

    raise typer.Exit(production.repair(name, force=force))


@_production()
def follow(
    name: AnySweep = None,
    json: Json = False,
) -> None:
    """Notice merged and closed pull requests, and roll back what a watch finds worse.

    It then shows the status. Its JSON has the `sweeps` of `status`, each with `errors`.
    """
    from enginesweep.cli import production

    raise typer.Exit(production.follow(name, as_json=json))


@_production()
def unhold(name: Sweep) -> None:
    """Let candidates that were rolled back win again."""
    from enginesweep.cli import production

    raise typer.Exit(production.unhold(name))


@_production()
def freeze(
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Have `status` and runs show this reason.")
    ] = None,
) -> None:
    """Stop all promotions in the store. Runs then only propose, and a rollback still works."""
    from enginesweep.cli import production

    raise typer.Exit(production.freeze(frozen=True, reason=reason))


@_production()
def unfreeze() -> None:
    """Allow promotions again."""
    from enginesweep.cli import production

    raise typer.Exit(production.freeze(frozen=False))


@_operating()
def init(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="Use this folder, and make it if need be.")
    ] = ".",
) -> None:
    """Start a config folder, with a Docker Compose file and fresh secrets. Your files stay."""
    from enginesweep.cli import service

    raise typer.Exit(service.init(folder))


@_operating()
def up(
    folder: Annotated[
        str | None,
        typer.Argument(
            metavar="FOLDER", help="Use this config folder. Default: `ENGINESWEEP_CONFIGS`."
        ),
    ] = None,
    airflow_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=1, max=65535, help="Serve Airflow here. Default: 8080 if free."
        ),
    ] = None,
    mlflow_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=1, max=65535, help="Serve MLflow here. Default: 5000 if free."
        ),
    ] = None,
) -> None:
    """Run Airflow and MLflow with their UIs on this machine, without Docker."""
    from enginesweep.cli import service

    raise typer.Exit(service.up(folder, airflow_port, mlflow_port))


@_operating()
def prune(
    quota: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Hold the store to this size, such as 500GB. Default: `ENGINESWEEP_QUOTA`.",
        ),
    ] = None,
    keep_rollbacks: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Spare this many earlier champions. Default: 3."),
    ] = None,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Also remove all stored text of your requests.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    json: Json = False,
) -> None:
    """Remove the longest unused engines until the store fits its quota."""
    from enginesweep.cli import prune as prune_command

    raise typer.Exit(
        prune_command.prune(quota, keep_rollbacks, prompts=prompts, dry_run=dry_run, as_json=json)
    )


@_operating()
def doctor(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE",
            help="Check for these sweep files. Default: those of the config folder, else each "
            "toolchain that is found.",
        ),
    ] = None,
    queue: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Take this worker to serve this queue. Default: by its hardware."
        ),
    ] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also build, serve and measure a tiny model.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="Have `--deep` try this model. Default: by the backend.",
        ),
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Write the findings to this file, for a bug report. Default: with `--deep`, "
            "`enginesweep-doctor.json`.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Check this worker: driver, devices, free disk, toolchains, and the flags that they know."""
    from enginesweep.cli import doctor

    raise typer.Exit(
        doctor.doctor(files or [], queue, as_json=json, deep=deep, model=model, report_file=report)
    )


@_operating(hidden=True)
def job(
    step: Literal["trial", "confirm"],
    name: Sweep,
    run: str,
    queue: str = "cpu",
    slot: int = 0,
    last_try: bool = False,
) -> None:
    """What a launcher's job runs: one task of a run in the store."""
    from enginesweep.cli import commands

    raise typer.Exit(commands.job(step, name, run, queue, slot, last_try=last_try))


@_operating()
def schema() -> None:
    """Print the JSON Schema of sweep files, for editors."""
    import json

    from enginesweep.formats.schema import sweep_schema

    typer.echo(json.dumps(sweep_schema(), indent=1))


def main() -> None:
    gc.set_threshold(100_000)  # Most of what a command allocates is modules, which stay.
    try:
        app(prog_name="enginesweep")
    finally:
        gc.freeze()  # Or Python would search them all for cycles, only to exit.
