"""Keeps secrets out of whatever is stored or shown."""

import os
import re
from pathlib import Path

from enginesweep.core.config.space import SECRET_NAME

# Shorter values, such as "1" or "false", would be replaced all over a log.
_SHORTEST_SECRET = 8
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^/\s:]*):[^/\s]+@")

_credentials: dict[str, str] = {}
_hidden: set[str] = set()


def keep(handle: str, secret: str) -> None:
    """Holds a secret from a sweep file in this process, so that only its handle need be stored.

    Every task has it again, because Airflow parses the DAG file, which reads the sweep files.
    """
    _credentials[handle] = secret


def hide(*secrets: str) -> None:
    """Makes `redact` remove these secrets too."""
    _hidden.update(secrets)
    # A client may quote only the query of a signed URL.
    _hidden.update(secret.partition("?")[2] for secret in secrets if "://" in secret)


def credential(handle: str | None) -> str | None:
    """The secret that is kept under this handle, or else the environment variable of this name."""
    secret = handle and (_credentials.get(handle) or os.environ.get(handle))
    if secret:
        hide(secret)
    return secret or None


def _secrets() -> list[str]:
    values = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
    values += _hidden
    hub_home = os.environ.get("HF_HOME", "~/.cache/huggingface")
    token_file = Path(os.environ.get("HF_TOKEN_PATH", f"{hub_home}/token")).expanduser()
    if os.access(token_file, os.R_OK):
        values.append(token_file.read_text(errors="replace").strip())
    # Longest first, so that a secret which contains another goes whole.
    return sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _secrets():
        text = text.replace(secret, "***")
    return _PASSWORD_IN_URL.sub(r"\1:***@", text)
