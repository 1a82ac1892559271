"""What is live is compared with its own earlier figures, and a move for the worse is news."""

import io
import random

import pytest
from rich.console import Console

from enginesweep.core.notification import Notice
from enginesweep.report import results
from enginesweep.selection.champion_regression import movement
from enginesweep.selection.conditions import Measured
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.publish import task as publish_task
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.tracking import fields
from support.written_nights import level, night, text_of, trial


@pytest.fixture
def crowned(project):
    night(project, {"a": 100, "b": 200})
    promote_task.apply_latest(Store(), "chat")
    return project


def open_regression():
    return status_of(Ledger(Store(), "chat")).regression


def test_a_new_version_at_half_the_speed_leads_everywhere(crowned):
    run = night(crowned, {"b": 100, "a": 50}, version="2.0")
    outcome, shown = run.outcome(), results.Results(run, run.outcome(), None)
    found = results.as_json(shown)["regression"]
    assert (outcome.decision, found["metric"]) == ("kept", "usd_per_million_tokens")
    assert (found["before"], found["after"], found["change"]) == (5, 10, 1)
    assert found["changed"] == [
        {"what": "toolchain", "before": "server 1.0", "after": "server 2.0"}
    ]
    assert "from 5.00 to 10.00 (+100%)" in (text := found["text"])
    assert "the toolchain, from server 1.0 to server 2.0" in text

    results.show(shown, Console(file=(terminal := io.StringIO()), width=999))
    assert terminal.getvalue().strip().startswith(f"Regression: {text}")
    page = text_of(publish_task.page(run))
    assert page.index(text) < page.index("Kept")
    logged = fields.of_outcome(run.plan, outcome, None)
    assert logged.tags["mlflow.note.content"].startswith(f"Regression: {text}")
    assert logged.metrics["regression/after"] == 10
    notice = Notice("kept", "chat", outcome.reason, regression=outcome.regression)
    assert notice.text.startswith(f"enginesweep: chat has a REGRESSION. {text}")
    assert notice.as_json()["regression"] == found
    assert (notice.is_among(["broken"]), notice.is_among(["promoted"])) == (True, False)


def test_it_is_news_once_and_stays_open_until_the_figures_are_back(crowned):
    assert night(crowned, {"b": 196}).outcome().regression is None
    first = night(crowned, {"b": 100})
    assert "are the same, so look at the machine" in first.outcome().regression.text
    for reused in ("", "b", ""):
        assert night(crowned, {"b": 102}, reused=reused).outcome().regression is None
        assert open_regression().run == first.id
    back = night(crowned, {"b": 198}).outcome()
    assert (back.regression, open_regression()) == (None, None)
    assert "has improved" in back.notes[-1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"driver": "560"}, "the driver, from 550 to 560"),
        (
            {"workload": {"input_tokens": 64}},
            "the traffic, from input_tokens 16 to input_tokens 64",
        ),
    ],
)
def test_it_names_what_changed(crowned, change, said):
    assert night(crowned, {"b": 160}, **change).outcome().regression.text.endswith(f"{said}.")


def test_a_new_commit_of_the_model_is_named_also_for_the_baseline(project):
    (config := project.folder / "model/config.json").parent.mkdir()
    commits = []
    for rate in (200, 100):
        config.write_text(f'{{"vocab_size": {rate}}}')
        commits.append((run := night(project, {"a": rate}, model="./model")).plan.model.commit)
    (changed,), role = run.outcome().regression.changed, run.outcome().regression.role
    assert (role, changed.what) == ("baseline", "model")
    assert [changed.before.split()[-1], changed.after.split()[-1]] == commits


def test_a_champion_that_no_longer_starts_is_told_once(crowned):
    found = night(crowned, {"b": None}, version="2.0").outcome().regression
    assert (found.before, found.after, found.problem) == (5, None, "it crashed")
    assert night(crowned, {"b": None}, version="2.0").outcome().regression is None
    assert open_regression().details == found
    night(crowned, {"b": 200})
    assert open_regression() is None


def test_latency_counts_where_the_score_hides_it_and_a_level_at_its_limit_does_not(project):
    keys = {"goal": {"limits": {"ttft_mean_ms": 100}}, "workload": {"concurrency": [2, 4]}}
    run = project.write(project.space(options={"tag": ["a"]}), **keys).start()

    def moved(*nights):
        *earlier, tonight = (Measured(run.plan, {}, [trial(run, 1, "a", own)]) for own in nights)
        return movement(earlier, tonight)

    def ladder(ttft_ms):
        return [level(100), level(200, 4, ttft_mean_ms=ttft_ms)]

    assert moved(ladder(99), ladder(101)) is None
    assert moved(ladder(99), ladder(160)).after == 100
    slow = moved([level(100)], [level(100, ttft_mean_ms=300)])
    assert (slow.metric, slow.after) == ("ttft_mean_ms", 300)
    assert "the limit is 100" in slow.problem
    assert moved([level(100)], [level(100, e2e_p50_ms=900)]).metric == "e2e_p50_ms"


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_noise_is_seldom_news_and_a_loss_of_a_third_nearly_always(project, noise):
    run, chance = project.write(project.space(options={"tag": ["a"]})).start(), random.Random(1)

    def measured(rate):
        return Measured(run.plan, {}, [trial(run, 1, "a", rate * chance.lognormvariate(0, noise))])

    weeks = [[measured(100) for _ in range(5)] for _ in range(100)]
    assert sum(bool(movement(week, measured(100))) for week in weeks) <= 1
    assert sum(bool(movement(week, measured(66))) for week in weeks) >= 97
