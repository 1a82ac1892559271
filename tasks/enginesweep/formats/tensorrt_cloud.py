"""Translates a TensorRT Cloud sweep into a native one.

Quantizations and parallel sizes are lists of tuples there, and options here are independent. So a
file becomes as few spaces as give exactly its tuples.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from enginesweep.backends.tensorrt_llm import options
from enginesweep.core.config.space import Options
from enginesweep.core.errors import KeyPath, Problem, nearest
from enginesweep.core.fields import Scalar, as_text, refuse_unknown_keys
from enginesweep.formats import tensorrt_cloud_inputs as cloud_inputs
from enginesweep.formats import tensorrt_cloud_schema as schema
from enginesweep.formats.document import Document
from enginesweep.formats.foreign import Translation

_WRAPPER = "sweep_config"
_MARKS = (_WRAPPER, "trtllm_build", "build_inputs")
_DEFAULT_BATCH = 16
_VIZIER_ROUNDS = 15
_OBJECTIVES = {"throughput": "throughput", "latency": "e2e_latency"}
_OF_WORKLOADS = {
    ("concurrency",): "concurrency",
    ("request_rate",): "request_rate",
    ("requests",): "max_num_request",
    ("input_tokens",): "input_tokens_mean",
    ("output_tokens",): "output_tokens_mean",
}

Grid = dict[str, list[Scalar]]


def recognises(data: Any) -> bool:
    keys = {key.lower() for key in data} if isinstance(data, dict) else set()
    return "spaces" not in keys and bool(keys.intersection(_MARKS))


class _Notes:
    """The warnings and places of one translation. Places start within the wrapper."""

    def __init__(self, source: Document, root: KeyPath) -> None:
        self.source, self.root = source, root
        self.warnings: list[str] = []
        self.places: dict[KeyPath, KeyPath] = {}

    def warn(self, place: KeyPath, text: str) -> None:
        self.warnings.append(self.source.message((*self.root, *place), text))

    def map(self, ours: KeyPath, theirs: KeyPath) -> None:
        self.places[ours] = (*self.root, *theirs)

    def unknown_keys(self, part: BaseModel, place: KeyPath) -> None:
        for key in part.model_extra or ():
            meant = nearest(key, type(part).model_fields.keys() - part.model_fields_set)
            hint = f" Did you mean '{meant}'?" if meant else ""
            self.warn((*place, key), f"'{key}' is not in the schema, and has no effect.{hint}")

    def distinct(self, values: Sequence[Any], place: KeyPath) -> list[Any]:
        kept = [value for at, value in enumerate(values) if value not in values[:at]]
        if len(kept) < len(values):
            self.warn(place, "lists a value twice. It is tried once.")
        return kept


def _grids(rows: Sequence[Options]) -> list[Grid]:
    """Joins grids that differ in one option, until none do."""
    grids = [{name: [value] for name, value in row.items()} for row in rows]
    for name in [*reversed(rows[0])] * 2:
        joined: dict[object, Grid] = {}
        for grid in grids:
            rest = tuple(frozenset(values) for other, values in grid.items() if other != name)
            if (alike := joined.setdefault(rest, grid)) is not grid:
                alike[name] += grid[name]
        grids = list(joined.values())
    return grids


def _checkpoints(build: Any, notes: _Notes) -> list[Grid]:
    def dumped(key: str) -> list[Options]:
        rows = [part.model_dump() for part in getattr(build, key)]
        for row in rows:
            if row.get("qformat") in options.AWQ_FORMATS:
                row["awq_block_size"] = row["awq_block_size"] or 128
        return notes.distinct(rows, ("trtllm_build", key)) or [{}]

    pairs = itertools.product(dumped("quantization"), dumped("multidevice"))
    grids = _grids([quantization | sizes for quantization, sizes in pairs])
    for name in list(grids[0]):
        if all(grid[name] == [None] for grid in grids):
            for grid in grids:
                del grid[name]
    return grids


def _space_name(grid: Grid, grids: Sequence[Grid]) -> str:
    """Names a space by the fixed values that set it apart from the others.

    The options that it sweeps are in each candidate's label.
    """
    prefixes = {"qformat": "", "kv_cache_dtype": "kv_", "awq_block_size": "block"}
    words = [
        prefixes.get(name, name[:2]) + as_text(values[0])
        for name, values in grid.items()
        if len(values) == 1 and values != [None] and any(other[name] != values for other in grids)
    ]
    return "-".join(words) or "trtllm"


def _swept(part: BaseModel, names: Sequence[str], place: KeyPath, notes: _Notes) -> Grid:
    found = {name: notes.distinct(getattr(part, name), (*place, name)) for name in names}
    return {name: values for name, values in found.items() if values != [None]}


def _workload(requests: schema.Requests, place: KeyPath, notes: _Notes) -> dict[str, Any]:
    workload: dict[str, Any] = {
        f"{side}_tokens": {
            "mean": getattr(requests, f"{side}_tokens_mean"),
            "stdev": getattr(requests, f"{side}_tokens_stdev"),
        }
        for side in ("input", "output")
    }
    users, rate, count = requests.concurrency, requests.request_rate, requests.max_num_request
    if users and rate is not None:
        problem = "gptManagerBenchmark takes concurrency or request_rate, not both. Remove one."
        raise Problem(problem, (*place, "request_rate"))
    if not users and requests.request_ratio != schema.Requests().request_ratio:
        notes.warn((*place, "request_ratio"), "has no effect without a concurrency.")
    if rate is not None and rate > 0:
        return workload | {"request_rate": rate, "requests": count}
    if not users:
        at = (*place, "request_rate") if rate is not None else place
        notes.warn(at, f"with no concurrency and no rate, all {count} requests are sent at once.")
    if isinstance(users, int):
        count = min(users * requests.request_ratio, count)
    return workload | {"concurrency": users or count, "requests": count}


def _static(perf: schema.PerfConfig, place: KeyPath, notes: _Notes) -> Options:
    written: Any = perf.static_runtime_config
    for name in schema.WITHOUT_FLAG:
        if getattr(written, name) is not None:
            notes.warn(
                (*place, name), "has no effect: gptManagerBenchmark no longer has this flag."
            )
    values = {ours: getattr(written, theirs) for theirs, ours in schema.STATIC_FIELDS.items()}
    if (perf.requests_config.request_rate or 0) > 0 and values["enable_exp_delays"] is None:
        values["enable_exp_delays"] = False  # The tool's default. Ours is Poisson arrivals.
    return {name: value for name, value in values.items() if value is not None}


def _profiles(
    benchmark: schema.Benchmark, notes: _Notes
) -> tuple[list[dict[str, Any]], dict[str, Options], Options]:
    """The workloads, what each sets for itself, and the runtime settings that all have alike."""
    perfs, workloads, statics = benchmark.perf_configs or (schema.PerfConfig(),), [], []
    for index, perf in enumerate(perfs):
        place = ("benchmark", "perf_configs", index)
        notes.unknown_keys(perf, place)
        workloads.append(_workload(perf.requests_config, (*place, "requests_config"), notes))
        statics.append(_static(perf, (*place, "static_runtime_config"), notes))
        notes.map(("workloads", index), place)
        for ours, theirs in _OF_WORKLOADS.items():
            notes.map(("workloads", index, *ours), (*place, "requests_config", theirs))
    shared = {n: v for n, v in statics[0].items() if all(own.get(n) == v for own in statics)}
    profiles = {}
    for index, (perf, static) in enumerate(zip(perfs, statics, strict=True)):
        own = {name: value for name, value in static.items() if name not in shared}
        if not perf.requests_config.streaming:
            own["streaming"] = False
        if perf.requests_config.concurrency == "max_batch_size":
            own["request_ratio"] = perf.requests_config.request_ratio
        if own:
            profiles[f"w{index + 1}"] = own
    return workloads, profiles, shared


def _spaces(
    config: schema.SweepConfig, profiles: dict[str, Options], static: Options, notes: _Notes
) -> Iterator[dict[str, Any]]:
    build: Any = config.trtllm_build
    benchmark, dynamic_place = config.benchmark, ("benchmark", "dynamic_runtime_config")
    built = _swept(build, schema.BUILD_FIELDS, ("trtllm_build",), notes)
    dynamic_names = list(options.Dynamic.model_fields)
    dynamic = _swept(benchmark.dynamic_runtime_config, dynamic_names, dynamic_place, notes)
    keys = {
        "backend": "tensorrt-llm",
        "hardware": config.hardware.gpu,
        "trtllm_version": build.trtllm_version,
        "do_test_run": benchmark.do_test_run,
        "run_summarize_py": benchmark.run_summarize_py,
        "picks": True,
    }
    optional = {"trtllm_model_family": build.trtllm_model_family, "profiles": profiles}
    keys |= {key: value for key, value in optional.items() if value}
    # What the file fixes may be a requirement, such as a LoRA plugin, so only the rest is reset.
    default_build = {name: None for name, values in built.items() if len(values) > 1}
    default_build.pop("dtype", None)
    grids, names = _checkpoints(build, notes), list[str]()
    for index, grid in enumerate(grids):
        space = keys | {"options": grid | built | dynamic | static}
        if len(grids) > 1:
            name = _space_name(grid, grids)
            space["name"] = f"{name}.{index + 1}" if name in names else name
            names.append(name)
        if index == 0 and default_build and config.search_strategy.use_priority_trials:
            space["priority"] = [default_build]
        notes.map(("spaces", index), ("trtllm_build",))
        notes.map(("spaces", index, "options"), ("trtllm_build",))
        notes.map(("spaces", index, "hardware"), ("hardware", "gpu"))
        for name in dynamic:
            notes.map(("spaces", index, "options", name), (*dynamic_place, name))
        yield space


def _search(strategy: schema.SearchStrategy, notes: _Notes) -> dict[str, Any]:
    parallel = strategy.batch_size or min(_DEFAULT_BATCH, strategy.max_trials)
    advised = -(-strategy.max_trials // _VIZIER_ROUNDS)
    if strategy.name == "vizier" and parallel > advised:
        notes.warn(
            ("search_strategy", "batch_size"),
            f"vizier learns from finished trials, so a batch_size of {parallel} leaves it little "
            f"to go by. The schema advises at most {advised}.",
        )
    notes.map(("search",), ("search_strategy",))
    notes.map(("goal",), ("search_strategy", "optimization_objective"))
    notes.map(("inputs", "architecture"), ("search_strategy", "model_architecture"))
    return {"strategy": strategy.name, "max_trials": strategy.max_trials, "parallel": parallel}


def _config(source: Document, name: str, notes: _Notes) -> schema.SweepConfig:
    with source.blaming():
        data = cloud_inputs.without_secrets(source.data, name)
        data.pop("$schema", None)
        # NVIDIA's client adds them to the files that it saves.
        if data.pop("tags", None):
            notes.warnings.append(source.message(("tags",), "has no effect."))
        if notes.root:
            refuse_unknown_keys(data, [_WRAPPER])
    with source.blaming(*notes.root):
        return schema.SweepConfig.model_validate(data[_WRAPPER] if notes.root else data)


def translate(source: Document, name: str) -> list[Translation]:
    is_wrapped = any(key.lower() == _WRAPPER for key in source.data)
    notes = _Notes(source, (_WRAPPER,) if is_wrapped else ())
    config = _config(source, name, notes)
    data, places, sources = cloud_inputs.inputs(config.build_inputs, source, notes.root, name)
    for place, one in sources.items():
        notes.unknown_keys(one, place[len(notes.root) :])
    strategy = config.search_strategy
    data["inputs"]["architecture"] = strategy.model_architecture
    if config.build_output:
        data["output"] = cloud_inputs.output(config.build_output)
        notes.unknown_keys(config.build_output, ("build_output",))
        notes.map(("output",), ("build_output",))
    if config.hardware.os != "linux":
        notes.warn(("hardware", "os"), "has no effect: engines are built on Linux, and for Linux.")
    with source.blaming(*notes.root):
        workloads, profiles, static = _profiles(config.benchmark, notes)
    data |= {
        "name": name,
        "spaces": list(_spaces(config, profiles, static, notes)),
        "workloads": workloads,
        "goal": {"objective": _OBJECTIVES[strategy.optimization_objective]},
        "search": _search(strategy, notes),
    }
    return [Translation(data, tuple(notes.warnings), places | notes.places)]
