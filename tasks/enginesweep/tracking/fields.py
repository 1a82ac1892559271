"""The params, metrics and tags under which runs and trials appear. Pure functions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from enginesweep.backends import common_name
from enginesweep.core.config.space import Options
from enginesweep.core.fields import as_text
from enginesweep.core.records.decisions import Outcome
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.reuse import Reused, Stop
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.result_rows import Row
from enginesweep.selection.comparison import Comparison
from enginesweep.selection.ranking import score_trial
from enginesweep.selection.shortlist import ShortlistEntry
from enginesweep.store.standing import Standing

_LONGEST_TEXT = 5000  # MLflow would cut a longer value with a warning.


@dataclass
class Fields:
    params: dict[str, object] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    tags: dict[str, object] = field(default_factory=dict)


def texts(values: dict[str, object]) -> dict[str, str]:
    """Returns the known values as texts, under names that MLflow accepts."""
    known = {name: value for name, value in values.items() if value is not None}
    return {_name(name): str(value)[:_LONGEST_TEXT] for name, value in known.items()}


def _name(name: str) -> str:
    """Returns a name that MLflow accepts. Read as a path, it must also be in its shortest form."""
    return re.sub(r"[^\w. /-]|^[./]|/$|/(?=[./])", "_", name[:250]) or "_"


def _model(plan: Plan) -> dict[str, object]:
    return {"model": plan.model.id, "model_commit": plan.model.commit}


def _with_options(params: dict[str, object], options: Options) -> dict[str, object]:
    """An option has its backend's name, and the common one too, so that backends line up."""
    known = {name: as_text(value) for name, value in options.items() if value is not None}
    own = {f"option.{name}" if name in params else name: text for name, text in known.items()}
    backend = str(params["backend"])
    common = {common_name(name, backend): text for name, text in known.items()}
    return common | own | params


def _load(plan: Plan, trial: Trial) -> dict[str, object]:
    """Of the headline's level, under the names that an imported row has."""
    levels, workload = score_trial(trial, plan.sweep).levels, plan.sweep.workloads[0]
    return {
        "concurrency": levels[0].concurrency if levels else None,
        "request_rate": _rate_text(levels[0].request_rate) if levels else None,
        "input_tokens": workload.input_tokens and workload.input_tokens.mean,
        "output_tokens": workload.output_tokens.mean,
    }


def _rate_text(value: float | None) -> str | None:
    return None if value is None else f"{value:.10g}"


def run_name(plan: Plan) -> str:
    return f"{plan.sweep.name} {plan.created_at:%Y-%m-%d %H:%M}"


def _headline(plan: Plan, trial: Trial) -> dict[str, float | None]:
    """The first workload at the level that counts, under names that compare across trials."""
    scored = score_trial(trial, plan.sweep)
    return {"score": scored.score} | (scored.levels[0].metrics if scored.levels else {})


def of_plan(plan: Plan) -> Fields:
    sweep = plan.sweep
    params = _model(plan) | {
        "objective": sweep.goal.objective,
        "strategy": sweep.search.strategy,
        "seed": sweep.search.seed,
        "max_trials": sum(plan.slots.values()),
    }
    params |= {f"limit.{name}": bound for name, bound in sweep.goal.limits.items()}
    return Fields(params, tags={"enginesweep.kind": "run", "run": plan.run})


def of_outcome(
    plan: Plan, outcome: Outcome, winner: Trial | None, stops: Sequence[Stop] = ()
) -> Fields:
    tags: dict[str, object] = {
        **{f"stop.{stop.queue}": f"{stop.kind}: {stop.reason}" for stop in stops},
        "decision": outcome.decision,
        "reason": outcome.reason,
        "error": outcome.error,
        "winner": winner.label if winner else None,
        "mlflow.note.content": _description(outcome, outcome.reason),
    }
    metrics = {"gain": outcome.gain} | (_headline(plan, winner) if winner else {})
    if regression := outcome.regression:
        tags |= {"regression": regression.text, "regression_metric": regression.metric}
        metrics |= {
            f"regression/{n}": getattr(regression, n) for n in ("before", "after", "change")
        }
    return Fields(metrics=metrics, tags=tags)


def _description(outcome: Outcome, *paragraphs: str) -> str:
    """What MLflow shows at the head of a run's page."""
    regression = [f"Regression: {outcome.regression.text}"] if outcome.regression else []
    return "\n\n".join([*regression, *filter(None, paragraphs)])


def of_standing(outcome: Outcome, now: Standing) -> Fields:
    """Returns the tags that replace those of the outcome, once something has followed it."""
    reason, decision = outcome.reason, "kept" if outcome.decision == "kept" else now.state
    if now.promotion:
        reason = now.promotion.reason
        decision = "rolled_back" if now.state == "rolled_back" else "promoted"
    tags: dict[str, object] = {
        "decision": decision,
        "state": now.state,
        "since_then": now.since,
        "reason": reason,
        "approved_by": now.promotion and now.promotion.approver,
        "pull_request": now.pull_request,
        "mlflow.note.content": _description(outcome, now.since, f"The run had found: {reason}"),
    }
    return Fields(tags=tags)


def of_picks(picks: Sequence[ShortlistEntry]) -> Fields:
    """Returns the parent run's tags for the shortlist."""
    names = (f"pick.{c.workload}.{re.sub('[^A-Za-z0-9]', '_', c.quantization)}" for c in picks)
    values = (f"{choice.trial.number}: {choice.trial.label}" for choice in picks)
    return Fields(tags=dict(zip(names, values, strict=True)))


