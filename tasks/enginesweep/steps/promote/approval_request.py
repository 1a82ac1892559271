"""Gathers what a person needs to decide on a run's proposal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enginesweep.core.errors import PromotionError
from enginesweep.core.records.run import Trial
from enginesweep.host.secrets import redact
from enginesweep.report import approval
from enginesweep.report.pull_request import Case
from enginesweep.selection.ranking import rank
from enginesweep.steps.reuse import history
from enginesweep.store import reports
from enginesweep.store.runs import Run
from enginesweep.tracking import links

_MOST_REJECTIONS = 3


class Question(NamedTuple):
    subject: str
    body: str


def case_for(run: Run, winner: Trial, reason: str, diff: str, cautions: Sequence[str]) -> Case:
    """Returns the case for a winner, with the scores that the run decided by."""
    live = next((t for t in run.all_trials() if t.candidate == run.plan.incumbent), None)
    repeats = [*run.earlier_repeats(), *run.repeats()]
    (after,) = rank([winner], run.plan.sweep, repeats)
    return Case(
        run.plan,
        reason,
        before=rank([live], run.plan.sweep, repeats)[0] if live else None,
        after=after,
        diff=diff,
        cautions=cautions,
        report=run.store.uri(run.key(reports.NAME)),
        link=links.of_run(run),
    )


def _rejections(run: Run, winner: Trial) -> Iterator[str]:
    for past in history.load(run):
        if past.rejection and past.rejection.candidate == winner.candidate.key:
            then = ""
            if past.plan.model != run.plan.model:
                then = ", for another model or revision"
            elif past.plan.champion != run.plan.champion:
                then = ", against another champion"
            yield f"by {past.rejection.by} in run {past.id}{then}"


def rejected_before(run: Run, winner: Trial) -> list[str]:
    """Returns a note on the last times that a person rejected this candidate, if there were any."""
    found = list(_rejections(run, winner))[:_MOST_REJECTIONS]
    return [f"{winner.label} was rejected before: {'; '.join(found)}."] if found else []


def question(run: Run, report_page: str) -> Question:
    outcome = run.outcome()
    if outcome is None or (winner := run.trial(outcome.winner or 0)) is None:
        raise PromotionError("The winner's record is damaged. Run the sweep again.")
    rejected = rejected_before(run, winner)  # Anew, since an answer may have come after the run.
    failed = [f"Promoting it has failed once: {outcome.error}"] if outcome.error else []
    worse = [f"What is live has regressed: {outcome.regression.text}"] if outcome.regression else []
    cautions = list(dict.fromkeys([*worse, *rejected, *failed, *outcome.notes]))
    case = case_for(run, winner, outcome.reason, redact(outcome.diff), cautions)
    return Question(
        approval.subject(case, was_rejected=bool(rejected)), approval.body(case, report_page)
    )
