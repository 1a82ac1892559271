"""The pull requests of GitHub, GitLab and Gitea, behind one interface."""

from enginesweep.core.config.git import Git
from enginesweep.host.forges.github import Gitea, GitHub
from enginesweep.host.forges.gitlab import GitLab
from enginesweep.host.forges.interface import Forge

_FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}


def forge_of(git: Git) -> Forge:
    return _FORGES[git.kind](git)
