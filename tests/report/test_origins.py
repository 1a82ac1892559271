"""Where a value comes from that the sweep file does not list."""

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.base import now
from enginesweep.core.records.run import Trial
from enginesweep.report import origins, preview
from enginesweep.steps.publish.task import page


def test_plan_and_the_report_name_the_baseline_a_priority_and_a_formula(project):
    options = {"n": [1, 2], "tokens": "{8 * n}", "tag": "a"}
    space = project.space(options=options, baseline={"n": 7, "tag": "<b>"}, priority=[{"n": 9}])
    shown = project.write(space).preview()
    assert [one["origins"] for one in preview.as_json(shown)["candidates"]] == [
        {"n": "baseline", "tokens": "formula", "tag": "baseline"},
        {"n": "priority", "tokens": "formula"},
        {"tokens": "formula"},
        {"tokens": "formula"},
    ]
    assert origins.lines(shown.plan, [one.candidate for one in shown.candidates]) == [
        "In every trial: tokens follows {8 * n}.",
        "In the baseline's trial: n=7, tag=<b> come from the baseline.",
        "In n=9: n=9 comes from the space's 'priority'.",
    ]
    run = project.start()
    live = {"number": 1, "candidate": run.plan.incumbent, "label": "", "status": "failed"}
    run.add_trial(Trial(**live, started_at=now()))
    assert "n=7, tag=&lt;b&gt; come from the baseline." in page(run)


def test_the_champion_auto_and_an_earlier_run(project):
    plan = project.write(project.space(options={"n": [1, 2], "m": [3, 4]})).preview().plan

    def candidate(**options):
        return Candidate.of(0, plan.sweep.spaces[0], options)

    champion = candidate(n=5, m=3, dropped="x")
    plan = plan.model_copy(update={"champion": 1, "incumbent": champion})
    assert origins.of(plan, champion) == {"n": "champion", "dropped": "champion"}
    assert origins.of(plan, candidate(n=5, m=4)) == {"n": "champion"}
    assert origins.of(plan, candidate(n=6, m=4)) == {"n": "earlier_run"}
    assert origins.of(plan, candidate(n=1, m=4)) == {}
    plan = plan.model_copy(update={"reasons": {0: {"m": "It fits."}}})
    assert origins.of(plan, candidate(n=1, m=4)) == {"m": "auto"}
    assert origins.of(plan, champion)["m"] == "champion"
