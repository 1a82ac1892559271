"""Kinds of server config. A new one is a module, and a line here or an entry point."""

from pathlib import Path

from enginesweep.core.records.run import Plan
from enginesweep.core.registry import Registry
from enginesweep.host.git import Repository
from enginesweep.servers import (
    file,
    llama_server,
    local_files,
    neuron_vllm,
    repository_files,
    sagemaker,
    trtllm_serve,
)
from enginesweep.servers.grps import kind as grps
from enginesweep.servers.interface import Rollout, ServerKind, Target
from enginesweep.servers.manifest import kind as manifest
from enginesweep.servers.triton import kind as triton
from enginesweep.servers.yaml_flags import kind as yaml_flags

_BUILT_IN: dict[str, ServerKind] = {
    "llama-server": llama_server.KIND,
    "grps": grps.KIND,
    "triton": triton.KIND,
    "trtllm-serve": trtllm_serve.KIND,
    "vllm": yaml_flags.VLLM,
    "sglang": yaml_flags.SGLANG,
    "neuron-vllm": neuron_vllm.KIND,
    "sagemaker": sagemaker.KIND,
    "manifest": manifest.KIND,
    "file": file.KIND,
}
KINDS = Registry("kind of server", "enginesweep.server_kinds", ServerKind, _BUILT_IN)


def targets(plan: Plan) -> list[Target]:
    promote = plan.sweep.promote
    repository = Repository(promote.git) if promote.git else None
    return [Target(s, plan.sweep.name, Path(plan.folder), repository) for s in promote.servers]


def kind_of(target: Target) -> ServerKind:
    return KINDS[target.server.kind]


def rollout_of(target: Target) -> Rollout:
    """Returns how the target's configs are read and changed. Promotions ask only here."""
    files = repository_files.ROLLOUT if target.repository else local_files.ROLLOUT
    return kind_of(target).rollout or files
