"""The `on_release` section of a sweep file."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from enginesweep.core.fields import Section, Word, listed


def _owner_is_named(pattern: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/[\w.*?\[\]!-]+", pattern):
        raise ValueError(
            f"'{pattern}' is not a pattern of repos. Name one owner, as in meta-llama/Llama-3*."
        )
    return pattern


_Patterns = tuple[Annotated[Word, AfterValidator(_owner_is_named)], ...]


class OnRelease(Section):
    """Which releases on the Hub start a run."""

    revisions: bool = True
    """Each commit of the sweep's model starts a run, unless it changes only the documentation."""
    new_repos: Annotated[
        _Patterns, BeforeValidator(listed, json_schema_input_type=str | list[str])
    ] = ()
    """Each new repo that matches one of these patterns, such as `meta-llama/Llama-3*`, starts a
    run. That run is kept apart, and only proposes. A pattern names one owner, and ignores case."""

    @property
    def is_on(self) -> bool:
        return self.revisions or bool(self.new_repos)


def matches(pattern: str, repo: str) -> bool:
    return fnmatchcase(repo.lower(), pattern.lower())


def shorthand(value: Any) -> Any:
    """Returns the section that `true`, `false`, a pattern or a list of patterns stands for."""
    if isinstance(value, list) or (isinstance(value, str) and "/" in value):
        return {"new_repos": value}
    return value if isinstance(value, dict | OnRelease) else {"revisions": value or False}
