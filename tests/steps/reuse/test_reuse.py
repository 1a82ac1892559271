"""What a run takes over from earlier ones."""

import json
import shutil
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from enginesweep.backends import BACKENDS, command
from enginesweep.core.records.base import now
from enginesweep.core.records.run import Drift, Failure
from enginesweep.host.devices import detect
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.reuse import second_look
from enginesweep.steps.server_configs import render
from enginesweep.store import engines
from enginesweep.store.runs import Run

QUICK = {"requests": 2, "output_tokens": 4}


@pytest.fixture
def nights(project, tmp_path):
    """A sweep of three candidates, with a model and a toolchain that a test can change."""
    project.model = shutil.copytree(project.model, tmp_path / "model")
    version = tmp_path / "version.txt"
    version.write_text("1.0")

    def write(*, space=None, workload=None, search=None, tpots=(4, 3, 2), **keys):
        tell = [sys.executable, "-S", "-c", f"print(open({str(version)!r}).read())"]
        return project.write(
            project.by_speed(list(tpots), version=tell, **space or {}),
            workload=QUICK | (workload or {}),
            search={"strategy": "grid", "max_trials": 1} | (search or {}),
            **keys,
        )

    write.version = version
    return write


def speeds(trials):
    return [trial.candidate.options["tpot"] for trial in trials]


def first_pick(project):
    run = project.start()
    pick = pick_task.pick(run, "cpu", 0)
    return run, pick and pick.candidate.options["tpot"]


def test_each_night_goes_on_until_nothing_is_left(nights, project):
    nights(tpots=[40, 20], promote={"mode": "propose"})
    first, second, third = (project.sweep() for _ in range(3))
    assert [speeds(run.trials()) for run in (first, second, third)] == [[40], [20], []]
    assert len(project.servers()) == 2
    assert [old.run for old in third.reused()] == [first.id, second.id]
    assert third.stop("cpu").kind == "exhausted"
    assert not third.outcome().failed
    assert speeds([third.trial(third.outcome().winner)]) == [20]


def test_only_what_could_change_a_result_voids_it(nights, project, monkeypatch):
    ladder = {"concurrency": [1, 2]}
    project.run_trials(nights(workload=ladder).start())

    def holds(workload=None, **keys):
        nights(workload=ladder | (workload or {}), **keys)
        run, tpot = first_pick(project)
        assert (tpot != 4) == bool(run.reused())
        return bool(run.reused())

    assert holds()
    assert holds(goal={"objective": "latency"}, tpots=[4, 9], workload={"name": "chat"})
    assert holds(workload={"concurrency": [2]})
    assert not holds(workload={"concurrency": [2, 4]})
    assert not holds(workload={"input_tokens": 17})
    assert not holds(workload={"requests": 9})
    assert not holds(goal={"limits": {"ttft_p99_ms": 1e6}})  # It needs more samples.
    assert not holds(space={"env": {"FAST": "1"}})
    assert not holds(quality={})
    assert not holds(search={"reuse": False})
    here = detect.probe()
    for change, expected in ({"host": "twin"}, True), ({"name": "another CPU"}, False):
        with monkeypatch.context() as patch:
            patch.setattr(detect, "probe", lambda change=change: here.model_copy(update=change))
            assert holds() == expected
    nights.version.write_text("2.0")
    assert not holds()
    nights.version.write_text("1.0")
    assert holds()
    (project.model / "config.json").write_text(json.dumps({"vocab_size": 601}))
    assert not holds()


def test_a_reused_result_gets_the_price_of_today(nights, project):
    (old,) = project.run_trials(nights(space={"usd_per_hour": 1}).start()).trials()
    (reused,) = first_pick(nights(space={"usd_per_hour": 3}))[0].reused()
    then, now = (t.measurements[0].metrics["usd_per_million_tokens"] for t in (old, reused.trial))
    assert now == pytest.approx(3 * then)


