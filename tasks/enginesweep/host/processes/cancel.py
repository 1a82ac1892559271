"""Stopping a process at once, with no child left behind and no false result stored.

An exception cannot do that: Airflow catches it and goes on to the next task. So a thread ends the
children and exits. Meanwhile the main thread sees its server die, and must not store that as a
crash; `shield` is what holds it back.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from enginesweep.host.processes import ownership

_requested = threading.Event()
_shield = threading.RLock()
_shielded = threading.local()
_last_acts: list[Callable[[], None]] = []


def requested() -> bool:
    return _requested.is_set()


@contextmanager
def shield() -> Iterator[None]:
    """Runs the block to its end if it starts, and never starts it after a cancellation."""
    nested = getattr(_shielded, "active", False)
    if requested() and not nested:
        threading.Event().wait()  # The cancelling thread ends the process.
    with _shield:
        _shielded.active = True
        try:
            yield
        finally:
            _shielded.active = nested


@contextmanager
def on_cancel(act: Callable[[], None]) -> Iterator[None]:
    """Has a cancellation in the block call `act`, to end work that is no child process."""
    _last_acts.append(act)
    try:
        yield
    finally:
        with shield():  # Never passed once cancelled, so the end of that work is not a result.
            _last_acts.remove(act)


def cancel(exit_status: int) -> None:
    def stop() -> None:
        _shield.acquire()
        try:
            for act in _last_acts:
                with contextlib.suppress(Exception):
                    act()
            ownership.end_own_children(grace_s=1)
        finally:
            os._exit(exit_status)

    if not requested():
        _requested.set()
        threading.Thread(target=stop).start()


def cancel_on_signals() -> None:
    """Makes signals cancel. Airflow replaces the handler for each task, so each calls this."""
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []  # nohup
    for number in (signal.SIGINT, signal.SIGTERM, *hangup):
        signal.signal(number, lambda received, _frame: cancel(128 + received))
