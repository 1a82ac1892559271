"""Edits or generates a GRPS config, and checks a running GRPS."""

import json
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import field_validator

from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.fields import Count, Section, Word
from enginesweep.core.plural import counted
from enginesweep.core.text import line_end
from enginesweep.servers import asking, edit_lines, edit_tree, executor, interface, trees
from enginesweep.servers.grps import keys, tokens
from enginesweep.servers.interface import (
    DeployableCandidate,
    Files,
    NoConfig,
    Target,
    as_saved,
    blaming,
    text_of,
)

_NEWEST_IMAGE = "0.16.0"
_SHIPPED_CONCURRENCY = 32
_DEFAULT_MAX_INPUT_LEN = 1024
_NEW_CONFIG = """\
models:
  - name: {name}
    version: "1.0.0"
    device: auto
    inferer_type: customized
    inferer_name: trtllm_inferer
    inferer_path:
    inferer_args:
{arguments}
    converter_type: none
    converter_name:
    converter_path:
    converter_args:

dag:
  type: sequential
  name: {dag}
  nodes:
    - name: node-1
      type: model
      model: {node}
"""


class Settings(Section):
    name: Word | None = None
    """This entry of `models` is refreshed, if the file has several."""
    llm_style: str | None = None
    """A generated config gets this style. GRPS has none for Mistral, Llama 2 or Gemma 2. Default:
    by the model's chat template."""
    server_conf: str | None = None
    """GRPS's `server.yml` is at this path. Its limits are raised to the load that scored."""
    max_concurrency: Count = _SHIPPED_CONCURRENCY
    """Without `server_conf`, GRPS is taken to have this limit."""
    world_size: Count | None = None
    """GRPS is started with this `--mpi_np`. Leave it out if `reload` reads the size from the
    engine."""

    @field_validator("llm_style")
    @classmethod
    def _known(cls, style: str | None) -> str | None:
        if style not in (None, *tokens.TEXT_STYLES):
            raise ValueError(f"unknown style '{style}'. {suggest(str(style), tokens.TEXT_STYLES)}")
        return style


def _settings(target: Target) -> Settings:
    return Settings(**target.server.settings)


def _paths(target: Target) -> list[Path]:
    conf = _settings(target).server_conf
    return [target.path, target.resolve(conf)] if conf else [target.path]


def _objections(target: Target, deployable: DeployableCandidate) -> Iterator[str]:
    own, runtime = _settings(target), executor.runtime_keys(deployable.settings)
    yield from executor.objections(deployable, "GRPS", own.world_size)
    if deployable.settings.get("cuda_graph_mode"):
        yield "GRPS does not read cuda_graph_mode"
    if executor.number(deployable, "beam_width") > 1:
        yield "GRPS fixes beam_width at 1"
    if (
        runtime["batch_scheduler_policy"] == "max_utilization"
        and not runtime["enable_chunked_context"]
    ):
        yield "GRPS replaces max_utilization by guaranteed_no_evict, unless context is chunked"
    longest = executor.number(deployable, "max_input_len", _DEFAULT_MAX_INPUT_LEN)
    if longest < deployable.longest_prompt_tokens:
        yield (
            f"GRPS refuses prompts longer than max_input_len, which is {longest}, and the workload "
            f"has {deployable.longest_prompt_tokens} tokens. Raise max_input_len"
        )
    if 0 < executor.number(deployable, "max_seq_len") <= longest:
        yield (
            f"with max_seq_len no higher than max_input_len ({longest}), GRPS fails every request "
            "that has no max_tokens. Raise max_seq_len"
        )
    if not own.server_conf and deployable.users > own.max_concurrency:
        yield (
            f"it is measured with {counted(deployable.users, 'request')} at once, "
            "and GRPS queues all beyond "
            f"{own.max_concurrency}. Give this server its 'server_conf' or its 'max_concurrency'"
        )


def _entry(target: Target, data: Any) -> tuple[int, dict[str, Any]]:
    """Returns the position of our entry in `models`, and the entry."""
    models = data.get("models") if isinstance(data, dict) else None
    found = {
        index: entry
        for index, entry in enumerate(models if isinstance(models, list) else ())
        if isinstance(entry, dict)
        and isinstance(entry.get("inferer_args"), dict)
        and "gpt_model_path" in entry["inferer_args"]
    }
    if not found:
        raise BadInput("no entry of 'models' has a gpt_model_path. Name GRPS's inference.yml.")
    wanted, names = _settings(target).name, [str(entry.get("name")) for entry in found.values()]
    ours = [(i, entry) for i, entry in found.items() if wanted in (None, str(entry.get("name")))]
    if not ours:
        raise BadInput(f"it has no model '{wanted}'. {suggest(str(wanted), names)}")
    if len(ours) > 1:
        raise BadInput(f"it has the models {', '.join(names)}. Give this server one as its 'name'.")
    return ours[0]


def _next_version(position: int, data: dict[str, Any], content: str) -> dict[str, Any]:
    """Returns the keys that raise the entry's version, also in the `dag` nodes that name it."""
    dag = data.get("dag")
    nodes = dag.get("nodes") if isinstance(dag, dict) else None
    # As it is written: loading would turn 1.10 into 1.1.
    key = f"models.{position}.version"
    version = edit_tree.spellings(content, [key]).get(key, "")
    name = data["models"][position].get("name")
    naming = [
        index
        for index, node in enumerate(nodes if isinstance(nodes, list) else ())
        if isinstance(node, dict) and node.get("model") == f"{name}-{version}"
    ]
    if not naming and len(data["models"]) == 1:
        raise BadInput(f"no node of 'dag' names {name}-{version}, so GRPS cannot start. Add one.")
    head = version.rstrip(string.digits)
    new = f"{head}.1" if head == version else f"{head}{int(version[len(head) :]) + 1}"
    changes = {f"dag.nodes.{index}.model": f"{name}-{new}" for index in naming}
    return {key: new, **changes}


