"""The `promote` task, and answering a proposal later."""

import contextlib
import getpass
import logging
import re
from collections.abc import Sequence

from enginesweep.core.errors import BadInput, EnginesweepError, PromotionError
from enginesweep.core.records.decisions import FileChange, Outcome, Selection, Withdrawal
from enginesweep.core.records.run import Trial
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.steps.confirm import approval_rules
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote import (
    approval_request,
    entries,
    production_rules,
    propose,
    regression,
    reload,
    repair,
    transaction,
    watch,
)
from enginesweep.steps.publish import pull_requests
from enginesweep.steps.publish import task as publish_task
from enginesweep.steps.server_configs import diffs, engine_copies, render
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, ended_after, last_finished

log = logging.getLogger(__name__)

_MOST_OBJECTIONS = 5
_UNCONFIRMED = "The confirmation did not finish, so the champion stays."


def _apply(
    run: Run,
    trial: Trial,
    changes: Sequence[FileChange],
    endpoints: dict[int, str],
    reason: str,
    by: str | None = None,
) -> tuple[str, ...]:
    """Promotes the trial, and returns notes for the report. Call it inside `repair.exclusive`."""
    ledger = Ledger(run.store, run.sweep)
    reload.require_passwords(run.plan)
    promotion, notes = entries.prepare(run, trial, changes, endpoints, reason)
    promotion = promotion.model_copy(update={"approved_by": by})
    notes += transaction.commit(ledger, run.plan, promotion)
    engine_copies.prune(ledger, promotion.host)
    return tuple(notes)


def _noting(outcome: Outcome, *notes: str) -> Outcome:
    return outcome.model_copy(update={"notes": (*outcome.notes, *notes)})


def _done_meanwhile(run: Run) -> list[str]:
    """Returns a note for each change to production since the run began, which it never measured."""
    endpoints = {}
    with contextlib.suppress(PromotionError):
        endpoints = render.live_endpoints(run.plan)
    changes = production_rules.changes_during(run, endpoints)
    return [f"Production may not run what was measured: {change}." for change in changes]


def _act(run: Run, selection: Selection, outcome: Outcome) -> Outcome:
    champion, winner = Ledger(run.store, run.sweep).champion(), run.trial(selection.winner or 0)
    if champion and champion.run == run.id:  # An earlier try got this far.
        done = {"decision": "promoted", "diff": diffs.diff(champion.files)}
        return outcome.model_copy(update=done)
    if selection.verdict == "confirm":
        raise PromotionError(_UNCONFIRMED)
    outcome = _noting(outcome, *_done_meanwhile(run))
    if selection.verdict == "keep" and champion and champion.model == run.plan.model:
        return _noting(outcome, *_stale_configs(run))
    if winner is None or selection.verdict == "keep":
        return outcome
    changes = render.changes(run, winner)
    shown = {"diff": diffs.diff(changes), "files": render.fingerprints(changes)}
    outcome = _noting(outcome.model_copy(update=shown), *render.cautions(run, winner, changes))
    if selection.verdict == "propose" or run.plan.sweep.promote.mode != "apply":
        outcome = _noting(outcome, *approval_request.rejected_before(run, winner))
        with contextlib.suppress(PromotionError):  # A proposal needs no access to a provider.
            outcome = outcome.model_copy(update={"endpoints": render.live_endpoints(run.plan)})
        return outcome
    try:
        endpoints = render.live_endpoints(run.plan)
        outcome = outcome.model_copy(update={"endpoints": endpoints})
        if Ledger(run.store, run.sweep).head() == run.plan.ledger_head:
            why = next(production_rules.about_production(run, winner, changes, endpoints), None)
            if wait := f"It needs approval: {why}." if why else approval_rules.frozen(run.store):
                return outcome.model_copy(update={"reason": f"{outcome.reason} {wait}"})
        log.debug("Promoting %s", winner.label)
        notes = _apply(run, winner, changes, endpoints, selection.reason)
    except PromotionError as error:
        return outcome.model_copy(update={"error": str(error)})
    return _noting(outcome.model_copy(update={"decision": "promoted"}), *notes)


