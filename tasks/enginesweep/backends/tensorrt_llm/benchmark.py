"""Measures an engine with gptManagerBenchmark.

It warms up on the first prompt, so with KV reuse one measured request hits the cache.
"""

import json
import shlex
import statistics
from pathlib import Path

from enginesweep.backends.interface import BenchmarkContext, CommandContext, Job
from enginesweep.backends.tensorrt_llm import extra, loads, logs, toolchain
from enginesweep.backends.tensorrt_llm.loads import Load
from enginesweep.core.config.workload import Level
from enginesweep.core.errors import TrialFailure
from enginesweep.core.fields import as_text
from enginesweep.core.metrics import METRIC_NAMES, Metrics, usd_per_million_tokens
from enginesweep.core.plural import counted
from enginesweep.core.records.measurements import Measurement
from enginesweep.host.processes.children import Command

_DERIVED = ("output_tokens_per_s_per_device", "error_rate", "usd_per_million_tokens")
_SHORTEST_SHARE = 0.98


def metric_names(*, streaming: bool) -> list[str]:
    given = {*logs.BENCHMARK_METRICS.values(), *_DERIVED}
    lacking = () if streaming else ("ttft", "tpot")
    return [name for name in METRIC_NAMES if name in given and not name.startswith(lacking)]


def _dataset(load: Load, level: Level, context: CommandContext) -> str:
    """Returns the path of a level's data set.

    Its name describes it, since `plan` shows only that.
    """
    workload = load.workload
    parts = [str(workload.name), f"n{level.requests}"]
    for word, lengths in (("in", workload.input_tokens), ("out", workload.output_tokens)):
        if lengths:
            parts.append(f"{word}{lengths.mean}{f'sd{lengths.stdev:g}' if lengths.stdev else ''}")
    return f"{context.work_dir}/{'-'.join(parts)}.json"


def command(job: Job, load: Load, level: Level, context: CommandContext) -> Command:
    case = load.case
    arguments = case.extra_gpt_manager_benchmark_args or ""
    values = {"log_level": case.log_level}
    if level.request_rate:
        values["enable_exp_delays"] = case.enable_exp_delays
    values |= {name: value for name, value in case.asked.items() if name in extra.FLAGS}
    if "batching_type" in values:
        values["batching_type"] = extra.BATCHING[values["batching_type"]]
    if "kv_dont_onboard_blocks" in values:
        values["kv_dont_onboard_blocks"] = not values["kv_dont_onboard_blocks"]
    flags = {
        "--engine_dir": context.engine_dir,
        "--dataset": _dataset(load, level, context),
        "--concurrency": level.concurrency,
        "--request_rate": level.request_rate,
        "--streaming": load.streaming,
        **{extra.FLAGS[n]: v for n, v in values.items() if n not in extra.read(arguments)[0]},
    }
    words = [toolchain.benchmark_program(job, context)]
    for flag, value in flags.items():
        # With a space, `--streaming false` would turn streaming on.
        if isinstance(value, bool):
            words.append(f"{flag}={as_text(value)}")
        elif value is not None:
            words += [flag, as_text(value)]
    return toolchain.command(job, context, words + shlex.split(arguments), case.ranks)


def _metrics(printed: dict[str, float], sent: int, load: Load, price: float | None) -> Metrics:
    metrics: Metrics = dict.fromkeys(METRIC_NAMES)
    errors, duration_s = printed["num_error_samples"], printed["total_latency(ms)"] / 1000
    metrics["error_rate"] = errors / sent
    if errors >= sent or not duration_s:
        return metrics
    metrics |= logs.metrics(printed)
    metrics["requests_per_s"] = (sent - errors) / duration_s  # It prints only two decimals.
    if rate := metrics["output_tokens_per_s"]:
        metrics["output_tokens_per_s_per_device"] = rate / load.case.ranks
        metrics["usd_per_million_tokens"] = usd_per_million_tokens(price, rate)
    return metrics


def _measure(job: Job, bench: BenchmarkContext, load: Load, level: Level) -> Measurement:
    requests = bench.requests(load.workload, level.requests)
    samples = [{"input_ids": ids[: load.prompt_tokens], "output_len": n} for ids, n in requests]
    dataset = Path(_dataset(load, level, bench.context))
    dataset.write_text(json.dumps({"samples": samples}))
    output = bench.run(command(job, load, level, bench.context))
    dataset.unlink()
    printed = logs.figures(output)
    for name in {"num_samples", "num_error_samples", "total_latency(ms)"}.difference(printed):
        message = f"{toolchain.BENCHMARK} ended well, but printed no {name}"
        raise TrialFailure("crashed", message, output[-2000:])

    requests = requests[: int(getattr(load.case, "max_num_samples", len(requests)))]
    sent, errors = len(requests), int(printed["num_error_samples"])
    metrics = _metrics(printed, sent, load, bench.usd_per_hour)
    wanted = statistics.fmean(length for _, length in requests)
    tokens_per_s, requests_per_s = metrics["output_tokens_per_s"], metrics["requests_per_s"]
    delivered = tokens_per_s / requests_per_s if tokens_per_s and requests_per_s else None
    doubts = []
    if errors >= sent or (errors and "error_rate" not in bench.plan.sweep.goal.limits):
        doubts.append(f"{errors} of {counted(sent, 'request')} ended in an error")
    elif printed["num_samples"] + errors < sent:
        doubts.append(
            f"only {printed['num_samples']:g} of {counted(sent, 'request')} were measured"
        )
    # The tool prints no lengths, but its throughput gives their sum away.
    elif (delivered or 0) < _SHORTEST_SHARE * (min(n for _, n in requests) if errors else wanted):
        doubts.append(
            f"replies were too short: {wanted:.0f} tokens requested on average, "
            f"{delivered or 0:.0f} delivered"
        )
    inputs = statistics.fmean(min(len(ids), load.prompt_tokens) for ids, _ in requests)
    return Measurement(
        workload=str(load.workload.name),
        concurrency=level.concurrency,
        request_rate=level.request_rate,
        requests=sent,
        duration_s=printed["total_latency(ms)"] / 1000,
        metrics=metrics,
        measured_by=toolchain.BENCHMARK,
        api="executor",
        token_source="usage",
        target_input_tokens_mean=inputs,
        input_tokens_mean=inputs,
        output_tokens_mean=delivered,
        doubts=tuple(doubts),
    )


def climb(job: Job, bench: BenchmarkContext, load: Load) -> str | None:
    """Measures each level of one workload. Returns why the trial cannot be trusted, if so."""
    while level := bench.next_level(load.workload, loads.level_settings(load.case)):
        measured = _measure(job, bench, load, loads.by_ratio(job, load.workload, level))
        bench.record(measured)
        if measured.doubts:
            return f"{measured.doubts[0]} ({load.workload.name} at {measured.level})"
    return None