def _owned(deployable: DeployableCandidate, old: dict[str, Any]) -> dict[str, Any]:
    runtime = executor.runtime_keys(deployable.settings)
    window, windows = runtime["max_attention_window_size"], old.get("max_attention_window_size")
    # Windows that differ by layer, as Gemma 3's do, belong to the model.
    by_layer = windows if isinstance(windows, list) and len(windows) > 1 else None
    return runtime | {
        "tokenizer_path": executor.tokenizer_path(old.get("tokenizer_path"), deployable),
        # GRPS appends config.json with no separator.
        "gpt_model_path": f"{deployable.engine_dir}/",
        "max_attention_window_size": [window] if window else by_layer,
    }


def _generate(target: Target, deployable: DeployableCandidate) -> str:
    own = _settings(target)
    arguments = tokens.arguments(deployable.model, own.llm_style) | _owned(deployable, {})
    arguments["exclude_input_in_output"] = True
    lines = [
        f"      {key}: {_flow(value)}" for key, value in arguments.items() if value is not None
    ]
    name = own.name or "trtllm_model"
    return _NEW_CONFIG.format(
        name=_flow(name),
        arguments="\n".join(lines),
        dag=_flow(deployable.sweep),
        node=_flow(f"{name}-1.0.0"),
    )


def _flow(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _refresh(target: Target, content: str, deployable: DeployableCandidate) -> str:
    if (data := trees.read(content)) is None:
        newline = line_end(content)
        head = edit_lines.terminated(content, newline)
        generated = head + _generate(target, deployable).replace("\n", newline)
        trees.parse(generated)  # What stood before it may have been an explicit null.
        return generated
    index, entry = _entry(target, data)
    arguments = keys.as_read(entry["inferer_args"])
    tokens.require_fit(arguments, deployable.model)
    owned = _owned(deployable, arguments)
    if all(keys.in_force(arguments, key) == value for key, value in owned.items()):
        return content
    changes = {
        f"models.{index}.inferer_args.{key}": value
        for key, value in owned.items()
        if arguments.get(key) != value
    }
    return edit_tree.set_values(content, changes | _next_version(index, data, content), whole=True)


def _raise_limits(content: str, users: int) -> str:
    # By their text, since GRPS takes a number in quotes too.
    limits = edit_tree.spellings(content, ["max_concurrency", "max_connections"])
    if "max_concurrency" not in limits:
        raise BadInput("it has no max_concurrency. Name GRPS's server.yml.")
    for key, limit in limits.items():
        if not re.fullmatch(r"[0-9]{1,10}", limit):
            raise BadInput(f"its {key} is {limit!r}. Write a whole number.")
    low = [key for key, limit in limits.items() if int(limit) < users]
    return edit_tree.set_values(content, dict.fromkeys(low, users))


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    contents = {target.path: _refresh(target, text_of(before, target.path), deployable)}
    for conf in _paths(target)[1:]:
        if before[conf] is None:
            raise NoConfig(f"its server_conf {conf} does not exist. Name GRPS's server.yml.")
        with blaming(conf):
            contents[conf] = _raise_limits(text_of(before, conf), deployable.users)
    return as_saved(contents, before)


def _cautions(target: Target, before: Files, deployable: DeployableCandidate) -> list[str]:
    data = trees.read(text_of(before, target.path))
    mistakes = keys.mistakes(_entry(target, data)[1]["inferer_args"]) if data else ()
    ranks = executor.ranks_caution(deployable, "--mpi_np", _settings(target).world_size)
    return [f"{target.path}: {mistake}" for mistake in mistakes] + ranks


def _complete(target: Target) -> None:
    body = {"model": target.server.served_model or target.sweep, **asking.CHAT}
    route = "/v1/chat/completions"
    message = asking.field(target, route, dict, "choices", 0, "message", body=body)
    if not any(str(message.get(key) or "").strip() for key in ("content", "reasoning_content")):
        raise asking.NoAnswer(f"{target.address}{route} gave an empty completion")


def _staleness(target: Target, files: Files) -> str | None:
    """Says how the config that GRPS shows differs from ours. `grpst start` gives it a copy."""

    def identity(content: str) -> dict[str, Any]:
        entry = _entry(target, trees.read(content))[1]
        return {"version": entry.get("version"), "engine": entry["inferer_args"]["gpt_model_path"]}

    said = asking.field(target, "/grps/v1/metadata/server", str, "str_data")
    return asking.difference(identity(said), identity(text_of(files, target.path)))


def _admit(target: Target) -> None:
    """Tells GRPS to go online. Until then its readiness probe answers 503."""
    asking.page(target, "/grps/v1/health/online")
    asking.page(target, "/grps/v1/health/ready")


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings,
        _render,
        backend="tensorrt-llm",
        objection=lambda target, deployable: next(_objections(target, deployable), None),
        paths=_paths,
        cautions=_cautions,
        default_runtime=_NEWEST_IMAGE,
    ),
    interface.ServerCheck(complete=_complete, staleness=_staleness, admit=_admit),
)
