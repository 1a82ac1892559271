"""Reads `notifiers.yaml` of the config folder: a list of Airflow notifiers."""

from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, TypeAdapter

from enginesweep.core.fields import Section, listed
from enginesweep.core.notification import Status
from enginesweep.formats import document


class Notifier(Section):
    use: Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]
    """The notifier is the subclass of Airflow's `BaseNotifier` at this import path."""
    arguments: dict[str, Any] = {}
    """The notifier is made with these arguments. Their templates can use `notice`, as in `{{
    notice.text }}`."""
    on: Annotated[tuple[Status, ...], BeforeValidator(listed)] = get_args(Status)
    """The notifier is told of these statuses. Default: all four."""


def load(configs: Path) -> list[Notifier]:
    if not (path := document.find(configs, "notifiers")):
        return []
    source = document.read(path)
    with source.blaming():
        return list(TypeAdapter(tuple[Notifier, ...]).validate_python(source.data or ()))
