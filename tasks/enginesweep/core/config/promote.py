"""The `promote` section of a sweep file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from enginesweep.core.config.git import Git
from enginesweep.core.config.watch import Watch
from enginesweep.core.errors import Problem
from enginesweep.core.fields import (
    Amount,
    Arguments,
    Integer,
    Name,
    Number,
    Section,
    VariableName,
    Word,
)

_Text = Annotated[Word, Field(min_length=1)]


class Expectation(Section):
    """A page of the server that names what it runs."""

    path: Annotated[str, Field(pattern=r"^/\S*$")] = "/v1/models"
    """The check reads this page of the server."""
    contains: _Text
    """The page must have this text, which can name options as in `batch={max_batch_size}`."""


class Server(Section):
    """A server config that a promotion refreshes."""

    # The keys beyond these belong to the kind, which checks them.
    model_config = ConfigDict(extra="allow")

    kind: str
    """The kind says which format the config has. Each kind adds keys of its own."""
    path: str = ""
    """Every kind but `sagemaker` needs its config's path, which starts at the sweep file's folder,
    or with `git` at the repository's root. `~` and `{home}` stand for your home and
    `ENGINESWEEP_HOME`. A missing config is created, except a `manifest`, and `plan` warns of a
    missing folder."""
    reload: Arguments | None = None
    """This command makes the server read its config again. It runs in the sweep file's folder,
    without a shell. What it starts is left running."""
    check: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    """After the reload, the server at this address must answer a completion, and show that it is
    not the old one. A `user:password@` in the address is sent as basic authentication."""
    api_key_env: VariableName | None = Field(default=None, exclude_if=lambda name: name is None)
    """The variable of this name holds the API key for `check`."""
    served_model: _Text | None = Field(default=None, exclude_if=lambda name: name is None)
    """`check` asks for this model. Default: the one of the server's models that is the sweep's."""
    expect: Expectation | None = None
    """This section tells the new server from the old, in place of what the kind would ask."""
    runtime: _Text | None = None
    """The server has this version, such as `0.18.2` or `0.18.2 with TensorRT 10.9.0.34`. An engine
    of another version cannot win. The server is never asked, so state this and `device`."""
    device: _Text | None = None
    """The server has this hardware: a name from the catalogue, or an architecture such as
    `sm_89`."""
    engines: _Text | None = None
    """Engines are copied to this folder. Default: no copy if the store is a folder, else
    `{home}/engines`."""
    engines_seen_as: Annotated[str, Field(pattern=r"^/")] | None = None
    """The server sees that folder at this path, such as a container's mount."""
    shadow: bool = False
    """This config's diff is only shown, in every mode."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        needs = dict.fromkeys(("expect", "api_key_env", "served_model"), "check")
        for key, needed in (needs | {"engines_seen_as": "engines"}).items():
            if getattr(self, key) and not getattr(self, needed):
                raise Problem(f"means nothing without '{needed}'. Add that.", (key,))
        if self.api_key_env and re.match(r"https?://[^/]*@", self.check or ""):
            problem = "cannot be sent beside the login in 'check'. Remove one of the two."
            raise Problem(problem, ("api_key_env",))
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """The kind's own keys, such as `set`."""
        return self.model_extra or {}


class Promote(Section):
    """What happens to the winner."""

    mode: Literal["propose", "approve", "apply", "pull_request"] = "propose"
    """`propose` only shows the change, `approve` asks a person, and `apply` writes the configs.
    `pull_request` leaves the change to a review in the repository that `git` names."""
    min_gain: Annotated[Number, Field(ge=0)] = 0.03
    """The winner must beat the champion by this fraction."""
    max_rounds: Annotated[Integer, Field(ge=3)] = 10
    """One challenger gets at most this many rounds of confirmation in one run."""
    approve_new_model: bool = True
    """Another model or revision than the champion's needs approval."""
    approve_new_runtime: bool = False
    """Another server program or version than the champion's needs approval."""
    approve_new_quantization: bool = False
    """Another precision of the weights or the KV cache than the champion's needs approval. Another
    `gguf` of llama-cpp counts as one."""
    cooldown_hours: Annotated[Number, Field(ge=0)] = 0
    """For this many hours after a promotion or a rollback, the next promotion needs approval."""
    approval_timeout_hours: Amount = 20
    """The `promotions` DAG waits this many hours for an answer."""
    queue: Name = "cpu"
    """The workers of this queue promote, so they must reach the server configs."""
    servers: tuple[Server, ...] = ()
    """A promotion refreshes these configs one at a time, in this order, and a failure spares the
    later ones. With none, only the ledger and MLflow's alias change."""
    git: Git | None = Field(default=None, exclude_if=lambda git: git is None)
    """Pull requests go to this repository, which holds the server configs."""
    watch: Watch | None = Field(default=None, exclude_if=lambda watch: watch is None)
    """The watch reads production's own metrics, and undoes a promotion after which they are
    worse."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mode == "pull_request" and not self.git:
            raise Problem("needs 'git'. Add the repository's 'url' and 'token_env'.", ("mode",))
        if self.git and self.mode not in ("pull_request", "propose"):
            problem = "a repository changes only by pull request. Write 'mode: pull_request'."
            raise Problem(problem, ("mode",))
        if self.git and all(server.shadow for server in self.servers):
            raise Problem("has no file to change. Add one under 'servers'.", ("git",))
        return self