def test_a_ladder_that_was_cut_short_is_climbed_again_under_looser_limits(nights, project):
    ladder, tight = {"concurrency": [1, 2]}, {"limits": {"tpot_p50_ms": 0.1}}
    project.run_trials(nights(workload=ladder, goal=tight).start())
    assert first_pick(project)[1] == 3
    assert first_pick(nights(workload=ladder))[1] == 4


def test_after_a_new_toolchain_the_champion_comes_first_and_old_results_are_hints(nights, project):
    search = {"strategy": "heuristic", "max_trials": 2}
    first = nights(tpots=[40, 10], search=search, promote={"mode": "apply"}).sweep()
    assert first.outcome().decision == "promoted"
    nights.version.write_text("2.0")
    run, tpot = first_pick(project)
    assert (tpot, run.reused()) == (10, [])
    assert sorted(speeds(run.inheritance(0).stale)) == [10, 40]


def test_a_crash_is_tried_once_more_after_all_that_is_new(nights, project):
    (worked,) = project.run_trials(nights().start()).trials()

    def night(**kinds):
        run = nights(search={"max_trials": 3}, tpots=[4, 3, 2, 1]).start()
        picks = list(filter(None, (pick_task.pick(run, "cpu", slot) for slot in range(3))))
        for pick in picks:
            update = {"number": pick.number, "candidate": pick.candidate}
            if kind := kinds.get(f"of_{pick.candidate.options['tpot']}"):
                failure = Failure(kind=kind, stage="start")
                update |= {"status": "failed", "failure": failure, "measurements": ()}
            run.add_trial(worked.model_copy(update=update))
        return speeds(picks)

    assert night(of_3="crashed", of_2="out_of_memory") == [3, 2, 1]
    assert night(of_3="crashed") == [3]
    assert night() == []


def test_failures_on_a_worker_where_nothing_worked_never_settle(nights, project):
    nights(tpots=[-1])
    assert [len(project.run_trials(project.start()).trials()) for _ in range(3)] == [1, 1, 1]


def test_a_leader_whose_engine_is_gone_is_built_again(nights, project):
    run = project.run_trials(nights(space={"build": project.builder("s")}).start())
    assert first_pick(project)[1] == 3
    shutil.rmtree(engines.folder_of(run.store, run.trials()[0].engine))
    assert first_pick(project)[1] == 4


def test_so_is_the_runner_up_if_no_server_can_run_the_leader(nights, project, monkeypatch):
    space, goal = {"build": project.builder("{tpot}")}, {"objective": "latency"}
    nights(tpots=[60, 5], space=space, goal=goal, search={"max_trials": 2})
    run = project.run_trials(project.start())
    slow, fast = run.trials()
    shutil.rmtree(engines.folder_of(run.store, slow.engine))
    assert first_pick(project)[1] is None
    monkeypatch.setattr(render, "can_serve", lambda _, trial: trial.candidate != fast.candidate)
    assert first_pick(project)[1] == 60


def test_an_edited_build_script_voids_a_result(nights, project):
    script = project.folder / "build.sh"
    script.write_text('echo 1 > "$1/engine"')
    project.run_trials(nights(space={"build": ["sh", "build.sh", "{engine_dir}"]}).start())
    assert is_reused(project)
    script.write_text('echo 2 > "$1/engine"')
    assert not is_reused(project)


@pytest.fixture
def instant(nights, project, monkeypatch):
    """Runs one night whose trials pass at once, with the figures of one that really ran."""
    (real,) = project.run_trials(nights(name="other").start()).trials()

    def night(error_rate=0):
        def examine(attempt, *_):
            rate = 1000 / attempt.trial.candidate.options["tpot"]
            (level,) = real.measurements
            metrics = level.metrics | {"error_rate": error_rate, "output_tokens_per_s": rate}
            levels = (level.model_copy(update={"metrics": metrics}),)
            attempt.note(measurements=levels, drift=Drift(positions=1, kl=0, agreement=1))

        monkeypatch.setattr("enginesweep.steps.trial.task._examine_server", examine)
        return project.run_trials(project.start())

    return night


