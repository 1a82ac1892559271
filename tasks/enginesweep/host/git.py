"""Reads a remote repository and pushes commits to it, through a bare copy in the home.

There is no work tree, so no hook, filter or link of the repository takes effect, and a file keeps
its bytes. The token reaches git in its environment alone.
"""

import base64
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from enginesweep.core.config.git import Git
from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, PromotionError, Unavailable
from enginesweep.host import input_limits, secrets, settings
from enginesweep.host.locks import locked
from enginesweep.host.processes.children import Command

_TIMEOUT_S = 600
_USERS = {"github": "x-access-token", "gitlab": "oauth2", "gitea": "oauth2"}
_REFUSED_LOGIN = ("could not read Username", "Authentication failed", "error: 401", "error: 403")
_NOT_THERE = ("' not found", "error: 404", "error: 301", "error: 302")

_fetched: dict[tuple[Path, str], str] = {}
"""The commit of each deployed branch at this process's last fetch."""


class PushRefused(PromotionError):
    """The forge's rules forbid the push, or somebody else has just pushed."""


def token_of(git: Git) -> str:
    """Returns the forge's token, and has it redacted from then on."""
    return secrets.require_token(git.token_env, f"a token for {git.url}")


@dataclass(frozen=True)
class Repository:
    """Its methods raise Unavailable for an outage, and BadInput for wrong settings."""

    git: Git

    @property
    def _folder(self) -> Path:
        return settings.home() / "git" / digest(self.git.url)

    def fetch(self) -> str:
        """Fetches the deployed branch, and returns its commit."""
        folder, branch = self._folder, self.git.branch
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lock"), waiting_for="git", timeout_s=_TIMEOUT_S):
            for stale in (*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")):
                stale.unlink()  # Of a git that was killed.
            self._run("init", "--quiet", "--bare", "--template=")
            local = f"refs/deployed/{digest(branch)}"
            self._ask("fetch", "--no-tags", self.git.url, f"+refs/heads/{branch}:{local}")
            _fetched[folder, branch] = self._run("rev-parse", local).decode().strip()
        return self.base()

    def base(self) -> str:
        """Returns the commit that `read` reads: that of the last fetch, which may be made now."""
        return _fetched.get((self._folder, self.git.branch)) or self.fetch()

    def _listed(self, commit: str, path: str) -> list[str]:
        """The mode, type, id and size of what is at the path, if anything is."""
        line = self._run("ls-tree", "-z", "--long", commit, "--", path)
        return line.partition(b"\t")[0].decode().split()

    def has(self, path: str) -> bool:
        return bool(self._listed(self.base(), path))

    def read(self, path: str) -> bytes | None:
        """Returns a file of the deployed branch, or None if there is none."""
        if not (listed := self._listed(self.base(), path)):
            for folder in map(str, Path(path).parents[:-1]):
                if self._listed(self.base(), folder)[1:2] not in ([], ["tree"]):
                    raise BadInput(f"{folder} is no plain folder of {self.git.url}. Fix the path.")
            return None
        mode, _, blob, size = listed
        if not mode.startswith("100"):
            raise BadInput(f"{path} is a link or a folder in {self.git.url}. Name the file itself.")
        input_limits.require_size(int(size), path)
        return self._run("cat-file", "blob", blob)

    def commit(
        self, parent: str, files: Mapping[str, bytes | None], message: str, at: datetime
    ) -> str:
        """Makes a commit, and returns its id. The same arguments give the same id."""
        who = {"NAME": "enginesweep", "EMAIL": "enginesweep@localhost"}
        who["DATE"] = f"@{int(at.timestamp())} +0000"
        env = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
        lines = []
        for path, content in files.items():
            mode, blob = "0", "0" * len(parent)  # This removes the file.
            if content is not None:
                mode = next(iter(self._listed(parent, path)), "100644")
                blob = self._run("hash-object", "-w", "--stdin", given=content).decode().strip()
            lines.append(f"{mode} {blob}\t{path}\0")
        with tempfile.TemporaryDirectory() as scratch:
            env["GIT_INDEX_FILE"] = f"{scratch}/index"
            self._run("read-tree", parent, env=env)
            self._run("update-index", "-z", "--index-info", given="".join(lines).encode(), env=env)
            tree = self._run("write-tree", env=env).decode().strip()
        made = self._run("commit-tree", tree, "-p", parent, given=message.encode(), env=env)
        return made.decode().strip()

    def head(self, branch: str) -> str | None:
        """Asks for the commit of a branch. None if there is no such branch."""
        listed = self._ask("ls-remote", self.git.url, ref := f"refs/heads/{branch}").decode()
        return next((row[0] for row in map(str.split, listed.splitlines()) if row[1] == ref), None)

    def push(self, branch: str, commit: str | None, *, replaces: str | None) -> None:
        """Moves the branch, provided that it is still at `replaces`. None stands for no branch."""
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{replaces or ''}"
        self._ask("push", lease, self.git.url, f"{commit or ''}:{ref}")

    def _ask(self, *arguments: str) -> bytes:
        login = base64.b64encode(f"{_USERS[self.git.kind]}:{token_of(self.git)}".encode()).decode()
        secrets.hide(login)
        config = {
            f"http.{self.git.url}.extraHeader": f"Authorization: Basic {login}",
            "http.followRedirects": "false",  # The header would follow too.
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": "60",
            "credential.helper": "",
            "core.askPass": "",
            "core.hooksPath": os.devnull,
            "gc.autoDetach": "false",
        }
        env = {"GIT_CONFIG_COUNT": str(len(config)), "GIT_TERMINAL_PROMPT": "0"}
        for index, (key, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return self._run(*arguments, env=env)

    def _run(
        self, *arguments: str, given: bytes = b"", env: Mapping[str, str] | None = None
    ) -> bytes:
        own = {"GIT_DIR": str(self._folder), "GIT_LITERAL_PATHSPECS": "1", **(env or {})}
        done = run_git(*arguments, given=given, env=own)
        if done.returncode:
            raise self._error(arguments[0], " ".join(secrets.tail(done.stderr, 600).split()))
        return done.stdout

    def _error(self, action: str, said: str) -> Exception:
        git = self.git
        if "rejected]" in said:
            return PushRefused(
                f"{git.url} refuses the push: {said}. Let the token push to enginesweep/**."
            )
        if "couldn't find remote ref" in said:
            return BadInput(f"{git.url} has no branch '{git.branch}'. Set 'git.branch'.")
        if any(words in said for words in _REFUSED_LOGIN):
            return BadInput(
                f"{git.url} refuses the token in {git.token_env} for git {action}. Give it one "
                "that may read and write the repository."
            )
        if any(words in said for words in _NOT_THERE):
            return BadInput(f"There is no repository at {git.url} for this token. Check 'git.url'.")
        return Unavailable(f"git {action} failed for {git.url}: {said}")


def run_git(
    *arguments: str, given: bytes = b"", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Runs git in English, and without the variables that would redirect or trace it."""
    trust = {name: value for name, value in os.environ.items() if name.startswith("GIT_SSL_")}
    command = Command(
        ["git", *arguments], {**trust, "LC_ALL": "C", **(env or {})}, unset=("GIT_", "SSH_ASKPASS")
    )
    try:
        return subprocess.run(
            command.arguments,
            input=given,
            capture_output=True,
            env=command.environment(),
            timeout=_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise BadInput("Pull requests need git 2.31 or later on this worker. Install it.") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"git {arguments[0]} did not end in {_TIMEOUT_S} s.") from None
