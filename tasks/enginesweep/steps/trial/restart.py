"""Starts a trial's server once more, where its first start may not have been a fair one."""

import logging
from collections.abc import Callable

from enginesweep.core.errors import TrialFailure
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial
from enginesweep.steps.trial.score_bounds import load_of
from enginesweep.steps.trial.shortcuts import Shortcuts

log = logging.getLogger(__name__)

Examine = Callable[[Shortcuts], Rejection | None]
"""Starts the server and measures it. Returns why the trial is rejected, if it is."""


def examine_fairly(
    running: RunningTrial, examine: Examine, shortcuts: Shortcuts
) -> Rejection | None:
    """Examines the trial, and does so again if a busy machine or a shortcut may have failed it."""
    unmeasured = running.trial
    fault: Rejection | TrialFailure | None
    try:
        fault = examine(shortcuts)
    except TrialFailure as failure:
        fault = failure
    first, leap = running.trial, running.leap
    # An engine that wears out does so again. A machine that has just got busy does not.
    is_unsteady = isinstance(fault, Rejection) and fault.kind == "unsteady"
    if fault and (is_unsteady or leap):
        why = fault.reason if isinstance(fault, Rejection) else str(fault).rstrip(".")
        log.info("%s: %s. Starting it once more.", running.title, why)
        running.trial = unmeasured
        again = examine(Shortcuts(ends_levels=True) if leap else shortcuts)
        # The fault stands if the ladder does lead to that load, even if it passes this time.
        loads = {(level.workload, load_of(level)) for level in running.trial.measurements}
        if again or is_unsteady or leap not in loads:
            return again
        running.trial = first
    if isinstance(fault, TrialFailure):
        raise fault
    return fault
