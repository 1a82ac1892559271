"""`enginesweep new`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput
from enginesweep.steps.new import sweep_text, task


def _variables(assignments: Sequence[str]) -> dict[str, str]:
    if not all(re.match(r"\w+=", one) for one in assignments):
        raise BadInput("--var needs NAME=VALUE, as in --var TP=2.")
    return dict(one.split("=", 1) for one in assignments)


def new(wanted: task.Wanted, assignments: Sequence[str], *, as_json: bool) -> int:
    with terminal.command(as_json=as_json):
        written = task.write(replace(wanted, variables=_variables(assignments)))
    draft, console = written.draft, terminal.console()
    assumed = list(map(sweep_text.printable, draft.deployment.notes))
    if as_json:
        about = {"name": draft.name, "path": str(written.path), "model": draft.model}
        about |= {"backend": draft.deployment.backend, "hardware": draft.hardware}
        notes = {"assumed": assumed, "warnings": list(map(sweep_text.printable, written.warnings))}
        terminal.print_json({"sweeps": [{**about, **notes}]})
        return 0
    console.print(f"Wrote {written.path}: {draft.model} with {draft.deployment.backend}.")
    console.print("\n".join(["It had to assume:", *(f"  - {note}" for note in assumed)]))
    for warning in written.warnings:
        terminal.console(stderr=True).print(f"Warning: {warning}", style="yellow")
    steps = [f"enginesweep plan {draft.name}", f"enginesweep run {draft.name}"]
    if (key := draft.deployment.settings.get("api_key_env")) and not os.environ.get(key):
        steps.insert(1, f"export {key}=only-for-trials")
    console.print("\n  ".join(["Next:", *steps]))
    return 0
