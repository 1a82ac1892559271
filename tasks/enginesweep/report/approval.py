"""What an approver reads under Airflow's Required Actions: the case of a pull request, reworded."""

from enginesweep.host.secrets import redact
from enginesweep.report import pull_request, wording
from enginesweep.report.pull_request import Case, plain

_LONGEST_LABEL = 200


def subject(case: Case, *, was_rejected: bool) -> str:
    again = " It was rejected before." if was_rejected else ""
    label = redact(case.after.trial.label)[:_LONGEST_LABEL]
    return f"{case.plan.sweep.name}: promote {label}?{again}"


def _headline(case: Case) -> str:
    """The goal's own figure, which pools the trial with its rounds of confirmation."""
    goal, before, after = case.plan.sweep.goal, case.before, case.after
    new = wording.amount(goal.metric, after.score)
    title = f"Score in {wording.long_title(goal.metric)}"
    if before and before.score:
        return f"**{title}: from {wording.amount(goal.metric, before.score)} to {new}.**"
    if before:
        why = plain(before.why_not or "").rstrip(".")
        return f"**{title}: {new}.** What is live has no score: {why}."
    return f"**{title}: {new}.**"


def body(case: Case, report_page: str) -> str:
    """Returns Markdown. `report_page` is the address of the report in Airflow."""
    plan, sweep = case.plan, case.plan.sweep
    live = "what is deployed, which was not measured"
    if case.before:
        live = f"{plain(case.before.trial.label)} ({'champion' if plan.champion else 'baseline'})"
    revision = f" at {plain(plan.model.commit[:18])}" if plan.model.commit else ""
    links = [f"[The full report]({report_page})"]
    links += [f"[The run in MLflow]({case.link})"] if case.link else []
    facts = [
        f"- Sweep: **{plain(sweep.name)}**, run {plan.run}",
        f"- Model: {plain(plan.model.id)}{revision}",
        f"- Before: {live}",
        f"- After: {plain(case.after.trial.label)}",
        f"- Goal: {plain(sweep.goal.describe())}",
        "- Each score pools a trial with its rounds of confirmation. The tables show the trials.",
    ]
    parts = [
        f"{_headline(case)} {plain(case.reason)}",
        "\n".join(facts),
        " · ".join(links),
        *pull_request.evidence(case, "Check before you approve", rest_of_diff="in the report"),
        "Approve applies this change. After Reject, no later run applies this candidate unasked "
        "while the champion and the model stay. A newer run or a change of champion withdraws it.",
    ]
    return "\n\n".join(parts)
