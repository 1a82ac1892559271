"""How sglang spells `options: auto`."""

from collections.abc import Iterator

from enginesweep.backends.interface import Job
from enginesweep.backends.server_flags import auto
from enginesweep.backends.sglang.flags import SYNTAX
from enginesweep.core.auto_options import Advice, Offer, Offers, Suggestion
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.models import resolve

_GRAPH_OPTIONS = ("cuda_graph_", "disable_cuda_graph", "disable_decode_cuda_graph")


def _drafts(job: Job) -> list[Scalar]:
    own = ["NEXTN"] if resolve.has_draft_layers(job.model) else []
    return [None, *own] if auto.is_hybrid(job) else [None, *own, "NGRAM"]


def _offers(job: Job) -> Offers:
    offers = {
        Role.TENSOR_PARALLEL: Offer("tp_size"),
        Role.PIPELINE_PARALLEL: Offer("pp_size"),
        Role.BATCH_SIZE: Offer("max_running_requests"),
        Role.STEP_TOKENS: Offer("chunked_prefill_size"),
        Role.PREFIX_CACHE: Offer("disable_radix_cache", [True, False]),
    }
    if job.hardware.family != "gpu":
        return offers
    # In the older form of attention DP, dp_size counts ranks that the replica already has.
    if not auto.stated(SYNTAX, job).get("enable_dp_attention"):
        offers[Role.DATA_PARALLEL] = Offer("dp_size")
    has_fp8 = auto.has_fp8(job)
    return offers | {
        Role.EXPERT_PARALLEL: Offer("ep_size", [1, "{tp_size}"], "moe_a2a_backend"),
        Role.ATTENTION_DATA_PARALLEL: Offer(
            "attn_dp_size", [1, "{tp_size}"], "enable_dp_attention|dp_size"
        ),
        Role.WEIGHT_FORMAT: Offer(
            "quantization", [None, "fp8"] if has_fp8 else [], "model|torchao_config|modelopt_quant"
        ),
        Role.KV_FORMAT: Offer("kv_cache_dtype", [None, "fp8_e4m3"] if has_fp8 else []),
        Role.MEMORY_SHARE: Offer("mem_fraction_static", [None, 0.85, 0.9], "max_total_tokens"),
        Role.SPECULATION: Offer("speculative_algorithm", _drafts(job), r"speculative_\w+"),
        Role.STREAM_INTERVAL: Offer("stream_interval", [1, 10]),
    }


def _extras(job: Job, advice: Advice) -> Iterator[Suggestion]:
    if job.hardware.family != "gpu":
        return
    if job.options.get("disable_cuda_graph"):
        yield Suggestion("disable_cuda_graph", [False], "CUDA graphs make most steps much faster.")
    stated = auto.stated(SYNTAX, job)
    if Role.BATCH_SIZE in advice and not any(name.startswith(_GRAPH_OPTIONS) for name in stated):
        why = "Every batch then has a CUDA graph, and none is captured in vain."
        yield Suggestion("cuda_graph_max_bs_decode", ["{max_running_requests}"], why)


AUTO = auto.auto_options(SYNTAX, _offers, _extras)
