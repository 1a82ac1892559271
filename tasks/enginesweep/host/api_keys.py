"""The API keys of servers. A sweep names the variable, and only the worker has its value."""

import os
from urllib.parse import urlsplit

from enginesweep.core.config.promote import Server
from enginesweep.core.config.space import Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput
from enginesweep.host import secrets

USUAL_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY")
"""Servers that inherit one of these demand it. OPENAI_API_KEY is another party's, and not sent."""


def of_space(space: Space) -> str | None:
    """Returns the key that the space's trials send, and has it redacted from then on.

    Raises BadInput if `api_key_env` names a variable that is not set.
    """
    return _named(space.api_key_env) if space.api_key_env else usual()


def of_server(server: Server) -> str | None:
    """Does the same for a promotion's check. Only a key that it names leaves this host."""
    if server.api_key_env:
        return _named(server.api_key_env)
    url = urlsplit(server.check or "")
    is_here = url.hostname in ("localhost", "127.0.0.1", "::1")
    return usual() if is_here and url.username is None else None


def usual() -> str | None:
    """Returns the key that a server started here would take from its environment."""
    return next(filter(secrets.fits_a_header, map(_value, USUAL_VARIABLES)), None)


def hide_all(sweep: Sweep) -> None:
    """Has every key that the sweep names redacted. Any child inherits them, and may print them."""
    users: list[Space | Server] = [*sweep.spaces, *sweep.promote.servers]
    for variable in filter(None, (one.api_key_env for one in users)):
        _value(variable)
    sources = (workload.prometheus for workload in sweep.workloads)
    for section in (sweep.promote.git, sweep.promote.watch, *sources):
        secrets.credential(section.token_env if section else None)
    for access in (*sweep.inputs.access.values(), sweep.inputs.tokenizer_access, sweep.output):
        secrets.credential(access.credential if access else None)


def refusal(status: int, *, was_sent: bool) -> str:
    """Says what to do about a server that answers 401 or 403."""
    if was_sent:
        return (
            f"the server refuses the API key (HTTP {status}). Set 'api_key_env' to the name of the "
            "variable that has this server's key, and check its value on the worker"
        )
    return (
        f"the server wants an API key (HTTP {status}). Put the key in a variable of the worker's "
        "environment, and set 'api_key_env' to that variable's name"
    )


def _value(variable: str) -> str:
    key = os.environ.get(variable, "").strip()  # A mounted secret often ends in a newline.
    if key:
        secrets.hide_key(variable, key)
    return key


def _named(variable: str) -> str:
    if not (key := _value(variable)):
        raise BadInput(
            f"'api_key_env' names {variable}, which is empty or not set on this worker. Set it in "
            "the worker's environment, or remove 'api_key_env'"
        )
    if not secrets.fits_a_header(key):
        raise BadInput(
            f"the API key in {variable} has a line break or another character that no HTTP header "
            "can carry. Set it to the key alone"
        )
    return key
