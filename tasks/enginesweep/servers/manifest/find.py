"""Finds the servers' command lines in a deployment's file. It only reads, so any file will do."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ruamel.yaml.nodes import Node

from enginesweep.core.errors import BadInput
from enginesweep.host import input_limits
from enginesweep.servers import trees
from enginesweep.servers.manifest import containers, nodes, production_stack, programs, shell, words
from enginesweep.servers.manifest.containers import Container
from enginesweep.servers.manifest.slips import slips
from enginesweep.servers.manifest.words import ShellWord, Word

MAX_COMMAND_LINES = 500
MAX_WORDS = 2000
"""Of one command line, and also the most variables that it may have."""
MAX_SHELLS = 3
_TEMPLATE = (
    "it is a Helm template or a similar one, and not YAML. Name the chart's values, or what is "
    "rendered from it."
)
_KUBERNETES_VARIABLE = re.compile(r"\$\$|\$\(([\w.-]++)\)")
_SETS_VARIABLES = ("export", "declare", "local", "readonly")
_TEXTS = ("entrypoint", "command", "args", "extraArgs", "vllmConfig")
_PREFERRED_KEYS = ("name", "container", "kind", "role", "namespace", "command", "document")


@dataclass(frozen=True)
class CommandLine:
    """A command in a file, which may start a server."""

    document: trees.Document
    root: Node | None
    container: Container
    program: str | None = None
    """vllm, sglang, llama-server or trtllm-serve, if the command or the image shows it."""
    start: tuple[Word, ...] = ()
    """The words up to the program's name, such as `exec python3 -m sglang.launch_server`."""
    words: tuple[Word, ...] = ()
    """The words after those, as they are written."""
    assignments: tuple[Word, ...] = ()
    """Each `NAME=value` that the script has before the command."""
    position: int = 1
    """Among the command lines of its container."""
    select: Mapping[str, str] = field(default_factory=dict)
    """The fewest of `place` that tell it from the others in the file."""

    @property
    def place(self) -> dict[str, str]:
        """All that `select` can name of it."""
        numbers = {"document": str(self.document.number), "command": str(self.position)}
        return self.container.names | numbers

    @property
    def line(self) -> int:
        first, node = next(iter((*self.start, *self.words)), None), self.container.node
        index = first.offset if first else node.start_mark.index if node else 0
        return self.document.line_at(index)

    @property
    def title(self) -> str:
        """Names it for a person, as in `document 2, Deployment chat, container server`."""
        names = self.container.names
        parts = [f"document {self.document.number}"] if self.container.form != "script" else []
        parts.append(" ".join(filter(None, (names.get("kind"), names.get("name")))))
        parts += [names["role"]] if "role" in names else []
        if "container" in names and self.container.form != "compose":
            parts.append(f"container {names['container']}")
        parts += [f"command {self.position}"] if self.position > 1 else []
        return ", ".join(filter(None, parts)) or "the script"

    @property
    def accelerators(self) -> int | None:
        """Of one pod. `container.pods` says how many pods a replica has."""
        return containers.accelerators(self.container)

    @property
    def node_labels(self) -> dict[str, tuple[str, ...]]:
        return containers.node_labels(self.container)

    @property
    def env(self) -> dict[str, str | None]:
        """Its variables, with those that its script sets. None is a value from elsewhere."""
        found = self._container_env()
        for word in self.assignments:
            name, _, value = word.text.partition("=")
            found[name] = self._filled(value, word, found)
        return found

    @property
    def arguments(self) -> list[str]:
        """What the server gets, as far as the file tells. An unknown variable stays as written."""
        is_chart = self.container.form == "production-stack"
        found = production_stack.arguments(self.container.node) if is_chart else []
        for word, text in zip(self.words, self.filled_words(), strict=True):
            is_bare = isinstance(word, ShellWord) and word.written == word.text != text
            found += [one.text for one in shell.split(text)] if is_bare else [text]
        return found

    def require_intact(self) -> None:
        """Raises BadInput for a slip that makes the server get other flags than it seems to."""
        nodes.refuse_repeated_keys(self.container.node)
        for index, problem in slips((*self.start, *self.words)):
            raise BadInput(f"line {self.document.line_at(index)} {problem}")

    def filled_words(self) -> list[str]:
        """Returns each of `words` with the variables that the file defines filled in."""
        env = self.env
        filled = [self._filled(word.text, word, env) for word in self.words]
        input_limits.require_size(sum(map(len, filled)), "its command line")
        return filled

    def _container_env(self) -> dict[str, str | None]:
        shared = self.container.shared_env
        own = nodes.at(self.container.node, self.container.env_key)
        found: dict[str, str | None] = {}
        for name, value in (containers.variables(shared) | containers.variables(own)).items():
            found[name] = value and self._filled(value, None, found)
        if len(found) + len(self.assignments) > MAX_WORDS:
            raise BadInput(f"{self.title} has over {MAX_WORDS:,} variables. Use fewer.")
        return found

    def _filled(self, text: str, word: Word | None, env: Mapping[str, str | None]) -> str:
        """Kubernetes or Compose fills in variables first, and then the shell, if there is one."""

        def of_kubernetes(found: re.Match[str]) -> str:
            known = env.get(found[1]) if found[1] else "$"
            return found[0] if known is None else known

        if self.container.form == "compose":
            text = "$".join(shell.expand(part, {}) for part in text.split("$$"))
        elif self.container.form != "script":
            text = shell.substitute(_KUBERNETES_VARIABLE, of_kubernetes, text)
        is_expanded = isinstance(word, ShellWord) and not word.written.endswith("'")
        return shell.expand(text, env) if is_expanded else text


