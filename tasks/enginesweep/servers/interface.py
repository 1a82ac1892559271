"""What a kind of server config is given, and what it promises."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from enginesweep.core import text
from enginesweep.core.config.promote import Server
from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput
from enginesweep.core.model import CHECKPOINT_OPTION, Model
from enginesweep.core.records.decisions import FileChange
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.run import Toolchain
from enginesweep.host import input_limits, settings
from enginesweep.host.git import Repository

Files = Mapping[Path, bytes | None]
"""A server's configs. None means that there is no such file."""


class NoConfig(BadInput):
    """A config is missing and cannot be made. Another host may have it."""


def text_of(files: Files, path: Path) -> str:
    input_limits.require_size(len(saved := files[path] or b""), path.name)
    content = text.decode(saved, path.name)
    if re.search("\r(?!\n)", content):
        raise BadInput("it has a line that ends in a lone CR. Save it with LF or CRLF.")
    return content


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Adds the config's name to the block's BadInput, for a server that has several."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"in {path.parent.name}/{path.name}, {error}") from None


def as_saved(contents: Mapping[Path, str], before: Files) -> dict[Path, bytes]:
    """Encodes each config as its file was encoded. It must stay small enough to be read again."""
    saved = {path: text.encode_like(new, before[path] or b"") for path, new in contents.items()}
    for path, content in saved.items():
        input_limits.require_size(len(content), path.name)
    return saved


@dataclass(frozen=True)
class Target:
    """A server of a sweep."""

    server: Server
    sweep: str
    folder: Path
    """The sweep file's folder."""
    repository: Repository | None = None
    """Where its configs are, if not on this host."""

    def resolve(self, path: str) -> Path:
        """Returns the path of a config. One in a repository stays relative to its root."""
        return Path(os.path.normpath(path)) if self.repository else self.on_host(path)

    def on_host(self, path: str) -> Path:
        return settings.resolve(path, self.folder)

    def has(self, config: Path) -> bool:
        return self.repository.has(config.as_posix()) if self.repository else config.exists()

    @property
    def path(self) -> Path:
        return self.resolve(self.server.path)

    @property
    def address(self) -> str:
        return (self.server.check or "").rstrip("/").removesuffix("/v1")


@dataclass(frozen=True)
class DeployableCandidate:
    """A candidate, as a config is to name it. `plan` has one too, for a candidate not yet built."""

    sweep: str
    backend: str
    hardware: str
    model: Model
    settings: Options
    engine_dir: Path | None = None
    """As the server sees it, as are the paths below."""
    engine_file: Path | None = None
    """The engine's first file: for llama-cpp, the GGUF to load."""
    toolchain: Toolchain | None = None
    engine: Engine | None = None
    tokenizer_dir: Path | None = None
    """The files are put there if the config comes to name it."""
    live_model: Model | None = None
    longest_prompt_tokens: int = 0
    users: int = 1
    """The most requests that were open at once, at the levels that scored."""
    devices: int = 1
    """How many devices one replica takes."""
    options: Options = field(default_factory=dict)
    """What the sweep says of it. `settings` has the defaults too."""
    live_options: Options = field(default_factory=dict)
    """The same of what is live, if that is of the same backend."""
    args: Sequence[str] = ()
    """The space's own flags, which every trial's server had."""

    @property
    def is_new_model(self) -> bool:
        live = self.live_model or self.model
        return (live.id, live.commit) != (self.model.id, self.model.commit)

    def is_a_copied_tokenizer(self, path: object) -> bool:
        """Tells whether a promotion of this sweep put it there, and not the user."""
        return f"/{self.sweep}/tokenizer-" in str(path)

    def values(self) -> Options:
        """Returns what placeholders can name."""
        values: Options = {
            "sweep": self.sweep,
            "backend": self.backend,
            "hardware": self.hardware,
        }
        if self.engine_dir:
            values |= {"engine_dir": str(self.engine_dir), "engine_file": str(self.engine_file)}
        # The option `model` is null for the sweep's own, and a name as written for another.
        named = {name: value for name, value in self.settings.items() if name != CHECKPOINT_OPTION}
        return values | {"model": self.model.id, "revision": self.model.commit} | named


