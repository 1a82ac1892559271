"""The title and the text of a pull request: the case for a winner, or for going back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enginesweep.core.plural import counted
from enginesweep.core.records.decisions import Promotion
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Plan, Trial
from enginesweep.host.secrets import redact
from enginesweep.report import wording
from enginesweep.report.progress import figure
from enginesweep.report.traffic import sizing_lines
from enginesweep.selection.ranking import ScoredTrial
from enginesweep.selection.sizing import sizings
from enginesweep.selection.traffic import HOURS_PER_MONTH

_LATENCIES = ("ttft_p50_ms", "ttft_p95_ms", "tpot_p50_ms", "tpot_p95_ms", "e2e_p95_ms")
_RATE = "output_tokens_per_s"
_REST_OF_DIFF = "under the request's files"
_LONGEST_TITLE = 200
_LONGEST_DIFF = 20_000
_LONGEST_NOTE = 1000
_MOST_NOTES = 20


@dataclass(frozen=True)
class Case:
    """What a reviewer is shown."""

    plan: Plan
    reason: str
    before: ScoredTrial | None
    """What is live, as this run measured it."""
    after: ScoredTrial
    diff: str
    cautions: Sequence[str]
    report: str
    """Where the store has the run's report."""
    link: str | None
    """The run's page in MLflow, which has the report too."""


def _inert(text: str) -> str:
    """One line in which no forge finds a mention, a reference, or an order such as [skip ci]."""
    line = " ".join(redact(text).split())
    return re.sub(r"[@#!](?=\w)|\[(?=[^\]]*(?i:ci|skip))", "\\g<0>\u2060", line)


def plain(text: str) -> str:
    """Returns Markdown that shows the text as it is, and cannot start a line with a command."""
    marks = r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[-+#/=]"
    return re.sub(marks, r"\\\g<0>", _inert(text)[:_LONGEST_NOTE])


def title(entry: Promotion, sweep: str) -> str:
    action = "Roll back" if entry.undoes else "Promote"
    return _inert(f"{action} {entry.trial.label} for {sweep}")[:_LONGEST_TITLE]


def _diff(diff: str, rest: str = _REST_OF_DIFF) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
    cut = f"\n@@ the rest is {rest} @@" if diff[_LONGEST_DIFF:] else ""
    return f"{fence}diff\n{diff[:_LONGEST_DIFF]}{cut}\n{fence}"


def _row(name: str, before: float | None, after: float | None, limit: float | None = None) -> str:
    change = f"{after / before - 1:+.1%}" if before and after is not None else ""
    old, new = ("unknown" if value is None else figure(value) for value in (before, after))
    return f"| {name} | {old} | {new} | {change} | {'' if limit is None else f'{limit:g}'} |"


def _monthly(level: Measurement | None, traffic: Measurement) -> float | None:
    """What the tokens that `traffic` serves would cost in a month, at the level's price."""
    cost, rate = level.metrics.get(wording.COST) if level else None, traffic.metrics.get(_RATE)
    return cost * rate * 3600 * HOURS_PER_MONTH / 1e6 if cost and rate else None


def _figures(case: Case) -> Iterator[str]:
    goal = case.plan.sweep.goal
    old_levels = {level.workload: level for level in (case.before.levels if case.before else ())}
    for new in case.after.levels:
        old = old_levels.get(new.workload)
        rows = ["| | Before | After | Change | Limit |", "|---|--:|--:|--:|--:|"]
        rows.append(f"| load | {old.level if old else 'not measured'} | {new.level} | | |")
        for name in dict.fromkeys([*goal.metrics, _RATE, *_LATENCIES, "error_rate", wording.COST]):
            values = old.metrics.get(name) if old else None, new.metrics.get(name)
            if values != (None, None):
                rows.append(_row(wording.long_title(name), *values, goal.limits.get(name)))
        cost = "The cost a month is unknown. Give the space `usd_per_hour` or priced `hardware`."
        if replica := _monthly(new, new):
            traffic = old or new
            rows.append(_row("USD a month, one replica", _monthly(old, traffic), replica))
            same = _monthly(old, traffic), _monthly(new, traffic)
            rows.append(_row("USD a month, the same traffic", *same))
            cost = (
                f"The cost is for {HOURS_PER_MONTH:g} hours. The same traffic is "
                f"{figure(traffic.metrics.get(_RATE))} output tokens a second, on replicas that "
                "are kept at the load above."
            )
        yield from (f"### Workload {plain(new.workload)}", "\n".join(rows), cost)


def _replicas(case: Case) -> list[str]:
    """Says what the real traffic's peak needs. Whole replicas may save less than the price does."""
    sides = [side for side in (case.before, case.after) if side]
    lines = list(map(plain, sizing_lines(sizings(case.plan, sides, case.after.trial.number))))
    return ["### Replicas", *lines] if lines else []


def _quality(trial: Trial, is_gated: bool) -> str:
    if not is_gated:
        return "Not checked, because the sweep has `quality: false`."
    if (drift := trial.drift) is None:
        return "It passed the gate's probes, but was not compared with a reference."
    found = [
        "" if drift.kl is None else f"a KL divergence of {drift.kl:.4f}",
        "" if drift.agreement is None else f"the same next token in {drift.agreement:.1%} of cases",
        "" if drift.rouge1 is None else f"a ROUGE-1 of {drift.rouge1:.1f}",
    ]
    return f"It passed the gate. Against the reference it has {' and '.join(filter(None, found))}."


def evidence(case: Case, heading_of_cautions: str, rest_of_diff: str) -> list[str]:
    """Returns the paragraphs on the cautions, the figures, the quality and the change."""
    cautions = "\n".join(f"- {plain(note)}" for note in case.cautions[:_MOST_NOTES])
    return [
        *([f"### {heading_of_cautions}", cautions] if cautions else []),
        *_figures(case),
        *_replicas(case),
        "### Quality",
        _quality(case.after.trial, bool(case.plan.sweep.quality)),
        "### Change",
        _diff(case.diff, rest_of_diff) if case.diff else "No server config changes.",
    ]


def for_promotion(case: Case) -> str:
    plan, winner = case.plan, case.after.trial
    live = case.before.trial.label if case.before else "what is deployed, which was not measured"
    linked = f"[The run in MLflow]({case.link}) has the report as `report.html`. " * bool(case.link)
    watch = plan.sweep.promote.watch
    parts = [
        f"This replaces {plain(live)} by {plain(winner.label)}, for {plain(plan.model.id)}.",
        plain(case.reason),
        *evidence(case, "Check before you merge", _REST_OF_DIFF),
        f"{linked}The report of run {plan.run} is at {plain(case.report)}.",
        "Merge this to make it the champion, or close it to reject it. Later runs rewrite this "
        "text, and never overwrite a commit of yours."
        + (f" Production is then watched for {counted(watch.minutes, 'minute')}." if watch else ""),
    ]
    return "\n\n".join(parts)


def for_rollback(entry: Promotion, undone: Promotion, diff: str) -> str:
    return "\n\n".join(
        [
            f"This reverts {undone.pull_request}",
            plain(entry.reason),
            _diff(diff),
            "Merge this to go back, and to hold the candidate so that it cannot win again. Close "
            "it to keep what is live. Until then the sweep opens no other pull request.",
        ]
    )


def as_closed(text: str, why: str) -> str:
    return f"**Closed by enginesweep.** {plain(why)}\n\n---\n\n{text}"
