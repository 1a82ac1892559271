"""Keeps the passwords of a sweep file's addresses out of its plan, and finds them again later."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core.errors import BadInput, KeyPath
from enginesweep.formats import document
from enginesweep.formats.document import Document
from enginesweep.host import logins, secrets

_OF_A_SPACE = ("env", "serve", "build", "version", "toolchain")


def without_passwords(data: Any, file_name: str, *, has_jobs: bool, place: KeyPath = ()) -> Any:
    """Returns a sweep's data with handles in the commands and addresses that we run or ask.

    A launcher's job has only the plan, so with `has_jobs` what trials run stays as it is.
    """
    if isinstance(data, dict):
        return {
            key: without_passwords(value, file_name, has_jobs=has_jobs, place=(*place, key))
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [
            without_passwords(value, file_name, has_jobs=has_jobs, place=(*place, index))
            for index, value in enumerate(data)
        ]
    match place:
        case ("promote", "servers", _, "check" | "reload", *_):
            is_ours = True
        case ("spaces", _, key, *_):
            is_ours = key in _OF_A_SPACE and not has_jobs
        case _:
            is_ours = place[:2] == ("quality", "evaluator") and not has_jobs
    return logins.with_handles(data, file_name) if is_ours and isinstance(data, str) else data


def warnings(data: Any, source: Document) -> Iterator[str]:
    """Yields a warning for each password that is left, and so will be stored."""
    for place, text in document.strings_in(data):
        if any(not secret.startswith(("***", "$", "{")) for secret in secrets.in_urls(text)):
            problem = "has a login in an address, which is stored with each run's plan."
            yield source.message(place, f"{problem} Keep it in the worker's environment instead.")


def recall(folder: Path, wanted: str) -> None:
    """Reads the passwords of the handles in `wanted` from the files of a sweep file's folder.

    For a command that has a plan and has read no sweep file, such as `promote` and `rollback`.
    """
    for path in () if logins.are_known(wanted) else sorted(folder.glob("*")):
        with suppress(BadInput, OSError):
            if path.suffix.lower() in document.SUFFIXES and path.is_file():
                for _, text in document.strings_in(document.read(path).data):
                    logins.with_handles(text, path.name)
        if logins.are_known(wanted):
            return