def is_reused(project):
    return bool(first_pick(project)[0].reused())


def test_an_edited_script_config_or_evaluator_voids_a_result(nights, project, instant):
    files = [project.folder / name for name in ("serve.sh", "tpot-4.yaml", "judge.py")]
    other, log = project.folder / "tpot-3.yaml", project.folder / "out.log"
    for file in (*files, other, log):
        file.write_text("old")
    serve = ["sh", "serve.sh", "{port}", "--config=tpot-{tpot}.yaml", "out.log"]
    nights(space={"serve": serve}, quality={"evaluator": [sys.executable, "judge.py", "{url}"]})
    instant()
    for file in (*files, other, log):
        file.write_text("edited")
        assert is_reused(project) == (file not in files), file.name
        file.write_text("old")


def test_without_a_version_an_upgrade_or_a_week_voids_a_result(project, instant, monkeypatch):
    program = project.folder / "venv/bin/server"
    package = project.folder / "venv/lib/python3.12/site-packages/server-1.0.dist-info"
    for folder in (program.parent, package):
        folder.mkdir(parents=True)
    program.write_text("old")
    program.chmod(0o755)
    space = project.by_speed([4], serve=["venv/bin/server", "{port}", "{tpot}"])
    project.write(space, workload=QUICK, search={"strategy": "grid"})
    instant()
    assert is_reused(project)
    package.rename(package.with_name("server-1.1.dist-info"))
    assert not is_reused(project)
    instant()
    program.write_text("upgraded")
    assert not is_reused(project)
    instant()
    for days, holds in (6, True), (8, False):
        monkeypatch.setattr(second_look, "now", lambda days=days: now() + timedelta(days=days))
        assert is_reused(project) == holds


def test_a_pass_of_the_gate_holds_only_against_the_same_reference(nights, project, instant):
    nights(quality={})
    instant()
    assert is_reused(nights(quality={}, tpots=[4, 9]))
    assert not is_reused(nights(quality={}, tpots=[9, 4]))  # The first value is the reference.
    assert is_reused(nights(quality={}, tpots=[9, 4], space={"reference": {"tpot": 4}}))


def test_a_result_with_errors_holds_only_while_errors_are_allowed(nights, project, instant):
    nights(goal={"limits": {"error_rate": 0.6}})
    instant(error_rate=0.5)
    assert is_reused(project)
    assert not is_reused(nights())


def test_a_default_that_has_changed_voids_a_result(nights, project, instant, monkeypatch):
    def with_default(size):
        def recipe(job):
            return replace(made := command.recipe(job), settings=made.settings | {"graphs": size})

        monkeypatch.setitem(BACKENDS, "command", replace(command.BACKEND, recipe=recipe))
        return nights()

    with_default(None)
    instant()
    assert is_reused(project)
    assert not is_reused(with_default(8))


def test_what_was_rolled_back_is_not_ranked(nights, project, instant):
    nights(search={"max_trials": 3})
    fastest = instant().trials()[-1].candidate
    tonight = project.start()
    run = Run(tonight.store, "chat", f"{tonight.id}-held")
    run.add_plan(tonight.plan.model_copy(update={"held": (fastest,)}))
    assert pick_task.pick(run, "cpu", 0) is None
    assert sorted(speeds(run.all_trials())) == [3, 4]


@pytest.mark.slow
def test_a_run_whose_slots_all_skip_is_green(nights, project):
    nights(tpots=[30, 10], search={"strategy": "heuristic", "max_trials": 2})
    first = project.cli_json("run", "chat.yaml")
    second = project.cli_json("run", "chat.yaml")
    assert (len(first["trials"]), second["trials"], len(second["reused_trials"])) == (2, [], 2)
    assert second["winner"]["options"] == first["winner"]["options"] == {"tpot": 10}
    assert [stop["kind"] for stop in second["stops"]] == ["exhausted"]
    assert project.cli_json("plan", "chat.yaml")["most_promising"][0]["options"] == {"tpot": 10}
