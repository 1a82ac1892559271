"""`trtllm-serve`: the YAML of `trtllm-serve MODEL --config FILE`, from TensorRT-LLM 1.0 on."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from enginesweep.backends.tensorrt_llm import serve_config, yaml_options
from enginesweep.backends.tensorrt_llm.serve_config import GRAPH_SIZES, GRAPHS
from enginesweep.backends.tensorrt_llm.yaml_options import DECODING_TYPE, SPECULATION
from enginesweep.core.config.space import variables_in
from enginesweep.servers import edit_tree, edit_yaml, interface, model_file, trees
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of

_GRAPH_MAX = serve_config.KEYS["cuda_graph_max_batch_size"]
_BLOCK = serve_config.KEYS["tokens_per_block"]
_OF_THE_MODEL = ("model", "revision", "tokenizer")
_VARIABLES = "env_overrides"


def _objection(target: Target, deployable: DeployableCandidate) -> str | None:
    if deployable.settings.get("recipe") != "serve":
        return "trtllm-serve cannot be given a compiled engine's settings. Use grps or triton"
    is_other = deployable.live_model and deployable.live_model.id != deployable.model.id
    if (deployable.engine_dir or is_other) and not model_file.path_of(target):
        return "its checkpoint is not the one that the server has. Give this server a 'model_file'"
    return None


def _dotted(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Returns every section and value of a config by its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in tree.items() if isinstance(tree, dict) else ():
        flat |= {f"{prefix}{key}": value, **_dotted(value, f"{prefix}{key}.")}
    return flat


def _is_below(key: str, sections: Iterable[str]) -> bool:
    return key.startswith(tuple(f"{section}." for section in sections))


def _measured(
    deployable: DeployableCandidate, present: Mapping[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """Returns the keys that the trial set, and those that the sweep had it run without.

    Some count only if they are `present` in the server's config.
    """
    keys = set(serve_config.dotted(deployable.settings))
    config = _dotted(serve_config.mapping(deployable.settings))
    if config.get(DECODING_TYPE) not in (None, present.get(DECODING_TYPE)):
        keys.add(SPECULATION)  # Each type has keys of its own, and refuses those of the others.
    values = {key: value for key, value in config.items() if key in keys}
    values = {key: value for key, value in values.items() if not _is_below(key, keys)}
    named = yaml_options.keys_of(deployable.options) | yaml_options.keys_of(deployable.live_options)
    if GRAPH_SIZES in values:
        named.add(_GRAPH_MAX)  # The same setting in another form.
    # The default block size is not written, and the YAML's variables beat the environment's.
    implied: dict[str, Any] = {_BLOCK: deployable.settings.get("tokens_per_block")}
    implied |= {f"{_VARIABLES}.{n}": text for n, text in variables_in(deployable.options).items()}
    for key in implied.keys() & present.keys():
        named.add(key)
        if implied[key] is not None:
            values[key] = config[key] = implied[key]
    return values, {key for key in named if key not in config and not _is_below(key, values)}


def _with_settings(content: str, deployable: DeployableCandidate) -> str:
    present = _dotted(trees.read(content))
    values, unset = _measured(deployable, present)
    if present.get(GRAPH_SIZES) and GRAPH_SIZES not in {*values, *unset}:
        values.pop(_GRAPH_MAX, None)  # trtllm-serve refuses the two together.
        unset.discard(_GRAPH_MAX)
    # A null turns the graphs off, and so is not the same as leaving them to their defaults.
    if present.get(GRAPHS, {}) is None and not any(key.startswith(GRAPHS) for key in values):
        unset.add(GRAPHS)
    for key, value in values.items():
        content = edit_yaml.set_in_place(content, key, present.get(key), value)
    return edit_tree.remove(content, sorted(unset))


def _with_model(content: str, deployable: DeployableCandidate) -> str:
    model, values = deployable.model, dict[str, str]()
    if not deployable.engine_dir and not model.folder and model.commit:
        values["revision"] = model.commit  # Or else it would load the head of the day.
    if not deployable.engine_dir and model.tokenizer:
        values["tokenizer"] = str(deployable.tokenizer_dir)
    content = edit_tree.set_values(content, values, whole=True)
    unset = ["revision"]
    tokenizer = edit_tree.spellings(content, ["tokenizer"]).get("tokenizer")
    if deployable.is_a_copied_tokenizer(tokenizer):
        unset.append("tokenizer")  # It is that of an earlier champion's model.
    return edit_tree.remove(content, [key for key in unset if key not in values])


def _cautions(target: Target, files: Files, deployable: DeployableCandidate) -> list[str]:
    after = _dotted(trees.read(_with_settings(text_of(files, target.path), deployable)))
    measured = {*_measured(deployable, after)[0], *_OF_THE_MODEL}
    if after.get("backend") == "pytorch":  # The default, and so what every trial has.
        measured.add("backend")
    kept = [
        key
        for key, value in after.items()
        if value is not None and key not in measured
        if not _is_below(key, measured) and not (isinstance(value, dict) and value)
    ]
    if not kept:
        return []
    caution = (
        f"{target.path} keeps {', '.join(kept)}, which no trial ran with. Make "
        f"{'them options' if kept[1:] else 'it an option'} of the space, so that the server runs "
        "what was measured."
    )
    if GRAPH_SIZES in kept:
        caution += f" {_GRAPH_MAX} is not written beside {GRAPH_SIZES}."
    return [caution]


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    contents, model = {path: text_of(before, path) for path in before}, deployable.model
    contents[target.path] = _with_model(
        _with_settings(contents[target.path], deployable), deployable
    )
    if file := model_file.path_of(target):
        checkpoint = str(deployable.engine_dir or model.folder or model.id)
        contents[file] = model_file.written(file, contents[file], checkpoint)
    return as_saved(contents, before)


def _must_restart(arguments: Sequence[str]) -> bool:
    return any(Path(word).name == "trtllm-serve" for word in arguments[:2])


KIND = interface.ServerKind(
    interface.ConfigFormat(
        model_file.Settings,
        _render,
        backend="tensorrt-llm",
        objection=_objection,
        paths=model_file.with_config,
        cautions=_cautions,
    ),
    interface.ServerCheck(must_restart=_must_restart),
)
