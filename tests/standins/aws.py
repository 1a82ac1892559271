"""moto's server on loopback. It can be stopped and started again, and keeps what it holds."""

import json
import logging
import urllib.request

import boto3
from moto.server import ThreadedMotoServer

from enginesweep.host.processes.ports import free_port


class Aws:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.port, self._server = free_port(), None
        self.address = f"http://127.0.0.1:{self.port}"
        self.start()
        self._post("reset", {})
        self._post("config", {"batch": {"use_docker": False}})

    def _post(self, route, body):
        url, headers = f"{self.address}/moto-api/{route}", {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))

    def start(self):
        self._server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop()
            self._server._server.server_close()
            self._server = None

    def client(self, service):
        return boto3.client(service, endpoint_url=self.address, region_name="us-east-1")
