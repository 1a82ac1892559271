"""Options that are written as keys of trtllm-serve's YAML, such as `speculative_config`.

Some keys are a named option in another spelling. `expanded` gives those their usual name, so that
the rules see them, and leaves the others to be passed on as they are.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from enginesweep.backends.tensorrt_llm import options, serve_config
from enginesweep.core.config.space import ENV_PREFIX, Options, Space
from enginesweep.core.errors import KeyPath, Problem, suggest
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.option_data import as_data

RULE = "yaml_keys"
SPECULATION = "speculative_config"
DECODING_TYPE = f"{SPECULATION}.decoding_type"
_NAMES = {key: name for name, key in serve_config.KEYS.items()}
_SECTIONS = {key.partition(".")[0] for key in _NAMES if "." in key}
# Of TorchLlmArgs, from 1.0 to the candidates of 1.4. The installed class has the last word.
_TOP_LEVEL = """
    attention_dp_config batch_wait_max_tokens_ratio batch_wait_timeout_iters
    batch_wait_timeout_ms cache_transceiver_config checkpoint_format context_parallel_size
    cp_config custom_tokenizer decoding_config disable_flashinfer_sampling enable_autotuner
    enable_energy_metrics enable_iter_perf_stats enable_iter_req_stats
    enable_layerwise_nvtx_marker enable_lm_head_tp_in_adp enable_locality_domains enable_lora
    enable_min_latency enable_sleep fail_fast_on_attention_window_too_large
    force_dynamic_quantization garbage_collection_gen0_threshold gather_generation_logits
    generation_config gpus_per_node guided_decoding_backend iter_stats_max_iterations
    kv_connector_config layer_wise_benchmarks_config load_format lora_config max_beam_width
    max_input_len max_stats_len mm_encoder_only model_kwargs moe_cluster_parallel_size
    moe_tensor_parallel_size multimodal_config num_serve_frontends nvfp4_gemm_config
    orchestrator_type otlp_traces_endpoint peft_cache_config perf_metrics_max_requests
    postprocess_tokenizer_dir pp_partition prefill_capture_num_tokens prefill_cuda_graph_backend
    print_iter_log ray_placement_config ray_worker_extension_cls ray_worker_nsight_options
    reasoning_parser request_stats_max_iterations return_perf_metrics sampler_force_async_worker
    sampler_type skip_tokenizer_init sleep_config sparse_attention_config speculative_config
    tokenizer_mode tokenizer_revision torch_compile_config use_cute_dsl_blockscaling_bmm
    use_cute_dsl_blockscaling_mm"""
_KNOWN = {*_TOP_LEVEL.split(), *_SECTIONS, *(key for key in _NAMES if "." not in key)}
_LISTS = (
    serve_config.GRAPH_SIZES,
    "kv_cache_config.max_attention_window",
    "torch_compile_config.capture_num_tokens",
    "prefill_capture_num_tokens",
    "pp_partition",
)
_SET_ELSEWHERE = {
    "model": "the sweep's 'model'",
    "revision": "the sweep's 'revision'",
    "tokenizer": "the sweep's 'inputs.tokenizer'",
    **dict.fromkeys(("backend", "recipe", "trtllm_version"), "the space's own 'trtllm_version'"),
    "trust_remote_code": "the space's own 'trust_remote_code'",
    "env_overrides": "an option such as env.TRTLLM_ENABLE_PDL",
}


def is_key(name: str) -> bool:
    """Tells whether an option of the serve recipe is written as a key of the YAML."""
    return name not in serve_config.DEFAULTS and not name.startswith(ENV_PREFIX)


def is_known(name: str) -> bool:
    """Tells whether the name is a top-level key of the YAML, or lies below one."""
    return name.partition(".")[0] in _KNOWN


def _is_section(name: str) -> bool:
    return name in _KNOWN and name.endswith("_config") and name != "generation_config"


def usual_name(name: str) -> str:
    return _NAMES.get(name, name)


def _as_option(data: Any) -> Scalar:
    return json.dumps(data, sort_keys=True) if isinstance(data, dict | list) else data


def entries(name: str, value: Scalar) -> Iterator[tuple[str, Scalar]]:
    """Yields what one option sets, by the usual name where there is one."""
    data = as_data(value)
    if name == serve_config.GRAPHS:  # As in the YAML, null turns them off.
        yield "cuda_graph_mode", value is not None
    if name in _SECTIONS:
        for key, inner in (data if isinstance(data, dict) else {}).items():
            yield from entries(f"{name}.{key}", _as_option(inner))
    elif (usual := usual_name(name)) == name:
        yield name, value
    else:
        value = None if usual == "kv_cache_dtype" and value == "auto" else value
        yield usual, getattr(options.Choices.model_validate({usual: value}), usual)


def _leave_out(found: Options, name: str) -> None:
    """Removes a dotted key from each mapping above it."""
    for section, value in found.items():
        if name.startswith(f"{section}.") and isinstance(data := as_data(value), dict):
            *path, leaf = name.removeprefix(f"{section}.").split(".")
            inner = data
            for part in path:
                inner = inner[part] if isinstance(inner.get(part), dict) else {}
            inner.pop(leaf, None)
            found[section] = _as_option(data)


def _speculation_is_off(found: Options) -> bool:
    section = as_data(found.get(SPECULATION))
    in_section = section.get("decoding_type", "") if isinstance(section, dict) else ""
    return found.get(DECODING_TYPE, in_section) is None


def expanded(chosen: Mapping[str, Scalar]) -> Options:
    """Returns a candidate's options under their usual names."""
    found: Options = {}
    for name, value in sorted(chosen.items()):  # A dotted key follows its mapping, and wins.
        if not is_key(name):
            found[name] = value
        else:
            found.update(entries(name, _as_option(as_data(value))))
    if _speculation_is_off(found):
        found[SPECULATION] = None
    off = []
    for name in [name for name, value in found.items() if value is None]:
        _leave_out(found, name)
        off.append(f"{name}.")
    if found.get("cuda_graph_mode") is False:
        off.append(f"{serve_config.GRAPHS}.")
    return {name: None if name.startswith(tuple(off)) else value for name, value in found.items()}


