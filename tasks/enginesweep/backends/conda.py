"""Installs a toolchain from conda-forge into the cache, on first use."""

import asyncio
import os
import sys
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.host import settings
from enginesweep.host.processes import children
from enginesweep.host.toolchain_cache import FINISHED, install_once


def is_installed(name: str) -> bool:
    """Tells whether any version of the package is in the cache."""
    return any(settings.cache().glob(f"toolchains/{name}-*/{FINISHED}"))


def installed(name: str, spec: str) -> Path:
    """Installs the package if need be, and returns its environment's `bin` folder."""
    prefix = settings.cache() / "toolchains" / f"{name}-{digest(spec)[:8]}"
    # In a child, so that it has a deadline and can be stopped at once.
    arguments = [sys.executable, "-P", "-c", f"import {__name__} as m; m.main()", spec, str(prefix)]
    remedy = "Put its programs on PATH, or name their folder in the space's 'toolchain'."
    install_once(f"{name} from conda-forge", prefix, [children.Command(arguments)], remedy)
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
