"""Pull requests on GitHub and GitLab, and what goes wrong on any forge."""

import itertools
import subprocess
import sys
from types import SimpleNamespace

import pytest

from enginesweep import tracking
from enginesweep.core.config.git import Git
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Freeze
from enginesweep.host import settings, three_way_merge
from enginesweep.host.forges import forge_of, interface
from enginesweep.host.forges.interface import Forge as Client
from enginesweep.host.git import Repository
from enginesweep.report import pull_request as wording
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.follow_up import follow_up, news
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.publish import pull_requests
from enginesweep.steps.publish import task as publish_task
from enginesweep.steps.upkeep.prune import prune_store
from enginesweep.store.ledger import set_freeze
from enginesweep.store.objects import Store
from standins.forges import TOKEN, Forge
from standins.webhook import Webhook
from support import decided_runs, llama
from support.decided_runs import PATH, VALUES
from support.nightly_sweep import approve, ledger

both = pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)
SPEEDS = {"a": 20, "b": 10}


@pytest.fixture
def forge(request, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_LOGIN", TOKEN)
    monkeypatch.setattr(pull_requests, "_PAUSES_S", (0,))
    monkeypatch.setattr(tracking, "catch_up", lambda *_: None)
    monkeypatch.setattr(publish_task, "page", lambda _: "")
    with Forge(getattr(request, "param", "github"), tmp_path / "forge", {PATH: VALUES}) as server:
        git = {"url": server.url, "forge": server.kind, "token_env": "FORGE_LOGIN"}
        server.promote = {"mode": "pull_request", "git": git}
        yield server


@both
def test_a_request_is_opened_closed_and_squashed(project, forge, monkeypatch):
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **k: commands.append(c) or run(c, **k))
    goal = {"limits": {"ttft_p95_ms": 80}}
    outcome = decided_runs.night(
        project, SPEEDS, forge.promote, goal=goal, workload={"requests": 20}
    )
    assert outcome.pull_request, outcome
    text = forge.pulls[0]["text"]
    assert "| output tokens/s | 100 | 200 | +100.0% |" in text
    assert "| time to first token, p95 (ms) | 60.0 | 60.0 | +0.0% | 80 |" in text
    assert "| USD a month, the same traffic | 1,460 | 730 | -50.0% |" in text
    assert "quality: false" in text
    assert "report.html" in text
    assert "hunter2" not in text

    decided_runs.night(project, {"a": 5, "b": 10}, forge.promote)
    assert (forge.pulls[0]["state"], forge.git("branch")) == ("closed", "* main")
    decided_runs.night(project, SPEEDS, forge.promote)
    forge.squash(forge.pulls[1])
    assert (follow_up(ledger()), forge.read(PATH)) == ([], VALUES.replace("tag: a", "tag: b"))
    assert "was merged by ada" in ledger().champion().reason
    assert any("push" in command for command in commands)
    assert TOKEN not in str(commands)
    files = (path for path in settings.home().rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)


def test_a_request_says_how_many_replicas_the_peak_of_a_trace_needs(project, forge):
    rows = (f"{n / 20},16,8\n" for n in range(1300))
    (project.folder / "log.csv").write_text("time,input_length,output_length\n" + "".join(rows))
    workload = {"trace": "log.csv", "time_unit": "s"}
    decided_runs.night(project, SPEEDS, forge.promote, workloads=[workload])
    text = forge.pulls[0]["text"]
    assert "Now: at most 2 replicas. Each takes 15.0 requests a second (tag=a)." in text
    assert "With the winner: at most 1 replica. Each takes 30.0 requests a second" in text


@both
def test_paging_forks_and_rate_limits(forge, monkeypatch):
    client, waits = forge_of(Git(**forge.promote["git"])), []
    monkeypatch.setattr(interface, "time", SimpleNamespace(sleep=waits.append, time=lambda: 1000))
    for repo in (1, 2, 2, 2):
        forge.add("x", repo=repo)
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "4000"}
    forge.faults = [
        ("GET", 429, {"Retry-After": "7"}, False),
        ("GET", 403, {"Retry-After": "9"}, False),
        ("GET", 429, {"RateLimit-Reset": "1030"}, False),
    ]
    assert client.find("x", now()).number == 1
    assert waits == [7, 9, 30]
    forge.faults = [("GET", 403, spent, False), ("GET", 403, {}, False)]
    with pytest.raises(Unavailable, match="rate limit"):
        client.get(1)
    with pytest.raises(BadInput, match=r"Not now, \*\*\*.*FORGE_LOGIN may write"):
        client.get(1)


def test_a_rate_limit_that_lasts_is_not_pressed(project, forge, monkeypatch):
    decided_runs.night(project, SPEEDS, forge.promote)
    forge.faults, waits = [("GET", 429, {}, False)] * 3, []
    monkeypatch.setattr(interface, "time", SimpleNamespace(sleep=waits.append))
    assert "lasts for 120 s" in follow_up(ledger())[0]
    assert (waits, len(forge.faults)) == ([60], 1)


