"""Launchers run a space's trials as jobs. A new one is a module and a line in LAUNCHERS.

Its section of a space, such as `batch`, is a `core.config.launcher.LauncherSettings`. Those of
other packages are in `core.launchers`.
"""

import os
import pkgutil

from enginesweep.core.config.launcher import PluginLauncher
from enginesweep.core.launchers import LAUNCHER_KINDS, Launcher
from enginesweep.store.runs import Run

# By name, so that a launcher's provider is needed only where it is used.
LAUNCHERS = {
    "batch": f"{__name__}.aws_batch:AwsBatch",
    "kubernetes": f"{__name__}.kubernetes.launcher:KubernetesJobs",
}


def job_environment(run: Run) -> dict[str, str]:
    """Returns the variables that lead a job to the store. None of them is a secret."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    names = ("AWS_REGION", "AWS_DEFAULT_REGION")
    return {"ENGINESWEEP_STORE": run.store.location} | (
        dict.fromkeys(names, region) if region else {}
    )


def of_queue(run: Run, queue: str, slot: int | None = None) -> Launcher | None:
    """Returns the launcher of a slot or else of the confirmation, or None on a queue of workers."""
    section = run.plan.sweep.launcher_of(queue)
    if isinstance(section, PluginLauncher):
        kind = LAUNCHER_KINDS[section.name]
        settings = kind.Settings.model_validate(section.settings)
        return kind.connect(settings, {"ENGINESWEEP_STORE": run.store.location})
    if section is None:
        return None
    launcher: Launcher = pkgutil.resolve_name(LAUNCHERS[section.key])(run, queue, slot, section)
    return launcher
