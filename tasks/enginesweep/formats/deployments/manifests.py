"""Reads the servers of a Kubernetes manifest, production-stack's values or a Compose file."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from enginesweep.formats.deployments import scripts
from enginesweep.formats.deployments.deployment import (
    Launch,
    Word,
    blaming,
    blaming_line,
    refusal,
    unknown,
)
from enginesweep.formats.deployments.variables import Variables
from enginesweep.formats.document import read_text, value_at
from enginesweep.servers import edit_lines, trees
from enginesweep.servers.manifest import containers, find, nodes, production_stack, shell
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.manifest.words import Item, ShellWord

_KUBERNETES_VARIABLE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*+)\)")
_COMPOSE_VARIABLE = re.compile(r"\$\$|\$[A-Za-z_]\w*+|\$\{(?:[^{}]|\{[^{}]*+\})*+\}")
_TEMPLATE_VARIABLE = re.compile(r"\$\{[A-Za-z_][^{}]*+\}|(?:^|(?<==))\$[A-Z_][A-Z0-9_]*+$")
_OF_KSERVE = {"model_name": "served-model-name", "model_id": "model", "model_revision": "revision"}
_ONLY_KSERVE = re.compile(r"--(backend|task|model[_-]dir|(http|grpc)[_-]port|workers)(=.*)?")

_Texts = dict[str, str]


def _data(line: CommandLine, *keys: str) -> Any:
    return nodes.data(nodes.at(line.container.node, *keys))


def _listed(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data] if data else []


def _config_maps(content: str) -> dict[str, _Texts]:
    found = {}
    for document in trees.documents(content):
        root = trees.parse_document(document) if "ConfigMap" in document.text else None
        for one in [root, *nodes.items(nodes.at(root, "items"))]:  # `kubectl get` gives a List.
            if nodes.text(nodes.at(one, "kind")) == "ConfigMap":
                entries = nodes.entries(nodes.at(one, "data")).items()
                name = nodes.text(nodes.at(one, "metadata", "name")) or ""
                found[name] = {key: nodes.text(value) or "" for key, value in entries}
    return found


def _env_file(folder: Path, name: object) -> _Texts:
    """Returns the variables of an environment file in the Compose file's folder.

    One elsewhere is not read, or the Compose file could copy any file into a sweep.
    """
    path = folder / str(name).replace("\0", "")
    if not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
        return {}
    return edit_lines.variables(read_text(path))


def _from_elsewhere(line: CommandLine, maps: Mapping[str, _Texts], folder: Path) -> _Texts:
    """Returns the variables of ConfigMaps in the same file, and of a service's `env_file`."""
    found: _Texts = {}
    for entry in _listed(_data(line, "env_file")):
        found |= _env_file(folder, value_at(entry, ("path",), entry))
    for entry in _listed(_data(line, "envFrom")):
        found |= maps.get(str(value_at(entry, ("configMapRef", "name"))), {})
    for entry in _listed(_data(line, "env")):
        source = value_at(entry, ("valueFrom", "configMapKeyRef"))
        place = tuple(str(value_at(source, (key,))) for key in ("name", "key"))
        if (value := value_at(maps, place)) is not None:
            found[str(entry.get("name"))] = value
    return found


def _interpolation(line: CommandLine, env: Variables, outside: Variables) -> Callable[[str], str]:
    """Returns what Compose or Kubernetes does to a word before any shell sees it."""

    def of_compose(found: re.Match[str]) -> str:
        return "$" if found[0] == "$$" else outside.text(found[0])

    def of_kubernetes(found: re.Match[str]) -> str:
        value = env.get(found[1]) if found[1] else "$"
        return value if value is not None else unknown(found[1] if found[1].isupper() else "")

    if line.container.form == "compose":
        return lambda word: shell.substitute(_COMPOSE_VARIABLE, of_compose, word)
    return lambda word: shell.substitute(_KUBERNETES_VARIABLE, of_kubernetes, word)


def _mounts(line: CommandLine, fill: Callable[[str], str], folder: Path) -> dict[str, Path]:
    mounts = {}
    for entry in _listed(_data(line, "volumes")) if line.container.form == "compose" else ():
        pair = [value_at(entry, (key,)) for key in ("source", "target")]
        source, target, *_ = [*fill(entry).split(":"), ""] if isinstance(entry, str) else pair
        if isinstance(source, str) and isinstance(target, str) and target:
            mounts[target] = folder / source
    return mounts


def _script_word(line: CommandLine) -> ShellWord | None:
    """Returns the server's name, if a shell starts it. Compose splits a string without one."""
    if not (line.start and isinstance(word := line.start[-1], ShellWord)):
        return None
    whole = (nodes.text(nodes.at(line.container.node, key)) for key in line.container.command_keys)
    return None if word.script.text in whole else word


def _of_kserve(line: CommandLine, words: list[Word], place: str) -> Iterator[Word]:
    """Yields the words of KServe's runtime as vLLM would take them.

    The runtime has names of its own for a few flags, and takes the model from `storageUri`.
    """
    if uri := _data(line, "storageUri"):
        yield Word("--model=" + re.sub(r"^(hf://[^:]+):", r"\1@", str(uri)), place)
    for before, word in zip([None, *words], words, strict=False):
        is_a_value = before and "=" not in before.text and _ONLY_KSERVE.fullmatch(before.text)
        name, equals, value = word.text.partition("=")
        if own := _OF_KSERVE.get(name.removeprefix("--").replace("-", "_")):
            yield replace(word, text=f"--{own}{equals}{value}" if name[:2] == "--" else word.text)
        elif not (is_a_value or _ONLY_KSERVE.fullmatch(word.text)):
            yield word


