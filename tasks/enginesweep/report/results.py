"""The output of `enginesweep run`."""

import functools
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from enginesweep.core.config.space import Candidate
from enginesweep.core.plural import counted
from enginesweep.core.records.decisions import Outcome
from enginesweep.core.records.run import Plan, Trial
from enginesweep.host import settings
from enginesweep.host.secrets import redact
from enginesweep.report import origins, spending, traffic, wording
from enginesweep.report import shortlist as shortlist_report
from enginesweep.report.progress import figure
from enginesweep.selection import bottlenecks, sizing
from enginesweep.selection.ranking import ScoredTrial, rank, score_trial
from enginesweep.servers import KINDS, targets
from enginesweep.store import reports
from enginesweep.store.runs import Run

_HEADINGS = {
    "output_tokens_per_s": "tokens/s",
    "output_tokens_per_s_per_device": "tokens/s\n/device",
    "usd_per_million_tokens": "USD/M\ntokens",
    "requests_per_s": "requests/s",
    "error_rate": "error\nrate",
}
_ROWS_IN_SIGHT = 8
"""A longer table pushes what stands above it off the screen."""
_DECISIONS = {
    "promoted": ("Promoted", "green"),
    "proposed": ("Proposed", "yellow"),
    "kept": ("Kept", "green"),
    "no_winner": ("No winner", "red"),
}


@dataclass(frozen=True)
class Results:
    run: Run
    outcome: Outcome
    log_file: Path | None
    """Airflow's, if the run was on this machine."""

    @property
    def plan(self) -> Plan:
        return self.run.plan

    @functools.cached_property
    def scored_trials(self) -> list[ScoredTrial]:
        """Of the run's own trials and the reused ones, best first."""
        repeats = [*self.run.earlier_repeats(), *self.run.repeats()]
        return rank(self.run.all_trials(), self.plan.sweep, repeats)

    @functools.cached_property
    def reused_from(self) -> dict[int, str]:
        """The run in which each reused trial was measured."""
        return {old.trial.number: old.run for old in self.run.reused()}

    @property
    def sizings(self) -> list[sizing.Sizing]:
        return sizing.sizings(self.plan, self.scored_trials, self.outcome.winner)

    @functools.cached_property
    def report(self) -> str | None:
        """Where its HTML report is."""
        return self.run.store.uri(self.run.key(reports.NAME)) if reports.exists(self.run) else None

    @property
    def failed(self) -> bool:
        return self.outcome.failed or any(stop.kind == "error" for stop in self.run.stops())

    @property
    def warnings(self) -> list[str]:
        own = self.run.trials()
        found = [*self.plan.warnings, *(warning for trial in own for warning in trial.warnings)]
        found += [warning for part in self.run.inheritances() for warning in part.warnings]
        found += self.run.store.damaged.values()
        if (lost := self.run.trials_due() - len(own)) > 0:
            logs = self.log_file or "their logs in Airflow"
            found.append(f"{lost} of the trials ended without a result. See {logs}")
        return list(dict.fromkeys(found))


def _trial_as_json(plan: Plan, scored: ScoredTrial, reused_from: str | None) -> dict[str, Any]:
    trial = scored.trial
    own = {"number", "label", "status", "reason", "failure", "engine_reused", "build_s"}
    own |= {"start_s", "settings", "toolchain", "device", "drift", "rejection", "cut_short"}
    left_out: dict[str, Any] = {"metrics": True, "replies": True, "real_text": {"replies"}}
    left_out["goodput_limits"] = True
    return {
        **trial.candidate.model_dump(include={"backend", "hardware", "options"}),
        **trial.model_dump(mode="json", include=own),
        "origins": origins.of(plan, trial.candidate),
        "engine_bytes": trial.engine.size_bytes if trial.engine else None,
        "engine_facts": trial.engine.facts if trial.engine else {},
        "reused_from": reused_from,
        "score": scored.score,
        "score_samples": scored.samples,
        "why_no_score": scored.why_not,
        "bottlenecks": bottlenecks.explain(plan, scored),
        "measurements": [m.model_dump(exclude=left_out) | m.metrics for m in trial.measurements],
    }


