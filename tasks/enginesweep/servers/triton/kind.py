"""Fills or refreshes a model repository's config.pbtxt files, and checks a running Triton."""

from collections.abc import Mapping
from pathlib import Path

from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Count, Name, Section, Value, as_text
from enginesweep.servers import asking, executor, interface
from enginesweep.servers.interface import (
    DeployableCandidate,
    Files,
    NoConfig,
    Target,
    as_saved,
    blaming,
    text_of,
)
from enginesweep.servers.triton import pbtxt

_CONFIG = "config.pbtxt"
_BLS = "tensorrt_llm_bls"
_COMPANIONS = ("preprocessing", "postprocessing", "ensemble", _BLS)
_WINDOW = "max_attention_window_size"
_DEFAULT_MAX_BATCH_SIZE = 2048
# What a template must have filled to load at all. Afterwards these are the user's.
_FIRST_VALUES = {
    "triton_backend": "tensorrtllm",
    "decoupled_mode": "true",
    "exclude_input_in_output": "true",  # Or a reply that is not streamed begins with its prompt.
    "max_queue_delay_microseconds": "0",
    "max_queue_size": "0",
    "logits_datatype": "TYPE_FP32",
    "encoder_input_features_data_type": "TYPE_FP16",
    "preprocessing_instance_count": "1",
    "postprocessing_instance_count": "1",
}


class Settings(Section):
    name: Name = "tensorrt_llm"
    """The model in this folder of the repository loads the engine."""
    entry: Name = "ensemble"
    """`check` asks this model for a completion."""
    fill: dict[str, Value] = {}
    """The templates' placeholders get these values, such as `{decoupled_mode: false}`."""
    world_size: Count | None = None
    """Triton is started with this `--world_size`, if that is fixed."""


def _settings(target: Target) -> Settings:
    return Settings(**target.server.settings)


def _paths(target: Target) -> list[Path]:
    """Returns the configs, with the engine's first. `path` is the repository, or that config."""
    is_file = target.path.suffix == ".pbtxt"
    own = target.path if is_file else target.path / _settings(target).name / _CONFIG
    others = (own.parent.parent / name / _CONFIG for name in _COMPANIONS)
    return [own, *(path for path in others if path != own and target.has(path))]


def _objection(target: Target, deployable: DeployableCandidate) -> str | None:
    return next(executor.objections(deployable, "Triton", _settings(target).world_size), None)


def _runtime(deployable: DeployableCandidate) -> dict[str, str | None]:
    keys = executor.runtime_keys(deployable.settings)
    keys |= {
        "gpt_model_path": str(deployable.engine_dir),
        "max_beam_width": executor.number(deployable, "beam_width", 1),
        "cuda_graph_mode": bool(deployable.settings.get("cuda_graph_mode")),
        "cuda_graph_cache_size": executor.number(deployable, "cuda_graph_cache_size"),
    }
    return {key: None if value is None else as_text(value) for key, value in keys.items()}


def _edit(
    content: str, owned: Mapping[str, str | None], batch: str, fill: Mapping[str, str]
) -> str:
    found = pbtxt.values(content)
    old_batch = next((value.text for value in found if value.path == ("max_batch_size",)), None)
    if old_batch is None:
        raise BadInput("it has no max_batch_size. Start from the tensorrtllm backend's template.")
    new: dict[pbtxt.Value, str] = {}
    preferred = [v for v in found if v.path == ("dynamic_batching", "preferred_batch_size")]
    for value in found:
        key = value.path[-1]
        if value.path == ("parameters", key) and key in owned:
            # A parameter that does not parse takes its default. That is how one is left unset.
            is_unset = not value.text or pbtxt.PLACEHOLDER.fullmatch(value.text)
            new[value] = owned[key] or (value.text if is_unset else f"${{{key}}}")
        elif value.path == ("max_batch_size",):
            if value.is_string:
                raise BadInput(f"line {value.line} has a number in quotes. Remove them.")
            new[value] = batch
        elif value in preferred:  # Triton refuses one above max_batch_size.
            follows = value.text == old_batch or not value.text.isdecimal()
            new[value] = batch if follows else str(min(int(value.text), int(batch)))
        else:
            new[value] = pbtxt.PLACEHOLDER.sub(lambda m: fill.get(m[1], m[0]), value.text)
            if not value.is_string and pbtxt.PLACEHOLDER.search(new[value]):
                raise BadInput(f"line {value.line} would keep {value.text}. Add it to 'fill'.")
    return pbtxt.replace(content, new)


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    own, *_ = _paths(target)
    if before[own] is None:
        raise NoConfig(
            f"{own} does not exist. Copy all_models/inflight_batcher_llm of the tensorrtllm "
            "backend there: its Python models are needed too."
        )
    batch = str(executor.number(deployable, "max_batch_size", _DEFAULT_MAX_BATCH_SIZE))
    # As the entry, the BLS model needs an instance for each request, or it holds the batch back.
    # Otherwise they would be idle processes, each with its own copy of torch.
    fill = _FIRST_VALUES | {"bls_instance_count": batch if _settings(target).entry == _BLS else "1"}
    fill |= {name: as_text(value) for name, value in _settings(target).fill.items()}
    contents = {}
    for path in before:
        with blaming(path):
            content = text_of(before, path)
            old = pbtxt.parameters(content)
            owned = _runtime(deployable) if path == own else {}
            if "," in old.get(_WINDOW, "") and not owned.get(_WINDOW):
                owned.pop(_WINDOW, None)  # Windows that differ by layer belong to the model.
            if "tokenizer_dir" in old:
                owned["tokenizer_dir"] = executor.tokenizer_path(old["tokenizer_dir"], deployable)
            if "gpt_model_path" in old:
                owned["gpt_model_path"] = str(deployable.engine_dir)
            missing = {key: text for key, text in owned.items() if text and key not in old}
            contents[path] = pbtxt.add_parameters(_edit(content, owned, batch, fill), missing)
            pbtxt.values(contents[path])  # Raises if a value of 'fill' has broken the syntax.
    return as_saved(contents, before)


def _complete(target: Target) -> None:
    body = {"text_input": asking.PROMPT, "max_tokens": asking.ANSWER_TOKENS}
    route = f"/v2/models/{_settings(target).entry}/generate"
    text = asking.field(target, route, str, "text_output", body=body)
    if not (text.partition(asking.PROMPT)[2] if asking.PROMPT in text else text).strip():
        raise asking.NoAnswer(f"{target.address}{route} only repeats the prompt.")


def _staleness(target: Target, files: Files) -> str | None:
    own = _paths(target)[0]
    loaded = asking.field(target, f"/v2/models/{own.parent.name}/config", dict, "parameters")
    said = {key: value.get("string_value") for key, value in loaded.items()}
    written = pbtxt.parameters(text_of(files, own))
    return asking.difference(dict.fromkeys(written, "unset") | said, written)


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings,
        _render,
        backend="tensorrt-llm",
        objection=_objection,
        paths=_paths,
        cautions=lambda target, _, deployable: executor.ranks_caution(
            deployable, "--world_size", _settings(target).world_size
        ),
    ),
    interface.ServerCheck(complete=_complete, staleness=_staleness),
)
