"""Describes `sglang serve`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from enginesweep.backends.server_flags.backend import backend_of
from enginesweep.backends.server_flags.read_back import ServerFlags
from enginesweep.backends.server_flags.server import ServerProgram
from enginesweep.backends.sglang import auto, flags, read_back, rules
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import OptionRole

_COMPILE_S = 1200
"""DeepGEMM compiles its kernels at a model's first start, which its log puts at 10-20 minutes."""
_USUAL_MEMORY_SHARE = 0.85
"""SGLang works out its own share for each GPU and batch. This one is only for the search."""


def _roles_in(values: Mapping[str, Sequence[Scalar]]) -> dict[str, OptionRole | None]:
    """Returns the roles that depend on other flags.

    With `--enable-dp-attention`, `--dp-size` counts attention ranks and adds no devices.
    """
    switched = {bool(value) for value in values.get("enable_dp_attention", [False])}
    if True not in switched:
        return {}
    return {"dp_size": None if False in switched else OptionRole.ATTENTION_RANKS}


SERVER = ServerProgram(
    name="SGLang",
    serve=("sglang", "serve"),
    help=("sglang", "serve", "--help"),
    own_help=flags.own_help,
    version=("sglang", "version"),
    variable="ENGINESWEEP_SGLANG",
    flags=ServerFlags(flags.SYNTAX, read_back.read_settings, read_back.is_same),
    roles={
        "context_length": OptionRole.CONTEXT_LENGTH,
        "max_prefill_tokens": OptionRole.STEP_TOKENS_CAP,
        "cuda_graph_max_bs_decode": OptionRole.CUDA_GRAPH_BATCH_SIZE,
        "disable_decode_cuda_graph": OptionRole.EAGER,
        "moe_runner_backend": OptionRole.OTHER_PRECISION,
        "enable_tf32_matmul": OptionRole.OTHER_PRECISION,
        "enable_fp32_lm_head": OptionRole.OTHER_PRECISION,
        "speculative_accept_threshold_single": OptionRole.OTHER_PRECISION,
        "speculative_accept_threshold_acc": OptionRole.OTHER_PRECISION,
    },
    roles_in=_roles_in,
    defaults={
        "tp_size": 1,
        "pp_size": 1,
        "dp_size": 1,
        "mem_fraction_static": _USUAL_MEMORY_SHARE,
    },
    devices=rules.devices,
    objections=rules.objections,
    without_effect=rules.without_effect,
    speculation=r"speculative_\w+",
    cache_variable="SGLANG_CACHE_DIR",
    reserved={
        "((smg_)?grpc_mode|encoder_only|is_embedding|skip_tokenizer_init)=true"
        "|disaggregation_mode=(prefill|decode)": "would leave a trial no completions to measure. "
        "Remove it.",
        "base_gpu_id=[1-9].*|gpu_id_step=(?!1$|null).*": "would pass over the GPUs that a trial is "
        "given. Remove it.",
        "watermark_key(_b)?=.*": "is a secret, and sweep files are stored. Remove it.",
        "served_model_name=.*:.*": "has a colon, which SGLang keeps for naming LoRA adapters.",
    },
    reporting=["enable_cache_report", "enable_metrics"],
    ready_route="/ready",
    warm_up_s=lambda _: _COMPILE_S,
)

BACKEND = replace(backend_of(SERVER), auto=auto.AUTO)
