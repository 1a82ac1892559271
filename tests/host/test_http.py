"""The client for requests that are not measured."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from enginesweep.host import http
from support.tls import self_signed


@contextmanager
def serving(*, tls=None, redirect=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302 if redirect else 204)
            self.send_header("Location", redirect or "/")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://localhost:{server.server_port}/"
        finally:
            server.shutdown()


def test_https_needs_a_trusted_certificate_also_after_a_redirect(tmp_path, monkeypatch):
    tls = self_signed(file := tmp_path / "localhost.pem")
    with (
        serving(tls=tls) as secure,
        serving(redirect=secure) as plain,
        http.client(60, use_proxy=False) as client,
    ):
        for address in (secure, plain):
            with pytest.raises(httpx.ConnectError, match="certificate verify failed"):
                client.get(address)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert client.get(plain).status_code == 204
