"""Runs `optimum-cli export neuron`, and makes sure that it exported what was asked for."""

import json
import logging
import re
import shutil
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from enginesweep.backends.interface import CommandContext, Job, Runner
from enginesweep.backends.neuron import compile_cache, hub_cache, toolchain
from enginesweep.backends.neuron.options import Export, Settings
from enginesweep.core.config.space import Options, variables_in
from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.core.fields import as_text
from enginesweep.core.model import Access, Model
from enginesweep.host.processes.children import Command
from enginesweep.models import downloads, resolve

log = logging.getLogger(__name__)

PLAIN = re.compile(r"[A-Za-z0-9_./][A-Za-z0-9_./@+-]*")
"""optimum-cli joins its arguments with spaces, unquoted, and hands them to a shell."""
PLAIN_RULE = (
    "optimum-cli passes it through a shell, so it may have only letters, digits and _ . / @ + -"
)
_OTHER_RUNTIMES = (".gguf", ".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite")
_GENERATION_CONFIG = "generation_config.json"


def environment(job: Job) -> dict[str, str]:
    repo = Settings(**job.space.settings).cache_repo
    return job.space.environment(job.options) | ({hub_cache.REPO_VARIABLE: repo} if repo else {})


def goes_by_id(model: Model, export: Export) -> bool:
    """Tells whether optimum-cli, given the model's id, would get the files that the sweep means."""
    # The server of a decoder fetches only safetensors for an engine that was exported by id.
    names = resolve.checkpoint_files(model)
    if export.kind == "decoder" and any(re.match(r"pytorch_model.*\.bin$", n) for n in names):
        return False
    is_on_hub = not model.folder and not downloads.is_address(model.id)
    return is_on_hub and model.tokenizer is None and model.access == Access()


def command(job: Job, export: Export, target: str, source: str, context: CommandContext) -> Command:
    values = {"instance_type": target, **export.flags}
    flags = [word for name, value in values.items() for word in (f"--{name}", as_text(value))]
    if export.kind != "decoder":
        flags.append("--disable-validation")  # It would load the model on cores not leased to it.
    arguments = ("export", "neuron", "-m", source, *flags, context.engine_dir)
    # The default scratch folder is one for the whole host, and each export empties it.
    env = {"BASE_COMPILE_WORK_DIR": f"{context.work_dir}/compile/", **environment(job)}
    made = toolchain.command(
        context.toolchain, *arguments, env=env, handed_in=variables_in(job.options)
    )
    return replace(made, folder=Path(context.work_dir))


def _plain(path: Path, link: Path) -> str:
    """Returns the folder, or a link to it if optimum-cli's shell would misread its own path."""
    if PLAIN.fullmatch(str(path)):
        return str(path)
    if not PLAIN.fullmatch(str(link)):
        remedy = "Move it, or set ENGINESWEEP_RUNTIME to a plain path, where a link to it can be."
        raise TrialFailure("unavailable", f"cannot use {path}: {PLAIN_RULE}. {remedy}")
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    return str(link)


def source_files(model: Model, export: Export) -> list[str]:
    """Returns what an export from a folder reads, without the same weights in other formats."""
    if export.kind != "diffusion":
        return resolve.checkpoint_files(model)
    safe = any(name.endswith(".safetensors") for name in model.files)
    spare = (*_OTHER_RUNTIMES, *((".bin", ".pt", ".pth", ".ckpt") if safe else ()))
    return [name for name in model.files if not name.endswith(spare)]


def weights_files(model: Model) -> list[str]:
    """Returns what the server fetches from the Hub for a decoder that was exported by its id."""
    return [name for name in resolve.checkpoint_files(model) if ".safetensors" in name]


def holds_weights(engine_files: Iterable[str]) -> bool:
    """Tells whether a decoder's engine has its own weights, as one exported from a folder has."""
    return any(name.startswith("checkpoint/") for name in engine_files)


