"""Nights whose trials are written and not measured, with the versions that a test wants."""

import re
from datetime import timedelta
from html import unescape

from enginesweep.core.config.space import Candidate
from enginesweep.core.hardware import Device
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Confirmation
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.reuse import Inheritance, Reused
from enginesweep.core.records.run import Failure, Toolchain, Trial
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote import task as promote_task

USD_PER_HOUR = 3.6
"""At which a million tokens cost 1000 over the tokens a second."""


def text_of(page):
    without_code = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(unescape(re.sub("<[^>]+>", " ", without_code)).split())


def level(rate, users=2, **metrics):
    own = {"output_tokens_per_s": rate, "output_tokens_per_s_per_device": rate, "error_rate": 0}
    own |= {"usd_per_million_tokens": 1000 / rate, "tpot_p50_ms": 1000 * users / rate}
    own |= {"ttft_mean_ms": 50, "e2e_p50_ms": 8000 * users / rate}
    unknown = dict.fromkeys(name for name, f in Measurement.model_fields.items() if f.is_required())
    known = {"workload": "w1", "concurrency": users, "requests": 20, "duration_s": 1, "api": "text"}
    return Measurement(**unknown | known | {"metrics": own | metrics, "measured_by": "a test"})


def trial(run, number, tag, result, version="1.0", driver="550"):
    """Half an hour long. `result` is tokens a second, a list of levels, or None for a crash."""
    candidate, ended = Candidate.of(0, run.plan.sweep.spaces[0], {"tag": tag}), now()
    own = {"number": number, "candidate": candidate, "label": f"tag={tag}"}
    own |= {"started_at": ended - timedelta(minutes=30), "created_at": ended}
    own |= {"settings": candidate.options, "toolchain": Toolchain(name="server", version=version)}
    own["device"] = Device(
        host="a", family="cpu", name="cpu", architecture="x86_64", count=1, driver=driver
    )
    if result is None:
        failure = Failure(kind="crashed", stage="start")
        return Trial(**own, status="failed", reason="it crashed", failure=failure)
    return Trial(
        **own, status="ok", measurements=result if isinstance(result, list) else [level(result)]
    )


def night(project, results, *, version="1.0", driver="550", reused=(), mode="propose", **keys):
    """Returns a finished run of a sweep whose baseline is tag=a. Its leader wins its rounds."""
    options = {"options": {"tag": list("abc")}, "baseline": {"tag": "a"}}
    space = project.space("--tag={tag}", **options, usd_per_hour=USD_PER_HOUR)
    keys = {"goal": {"objective": "cost"}, "promote": {"mode": mode}} | keys
    run = project.write(space, **keys).start()
    trials = [trial(run, n, *pair, version, driver) for n, pair in enumerate(results.items(), 1)]
    old = [Reused(trial=t, run="earlier", number=1) for t in trials if t.label[-1] in reused]
    run.add_inheritance(0, Inheritance(reused=old))
    for own in (t for t in trials if t.label[-1] not in reused):
        run.add_trial(own)
    if (selection := confirm_task.select(run)).verdict == "confirm":
        run.add_confirmation(selection.winner, Confirmation(result="wins", why="it wins", gain=1))
    promote_task.promote(run)
    return run
