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
    contains: _Text
    """Text with {placeholders}."""


class Server(Section):
    """A server config that a promotion refreshes."""

    # The keys beyond these belong to the kind, which checks them.
    model_config = ConfigDict(extra="allow")

    kind: str
    path: str = ""
    """The config file. It is relative to the sweep file, or starts with `{home}` or `~`."""
    reload: Arguments | None = None
    """A command that makes the server read its config again."""
    check: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    """The server's address. It must answer a completion afterwards."""
    api_key_env: VariableName | None = Field(default=None, exclude_if=lambda name: name is None)
    """The environment variable that holds the API key for `check`."""
    served_model: _Text | None = Field(default=None, exclude_if=lambda name: name is None)
    """The model that `check` asks for. Default: the one of the server's that is the sweep's."""
    expect: Expectation | None = None
    """What tells the new server from the old, beyond what the kind knows to ask."""
    runtime: _Text | None = None
    """The version of the server's runtime. An engine of another version cannot win."""
    device: _Text | None = None
    """The server's hardware: a name from the catalogue, or an architecture such as sm_89."""
    engines: _Text | None = None
    """The folder that engines are copied to. Default: none, if the store is a folder."""
    engines_seen_as: Annotated[str, Field(pattern=r"^/")] | None = None
    """The same folder as the server sees it, such as a container's mount."""
    shadow: bool = False
    """Whether this config's diff is only shown, in every mode."""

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
    """`apply` writes the configs, `propose` only shows the change, `approve` asks, and
    `pull_request` leaves the change to a review in the repository that `git` names."""
    min_gain: Annotated[Number, Field(ge=0)] = 0.03
    """The fraction by which the winner must beat the champion."""
    max_rounds: Annotated[Integer, Field(ge=3)] = 10
    """How often at most the leader and the champion are measured again, to confirm the gain."""
    approve_new_model: bool = True
    """Whether another model or revision than the champion's needs approval."""
    approve_new_runtime: bool = False
    """Whether another server program or version than the champion's needs approval."""
    approve_new_quantization: bool = False
    """Whether another precision of weights or KV cache than the champion's needs approval."""
    cooldown_hours: Annotated[Number, Field(ge=0)] = 0
    """For so long after a promotion or a rollback, the next promotion needs approval."""
    approval_timeout_hours: Amount = 20
    """How long the `promotions` DAG waits for an answer."""
    queue: Name = "cpu"
    """The queue of the workers that can reach the server configs."""
    servers: tuple[Server, ...] = ()
    """They are switched one at a time, in this order, and a failure spares the later ones."""
    git: Git | None = Field(default=None, exclude_if=lambda git: git is None)
    """The repository of the server configs. Their paths then start at its root."""
    watch: Watch | None = Field(default=None, exclude_if=lambda watch: watch is None)
    """Compares production's own metrics after a promotion with those before it."""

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