def _act_on_forge(run: Run, selection: Selection, outcome: Outcome) -> Outcome:
    if selection.verdict == "confirm":
        raise PromotionError(_UNCONFIRMED)
    try:
        outcome = propose.after_run(run, outcome)
    except EnginesweepError as error:
        why = f"{redact(str(error))} 'enginesweep follow {run.sweep}' and its DAG try again."
        return outcome.model_copy(update={"error": why, "forge_failed": True})
    is_current = Ledger(run.store, run.sweep).head() == run.plan.ledger_head
    if outcome.decision == "kept" and run.plan.champion and is_current:
        with contextlib.suppress(PromotionError):  # Keeping needs no forge.
            return _noting(outcome, *_stale_configs(run))
    return outcome


def _live_trial(run: Run) -> Trial | None:
    """This run's trial of the champion. Its engine may be newer than the one that was promoted."""
    incumbent = run.plan.incumbent
    if not incumbent or run.plan.holds(incumbent) or run.plan.is_new_model:
        return None
    trials = (t for t in run.all_trials() if t.candidate == incumbent and t.status == "ok")
    return next((trial for trial in trials if render.can_serve(run, trial)), None)


def _stale_configs(run: Run) -> tuple[str, ...]:
    """Returns a note for each config that does not name the champion as it was measured."""
    trial = _live_trial(run)
    return tuple(
        f"{change.path} does not hold the champion's settings and engine as they were measured. "
        f"'enginesweep promote {run.sweep}' writes them."
        for change in (render.changes(run, trial) if trial else ())
        if change.after != change.before
    )


def _passed_over(run: Run) -> list[str]:
    labels: dict[str, list[str]] = {}
    for trial in run.all_trials():
        if trial.status == "ok" and (why := render.objection(run, trial)):
            labels.setdefault(why, []).append(trial.label)
    return [f"{'; '.join(names)} cannot win. {why}." for why, names in labels.items()][
        :_MOST_OBJECTIONS
    ]


def promote(run: Run) -> Outcome:
    """Acts on the selection as the sweep's mode allows, and ends the run."""
    if outcome := run.outcome():
        return outcome
    selection = confirm_task.current(run)
    unapplied = {"keep": "kept", "confirm": "kept", "no_winner": "no_winner"}
    outcome = Outcome.model_validate(
        selection.model_dump(include={"reason", "winner", "gain"})
        | {"decision": unapplied.get(selection.verdict, "proposed"), "notes": _passed_over(run)}
    )
    ledger = Ledger(run.store, run.sweep)
    worse, remarks = regression.find(run)
    try:
        watch.look(ledger)  # A champion that is worse goes before anything replaces it.
    except EnginesweepError as error:
        log.warning("%s", error)
    try:
        if run.plan.sweep.promote.git:
            outcome = _act_on_forge(run, selection, outcome)
        else:
            with repair.exclusive(ledger, run.plan):
                outcome = _act(run, selection, outcome)
    except PromotionError as error:
        outcome = outcome.model_copy(update={"error": str(error)})
    outcome = _noting(outcome.model_copy(update={"regression": worse}), *remarks)
    with cancel.shield():
        return run.add_outcome(outcome)


def why_void(run: Run) -> str | None:
    """Says why the run has no proposal that could still be applied."""
    outcome, ledger = run.outcome(), Ledger(run.store, run.sweep)
    if outcome is None or outcome.decision != "proposed":
        return f"Run {run.id} has made no proposal."
    if (champion := ledger.champion()) and champion.run == run.id:
        return f"{champion.trial.label} is already the champion."
    if refusal := run.refusal():
        return f"The proposal was rejected by {refusal.by}. Run the sweep again."
    if newer := ended_after(run):
        return f"The proposal is void, since run {newer} is newer."
    if ledger.head() != run.plan.ledger_head:
        return "The proposal is void: the champion has changed since its run. Run the sweep again."
    return None


def _edited(outcome: Outcome, changes: Sequence[FileChange]) -> list[str]:
    now = render.fingerprints(changes)
    return [path for path, sha in now.items() if outcome.files.get(path, sha) != sha]


