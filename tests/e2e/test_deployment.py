"""The stack of docker-compose.yaml for real: PostgreSQL, Redis, S3, MLflow, Airflow and Celery."""

import base64
import contextlib
import json
import re
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from html import unescape
from urllib.parse import quote, urlsplit

import boto3
import httpx
import pytest
import redis
from huggingface_hub import snapshot_download
from mlflow import MlflowClient

from enginesweep.airflow.rest import Deployment
from enginesweep.host.processes.ports import free_port
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of, sweep_names
from standins.hub import Hub
from standins.webhook import Webhook
from support.project import CLI, ROOT, Project, alive, wait_until
from support.stack import Stack
from support.written_nights import text_of

pytestmark = [pytest.mark.slow, pytest.mark.llama, pytest.mark.timeout(1200)]

TOKEN = "hf_planted0123456789"
# Only so that the test need not wait as long as a deployment would.
IMPATIENT = {
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "25",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "3",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "2",
}
# Says which worker has started it, leaks the token, and waits at its gate if there is one.
SERVE = """echo "on $HOSTNAME, $HF_TOKEN"
if [ -e "$0" ]; then echo here > "$0"; while [ -e "$0" ]; do sleep 0.1; done; fi
exec "$@"
"""
WEIGHTS = {"config.json": "{}", "model.safetensors": "first"}


def write_sweeps(folder, model):
    def project(name):
        (folder / name).mkdir()
        made = projects[name] = Project(folder / name, model, None)
        return made

    def on(queue, made, tpots, *flags, **keys):
        space = made.by_speed(
            tpots, "--hang-while", "hang", *flags, queue=queue, name=queue, **keys
        )
        space["serve"] = ["sh", "-c", SERVE, "gate-{tpot}", *space["serve"]]
        return space

    projects = {}
    made = project("queues")
    spaces = [on("gpu", made, [40, 2, -1], baseline={"tpot": 40}), on("trn1", made, [20])]
    made.write(*spaces, name="queues", promote={"mode": "apply"})

    real = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]
    )
    for queue in ("gpu", "trn1"):
        options = {"quantization": "Q8_0", "threads": 1}
        space = {"backend": "llama-cpp", "queue": queue, "options": options}
        project(f"llama-{queue}").write(space, name=f"llama-{queue}", model=real)

        made = project(f"twin-{queue}")
        build = projects["twin-gpu"].builder("twin")
        made.write(on(queue, made, [2], build=build), name=f"twin-{queue}")

    made = project("kills")
    made.write(on("gpu", made, [2, 3], build=made.builder("s{tpot}")), name="kills")
    made = project("outages")
    made.write(on("gpu", made, [2, 3, 4]), name="outages")
    made = project("watched")
    made.write(model="org/chat", name="watched", on_release="org/chat-*", promote={"mode": "apply"})
    project("refused").write(model="org/missing", name="refused")
    (folder / "broken.yaml").write_text("modle: x")
    return projects


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, model_folder):
    hub, webhook = Hub(), Webhook()
    hub.push("org/chat", WEIGHTS)
    dotenv = {"HF_TOKEN": TOKEN, "ENGINESWEEP_WEBHOOK_URL": webhook.url, "CPU_TASKS": 3}
    folder = tmp_path_factory.mktemp("stack")
    stack = Stack(
        folder, dotenv, IMPATIENT | {"HF_ENDPOINT": hub.address, "HF_HOME": str(folder / "hf")}
    )
    stack.hub, stack.webhook = hub, webhook
    stack.projects = write_sweeps(stack.configs / "sweeps", model_folder)
    with stack:
        yield stack
    hub.shutdown()
    webhook.shutdown()


@pytest.fixture
def stack(deployed, monkeypatch):
    for name, value in deployed.client_env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    deployed.airflow = Deployment(deployed.url("api-server"))
    return deployed


