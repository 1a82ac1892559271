"""A sweep's runs, trials and champions in its MLflow experiment and registered model."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import takewhile

from enginesweep.backends import shortlist_rank
from enginesweep.core.records.decisions import Outcome, Promotion
from enginesweep.core.records.run import Trial
from enginesweep.core.records.summary import Published
from enginesweep.selection import shortlist
from enginesweep.selection.ranking import rank
from enginesweep.store import digests, reports, standing
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, run_ids
from enginesweep.store.snapshot import Snapshot
from enginesweep.tracking import fields, links, service
from enginesweep.tracking.experiment import Experiment

ALIAS = "champion"
_ABANDONED = "-abandoned"
_RUNS_UNTIL_ABANDONED = 7
_MOST_REUSED = 100
"""An old sweep reuses thousands of results, and would copy them all every night."""


def open_experiment(store: Store, sweep: str) -> Experiment:
    return Experiment.open(store, sweep, links.notes_of(sweep))


def _parent(experiment: Experiment, run: Run) -> str:
    parent = experiment.run_id(run.id, fields.run_name(run.plan), run.plan.created_at)
    if not experiment.is_done(f"{run.id}/plan") and not experiment.is_deleted(parent):
        experiment.log(parent, fields.of_plan(run.plan), run.plan.created_at)
        experiment.client.log_text(parent, run.plan.model_dump_json(indent=1), "plan.json")
        experiment.note_done(f"{run.id}/plan", parent)
    return parent


def log_trials(experiment: Experiment, run: Run, trials: Iterable[Trial]) -> str:
    """Logs the run's parent and those of the trials that MLflow lacks. Returns the parent's id."""
    client, parent = experiment.client, _parent(experiment, run)
    for trial in trials:
        if experiment.is_done(record := f"{run.id}/{trial.number}"):
            continue
        child = experiment.run_id(record, trial.label, trial.started_at, parent)
        if not experiment.is_deleted(child):
            experiment.log(child, fields.of_trial(run.plan, trial), trial.created_at)
            client.log_text(child, trial.model_dump_json(indent=1), "trial.json")
            if trial.engine:
                manifest = trial.engine.model_dump_json(indent=1)
                client.log_text(child, manifest, "engine/manifest.json")
            if (folder := run.artifact_folder(trial.number)).is_dir():
                client.log_artifacts(child, str(folder))
        experiment.finish(record, child, _status(trial), trial.created_at)
    return parent


def _status(trial: Trial) -> str:
    return "FINISHED" if trial.status in ("ok", "built") else "FAILED"


def _log_reused(experiment: Experiment, run: Run, parent: str) -> None:
    """Gives the run a child for each earlier result that it ranks, the best first.

    Its artifacts stay with the trial that measured it, to which its description leads.
    """
    plan, origins = run.plan, {old.trial.number: old for old in run.reused()}
    ranked = [s.trial for s in rank([old.trial for old in origins.values()], plan.sweep)]
    live = [trial for trial in ranked[_MOST_REUSED:] if trial.candidate == plan.incumbent]
    for trial in (*ranked[:_MOST_REUSED], *live):
        if experiment.is_done(record := f"{run.id}/{trial.number}"):
            continue
        child = experiment.run_id(record, trial.label, plan.created_at, parent)
        if not experiment.is_deleted(child):
            old = origins[trial.number]
            address = links.of_run(Run(run.store, run.sweep, old.run), old.number)
            experiment.log(child, fields.of_reused(plan, old, address), plan.created_at)
        experiment.finish(record, child, _status(trial), plan.created_at)


def log_stopped(experiment: Experiment, run: Run) -> None:
    """Ends a stopped run in MLflow, as KILLED unless it has an outcome.

    No note marks a killed run as done, so that it gets its outcome if it is resumed.
    """
    if run.outcome():
        catch_up(experiment, run.id)
    elif experiment.open_since(parent := log_trials(experiment, run, run.trials())):
        experiment.client.set_terminated(parent, "KILLED")


def _child(experiment: Experiment, run: Run, trial: Trial) -> tuple[str, dict[str, object]]:
    """A logged trial's id, and where it was measured: a reused one is in an earlier run."""
    origins = ((old.run, old.number) for old in run.reused() if old.trial.number == trial.number)
    measured_in, number = next(origins, (run.id, trial.number))
    child = experiment.run_id(f"{measured_in}/{number}", trial.label, trial.started_at)
    return child, {"run": measured_in, "trial": number}