def without(name: str, value: Scalar, unwanted: re.Pattern[str]) -> Scalar:
    """Returns an option's value without the keys that match, which then take their defaults."""
    if unwanted.search(name):
        return None
    if not isinstance(data := as_data(value), dict):
        return value
    return _as_option({key: data[key] for key in data if not unwanted.search(f"{name}.{key}")})


def _values(space: Space, name: str) -> Iterator[tuple[KeyPath, Scalar]]:
    for index, value in enumerate(space.grid.values[name]):
        yield ("options", name, index), value
    for place, chosen in (space.named_candidates | {("reference",): space.reference}).items():
        if name in chosen:
            yield (*place, name), space.point_with(chosen)[name]


def _checked_entries(name: str, value: Scalar, place: KeyPath) -> Options:
    if _is_section(name) and not isinstance(as_data(value), dict | None):
        raise Problem(f"needs a mapping or null, but got {as_text(value)}.", place)
    try:
        found = dict(entries(name, value))
    except ValidationError as error:
        first_error = error.errors()[0]
        raise Problem(
            f"{first_error['input']!r} will not do: {first_error['msg']}.", place
        ) from None
    ranks = found.get("context_parallel_size")
    if ranks is not None and (type(ranks) is not int or ranks < 1):
        raise Problem(f"needs a number of GPUs, but got {as_text(ranks)}.", place)
    for key in found.keys() & set(_LISTS):
        if not isinstance(as_data(found[key]), list | None):
            raise Problem(
                f"{key} takes a list, and an option's list is swept. Write [[1, 2, 4]].", place
            )
    return found


def _review_name(space: Space, name: str) -> Iterator[str]:
    top, place = name.partition(".")[0], ("options", name)
    if top in _SET_ELSEWHERE:
        raise Problem(f"is no option. Use {_SET_ELSEWHERE[top]}.", place)
    if not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)*", name, re.ASCII):
        raise Problem("is no key of trtllm-serve's YAML. Write one such as a_config.key.", place)
    if name != top and top in serve_config.DEFAULTS.keys() | _NAMES.keys():
        raise Problem(f"cannot be set, because {top} holds one value.", place)
    if is_known(name) or RULE in space.settings.get("skip_checks", ()):
        return
    if name == top:
        remedy = suggest(name, sorted({*serve_config.DEFAULTS, *_KNOWN}))
        remedy += f" If your release has this key, add {RULE} to 'skip_checks'."
        raise Problem(f"unknown key '{name}'. {remedy}", place)
    yield f"'{top}' is no known section of trtllm-serve's YAML, so '{name}' may be refused."


def review(space: Space) -> Iterator[str]:
    """Raises Problem for a key that cannot work, or that two options set. Yields warnings."""
    setters = {name: name for name in space.options if not is_key(name)}
    for name in sorted(filter(is_key, space.options)):
        yield from _review_name(space, name)
        for place, value in _values(space, name):
            for key in _checked_entries(name, value, place):
                other = setters.setdefault(key, name)
                if other != name and not name.startswith(f"{other}."):
                    raise Problem(f"sets what '{other}' sets too. Remove one.", place)
    if serve_config.GRAPH_SIZES in setters and "cuda_graph_max_batch_size" in setters:
        yield f"Where {serve_config.GRAPH_SIZES} is set, it replaces the graphs' max_batch_size."


def values_of(space: Space, setting: str) -> list[Scalar]:
    """Returns the values that a space gives a setting or anything below it, in any spelling."""
    section = serve_config.KEYS.get(setting, setting).partition(".")[0]
    names = [name for name in space.options if name.partition(".")[0] in (setting, section)]
    first, values = space.point(0), space.grid.values
    points = (expanded(first | {name: value}) for name in names for value in values[name])
    return [v for point in points for n, v in point.items() if f"{n}.".startswith(f"{setting}.")]


def speculations(space: Space) -> Iterator[dict[str, Any]]:
    """Yields each `speculative_config` that one option's values give, in any spelling."""
    names = [name for name in space.options if name.partition(".")[0] == SPECULATION]
    # With the others at a value that is not null, or a first null would hide them all.
    on = {name: next(filter(None, space.grid.values[name]), None) for name in names}
    for name in names:
        for value in space.grid.values[name]:
            found = expanded(space.point(0) | on | {name: value})
            if (section := serve_config.mapping(found).get(SPECULATION)) is not None:
                yield section


def keys_of(chosen: Mapping[str, Scalar]) -> set[str]:
    """Returns the dotted keys that these options decide, also by being null."""
    found = expanded(chosen)
    return {serve_config.KEYS.get(n, n) for n in found if is_key(n) or n in serve_config.KEYS}
