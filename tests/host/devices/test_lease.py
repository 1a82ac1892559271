"""Finding GPUs and NeuronCores, and leasing them."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from enginesweep.backends import command
from enginesweep.core.errors import BadInput, TrialFailure, Unavailable
from enginesweep.core.records.run import Toolchain
from enginesweep.formats import catalogue
from enginesweep.host import settings
from enginesweep.host.devices import detect, lease, wait_queue
from enginesweep.measure import bench
from enginesweep.steps import recipes
from standins import neuron_ls, nvidia_smi
from support.project import wait_until

TOOLS = Toolchain(name="tools", version="1")
CUDA, NEURON = "CUDA_VISIBLE_DEVICES", "NEURON_RT_VISIBLE_CORES"


def gpus(*indices):
    return {CUDA: ",".join(map(nvidia_smi.uuid, indices))}


def leased(count, timeout_s=0.0, toolchain=TOOLS):
    return lease.take(detect.probe(), count, toolchain, timeout_s)


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    monkeypatch.setattr(lease, "_SETTLE_S", 0)


@pytest.fixture
def h100s(tmp_path, monkeypatch):
    return nvidia_smi.install(tmp_path / "bin", monkeypatch)


@pytest.fixture
def trn1(tmp_path, monkeypatch):
    return neuron_ls.install(tmp_path / "bin", monkeypatch)


@pytest.fixture(params=["h100s", "trn1"])
def host(request):
    """The machine, how many devices are half of it, and the variables for both halves."""
    machine = request.getfixturevalue(request.param)
    if request.param == "h100s":
        return machine, 4, [gpus(0, 1, 2, 3), gpus(4, 5, 6, 7)]
    return machine, 16, [{NEURON: "0-15"}, {NEURON: "16-31"}]


def test_two_trials_share_a_host_and_a_third_waits(host):
    _, half, halves = host
    with leased(half) as first, leased(half) as second:
        assert [first, second] == halves
        with pytest.raises(Unavailable, match="which another trial holds"), leased(1):
            pass


@pytest.mark.slow
def test_two_real_trials_run_at_once_on_their_own_halves(project, host):
    _, half, halves = host
    ((variable, _),) = halves[0].items()
    # Neither server starts before the other has its devices.
    meet = (
        f"touch on-$(printenv {variable}); "
        'until [ $(ls on-* | wc -l) = 2 ]; do sleep 0.05; done; exec "$@"'
    )
    space = project.space(devices=half)
    space["serve"][:0] = ["sh", "-c", meet, "sh"]
    sweeps = [{"name": name, "timeouts": {"start_s": 60}} for name in ("nightly", "release")]
    runs = [project.write(space, **keys).start() for keys in sweeps]
    workers = [project.spawn_trial(run) for run in runs]
    assert [worker.wait(150) for worker in workers] == [0, 0]
    assert [run.trial(1).status for run in runs] == ["ok", "ok"]
    assert {file.name for file in project.folder.glob("on-*")} == {
        f"on-{own[variable]}" for own in halves
    }


def test_a_trial_keeps_off_a_foreign_process_and_is_blocked_if_it_cannot(host):
    machine, half, halves = host
    machine.occupy(1)
    with leased(half) as own:
        assert own == halves[1]
    with pytest.raises(Unavailable, match=r" 1 \(4242, /usr/bin/python3\), which would spoil"):
        ExitStack().enter_context(leased(2 * half, timeout_s=60))


@pytest.mark.slow
def test_no_server_starts_on_neuroncores_that_are_in_use(project, trn1):
    trn1.occupy(15)
    trial = project.trial()
    assert (trial.status, trial.failure.kind) == ("failed", "unavailable")
    assert "Another process is using Neuron device 15 (4242" in trial.reason
    assert project.servers() == []


def test_a_process_that_arrives_during_the_trial_voids_it(host):
    machine, half, _ = host
    with pytest.raises(Unavailable, match="began during the trial"), leased(half):
        machine.occupy(0)


def test_another_trials_server_is_not_foreign(host):
    machine, half, halves = host
    with leased(half):
        machine.occupy(0)
        with leased(half) as second:
            assert second == halves[1]
        machine.set(processes=[])


def test_a_visitor_is_caught_though_it_leaves_before_the_end(project, host):
    machine, half, _ = host
    with leased(half) as own:
        machine.occupy(0, pid=4_000_001, command="our-server")
        require_alone = lease.watch(detect.probe(), own)
        our_worker = project.spawn(sys.executable, "-c", "import time; time.sleep(600)")
        machine.occupy(1, pid=our_worker.pid)
        machine.occupy(half - 1 if NEURON in own else half, pid=4_000_002, command="next-door")
        require_alone()
        machine.occupy(1, pid=4_000_003, command="notebook")
        with pytest.raises(Unavailable, match="4000003, notebook"):
            require_alone()
        machine.set(processes=[])


@pytest.mark.slow
def test_a_level_that_was_disturbed_is_not_recorded(project, h100s, monkeypatch):
    measure = bench.measure

    def disturbed_at_4_users(rig, traffic, level, may_end):
        if level.concurrency == 4:
            h100s.occupy(5, pid=4_000_001)
        return measure(rig, traffic, level, may_end)

    monkeypatch.setattr(bench, "measure", disturbed_at_4_users)
    trial = project.trial(workload={"concurrency": [2, 4, 8]})
    assert (trial.status, trial.failure.kind) == ("failed", "unavailable")
    assert "GPU 5 (4000001, /usr/bin/python3), which began during the trial" in trial.reason
    assert [level.concurrency for level in trial.measurements] == [2]


def test_two_trials_share_a_neuron_chip(trn1):
    with leased(1) as first:
        require_alone = lease.watch(detect.probe(), first)
        with leased(1) as second:
            trn1.occupy(0)
            require_alone()
        trn1.set(processes=[])
    assert (first, second) == ({NEURON: "0"}, {NEURON: "1"})


def test_memory_that_an_invisible_process_takes_blocks_too(h100s):
    h100s.state["gpus"][0]["memory.used"] = 30_000
    h100s.set()
    with pytest.raises(Unavailable, match="30000 MiB are taken by one that is not visible"):
        ExitStack().enter_context(leased(8))


@pytest.mark.usefixtures("h100s")
@pytest.mark.slow
def test_small_trials_cannot_starve_a_large_one():
    got_all = threading.Event()

    def large():
        with leased(8, timeout_s=60):
            got_all.set()

    with ThreadPoolExecutor() as pool:
        with leased(1):
            waiting = pool.submit(large)
            wait_until(lambda: len(list(settings.runtime().glob("leases/*.ticket"))) == 2)
            with pytest.raises(Unavailable, match="another trial holds"), leased(1):
                pass
            assert not got_all.is_set()
        waiting.result()
    assert got_all.is_set()


@pytest.mark.usefixtures("h100s")
def test_a_killed_trial_frees_its_devices(project):
    code = (
        "import time; from enginesweep.host.devices import wait_queue\n"
        "with wait_queue.ticket([]) as own:\n"
        "    with own.turn(): own.take(wait_queue.WHOLE_HOST)\n"
        "    print(flush=True); time.sleep(600)"
    )
    holder = project.spawn(sys.executable, "-c", code)
    holder.stdout.readline()
    with wait_queue.taken_devices() as held:
        assert held
    holder.kill()
    holder.wait()
    with leased(8) as own:
        assert own == gpus(*range(8))


@pytest.mark.usefixtures("h100s")
@pytest.mark.parametrize(
    ("count", "prefix", "shares"),
    [
        (0, (), False),
        (1, ("docker", "run", "--gpus", "all", "image"), False),
        (1, ("docker", "run", "--gpus", "all", "-e", CUDA, "image"), True),
    ],
)
def test_work_that_cannot_be_confined_takes_the_whole_host(count, prefix, shares):
    with (
        leased(count, toolchain=TOOLS.model_copy(update={"prefix": prefix})),
        wait_queue.taken_devices() as held,
    ):
        assert held == ({nvidia_smi.uuid(0)} if shares else {"host"})


@pytest.mark.usefixtures("h100s")
@pytest.mark.parametrize("setting", ["6,7", "7, 6,-1,0", ",".join(map(nvidia_smi.uuid, (6, 7)))])
def test_a_worker_keeps_to_the_gpus_that_it_was_given(monkeypatch, setting):
    monkeypatch.setenv(CUDA, setting)
    with leased(2) as own:
        assert own == gpus(6, 7)
    with pytest.raises(TrialFailure, match=r"it needs 4 devices, but \S+ has 2 x"), leased(4):
        pass


@pytest.mark.usefixtures("trn1")
def test_neuroncores_are_leased_as_one_range(monkeypatch):
    monkeypatch.setenv(NEURON, "6-15,20-27")
    with leased(8) as own:
        assert own == {NEURON: "8-15"}
    with pytest.raises(TrialFailure, match="16 devices in a row"), leased(16):
        pass


def test_a_screens_gpu_is_left_out(h100s):
    h100s.state["gpus"][0] |= {"name": "NVIDIA T600", "memory.total": 4096}
    h100s.set()
    with leased(7) as own:
        assert own == gpus(*range(1, 8))


@pytest.mark.parametrize(
    ("instance", "omit"),
    [
        ("trn1.32xlarge", ()),
        ("inf2.24xlarge", ("instance_type", "neuroncore_ids")),
        ("trn2.3xlarge", ()),
    ],
)
def test_a_neuron_host_is_what_the_catalogue_says(tmp_path, monkeypatch, instance, omit):
    neuron_ls.install(tmp_path / "bin", monkeypatch, instance, omit=omit)
    device, listed = detect.probe(), catalogue.entries()[instance]
    found = (device.instance_type, device.name, device.count, device.memory_gib)
    assert found == (instance, listed.accelerator, listed.devices, listed.memory_gib)
    assert detect.mismatch(listed, device) is None
    assert "needs 24 x Inferentia2" in detect.mismatch(catalogue.entries()["inf2.48xlarge"], device)


@pytest.mark.parametrize("variable", [CUDA, NEURON])
def test_a_space_cannot_choose_its_own_devices(project, variable):
    with pytest.raises(BadInput, match=f"env.{variable}: is set by the device lease"):
        project.write(project.space(env={variable: "0"})).preview()


@pytest.mark.usefixtures("h100s")
@pytest.mark.parametrize(
    ("runner", "held"),
    [
        ([], set(map(nvidia_smi.uuid, range(4)))),
        (["docker", "run", "--gpus", "all", "image"], {"host"}),
        (["docker", "run", "-e", CUDA, "image"], set(map(nvidia_smi.uuid, range(4)))),
    ],
)
def test_a_command_leases_its_devices_unless_a_container_escapes_them(project, runner, held):
    space = project.space(hardware="H100", devices=4)
    space["serve"][:0] = runner
    shown, device = project.write(space).preview(), detect.probe()
    job = recipes.job_of(shown.plan, shown.candidates[0].candidate)
    assert detect.mismatch(job.hardware, device) is None
    toolchain, _ = command.find_toolchain(job, device)
    with (
        leased(command.recipe(job).devices, toolchain=toolchain) as own,
        wait_queue.taken_devices() as taken,
    ):
        assert (own, taken) == (gpus(0, 1, 2, 3), held)
