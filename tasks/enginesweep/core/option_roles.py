"""What an option means, whatever a backend calls it. `Backend.roles` says so for each space."""

import functools
import re
from collections.abc import Mapping
from enum import StrEnum, auto

from enginesweep.core.fields import Scalar, as_text


class OptionRole(StrEnum):
    DEVICES = auto()
    TENSOR_PARALLEL = auto()
    PIPELINE_PARALLEL = auto()
    DATA_PARALLEL = auto()
    ATTENTION_DATA_PARALLEL = auto()
    """A switch. Each tensor parallel rank then has its own requests and KV cache, and BATCH_SIZE
    and STEP_TOKENS hold for each rank."""
    ATTENTION_RANKS = auto()
    """Into how many groups the tensor parallel ranks fall, each with its own requests and KV cache.
    BATCH_SIZE and STEP_TOKENS are divided among them."""
    EXPERT_PARALLEL = auto()
    """Among how many of the tensor parallel ranks the experts are divided."""
    BATCH_SIZE = auto()
    """The most requests that are served at once."""
    BATCH_SIZE_CAP = auto()
    STEP_TOKENS = auto()
    """The most tokens that one step computes."""
    STEP_TOKENS_CAP = auto()
    CONTEXT_LENGTH = auto()
    MEMORY_SHARE = auto()
    KV_CACHE_SHARE = auto()
    WEIGHT_FORMAT = auto()
    DTYPE = auto()
    KV_FORMAT = auto()
    """Of the cache's keys, and of its values unless V_FORMAT is set."""
    V_FORMAT = auto()
    QUANTIZATION_BLOCK = auto()
    OTHER_PRECISION = auto()
    CHUNKED_PREFILL = auto()
    """A switch. Without it, a prompt must fit STEP_TOKENS."""
    PREFIX_CACHE = auto()
    SPECULATION = auto()
    """A switch, a method, a draft model, or a mapping with these and the sizes below."""
    DRAFT_STEPS = auto()
    """How many tokens ahead a draft goes. Unset, it is DRAFT_TOKENS."""
    DRAFT_TOKENS = auto()
    """The drafted tokens that a step checks. With more than DRAFT_STEPS, they form a tree."""
    CUDA_GRAPHS = auto()
    EAGER = auto()
    """A switch that turns CUDA_GRAPHS off."""
    CUDA_GRAPH_BATCH_SIZE = auto()
    """The largest batch that has a graph. Null follows BATCH_SIZE."""
    CUDA_GRAPH_PADDING = auto()
    """A switch. Without it, only a batch of exactly a graph's size runs as a graph."""
    STREAM_INTERVAL = auto()
    """The tokens in each event of a stream."""
    POSTPROCESS_WORKERS = auto()
    """The processes that turn tokens into replies. With none, the server's front end does."""
    THREADS = auto()
    """The CPU threads that compute."""


Roles = Mapping[str, OptionRole]
"""By the name of an option or a setting."""

_R = OptionRole
PARALLEL_SIZES = (_R.TENSOR_PARALLEL, _R.PIPELINE_PARALLEL, _R.DATA_PARALLEL)
NUMBER_FORMATS = (_R.WEIGHT_FORMAT, _R.DTYPE, _R.KV_FORMAT, _R.V_FORMAT)
PRECISIONS = (*NUMBER_FORMATS, _R.QUANTIZATION_BLOCK, _R.OTHER_PRECISION)
DRAFTING = (_R.SPECULATION, _R.DRAFT_STEPS, _R.DRAFT_TOKENS)

