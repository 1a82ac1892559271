"""The watch, on a real Prometheus whose past the test writes."""

import itertools
import socket
import sys
import time
from datetime import timedelta

import numpy as np
import pytest
from mlflow import MlflowClient

from enginesweep import tracking
from enginesweep.core.records.base import now
from enginesweep.host import settings
from enginesweep.host.processes.ports import free_port
from enginesweep.steps.promote import transaction, watch
from enginesweep.steps.promote.follow_up import follow_up, news
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.publish import task as publish_task
from enginesweep.store import reports
from enginesweep.store.objects import Store
from enginesweep.store.runs import last_finished
from standins.forges import TOKEN, Forge
from support import decided_runs
from support.decided_runs import PATH, VALUES
from support.nightly_sweep import ledger
from support.prometheus import prometheus, write_past

pytestmark = pytest.mark.services
MINUTES, SCRAPE_S = 10, 5
_names = itertools.count()


@pytest.fixture(scope="module")
def address():
    with prometheus() as found:
        yield found


def scraped(labels, start_s, end_s, random, rate=5, slower=1, failing=0, late=0.01, prefix="vllm:"):
    """One pod's counters. Its latency grows with its load."""
    times = np.arange(start_s, end_s, SCRAPE_S)
    asked = random.poisson(rate * SCRAPE_S, len(times))
    served = asked - (failed := random.binomial(asked, failing))
    ttft = served * slower * (0.1 + rate / 50) * random.lognormal(0, 0.05, len(times))
    name = f"{prefix}time_to_first_token_seconds"
    counters = [
        (f"{name}_count", {}, served),
        (f"{name}_sum", {}, ttft),
        (f"{name}_bucket", {"le": "1.0"}, served - random.binomial(served, late)),
        (f"{name}_bucket", {"le": "+Inf"}, served),
        (f"{prefix}prompt_tokens_total", {}, served * 500),
        (
            "http_requests_total",
            {"status": "5xx", "handler": "/v1/completions", "model_name": ""},
            failed,
        ),
    ]
    return [
        (
            name,
            {k: v for k, v in (labels | own).items() if v},
            list(zip(times, grown.cumsum(), strict=True)),
        )
        for name, own, grown in counters
    ]


@pytest.fixture
def promoted(project, address, monkeypatch):
    """Promotes `b`, writes what production did around that, and returns the config."""
    (config := project.folder / PATH).parent.mkdir()
    config.write_text(VALUES)

    def promoted(after, *, prefix="vllm:", pods=1, keys=None, promote=None, then=bool, late_s=0):
        name, random = f"chat{next(_names)}", np.random.default_rng(0)
        own = {"prometheus": address, "selector": f'model_name="{name}"', "minutes": MINUTES}
        own = {"mode": "apply", "watch": own | (keys or {})} | (promote or {})
        goal, workload = {"limits": {"ttft_p95_ms": 800}}, {"requests": 20}
        decided_runs.night(project, {"a": 20, "b": 10}, own, goal=goal, workload=workload)
        then()
        at_s, labels = time.time(), {"model_name": name, "job": name}
        old = labels | {"instance": "pod0" if late_s else "old"}  # It may restart in its place.
        series = scraped(old, at_s - 1800, at_s + late_s, random, prefix=prefix)
        at_s += late_s
        for pod in range(pods):
            new = labels | {"instance": f"pod{pod}"}
            series += scraped(new, at_s + 1, at_s + 800, random, prefix=prefix, **after)
        write_past(address, series)
        return config

    return promoted


@pytest.fixture
def later(monkeypatch):
    return lambda **time: monkeypatch.setattr(watch, "now", lambda: now() + timedelta(**time))


@pytest.fixture
def _no_mlflow(monkeypatch):
    monkeypatch.setattr(tracking, "catch_up", lambda *_: None)
    monkeypatch.setattr(publish_task, "page", lambda _: "")


def test_a_slower_engine_is_rolled_back_and_everybody_learns_why(promoted, later):
    config = promoted({"slower": 1.3})
    later(minutes=6)
    assert (follow_up(ledger()), status_of(ledger()).watch.result) == ([], "watching")
    later(minutes=12)
    assert (follow_up(ledger()), follow_up(ledger()), config.read_text()) == ([], [], VALUES)
    assert [entry.undoes for entry in ledger().entries()] == [None, 1]
    assert [hold.trial.label for hold in ledger().holds()] == ["tag=b"]
    reason, (told,) = ledger().verdict(1).reason, news(ledger())
    assert (told.notice.status, reason in told.notice.text) == ("broken", True)
    assert reason in reports.read(last_finished(Store(), "chat")[0])
    client = MlflowClient(settings.tracking_uri())
    assert client.get_model_version("chat", "1").tags["watch"] == "worse"
    experiment = client.get_experiment_by_name("chat").experiment_id
    (run,) = client.search_runs([experiment], "tags.watch = 'worse'")
    assert run.data.metrics["watch/ttft_after_ms"] == pytest.approx(260, rel=0.05)
    assert client.get_registered_model("chat").aliases == {}


