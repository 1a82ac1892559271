"""Lists a deployment file's settings by name, so that a diff can say which of them change.

A changed line such as `- "128"` names no flag, and a script on one line has secrets in it too.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from enginesweep.backends.server_flags.syntax import Syntax
from enginesweep.core.config.space import SECRET_NAME
from enginesweep.core.errors import KeyPath
from enginesweep.servers import selects, trees
from enginesweep.servers.manifest import find, nodes, production_stack
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.manifest.wanted import syntax_of
from enginesweep.servers.manifest.words import Item

_JSON_PAIR = re.compile(r'"([\w.-]++)"\s*+:\s*+"(?:\\.|[^"\\])*+"')
_TITLE_KEYS = ("kind", "name")


class Setting(NamedTuple):
    place: str
    """Its document and container, for a person."""
    name: str
    value: str
    """With what separates it from the name."""
    needs_naming: bool
    """Whether its line in the file leaves open what it is."""
    is_secret: bool = False

    @property
    def shown(self) -> str:
        is_count = re.fullmatch(r"\W*\d{0,6}", self.value)
        if self.is_secret or (_is_secret(self.name) and not is_count):
            return f"{self.name} ***"
        hidden = _JSON_PAIR.sub(
            lambda p: f'"{p[1]}": ***' if _is_secret(p[1]) else p[0], self.value
        )
        return self.name + hidden.replace("\n", "\\n")


def _is_secret(name: str) -> bool:
    return bool(SECRET_NAME.search(re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name)))


def settings(file_name: str, content: str) -> dict[object, Setting]:
    """Returns a file's settings, under keys that stay the same when others move.

    Raises BadInput if the file is neither a script nor YAML.
    """
    is_script = find.is_script(file_name, content)
    documents = [trees.Document.whole(content)] if is_script else trees.documents(content)
    found: dict[object, Setting] = {}
    seen: Counter[object] = Counter()
    for document in documents:
        for name, setting in _of_document(document, is_script, len(documents) > 1):
            key = re.sub(r"^document \d+", "", setting.place), name
            seen[key] += 1
            found[key, seen[key]] = setting
    return found


def _of_document(
    document: trees.Document, is_script: bool, has_other_documents: bool
) -> Iterator[tuple[str, Setting]]:
    commands = list(find.in_document(document, script=is_script))
    for command_line in commands:
        yield from _of_command(command_line, has_other_documents)
    if is_script:
        return
    root = commands[0].root if commands else trees.parse_document(document)
    if not nodes.entries(root):  # Any text is one YAML scalar.
        return
    names = selects.names_of(document, root)
    title = " ".join(filter(None, [f"document {document.number},", *map(names.get, _TITLE_KEYS)]))
    containers = {command.container.path: command for command in reversed(commands)}
    for path, named, value in _leaves(nodes.data(root)):
        inside = (containers.get(path[:size]) for size in range(len(path)))
        command = next(filter(None, inside), None)
        skipped = len(command.container.path) if command else 0
        own = path[skipped:]
        if command and (
            own[0] in command.container.command_keys or own[:2] == production_stack.EXTRA_ARGS
        ):
            continue
        name = ".".join(named[skipped:])
        is_nameless = isinstance(path[-1], int) or path[-1] == "value"
        setting = Setting(
            place=command.title if command else title.rstrip(","),
            name=name,
            value=f": {value}",
            needs_naming=bool(command) or has_other_documents or is_nameless,
            is_secret=names.get("kind") == "Secret",
        )
        yield name, setting


def _of_command(command: CommandLine, has_other_documents: bool) -> Iterator[tuple[str, Setting]]:
    words = [word.text for word in command.words]
    # A plain diff shows the flags only if they are a YAML list on one line of the file.
    line_numbers = {
        word.node.start_mark.line if isinstance(word, Item) else None for word in command.words
    }
    needs_naming = (
        has_other_documents
        or bool(command.container.names)
        or None in line_numbers
        or len(line_numbers) > 1
    )
    for flag in (syntax_of(command.program) or Syntax()).parse(words):
        said = " ".join(words[flag.start : flag.end])
        name = re.split(r"[ =]", said)[0] if flag.option else ""
        yield flag.option, Setting(command.title, name, said[len(name) :], needs_naming)
    for word in command.assignments:
        name, _, value = word.text.partition("=")
        yield f"${name}", Setting(command.title, name, f"={value}", needs_naming=True)


def _leaves(
    data: Any, path: KeyPath = (), named: tuple[str, ...] = ()
) -> Iterator[tuple[KeyPath, tuple[str, ...], str]]:
    """Yields each value with its path, and that path again with names for list indices."""
    if isinstance(data, dict):
        is_named_item = bool(path) and isinstance(path[-1], int) and len(data) > 1
        for key, item in data.items():
            if not (is_named_item and key == "name"):
                yield from _leaves(item, (*path, key), (*named, key))
    elif isinstance(data, list):
        for index, item in enumerate(data):
            name = item.get("name") if isinstance(item, dict) else None
            if isinstance(item, str) and path[-1:] == ("environment",):
                name, _, item = item.partition("=")
            yield from _leaves(item, (*path, index), (*named, str(name or index)))
    elif data is not None:
        yield path, named, data