def test_an_outage_and_a_lost_answer_lose_nothing(project, forge):
    forge.is_down = True
    assert not decided_runs.night(project, {"a": 5, "b": 10}, forge.promote).failed
    outcome = decided_runs.night(project, SPEEDS, forge.promote)
    assert (outcome.failed, outcome.pull_request) == (True, None)
    assert "503" in follow_up(ledger())[0]
    forge.is_down, forge.faults = False, [("POST", 502, {}, True)]
    assert (follow_up(ledger()), follow_up(ledger()), len(forge.pulls)) == ([], [], 1)
    assert [one.notice.status for one in news(ledger())] == ["awaiting_approval"]


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_a_deleted_request_is_a_rejection(project, forge):
    decided_runs.night(project, SPEEDS, forge.promote)
    forge.faults = [("GET", 404, {}, False)] * 2  # The token has lost its rights.
    assert ("404" in follow_up(ledger())[0], news(ledger())) == (True, [])
    forge.pulls[0]["state"] = "deleted"
    assert "It was rejected" in decided_runs.night(project, SPEEDS, forge.promote).reason
    assert approve().pull_request.endswith("/2")


def test_an_open_request_does_not_block_a_new_token_or_repository(
    project, forge, monkeypatch, tmp_path
):
    first = decided_runs.night(project, SPEEDS, forge.promote).pull_request
    monkeypatch.delenv("FORGE_LOGIN")
    monkeypatch.setenv("NEW_LOGIN", TOKEN)
    forge.promote["git"]["token_env"] = "NEW_LOGIN"
    assert decided_runs.night(project, SPEEDS, forge.promote).pull_request == first

    forge.faults = [("GET", 301, {}, False)] * 9
    with Forge("github", tmp_path / "moved", {PATH: VALUES}) as moved:
        forge.promote["git"]["url"] = moved.url
        assert decided_runs.night(project, SPEEDS, forge.promote).pull_request.startswith(
            moved.site
        )


def test_a_freeze_closes_the_request(project, forge):
    decided_runs.night(project, SPEEDS, forge.promote)
    set_freeze(Store(), Freeze(frozen=True))
    assert (follow_up(ledger()), forge.pulls[0]["state"]) == ([], "closed")
    assert "frozen" in decided_runs.night(project, SPEEDS, forge.promote).reason
    assert len(forge.pulls) == 1


def test_settings_that_the_branch_has_already_need_no_request(project, forge):
    forge.write(PATH, VALUES.replace("tag: a", "tag: b"))
    assert "No file" in decided_runs.night(project, SPEEDS, forge.promote).reason
    assert (ledger().champion(), approve().decision, forge.pulls) == (None, "promoted", [])
    assert ledger().champion().trial.label == "tag=b"


@pytest.mark.slow
@pytest.mark.llama
def test_a_request_that_names_an_engine_is_merged_and_reverted(project, forge, tmp_path):
    llama.write_checkpoint(model := tmp_path / "llama")
    forge.write("prod/models.ini", before := "[other]\nmodel = /other.gguf\n")
    server = {"kind": "llama-server", "path": "prod/models.ini", "engines": "engines"}
    space = {"backend": "llama-cpp", "options": {"threads": 1}}
    promote = forge.promote | {"servers": [server]}
    outcome = project.write(space, model=str(model), promote=promote).sweep().outcome()
    assert outcome.pull_request, outcome
    (spared,) = (one for one in prune_store(Store(), 0).kept if one.kept_because)
    assert spared.kept_because == "in a pull request of chat"
    forge.squash(forge.pulls[0])
    (engine,) = (project.folder / "engines").rglob("*.gguf")
    assert (follow_up(ledger()), str(engine) in forge.read("prod/models.ini")) == ([], True)
    roll_back(ledger())
    forge.squash(forge.pulls[1])
    assert (follow_up(ledger()), forge.read("prod/models.ini")) == ([], before)
    assert (ledger().champion(), len(ledger().holds())) == (None, 1)


HOUSEKEEPING = """
from unittest import mock
from enginesweep import tracking
from enginesweep.airflow import service_tasks
from enginesweep.core.errors import Unavailable
from enginesweep.store.objects import Store
service_tasks.get_current_context, tracking.catch_up = dict, lambda *_: None
with mock.patch("enginesweep.airflow.notifiers.send", return_value=False):
    service_tasks.prune.function()
with mock.patch.object(Store, "create", side_effect=Unavailable("No space left on device")):
    service_tasks.prune.function()
service_tasks.prune.function()
"""


