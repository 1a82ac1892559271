"""Kinds of server config. A new one is a module and a line in KINDS."""

from enginesweep.servers import file, llama_server, neuron_vllm, sagemaker, trtllm_serve
from enginesweep.servers.grps import kind as grps
from enginesweep.servers.interface import ServerKind
from enginesweep.servers.triton import kind as triton

KINDS: dict[str, ServerKind] = {
    "llama-server": llama_server.KIND,
    "grps": grps.KIND,
    "triton": triton.KIND,
    "trtllm-serve": trtllm_serve.KIND,
    "neuron-vllm": neuron_vllm.KIND,
    "sagemaker": sagemaker.KIND,
    "file": file.KIND,
}
