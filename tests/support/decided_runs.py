"""Runs whose trials are written and not measured, for tests of what follows a decision."""

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Confirmation
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote import task as promote_task

VALUES = "# production\nimage: v1\nengine: {tag: a, replicas: 2}\npassword: hunter2\n"
PATH = "prod/values.yaml"


def _level(tpot_ms):
    rate = 2000 / tpot_ms
    metrics = {f"tpot_{statistic}_ms": tpot_ms for statistic in ("mean", "p50", "p95")}
    metrics |= {"ttft_mean_ms": 50, "ttft_p95_ms": 60, "error_rate": 0}
    metrics |= {"output_tokens_per_s": rate, "usd_per_million_tokens": 2 / 3600 / rate * 1e6}
    metrics |= {"requests_per_s": 0.15 * rate, "output_tokens_per_s_per_device": rate}
    unknown = dict.fromkeys(name for name, f in Measurement.model_fields.items() if f.is_required())
    known = {"workload": "w1", "concurrency": 2, "requests": 20, "duration_s": 1, "api": "text"}
    return Measurement(**unknown | known | {"metrics": metrics, "measured_by": "a test"})


def decided(project, speeds, promote, **keys):
    """Returns a run that is ready for `promote`. `speeds` has each tag's time per token."""
    server = {"kind": "file", "path": PATH, "set": {"engine.tag": "{tag}"}}
    space = project.space("--tag={tag}", options={"tag": list(speeds)}, baseline={"tag": "a"})
    run = project.write(space, promote={"servers": [server]} | promote, **keys).start()
    for number, (tag, tpot_ms) in enumerate(speeds.items(), 1):
        candidate = Candidate.of(0, run.plan.sweep.spaces[0], {"tag": tag})
        trial = {"number": number, "candidate": candidate, "label": f"tag={tag}", "status": "ok"}
        trial["settings"] = candidate.options
        run.add_trial(Trial(**trial, started_at=now(), measurements=(_level(tpot_ms),)))
    if (selection := confirm_task.select(run)).verdict == "confirm":
        run.add_confirmation(selection.winner, Confirmation(result="wins", why="it wins", gain=1))
    return run


def night(project, speeds, promote, **keys):
    return promote_task.promote(decided(project, speeds, promote, **keys))
