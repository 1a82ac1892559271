"""Claims between workers. Each is `<subject>/<attempt>/`, with `claim.json` and a `heartbeat`.

A claim whose holder is gone is taken over by creating the next attempt.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.run import Claim
from enginesweep.host.processes import ownership
from enginesweep.store.objects import Store

HEARTBEAT_S = 10.0
STALE_AFTER_S = 60.0
_RELEASED = b"0"


def latest(store: Store, subject: str) -> int:
    return max(store.numbers(subject), default=0)


def take(store: Store, attempt: str) -> bool:
    host, owner = socket.gethostname(), ownership.own_folder().name
    claim = Claim(host=host, owner=owner, runtime=ownership.runtime_id())
    return store.create(f"{attempt}/claim.json", claim)


def is_held(store: Store, attempt: str) -> bool:
    claim = store.read(f"{attempt}/claim.json", Claim)
    # Not by the host's name, which containers on different machines may share.
    if claim is None or (
        claim.runtime == ownership.runtime_id() and ownership.has_died(claim.owner)
    ):
        return False
    beat = store.get(f"{attempt}/heartbeat")
    # Clocks that disagree can cause a needless second build, but never a broken engine.
    age_s = time.time() - (float(beat) if beat else claim.created_at.timestamp())
    # While the store was away, the holder could not show that it lives.
    excused = beat != _RELEASED and time.monotonic() - store.outage_ended_s < 2 * HEARTBEAT_S
    return age_s < STALE_AFTER_S or excused


def pause(store: Store) -> None:
    """Waits between two looks at a claim, and longer for a bucket, which charges for each."""
    time.sleep(2 if store.is_remote else 0.5)


@contextmanager
def holding(store: Store, attempt: str) -> Iterator[None]:
    key, done = f"{attempt}/heartbeat", threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_S):
            with contextlib.suppress(Unavailable):
                store.put(key, str(time.time()).encode())

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        # Then it goes stale by itself, which must not cost the work that was done under it.
        with contextlib.suppress(Unavailable):
            store.put(key, _RELEASED)


@contextmanager
def turn(store: Store, action: str, wait_s: float) -> Iterator[None]:
    """Keeps out every other worker of the store that wants a turn at the same action."""
    subject, deadline = f"turns/{action}", time.monotonic() + wait_s
    while True:
        last = latest(store, subject)
        if not is_held(store, f"{subject}/{last}") and take(store, f"{subject}/{last + 1}"):
            break
        if time.monotonic() > deadline:
            raise Unavailable(f"Waited {wait_s:g} s for another worker to {action}, in vain.")
        pause(store)
    with holding(store, f"{subject}/{last + 1}"):
        yield