@dataclass(frozen=True)
class ConfigFormat:
    """How a kind's configs name a candidate. It writes no file; the rollout does."""

    Settings: type[BaseModel]
    """The keys that a server has beyond the common ones."""
    render: Callable[[Target, Files, DeployableCandidate], Mapping[Path, bytes]]
    """The configs with only the keys that we own changed. Rendering them again changes nothing.

    Raises BadInput if they cannot be edited."""
    backend: str | None = None
    """The only backend that it can serve."""
    objection: Callable[[Target, DeployableCandidate], str | None] = lambda *_: None
    """Why it cannot run the candidate as that was measured. Reads no file."""
    placeholders: Callable[[Target, str], set[str] | None] = lambda *_: None
    """For a backend, if the user chooses what it is told: the names chosen. None if it gets all."""
    paths: Callable[[Target], Sequence[Path]] = lambda target: [target.path]
    default_path: Callable[[Server], str] = lambda _: ""
    cautions: Callable[[Target, Files, DeployableCandidate], Sequence[str]] = lambda *_: ()
    """What the user should know of the configs as they are, for `plan` and the report."""
    start_command: Callable[[Target, Toolchain | None], Sequence[str]] = lambda *_: ()
    """What `run` suggests for starting a server from the configs, if anything."""
    default_runtime: str | None = None
    """The version that a server has unless it declares another."""
    instance: Callable[[Target], str | None] = lambda _: None
    """The catalogue's name for the server's machine, if the kind's own keys state it."""
    writes_variables: bool = False
    """Whether it writes every option named `env.NAME`, with no placeholder for it."""


@dataclass(frozen=True)
class ReadBack:
    """What a running server says about a change of its configs."""

    staleness: str | None = None
    """How it differs from the new configs."""
    shows_change: bool = False
    """Whether it reports a value that only the new configs have."""
    start: str | None = None
    """Anything that is different after each of its starts, such as the time."""


@dataclass(frozen=True)
class ServerCheck:
    """How to prove that a running server has its new config, and works."""

    rehearse: Callable[[Target, Files, DeployableCandidate, float], Sequence[str]] = lambda *_: ()
    """Tries the new configs before they go live, within a time-out. Returns notes, or raises."""
    complete: Callable[[Target], None] | None = None
    """Asks once for a completion, or raises `asking.NoAnswer`. Default: the OpenAI routes."""
    served_name: Callable[[Target], str] = lambda target: target.sweep
    """The model to ask for on the OpenAI routes, if the server lists it."""
    staleness: Callable[[Target, Files], str | None] | None = None
    """How the running server differs from these configs, by what it says of itself."""
    read_back: Callable[[Target, Files, Files], ReadBack] | None = None
    """In place of `staleness`, for a server that reports only some of its settings. It is given
    the configs, and those that they replace."""
    admit: Callable[[Target], None] = lambda _: None
    """Called once the check has passed, for a server that must be told to take traffic."""
    must_restart: Callable[[Sequence[str]], bool] = lambda _: False
    """Whether a process with these arguments is a server that reads its config only once."""


@dataclass(frozen=True)
class Rollout:
    """How configs reach a server. Its functions raise PromotionError, and are safe to repeat.

    To go back, a promotion reverts the files of all servers, and then applies the old version
    to each in turn. So no file waits for a server that is slow to switch.
    """

    read: Callable[[Target, Path], bytes | None]
    """A config's content, or None if there is no such file. It asks no provider."""
    apply: Callable[[Target, Sequence[FileChange], str | None], None]
    """Writes the changes unless a file was edited since, and makes the named version live."""
    revert: Callable[[Target, FileChange], bool]
    """Puts `before` back, at once. False if somebody else has edited the file, which then stays."""
    current: Callable[[Target], str | None] = lambda _: None
    """The name of the live version, if a provider keeps versions beside the files."""
    prepare: Callable[[Target, Files, DeployableCandidate, Path | None], str | None] = lambda *_: (
        None
    )
    """Makes such a version from the new configs and the engine's folder, and returns its name."""
    preflight: Callable[[Target, Sequence[DeployableCandidate]], Sequence[str]] | None = None
    """Asks the provider, before a run's first trial, whether it could take one of these.

    It changes nothing, and returns warnings. Raises Unavailable if it cannot find out."""
    uploads_engine: bool = False
    """Whether `prepare` takes the engine to the server, which then needs no copy on this host."""


@dataclass(frozen=True)
class ServerKind:
    config: ConfigFormat
    check: ServerCheck = ServerCheck()
    rollout: Rollout | None = None
    """Default: local files."""
