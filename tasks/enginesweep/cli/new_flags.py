"""The flags of `enginesweep new`."""

from typing import Annotated

import typer

from enginesweep.cli.common_flags import Json


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="Give the sweep and its file this name.")
    ],
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Start from what is deployed: a Kubernetes manifest, production-stack's Helm "
            "values, a Compose file, a server's config or a script. It is never executed.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="Sweep this Hub id, `id@revision` or path. Default: that of the deployed file.",
        ),
    ] = None,
    hardware: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Use this entry of the catalogue, such as `H100` or `g6e.12xlarge`, or `local`. "
            "Default: by the file's node labels, else this machine's accelerator, else `local`.",
        ),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Use `vllm`, `sglang`, `tensorrt-llm`, `neuron` or `llama-cpp`. With `--from`, it "
            "says whose config a YAML file is. Default: the file's; else `vllm` on GPUs, `neuron` "
            "on Trainium and Inferentia, and `llama-cpp` on a CPU or for a GGUF.",
        ),
    ] = None,
    select: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Take this server from a file that has several. The error lists their names.",
        ),
    ] = None,
    var: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Set a variable that the file takes from outside. It can be repeated, and wins "
            "over the file's own value. `--var 1=VALUE` is a script's first argument.",
        ),
    ] = None,
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Also keep the flags and variables that load code."),
    ] = False,
    json: Json = False,
) -> None:
    """Write `NAME.yaml`, a first sweep for a model or for what is deployed. It replaces no file."""
    from enginesweep.cli import new as command
    from enginesweep.steps.new.task import Wanted

    wanted = Wanted(name, source, model, hardware, backend, select, trust=trust)
    raise typer.Exit(command.new(wanted, var or [], as_json=json))