def _log_outcome(experiment: Experiment, run: Run, parent: str, outcome: Outcome) -> None:
    winner = run.trial(outcome.winner) if outcome.winner else None
    values = fields.of_outcome(run.plan, outcome, winner, run.stops())
    values.metrics |= {"trials": len(run.trial_numbers()), "reused_trials": len(run.reused())}
    chosen = shortlist.of(run.all_trials(), run.plan.sweep, shortlist_rank)
    values.tags |= fields.of_picks(chosen).tags
    experiment.log(parent, values, outcome.created_at)
    for trial in {entry.trial.number: entry.trial for entry in chosen}.values():
        workloads = ", ".join(c.workload for c in chosen if c.trial.number == trial.number)
        if not experiment.is_deleted(child := _child(experiment, run, trial)[0]):
            experiment.log(child, fields.Fields(tags={"pick": workloads}), outcome.created_at)
    experiment.client.log_text(parent, outcome.model_dump_json(indent=1), "outcome.json")
    for repeat, again in enumerate(run.repeats(), 1):
        text = again.model_dump_json(indent=1)
        experiment.client.log_text(parent, text, f"confirmation/{repeat:02}.json")


def _log_report(experiment: Experiment, run: Run) -> None:
    """Logs the run's report once.

    It has a note of its own, since `promote` may bring MLflow up to date before it is written.
    """
    if experiment.is_done(f"{run.id}/report") or not (page := reports.read(run)):
        return
    if not experiment.is_deleted(parent := _parent(experiment, run)):
        experiment.client.log_text(parent, page, reports.NAME)
    experiment.note_done(f"{run.id}/report", parent)


def catch_up(experiment: Experiment, ending: str | None = None) -> None:
    """Logs what the notes lack. One listing of them tells which runs need not even be read."""
    store, ids = experiment.store, run_ids(experiment.store, experiment.name)
    notes = store.names(f"{experiment.prefix}/done")
    noted = {name.removesuffix(".json") for name in notes if name.endswith(".json")}
    is_open = [not noted & {name, f"{name}{_ABANDONED}"} for name in ids]
    for index, name in enumerate(ids):
        later = len(ids) - index - 1
        # A report is written after its outcome, so the last run to be logged may lack it.
        is_due = name == ending or not later or any(is_open[index : index + 2])
        if is_due and (run := Run(store, experiment.name, name)).exists():
            _log_report(experiment, run)
            if name not in noted:
                _log_run(experiment, run, later)
    if Ledger(store, experiment.name).why_unknown():
        return  # MLflow may be the last to know.
    _log_standings(experiment)
    if service.uses_registry():
        _register_champions(experiment)
    else:
        _tag_champion(experiment)
    _log_follow_ups(experiment)


def _log_standings(experiment: Experiment) -> None:
    """Tells each run what has become of its decision, and logs the reports that say so too."""
    store, key = experiment.store, f"{experiment.prefix}/standings.json"
    ledger, reported = (
        Ledger(Snapshot(store), experiment.name),
        reports.told(store, experiment.name),
    )
    told, head = digests.read(store, key, Published), ledger.head()
    stamps, is_whole = dict(told.stamps), True
    for run, outcome, now in standing.untold(ledger, told):
        page = reports.read(Run(store, run.sweep, run.id))  # Too large for the snapshot to keep.
        if not experiment.is_deleted(parent := _parent(experiment, run)):
            experiment.log(parent, fields.of_standing(outcome, now), outcome.created_at)
            if page:
                experiment.client.log_text(parent, page, reports.NAME)
        if page is None or reported.stamps.get(run.id, "") == now.stamp:
            stamps[run.id] = now.stamp
        else:  # Its report has yet to be written again.
            is_whole = False
    head = head if is_whole else told.ledger_head
    if (head, stamps) != (told.ledger_head, told.stamps):
        digests.write(store, key, Published(ledger_head=head, stamps=stamps))


def _log_follow_ups(experiment: Experiment) -> None:
    """Logs the merges and the verdicts of watches, which come after their runs have ended."""
    client, ledger = experiment.client, Ledger(experiment.store, experiment.name)
    for entry in ledger.recent_promotions():
        is_watched = entry.plan and entry.plan.sweep.promote.watch
        verdict = ledger.verdict(entry.number) if is_watched else None
        if not (entry.pull_request or verdict):
            continue
        stage = ledger.watch_stage(entry.number)
        run = Run(experiment.store, experiment.name, entry.run)
        if not experiment.is_done(stage) and run.exists():
            values = fields.Fields(tags={"pull_request": entry.pull_request})
            if verdict:
                said = ledger.watch_summary(entry.number)
                values.tags |= {"watch": verdict.result, "watch_reason": said}
                values.metrics |= {f"watch/{name}": x for name, x in verdict.figures.items()}
            if not experiment.is_deleted(parent := _parent(experiment, run)):
                experiment.log(parent, values, (verdict or entry).created_at)
            if service.uses_registry():
                version = _version_of(experiment, entry)
                with _unless_deleted():
                    for name, value in fields.texts(values.tags).items():
                        client.set_model_version_tag(experiment.name, version, name, value)
            experiment.note_done(stage, parent)
        if not ledger.is_published(entry.number):
            ledger.note_published(entry.number, stage)