def files_to_add(model: Model, export: Export) -> list[str]:
    """Returns what the exporter leaves out. vLLM takes stop tokens and default sampling from it."""
    is_needed = export.kind == "decoder" and _GENERATION_CONFIG in model.files
    return [_GENERATION_CONFIG] if is_needed else []


def _neuron_config(engine_dir: str) -> dict[str, Any]:
    try:
        return dict(json.loads(Path(engine_dir, "neuron_config.json").read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        message = f"the export left no readable neuron_config.json ({error})"
        raise TrialFailure("invalid", message) from None


def read_back(export: Export, context: CommandContext) -> Options:
    """Returns the versions and the target that the engine loads with.

    Raises TrialFailure if it is not what was asked for.
    """
    assert context.toolchain
    optimum_neuron, compiler = toolchain.versions(context.toolchain)
    versions: Options = {"optimum_neuron_version": optimum_neuron, "neuronxcc_version": compiler}
    compiled = "model.pt" if export.kind == "decoder" else "*.neuron"
    # A traced Qwen3 for embeddings is laid out like a decoder.
    if not any(any(Path(context.engine_dir).rglob(name)) for name in (compiled, "model.pt")):
        raise TrialFailure("invalid", f"the export ended well, but left no {compiled}")
    if export.kind == "decoder":
        recorded = _neuron_config(context.engine_dir)
        for key, wanted in (hub_cache.recorded_shape(export, context.toolchain) | versions).items():
            if recorded.get(key) != wanted:
                message = f"the engine has {key} {recorded.get(key)}, but {wanted} was asked for"
                raise TrialFailure("invalid", message)
    return versions | {"target": context.toolchain.target}


def _is_listed(job: Job, export: Export, context: CommandContext, repo: str) -> bool | None:
    assert context.toolchain
    if export.kind != "decoder":
        return False  # The exporter fills the cache for a traced model, but never reads it.
    try:
        return hub_cache.has(repo, job, export, context.toolchain)
    except Unavailable as outage:
        log.warning("%s Exporting all the same.", outage)
        return None


def perform(job: Job, export: Export, context: CommandContext, run: Runner) -> Options:
    """Exports the pinned commit. With graphs in the cache, that downloads and does not compile.

    The exporter has no flag for a revision. A Hub id is preferred all the same, because only that
    leaves a registry entry, and an engine without a copy of the weights.
    """
    assert context.toolchain
    model, work_dir, target = job.model, Path(context.work_dir), str(context.toolchain.target)
    repo = hub_cache.custom_repo(job) or hub_cache.PUBLIC_REPO
    listed = _is_listed(job, export, context, repo)
    engine_dir = Path(context.engine_dir)
    plain = replace(context, engine_dir=_plain(engine_dir, work_dir / "engine"))

    def is_head() -> bool:
        return resolve.pin(model.id, work_dir).commit == model.commit

    def export_from(source: str) -> Options:
        compile_cache.clear_leftovers(environment(job))
        began_s = time.monotonic()
        output = run(command(job, export, target, source, plain))
        compile_s = time.monotonic() - began_s
        read_back(export, context)
        for name in files_to_add(model, export):
            shutil.copyfile(resolve.fetch(model, [name]) / name, engine_dir / name)
        # The registry does not record compiler flags, so a listed entry may have other graphs.
        fetched = "Fetched cached" in output or not toolchain.compiler_flags(environment(job))
        hit = listed and fetched and "will be recompiled" not in output
        return {"compile_s": compile_s, "cache_hit": hit, "cache_repo": repo}

    if goes_by_id(model, export) and is_head():
        facts = export_from(model.id)
        if export.kind == "decoder":
            pinned = _neuron_config(context.engine_dir).get("checkpoint_revision") == model.commit
        else:
            pinned = is_head()
        if pinned:
            return facts | {"exported_from": "hub"}
        log.warning("%s moved during the export. Exporting commit %s.", model.id, model.commit)
        shutil.rmtree(engine_dir)
        engine_dir.mkdir()
    folder = resolve.fetch(model, source_files(model, export))
    return export_from(_plain(folder, work_dir / "model")) | {"exported_from": "folder"}
