"""The few routes of the Hugging Face Hub that pinning and downloading use, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.heads = {}
        self.commits = {}
        self.gated = set()
        self.statuses = {}
        self.paths = []
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def push(self, repo, files):
        commit = hashlib.sha1(repr((repo, files)).encode()).hexdigest()
        self.heads[repo], self.commits[commit] = commit, files
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        hub.paths.append(self.path)
        info = re.fullmatch(
            r"/api/models/([^/]+/[^/?]+)(?:/revision/([^/?]+))?()(?:\?.*)?", self.path
        )
        route = info or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path)
        repo, revision, name = route.groups() if route else (None, None, None)
        if repo in hub.statuses:
            return self.reply(hub.statuses[repo])
        if repo not in hub.heads:
            return self.reply(404, X_Error_Code="RepoNotFound")
        commit = hub.heads[repo] if revision in (None, "main") else revision
        if commit not in hub.commits:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        files = hub.commits[commit]
        if info:
            siblings = [{"rfilename": name} for name in files]
            return self.reply(
                200, json.dumps({"id": repo, "sha": commit, "siblings": siblings}).encode()
            )
        if repo in hub.gated:
            return self.reply(401, X_Error_Code="GatedRepo")
        if name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound")
        content = files[name] if isinstance(files[name], bytes) else files[name].encode()
        return self.reply(
            200, content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=commit
        )

    do_HEAD = do_GET
