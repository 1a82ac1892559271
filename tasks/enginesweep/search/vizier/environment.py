"""Installs Vizier into the cache, on first use. Its JAX and NumPy pins conflict with ours."""

import importlib.util
import os
import sys
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.host import settings
from enginesweep.host.processes import children
from enginesweep.host.toolchain_cache import install_once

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


def folder() -> Path:
    return settings.cache() / "toolchains" / f"vizier-{digest(REQUIREMENTS, sys.version)[:8]}"


def python() -> str:
    """Returns an interpreter that can import Vizier."""
    if own := os.environ.get(OWN_PYTHON):
        return own
    interpreter = str(folder() / "bin" / "python")
    steps = [children.Command(w, unset=("PYTHONPATH",)) for w in _commands(folder(), interpreter)]
    remedy = f"Name a Python that has it in {OWN_PYTHON}, or choose another 'search.strategy'."
    install_once("Vizier (800 MB)", folder(), steps, remedy)
    return interpreter


def _commands(prefix: Path, interpreter: str) -> list[list[str]]:
    create = [sys.executable, "-m", "venv", str(prefix)]
    if importlib.util.find_spec("uv"):
        uv = [sys.executable, "-m", "uv", "pip", "install", "--python", interpreter]
        return [[*create, "--without-pip"], [*uv, *REQUIREMENTS]]
    return [create, [interpreter, "-m", "pip", "install", *REQUIREMENTS]]
