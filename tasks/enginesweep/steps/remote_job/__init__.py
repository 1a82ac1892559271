"""Has a launcher's job carry out a slot or a confirmation. Results come back through the store."""

from enginesweep.steps.remote_job.job import JobStillRunning
from enginesweep.steps.remote_job.task import confirm, trial

__all__ = ["JobStillRunning", "confirm", "trial"]