def _of_chart(line: CommandLine, launch: Launch) -> Launch:
    own = production_stack.arguments(line.container.node)
    if template := _data(line, "chatTemplate"):
        own += ["--chat-template", f"/templates/{str(template).rpartition('/')[2]}"]
    env, notes = dict(launch.env), list(launch.notes)
    engines = nodes.at(line.root, *map(str, line.container.path[:-2]))  # Its `servingEngineSpec`.
    if nodes.at(engines, "vllmApiKey"):
        env["VLLM_API_KEY"] = unknown("VLLM_API_KEY")
    if token := _data(line, "hf_token"):
        env["HF_TOKEN"] = str(token)
    if nodes.is_true(nodes.at(line.container.node, "lmcacheConfig", "enabled")):
        notes.append("Trials run without LMCache.")
    words = [*(Word(word, launch.place) for word in own), *launch.words]
    return replace(launch, words=words, env=env, notes=notes)


def _launch(line: CommandLine, path: Path, maps: dict[str, _Texts], given: _Texts) -> Launch:
    container, folder, place = line.container, path.parent, f"{path}:{line.line}"

    def place_of(index: int) -> str:
        return f"{path}:{line.document.line_at(index)}"

    def of_template(word: str) -> str:
        """Fills in `${NAME}` as a tool such as envsubst would, since Kubernetes leaves it."""
        if container.form == "compose":
            return word
        return shell.substitute(_TEMPLATE_VARIABLE, lambda found: outside.text(found[0]), word)

    outside = Variables(given, _env_file(folder, ".env") if container.form == "compose" else {})
    env = Variables(given, _from_elsewhere(line, maps, folder), outside.defaults_taken)
    fill = _interpolation(line, env, outside)
    shared = containers.variables(container.shared_env)
    own = containers.variables(nodes.at(container.node, container.env_key))
    with blaming(place):
        for name, value in (shared | own).items():
            elsewhere = env.values.get(name) or outside.get(name) or unknown(name)
            env.set(name, elsewhere if value is None else of_template(fill(value)))
        words = [Word(of_template(fill(word.text)), place_of(word.offset)) for word in line.words]
        mounts = _mounts(line, fill, folder)
    launch = Launch(str(line.program), words, place, folder, env=dict(env.values))
    if program := _script_word(line):
        spans, at = program.script.spans, program.word
        script = scripts.Script(
            program.script.text, folder, lambda n: place_of(spans[n][0]), env, set(env.values), fill
        )
        started = list(scripts.servers(script))
        found = [one for one in started if at in one.written] or started
        if not found:
            raise refusal(place, "the script sets up this command, and never runs it. Correct it.")
        passed = [w for w, one in zip(words, line.words, strict=True) if isinstance(one, Item)]
        launch = replace(found[0].launch, words=[*found[0].launch.words, *passed])
    elif container.form == "compose":  # It fills in variables before it splits a string.
        launch = replace(launch, words=list(_split_again(line, words)))
    elif container.form == "production-stack":
        launch = _of_chart(line, launch)
    elif container.form == "kserve" and not line.start:
        launch = replace(launch, words=list(_of_kserve(line, words, place)))
    names = [line.place[key] for key in ("name", "container", "role") if key in line.place]
    launch = replace(
        launch,
        names=["/".join(line.select.values()) or "1", *names],
        files={**{k: v for one in maps.values() for k, v in one.items()}, **launch.files},
        mounts=mounts,
        labels=[(key, value) for key, values in line.node_labels.items() for value in values],
        accelerators=line.accelerators,
        machines=container.pods,
        server=scripts.server_for(line),
        editable=None if container.form == "production-stack" else line.arguments,
    )
    return scripts.with_defaults_noted(launch, env)


def _split_again(line: CommandLine, words: list[Word]) -> Iterator[Word]:
    for word, one in zip(words, line.words, strict=True):
        is_bare = isinstance(one, ShellWord) and one.written == one.text != word.text
        texts = [part.text for part in shell.split(word.text)] if is_bare else [word.text]
        yield from (replace(word, text=text) for text in texts)


def launches(
    content: str, path: Path, given: Mapping[str, str], backend: str | None
) -> list[Launch]:
    """Returns the file's servers. `backend` names an entrypoint that its image's name hides."""
    with blaming_line(path):
        lines, maps = find.command_lines(content), _config_maps(content)
        for line in find.servers(lines):
            line.require_intact()
    servers = [line for line in lines if line.program]
    if not servers and backend in ("vllm", "sglang"):
        servers = [replace(one, program=backend) for one in find.servers(lines) if not one.start]
    leaders = [line for line in servers if line.place.get("role") != "worker"]
    for line in find.servers(lines)[:1] if not servers else ():
        raise refusal(
            f"{path}:{line.line}",
            f"neither the command nor the image of {line.title} shows vLLM, SGLang, trtllm-serve "
            "or llama-server. If the image's entrypoint is the server, name it with --backend. "
            "Else write the server's own command into it, or give the script that has.",
        )
    return [_launch(line, path, maps, dict(given)) for line in leaders or servers]