def withdraw_if_edited(run: Run) -> str | None:
    """Says which edit of a config has voided the proposal. Call it where the configs are.

    It stores that, since the report, MLflow and the status may be made where they are not.
    """
    outcome = run.outcome()
    trial = run.trial(outcome.winner or 0) if outcome else None
    if outcome is None or trial is None or not outcome.files:
        return None
    with contextlib.suppress(PromotionError):  # Applying it would say what is wrong.
        edited = _edited(outcome, render.changes(run, trial))
        # A promotion that is under way, or was cut off, may yet put the files back.
        if edited and not (ledger := Ledger(run.store, run.sweep)).unsettled():
            run.store.create(run.key("withdrawal.json"), Withdrawal(path=edited[0]))
            publish_task.update_reports_and_mlflow(ledger)
            return f"The proposal is void: {edited[0]} has been edited since. Run the sweep again."
    return None


def refuse(run: Run, by: str) -> None:
    run.add_refusal(by)
    publish_task.update_reports_and_mlflow(Ledger(run.store, run.sweep))


def apply_proposal(run: Run, by: str | None = None) -> Outcome:
    with repair.exclusive(Ledger(run.store, run.sweep), run.plan):
        outcome = run.outcome()
        trial = run.trial(outcome.winner or 0) if outcome else None
        if (void := why_void(run)) or outcome is None or trial is None:
            why = void or "The winner's record is damaged. Run the sweep again."
            raise PromotionError(f"Nothing to apply. {why}")
        changes, endpoints = render.changes(run, trial), render.live_endpoints(run.plan)
        edited = _edited(outcome, changes)
        edited += [] if outcome.endpoints in ({}, endpoints) else ["An endpoint"]
        if edited:
            message = f"{edited[0]} has been edited since the proposal. Run the sweep again."
            raise PromotionError(message)
        approved = f"Approved by {by}." if by else "Approved."
        evidence = re.split(" It needs approval| Promotions are frozen", outcome.reason)[0]
        return _applied(run, trial, changes, endpoints, f"{evidence} {approved}", by)


def _at_the_command_line() -> str:
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()} at the command line"
    return "a user at the command line"


def _applied(
    run: Run,
    trial: Trial,
    changes: Sequence[FileChange],
    endpoints: dict[int, str],
    reason: str,
    by: str | None = None,
) -> Outcome:
    notes = _apply(run, trial, changes, endpoints, reason, by or _at_the_command_line())
    diff = diffs.diff(changes)
    return Outcome(decision="promoted", reason=reason, winner=trial.number, diff=diff, notes=notes)


def _request_latest(run: Run, outcome: Outcome) -> Outcome:
    if outcome.decision == "proposed":
        if (void := why_void(run)) or not (trial := run.trial(outcome.winner or 0)):
            raise PromotionError(f"Nothing to propose. {void or 'Its record is damaged.'}")
        return propose.on_request(run, trial, confirm_task.current(run).reason)
    if outcome.decision == "kept" and (trial := _live_trial(run)) and _stale_configs(run):
        return propose.on_request(run, trial, f"{trial.label}, the champion, is written again.")
    raise PromotionError(f"Nothing to propose. The last run found: {outcome.reason}")


def apply_latest(store: Store, sweep: str) -> Outcome:
    """Applies the last finished run's proposal, or writes a kept champion's configs again.

    If the configs are in a repository, it opens the pull request for that.
    """
    pull_requests.follow_or_warn(Ledger(store, sweep))
    if (latest := last_finished(store, sweep)) is None:
        raise BadInput(f"'{sweep}' has no finished run. Run it first.")
    run, outcome = latest
    if run.plan.sweep.promote.git:
        return _request_latest(run, outcome)
    if outcome.decision == "proposed":
        return apply_proposal(run)
    with repair.exclusive(Ledger(store, sweep), run.plan):
        is_kept = outcome.decision == "kept" and not ended_after(run)
        if is_kept and (trial := _live_trial(run)) and _stale_configs(run):
            reason = f"{trial.label}, the champion, is written again."
            changes = render.changes(run, trial)
            return _applied(run, trial, changes, render.live_endpoints(run.plan), reason)
    raise PromotionError(f"Nothing to apply. The last run found: {outcome.reason}")
