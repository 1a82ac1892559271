"""Installs a toolchain from conda-forge into the cache, on first use."""

import asyncio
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

_TIMEOUT_S = 1800
_FINISHED = ".finished"


def is_installed(name: str) -> bool:
    """In any version."""
    return any(settings.cache().glob(f"toolchains/{name}-*/{_FINISHED}"))


def installed(name: str, spec: str) -> Path:
    """The `bin` folder of an environment that holds the package."""
    prefix = settings.cache() / "toolchains" / f"{name}-{digest(spec)[:8]}"
    finished = prefix / _FINISHED
    lock = prefix.parent / f"{prefix.name}.lock"
    with locked(lock, waiting_for=f"another process to install {name}", timeout_s=_TIMEOUT_S):
        if not finished.exists():
            log.info("Installing %s from conda-forge into %s (once)", name, prefix)
            shutil.rmtree(prefix, ignore_errors=True)
            # In a child, so that it has a deadline and can be stopped at once.
            arguments = [
                sys.executable,
                "-P",
                "-c",
                f"import {__name__} as m; m.main()",
                spec,
                str(prefix),
            ]
            try:
                children.run(children.Command(arguments), _TIMEOUT_S)
            except TrialFailure as error:
                raise Unavailable(
                    f"Could not install {name} from conda-forge: {error}. Put its programs on "
                    "PATH, or name their folder in the space's 'toolchain'."
                ) from None
            finished.touch()
    return prefix / "bin"


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    packages = prefix.parent / "packages"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=packages / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=packages, show_progress=False)


def main() -> None:
    """Installs the package of the first argument into the folder of the second."""
    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)  # Skips the interpreter's shutdown, which rattler's threads may still be using.
