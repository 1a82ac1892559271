"""What the rounds of earlier runs tell a confirmation: the noise, and where each pair stands."""

from collections.abc import Iterator, Mapping, Sequence

from enginesweep.core.digest import digest
from enginesweep.core.records.decisions import RoundsSoFar
from enginesweep.core.records.reuse import PastRun
from enginesweep.core.records.run import UNKNOWN_VERSION, Trial
from enginesweep.selection import earlier_rounds, noise
from enginesweep.selection.ranking import gain, rank, score_trial
from enginesweep.selection.verdict import Evidence
from enginesweep.steps.reuse import history, second_look, validity
from enginesweep.store.runs import Run


def device_of(trial: Trial) -> object:
    """Returns a value that is equal for the same kind of device, on any host."""
    return trial.device and trial.device.model_dump(mode="json", exclude={"host"})


def pair_key(run: Run, prompts: Mapping[str, str | None], challenger: Trial, live: Trial) -> str:
    """Returns a digest of all that a pair's rounds depend on, so that any change voids them."""
    plan, sweep = run.plan, run.plan.sweep
    sides = [
        (
            trial.candidate.key,
            trial.model_dump(mode="json", include={"toolchain", "footprint", "settings"}),
            trial.engine and trial.engine.digests,
            device_of(trial),
            plan.hardware[trial.candidate.space].model_dump(mode="json"),
        )
        for trial in (challenger, live)
    ]
    model, tokenizer = plan.model, plan.model.tokenizer
    return digest(
        sides,
        (model.id, model.commit, tokenizer and tokenizer.commit),
        sweep.model_dump(mode="json", include={"inputs", "workloads", "goal"}),
        prompts,
        sweep.promote.min_gain,
        plan.ledger_head,
    )


def stamped(
    run: Run, so_far: RoundsSoFar, before: RoundsSoFar | None, challenger: Trial, live: Trial
) -> RoundsSoFar:
    """Returns the rounds with what a later run needs to find them and to judge them."""
    return so_far.model_copy(
        update={
            "pair": pair_key(run, history.prompts_of(run), challenger, live),
            "trials_started_at": (challenger.started_at, live.started_at),
            "max_rounds": run.plan.sweep.promote.max_rounds,
            "since": (before or so_far).since,
        }
    )


def standings(run: Run, evidence: Evidence) -> dict[int, RoundsSoFar]:
    """Returns the rounds that still hold against what is live, by the challenger's number."""
    plan, sweep = run.plan, run.plan.sweep
    scored_trials = rank(evidence.trials, sweep, evidence.earlier_repeats)
    live = evidence.live(scored_trials)
    if not (live and live.score and sweep.search.reuse and plan.model.commit):
        return {}
    stored = {so_far.pair: so_far for past in history.load(run) for so_far in past.pairs}
    prompts, found = history.prompts_of(run), {}
    for scored in scored_trials if stored else ():
        pair = scored.trial, live.trial
        so_far = stored.get(pair_key(run, prompts, *pair))
        if not (so_far and scored.score) or _may_have_changed_unseen(so_far, pair):
            continue
        ours, theirs = (trial.started_at not in so_far.trials_started_at for trial in pair)
        is_anew = ours or sweep.promote.max_rounds > so_far.max_rounds
        if is_anew or theirs:
            score = (not ours and _score_in_rounds(evidence, scored.trial)) or scored.score
            lead, min_gain = gain(score, live.score, sweep.goal), sweep.promote.min_gain
            so_far = earlier_rounds.after_a_change(so_far, lead, min_gain, may_reopen=is_anew)
        if so_far:
            found[scored.trial.number] = so_far
    return found


def _score_in_rounds(evidence: Evidence, trial: Trial) -> float | None:
    """Returns the score of its earlier rounds alone. Its trial's luck would pass for a change."""
    own = [again for again in evidence.earlier_repeats if again.number == trial.number]
    return rank(own[:1], evidence.plan.sweep, own[1:])[0].score if own else None


def _may_have_changed_unseen(so_far: RoundsSoFar, pair: Sequence[Trial]) -> bool:
    lacks_version = any(t.toolchain and t.toolchain.version == UNKNOWN_VERSION for t in pair)
    age = second_look.days_since(so_far.since)
    return lacks_version and age > validity.MAX_DAYS_WITHOUT_VERSION


def noise_for(run: Run, challenger: Trial) -> noise.Noise:
    """Returns the noise of the newest rounds on its kind of device, under the same workloads."""
    sweep = run.plan.sweep
    terms = sweep.workloads, sweep.goal.metric

    def groups(past: PastRun) -> Iterator[list[float | None]]:
        scores: dict[str, list[float | None]] = {}
        for again in past.repeats:
            if device_of(again) == device_of(challenger):
                score = score_trial(again, past.plan.sweep).score
                scores.setdefault(again.candidate.key, []).append(score)
        yield from scores.values()

    return noise.recent(
        scores
        for past in history.load(run)
        if (past.plan.sweep.workloads, past.plan.sweep.goal.metric) == terms
        for scores in groups(past)
    )
