"""The status of many sweeps at once, for the Engines page."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from enginesweep.core.errors import EnginesweepError
from enginesweep.host.secrets import redact
from enginesweep.report.engines_page import Overview
from enginesweep.report.history import Status
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.publish import summary
from enginesweep.store.ledger import Ledger, freeze_of
from enginesweep.store.objects import Store
from enginesweep.store.runs import is_a_copy
from enginesweep.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_CATCH_UP_S = 0.5
"""For runs that no summary has yet, as after an upgrade. The rest is for `count_all_runs`."""
_REQUESTS_AT_ONCE = 50
_counting = threading.Lock()


def of(store: Store, sweeps: Sequence[str]) -> Overview:
    """Returns the sweeps' statuses. One that cannot be read spoils no other."""
    deadline_s, errors = time.monotonic() + _CATCH_UP_S, {}

    def status(sweep: str) -> Status | None:
        own = Snapshot(store)
        try:
            if not is_a_copy(own, sweep):
                return status_of(Ledger(own, sweep), deadline_s=deadline_s)
        except EnginesweepError as error:
            errors[sweep] = redact(str(error))
        return None

    # A bucket is waited for. A folder only takes processor time, which threads would add to.
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if store.is_remote else 1) as pool:
        freeze = pool.submit(freeze_of, store)
        return Overview(list(filter(None, pool.map(status, sweeps))), errors, freeze.result())


def count_all_runs(store: Store, sweeps: Sequence[str]) -> None:
    """Completes and stores the sweeps' summaries, unless this process is at it already."""
    if not _counting.acquire(blocking=False):
        return
    try:
        for sweep in sweeps:
            try:
                summary.current(Ledger(store, sweep))
            except EnginesweepError as error:
                log.warning("The runs of %s are not counted: %s", sweep, redact(str(error)))
    finally:
        _counting.release()