def as_json(results: Results) -> dict[str, Any]:
    plan, outcome = results.plan, results.outcome
    reused = results.reused_from
    trials = {
        s.trial.number: _trial_as_json(plan, s, reused.get(s.trial.number))
        for s in results.scored_trials
    }
    return {
        "name": plan.sweep.name,
        "model": plan.model.id,
        "commit": plan.model.commit,
        "run": plan.run,
        **outcome.model_dump(include={"decision", "reason", "gain", "diff", "notes", "error"}),
        "pull_request": outcome.pull_request,
        "regression": outcome.regression and outcome.regression.model_dump(mode="json"),
        "warnings": results.warnings,
        "report": results.report,
        "traffic": traffic.as_json(plan),
        "sizing": list(map(asdict, results.sizings)),
        "device_time": spending.as_json(spending.of_run(results.run)),
        "picks": shortlist_report.as_json(results.run.all_trials(), plan.sweep),
        "winner": trials[outcome.winner] if outcome.winner else None,
        "trials": [trials[number] for number in sorted(trials) if number not in reused],
        "reused_trials": [trials[number] for number in sorted(reused)],
        "stops": [s.model_dump(include={"queue", "kind", "reason"}) for s in results.run.stops()],
    }


def _engine_cell(trial: Trial) -> str:
    if trial.engine is None:
        return "-"
    return "reused" if trial.engine_reused else f"{figure(trial.build_s)} s"


def _drift_cell(trial: Trial) -> str:
    if trial.drift is None:
        return "-"
    if trial.drift.rouge1 is not None:
        return f"ROUGE-1 {trial.drift.rouge1:.1f}"
    return (
        f"{trial.drift.agreement:.0%} same" if trial.drift.kl is None else f"{trial.drift.kl:.3f}"
    )


def _table(results: Results) -> Table:
    plan, scored_trials = results.plan, results.scored_trials
    sweep, several = plan.sweep, len(plan.sweep.workloads) > 1
    metrics = list(dict.fromkeys([*sweep.goal.metrics, "output_tokens_per_s"]))
    metrics += [
        f"{n}_p50_ms" for n in ("ttft", "tpot") if not any(m.startswith(n) for m in metrics)
    ]

    def loads(scored: ScoredTrial) -> str:
        names = (f"{m.workload} {m.level}" if several else m.level for m in scored.levels)
        cut = ["cut short"] if scored.trial.cut_short else []
        return "\n".join([*names, *cut]) or scored.trial.status

    columns = {}
    if several or any(scored.samples > 1 for scored in scored_trials):
        columns["score"] = [
            figure(s.score) + (f" (n={s.samples})" if s.samples > 1 else "") for s in scored_trials
        ]
    columns["load"] = list(map(loads, scored_trials))
    for name in metrics:
        heading = _HEADINGS.get(name) or name.replace("_", "\n", 1).replace("_", " ")
        columns[heading] = [
            "\n".join(figure(m.metrics.get(name)) for m in s.levels) for s in scored_trials
        ]
    for heading, cell in (("drift", _drift_cell), ("build", _engine_cell)):
        if set(cells := [cell(scored.trial) for scored in scored_trials]) - {"-"}:
            columns[heading] = cells

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("candidate", overflow="fold")
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for row, scored in enumerate(scored_trials):
        ranked = scored.score is not None
        mark = " *" if scored.trial.number in results.reused_from else ""
        cells = [str(row + 1) if ranked else "-", scored.trial.label + mark]
        table.add_row(
            *cells, *(column[row] for column in columns.values()), style=None if ranked else "dim"
        )
    return table


def show_diff(diff: str, console: Console) -> None:
    for line in diff.splitlines():
        console.print(line, style={"+": "green", "-": "red"}.get(line[0], "dim"))


def show_outcome(outcome: Outcome, console: Console) -> None:
    word, colour = _DECISIONS[outcome.decision]
    colour = "yellow" if outcome.regression and outcome.decision == "kept" else colour
    console.print(f"{word}: {outcome.reason}", style=f"bold {colour}")
    if outcome.error:
        console.print(f"Not promoted: {outcome.error}", style="bold red")
    show_diff(outcome.diff, console)
    for note in outcome.notes:
        console.print(note)


