"""A real Prometheus scrapes a real llama-server, which a promotion makes slower."""

import contextlib
import json
import struct
import subprocess
import sys
import threading
import time

import httpx
import pytest

from enginesweep.backends.llama_cpp import convert, toolchain
from enginesweep.host.processes.ports import free_port
from standins.webhook import Webhook
from support import decided_runs, llama
from support.decided_runs import PATH, VALUES
from support.project import wait_until
from support.prometheus import prometheus

pytestmark = [pytest.mark.services, pytest.mark.llama]
WATCH_S, LAYERS = 24, 60


def write_model(folder, layers):
    """Each further layer is a copy of the first, and makes a token take longer."""
    tensors, header, data = llama.write_checkpoint(folder, num_hidden_layers=layers), {}, b""
    for layer in range(1, layers):
        for name, values in tensors.items():
            if ".0." in name:
                own = {"dtype": "F16", "shape": values.shape}
                own["data_offsets"] = [len(data), len(data) + values.nbytes]
                header[name.replace(".0.", f".{layer}.")], data = own, data + values.tobytes()
    if header:
        head = json.dumps(header).encode()
        (folder / "model-more.safetensors").write_bytes(struct.pack("<Q", len(head)) + head + data)
    convert.convert(folder, file := folder.with_suffix(".gguf"))
    return file


class Deployment:
    """Keeps llama-server on the model that the config names, and sends it steady traffic."""

    def __init__(self, config, folder):
        self.config, self.port, self.is_over = config, free_port(), threading.Event()
        self.models = {"a": write_model(folder / "a", 1), "b": write_model(folder / "b", LAYERS)}
        self.programs, self.serves, self.answers = toolchain.find(None, folder), None, 0

    def run(self):
        while not self.is_over.is_set():
            tag = self.wanted()
            flags = ["-m", str(self.models[tag]), "--host", "127.0.0.1", "--port", str(self.port)]
            command = toolchain.command(
                self.programs, "llama-server", *flags, "--metrics", "-t", "1"
            )
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command.arguments, env=command.environment(), **quiet) as server:
                try:
                    self.send_traffic(tag)
                finally:
                    server.kill()

    def wanted(self):
        return "b" if "tag: b" in self.config.read_text() else "a"

    def send_traffic(self, tag):
        body = {"prompt": "import json", "n_predict": 8, "ignore_eos": True, "cache_prompt": False}
        with httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False) as client:
            while self.wanted() == tag and not self.is_over.wait(0.25 - time.monotonic() % 0.25):
                with contextlib.suppress(httpx.TransportError):
                    if client.post("/completion", json=body).is_success:
                        self.serves, self.answers = tag, self.answers + 1


def test_a_promotion_that_slows_a_real_server_is_undone(project, tmp_path, monkeypatch):
    (config := project.folder / PATH).parent.mkdir()
    config.write_text(VALUES)
    deployment = Deployment(config, tmp_path)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(prometheus(scrape=[f"127.0.0.1:{deployment.port}"]))
        webhook = stack.enter_context(Webhook())
        stack.callback(webhook.shutdown)
        monkeypatch.setenv("ENGINESWEEP_WEBHOOK_URL", webhook.url)
        (thread := threading.Thread(target=deployment.run)).start()
        stack.callback(thread.join)
        stack.callback(deployment.is_over.set)
        wait_until(lambda: deployment.answers > 80)

        watch = {"prometheus": address, "selector": 'job="server"', "minutes": WATCH_S / 60}
        reload = [sys.executable, "-c", "import time; time.sleep(2)"]
        server = {"kind": "file", "path": PATH, "set": {"engine.tag": "{tag}"}, "reload": reload}
        promote = {"mode": "apply", "watch": watch, "servers": [server]}
        assert decided_runs.night(project, {"a": 20, "b": 10}, promote).decision == "promoted"
        wait_until(lambda: deployment.serves == "b")
        time.sleep(WATCH_S * 7 / 6)
        status = project.cli_json("follow", "chat")

        assert status["watch"]["result"] == "worse", status["watch"]
        assert (status["champion"], status["held"], config.read_text()) == (
            None,
            [{"tag": "b"}],
            VALUES,
        )
        wait_until(lambda: deployment.serves == "a")
        (notice,) = webhook.received
        assert "the time per token went from" in notice["text"]
        print(notice["text"])
