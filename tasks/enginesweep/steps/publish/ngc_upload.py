"""Uploads a finished run's results and best engines to the NGC private registry."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput, Problem, Unavailable
from enginesweep.core.model import Output
from enginesweep.core.plural import counted
from enginesweep.core.records.base import Record
from enginesweep.core.records.run import Trial
from enginesweep.host.processes import ownership
from enginesweep.host.secrets import redact
from enginesweep.models import ngc
from enginesweep.report import results
from enginesweep.report import shortlist as picks_report
from enginesweep.selection import shortlist
from enginesweep.store import engines
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

_RECORD = "delivery.json"
_FAILURE = "delivery-failure.txt"


class Delivery(Record):
    address: str
    files: tuple[str, ...]


def artifact_of(sweep: Sweep, run_id: str) -> ngc.Artifact:
    """Returns where the sweep's output goes. Raises Problem if it has no place."""
    assert sweep.output
    if not (target := sweep.output.target):
        org, team = os.environ.get("NGC_CLI_ORG"), os.environ.get("NGC_CLI_TEAM", "")
        if not org:
            raise Problem("The output has no target. Give it one, or set NGC_CLI_ORG.", ("output",))
        target = "/".join(
            part for part in (org, team, sweep.name.lower()) if part not in ("", "no-team")
        )
    name, _, version = target.partition(":")
    return ngc.Artifact(sweep.output.artifact_type, name, version or run_id)


def cautions(sweep: Sweep) -> list[str]:
    """Returns warnings for `plan`, so that an upload that cannot work shows before the run."""
    if sweep.output is None:
        return []
    try:
        artifact = artifact_of(sweep, "")
    except Problem as problem:
        return [f"{problem} Otherwise a run will not start."]
    warnings = []
    if artifact.version and sweep.schedule:
        warnings.append(f"Only one run can upload {artifact}. Leave the version out of the target.")
    if not shutil.which("ngc"):
        warnings.append(
            "The output needs NVIDIA's 'ngc' program, which is not on this host's PATH."
        )
    return warnings


def check_before_run(sweep: Sweep, run_id: str) -> list[str]:
    """Raises Problem if the run's upload must fail. Returns a warning if NGC does not answer."""
    if sweep.output is None:
        return []
    try:
        ngc.prepare_upload(artifact_of(sweep, run_id), sweep.output)
    except Problem as problem:
        raise Problem(f"cannot be uploaded, so nothing was run. {problem}", ("output",)) from None
    except Unavailable as error:
        return [f"Not checked before the run: {error}"]
    return []


def delivered(run: Run) -> Delivery | None:
    return run.store.read(run.key(_RECORD), Delivery)


def failure(run: Run) -> str:
    """Says why a run that has an output was not delivered."""
    reason = (run.store.get(run.key(_FAILURE)) or b"The run ended before it.").decode()
    return f"The upload to NGC failed. {reason}"


def _engine_files(run: Run, trial: Trial, output: Output) -> Iterator[tuple[str, Path]]:
    prefix = f"engines/trial-{trial.number}"
    names = [file.name for file in trial.engine.files] if trial.engine else []
    wanted = [name for name in names if output.admits(f"{prefix}/{name}")]
    if trial.engine and wanted:
        if not engines.is_intact(run.store, trial.engine):
            raise BadInput(f"The engine of trial {trial.number} is no longer in the store.")
        folder = engines.folder_of(run.store, trial.engine)
        yield from ((f"{prefix}/{name}", folder / name) for name in wanted)


def _gather(run: Run, output: Output, folder: Path) -> None:
    sweep, outcome, trials = run.plan.sweep, run.outcome(), run.all_trials()
    assert outcome
    if output.admits("results.json"):
        report = results.as_json(results.Results(run, outcome, Path("the log of its task")))
        report |= {"format_version": 1, "picks": picks_report.as_json(trials, sweep)}
        (folder / "results.json").write_text(redact(json.dumps(report, indent=1)), encoding="utf-8")
    best = {
        outcome.winner,
        *(entry.trial.number for entry in shortlist.of(trials, sweep, shortlist_rank)),
    }
    for trial in (trial for trial in trials if trial.number in best):
        for name, file in _engine_files(run, trial, output):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file, folder / name)
            except OSError:
                shutil.copyfile(file, folder / name)


def deliver(run: Run) -> Delivery | None:
    """Uploads once for each run. A failure raises, and leaves the run's results as they are."""
    output = run.plan.sweep.output
    if output is None or run.outcome() is None:
        return None
    if done := delivered(run):
        return done
    try:
        done = _upload(run, output)
    except (BadInput, Unavailable) as error:
        run.store.put(run.key(_FAILURE), redact(str(error)).encode())
        raise
    return run.store.settle(run.key(_RECORD), done)


def _upload(run: Run, output: Output) -> Delivery:
    artifact = artifact_of(run.plan.sweep, run.id)
    with ownership.scratch() as folder:
        try:
            _gather(run, output, folder)
        except OSError as error:
            raise Unavailable(f"Could not gather the files for {artifact}: {error}") from None
        files = sorted(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())
        if not files:
            raise BadInput(f"The output's patterns leave nothing to upload to {artifact}.")
        ngc.upload(artifact, output, folder)
    log.info("Uploaded %s to %s", counted(len(files), "file"), artifact)
    return Delivery(address=str(artifact), files=tuple(files))
