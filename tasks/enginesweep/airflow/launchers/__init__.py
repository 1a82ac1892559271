"""Launchers run a space's trials as jobs. A new one is a module and a line in LAUNCHERS.

Its section of a space, such as `batch`, is a `core.config.launcher.LauncherSettings`.
"""

import pkgutil

from enginesweep.steps.remote_job import Launcher
from enginesweep.store.runs import Run

# By name, so that a launcher's provider is needed only where it is used.
LAUNCHERS = {"batch": f"{__name__}.aws_batch:AwsBatch"}


def of_queue(run: Run, queue: str) -> Launcher | None:
    """Returns the queue's launcher, or None if the queue has workers of its own."""
    section = run.plan.sweep.launcher_of(queue)
    return pkgutil.resolve_name(LAUNCHERS[section.key])(run, section) if section else None
