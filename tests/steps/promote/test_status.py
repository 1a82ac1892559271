"""The figures of `status` and of the Engines page, and reports that tell the present."""

import io
import json
import re
from datetime import UTC, datetime

import pytest
from rich.console import Console

from enginesweep import tracking
from enginesweep.core.records.decisions import Settlement, WatchVerdict
from enginesweep.host.processes.ports import free_port
from enginesweep.report import engines_page, exports, history
from enginesweep.steps.compare.task import Question, compare
from enginesweep.steps.plan import check_promotion
from enginesweep.steps.promote import overview
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.publish import task as publish_task
from enginesweep.store import reports
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from support import written_nights
from support.written_nights import night, text_of

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def _without_mlflow(monkeypatch):
    monkeypatch.setattr(tracking, "catch_up", lambda *_: None)  # It has tests of its own.


def ledger():
    return Ledger(Store(), "chat")


def published(project, results, **keys):
    publish_task.publish(run := night(project, results, **keys))
    return run


def approve(run, by="dana"):
    promote_task.apply_proposal(run, by)
    publish_task.update_reports_and_mlflow(ledger())


def report(run):
    assert publish_task.current_page(run) == reports.read(run)
    return text_of(reports.read(run))


def test_status_and_the_page_have_the_gain_the_cost_and_what_is_open(project):
    approve(published(project, {"a": 100, "b": 200}), HOSTILE)
    published(project, {"b": 200}, reused="b")
    night(project, {"b": 160, "c": 400}, version="2.0")  # No summary has this one.
    shown = history.status_as_json(status := status_of(ledger()))

    assert (shown["champion"]["approved_by"], shown["champion"]["version"]) == (HOSTILE, "1.0")
    assert (shown["measured"]["version"], shown["proposal"]) == ("2.0", "tag=c")
    assert shown["regression"]["after"] == 6.25
    gain = shown["against_baseline"]
    assert (gain["baseline"], gain["gain"], gain["saving"]) == ("tag=a", 1, 0.5)
    assert gain["usd_per_month"] == pytest.approx(3.6 * 730 / 2)
    assert [shown["tuning"][key] for key in ("runs", "device_hours", "usd")] == [3, 2, 7.2]
    assert [(p["score"], p["promoted"]) for p in shown["trend"]] == [
        (5, True),
        (5, False),
        (6.25, False),
    ]

    history.show_status(status, Console(file=(out := io.StringIO()), width=999, markup=False))
    page = engines_page.page(overview.of(Store(), ["chat"]), ["idle"])
    for said in (
        f"approved by {HOSTILE}",
        "server 1.0, driver 550",
        "+100.0% on the baseline (tag=a): 5.00 against 10.00",
        "50.0% less for each token, or 1,314 USD a month",
        "7.20 USD, for 2.00 device-hours in 3 runs",
        "'enginesweep promote chat' applies tag=c",
        "from server 1.0 to server 2.0",
    ):
        assert said in out.getvalue()
        assert said in text_of(page)
    assert "<img" not in page
    assert "1 sweep, as of" in text_of(page)
    assert "Not run yet: idle" in page
    assert len(re.search('points="(.*?)"', page)[1].split()) == 3


@pytest.mark.parametrize("result", ["sound", "worse"])
def test_status_gives_the_verdict_of_the_watch_once(project, monkeypatch, result):
    monkeypatch.setattr(check_promotion, "check_watch", lambda _: [])
    watch = {"prometheus": f"http://127.0.0.1:{free_port()}", "selector": 'job="chat"'}
    approve(night(project, {"a": 100, "b": 200}, promote={"mode": "propose", "watch": watch}))
    reason = "The first token took 1.5 times as long. That was at like load."
    ledger().add_verdict(1, WatchVerdict(result=result, reason=reason))
    if result == "worse":
        roll_back(ledger(), why=reason)
        ledger().add_response(1, Settlement(state="committed", reason="It is rolled back."))
    status = status_of(ledger())
    said = {fact.name: fact.text for fact in history.facts(status)}

    assert said["Watch"].startswith(reason)
    assert not re.search("first token|like load", said["Last run"])
    assert "approved by dana" in said["Last run"]
    assert ("It was rolled back on" in said["Last run"]) == (result == "worse")
    assert reason in history.status_as_json(status)["last_run"]["since_then"]


def test_reused_figures_keep_the_date_of_their_measurement(project, monkeypatch):
    approve(night(project, {"a": 100, "b": 200}))
    monkeypatch.setattr(written_nights, "now", lambda: datetime(2020, 2, 3, tzinfo=UTC))
    night(project, {"a": 100, "b": 200}, reused="ab")
    said = {fact.name: fact.text for fact in history.facts(status_of(ledger()))}
    assert "on 2020-02-03" in said["Last measured"]
    assert "on 2020-02-03" in said["Gain"]


def test_the_gain_is_chained_where_no_run_has_both_and_follows_a_rollback(project):
    approve(night(project, {"a": 100, "b": 200}))
    approve(night(project, {"b": 100, "c": 150}, workload={"input_tokens": 64}))
    assert status_of(ledger()).against_baseline.gain == pytest.approx(2)
    roll_back(ledger())
    assert (status := status_of(ledger())).against_baseline.gain == 1
    assert "after a rollback; first approved by dana" in next(history.facts(status)).text
    assert [fact.text for fact in history.alerts(status) if "Held" in fact.name] == ["tag=c"]


