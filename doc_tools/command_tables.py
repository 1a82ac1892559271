"""Tables of the command line, from its help, and of the environment variables."""

from typing import Any

import typer

from doc_tools.key_tables import default_text
from doc_tools.pages import code, codes, markers, split_default, write_table
from enginesweep.cli.main import EXIT_STATUSES, app
from enginesweep.host.settings import VARIABLES


def _commands() -> dict[str, Any]:
    root: Any = typer.main.get_command(app)  # Typer keeps the classes of its commands private.
    return {name: command for name, command in root.commands.items() if not command.hidden}


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _usage(parameter: Any) -> str:
    if _is_argument(parameter):
        word = parameter.metavar + ("..." if parameter.nargs == -1 else "")
        return word if parameter.required else f"[{word}]"
    value = (parameter.metavar or "").replace("|", "/")
    return f"{' / '.join([*parameter.opts, *parameter.secondary_opts])} {value}".strip()


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else "off"
    return default_text(parameter.default)


def commands() -> None:
    """Writes each command with its arguments and what it does."""
    rows = []
    for name, command in _commands().items():
        arguments = [_usage(one) for one in command.params if _is_argument(one)]
        usage = " ".join(["enginesweep", name, *arguments])
        rows.append([code(usage), " ".join(command.help.split())])
    write_table(["Command", "Does"], rows)


def flags(*names: str) -> None:
    """Writes the flags and arguments that only these commands have, or without names the others.

    A flag that several commands share stands once.
    """
    owners: dict[tuple[str, str, str], list[str]] = {}
    for name, command in _commands().items():
        for one in command.params:
            meaning, default = split_default(one.help)
            owners.setdefault((_usage(one), default or _default(one), meaning), []).append(name)

    def table_of(own: list[str]) -> tuple[str, ...]:
        return next((group for group in markers("flags") if set(own) <= set(group)), ())

    rows = [
        [code(usage), codes(own), default, meaning]
        for (usage, default, meaning), own in owners.items()
        if table_of(own) == names
    ]
    write_table(["Flag or argument", "Of", "Default", "Meaning"], rows)


def exit_statuses() -> None:
    """Writes what each exit status means."""
    write_table(["Status", "Meaning"], ([str(n), text] for n, text in EXIT_STATUSES.items()))


def settings() -> None:
    """Writes the environment variables that a user may set."""
    described = {name: split_default(text) for name, text in VARIABLES.items()}
    rows = ([code(name), default or "none", text] for name, (text, default) in described.items())
    write_table(["Variable", "Default", "Meaning"], rows)
