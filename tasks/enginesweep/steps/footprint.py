"""Digests of the user's own files that a trial runs with, which no toolchain's version shows."""

from enginesweep.backends.interface import Job, Recipe
from enginesweep.core.digest import digest
from enginesweep.core.quality import Quality
from enginesweep.core.records import Toolchain
from enginesweep.host import user_files


def of(job: Job, recipe: Recipe, toolchain: Toolchain, quality: Quality | None) -> dict[str, str]:
    """For the `server`, and for the gate's `evaluator` if there is one."""
    found = {"server": recipe.footprint(toolchain)} if recipe.footprint else {}
    if quality and quality.evaluator:
        found["evaluator"] = digest(user_files.named(quality.evaluator, job.folder))
    return found
