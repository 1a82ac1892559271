"""The repository that holds the server configs, for promotion by pull request."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from enginesweep.core.errors import Problem
from enginesweep.core.fields import Section, VariableName, Word

ForgeName = Literal["github", "gitlab", "gitea"]

_PUBLIC_FORGES: dict[str, ForgeName] = {
    "github.com": "github",
    "gitlab.com": "gitlab",
    "gitea.com": "gitea",
}
_NO_BRANCH = re.compile(r"^[-/.]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$")


class Git(Section):
    """The repository that pull requests go to."""

    url: str
    """The repository is cloned from this HTTPS address, which must have no login."""
    branch: Annotated[Word, Field(min_length=1)] = "main"
    """This branch is the one that is deployed."""
    forge: ForgeName | None = None
    """The repository is on this kind of forge. Default: known for github.com, gitlab.com and
    gitea.com."""
    token_env: VariableName
    """The variable of this name holds a token that may push branches and open pull requests."""
    api: str | None = None
    """The forge's API has this address. A GitLab that is served under a path needs it. Default: the
    usual one for `url`."""

    @field_validator("url", "api")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        try:
            parts = urlsplit(url)
            has_host = bool(parts.hostname and parts.hostname.encode("idna")) and parts.port != 0
        except ValueError:  # As for https://host:team/deploy.git, which is half an SSH address.
            has_host = False
        if not (has_host and url.isprintable() and re.fullmatch(r"(?i:https?)://\S+", url)):
            raise ValueError("needs an HTTPS address, such as https://github.com/team/deploy.git.")
        if parts.username is not None or parts.query or parts.fragment:
            raise ValueError(
                "needs the address alone. Put the token in the variable that 'token_env' names."
            )
        return url.rstrip("/")

    @field_validator("branch")
    @classmethod
    def _branch_name(cls, branch: str) -> str:
        if _NO_BRANCH.search(branch):
            raise ValueError(f"git allows no branch called '{branch}'. Write one such as main.")
        return branch

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "/" not in self.project:
            problem = "needs the owner and the repository, as in https://host/team/deploy.git."
            raise Problem(problem, ("url",))
        if not self.forge and urlsplit(self.url).hostname not in _PUBLIC_FORGES:
            raise Problem("needs 'forge' for this host. Add github, gitlab or gitea.")
        return self

    @property
    def kind(self) -> ForgeName:
        return self.forge or _PUBLIC_FORGES[str(urlsplit(self.url).hostname)]

    @property
    def project(self) -> str:
        """The repository's path on its host, such as team/deploy."""
        return urlsplit(self.url).path.strip("/").removesuffix(".git")