def _build_metrics(trial: Trial, engine: Engine) -> dict[str, float | None]:
    """Returns the figures of the build, with the numbers among its stages' facts.

    Any stage that compiles may report `compile_s` and `cache_hit`. A trial that found the engine
    in the store compiled nothing, which counts as a hit.
    """
    facts, reused = engine.facts, trial.engine_reused
    metrics: dict[str, float | None] = {"build_s": trial.build_s}
    metrics |= {"engine_bytes": engine.size_bytes, "engine_reused": float(reused)}
    metrics |= {name: float(v or 0) for name, v in facts.items() if type(v) in (int, float)}
    if "compile_s" in facts:
        hit = reused or facts.get("cache_hit")
        metrics["compile_s"] = 0 if reused else float(facts["compile_s"] or 0)
        metrics["cache_hit"] = None if hit is None else float(hit)
    return metrics


def of_trial(plan: Plan, trial: Trial) -> Fields:
    candidate, device, toolchain = trial.candidate, trial.device, trial.toolchain
    params = _model(plan) | {"backend": candidate.backend, "hardware": candidate.hardware}
    params = _with_options(params | _load(plan, trial), candidate.options | trial.settings)
    tags: dict[str, object] = {
        "enginesweep.kind": "trial",
        "origin": "measured",
        "run": plan.run,
        "trial": trial.number,
        "status": trial.status,
        "reason": trial.reason,
        "why_no_score": score_trial(trial, plan.sweep).why_not,
        "cut_short": trial.cut_short,
        "failure": trial.failure.kind if trial.failure else None,
        "engine_key": trial.engine_key,
        "stopping": ("normal" if trial.stopped_normally else "forced")
        if trial.measurements
        else None,
        "warnings": "\n".join(trial.warnings) or None,
        "mlflow.note.content": trial.reason,
    }
    if toolchain:
        tags["toolchain"] = f"{toolchain.name} {toolchain.version}"
        tags["toolchain_cpu_features"] = " ".join(toolchain.cpu_features) or None
    if device:
        tags |= {"device": device.name, "device_architecture": device.architecture}
        tags |= {"host": device.host, "device_cpu_features": " ".join(device.cpu_features) or None}
    metrics = _headline(plan, trial) | {"start_s": trial.start_s}
    if trial.drift:
        metrics |= {"drift_kl": trial.drift.kl, "drift_agreement": trial.drift.agreement}
        metrics |= {"rouge1": trial.drift.rouge1, "reference_rouge1": trial.drift.reference_rouge1}
    if trial.engine:
        metrics |= _build_metrics(trial, trial.engine)
        tags = {name: v for name, v in trial.engine.facts.items() if isinstance(v, str)} | tags
    for measurement in trial.measurements:
        level = f"{measurement.workload}/{measurement.level}".replace("+", "")
        tags |= {"measured_by": measurement.measured_by, "token_source": measurement.token_source}
        if measurement.doubts:
            # Figures that cannot be trusted stay out of the charts. trial.json has them.
            tags[f"{level}/doubts"] = "; ".join(measurement.doubts)
            figures = {"error_rate": measurement.metrics["error_rate"]}
        else:
            figures = measurement.metrics
        figures = figures | {
            "requests": measurement.requests,
            "target_input_tokens_mean": measurement.target_input_tokens_mean,
            "input_tokens_mean": measurement.input_tokens_mean,
            "output_tokens_mean": measurement.output_tokens_mean,
        }
        metrics |= {f"{level}/{name}": value for name, value in figures.items()}
    return Fields(params, metrics, tags)


def of_reused(plan: Plan, old: Reused, address: str | None) -> Fields:
    """Returns an earlier trial's figures in a run that reuses them, and spent no time on them."""
    values = of_trial(plan, old.trial)
    source = f"trial {old.number} of run {old.run}"
    note = f"Reused from {f'[{source}]({address})' if address else source}."
    values.tags |= {"enginesweep.kind": "reused_trial", "reused_from": old.run}
    values.tags["mlflow.note.content"] = " ".join(filter(None, [note, old.trial.reason]))
    values.metrics |= dict.fromkeys(("build_s", "compile_s", "start_s"))
    return values


def of_row(row: Row) -> Fields:
    """Returns an imported row, under the names of a trial's headline."""
    setup = row.setup
    params: dict[str, object] = {
        "model": setup.model,
        "backend": setup.backend,
        "hardware": setup.hardware,
        "concurrency": row.concurrency,
        "request_rate": _rate_text(row.request_rate),
        "input_tokens": row.input_tokens and round(row.input_tokens),
        "output_tokens": row.output_tokens and round(row.output_tokens),
    }
    tags: dict[str, object] = {
        "enginesweep.kind": "import",
        "origin": "imported",
        "status": "rejected" if row.doubt else "ok",
        "reason": row.doubt,
        "sheet": setup.source,
        "line": row.line,
        "measured_by": setup.measured_by,
        "price": setup.price and f"{setup.price.usd_per_hour:g} USD/h ({setup.price.basis})",
    }
    return Fields(_with_options(params, setup.options), {} if row.doubt else row.metrics, tags)


def of_comparison(comparison: Comparison) -> Fields:
    goal, (first, *others) = comparison.goal, comparison.rankings
    params: dict[str, object] = {"objective": goal.objective, "traffic": comparison.traffic}
    params |= {"sources": ", ".join(comparison.sources), "model": None if others else first.model}
    params |= {f"limit.{name}": bound for name, bound in goal.limits.items()}
    values = Fields(params, tags={"enginesweep.kind": "comparison"})
    if first.winner and not others:
        values.metrics = {"score": first.winner.score} | first.winner.row.metrics
        values.tags |= {"winner": first.winner.row.name, "origin": first.winner.row.setup.origin}
    return values
