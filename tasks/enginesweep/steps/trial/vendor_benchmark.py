"""Lets a vendor's own benchmark examine a trial's engine."""

import json
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from enginesweep.backends.interface import BenchmarkContext, CommandContext, VendorBenchmark
from enginesweep.core.config.quality import Quality
from enginesweep.core.config.space import Options
from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.prompt import whole_text_of
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.references import CachedText
from enginesweep.host.devices import lease
from enginesweep.measure import lexicon, steadiness
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.logged import LoggedTraffic
from enginesweep.measure.prompts import Prompts
from enginesweep.measure.requests import Request, Traffic
from enginesweep.steps.trial import build, load_levels
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial
from enginesweep.steps.trial.shortcuts import Shortcuts, for_round
from enginesweep.store import engines, objects

_FILE = "memo.json"
# For a model whose vocabulary is unknown. These are ordinary tokens in every usual one.
_ANY_IDS = tuple(range(1000, 5000))


def _requests(running: RunningTrial, workload: Workload, count: int) -> list[tuple[list[int], int]]:
    """The lengths that the load generator would send, in the same order."""
    run, known = running.run, lexicon.lexicon_of(running.run.plan.model)
    prompts = Prompts(replace(known, ids=known.ids or _ANY_IDS), seed=uuid.uuid4().hex)

    log, workload_level = run.request_log(workload), Level(count, concurrency=1)
    dialect = Dialect("", "", "text" if log.documents else "ids")
    kind = LoggedTraffic if log.requests else Traffic
    traffic = kind(workload, dialect, prompts, log, run.plan.sweep.search.seed)

    def ids(request: Request) -> list[int]:
        body = json.loads(request.body)
        if isinstance(prompt := body.get("prompt"), list):
            return prompt
        assert known.tokenizer, "The backend refuses text without a tokenizer."
        encoded: list[int] = known.tokenizer.encode(whole_text_of(body)).ids
        return encoded

    return [(ids(r), r.output_tokens) for r in traffic.measured(workload_level) if not r.is_primer]


def examine(
    running: RunningTrial,
    tool: VendorBenchmark,
    context: CommandContext,
    usd_per_hour: float | None,
    quality: Quality | None,
) -> Rejection | None:
    """Has the vendor's benchmark check and measure the engine. Returns any reason to reject it."""
    store, plan = running.run.store, running.run.plan

    def once(inputs: Mapping[str, object], compute: Callable[[], str]) -> str:
        def write(folder: Path) -> None:
            (folder / _FILE).write_text(
                CachedText(text=compute()).model_dump_json(), encoding="utf-8"
            )

        key = build.host_inputs(plan.model, running.trial) | {
            "stage": "reference",
            "options": dict(inputs),
        }
        stored, _ = engines.find_or_build(store, key, write, plan.sweep.timeouts.build_s)
        file = engines.folder_of(store, stored) / _FILE
        return objects.parse(file.read_bytes(), CachedText, str(file)).text

    require_alone = lease.watch(running.trial.device, running.env)

    def record(measurement: Measurement) -> None:
        require_alone()
        (workload,) = (w for w in plan.sweep.workloads if w.name == measurement.workload)
        if not measurement.doubts and (backlog := steadiness.overran(measurement, workload)):
            update = {"doubts": (backlog,), "doubt_kinds": ("overloaded",)}
            measurement = measurement.model_copy(update=update)
        load_levels.record(running, measurement.model_copy(update={"is_auto": workload.is_auto}))

    # A trial takes no shortcuts here, since it could not go back for an earlier workload's curve.
    shortcuts = for_round(running.run, running.trial) if running.is_round else Shortcuts()

    def next_level(workload: Workload, settings: Options) -> Level | None:
        def first_rate() -> float:
            return load_levels.expected_rate(running, workload) or 1

        running.stopwatch.switch("measuring")  # The tool checks quality first.
        measured = running.trial.measurements
        progress = load_levels.Progress(plan.sweep, settings, measured, shortcuts)
        running.note(cut_short=progress.cut_short())
        return progress.next_level(workload, first_rate)

    running.enter("measure", "measuring")
    bench = BenchmarkContext(
        plan=plan,
        context=context,
        settings=running.trial.settings,
        run=running.runner("benchmark.log"),
        artifacts=running.artifacts,
        usd_per_hour=usd_per_hour,
        quality=quality,
        next_level=next_level,
        record=record,
        record_drift=lambda drift: running.note(drift=drift),
        warn=running.warn,
        requests=partial(_requests, running),
        once=once,
    )
    with running.stopwatch.timing("quality_gate" if quality else "measuring"):
        reason = tool.examine(bench)
    if reason:
        is_about_a_level = any(m.doubts and not m.is_overloaded for m in running.trial.measurements)
        return Rejection("reply_length" if is_about_a_level else "quality", reason)
    doubts = (load_levels.distrust(running.trial, str(w.name)) for w in plan.sweep.workloads)
    return next(filter(None, doubts), None)
