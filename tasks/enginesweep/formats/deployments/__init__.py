"""Reads what is deployed from a manifest, a server's config or a script.

The file is untrusted. Nothing in it is executed, and `screening` keeps its secrets, and whatever
would load code, out of the result.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from enginesweep.core.errors import BadInput
from enginesweep.formats import document
from enginesweep.formats.deployments import (
    config_files,
    flag_servers,
    grps,
    llama_server,
    manifests,
    screening,
    scripts,
    trtllm_serve,
)
from enginesweep.formats.deployments.deployment import Deployment, Launch, refusal
from enginesweep.formats.document import Document
from enginesweep.servers.manifest import find

_Found = tuple[Launch, Callable[[], Deployment]]

_IS_MANIFEST = re.compile(
    r"""^[ \t{-]*"?(apiVersion|services|servingEngineSpec|command|args|extraArgs)"?\s*:"""
    r"|[{,] *(command|args|extraArgs): *\["
    r'|[{,] *"(apiVersion|services|servingEngineSpec)" *:',
    re.MULTILINE,
)
_ONLY_IN = {
    "sglang": "model_path tp tp_size dp_size mem_fraction_static context_length attn_dp_size "
    "max_running_requests chunked_prefill_size disable_radix_cache schedule_policy",
    "vllm": "max_model_len max_num_seqs max_num_batched_tokens gpu_memory_utilization "
    "enable_prefix_caching enforce_eager enable_auto_tool_choice uvicorn_log_level",
    "tensorrt-llm": "max_batch_size max_num_tokens max_seq_len kv_cache_config cuda_graph_config "
    "moe_config enable_attention_dp print_iter_log attn_backend scheduler_config",
}
"""Keys that tell whose config a file is."""


def _of_launch(launch: Launch, *, trust: bool) -> _Found:
    readers = {"llama-server": llama_server.deployment, "trtllm-serve": trtllm_serve.deployment}
    return launch, partial(
        readers.get(launch.program, flag_servers.deployment), launch, trust=trust
    )


def _backend_of(config: Document, notes: list[str]) -> str:
    keys = {key.lstrip("-").replace("-", "_") for key in config.data}
    owners = [backend for backend, own in _ONLY_IN.items() if keys.intersection(own.split())]
    if len(owners) == 1:
        return owners[0]
    if not owners and isinstance(config.data.get("model"), str) and "spaces" not in keys:
        notes.append("The file is vLLM's config, by its key 'model' (--backend).")
        return "vllm"
    raise refusal(
        config.location(),
        "is no Kubernetes manifest, Helm values or Compose file, and its keys do not tell one "
        "server's config. If it is a config, name the server with --backend.",
    )


def _of_config(config: Document, backend: str | None, *, trust: bool) -> Sequence[_Found]:
    place, folder, notes = f"{config.path}:1", config.path.parent, list[str]()
    if not isinstance(config.data, dict) or not config.data:
        return []
    if models := grps.models(config):
        return [(launch, partial(grps.deployment, launch, own)) for launch, own in models]
    backend = backend or _backend_of(config, notes)
    if backend == "tensorrt-llm":
        launch = Launch("trtllm-serve", [], place, folder)
        return [(launch, partial(trtllm_serve.deployment, launch, config, trust=trust))]
    if backend not in _ONLY_IN:
        raise refusal(place, f"the backend {backend} has no such config. Leave out --backend.")
    words = list(flag_servers.words_of(config, backend, notes))
    launch = Launch(backend, words, place, folder, server={"kind": backend}, notes=notes)
    return [_of_launch(launch, trust=trust)]


def _servers(
    path: Path, backend: str | None, variables: Mapping[str, str], *, trust: bool
) -> Sequence[_Found]:
    content = re.sub("\r\n?", "\n", document.read_text(path))
    is_script = find.is_script(path.name, content)
    is_yaml = not is_script and path.suffix.lower() in document.SUFFIXES
    if not is_script and _IS_MANIFEST.search(content):
        launches = manifests.launches(content, path, variables, backend)
    elif is_yaml:
        return _of_config(config_files.parse(content, path), backend, trust=trust)
    else:
        launches = scripts.launches(content, path, variables)
        launches = launches or llama_server.launches(content, path)
        if not (launches or is_script) and re.search(r"^[\w-]+:\s", content, re.MULTILINE):
            return _of_config(config_files.parse(content, path), backend, trust=trust)
    return [_of_launch(launch, trust=trust) for launch in launches]


def _choose(servers: Sequence[_Found], select: str | None, path: Path) -> _Found:
    if not servers:
        raise BadInput(
            f"{path}:1: it starts no vLLM, SGLang, trtllm-serve or llama-server, and is no "
            "server's config. Give the file that has the server's command line."
        )
    chosen = [one for one in servers if select is None or select in one[0].names]
    if len(chosen) == 1:
        return chosen[0]
    choices = ", ".join(launch.names[0] for launch, _ in servers if launch.names)
    problem = "it has several servers" if chosen else f"it has no server '{select}'"
    remedy = f"Choose with --select: {choices}." if choices else "Leave out --select."
    raise refusal((chosen or servers)[-1][0].place, f"{problem}. {remedy}")


def read(
    path: Path,
    backend: str | None = None,
    select: str | None = None,
    variables: Mapping[str, str] | None = None,
    *,
    trust: bool = False,
) -> Deployment:
    """Returns the file's server, or raises BadInput with the place and the cause.

    `variables` are values that the file takes from outside. With `trust`, what loads code is kept.
    """
    servers = _servers(path, backend, variables or {}, trust=trust)
    launch, deployment = _choose(servers, select, path)
    screening.hide_secrets(launch.env)
    found = deployment()
    if backend not in (None, found.backend):
        raise refusal(launch.place, f"this server is {found.backend}. Leave out --backend.")
    found.notes[:0] = launch.notes
    return found