def _next_steps(results: Results) -> list[tuple[str, str]]:
    plan, outcome, steps = results.plan, results.outcome, []
    winner, trials = results.run.trial(outcome.winner or 0), results.run.all_trials()
    if outcome.pull_request and outcome.decision == "proposed":
        steps.append(("Review the pull request", outcome.pull_request))
    elif outcome.decision == "proposed":
        what = "Mend the cause, then apply the proposal" if outcome.error else "Apply the proposal"
        steps.append((what, f"enginesweep promote {plan.sweep.name}"))
    if outcome.decision in ("promoted", "kept"):
        toolchain = winner.toolchain if winner else None
        for target in targets(plan):
            kind = KINDS.get(target.server.kind)  # A stored run's plugin may be gone.
            if kind and (command := kind.config.start_command(target, toolchain)):
                steps.append(("Serve the champion", shlex.join(command)))
    if outcome.decision == "no_winner" and any(trial.status == "ok" for trial in trials):
        steps.append(
            ("Get a winner", "loosen goal.limits, add a lighter load level, or try other options")
        )
    if trials and all(trial.status == "failed" for trial in trials):
        steps.append(("Check the worker", "run 'enginesweep doctor' there, with the sweep's file"))
    if plan.has_untried and not results.run.stops():
        how = f"raise --max-trials; the sweep has {counted(plan.sweep.size, 'candidate')}"
        steps.append(("Search further", how))
    if results.report:
        steps.append(("Open the report in a browser", results.report))
    uri = redact(settings.tracking_uri())
    steps.append(
        ("Compare the trials in MLflow", "enginesweep up" if uri.startswith("sqlite") else uri)
    )
    if Path(plan.folder).is_relative_to(settings.bundled("include")):
        steps.append(("Start a folder for your own sweeps", "enginesweep init my-sweeps"))
        steps.append(("Copy into it one of the examples in", plan.folder))
    steps.append(
        ("Server logs and raw samples", results.run.store.uri(results.run.key("artifacts")))
    )
    return steps


def show(results: Results, console: Console) -> None:
    plan, regression = results.plan, results.outcome.regression
    if regression:
        console.print(f"\nRegression: {regression.text}", style="bold red")
    console.print(f"\n{plan.sweep.name}: ranked by {plan.sweep.goal.describe()}\n", style="bold")
    console.print(_table(results), soft_wrap=False)
    shortlist_report.show(results.run.all_trials(), plan.sweep, console)
    console.print()
    if results.reused_from:
        console.print("* Reused from an earlier run. 'search.reuse: false' measures it again.")
    for line in traffic.speed_lines(results.scored_trials):
        console.print(line)
    for line in origins.lines(plan, [scored.trial.candidate for scored in results.scored_trials]):
        console.print(line)
    console.print(spending.summary(spending.of_run(results.run)))
    for stop in results.run.stops():
        console.print(f"The search on queue {stop.queue} ended: {stop.reason}")
    for scored in results.scored_trials:
        if scored.why_not:
            console.print(f"{scored.trial.label}: {scored.why_not}", style="dim")
    for line in traffic.sizing_lines(results.sizings):
        console.print(line)
    if regression and len(results.scored_trials) > _ROWS_IN_SIGHT:
        console.print(f"Regression: {regression.text}", style="bold red")
    show_outcome(results.outcome, console)


def _score_in_rounds(results: Results, candidate: Candidate) -> str | None:
    own = (again for again in results.run.repeats() if again.candidate == candidate)
    scores = [score for again in own if (score := score_trial(again, results.plan.sweep).score)]
    metric = results.plan.sweep.goal.metric
    return wording.amount(metric, statistics.geometric_mean(scores)) if scores else None


def show_gain(results: Results, console: Console) -> None:
    """Repeats the decision in short, if rounds have confirmed a gain over what was live."""
    plan, outcome, live = results.plan, results.outcome, results.plan.incumbent
    winner = results.run.trial(outcome.winner or 0)
    ruling = results.run.confirmations().get(outcome.winner or 0)
    is_confirmed = ruling and ruling.result == "wins" and outcome.gain
    if not (winner and live and is_confirmed) or outcome.decision == "kept":
        return
    word, colour = _DECISIONS[outcome.decision]
    console.print(
        f"\n{word} for {plan.sweep.name}: {winner.label}, with a confirmed gain of "
        f"{outcome.gain:+.1%} over the {'champion' if plan.champion else 'baseline'}.",
        style=f"bold {colour}",
    )
    ours, theirs = (_score_in_rounds(results, side) for side in (winner.candidate, live))
    if ours and theirs:
        unit = wording.title(plan.sweep.goal.metric)
        console.print(
            f"In this run's rounds: {ours} {unit}, against {theirs} for {plan.sweep.label(live)}."
        )


def show_next_steps(all_results: Sequence[Results], console: Console) -> None:
    steps: dict[str, list[str]] = {}
    for what, how in dict.fromkeys(step for one in all_results for step in _next_steps(one)):
        steps.setdefault(what, []).append(how)
    console.print("\nNext", style="bold")
    for what, hows in steps.items():
        console.print(f"  {what}:", *hows, sep="\n    ")
