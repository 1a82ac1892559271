"""The rollout of configs in a git repository. They are read here, and changed by pull request."""

from pathlib import Path
from typing import NoReturn

from enginesweep.core.errors import PromotionError
from enginesweep.servers.interface import Rollout, Target


def _read(target: Target, path: Path) -> bytes | None:
    assert target.repository
    return target.repository.read(path.as_posix())


def _refuse(target: Target, *_: object) -> NoReturn:
    raise PromotionError(f"{target.path} is in a repository, and changes only by pull request.")


ROLLOUT = Rollout(_read, apply=_refuse, revert=_refuse)
