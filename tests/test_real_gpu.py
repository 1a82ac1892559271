"""Detection and leases against the real nvidia-smi and CUDA driver. They need an idle GPU."""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack

import pytest

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.run import Toolchain
from enginesweep.formats import catalogue
from enginesweep.host.devices import detect, lease, nvidia
from support.project import ROOT, alive, wait_until

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU"),
]

CUDA_USER = ROOT / "tests/standins/cuda_user.py"


@pytest.fixture(autouse=True)
def _one_gpu(monkeypatch):
    """So that a busy GPU cannot be avoided on a host that has several."""
    monkeypatch.setenv(nvidia.VARIABLE, nvidia.inventory().ids[0])
    wait_until(lambda: not nvidia.inventory().occupants, timeout_s=30)


def leased():
    return lease.take(detect.probe(), 1, Toolchain(name="tools", version="1"), timeout_s=5)


def occupy(project, env=None):
    process = project.spawn(sys.executable, CUDA_USER, env=env)
    return process, json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))


def on_the_gpu(project, *flags, **keys):
    space = project.space(*flags, **keys)
    space["serve"].insert(1, str(CUDA_USER))
    return space


def test_the_probe_and_the_lease_agree_with_the_cuda_driver(project):
    device = detect.probe()
    with leased() as own:
        server, (seen,) = occupy(project, env=os.environ | own)
        server.kill()
    assert own == {nvidia.VARIABLE: seen["id"]}
    assert (device.name, device.architecture) == (seen["name"], seen["architecture"])
    assert device.memory_gib == pytest.approx(seen["memory_gib"], rel=0.03)


def test_the_catalogue_describes_it():
    device = detect.probe()
    listed = catalogue.sheet_for(device)
    assert f"sm_{listed.compute_capability}" == device.architecture
    assert listed.memory_gib == pytest.approx(device.memory_gib, rel=0.02)
    assert detect.mismatch(listed, device) is None


def test_a_foreign_process_blocks_trials_and_fails_the_doctor(project):
    def processes(status):
        checks = json.loads(project.cli("doctor", "--json", status=status).stdout)["checks"]
        return [check["status"] for check in checks if check["name"] == "processes"]

    stranger, _ = occupy(project)
    with pytest.raises(Unavailable, match=r"Another process is using GPU .* would spoil"):
        ExitStack().enter_context(leased())
    assert processes(status=1) == ["failed"]
    assert alive([stranger.pid])
    stranger.kill()
    with leased():
        pass
    assert processes(status=0) == ["ok"]


def test_a_trial_is_not_its_own_intruder(project):
    (trial,) = project.write(on_the_gpu(project)).sweep().trials()
    assert (trial.status, trial.device.family) == ("ok", "gpu")


def test_a_process_that_joins_a_running_trial_is_caught(project):
    run = project.write(on_the_gpu(project, "--tpot-ms=500")).start()
    worker = project.spawn_trial(run)
    wait_until(lambda: len(project.requests()) > 2)
    occupy(project)
    assert "which began during the trial" in worker.communicate(timeout=120)[1] + "".join(
        trial.reason for trial in run.trials()
    )
    assert not any(trial.measurements for trial in run.trials())


def test_trials_of_two_sweeps_take_turns(project):
    runs = [project.write(on_the_gpu(project), name=name).start() for name in ("night", "release")]
    workers = [project.spawn_trial(run) for run in runs]
    most = 0
    while any(worker.poll() is None for worker in workers):
        most = max(most, len(nvidia.inventory().occupants))
    assert most == 1
    assert [run.trial(1).status for run in runs] == ["ok", "ok"]


def test_a_killed_trials_server_leaves_the_gpu_before_the_next_lease(project):
    run = project.write(on_the_gpu(project, "--tpot-ms=5000")).start()
    worker = project.spawn_trial(run)
    wait_until(project.requests)
    worker.send_signal(signal.SIGKILL)
    worker.wait()
    assert alive(project.pids())
    assert nvidia.inventory().occupants
    with leased():
        assert not alive(project.pids())
        assert not nvidia.inventory().occupants