def test_a_baseline_that_was_cut_short_does_not_flatter_the_champion(project):
    approve(night(project, {"a": 100, "b": 200}))
    run = night(project, {"b": 200, "a": 20})
    short = run.trial(2).model_copy(update={"cut_short": "it is far behind"})
    run.store.put(run.key("trials/0002.json"), short.model_dump_json().encode())
    assert status_of(ledger()).against_baseline.gain == 1


def test_an_older_entry_names_its_approver_in_its_reason(project):
    approve(night(project, {"a": 100, "b": 200}))
    old = ledger().champion().model_copy(update={"approved_by": None})
    reasons = [old.reason, "It wins. Approved.", "It wins. http://x/1 was merged by j.doe.", "Won."]
    names = [old.model_copy(update={"reason": reason}).approver for reason in reasons]
    assert names == ["dana", "somebody", "j.doe", None]


def test_a_status_reads_no_old_run_and_a_lost_summary_is_made_again(project, monkeypatch):
    approve(night(project, {"a": 100, "b": 200}))
    runs = [night(project, {"b": 200}) for _ in range(5)]
    assert status_of(ledger(), deadline_s=0).tuning.uncounted_runs == 5
    whole = status_of(ledger())
    Store().put("sweeps/chat/summary.json", b"{")
    overview.count_all_runs(Store(), ["chat"])

    keys, get = [], Store.get
    monkeypatch.setattr(Store, "get", lambda store, key: keys.append(key) or get(store, key))
    assert status_of(ledger(), deadline_s=0) == whole
    assert {key.split("/")[3] for key in keys if "/runs/" in key} == {runs[-1].id}
    assert len(keys) == len(set(keys))


def test_a_sweep_that_cannot_be_read_spoils_no_other(project):
    night(project, {"a": 100})
    later = night(project, {"a": 100}, name="later")
    later.store.put(later.key("outcome.json"), b'{"format_version": 99}')
    found = overview.of(Store(), ["chat", "later"])
    assert [status.sweep for status in found.sweeps] == ["chat"]
    assert re.search("later It cannot be read: .* Upgrade", text_of(engines_page.page(found)))


def test_a_report_follows_its_proposal_to_the_rollback(project, monkeypatch):
    void, rejected = (published(project, {"a": 100, "b": 200}) for _ in range(2))
    assert "Void: tag=b The proposal can no longer be applied" in report(void)
    assert "To apply it" in report(rejected)
    promote_task.refuse(rejected, "sam")
    assert "Rejected: tag=b The proposal was rejected by sam" in report(rejected)
    approve(promoted := published(project, {"a": 100, "b": 200}))
    assert re.search(r"Promoted: tag=b It went live on .{20}, approved by dana", report(promoted))
    kept = published(project, {"b": 200}, reused="b")
    assert "Kept" in report(kept)

    approve(published(project, {"b": 200, "c": 400}))
    for run in (promoted, kept):
        assert re.search("Replaced: tag=b .*It was replaced on .* by tag=c", report(run))
    roll_back(ledger())
    assert "Kept It is live again" in text_of(publish_task.current_page(kept))  # Not yet stored.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")  # It is down.
    project.cli("rollback", "chat")
    for run in (promoted, kept):
        assert "Rolled back: tag=b" in report(run)
    for run in (void, rejected, promoted, kept):
        assert not re.search(r"To apply it|Proposed|Kept|\(champion\)", report(run))
    assert "made 0 trials" in report(kept)
    assert "reused 1 trial of" in report(kept)


def test_the_chart_has_the_approved_and_the_reused_champion(project):
    published(project, {"a": 100})
    approve(published(project, {"a": 100, "b": 200}))
    published(project, {"b": 200, "a": 100}, reused="b")
    last = published(project, {"b": 190})
    roll_back(ledger())
    chart = re.search(r"score by run.*?json\">(.*?)</script>", publish_task.page(last))[1]
    traces = {trace["name"]: trace for trace in json.loads(chart)["data"]}
    assert traces["the champion"]["y"] == pytest.approx([10, 5, 5, 1000 / 190])
    assert traces["a promotion"]["y"] == [5]
    assert "approved by dana" in traces["a promotion"]["hovertext"][0]
    assert traces["then rolled back"]["y"] == pytest.approx([1000 / 190])


def test_history_and_compare_show_versions(project):
    approve(old := night(project, {"a": 100, "b": 200}))
    new = night(project, {"b": 100}, version="2.0")
    entry = history.Entry(ledger().champion(), ledger().settlement(1))
    history.show_history([entry], Console(file=(out := io.StringIO()), width=999))
    assert "server 1.0, driver 550" in out.getvalue()
    assert "Measured with command 2.0" in exports.as_markdown(compare(Question(["chat"])))
    both = compare(Question([old.id, new.id]))
    assert re.search(r"\| version \|.*\| 1\.0 \|.*\| 2\.0 \|", exports.as_markdown(both), re.S)
    rows = json.loads(b"".join(exports.as_json(both)))["rankings"][0]["rows"]
    assert sorted(row["version"] for row in rows) == ["1.0", "1.0", "2.0"]
