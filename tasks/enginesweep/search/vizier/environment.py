"""Installs Vizier into the cache, on first use. Its JAX and NumPy pins conflict with ours."""

import importlib.util
import logging
import os
import shutil
import sys
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.host.processes import children

log = logging.getLogger(__name__)

OWN_PYTHON = "ENGINESWEEP_VIZIER_PYTHON"
# Not google-vizier[jax]: that resolves to a JAX with which the designer fails to import.
REQUIREMENTS = (
    "google-vizier==0.1.24",
    "jax==0.4.38",
    "jaxlib==0.4.38",
    "flax==0.10.2",
    "optax==0.2.4",
    "chex==0.1.88",
    "jaxopt==0.8.3",
    "numpy<2.2",
    "tensorflow-probability==0.25.0",
    "jaxtyping==0.2.36",
    "equinox==0.11.7",
    "orbax-checkpoint<0.11.1",
    "typeguard<=2.13.3",
)
_TIMEOUT_S = 1800


def folder() -> Path:
    return settings.cache() / "toolchains" / f"vizier-{digest(REQUIREMENTS, sys.version)[:8]}"


def python() -> str:
    """An interpreter that can import Vizier."""
    if own := os.environ.get(OWN_PYTHON):
        return own
    prefix = folder()
    interpreter, finished = str(prefix / "bin" / "python"), prefix / ".finished"
    lock = prefix.parent / f"{prefix.name}.lock"
    with locked(lock, waiting_for="another process to install Vizier", timeout_s=_TIMEOUT_S):
        if not finished.exists():
            log.info("Installing Vizier into %s (once, about 800 MB)", prefix)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                for arguments in _commands(prefix, interpreter):
                    children.run(children.Command(arguments, unset=("PYTHONPATH",)), _TIMEOUT_S)
            except TrialFailure as error:
                raise Unavailable(
                    f"Could not install Vizier: {error}. Name a Python that has it in "
                    f"{OWN_PYTHON}, or choose another 'search.strategy'."
                ) from None
            finished.touch()
    return interpreter


def _commands(prefix: Path, interpreter: str) -> list[list[str]]:
    create = [sys.executable, "-m", "venv", str(prefix)]
    if importlib.util.find_spec("uv"):
        uv = [sys.executable, "-m", "uv", "pip", "install", "--python", interpreter]
        return [[*create, "--without-pip"], [*uv, *REQUIREMENTS]]
    return [create, [interpreter, "-m", "pip", "install", *REQUIREMENTS]]
