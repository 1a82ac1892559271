"""Free ports, and who listens on them."""

import contextlib
import random
import socket
from collections import deque

import psutil

from enginesweep.host.processes import ownership
from enginesweep.host.processes.children import Child

LOOPBACK = "127.0.0.1"

# The kernel's own choice could go to any outgoing connection while the server is still starting.
# These are below that range, and below Kubernetes' node ports.
_FOR_SERVERS = range(20_000, 30_000)
_offered: deque[int] = deque(maxlen=1000)


def free_port() -> int:
    """A port that is free now. Another server may yet take it first, hence `only_listener`."""
    # Not the module's generator, which a library may have seeded alike in every worker.
    for port in random.SystemRandom().sample(_FOR_SERVERS, 100):
        if port not in _offered:
            with contextlib.suppress(OSError):
                _offered.append(_bind(port))
                return port
    return _bind(0)


def _bind(port: int) -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, port))
        return int(probe.getsockname()[1])


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # As servers do.
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def only_listener(port: int, child: Child) -> bool:
    """Tells whether the child's family listens on the port, and nobody else does."""
    try:
        sockets = [(c.pid, c.laddr, c.status) for c in psutil.net_connections("tcp")]
    except psutil.AccessDenied:  # macOS shows only one's own sockets, process by process
        sockets = []
        for process in ownership.family(child.record):
            with contextlib.suppress(psutil.Error):
                sockets += [(process.pid, c.laddr, c.status) for c in process.net_connections()]
    pids = {
        pid
        for pid, address, status in sockets
        if status == psutil.CONN_LISTEN and address and address.port == port
    }
    return bool(pids) and pids <= {process.pid for process in ownership.family(child.record)}
