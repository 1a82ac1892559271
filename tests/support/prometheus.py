"""A real Prometheus on loopback, with a past that the test writes, or a server that it scrapes."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import httpx

from enginesweep.backends import conda
from enginesweep.host.processes.ports import free_port
from support.project import wait_until


@contextlib.contextmanager
def prometheus(past=(), scrape=(), port=None):
    """Yields its address.

    `past` has lines such as `name{label="x"} 12 1700000000`, each series in the order of time.
    `scrape` has a host:port for each server, whose /metrics it reads every second.
    """
    programs, port = conda.installed("prometheus", "prometheus"), port or free_port()
    with tempfile.TemporaryDirectory() as name:
        folder, address = Path(name), f"http://127.0.0.1:{port}"
        job = {"job_name": "server", "static_configs": [{"targets": list(scrape)}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        if past:
            (folder / "past").write_text("\n".join([*past, "# EOF\n"]))
            fill = [programs / "promtool", "tsdb", "create-blocks-from", "openmetrics", "past"]
            subprocess.run(fill, cwd=folder, check=True, capture_output=True)
        arguments = [programs / "prometheus", f"--web.listen-address=127.0.0.1:{port}"]
        with (folder / "log").open("wb") as log:
            server = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)

        def is_ready():
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{address}/-/ready", trust_env=False).is_success

        try:
            wait_until(is_ready)
            yield address
        finally:
            server.kill()
            server.wait()