@pytest.mark.usefixtures("_no_mlflow")
@pytest.mark.parametrize(
    ("after", "how", "result", "words"),
    [
        ({}, {"pods": 3}, "sound", "no worse"),
        ({"rate": 15, "late": 0.3}, {}, "no_verdict", "breaks ttft_p95_ms"),
        ({"failing": 0.1}, {}, "worse", "share that failed"),
        ({"failing": 1}, {}, "worse", "to 100.0%"),
        ({"late": 0.3}, {"prefix": "sglang_"}, "worse", "over ttft_p95_ms"),
        ({}, {"prefix": "own_"}, "no_verdict", "Check 'selector'"),
        (
            {"slower": 2},
            {"prefix": "own_", "keys": {"metrics": {"ttft": "own_time_to_first_token_seconds"}}},
            "worse",
            "first token",
        ),
    ],
)
def test_what_prometheus_shows_decides(promoted, later, after, how, result, words):
    config = promoted(after, **how)
    later(minutes=12)
    assert follow_up(ledger()) == []
    verdict = ledger().verdict(1)
    assert (verdict.result, words in verdict.reason) == (result, True), verdict.reason
    assert (config.read_text() == VALUES) == (result == "worse")


@pytest.mark.usefixtures("_no_mlflow")
def test_a_late_rollout_is_waited_for(promoted, later):
    config = promoted({"slower": 1.3}, late_s=900)
    later(minutes=12)
    assert (follow_up(ledger()), ledger().verdict(1)) == ([], None)
    later(minutes=28)
    assert (follow_up(ledger()), ledger().verdict(1).result) == ([], "worse")
    assert config.read_text() == VALUES


@pytest.mark.usefixtures("_no_mlflow")
def test_a_change_that_is_never_deployed_gets_no_verdict(promoted, later, monkeypatch):
    promoted({}, pods=0, late_s=900)
    monkeypatch.setattr(watch, "_ROLLOUT_LASTS", timedelta(minutes=10))
    later(minutes=14)
    assert (follow_up(ledger()), "is deployed" in ledger().verdict(1).reason) == ([], True)


@pytest.mark.usefixtures("_no_mlflow")
def test_an_outage_is_sat_out_but_not_forever(promoted, later):
    promoted({}, keys={"prometheus": f"http://127.0.0.1:{free_port()}"})
    later(hours=2)
    assert ("does not answer" in follow_up(ledger())[0], ledger().verdict(1)) == (True, None)
    later(hours=49)
    assert (follow_up(ledger()), ledger().verdict(1).result) == ([], "no_verdict")


@pytest.mark.usefixtures("_no_mlflow")
def test_a_hand_edit_is_not_lost_to_the_watch(promoted, later):
    config = promoted({"slower": 2})
    config.write_text(edited := config.read_text() + "mine: 1\n")
    later(minutes=12)
    follow_up(ledger())
    assert (config.read_text(), "NOT rolled back" in news(ledger())[0].notice.text) == (
        edited,
        True,
    )


@pytest.mark.usefixtures("_no_mlflow")
def test_a_rollback_that_is_killed_is_finished_once(promoted, later, monkeypatch):
    config = promoted({"slower": 2})
    later(minutes=12)
    monkeypatch.setattr(socket, "gethostname", lambda: "the-restarted-worker")
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "_go_back", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            follow_up(ledger())
    assert (follow_up(ledger()), config.read_text(), len(ledger().entries())) == ([], VALUES, 2)
    assert "It is rolled back" in ledger().watch_summary(1)


@pytest.mark.usefixtures("_no_mlflow")
def test_after_a_merge_the_watch_opens_the_revert(promoted, later, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_LOGIN", TOKEN)
    with Forge("gitlab", tmp_path / "forge", {PATH: VALUES}) as forge:
        git = {"url": forge.url, "forge": "gitlab", "token_env": "FORGE_LOGIN"}
        promote = {"mode": "pull_request", "git": git}
        promoted({"slower": 2}, promote=promote, then=lambda: forge.squash(forge.pulls[0]))
        later(minutes=12)
        assert (follow_up(ledger()), follow_up(ledger())) == ([], [])
        _, revert = forge.pulls
        assert "Production is worse at like load" in revert["text"]
        assert "merge_requests/2 to roll it back" in news(ledger())[-1].notice.text
        forge.squash(revert)
        assert (follow_up(ledger()), forge.read(PATH), len(ledger().holds())) == ([], VALUES, 1)