def is_script(file_name: str, content: str) -> bool:
    return content.startswith("#!") or file_name.lower().endswith((".sh", ".bash", ".sbatch"))


def command_lines(content: str, *, script: bool = False) -> list[CommandLine]:
    """Returns the command lines of a YAML file or a shell script, in the file's order.

    Those that are not known to start a server have no `program`. Raises BadInput.
    """
    input_limits.require_size(len(content), "the file")
    found: list[CommandLine] = []
    for document in [trees.Document.whole(content)] if script else trees.documents(content):
        root = None if script else _parse(document)
        _require_one_object(document, root)
        for line in _in_root(document, root, script):
            found.append(line)
            if len(found) > MAX_COMMAND_LINES:
                raise BadInput(f"it has over {MAX_COMMAND_LINES} command lines. Split it.")
    places = [(line.place, line.program) for line in found]
    return [replace(line, select=_select(line, places)) for line in found]


def servers(lines: Sequence[CommandLine]) -> list[CommandLine]:
    """Returns the lines that are known to start a server, or else those that may."""
    known = [line for line in lines if line.program]
    return known or [line for line in lines if line.words] or list(lines)


def _select(line: CommandLine, places: list[tuple[dict[str, str], str | None]]) -> dict[str, str]:
    """Returns the names that tell a line from the others in its file.

    They start with `name`, so that they still fit when the file gains another server.
    """
    own, select = line.place, {}
    rivals = [place for place, program in places if program or not line.program]
    for key in (key for key in _PREFERRED_KEYS if key in own):
        alike = [place for place in rivals if place.get(key) == own[key]]
        if key == "name" or len(alike) < len(rivals):
            select[key], rivals = own[key], alike
    return select


def in_document(document: trees.Document, *, script: bool = False) -> Iterator[CommandLine]:
    return _in_root(document, None if script else _parse(document), script)


def _in_root(document: trees.Document, root: Node | None, script: bool) -> Iterator[CommandLine]:
    size = 0
    for container in [Container("script")] if script else containers.containers(root):
        empty = CommandLine(document, root, container)
        # Aliases could make one long script that of every container.
        size += sum(nodes.size(nodes.at(container.node, key)) for key in _TEXTS)
        input_limits.require_size(size, "its commands, with their aliases written out")
        found = _in_script(empty, words.whole_file(document.text)) if script else _in_keys(empty)
        for position, line in enumerate(found, 1):
            if len(line.words) > MAX_WORDS:
                raise BadInput(f"{line.title} has over {MAX_WORDS:,} arguments. Use fewer.")
            yield replace(line, position=position)


def _parse(document: trees.Document) -> Node | None:
    try:
        return trees.parse_document(document)
    except BadInput:
        if re.search(r"\{\{(-| *([.$]|/\*|(if|include|range|with) ))|^ *\{%", document.text, re.M):
            raise BadInput(_TEMPLATE) from None
        raise


