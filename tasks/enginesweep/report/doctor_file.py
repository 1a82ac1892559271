"""The file that `enginesweep doctor` writes for a bug report."""

import itertools
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from enginesweep.core.config.space import ENV_PREFIX, SECRET_NAME, Space
from enginesweep.core.records.base import now
from enginesweep.host import secrets
from enginesweep.report.doctor import Diagnosis, as_json

_VARIABLE_PREFIXES = (
    "ENGINESWEEP_",
    "AWS_",
    "CUDA_",
    "HF_",
    "LLAMA_",
    "NCCL_",
    "NEURON_",
    "NVIDIA_",
    "SGLANG_",
    "TRTLLM_",
    "VLLM_",
)
_SECRET_NAME = re.compile(rf"{SECRET_NAME.pattern}|(^|_)(KEY|AUTH|AUTHORIZATION|PASS)$", re.I)
"""Wider than what a sweep file refuses, since this file is made to be passed on."""
_SHORTEST_SECRET = 4
_SCHEMES = ("bearer", "basic")


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.strip("-").replace("-", "_")))


def _secrets_in_command(words: Iterable[object]) -> Iterator[str]:
    """Yields the secrets that a command spells out.

    They are written as in `--api-key X`, `-e HF_TOKEN=X` and `-H "Authorization: Bearer X"`.
    """
    parts = [part.strip("'\"") for word in words for part in str(word).split()]
    parts = [part for part in parts if part.lower() not in _SCHEMES]
    for part, following in itertools.zip_longest(parts, parts[1:], fillvalue=""):
        name, *value = re.split("[=:]", part.removeprefix("--env="), maxsplit=1)
        if _is_secret(name) and (value or name.startswith("--")):
            yield ("".join(value) or following).strip("'\"")


def _secrets_in(space: Space) -> list[str]:
    commands = (value for value in space.settings.values() if isinstance(value, list | tuple))
    found = [secret for words in commands for secret in _secrets_in_command(words)]
    options = [(name, value) for name, values in space.options.items() for value in values]
    for name, value in (*space.env.items(), *options):
        if isinstance(value, str):
            is_secret = _is_secret(name.removeprefix(ENV_PREFIX))
            found += [value] if is_secret else _secrets_in_command([value])
    long_enough = (one for one in found if len(one) >= _SHORTEST_SECRET and one[:2] != "--")
    return sorted(long_enough, key=len, reverse=True)


def hide_secrets_in(spaces: Iterable[Space]) -> None:
    """Has `redact` remove what the spaces' commands, options and variables spell out."""
    for space in spaces:
        secrets.hide(*_secrets_in(space))


def _masked(data: Any, hidden: list[str]) -> Any:
    """Returns the data with `***` for these secrets, of which `redact` spares the short ones."""
    if isinstance(data, dict):
        return {key: _masked(value, hidden) for key, value in data.items()}
    if isinstance(data, list):
        return [_masked(value, hidden) for value in data]
    for secret in hidden if isinstance(data, str) else ():
        data = data.replace(secret, "***")
    return data


def text(diagnosis: Diagnosis) -> str:
    """Returns the checks, and each tiny trial with its logs. Of variables, it has only names."""
    trials = [
        {
            "model": one.model,
            "space": one.space.model_dump(mode="json", exclude_none=True),
            "trial": one.trial.model_dump(mode="json"),
            "logs": {name: log.splitlines() for name, log in one.logs.items()},
        }
        for one in diagnosis.trials
    ]
    about = {
        "enginesweep": version("enginesweep"),
        "created_at": now().isoformat(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "variables": sorted(name for name in os.environ if name.startswith(_VARIABLE_PREFIXES)),
    }
    hidden = [secret for one in diagnosis.trials for secret in _secrets_in(one.space)]
    whole = _masked(about | as_json(diagnosis) | {"trials": trials}, hidden)
    return secrets.redact(json.dumps(whole, indent=1))
