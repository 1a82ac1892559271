"""What a sweep's earlier runs found, read at a cost that does not grow with their number.

Each run replaces `sweeps/<name>/history.json` before its first trial, with what that file had and
what the newest runs have added. So a run reads that file and a few runs, however old the sweep is.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

from enginesweep.core.records.decisions import RoundsSoFar
from enginesweep.core.records.reuse import History, PastRun, Rejection
from enginesweep.core.records.run import Trial
from enginesweep.store.runs import Run, run_ids

RECENT_RUNS = 8
"""So many runs are read from their own records, since a trial or an answer may have come late."""
MAX_TRIALS = 5000
TRIALS_A_CANDIDATE = 5
_ROUNDS_A_CANDIDATE = 20
_MAX_REJECTIONS = 20
_MAX_PAIRS = 200


def _key(run: Run) -> str:
    return f"sweeps/{run.sweep}/history.json"


def prompts_of(run: Run) -> dict[str, str | None]:
    """Returns the digest of each workload's own requests."""
    names = (
        str(workload.name) for workload in run.plan.sweep.workloads if workload.has_own_requests
    )
    return {name: run.prompts_digest(name) for name in names}


def _rejection(run: Run) -> Rejection | None:
    if not (refusal := run.refusal()):
        return None
    refused = (outcome := run.outcome()) and run.trial(outcome.winner or 0)
    return Rejection(by=refusal.by, candidate=refused.candidate.key) if refused else None


def _read(run: Run, known: PastRun | None) -> PastRun | None:
    if not run.exists():
        return known
    trials = run.trials()
    worked = {(t.candidate.space, t.status) for t in trials if t.status in ("ok", "built")}
    return PastRun(
        id=run.id,
        plan=run.plan,
        prompts=known.prompts if known else prompts_of(run),
        trials=tuple(trials),
        worked=tuple(sorted(worked)),
        repeats=tuple(run.repeats()),
        rejection=_rejection(run) or (known.rejection if known else None),
        pairs=tuple(ruling.so_far for ruling in run.confirmations().values() if ruling.so_far),
    )


def _newest_pairs(runs: Sequence[PastRun]) -> dict[str, list[RoundsSoFar]]:
    """Each pair's newest record, which has all its rounds, by the id of its run."""
    seen, found = set[str](), dict[str, list[RoundsSoFar]]()
    for past in runs:
        for so_far in past.pairs:
            if so_far.pair not in seen and len(seen) < _MAX_PAIRS:
                seen.add(so_far.pair)
                found.setdefault(past.id, []).append(so_far)
        if not past.plan.sweep.search.reuse:  # Something had changed that no record shows.
            break
    return found


def _trimmed(runs: Sequence[PastRun]) -> list[PastRun]:
    """Keeps each candidate's newest trials and rounds under each model and set of workloads."""
    trials, rounds, kept = Counter[object](), Counter[object](), list[PastRun]()
    room, rejections, pairs = MAX_TRIALS, 0, _newest_pairs(runs)

    def newest(
        past: PastRun, found: Sequence[Trial], seen: Counter[object], most: int
    ) -> list[Trial]:
        plan = past.plan
        terms = plan.model.id, plan.model.commit, repr((plan.sweep.workloads, past.prompts))
        wanted = []
        for trial in reversed(found):
            if not trial.failure or trial.failure.kind != "unavailable":
                seen[terms, trial.candidate.key] += 1
                if seen[terms, trial.candidate.key] <= most:
                    wanted.append(trial)
        return wanted

    for past in runs:
        own = newest(past, past.trials, trials, TRIALS_A_CANDIDATE)[:room]
        repeats = newest(past, past.repeats, rounds, _ROUNDS_A_CANDIDATE) if room else []
        room, rejections = room - len(own), rejections + (past.rejection is not None)
        if own or repeats or past.id in pairs or (past.rejection and rejections <= _MAX_REJECTIONS):
            update = {"trials": tuple(reversed(own)), "repeats": tuple(reversed(repeats))}
            kept.append(past.model_copy(update=update | {"pairs": tuple(pairs.get(past.id, ()))}))
    return kept


def load(run: Run) -> list[PastRun]:
    """Returns the sweep's other runs that hold a result, newest first."""
    ids = [name for name in reversed(run_ids(run.store, run.sweep)) if name != run.id]
    stored = run.store.read(_key(run), History)
    known = {past.id: past for past in stored.runs} if stored else {}
    to_read = {*ids[:RECENT_RUNS], stored and stored.written_by}
    if stored is None:  # The results that were last reused say where they came from.
        recent = (Run(run.store, run.sweep, name).inheritances() for name in ids[:RECENT_RUNS])
        to_read |= {old.run for part in itertools.chain(*recent) for old in part.reused}
    found = (
        _read(Run(run.store, run.sweep, name), known.get(name))
        if name in to_read
        else known.get(name)
        for name in ids
    )
    return _trimmed([past for past in found if past])


def update(run: Run) -> list[PastRun]:
    """Returns what `load` does, and stores it for the next run."""
    history = History(written_by=run.id, runs=tuple(load(run)))
    run.store.put(_key(run), history.model_dump_json().encode())
    return list(history.runs)
