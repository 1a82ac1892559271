"""How vllm spells `options: auto`."""

import json
from collections.abc import Iterator

from enginesweep.backends.interface import Job
from enginesweep.backends.server_flags import auto
from enginesweep.backends.vllm.flags import SYNTAX
from enginesweep.core.auto_options import Advice, Offer, Offers, Suggestion, power_of_two
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.models import resolve

_LARGEST_DEFAULT_GRAPH = 512
_SHORTEST_ON_NEURON = 2048


def _drafts(job: Job) -> list[Scalar]:
    found: list[dict[str, Scalar]] = []
    if resolve.has_draft_layers(job.model):
        found.append({"method": "mtp", "num_speculative_tokens": 1})
    if not auto.is_hybrid(job):
        found.append({"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4})
    return [None, *(json.dumps(config, sort_keys=True) for config in found)]


def _neuron_length(job: Job) -> int:
    stated = auto.stated(SYNTAX, job).get("max_model_len")
    least = max(power_of_two(job.longest_request_tokens), _SHORTEST_ON_NEURON)
    return stated if isinstance(stated, int) else min(least, job.model.context_tokens or least)


def _offers(job: Job) -> Offers:
    offers = {
        Role.TENSOR_PARALLEL: Offer("tensor_parallel_size"),
        Role.PIPELINE_PARALLEL: Offer("pipeline_parallel_size"),
        Role.DATA_PARALLEL: Offer("data_parallel_size"),
        Role.BATCH_SIZE: Offer("max_num_seqs"),
        Role.PREFIX_CACHE: Offer("enable_prefix_caching", [False, True]),
    }
    if job.hardware.family == "neuron":  # Each batch size and each length is compiled.
        batch = Offer("max_num_seqs", reserved_tokens=_neuron_length(job))
        return offers | {Role.BATCH_SIZE: batch}
    offers[Role.STEP_TOKENS] = Offer("max_num_batched_tokens")
    if job.hardware.family == "cpu":
        return offers
    formats = [None, "fp8"] if auto.has_fp8(job) else []
    return offers | {
        Role.EXPERT_PARALLEL: Offer("enable_expert_parallel", [False, True]),
        Role.WEIGHT_FORMAT: Offer("quantization", formats, r"model|quantization_config.*"),
        Role.KV_FORMAT: Offer("kv_cache_dtype", formats),
        Role.CONTEXT_LENGTH: Offer("max_model_len", rivals="config"),
        Role.MEMORY_SHARE: Offer(
            "gpu_memory_utilization", [None, 0.95], "kv_cache_memory_bytes|num_gpu_blocks_override"
        ),
        Role.SPECULATION: Offer("speculative_config", _drafts(job), "spec_(method|model|tokens)"),
        Role.STREAM_INTERVAL: Offer("stream_interval", [1, 10]),
    }


def _extras(job: Job, advice: Advice) -> Iterator[Suggestion]:
    if job.hardware.family == "neuron" and job.space.baseline is None:
        why = "Graphs are compiled for every length up to this one, and longer requests fail."
        yield Suggestion("max_model_len", [_neuron_length(job)], why)
    if job.hardware.family != "gpu":
        return
    if job.options.get("enforce_eager"):
        yield Suggestion("enforce_eager", [False], "CUDA graphs make most steps much faster.")
    stated = auto.stated(SYNTAX, job)
    has_graphs = not any(
        n.startswith(("enforce_eager", "compilation_", "cudagraph_")) for n in stated
    )
    batch = advice.get(Role.BATCH_SIZE)
    if has_graphs and batch and max(int(str(n)) for n in batch.values) > _LARGEST_DEFAULT_GRAPH:
        why = f"Otherwise batches above {_LARGEST_DEFAULT_GRAPH} may run without a CUDA graph."
        size = f"{{max(max_num_seqs, {_LARGEST_DEFAULT_GRAPH})}}"
        yield Suggestion("max_cudagraph_capture_size", [size], why)


AUTO = auto.auto_options(SYNTAX, _offers, _extras)