def unpause(stack, dag_id):
    wait_until(lambda: stack.airflow.call("PATCH", f"/dags/{dag_id}", {"is_paused": False}))


def start(stack, name, **conf):
    unpause(stack, f"sweep_{name}")
    return stack.airflow.trigger(f"sweep_{name}", conf)


def ended(stack, route):
    stack.airflow.wait(route)
    return stack.airflow.call("GET", route)["state"]


def notices(stack, sweep):
    return [notice for notice in stack.webhook.received if notice["sweep"] == sweep]


def logged(sweep):
    client = MlflowClient()
    return client.search_runs([client.get_experiment_by_name(sweep).experiment_id])


def test_trials_land_on_their_queues_and_the_result_comes_back(stack):
    unpause(stack, "sweep_queues")
    remote = ["run", "queues", "--remote", stack.url("api-server"), "--json"]
    done = subprocess.run([*CLI, *remote], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (sweep,) = json.loads(done.stdout)["sweeps"]
    assert (sweep["decision"], sweep["winner"]["options"]) == ("promoted", {"tpot": 2})

    (run,) = runs_of(Store(), "queues")
    for trial in run.trials():
        log = (run.artifact_folder(trial.number) / "server.log").read_text()
        assert f"on worker-{trial.label.split()[0]}, ***" in log
    assert Counter(trial.status for trial in run.trials()) == {"ok": 3, "failed": 1}
    assert len(logged("queues")) == 5
    assert MlflowClient().get_model_version_by_alias("queues", "champion").tags["tpot"] == "2"
    assert [notice["status"] for notice in notices(stack, "queues")] == ["promoted"]

    route = urlsplit(sweep["url"]).path.replace("/runs/", "/dagRuns/")
    pick = next(pick for pick in run.picks() if pick.candidate.options == {"tpot": 2})
    task = f"{route}/taskInstances/trial_gpu"
    name = stack.airflow.call("GET", f"{task}/{pick.slot}")["rendered_map_index"]
    assert re.fullmatch(r"gpu tpot=2: [\d,.]+ output_tokens_per_s", name)
    links = stack.airflow.call("GET", f"{task}/links?map_index={pick.slot}")["extra_links"]
    champion = MlflowClient().get_model_version_by_alias("queues", "champion")
    assert champion.run_id in links["MLflow run"]
    page, _, anchor = links["Trial in the report"].partition("#")
    assert anchor == f"trial-{pick.number}"
    assert f'id="{anchor}"' in stack.airflow._send("GET", page).text
    assert stack.airflow.call("GET", "/monitor/health")["triggerer"]["status"] == "healthy"


def test_a_real_engine_of_one_worker_is_reused_by_another(stack):
    trials = []
    for name in ("llama-gpu", "llama-trn1"):
        assert ended(stack, start(stack, name)) == "success"
        trials += runs_of(Store(), name)[0].trials()
    assert [(t.status, t.engine_reused) for t in trials] == [("ok", False), ("ok", True)]
    assert trials[0].engine == trials[1].engine
    sizes = [file.stat().st_size for file in stack.volume("worker-trn1").rglob("*.gguf")]
    assert sizes == [trials[0].engine.size_bytes]
    assert [notice["status"] for notice in notices(stack, "llama-trn1")] == ["awaiting_approval"]


MOVE_AN_ENGINE = """
import os, resource, sys
from enginesweep.store import engines, objects
def build(folder):
    with open(folder / "weights", "wb") as file:
        file.truncate(int(sys.argv[1]))
engine, _ = engines.find_or_build(objects.Store(), {"size": sys.argv[1]}, build, 1)
os.environ["ENGINESWEEP_HOME"] += "-of-another-worker"
assert engines.find(objects.Store(), engine.key) == engine
objects.Store().delete_folder(f"engines/{engine.key}")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_memory_does_not_grow_with_an_engines_size(stack):
    command = [sys.executable, "-c", MOVE_AN_ENGINE]
    small, large = (int(subprocess.check_output([*command, str(mb << 20)])) for mb in (250, 1000))
    assert large < 1.4 * small


def test_two_sweeps_build_one_engine_and_a_trial_may_wait_for_hours(stack):
    builder = stack.projects["twin-gpu"]
    (builder.folder / "hold-the-build").touch()
    routes = [start(stack, "twin-gpu"), start(stack, "twin-trn1")]
    running = "SELECT 1 FROM task_instance WHERE task_id LIKE 'trial%' AND state = 'running'"
    wait_until(lambda: builder.builds() and len(stack.sql(running)) == 2)

    routes.append(start(stack, "llama-trn1"))
    waiting = "dag_id = 'sweep_llama-trn1' AND task_id = 'trial_trn1' AND state = 'queued'"
    wait_until(lambda: stack.sql(f"SELECT 1 FROM task_instance WHERE {waiting}"))
    stack.sql(f"UPDATE task_instance SET queued_dttm = now() - interval '20 hours' WHERE {waiting}")
    time.sleep(6)  # Three of the scheduler's checks.
    untouched = f"{waiting} AND queued_dttm < now() - interval '19 hours'"
    assert stack.sql(f"SELECT try_number FROM task_instance WHERE {untouched}") == [(1,)]
    broker = redis.from_url(stack.env("scheduler")["AIRFLOW__CELERY__BROKER_URL"])
    (message,) = broker.lrange("trn1", 0, -1)
    claims = re.search(rb"eyJ[\w-]+\.([\w-]+)\.", base64.b64decode(json.loads(message)["body"]))[1]
    assert json.loads(base64.urlsafe_b64decode(claims + b"=="))["exp"] > time.time() + 7 * 86400

    (builder.folder / "hold-the-build").unlink()
    assert [ended(stack, route) for route in routes] == ["success"] * 3
    assert builder.builds() == ["twin"]
    twins = [runs_of(Store(), f"twin-{queue}")[0].trial(1) for queue in ("gpu", "trn1")]
    assert sorted(trial.engine_reused for trial in twins) == [False, True]


def test_a_sweep_survives_a_worker_that_is_killed_twice(stack):
    project = stack.projects["kills"]
    hold, hang = project.folder / "hold-the-build", project.folder / "hang"
    hold.touch()
    hang.write_text("2")
    route = start(stack, "kills")
    wait_until(project.builds)
    stack.kill("worker-gpu")  # In mid-build.
    hold.unlink()
    stack.start("worker-gpu")

    wait_until(lambda: project.is_hanging("2"), 300)
    stack.kill("worker-gpu", spare=project.pids())  # In mid-measurement. Its server lives on.
    hang.unlink()
    stack.start("worker-gpu")

    assert ended(stack, route) == "success"
    (run,) = runs_of(Store(), "kills")
    assert [trial.status for trial in run.trials()] == ["ok"] * 2
    assert sorted(project.builds()) == ["s2", "s2", "s3"]
    keys = [entry.key for entry in run.store.entries(f"engines/{run.trial(1).engine_key}")]
    assert [run.store.get(key) for key in keys if key.endswith(".bin")] == [b"whole engine of s2"]
    assert sorted(server["tag"] for server in project.servers()) == ["2", "2", "3"]
    assert [run.info.status for run in logged("kills")] == ["FINISHED"] * 3
    assert alive(project.pids()) == []


def test_no_result_is_lost_while_mlflow_and_then_the_store_are_down(stack):
    project = stack.projects["outages"]
    gates = {tpot: project.folder / f"gate-{tpot}" for tpot in (3, 4)}
    for gate in gates.values():
        gate.touch()
    route = start(stack, "outages")
    wait_until(lambda: gates[3].read_text(), 300)
    stack.kill("mlflow")
    gates[3].unlink()

    wait_until(lambda: gates[4].read_text(), 300)
    stack.stop("store")
    gates[4].unlink()
    logs = stack.volume("logs") / "dag_id=sweep_outages"
    wait_until(lambda: any("does not answer" in f.read_text() for f in logs.rglob("*.log")))
    assert any(request["tag"] == "4" for request in project.requests())
    assert alive(project.pids()) == []  # It has measured, and holds only its result.
    stack.start("mlflow")
    stack.start("store")

    assert ended(stack, route) == "success"
    (run,) = runs_of(Store(), "outages")
    assert [trial.status for trial in run.trials()] == ["ok"] * 3
    assert [server["tag"] for server in project.servers()] == ["2", "3", "4"]
    assert [run.info.status for run in logged("outages")] == ["FINISHED"] * 4


def test_each_release_starts_one_run(stack):
    def poll():
        assert ended(stack, stack.airflow.trigger("model_releases", {})) == "success"

    unpause(stack, "model_releases")
    poll()
    repos = ("org/chat", "org/chat-a", "org/chat-b")
    commits = {repo: stack.hub.push(repo, WEIGHTS | {"model.safetensors": "new"}) for repo in repos}
    poll()
    poll()  # The sweep is still paused, so this one meets the runs of the last.
    unpause(stack, "sweep_watched")
    wait_until(
        lambda: sum(n["sweep"].startswith("watched") for n in stack.webhook.received) == 3, 400
    )
    poll()

    dag_runs = stack.airflow.call("GET", "/dags/sweep_watched/dagRuns")["dag_runs"]
    assert sorted(run["dag_run_id"] for run in dag_runs) == sorted(
        f"release__{repo.replace('/', '--')}__{commit}" for repo, commit in commits.items()
    )
    sweeps = ("watched", "watched.org--chat-a", "watched.org--chat-b")
    assert [(n["status"], n["commit"]) for sweep in sweeps for n in notices(stack, sweep)] == list(
        zip(["promoted", "awaiting_approval", "awaiting_approval"], commits.values(), strict=True)
    )


def test_behind_a_path_prefix_a_viewer_sees_the_engines_whose_dags_they_may_read(stack, tmp_path):
    """By a second API server on the same database. It looks at what the tests above have left."""
    port, users = free_port(), ("viewer", "guest")
    (passwords := tmp_path / "passwords.json").write_text(json.dumps(dict.fromkeys(users, "pw")))
    env = stack.env("api-server") | {
        "AIRFLOW__API__BASE_URL": (base := f"http://127.0.0.1:{port}/team/airflow"),
        "AIRFLOW__CORE__AUTH_MANAGER": "standins.auth_manager.GuestAuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "viewer:viewer,guest:viewer",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
    }
    env["PYTHONPATH"] = f"{ROOT / 'tasks'}:{ROOT / 'tests'}"
    flags = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--apps", "core"]
    stack.processes["second-api"] = subprocess.Popen(
        ["airflow", "api-server", *flags], env=env, cwd=tmp_path, start_new_session=True
    )

    def login(user):
        with contextlib.suppress(httpx.TransportError):
            answer = httpx.post(f"{base}/auth/token", json={"username": user, "password": "pw"})
            return {"Cookie": f"_token={answer.json()['access_token']}"}
        return time.sleep(1)

    get = partial(httpx.get, timeout=120)  # A page's first request imports its modules.
    viewer, guest = (wait_until(partial(login, user), 300) for user in users)
    (plugin,) = get(f"{base}/api/v2/plugins", headers=guest).json()["plugins"]
    (path,) = (view["href"] for view in plugin["external_views"] if view["name"] == "Engines")
    url = httpx.URL(base).join(path)
    assert (path, get(url).status_code) == ("/team/airflow/enginesweep/engines", 401)

    whole, part = (get(url, headers=user).text for user in (viewer, guest))
    shown = [sorted(re.findall('class="sweep" id="(.*?)"', page)) for page in (whole, part)]
    assert shown == [
        sweep_names(Store()),
        ["watched", "watched.org--chat-a", "watched.org--chat-b"],
    ]
    assert re.search(r"queues Live gpu tpot=2, since .*?automatically.*? Gain \+", text_of(whole))
    assert ("refused" in whole, "refused" in part, "queues" in part) == (True, False, False)
    links = [url.join(unescape(link)) for link in re.findall('href="(sweep-report.*?)"', whole)]
    ours, theirs = (next(a for a in links if a.params["sweep"] == n) for n in ("watched", "queues"))
    assert "Promoted" in text_of(get(ours, headers=guest).text)
    codes = [get(theirs, headers=user).status_code for user in (viewer, guest)]
    assert codes == [200, 404]
    (dag_run,) = stack.airflow.call("GET", "/dags/sweep_queues/dagRuns")["dag_runs"]
    tab = url.join("report").copy_merge_params({"dag_id": "sweep_queues"})
    tab = tab.copy_merge_params({"run_id": dag_run["dag_run_id"]})
    assert [get(tab, headers=user).status_code for user in (viewer, guest)] == [200, 403]
    route = f"{base}/api/v2/dags/sweep_queues/dagRuns/{quote(dag_run['dag_run_id'])}"
    found = get(f"{route}/taskInstances/trial_gpu/links?map_index=0", headers=viewer)
    row = found.json()["extra_links"]["Trial in the report"]
    assert row.startswith("/team/airflow/enginesweep/report?")
    assert f'id="{row.partition("#")[2]}"' in get(url.join(row), headers=viewer).text
    stack.kill("second-api")


def test_what_is_broken_is_told(stack):
    (error,) = wait_until(lambda: stack.airflow.call("GET", "/importErrors")["import_errors"])
    assert "broken.yaml:1: modle: unknown key" in error["stack_trace"]
    assert ended(stack, start(stack, "refused")) == "failed"
    (notice,) = notices(stack, "refused")
    assert notice["status"] == "broken"
    assert "'org/missing' was not found" in notice["text"]
    for conf in ({"max_trials": 0}, {"model": "/etc/passwd"}, {"revision": "a; b"}):
        with pytest.raises(Exception, match="Airflow refuses"):
            start(stack, "refused", **conf)


def test_setting_up_again_loses_nothing(stack):
    client = MlflowClient()
    made = client.create_experiment("before-the-restart")
    stack.start("setup")
    assert client.get_experiment(made).name == "before-the-restart"
    assert Deployment(stack.url("api-server")).call("GET", "/dags/sweep_queues")


def test_housekeeping_runs(stack):
    Store().put("engines/left/1/files/engine.bin", b"over")
    unpause(stack, "housekeeping")
    assert ended(stack, stack.airflow.trigger("housekeeping", {})) == "success"
    assert Store().get("engines/left/1/files/engine.bin") is None


def test_the_planted_token_is_nowhere(stack):
    """It comes last, to look at all that the others have left. Their servers print the token."""
    if not runs_of(Store(), "queues"):
        ended(stack, start(stack, "queues"))
    places = {str(f): f.read_bytes() for f in stack.folder.rglob("*.log")}
    s3 = boto3.client("s3")
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket="enginesweep"):
        for key in (item["Key"] for item in page["Contents"] if item["Size"] < 1 << 20):
            places[key] = s3.get_object(Bucket="enginesweep", Key=key)["Body"].read()
    for database in ("airflow", "mlflow"):
        for (table,) in stack.sql(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'", database
        ):
            places[table] = repr(stack.sql(f'SELECT t::text FROM "{table}" t', database)).encode()
    assert b"queues" in places["xcom"]
    assert any(key.startswith("mlflow/") and b"***" in text for key, text in places.items())
    secrets = (TOKEN.encode(), stack.webhook.url.encode())
    assert [key for key, text in places.items() if any(s in text for s in secrets)] == []
