"""Keeps two promotions or rollbacks from touching one sweep or one config at a time."""

import contextlib
import logging
from collections.abc import Iterator

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.records.run import Plan
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.steps.server_configs import render
from enginesweep.store import claims
from enginesweep.store.ledger import Ledger

log = logging.getLogger(__name__)

CANNOT_WRITE = (Unavailable, BadInput, OSError)
"""What a full disk, a read-only mount or a bucket's refusal raises."""

# An endpoint's update, or the copy of a large engine, can hold the locks for hours.
_WAIT_S = 6 * 3600


def config_paths(plan: Plan) -> set[str]:
    """Returns the configs that are files of this host."""
    targets = render.written_to(plan).values()
    return {path for t in targets if not t.repository for path in render.real_paths(t)}


def is_promoting(ledger: Ledger) -> bool:
    """Tells whether a worker holds the sweep now."""
    return claims.is_taken(ledger.store, f"promote-{digest(ledger.sweep)}")


@contextlib.contextmanager
def acquired(ledger: Ledger, plan: Plan, *, last_resort: bool = False) -> Iterator[None]:
    """Locks the sweep and its configs.

    File locks keep out other stores on this host, and claims keep out other hosts of this store.
    As a last resort it skips a lock that cannot be written, but still waits for one that is taken.
    """
    with contextlib.ExitStack() as stack:
        for name in sorted(map(digest, {ledger.sweep, *config_paths(plan)})):
            try:
                file = settings.runtime() / "promotions" / f"{name}.lock"
                stack.enter_context(
                    locked(file, waiting_for="another promotion", timeout_s=_WAIT_S)
                )
                stack.enter_context(claims.turn(ledger.store, f"promote-{name}", _WAIT_S))
            except CANNOT_WRITE as error:
                if not last_resort or isinstance(error, claims.StillTaken):
                    raise
                log.debug("Going on without a lock: %s", error)
        yield
