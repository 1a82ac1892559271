"""Describes `vllm serve`."""

from dataclasses import replace

from enginesweep.backends.server_flags.backend import backend_of
from enginesweep.backends.server_flags.read_back import ServerFlags
from enginesweep.backends.server_flags.server import ServerProgram
from enginesweep.backends.vllm import auto, read_back, rules
from enginesweep.backends.vllm.flags import SYNTAX
from enginesweep.core.option_roles import OptionRole

_NEURON_COMPILE_S = 7200
"""The Neuron plugin compiles a graph for every bucket of lengths at its first start."""

SERVER = ServerProgram(
    name="vLLM",
    serve=("vllm", "serve"),
    help=("vllm", "serve", "--help=all"),
    version=("vllm", "--version"),
    variable="ENGINESWEEP_VLLM",
    flags=ServerFlags(SYNTAX, read_back.read_settings, read_back.is_same),
    roles={
        "enable_chunked_prefill": OptionRole.CHUNKED_PREFILL,
        "moe_backend": OptionRole.OTHER_PRECISION,
    },
    defaults={
        "tensor_parallel_size": 1,
        "pipeline_parallel_size": 1,
        "data_parallel_size": 1,
        "gpu_memory_utilization": rules.MEMORY_SHARE,
    },
    devices=rules.devices,
    objections=rules.objections,
    speculation=r"speculative_config(\..*)?|spec_(method|model|tokens)",
    env={"VLLM_NO_USAGE_STATS": "1"},
    cache_variable="VLLM_CACHE_ROOT",
    key_variable="VLLM_API_KEY",
    # The Neuron plugin refuses to start while the runtime's own variable is set.
    renamed_env={"NEURON_RT_VISIBLE_CORES": "NEURON_VISIBLE_DEVICES"},
    # A build for GPUs cannot even print its version without one, unless it is told this.
    help_env_without_devices={"VLLM_TARGET_DEVICE": "cpu"},
    reserved={
        "(uds|grpc|headless)=.*": "would leave a trial no HTTP port to measure. Remove it.",
        r"speculative_config\S*=.*\bsynthetic\b.*": "fakes accepted drafts. Remove it.",
    },
    worker_options=["enforce_eager", "gpu_memory_utilization", "distributed_executor_backend"],
    reporting=["enable_prompt_tokens_details"],
    warm_up_s=lambda case: _NEURON_COMPILE_S if case.job.hardware.family == "neuron" else 0,
)

BACKEND = replace(backend_of(SERVER), auto=auto.AUTO)
