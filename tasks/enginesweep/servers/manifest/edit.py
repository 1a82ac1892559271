"""Edits the document of one command line step by step, and reads it again after each step.

The text is changed in place, so that comments and layout stay. The second reading proves that a
step did what it meant to, and `Editor.finish` that nothing else has changed its meaning.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.servers.edit_tree import Entry
from enginesweep.servers.manifest import edit_nodes, edit_words, find, nodes
from enginesweep.servers.manifest.containers import Container
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.manifest.words import ShellWord, Word

_SHARED = (
    "without changing other values too, as happens with YAML anchors. Give it a value of its own."
)


def _texts(words: Iterable[Word]) -> list[str]:
    return [word.text for word in words]


class Editor:
    """Holds a command line as it is now."""

    def __init__(self, line: CommandLine) -> None:
        line.require_intact()
        self.original = self.line = line
        self.others: list[Container] = []
        """The other containers that may change with it."""

    @property
    def text(self) -> str:
        return self.line.document.text

    def escaped(self, text: str) -> str:
        """Returns a text in which Kubernetes or Compose will find no variable to fill in."""
        if self.line.container.form == "script":
            return text
        return re.sub(r"\$" if self.line.container.form == "compose" else r"\$(?=[($])", "$$", text)

    def _read(self, text: str) -> CommandLine | None:
        own, place = self.original, (self.original.container.path, self.original.position)
        with contextlib.suppress(BadInput):
            document = replace(own.document, text=text)
            for line in find.in_document(document, script=own.container.form == "script"):
                if (line.container.path, line.position) == place:
                    return line
        return None

    def step(
        self,
        what: str,
        edit: Callable[[CommandLine], str],
        has_worked: Callable[[CommandLine], bool] = lambda _: True,
    ) -> None:
        """Makes an edit, which returns the document's new text, or raises BadInput."""
        for line in self._layouts():
            if (new := self._read(edit(line))) and has_worked(new):
                self.line = new
                return
        raise BadInput(f"{what} of {self.line.title} cannot be written {_SHARED}")

    def _layouts(self) -> Iterable[CommandLine]:
        """Yields the line, and then the same with its script in quotes, if that has none."""
        yield self.line
        for word in (*self.line.start, *self.line.words)[-1:]:
            scalar = word.script.scalar if isinstance(word, ShellWord) else None
            if scalar and not scalar.style:
                quoted = self._read(edit_nodes.in_double_quotes(self.text, scalar))
                if quoted:
                    yield quoted

    def replace_word(self, what: str, index: int, text: str) -> None:
        wanted = _texts(self.line.words)
        if wanted[index] != text:
            wanted[index] = text
            self.step(
                what,
                lambda line: edit_words.replace(line.document.text, line.words[index], text),
                lambda line: _texts(line.words) == wanted,
            )

    def remove_words(self, what: str, start: int, end: int) -> None:
        old = _texts(self.line.words)
        wanted = [old[:cut] + old[end:] for cut in range(start, end)]
        self.step(
            what,
            lambda line: edit_words.remove(line, start, end),
            lambda line: _texts(line.words) in wanted,
        )
        if (left := start + wanted.index(_texts(self.line.words))) > start:
            self.remove_words(what, start, left)

    def append_words(self, what: str, texts: Sequence[str]) -> None:
        wanted = [*_texts(self.line.words), *texts]
        self.step(
            what,
            lambda line: edit_words.append(line, texts),
            lambda line: _texts(line.words) == wanted,
        )

    def put(self, keys: Sequence[str], value: Entry | None) -> None:
        """Sets a key below the container. None removes it."""

        def edit(line: CommandLine) -> str:
            node, text = line.container.node, line.document.text
            if value is None:
                return edit_nodes.drop(text, nodes.at(node, *keys[:-1]), keys[-1])
            return edit_nodes.put(text, node, keys, value)

        def has_worked(line: CommandLine) -> bool:
            return (nodes.at(line.container.node, *keys) is None) == (value is None)

        self.step(".".join(keys), edit, has_worked)

    def finish(self, own_keys: Iterable[str]) -> str:
        """Returns the document's text, if only these keys of the containers have changed."""
        paths, keys = [c.path for c in (self.original.container, *self.others)], list(own_keys)

        def rest(line: CommandLine) -> Any:
            whole = nodes.data(line.root)
            for path in paths if whole else ():
                container = whole
                for key in path:
                    container = container[key]
                for name in keys:
                    container.pop(name, None)
            # Compose's extensions only hold anchors. What counts is the services that use them.
            is_compose = line.container.form == "compose"
            return {k: v for k, v in whole.items() if k[:2] != "x-"} if is_compose else whole

        if rest(self.line) != rest(self.original):
            raise BadInput(f"{self.line.title} cannot be changed {_SHARED}")
        return self.text
