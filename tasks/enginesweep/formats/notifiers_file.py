"""Reads `notifiers.yaml` of the config folder: a list of Airflow notifiers."""

from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter

from enginesweep.core.fields import Section, listed
from enginesweep.core.notice import Status
from enginesweep.formats import document


class Notifier(Section):
    # It is in no schema, and finding its source among Airflow's modules costs a task 0.3 s.
    model_config = ConfigDict(use_attribute_docstrings=False)

    use: Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]
    """The import path of a subclass of BaseNotifier."""
    arguments: dict[str, Any] = {}
    """Its templates can use `notice`, as in "{{ notice.text }}"."""
    on: Annotated[tuple[Status, ...], BeforeValidator(listed)] = get_args(Status)


def load(configs: Path) -> list[Notifier]:
    if not (path := configs / "notifiers.yaml").exists():
        return []
    source = document.read(path)
    with source.blaming():
        return list(TypeAdapter(tuple[Notifier, ...]).validate_python(source.data or ()))
