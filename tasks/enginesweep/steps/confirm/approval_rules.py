"""Why a promotion that the figures call for must wait for a person."""

from collections import ChainMap

from enginesweep.backends import BACKENDS
from enginesweep.core.fields import as_text
from enginesweep.core.option_roles import PRECISIONS, usual_role
from enginesweep.core.plural import counted
from enginesweep.core.records.run import Plan, Trial
from enginesweep.selection import drawbacks
from enginesweep.selection.verdict import Evidence, same_workers
from enginesweep.steps.confirm import speculation
from enginesweep.steps.reuse import history
from enginesweep.store.ledger import freeze_of
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run


def about_figures(evidence: Evidence, winner: Trial) -> str | None:
    """Says why the figures alone cannot justify the change, if they cannot."""
    plan, trials = evidence.plan, evidence.trials
    rounds = [again for again in evidence.repeats if again.number == winner.number]
    gated = rounds[0] if rounds and evidence.needs_the_gate(winner) else winner
    quality, drift = plan.sweep.quality, gated.drift
    lone_rouge = drift and drift.rouge1 is not None and drift.reference_rouge1 is None
    if quality and (drift is None or (lone_rouge and quality.min_rouge1 is None)):
        return "its output could not be compared with the reference's"
    if plan.sweep.promote.approve_new_model and plan.is_new_model:
        return "what is live serves another model or revision"
    # A candidate that crashes is a result. One that never got its chance is not.
    own = [trial for trial in trials if trial.number not in evidence.reused]
    tried = sum(not trial.failure or trial.failure.kind != "unavailable" for trial in own)
    due = sum(plan.slots.values()) if evidence.trials_due is None else evidence.trials_due
    if 2 * tried < due:
        return f"only {tried} of {counted(due, 'trial')} could be tried"
    live = next((t for t in trials if t.candidate == plan.incumbent), None)
    theirs = [t for t in (*trials, *evidence.repeats) if live and t.number == live.number]
    measured = [trial for trial in theirs if trial.status == "ok"]
    if concern := drawbacks.concern([winner, *rounds], measured, plan.sweep):
        return concern
    if unjudged := speculation.on_random_tokens(plan, winner, live):
        return unjudged
    if live is None:
        return None
    if unfair := _unfair(evidence, winner, live):
        return unfair
    if plan.sweep.promote.approve_new_runtime and _runtime(winner) != _runtime(live):
        return f"it runs on {_runtime(winner)}, and what is live on {_runtime(live)}"
    change = _new_precision(plan, winner, live)
    if plan.sweep.promote.approve_new_quantization and change:
        return f"its quantization is new ({change})"
    return None


def _unfair(evidence: Evidence, winner: Trial, live: Trial) -> str | None:
    """Why beating this trial does not show that the winner beats what is deployed."""
    plan, champion = evidence.plan, evidence.champion
    if not same_workers(plan, winner, live):
        return "it runs on other hardware than what is live"
    if (ours := _measured_by(winner)) != (theirs := _measured_by(live)):
        return f"it was measured by {ours}, and what is live by {theirs}"
    promoted_with = champion.trial.toolchain if champion else None
    if promoted_with and live.toolchain and promoted_with.version != live.toolchain.version:
        return "the champion's toolchain is gone, and it was measured with the new one"
    if champion and winner.number != live.number:
        then = champion.space_key, champion.trial.footprint.get("server")
        if then != (plan.sweep.spaces[live.candidate.space].key, live.footprint.get("server")):
            return (
                "the champion's space, or a file or program that it runs, has changed since its "
                "promotion, so it was not measured as it is deployed"
            )
    measured = [live, *(again for again in evidence.repeats if again.number == live.number)]
    if any(level.client_limited for trial in measured for level in trial.measurements):
        return "what is live was too fast for the load generator at some level"
    return None


def _measured_by(trial: Trial) -> str:
    return " and ".join(sorted({level.measured_by for level in trial.measurements}))


def _runtime(trial: Trial) -> str:
    toolchain = trial.toolchain
    return f"{toolchain.name} {toolchain.version}".strip() if toolchain else trial.candidate.backend


def _new_precision(plan: Plan, winner: Trial, live: Trial) -> str:
    spaces = [plan.sweep.spaces[trial.candidate.space] for trial in (live, winner)]
    roles = ChainMap(*(dict(BACKENDS[space.backend].roles(space)) for space in spaces))
    old, new = (
        BACKENDS[space.backend].fixed_settings(space) | trial.candidate.options | trial.settings
        for space, trial in zip(spaces, (live, winner), strict=True)
    )
    return ", ".join(
        f"{name}: {as_text(old.get(name))} to {as_text(new.get(name))}"
        for name in old | new
        if (roles.get(name) or usual_role(name)) in PRECISIONS and old.get(name) != new.get(name)
    )


def frozen(store: Store) -> str | None:
    """Says why all promotions are frozen, if they are. Not even an approval gets past this."""
    if (freeze := freeze_of(store)) is None:
        return None
    why = f" ({freeze.reason})" if freeze.reason else ""
    return f"Promotions are frozen{why}, until 'enginesweep unfreeze'."


def rejection(run: Run, winner: Trial) -> str | None:
    """Says who rejected this candidate, if the champion and the model are still the same."""
    for past in history.load(run):
        is_same = (past.plan.champion, past.plan.model) == (run.plan.champion, run.plan.model)
        if is_same and past.rejection and past.rejection.candidate == winner.candidate.key:
            return f"{past.rejection.by} rejected it in run {past.id}"
    return None