def _log_run(experiment: Experiment, run: Run, later_runs: int) -> None:
    parent = log_trials(experiment, run, run.trials())
    if outcome := run.outcome():
        if not experiment.is_deleted(parent):
            _log_reused(experiment, run, parent)
            _log_outcome(experiment, run, parent, outcome)
        status = "FAILED" if outcome.failed else "FINISHED"
        experiment.finish(run.id, parent, status, outcome.created_at)
    # The command line resumes only the latest run. A scheduler's can overlap, and be resumed.
    elif later_runs > (0 if run.plan.origin == "command_line" else _RUNS_UNTIL_ABANDONED):
        ended = max(record.created_at for record in (run.plan, *run.trials()))
        experiment.finish(f"{run.id}{_ABANDONED}", parent, "KILLED", ended)


def _tag_champion(experiment: Experiment) -> None:
    """Names the champion's trial in a tag of the experiment, for an MLflow without a registry."""
    ledger = Ledger(experiment.store, experiment.name)
    if head := ledger.head():
        run_id = "none"
        if champion := ledger.champion():
            run = Run(experiment.store, experiment.name, champion.run)
            run_id, _ = _child(experiment, run, champion.trial)
        experiment.client.set_experiment_tag(experiment.id, "enginesweep.champion", run_id)
    ledger.note_mirrored(head)


def _version_of(experiment: Experiment, entry: Promotion) -> str:
    return experiment.linked(f"versions/{entry.number}", partial(_version, experiment, entry))


def _register_champions(experiment: Experiment) -> None:
    """Registers each new promotion as a version, and points the alias at the champion.

    Aliases have no compare-and-set, so the alias is only ever a copy of the ledger.
    """
    client, ledger = experiment.client, Ledger(experiment.store, experiment.name)
    head = ledger.head()
    last = max(experiment.store.numbers(f"{experiment.prefix}/versions"), default=0)
    for entry in reversed(list(takewhile(lambda e: e.number > last, ledger.committed()))):
        if not entry.undoes:
            _version_of(experiment, entry)
    if champion := ledger.champion():
        version = _version_of(experiment, champion)
        if not _is_version_of(experiment, version, champion):
            version = _version(experiment, champion)
        client.set_registered_model_alias(experiment.name, ALIAS, version)
    elif head:
        with _unless_deleted():
            client.delete_registered_model_alias(experiment.name, ALIAS)
    ledger.note_mirrored(head)


@contextlib.contextmanager
def _unless_deleted() -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def _is_version_of(experiment: Experiment, version: str, promotion: Promotion) -> bool:
    """Tells whether the model version still exists and is this promotion's.

    A user may have deleted it. If that was with its model, another may now have its number.
    """
    with _unless_deleted():
        tags = experiment.client.get_model_version(experiment.name, version).tags
        return bool(tags.get("ledger_entry") == str(promotion.number))
    return False


def _version(experiment: Experiment, promotion: Promotion) -> str:
    """Returns the promotion's model version, which is created if MLflow lacks it."""
    from mlflow.exceptions import MlflowException

    client, name, trial = experiment.client, experiment.name, promotion.trial
    run = Run(experiment.store, name, promotion.run)
    run_id, origin = _child(experiment, run, trial)
    with contextlib.suppress(MlflowException):  # It exists, or the next call says why not.
        client.create_registered_model(name, description=f"The champions of the sweep {name}.")
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if version.tags.get("ledger_entry") == str(promotion.number):
            return str(version.version)
    own = origin | {"ledger_entry": promotion.number}
    tags = fields.texts(fields.of_trial(promotion.plan or run.plan, trial).params | own)
    # The engine stays in the store. The trial's artifacts hold its manifest.
    source = client.get_run(run_id).info.artifact_uri
    created = client.create_model_version(name, source, run_id, tags, description=promotion.reason)
    return str(created.version)
