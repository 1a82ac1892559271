"""Keeps speculation from being judged on random tokens, whose replies are too easy to draft."""

from enginesweep.core.records.run import Plan, Trial
from enginesweep.steps import recipes


def on_random_tokens(plan: Plan, winner: Trial, live: Trial | None) -> str | None:
    """Says why the figures cannot compare the two, if either speculates on a synthetic workload."""

    def speculates(trial: Trial) -> bool:
        # The server's counters show it too where a config file of its own turns it on.
        has_drafted = any("server_draft_acceptance_rate" in m.metrics for m in trial.measurements)
        return has_drafted or bool(recipes.speculation(plan, trial.candidate))

    who = "it" if speculates(winner) else "what is live" if live and speculates(live) else None
    if not who or not (synthetic := plan.synthetic_workloads):
        return None
    return f"{who} speculates, and the random tokens of {synthetic[0]} cannot show what that gains"