def _require_one_object(document: trees.Document, root: Node | None) -> None:
    """A template, or two files without `---` between them, may still be valid YAML."""
    if nodes.has_template(root):
        raise BadInput(_TEMPLATE)
    if key := nodes.repeated_key(root):
        raise BadInput(
            f"line {document.line_at(key.start_mark.index)} has the key '{nodes.text(key)}' for "
            "the second time. Remove one, or put '---' between files that were joined."
        )


def _in_keys(empty: CommandLine) -> list[CommandLine]:
    container, content = empty.container, empty.document.text
    if container.form == "production-stack":
        extra = words.of_value(content, nodes.at(container.node, *production_stack.EXTRA_ARGS))
        return [replace(empty, program="vllm", words=tuple(extra))]
    entrypoint, rest = (
        words.of_value(content, nodes.at(container.node, key)) for key in container.command_keys
    )
    if found := _in_command(empty, entrypoint + rest):
        return found
    program = None if entrypoint else _entrypoint(container)
    whole = entrypoint + rest
    first = int(bool(entrypoint))
    return [replace(empty, program=program, start=tuple(whole[:first]), words=tuple(whole[first:]))]


def _entrypoint(container: Container) -> str | None:
    """Returns the server that the container starts if it has no command of its own."""
    if container.form == "kserve":
        named = (nodes.at(container.node, *key) for key in (["runtime"], ["modelFormat", "name"]))
        runtime = " ".join([str(container.path[-1]), *filter(None, map(nodes.text, named))]).lower()
        if "sglang" in runtime:
            return "sglang"
        if "vllm" in runtime or "huggingface" in runtime:  # KServe's runtime hands flags to vLLM.
            return "vllm"
    return programs.of_image(containers.image(container) or "")


def _in_command(outer: CommandLine, command: Sequence[Word], depth: int = 0) -> list[CommandLine]:
    """Returns the command if it starts a server, or else the command lines of its script."""
    texts = [word.text for word in command]
    if server := programs.server_in(texts):
        start, rest = command[: server.first_argument], command[server.first_argument :]
        own = [word for word in start if shell.ASSIGNMENT.fullmatch(word.text)]
        line = replace(outer, program=server.program, start=tuple(start), words=tuple(rest))
        return [replace(line, assignments=(*outer.assignments, *own))]
    position = programs.script_in(texts)
    # The shell may be the image's entrypoint, or stand in the file that this one patches.
    if not depth and texts[:-1] in ([], ["-c"]) and texts and re.match(r"[^-].*\s", texts[-1]):
        position = len(texts) - 1
    if position is None or depth >= MAX_SHELLS:
        return []
    found = _in_script(outer, words.as_script(outer.document.text, command[position]), depth + 1)
    passed = tuple(command[position + 2 :])  # The word between is the script's $0.
    return [
        replace(line, words=line.words[:-1] + passed)
        if passed and line.words and line.words[-1].text in ("$@", "$$@", "${@}")
        else line
        for line in found
    ]


def _in_script(outer: CommandLine, script: words.Script, depth: int = 1) -> list[CommandLine]:
    """Returns a script's servers, or else its commands with flags, or else its last command."""
    found: list[CommandLine] = []
    for command in words.commands(script):
        plain = [word for word in command if not shell.ASSIGNMENT.fullmatch(word.text)]
        if not plain or plain[0].text in _SETS_VARIABLES:
            own = [word for word in command if shell.ASSIGNMENT.fullmatch(word.text)]
            outer = replace(outer, assignments=(*outer.assignments, *own))
            if len(outer.assignments) > MAX_WORDS:
                raise BadInput(f"its script sets over {MAX_WORDS:,} variables. Shorten it.")
            continue
        first = command.index(plain[0]) + 1
        unknown = replace(outer, start=tuple(command[:first]), words=tuple(command[first:]))
        unknown = replace(unknown, assignments=(*outer.assignments, *command[: first - 1]))
        found += _in_command(outer, command, depth) or [unknown]
        if len(found) > MAX_WORDS:
            raise BadInput(f"its script has over {MAX_WORDS:,} commands. Shorten it.")
    with_flags = [line for line in found if any(w.text.startswith("--") for w in line.words)]
    return [line for line in found if line.program] or with_flags or found[-1:]
