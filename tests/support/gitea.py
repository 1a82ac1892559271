"""A real Gitea on loopback, and a person who works in one of its repositories."""

import base64
import contextlib
import itertools
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx

from enginesweep.backends import conda
from enginesweep.host.processes.ports import free_port
from support.project import wait_until

_NOBODY = 65534
_SETTINGS = """\
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[log]
LEVEL = warn
"""
"""A page has two items, so that every test meets paging."""


@contextlib.contextmanager
def gitea():
    """Yields the client of the user `team`, and that user's token."""
    port, program = free_port(), conda.installed("gitea", "gitea") / "gitea"
    with tempfile.TemporaryDirectory() as name:
        folder, who = Path(name), {}
        (folder / "custom/conf").mkdir(parents=True)
        (folder / "custom/conf/app.ini").write_text(_SETTINGS.format(port=port))
        if os.getuid() == 0:  # Gitea will not run as root, and nobody else may enter root's cache.
            program, who = shutil.copy(program, folder), {"user": _NOBODY, "group": _NOBODY}
            for path in (folder, *folder.rglob("*")):
                os.chown(path, _NOBODY, _NOBODY)
        env = {"PATH": os.defpath, "HOME": name, "GITEA_WORK_DIR": name}
        env["USER"] = "nobody" if who else os.environ.get("USER", "")
        how = {"cwd": folder, "env": env, **who}
        migrated = subprocess.run([program, "migrate"], capture_output=True, text=True, **how)
        assert migrated.returncode == 0, migrated.stdout + migrated.stderr
        user = ["--username=team", "--email=team@example.com", f"--password={secrets.token_hex()}"]
        create = [program, "admin", "user", "create", *user, "--access-token"]
        said = subprocess.check_output([*create, "--must-change-password=false"], text=True, **how)
        token = next(line for line in said.splitlines() if "token" in line).split()[-1]
        with (folder / "web.log").open("wb") as log:
            server = subprocess.Popen([program, "web"], stdout=log, stderr=log, **how)
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/api/v1",
            headers={"Authorization": f"token {token}"},
            trust_env=False,
            timeout=120,
        )

        def is_ready():
            assert server.poll() is None, (folder / "web.log").read_text()
            with contextlib.suppress(httpx.TransportError):
                return client.get("/user").is_success

        try:
            with client:
                wait_until(is_ready)
                yield client, token
        finally:
            server.kill()
            server.wait()


class Repo:
    """A new repository, in which everything is done through Gitea's API."""

    _numbers = itertools.count(1)

    def __init__(self, client, files):
        self.client, self.name = client, f"deploy{next(self._numbers)}"
        made = client.post("/user/repos", json={"name": self.name, "private": True})
        self.url = made.raise_for_status().json()["clone_url"]
        for path, content in files.items():
            self.write(path, content)

    def call(self, method, route, **body):
        return self.client.request(method, f"/repos/team/{self.name}/{route}", json=body or None)

    def read(self, path, branch="main"):
        return self.call("GET", f"raw/{path}?ref={branch}").raise_for_status().text

    def write(self, path, content, branch="main"):
        """Returns the commit."""
        old = self.call("GET", f"contents/{path}?ref={branch}")
        sha = {"sha": old.json()["sha"]} if old.is_success and old.json() else {}
        body = {"content": base64.b64encode(content.encode()).decode(), "branch": branch, **sha}
        reply = self.call("PUT" if sha else "POST", f"contents/{path}", **body)
        return reply.raise_for_status().json()["commit"]["sha"]

    def head(self, branch):
        return self.call("GET", f"git/refs/heads/{branch}").json()[0]["object"]["sha"]

    def requests(self, state="all"):
        """Oldest first."""
        pages = (self.call("GET", f"pulls?state={state}&page={n}").json() for n in range(1, 99))
        return sorted(itertools.chain(*itertools.takewhile(bool, pages)), key=lambda r: r["number"])

    def only_open(self):
        (request,) = self.requests("open")
        return request

    def merge(self, request, how="squash"):
        route, body = f"pulls/{request['number']}/merge", {"delete_branch_after_merge": True}
        # Gitea refuses until its own check for conflicts has ended.
        wait_until(lambda: self.call("POST", route, Do=how, **body).is_success, 60)

    def set_state(self, request, state):
        self.call("PATCH", f"pulls/{request['number']}", state=state).raise_for_status()
