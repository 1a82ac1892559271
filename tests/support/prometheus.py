"""A real Prometheus on loopback, with a past that the test writes, or a server that it scrapes."""

import contextlib
import json
import struct
import subprocess
import tempfile
from pathlib import Path

import httpx
import pyarrow

from enginesweep.backends import conda
from enginesweep.host.processes.ports import free_port
from support.project import wait_until


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def write_past(address, series):
    """Sends series by remote write. Each is a name, its labels, and (Unix time, value) pairs.

    Prometheus takes no sample from over an hour before the newest that it had before.
    """
    request = b""
    for name, labels, points in sorted(series, key=lambda one: one[2][0]):
        pairs = sorted({"__name__": name, **labels}.items())
        parts = [_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in pairs]
        for at_s, value in points:
            sample = b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(round(at_s * 1000))
            parts.append(_field(2, sample))
        request += _field(1, b"".join(parts))
    packed = pyarrow.compress(request, "snappy", asbytes=True)
    reply = httpx.post(f"{address}/api/v1/write", content=packed, trust_env=False, timeout=60)
    assert reply.is_success, reply.text


@contextlib.contextmanager
def prometheus(past=(), scrape=(), port=None):
    """Yields its address.

    `past` is given to `write_past`.
    `scrape` has a host:port for each server, whose /metrics it reads every second.
    """
    programs, port = conda.installed("prometheus", "prometheus"), port or free_port()
    with tempfile.TemporaryDirectory() as name:
        folder, address = Path(name), f"http://127.0.0.1:{port}"
        job = {"job_name": "server", "static_configs": [{"targets": list(scrape)}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        arguments = [programs / "prometheus", f"--web.listen-address=127.0.0.1:{port}"]
        arguments.append("--web.enable-remote-write-receiver")
        with (folder / "log").open("wb") as log:
            server = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)

        def is_ready():
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{address}/-/ready", trust_env=False).is_success

        try:
            wait_until(is_ready)
            if past:
                write_past(address, past)
            yield address
        finally:
            server.kill()
            server.wait()
