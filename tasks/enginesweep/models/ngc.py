"""The NGC private registry, through NVIDIA's `ngc` program. The key travels in its environment."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from enginesweep.core.errors import Problem, TrialFailure, Unavailable
from enginesweep.core.model import NGC_TARGET, Access
from enginesweep.host import secrets
from enginesweep.host.processes import children

SCHEME = "ngc://"
_QUESTION_S = 300
_TRANSFER_S = 12 * 3600
_NOT_FOUND = r"could not be found|not found|\b404\b"
_REFUSED = r"\b40[13]\b|Invalid apikey|Unauthori[sz]ed|Access denied|Invalid (org|team)|Missing org"
_EXISTS = "exists already. Name a new version, or none."
_DESCRIPTION = {
    "--application": "OTHER",
    "--framework": "TensorRT",
    "--format": "TensorRT-LLM",
    "--precision": "OTHER",
    "--short-desc": "Results and best engines of an enginesweep run",
}


class Missing(Problem):
    """The registry has nothing of that name."""


@dataclass(frozen=True)
class Artifact:
    kind: str
    """model or resource"""
    name: str
    """org/[team/]name"""
    version: str | None = None

    @property
    def target(self) -> str:
        return f"{self.name}:{self.version}" if self.version else self.name

    def __str__(self) -> str:
        return f"{SCHEME}{self.kind}/{self.target}"


def parse(reference: str) -> Artifact:
    if not (found := re.fullmatch(rf"{SCHEME}(model|resource)/({NGC_TARGET})", reference)):
        raise Problem(
            f"'{reference}' is not an NGC address. Write {SCHEME}model/org/[team/]name[:version], "
            "or 'resource' in place of 'model'."
        )
    name, _, version = found[2].partition(":")
    return Artifact(found[1], name, version or None)


def _run(artifact: Artifact, access: Access, verb: str, *words: str, timeout_s: float) -> str:
    if not shutil.which("ngc"):
        raise Problem(f"{artifact} needs NVIDIA's 'ngc' program. Install it, and put it on PATH.")
    org, *team, _ = artifact.name.split("/")
    env = {"NGC_CLI_ORG": org, "NGC_CLI_TEAM": team[0] if team else "no-team"}
    env["NGC_CLI_FORMAT_TYPE"] = "ascii"
    if key := secrets.credential(access.credential):
        env["NGC_CLI_API_KEY"] = key
    arguments = ["ngc", "registry", artifact.kind, verb, artifact.target, *words]
    try:
        return children.run(children.Command(arguments, env), timeout_s)
    except TrialFailure as failure:
        if re.search(_REFUSED, failure.log_tail, re.I):
            remedy = "Check nvapi_token or NGC_CLI_API_KEY, and that it is of this org and team."
            raise Problem(f"NGC refused access to {artifact}. {remedy} {failure}") from None
        if re.search(_NOT_FOUND, failure.log_tail, re.I):
            raise Missing(f"{artifact} was not found. Check its spelling and type.") from None
        if "already exists" in failure.log_tail:
            raise Problem(f"{artifact} {_EXISTS}") from None
        raise Unavailable(f"Could not {verb} {artifact}: {failure}") from None


def with_version(artifact: Artifact, access: Access) -> Artifact:
    """Returns the artifact with its latest version, unless it names one."""
    if artifact.version:
        return artifact
    info = _run(artifact, access, "info", timeout_s=_QUESTION_S)
    if not (latest := re.search(r"Latest Version ID: *(\w[\w.+-]*)", info)):
        raise Problem(f"{artifact} has no version yet. Upload one.")
    return replace(artifact, version=latest[1])


def _require_completed(artifact: Artifact, output: str) -> None:
    """Raises Unavailable if the output reports a failed transfer.

    Older releases exit with 0 after one.
    """
    status = re.search(r"(?:Download|Upload|Transfer) status: *(.+)", output, re.I)
    if status and status[1].strip().lower() != "completed":
        raise Unavailable(f"The transfer of {artifact} ended as '{status[1].strip()}'.")


def download(artifact: Artifact, access: Access, folder: Path) -> None:
    """Downloads the artifact into a new folder within `folder`."""
    words = [f"--file={pattern}" for pattern in access.include]
    words += [f"--exclude={pattern}" for pattern in access.exclude]
    words += ["--dest", str(folder)]
    output = _run(artifact, access, "download-version", *words, timeout_s=_TRANSFER_S)
    _require_completed(artifact, output)


def _exists(artifact: Artifact, access: Access) -> bool:
    try:
        _run(artifact, access, "info", timeout_s=_QUESTION_S)
    except Missing:
        return False
    return True


def prepare_upload(artifact: Artifact, access: Access) -> None:
    """Creates the artifact if need be. Raises Problem if NGC refuses, or has that version already.

    Of an artifact that exists, `ngc` can show only the right to read: its dry run writes nothing.
    """
    whole = replace(artifact, version=None)
    if not _exists(whole, access):
        words = [word for pair in _DESCRIPTION.items() for word in pair]
        _run(whole, access, "create", *words, timeout_s=_QUESTION_S)
    elif _exists(artifact, access):
        raise Problem(f"{artifact} {_EXISTS}")


def upload(artifact: Artifact, access: Access, folder: Path) -> None:
    """Uploads the folder as a new version, of an artifact that is created if need be."""
    prepare_upload(artifact, access)
    words = ["--source", str(folder)]
    _require_completed(
        artifact, _run(artifact, access, "upload-version", *words, timeout_s=_TRANSFER_S)
    )