# The names of the first column are also logged and compared under the first of them. That column
# must not change, because MLflow knows an imported row by those names. Add to the second.
_USUAL_NAMES = {
    _R.TENSOR_PARALLEL: (
        "tensor_parallel_size tp tp_size tensor_parallel tensor_parallelism_degree",
        "tensor_parallelism num_shard",
    ),
    _R.PIPELINE_PARALLEL: (
        "pipeline_parallel_size pp pp_size pipeline_parallel",
        "pipeline_parallelism",
    ),
    _R.DATA_PARALLEL: ("data_parallel_size dp dp_size data_parallel", "cp_size"),
    _R.ATTENTION_DATA_PARALLEL: ("", "enable_attention_dp"),
    _R.ATTENTION_RANKS: ("", "attention_dp attention_dp_size attn_dp_size"),
    _R.EXPERT_PARALLEL: (
        "",
        "ep ep_size expert_parallel expert_parallel_size enable_expert_parallel moe_ep_size "
        "moe_expert_parallel_size",
    ),
    _R.BATCH_SIZE: (
        "max_batch_size max_num_seqs batch_size max_batch",
        "parallel max_running_requests max_seqs",
    ),
    _R.STEP_TOKENS: (
        "max_num_tokens max_num_batched_tokens",
        "chunked_prefill_size ctx_tokens max_batch_prefill_tokens ubatch_size",
    ),
    _R.BATCH_SIZE_CAP: ("", "runtime_max_batch_size"),
    _R.STEP_TOKENS_CAP: ("", "runtime_max_num_tokens"),
    _R.CONTEXT_LENGTH: ("max_seq_len sequence_length max_model_len", ""),
    _R.MEMORY_SHARE: ("", "gpu_memory_utilization mem_fraction_static cuda_memory_fraction"),
    _R.KV_CACHE_SHARE: (
        "",
        "kv_cache_free_gpu_mem_fraction kv_cache_free_gpu_memory_fraction free_gpu_memory_fraction",
    ),
    _R.WEIGHT_FORMAT: (
        "quantization quant qformat quantisation quantize",
        "quant_algo weight_format",
    ),
    _R.DTYPE: ("", "dtype torch_dtype"),
    _R.KV_FORMAT: ("", "kv_cache_dtype kv_dtype kv_cache_quant_algo cache_type_k"),
    _R.V_FORMAT: ("", "cache_type_v"),
    _R.SPECULATION: (
        "",
        "speculative speculation speculative_decoding spec_decode speculative_config "
        "speculative_algorithm speculative_method speculative_model spec_method spec_type "
        "speculative_decoding_mode draft_model model_draft",
    ),
    _R.DRAFT_STEPS: ("", "speculative_num_steps spec_steps"),
    _R.DRAFT_TOKENS: (
        "",
        "num_speculative_tokens speculative_num_draft_tokens spec_tokens num_draft_tokens "
        "max_draft_len num_nextn_predict_layers draft_max",
    ),
    _R.CUDA_GRAPHS: (
        "",
        "cuda_graph cuda_graphs use_cuda_graph enable_cuda_graph cuda_graph_mode cudagraph_mode",
    ),
    _R.EAGER: ("", "enforce_eager eager disable_cuda_graph"),
    _R.CUDA_GRAPH_BATCH_SIZE: (
        "",
        "cuda_graph_max_bs cuda_graph_max_batch_size max_cudagraph_capture_size",
    ),
    _R.STREAM_INTERVAL: ("", "stream_interval"),
    _R.THREADS: ("", "threads n_threads num_threads omp_num_threads"),
}
_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in " ".join(names).split()}
_COMMON = {name: names.split()[0] for names, _ in _USUAL_NAMES.values() for name in names.split()}
_ANY_PRECISION = re.compile(r"quant|qformat|dtype|precision|cache.type|gguf", re.IGNORECASE)
_SPECULATION = re.compile(
    r"speculat|^spec(_|$)|(^|_)draft(_|$)|^(md|hfd)$|ngram|eagle|medusa|lookahead_decoding"
)
_METHOD = re.compile(r"(algorithm|method|type|mode)$")
_OFF = ("null", "none", "false", "off", "no", "0", "", "{}")

LEVEL_OPTIONS = ("max_batch_size", "batch_size", "parallel", "max_num_seqs")
"""The names of BATCH_SIZE that the sweep file's schema allows as a `concurrency`."""


@functools.cache
def usual_role(name: str) -> OptionRole | None:
    """Returns the role that an option or a flag of this name has in most servers."""
    section, _, plain = name.lower().lstrip("-").replace("-", "_").rpartition(".")
    if section == "speculative_config" and plain in ("method", "decoding_type"):
        return _R.SPECULATION
    return _ROLES.get(plain) or (_R.OTHER_PRECISION if _ANY_PRECISION.search(name) else None)


def speculation_in(settings: Mapping[str, Scalar]) -> str | None:
    """Returns the option or flag that turns speculative decoding on, if there is one."""
    plain = {name: name.lower().lstrip("-").replace("-", "_") for name in settings}
    about = [name for name in settings if _SPECULATION.search(plain[name])]
    # Options such as the number of drafts mean nothing where no method is chosen.
    deciding = [name for name in about if _METHOD.search(plain[name])] or about
    return next((name for name in deciding if as_text(settings[name]).lower() not in _OFF), None)


def common_name(option: str) -> str:
    """Returns the name under which an option compares with the same thing in other tools."""
    return _COMMON.get(option, option)


def requests_at_once(settings: Mapping[str, Scalar], batch_size: str) -> int:
    """Returns how many requests the whole server takes at once, by the setting `batch_size`."""
    by_role = {usual_role(name): value for name, value in settings.items()}
    is_per_rank = by_role.get(_R.ATTENTION_DATA_PARALLEL) is True
    ranks = by_role.get(_R.TENSOR_PARALLEL) if is_per_rank else None
    return int(str(settings[batch_size])) * (ranks if isinstance(ranks, int) else 1)
