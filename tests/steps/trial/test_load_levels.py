"""Which load level comes next, and which options can stand for one."""

import json
import re

import pytest

from enginesweep.core.errors import BadInput
from enginesweep.core.records.measurements import Measurement
from enginesweep.steps.trial.load_levels import Progress

BY_OPTION = {"concurrency": ["max_num_seqs"]}


def batches(project, values, **keys):
    return project.space("--tag={max_num_seqs}", options={"max_num_seqs": values}, **keys)


@pytest.mark.parametrize(("full_ladder", "expected"), [(False, [1, 4]), (True, [1, 4, 8])])
def test_levels_rise_until_one_breaks_a_limit(project, full_ladder, expected):
    keys = {"goal": {"limits": {"tpot_p50_ms": 2}}, "search": {"full_ladder": full_ladder}}
    workload = {"concurrency": [8, 1, "max_num_seqs"]}
    sweep = project.write(batches(project, [4]), workload=workload, **keys).request().sweep
    figures = {"request_rate": None, "doubts": (), "metrics": {"tpot_p50_ms": 9}}
    measured = [Measurement.model_construct(workload="another", concurrency=1, **figures)]
    while level := Progress(sweep, {"max_num_seqs": 4}, measured).next_level(sweep.workloads[0]):
        figures["metrics"] = {"tpot_p50_ms": level.concurrency}
        own = {"workload": "w1", "concurrency": level.concurrency}
        measured.append(Measurement.model_construct(**own, **figures))
    assert [level.concurrency for level in measured[1:]] == expected


@pytest.mark.parametrize("value", ["auto", 0, -1, 2.5, True, "", 10**9])
@pytest.mark.parametrize(
    "place", ["options.max_num_seqs[1]", "baseline.max_num_seqs", "priority[0].max_num_seqs"]
)
def test_a_value_that_is_no_number_of_users_is_refused_at_its_line(project, value, place):
    space = {
        "o": batches(project, [4, value]),
        "b": batches(project, [4], baseline={"max_num_seqs": value}),
        "p": batches(project, [4], priority=[{"max_num_seqs": value}]),
    }[place[0]]
    where = re.escape(f"spaces[0].{place}")
    with pytest.raises(BadInput, match=rf"yaml:\d+: {where}: .* no whole number from 1 to 50,000"):
        project.write(space, workload=BY_OPTION).preview()


def test_a_champion_whose_value_is_no_number_of_users_is_not_measured(project):
    project.write(batches(project, ["auto"]), promote={"mode": "apply"}).sweep()
    project.write(batches(project, ["2"]), workload=BY_OPTION, promote={"mode": "apply"})
    run = project.sweep()
    assert "The champion cannot be measured again" in json.dumps(run.plan.warnings)
    assert (run.outcome().decision, run.trial(1).measurements[0].concurrency) == ("proposed", 2)
