"""Installs a toolchain into the cache on its first use, once for all processes of a host."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.host.locks import locked
from enginesweep.host.processes import children

log = logging.getLogger(__name__)

FINISHED = ".finished"
_TIMEOUT_S = 1800


def install_once(
    what: str, prefix: Path, commands: Sequence[children.Command], remedy: str
) -> None:
    """Runs the commands that fill `prefix`, unless they have. A half-filled one is emptied."""
    lock = prefix.parent / f"{prefix.name}.lock"
    with locked(lock, waiting_for=f"another process to install {what}", timeout_s=_TIMEOUT_S):
        if not (prefix / FINISHED).exists():
            log.info("Installing %s into %s (once)", what, prefix)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                for command in commands:
                    children.run(command, _TIMEOUT_S)
            except TrialFailure as error:
                raise Unavailable(f"Could not install {what}: {error}. {remedy}") from None
            (prefix / FINISHED).touch()
