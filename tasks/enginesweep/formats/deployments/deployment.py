"""What a deployment's file says: first as a server's command line, then as a sweep needs it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput
from enginesweep.servers.manifest.find import MAX_WORDS

_UNKNOWN = re.compile("\0([^\0]*)\0?")


def unknown(name: str) -> str:
    """Returns what stands in a word for a variable whose value the file does not tell."""
    return f"\0{name}\0"


def unknown_in(*words: str) -> str | None:
    """Returns the name of the first such variable."""
    return next((found[1] for word in words if (found := _UNKNOWN.search(word))), None)


@dataclass(frozen=True)
class Word:
    text: str
    place: str
    """The file and the line."""


def refusal(place: str, problem: str) -> BadInput:
    return BadInput(f"{place}: {problem}")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Gives the block's errors a place."""
    try:
        yield
    except BadInput as error:
        raise refusal(place, str(error)) from None


@contextmanager
def blaming_line(path: Path) -> Iterator[None]:
    """Gives the block's errors the file, and the line that they name."""
    try:
        yield
    except BadInput as error:
        line = re.search(r"\bline (\d+)", str(error))
        raise refusal(f"{path}:{line[1] if line else 1}", str(error)) from None


def require_few(count: int, place: str) -> None:
    if count > MAX_WORDS:
        raise refusal(place, f"it has over {MAX_WORDS:,} commands, words or keys. Shorten it.")


def require_known(words: Iterable[Word]) -> None:
    for word in words:
        if re.search(r"\{\{-? *(\.|include )", word.text):
            raise refusal(word.place, "is a Helm template. Give what 'helm template' makes of it.")
        if re.fullmatch(r"(-[\w.-]+=)?\{\{[^{}]*\}\}", word.text):
            raise refusal(word.place, "is a template. Give the file that is rendered from it.")
        if (name := unknown_in(word.text)) is None:
            continue
        if not name.isidentifier() and not name.isdecimal():
            problem = "a value is computed as the server starts, and nothing is executed here."
            raise refusal(word.place, f"{problem} Write it out, or put it in a variable for --var.")
        problem = f"the file does not tell the value of ${name}."
        raise refusal(word.place, f"{problem} Give it with --var {name}=VALUE.")


@dataclass(frozen=True)
class Launch:
    """One server, as a file starts it."""

    program: str
    """`vllm`, `sglang`, `llama-server`, `trtllm-serve` or `grps`."""
    words: Sequence[Word]
    """What follows the program and its subcommand, with variables filled in."""
    place: str
    folder: Path
    """The file's folder, where relative paths start."""
    names: Sequence[str] = ()
    """What `--select` may call it. The first tells it from the file's other servers."""
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Texts that the same file holds, such as a ConfigMap's, by file name."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Paths on this host, by their paths in the container."""
    labels: Sequence[tuple[str, str]] = ()
    """What it asks of a node."""
    accelerators: int | None = None
    machines: int = 1
    server: Mapping[str, Any] | None = None
    """The entry of `promote.servers` that can edit it, without its path."""
    editable: Sequence[str] | None = None
    """The words that this server can see, if they may be fewer than `words`."""
    notes: Sequence[str] = ()

    def on_this_host(self, written: str) -> Path | None:
        """Returns the file or folder that the server knows by this path, if it is here."""
        mounted = (
            source / Path(written).relative_to(target)
            for target, source in self.mounts.items()
            if Path(written).is_relative_to(target)
        )
        # Unlike `Path.exists`, this one takes any text, such as a whole chat template.
        return next(filter(os.path.exists, (*mounted, self.folder / written)), None)


@dataclass
class Deployment:
    """What a sweep takes over from a server."""

    backend: str
    launch: Launch | None = None
    """None for a model that is not deployed yet."""
    model: Word | None = None
    """The model as the command line or the config names it."""
    revision: str | None = None
    model_hints: list[str] = field(default_factory=list)
    """Other names that may be the model's Hub id, such as the served name."""
    args: list[tuple[str, ...]] = field(default_factory=list)
    """The server's own flags, each with its values."""
    fixed: Options = field(default_factory=dict)
    """Options that every candidate keeps."""
    baseline: Options = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """Further keys of the space."""
    context_tokens: int | None = None
    most_users: int | None = None
    server: dict[str, Any] | None = None
    """The entry of `promote.servers`. Its `path`, if it has none, is the file that was read."""
    notes: list[str] = field(default_factory=list)
    """What had to be assumed or left out, in whole sentences."""
