"""The client for HTTP requests that are not measured. Reading a sweep file must not import it."""

import logging
import ssl
from contextlib import ExitStack
from urllib.request import getproxies, proxy_bypass

import httpx

logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs logins and signed addresses.


class _Transport(httpx.BaseTransport):
    """Chooses each request's proxy as Python does.

    httpx's own choice raises for a SOCKS address in ALL_PROXY, or an IPv6 range in NO_PROXY.
    """

    def __init__(self, proxies: dict[str, str]) -> None:
        self._proxies, self._opened = proxies, ExitStack()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._proxies.get(request.url.scheme)
        if not proxy or proxy_bypass(request.url.netloc.decode()):
            proxy = None
        elif "://" not in proxy:
            proxy = f"http://{proxy}"
        # Loading the certificates takes far longer than a request to a server nearby.
        verify = request.url.scheme == "https" and ssl.create_default_context()
        transport = httpx.HTTPTransport(verify=verify, proxy=proxy)
        return self._opened.enter_context(transport).handle_request(request)

    def close(self) -> None:
        self._opened.close()


def client(timeout_s: float, *, use_proxy: bool = True) -> httpx.Client:
    """Returns a client that follows redirects, and trusts the system's certificates."""
    transport = _Transport(getproxies() if use_proxy else {})
    return httpx.Client(timeout=timeout_s, follow_redirects=True, transport=transport)
