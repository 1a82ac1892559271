"""The client for HTTP requests that are not measured."""

import logging
import ssl
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx


def client(timeout_s: float, *, use_proxy: bool = True) -> "httpx.Client":
    """Returns a client that follows redirects, and trusts the system's certificates."""
    import httpx  # Here, because reading a sweep file imports this module.

    logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs logins and signed addresses.
    trusted = ssl.create_default_context()
    return httpx.Client(
        timeout=timeout_s, follow_redirects=True, verify=trusted, trust_env=use_proxy
    )
