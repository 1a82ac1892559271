"""The request body of a TensorRT Cloud sweep, as types.

The build and runtime fields are those of the backend's options, so a value that the schema allows
and the tool does not, such as a negative batch size, is refused here with its line. Fields that the
schema requires though it gives them a default may be left out.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    create_model,
    model_validator,
)

from enginesweep.backends.tensorrt_llm import options
from enginesweep.core.config.space import MAX_VALUES
from enginesweep.core.config.workload import MAX_WORKLOADS
from enginesweep.core.errors import Problem, suggest
from enginesweep.core.fields import Count, Integer, Number, Reference, Section, Word, listed
from enginesweep.core.model import NGC_TARGET

_MAX_TUPLES = 64
"""Each quantization is paired with each set of parallel sizes."""
_Target = Annotated[str, Field(pattern=f"^{NGC_TARGET}$")]
_Natural = Annotated[Integer, Field(ge=0)]


class Open(Section):
    """A part in which the schema allows further keys. The reader warns of them."""

    model_config = ConfigDict(extra="allow")


class HubSource(Section):
    source_type: Literal["huggingface_repo"] = "huggingface_repo"
    id: Reference
    revision: Word | None = None
    token: Word | None = None
    allowed_extensions: tuple[Annotated[str, Field(pattern=r"\.[a-zA-Z0-9]+$")], ...] | None = None


class UrlSource(Section):
    source_type: Literal["url"] = "url"
    url: Annotated[str, Field(pattern="(?i)^https?://[^/]")]


class _Registry(Open):
    artifact_type: Literal["model", "resource"] = "model"
    file_patterns: tuple[Word, ...] | None = None
    exclude_patterns: tuple[Word, ...] | None = None
    nvapi_token: Word | None = None


class NgcSource(_Registry):
    source_type: Literal["ngc_private_registry"] = "ngc_private_registry"
    target: _Target


class NgcOutput(_Registry):
    type: Literal["ngc_private_registry"] = "ngc_private_registry"
    target: _Target | None = None


Source = HubSource | UrlSource | NgcSource
SOURCES: dict[str, type[Source]] = {
    "huggingface_repo": HubSource,
    "url": UrlSource,
    "ngc_private_registry": NgcSource,
}


class BuildInput(Section):
    type: Literal[
        "huggingface_checkpoint",
        "trtllm_checkpoint",
        "tokenizer",
        "huggingface_checkpoint_weightless",
        "trtllm_checkpoint_config",
        "lora_huggingface_checkpoints",
        "onnx",
        "trt_engine",
        "trtllm_engine",
        "timing_cache",
        "trt_metrics",
        "trtllm_metrics",
        "system_info",
    ]
    source: dict[str, Any]
    """Read by `source_of`, so that an error names one kind of source and not all three."""


def source_of(written: dict[str, Any]) -> Source:
    by_keys = "url" if "url" in written else "huggingface_repo"
    kind = written.get("source_type", "ngc_private_registry" if "target" in written else by_keys)
    if not isinstance(kind, str) or kind not in SOURCES:
        raise Problem(f"{kind!r} is not allowed. {suggest(str(kind), SOURCES)}", ("source_type",))
    return SOURCES[kind].model_validate(written)


class Quantization(Section):
    qformat: options.Format = "full_prec"
    kv_cache_dtype: Literal["int8", "fp8"] | None = None
    awq_block_size: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> "Quantization":
        if self.awq_block_size and self.qformat not in options.AWQ_FORMATS:
            raise Problem(f"{self.qformat} has no blocks. Remove it.", ("awq_block_size",))
        return self


class MultiDevice(Section):
    tp_size: Count = 1
    pp_size: Count = 1
    cp_size: Count = 1


def _module_lists(value: Any) -> Any:
    """Returns a list of module lists. A flat list of modules is one value."""
    is_flat = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return [value] if is_flat else listed(value)


def _one(model: type[BaseModel], name: str) -> Any:
    field = model.model_fields[name]
    return Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation


def _swept(one: Any, to_list: Any = listed) -> Any:
    bounds = Field(min_length=1, max_length=MAX_VALUES)
    return Annotated[tuple[one, ...], bounds, BeforeValidator(to_list)], (None,)


class _Recipe(Section):
    trtllm_version: Literal["0.17.0", "0.18.2"] = "0.17.0"
    recipe_name: Literal["trtllm_trtcloud"] = "trtllm_trtcloud"
    trtllm_model_family: Word | None = None
    quantization: Annotated[
        tuple[Quantization, ...],
        Field(min_length=1, max_length=_MAX_TUPLES),
        BeforeValidator(listed),
    ] = ()
    multidevice: Annotated[
        tuple[MultiDevice, ...],
        Field(min_length=1, max_length=_MAX_TUPLES),
        BeforeValidator(listed),
    ] = ()


class _Tool(Section):
    benchmarking_tool: Literal["gptManagerBenchmark"] = "gptManagerBenchmark"
    enable_trt_overlap: bool | None = None
    first_batch_delay: Integer | None = None
    static_emulated_timeout: Integer | None = None


WITHOUT_FLAG = tuple(name for name in _Tool.model_fields if name != "benchmarking_tool")
BUILD_FIELDS = ("dtype", *options.Build.model_fields)
STATIC_FIELDS = {name.removeprefix("runtime_"): name for name in options.Static.model_fields}
"""The schema's names, and the options'."""

_build: dict[str, Any] = {
    name: _swept(_one(options.Choices, name), _module_lists if "modules" in name else listed)
    for name in BUILD_FIELDS
}
_dynamic: dict[str, Any] = {
    name: _swept(_one(options.Dynamic, name)) for name in options.Dynamic.model_fields
}
_static: dict[str, Any] = {
    theirs: (_one(options.Static, ours), None) for theirs, ours in STATIC_FIELDS.items()
}
Build = create_model("Build", __base__=_Recipe, **_build)
Dynamic = create_model("Dynamic", __base__=Section, **_dynamic)
Static = create_model("Static", __base__=_Tool, **_static)


_COUNT: TypeAdapter[int] = TypeAdapter(Count)


def _users(value: Any) -> Any:
    try:
        return value if value in (None, "max_batch_size") else _COUNT.validate_python(value)
    except ValueError:
        problem = f"needs a positive number or 'max_batch_size', but got {value!r:.80}."
        raise ValueError(problem) from None


class Requests(Section):
    concurrency: Annotated[int | Literal["max_batch_size"] | None, BeforeValidator(_users)] = None
    request_rate: Number | None = None
    request_ratio: Count = 3
    max_num_request: Count = 2000
    input_tokens_mean: Count = 1024
    input_tokens_stdev: _Natural = 0
    output_tokens_mean: Count = 512
    output_tokens_stdev: _Natural = 0
    streaming: bool = True


class PerfConfig(Open):
    static_runtime_config: Static = Static()  # type: ignore[valid-type]
    requests_config: Requests = Requests(concurrency=1)


class Benchmark(Section):
    run_summarize_py: bool = False
    do_test_run: bool = True
    dynamic_runtime_config: Dynamic = Dynamic()  # type: ignore[valid-type]
    perf_configs: Annotated[tuple[PerfConfig, ...], Field(max_length=MAX_WORKLOADS)] = ()


class Hardware(Section):
    os: Literal["linux", "windows"] = "linux"
    gpu: Word
    """Any entry of the catalogue, which has all of the schema's."""


class SearchStrategy(Section):
    name: Literal["grid", "random", "vizier", "heuristic"] = "random"
    max_trials: Count = 32
    batch_size: Count | None = None
    use_priority_trials: bool = True
    optimization_objective: Literal["throughput", "latency"] = "throughput"
    model_architecture: Word | None = None
    """Any entry of the shapes table, which has all of the schema's."""


class SweepConfig(Section):
    search_strategy: SearchStrategy = SearchStrategy()
    build_inputs: Annotated[tuple[BuildInput, ...], Field(min_length=1)]
    build_output: NgcOutput | None = None
    benchmark: Benchmark = Benchmark()
    hardware: Hardware
    trtllm_build: Build  # type: ignore[valid-type]
