"""Keeps secrets out of whatever is stored or shown."""

import functools
import html
import json
import os
import re
from pathlib import Path
from urllib.parse import quote, quote_plus

from enginesweep.core.config.space import SECRET_NAME
from enginesweep.core.errors import BadInput

# Shorter values, such as "1" or "false", would be replaced all over a log.
_SHORTEST_SECRET = 8
_SHORTEST_SECRET_LINE = 20
LOGIN_IN_URL = re.compile(
    r"(?<=://)[^/\s:]*:(?P<password>[^/\s]+)(?=@)"
    r"|(?:(?<=http://)|(?<=https://))(?P<token>[^/\s:@?#\"']+)(?=:?@)"
)
"""Its last group is the secret: the password, or a web address's user name if that stands alone."""
_SECRET_IN_QUERY = re.compile(
    r"([?&](?:[\w-]{0,40}[_-])?(?:token|secret|password|api_?key|signature|sig|credential)=)"
    r"[^&\s\"'\\<>]+",
    re.IGNORECASE,
)

_credentials: dict[str, str] = {}
_hidden: set[str] = set()
_short_keys: dict[str, re.Pattern[str]] = {}


def keep(handle: str, secret: str) -> None:
    """Holds a secret from a sweep file in this process, so that only its handle need be stored.

    Every task has it again, because Airflow parses the DAG file, which reads the sweep files.
    """
    _credentials[handle] = secret


def is_kept(handle: str) -> bool:
    return handle in _credentials


def hide(*secrets: str) -> None:
    """Makes `redact` remove these secrets too."""
    _hidden.update(secrets)
    # A client may quote only the query of a signed URL.
    _hidden.update(secret.partition("?")[2] for secret in secrets if "://" in secret)


def hide_key(variable: str, key: str) -> None:
    """Hides an API key. One too short to be replaced everywhere goes where it is called a key."""
    _hidden.add(key)
    if len(key) < _SHORTEST_SECRET:
        called = rf"(?i:bearer|keys?|token|authorization|{re.escape(variable)})\W{{1,8}}?"
        _short_keys[variable] = re.compile(rf"({called}){re.escape(key)}(?!\w)")


def credential(handle: str | None) -> str | None:
    """Returns the secret with this handle, or else the variable of this name, and hides it."""
    secret = handle and (_credentials.get(handle) or os.environ.get(handle))
    if secret:
        hide(secret)
    return secret or None


def fits_a_header(token: str) -> bool:
    """Tells whether the token is not empty, and an HTTP header can carry it."""
    return bool(token) and token.isascii() and token.isprintable()


def require_token(variable: str, wanted: str) -> str:
    """Returns the token that a `token_env` names, and hides it. `wanted` describes it in errors."""
    token = (credential(variable) or "").strip()
    if not fits_a_header(token):
        raise BadInput(
            f"'token_env' names {variable}, which is not set on this worker, or has more than a "
            f"token. Set it to {wanted}."
        )
    return token


def _secrets() -> frozenset[str]:
    values = [os.environ[name] for name in os.environ if SECRET_NAME.search(name)]
    hub_home = os.environ.get("HF_HOME", "~/.cache/huggingface")
    token_file = Path(os.environ.get("HF_TOKEN_PATH", f"{hub_home}/token")).expanduser()
    if os.access(token_file, os.R_OK):
        values.append(token_file.read_text(errors="replace"))
    return frozenset((*values, *_hidden))


def _escaped(text: str) -> set[str]:
    """Returns the text as it is, and as it stands inside Python's and JSON's quotes."""
    raw = text.encode(errors="surrogateescape")
    return {
        text,
        # Python escapes a single quote only if the whole text has a double quote too.
        *(repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(raw)[2:-1], repr(raw + b'"')[2:-2]),
        *(json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]),
        json.dumps(text)[1:-1].replace("/", "\\/"),
    }


@functools.lru_cache(maxsize=4)
def _spellings(secrets: frozenset[str]) -> list[str]:
    """Returns the secrets in every form in which a server, a library or a shell may quote them."""
    found: set[str] = set()
    for secret in (secret.strip() for secret in secrets):
        if len(secret) >= _SHORTEST_SECRET:
            raw = secret.encode(errors="surrogateescape")
            found |= {twice for once in _escaped(secret) for twice in _escaped(once)}
            found |= {quote(raw), quote(raw, safe=""), quote_plus(raw), html.escape(secret)}
            found |= {secret.replace("'", "'\"'\"'"), " ".join(secret.split())}
            # A logger puts its prefix before each line of a key.
            found |= {line for line in secret.splitlines() if len(line) >= _SHORTEST_SECRET_LINE}
    # Longest first, so that a secret which contains another goes whole.
    return sorted(found, key=len, reverse=True)


def in_urls(text: str) -> list[str]:
    """Returns the secret of each login in the text's addresses."""
    return [login["password"] or login["token"] for login in LOGIN_IN_URL.finditer(text)]


def _without_login(login: re.Match[str]) -> str:
    return login[0].removesuffix(login["password"] or login["token"]) + "***"


def redact(text: str) -> str:
    """Returns the text with `***` for each known secret, and for each login in an address.

    It cannot find a part of a secret. So cut a text only afterwards, as `excerpt` and `tail` do.
    """
    for secret in _spellings(_secrets()):
        text = text.replace(secret, "***")
    for called_a_key in _short_keys.values():
        text = called_a_key.sub(r"\1***", text)
    return _SECRET_IN_QUERY.sub(r"\1***", LOGIN_IN_URL.sub(_without_login, text))


def excerpt(text: str | bytes, length: int) -> str:
    """Returns the start of a text that is not ours, without secrets."""
    return redact(text if isinstance(text, str) else text.decode(errors="replace"))[:length]


def tail(text: str | bytes, length: int) -> str:
    """Returns the end of a text that is not ours, without secrets."""
    return redact(text if isinstance(text, str) else text.decode(errors="replace"))[-length:]
