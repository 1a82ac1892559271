"""Claims between workers. Each is `<subject>/<attempt>/`, with `claim.json` and a `heartbeat`.

A claim whose holder is gone is taken over by creating the next attempt.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.engines import Claim
from enginesweep.host import background
from enginesweep.host.processes import ownership
from enginesweep.store.objects import DamagedRecord, Store, parse

HEARTBEAT_S = 10.0
STALE_AFTER_S = 60.0
_CLOCK_SKEW_S = 15 * 60
"""How far a worker's clock may be behind. S3 refuses the requests of one that is further off."""
_RELEASED = b"0"
_TURNS_KEPT = 20

_first_seen: WeakKeyDictionary[Store, dict[tuple[str, bytes | None], float]] = WeakKeyDictionary()
"""When this process first saw each heartbeat of an attempt, on the monotonic clock."""


def latest(store: Store, subject: str) -> int:
    """Returns the last attempt that is claimed. Its folder is listed before its claim is there."""
    listed = reversed(store.numbers(subject))
    return next((number for number in listed if store.has(f"{subject}/{number}/claim.json")), 0)


def take_next(store: Store, subject: str, last: int) -> int | None:
    """Claims the attempt after `last`, and returns its number. None if another worker was first."""
    host, owner = socket.gethostname(), ownership.own_folder().name
    claim = Claim(host=host, owner=owner, runtime=ownership.runtime_id())
    number = last + 1
    while store.path(f"{subject}/{number}").is_file():  # A stray file has the folder's name.
        number += 1
    return number if store.create(f"{subject}/{number}/claim.json", claim) else None


def is_alive(store: Store, attempt: str, clock_skew_s: float = 0) -> bool:
    """Tells whether the holder lives: its heartbeat is recent, and has not been seen to stop.

    Clocks that disagree can cause a needless second build, but never a broken engine. A turn must
    not be taken over by mistake, so it allows for `clock_skew_s`.
    """
    beat, key = store.get(f"{attempt}/heartbeat"), f"{attempt}/claim.json"
    if beat == _RELEASED or (content := store.get(key)) is None:
        return False
    written_at = None
    # With a damaged claim or a full runtime folder, the heartbeat decides.
    with contextlib.suppress(DamagedRecord, OSError):
        claim = parse(content, Claim, store.uri(key))
        written_at = claim.created_at.timestamp()
        # Not by the host's name, which containers on different machines may share.
        if claim.runtime == ownership.runtime_id() and ownership.has_died(claim.owner):
            return False
    with contextlib.suppress(ValueError):
        written_at = float(beat) if beat else written_at
    first_seen_s = _first_seen.setdefault(store, {}).setdefault((attempt, beat), time.monotonic())
    silent_s = time.monotonic() - first_seen_s
    if written_at is not None:
        silent_s = max(silent_s, time.time() - written_at - clock_skew_s)
    # While the store was away, the holder could not show that it lives.
    return silent_s < STALE_AFTER_S or time.monotonic() - store.outage_ended_s < 2 * HEARTBEAT_S


def pause(store: Store) -> None:
    """Waits between two looks at a claim, and longer for a bucket, which charges for each."""
    time.sleep(2 if store.is_remote else 0.5)


@contextmanager
def kept_alive(store: Store, attempt: str) -> Iterator[None]:
    """Writes the attempt's heartbeat while the block runs, and then releases its claim."""
    key = f"{attempt}/heartbeat"

    def beat(done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_S):
            with contextlib.suppress(Unavailable):
                store.put(key, str(time.time()).encode())

    try:
        with background.running(beat, "heartbeat"):
            yield
    finally:
        # Then it goes stale by itself, which must not cost the work that was done under it.
        with contextlib.suppress(Unavailable):
            store.put(key, _RELEASED)


class StillTaken(Unavailable):
    """Another worker kept its turn for as long as we would wait."""


def is_taken(store: Store, action: str) -> bool:
    """Tells whether a worker has its turn at the action now."""
    subject = f"turns/{action}"
    return is_alive(store, f"{subject}/{latest(store, subject)}")


def _try_turn(store: Store, subject: str) -> int | None:
    last = latest(store, subject)
    if is_alive(store, f"{subject}/{last}", _CLOCK_SKEW_S):
        return None
    try:
        own = take_next(store, subject, last)
    except Unavailable:
        if latest(store, subject) == last:
            raise
        return None  # We were so slow that the attempt's folder was being deleted.
    # Old attempts are deleted, so a slow worker can claim a number that has had its turn.
    return own if own and latest(store, subject) == own else None


@contextmanager
def turn(store: Store, action: str, wait_s: float) -> Iterator[None]:
    """Keeps out every other worker of the store that wants a turn at the same action."""
    subject, deadline = f"turns/{action}", time.monotonic() + wait_s
    while not (own := _try_turn(store, subject)):
        if time.monotonic() > deadline:
            raise StillTaken(f"Waited {wait_s:g} s for another worker to {action}, in vain.")
        pause(store)
    with kept_alive(store, f"{subject}/{own}"):
        if own % _TURNS_KEPT == 0:  # Or each turn would list all that there have ever been.
            for number in (n for n in store.numbers(subject) if n <= own - _TURNS_KEPT):
                store.delete_folder(f"{subject}/{number}")
        yield
