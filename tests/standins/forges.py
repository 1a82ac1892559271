"""The routes for pull requests of GitHub and GitLab, as their API descriptions have them.

GitHub's is version 2022-11-28 of its REST API, and GitLab's is v4. An unknown route, parameter or
value is refused. Behind both is a real repository, which `git http-backend` serves.
"""

import base64
import json
import os
import re
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "forge-token-0123456789abcdef"
_GITHUB = {
    "route": "/api/v3/repos/team/deploy/pulls",
    "project": "team/deploy",
    "login": ("Authorization", f"Bearer {TOKEN}"),
    "GET": {"state", "head", "base", "sort", "direction", "per_page", "page"},
    "POST": {"title", "head", "head_repo", "base", "body", "maintainer_can_modify", "draft"},
    "PATCH": {"title", "body", "state", "base", "maintainer_can_modify"},
    "names": ("head", "base", "body"),
    "duplicate": (422, {"errors": [{"message": "A pull request already exists for team:x."}]}),
}
_GITLAB = {
    "route": "/api/v4/projects/team%2Fml%2Fdeploy/merge_requests",
    "project": "team/ml/deploy",
    "login": ("PRIVATE-TOKEN", TOKEN),
    "GET": {"state", "source_branch", "target_branch", "order_by", "sort", "per_page", "page"},
    "POST": {"title", "source_branch", "target_branch", "description", "remove_source_branch"},
    "PUT": {"title", "description", "state_event", "target_branch"},
    "names": ("source_branch", "target_branch", "description"),
    "duplicate": (409, {"message": ["Another open merge request already exists"]}),
}


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Forge(ThreadingHTTPServer):
    def __init__(self, kind, folder, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kind, self.api = kind, _GITHUB if kind == "github" else _GITLAB
        self.root, self.folder = folder, folder / f"{self.api['project']}.git"
        self.site = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.site}/{self.api['project']}.git"
        self.pulls, self.is_down = [], False
        self.faults = []
        """Each is a method, a status, headers, and whether the request takes effect even so."""
        self.folder.mkdir(parents=True)
        self.git("init", "--initial-branch=main")
        for path, content in files.items():
            self.write(path, content)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def git(self, *words):
        who = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
        done = subprocess.run(["git", *who, *words], cwd=self.folder, capture_output=True)
        return done.stdout.decode().strip() if done.returncode == 0 else None

    def read(self, path):
        return (self.folder / path).read_text()

    def write(self, path, content):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(content)
        self.git("add", path)
        self.git("commit", "-m", "By hand")

    def squash(self, pull):
        pull["sha"] = self.git("rev-parse", pull["branch"])
        assert self.git("merge", "--squash", pull["branch"]) is not None
        self.git("commit", "-m", pull["title"])
        self.git("branch", "-D", pull["branch"])
        pull |= {"state": "merged", "merged_at": _now()}

    def add(self, branch, **keys):
        pull = {"number": len(self.pulls) + 1, "branch": branch, "base": "main", "state": "open"}
        pull |= {"title": "", "text": "", "sha": "0" * 40, "created_at": _now(), "merged_at": None}
        self.pulls.append(pull | {"repo": 1} | keys)
        return self.pulls[-1]

    def shown(self, pull, *, is_listed=False):
        sha = (pull["state"] == "open" and self.git("rev-parse", pull["branch"])) or pull["sha"]
        same = {key: pull[key] for key in ("title", "created_at", "merged_at")}
        is_merged, number = pull["state"] == "merged", pull["number"]
        if self.kind == "github":
            merger = {"merged_by": {"login": "ada"} if is_merged else None}
            return same | ({} if is_listed else merger) | {
                "id": 9000 + number,
                "number": number,
                "html_url": f"{self.site}/team/deploy/pull/{number}",
                "state": "open" if pull["state"] == "open" else "closed",
                "head": {"ref": pull["branch"], "sha": sha, "repo": {"id": pull["repo"]}},
                "base": {"ref": pull["base"], "repo": {"id": 1}},
            }  # fmt: skip
        return same | {
            "id": 9000 + number,
            "iid": number,
            "web_url": f"{self.site}/team/ml/deploy/-/merge_requests/{number}",
            "state": "opened" if pull["state"] == "open" else pull["state"],
            "source_branch": pull["branch"],
            "target_branch": pull["base"],
            "source_project_id": pull["repo"],
            "target_project_id": 1,
            "sha": sha,
            "merge_user": {"username": "ada"} if is_merged else None,
            "closed_by": {"username": "ada"} if pull["state"] == "closed" else None,
        }

    def answer(self, method, number, given):
        """Returns the status, the body and the headers."""
        head, base, text = self.api["names"]
        if (
            method not in self.api
            or set(given) - self.api[method]
            or len(given.get("title", "")) > 255
        ):
            return 400, {"message": f"cannot {method} {sorted(given)}"}, {}
        if number and self.pulls[number - 1]["state"] == "deleted":
            return 404, {"message": "Not Found"}, {}
        if number and method != "POST":
            pull = self.pulls[number - 1]
            pull |= {
                "title": given.get("title", pull["title"]),
                "text": given.get(text, pull["text"]),
            }
            if wish := given.get("state") or given.get("state_event"):
                assert wish == ("closed" if self.kind == "github" else "close")
                pull["state"] = "closed" if pull["state"] == "open" else pull["state"]
            return 200, self.shown(pull), {}
        if (method, number) == ("GET", None):
            return self._list(given)
        if (method, number) != ("POST", None) or not self.git("rev-parse", given[head]):
            return 404, {"message": "Not Found"}, {}
        if any(
            (p["branch"], p["state"], p["repo"]) == (given[head], "open", 1) for p in self.pulls
        ):
            return *self.api["duplicate"], {}
        pull = self.add(given[head], base=given[base], title=given["title"], text=given[text])
        return 201, self.shown(pull), {}

    def _list(self, given):
        """A page has two items at most."""
        assert given["state"] == "all"
        assert int(given["per_page"]) <= 100
        branch = given.get("source_branch") or given["head"].split("team:")[1]
        found = [p for p in self.pulls[::-1] if p["branch"] == branch and p["state"] != "deleted"]
        page = int(given["page"])
        link = {"Link": f'<{self.site}/next>; rel="next"'} if found[2 * page :] else {}
        return 200, [self.shown(p, is_listed=True) for p in found[2 * page - 2 : 2 * page]], link


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        forge, url = self.server, urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = re.fullmatch(rf"{forge.api['route']}(?:/(\d+))?", url.path)
        if forge.is_down:
            return self._reply(503, b"down", {})
        if ".git/" in url.path:
            return self._reply(*self._git(url, content))
        if not route or self.headers.get(forge.api["login"][0]) != forge.api["login"][1]:
            return self._reply(401 if route else 404, b'{"message": "No"}', {})
        fault = (
            forge.faults.pop(0) if forge.faults[:1] and forge.faults[0][0] == self.command else None
        )
        if not fault or fault[3]:
            given = json.loads(content) if content else dict(parse_qsl(url.query))
            status, body, headers = forge.answer(self.command, route[1] and int(route[1]), given)
        if fault:
            status, body, headers = fault[1], {"message": f"Not now, {TOKEN}"}, fault[2]
        return self._reply(status, json.dumps(body).encode(), headers)

    do_POST = do_PUT = do_PATCH = do_GET

    def _git(self, url, content):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if login.decode().partition(":")[2] != TOKEN:
            return 401, b"", {"WWW-Authenticate": 'Basic realm="git"'}
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "bot",
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        said = subprocess.run(["git", "http-backend"], input=content, env=env, capture_output=True)
        head, _, body = said.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), body, headers

    def _reply(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
