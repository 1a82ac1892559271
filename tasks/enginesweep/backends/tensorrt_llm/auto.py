"""How tensorrt-llm spells `options: auto`."""

import json
from collections.abc import Iterator

from enginesweep.backends.interface import AutoOptions, Job
from enginesweep.backends.tensorrt_llm import effective, options, yaml_options
from enginesweep.core.auto_options import Advice, Offer, Offers, Suggestion
from enginesweep.core.config.space import Options, Space
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.models import resolve

_NATIVE_FORMATS = {"full_prec": 0, "fp8": 89, "nvfp4": 100}
"""With the least compute capability of each."""


def _formats(job: Job, is_engine: bool) -> list[Scalar]:
    sm, shape = job.hardware.compute_capability or 0, job.model.shape
    found: list[Scalar] = [name for name, least in _NATIVE_FORMATS.items() if sm >= least]
    is_dense = shape is None or shape.experts == 1
    if is_engine and 80 <= sm < 89 and is_dense:
        found.append("int8_sq")
    return [*found, "int4_awq"] if 80 <= sm < 100 and is_dense else found


def _offers(job: Job) -> Offers:
    is_engine = options.recipe_of(job.space) == "engine"
    has_fp8 = (job.hardware.compute_capability or 0) >= 89
    offers = {
        Role.TENSOR_PARALLEL: Offer("tp_size"),
        Role.PIPELINE_PARALLEL: Offer("pp_size"),
        Role.WEIGHT_FORMAT: Offer("qformat", _formats(job, is_engine)),
        Role.KV_FORMAT: Offer("kv_cache_dtype", [None, "fp8"] if has_fp8 else []),
        Role.BATCH_SIZE: Offer("max_batch_size"),
        Role.STEP_TOKENS: Offer("max_num_tokens"),
        Role.KV_CACHE_SHARE: Offer(
            "kv_cache_free_gpu_mem_fraction", [0.9, 0.95], "max_tokens_in_paged_kvcache"
        ),
        Role.PREFIX_CACHE: Offer("enable_kv_cache_reuse", [False, True]),
    }
    if is_engine:
        return offers
    # Only layers that come with the model: any other draft needs a model or settings of its own.
    own_layers = json.dumps({"decoding_type": "MTP", "num_nextn_predict_layers": 1})
    drafts = [own_layers] if resolve.has_draft_layers(job.model) else []
    return offers | {
        Role.EXPERT_PARALLEL: Offer(
            "ep_size", [None, "{tp_size}"], "moe_(tensor|cluster)_parallel_size"
        ),
        Role.ATTENTION_DATA_PARALLEL: Offer("enable_attention_dp", [False, True]),
        Role.SPECULATION: Offer(yaml_options.SPECULATION, [None, *drafts]),
        Role.STREAM_INTERVAL: Offer("stream_interval", [1, 10]),
        Role.POSTPROCESS_WORKERS: Offer("num_postprocess_workers", [4]),
    }


def _extras(job: Job, advice: Advice) -> Iterator[Suggestion]:
    chunks = "A prompt may then be longer than a step, and does not stall the other requests."
    if options.recipe_of(job.space) == "serve":
        yield Suggestion("enable_chunked_context", [True], chunks)
        why = "Without it, most batches above 32 run without a CUDA graph."
        yield Suggestion("cuda_graph_padding", [True], why)
        return
    why = f"Chunked context and prefix caching need it. {chunks}"
    yield Suggestion("use_paged_context_fmha", [True], why)
    why = "TensorRT then picks kernels for several batch sizes, for a longer build."
    yield Suggestion("multiple_profiles", [True], why)
    why = "Whether cuBLAS or TensorRT's own kernels are faster depends on the format."
    yield Suggestion("gemm_plugin", ["disable", "auto"], why)
    tensor = advice.get(Role.TENSOR_PARALLEL)
    if tensor and list(tensor.values) != [1] and job.model.architecture in effective.FUSING:
        why = "It fuses the exchange between GPUs with the next kernel, which helps small batches."
        yield Suggestion("reduce_fusion", [False, True], why)


def _usual(space: Space, chosen: Options) -> Options:
    if options.recipe_of(space) == "engine":
        return chosen
    entries = (yaml_options.entries(name, value) for name, value in chosen.items())
    return {name: value for pairs in entries for name, value in pairs}


def _decided(job: Job) -> Options:
    """Returns the parallel sizes and formats that a TensorRT-LLM checkpoint has built in."""
    return effective.fixed_by(job) if job.model.trtllm_checkpoint else {}


AUTO = AutoOptions(offers=_offers, extras=_extras, usual_names=_usual, decided=_decided)