@pytest.mark.slow
def test_housekeeping_notices_a_merge_and_prunes_a_full_disk(project, forge, monkeypatch, tmp_path):
    decided_runs.night(project, SPEEDS, forge.promote)
    forge.squash(forge.pulls[0])
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    with Webhook() as webhook:
        monkeypatch.setenv("ENGINESWEEP_WEBHOOK_URL", webhook.url)
        child = project.spawn(sys.executable, "-c", HOUSEKEEPING)
        _, errors = child.communicate(timeout=300)
        webhook.shutdown()
    assert child.returncode == 0, errors
    assert [entry.trial.label for entry in ledger().committed()] == ["tag=b"]
    assert [notice["status"] for notice in webhook.received] == ["promoted"]


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["open", "update", "close", "merge"])
def test_a_kill_after_any_write_doubles_nothing(project, forge, monkeypatch, tmp_path, phase):
    left = [None]

    def mortal(owner, name, is_write):
        original = getattr(owner, name)

        def call(self, *arguments, **keys):
            result = original(self, *arguments, **keys)
            if left[0] is not None and is_write(arguments[0]):
                left[0] -= 1
                if left[0] < 0:
                    left[0] = None
                    raise Killed
            return result

        monkeypatch.setattr(owner, name, call)

    mortal(Store, "create", lambda key: not key.startswith("turns/"))
    mortal(Repository, "push", bool)
    mortal(Client, "_send", lambda method: method != "GET")
    for writes in itertools.count():
        monkeypatch.setenv("ENGINESWEEP_STORE", str(tmp_path / f"store{writes}"))
        forge.pulls.clear()
        forge.write(PATH, VALUES)
        if phase != "open":
            decided_runs.night(project, SPEEDS, forge.promote)
        speeds = {"update": SPEEDS | {"c": 5}, "close": {"a": 5, "b": 10}}.get(phase, SPEEDS)
        run = decided_runs.decided(project, speeds, forge.promote)
        if phase == "merge":
            forge.squash(forge.pulls[0])
        left[0] = writes
        try:
            promote_task.promote(run)
            break
        except Killed:
            monkeypatch.setenv("ENGINESWEEP_HOME", str(tmp_path / f"another-host{writes}"))
        assert promote_task.promote(run).error is None
        (pull,) = forge.pulls
        assert pull["state"] == {"close": "closed", "merge": "merged"}.get(phase, "open")
        assert len(ledger().entries()) == (phase == "merge") == bool(ledger().champion())
        assert [one.notice.decision for one in news(ledger())] == ["promoted"] * (phase == "merge")
        if pull["state"] == "open":
            assert f"tag: {list(speeds)[-1]}" in forge.git("show", f"{pull['branch']}:{PATH}")
    assert writes >= 4


@pytest.mark.parametrize(
    ("git", "server", "message"),
    [
        ({"url": "git@example.com:team/deploy.git"}, {}, "needs an HTTPS address"),
        ({"url": "https://127.0.0.1:team/ml/deploy.git"}, {}, "needs an HTTPS address"),
        ({"api": "https://a..b/api/v3"}, {}, "needs an HTTPS address"),
        ({"url": "https://me:secret123@example.com/a/b"}, {}, "needs the address alone"),
        ({"forge": None}, {}, "needs 'forge'"),
        ({"branch": "--force"}, {}, "allows no branch"),
        ({"branch": "prod"}, {}, "has no branch 'prod'"),
        ({"forge": "gitlab"}, {}, "cannot take a winner"),
        ({"token_env": "UNSET"}, {}, "UNSET, which is not set"),
        ({"token_env": "PATH"}, {}, "refuses the token"),
        ({}, {"path": "../values.yaml"}, "not in the repository"),
        ({}, {"path": "prod"}, "a link or a folder"),
    ],
)
def test_wrong_settings_are_refused_before_any_trial(project, forge, git, server, message):
    git = forge.promote["git"] | git
    servers = [{"kind": "file", "path": PATH, "set": {"engine.tag": "b"}} | server]
    with pytest.raises(BadInput, match=message):
        project.write(promote=forge.promote | {"git": git, "servers": servers}).start()


@pytest.mark.parametrize(
    ("url", "keys", "address"),
    [
        ("https://github.com/a/b.git", {}, "https://api.github.com/repos/a/b/pulls"),
        ("https://h/git/a/b", {"forge": "gitea"}, "https://h/git/api/v1/repos/a/b/pulls"),
        ("https://gitlab.com/a/b/c.git", {}, "https://gitlab.com/api/v4/projects/a%2Fb%2Fc/"),
        ("https://h/x/a/b", {"forge": "gitlab", "api": "https://h/x/api/v4"}, "/projects/a%2Fb/"),
    ],
)
def test_the_address_of_each_api(url, keys, address):
    assert address in forge_of(Git(url=url, token_env="A", **keys))._address()


def test_a_users_text_stays_text():
    shown = wording.plain("/merge\n/close @all #12 <b>[x](y) `a` | max_num_seqs")
    assert (
        shown == "\\/merge /close @\u2060all #\u206012 \\<b\\>\\[x\\](y) \\`a\\` \\| max_num_seqs"
    )


def test_a_revert_keeps_the_other_edits_of_a_line():
    old, new, edited = (b"a --n %d --port %d\r\n" % pair for pair in ((8, 1), (4, 1), (8, 2)))
    assert three_way_merge.merge(edited, old, new) == (b"a --n 4 --port 2\r\n", True)
    assert three_way_merge.merge(old.replace(b"8", b"6"), old, new) == (new, False)
