"""Lists the installed plugins, and says why one cannot be used."""

from collections.abc import Iterator

from enginesweep.backends import BACKENDS
from enginesweep.core.launchers import LAUNCHER_KINDS
from enginesweep.report.doctor import Check
from enginesweep.search import STRATEGIES
from enginesweep.servers import KINDS


def check() -> Iterator[Check]:
    """Checks each plugin.

    A broken one is only a warning, since a sweep that names it fails anyway.
    """
    for registry in (BACKENDS, KINDS, LAUNCHER_KINDS, STRATEGIES):
        for plugin in registry.plugins():
            about, subject = f"The {registry.what} '{plugin.name}'", f"Package {plugin.package}"
            if plugin.problem:
                yield Check(
                    "plugin", "warning", f"{about} cannot be used: {plugin.problem}", subject
                )
            else:
                yield Check("plugin", "ok", f"{about} is loaded.", subject)
