"""`enginesweep init`: a config folder, with all that Docker Compose needs to deploy it."""

import base64
import os
import re
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from enginesweep.core.errors import BadInput
from enginesweep.host import settings

_SECRETS = (
    "ADMIN_PASSWORD",
    "POSTGRES_PASSWORD",
    "REDIS_PASSWORD",
    "STORE_ACCESS_KEY",
    "STORE_SECRET_KEY",
    "AIRFLOW_JWT_SECRET",
    "AIRFLOW_API_SECRET",
)
_ENV_HEADER = """\
# Settings and secrets of docker-compose.yaml. Keep this file out of version control.
# HF_TOKEN=                   for gated models
# ENGINESWEEP_WEBHOOK_URL=    where to send notifications
# ENGINESWEEP_QUOTA=500GB     what the store is pruned to
"""


@dataclass
class InitResult:
    folder: Path
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """What was there already, and may have been edited."""

    def add(self, name: str, content: bytes) -> None:
        path = self.folder / name
        (self.kept if path.exists() else self.written).append(name)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _source(folder: Path) -> str:
    """What the images are built from: the checkout, or a copy of the installed package."""
    root = settings.bundled(".")
    if root.name != "_bundled":
        return str(root)
    copy, leave_out = folder / ".source", shutil.ignore_patterns("_bundled", "__pycache__")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(root, copy, ignore=leave_out)
    shutil.copytree(root.parent, copy / "tasks/enginesweep", ignore=leave_out)
    return "./.source"


def _complete_env(result: InitResult) -> None:
    """Adds the missing variables to `.env`. The others stay, as the databases depend on them."""
    # Hex, because they go into URLs.
    values = {name: secrets.token_hex(32 if "AIRFLOW" in name else 16) for name in _SECRETS}
    values["AIRFLOW_FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    values["ENGINESWEEP_SOURCE"] = f"'{_source(result.folder)}'"
    # So that a second folder on the host does not get volumes that other secrets have made.
    values["COMPOSE_PROJECT_NAME"] = f"enginesweep-{secrets.token_hex(3)}"
    values["ENGINESWEEP_UID"] = str(os.getuid())
    path = result.folder / ".env"
    old = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    present = re.findall(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=", old, re.M)
    lines = [f"{name}={value}\n" for name, value in values.items() if name not in present]
    (result.written if lines else result.kept).append(".env")
    if lines:
        path.touch(0o600)
        path.chmod(0o600)
        with path.open("a") as file:
            file.writelines(["\n" if old else _ENV_HEADER, *lines])


def _ignore_in_git(result: InitResult) -> None:
    path = result.folder / ".gitignore"
    old = path.read_text(errors="replace") if path.exists() else ""
    if missing := [f"{name}\n" for name in (".env", ".source/") if name not in old.split()]:
        result.written.append(path.name)
        with path.open("a") as file:
            file.writelines(["\n" if old and not old.endswith("\n") else "", *missing])


def init(folder: Path) -> InitResult:
    """Fills a config folder. It replaces no file that the user may have edited."""
    result = InitResult(settings.absolute(folder, "The folder"))
    examples = settings.bundled("include/configs")
    try:
        result.folder.mkdir(parents=True, exist_ok=True)
        if not (result.folder / "sweeps").exists():  # An example that was deleted stays away.
            result.add("sweeps/quickstart.yaml", (examples / "sweeps/quickstart.yaml").read_bytes())
        (result.folder / "neuron-cache").mkdir(exist_ok=True)
        shutil.copyfile(examples / "sweep.schema.json", result.folder / "sweep.schema.json")
        result.add("docker-compose.yaml", settings.bundled("docker-compose.yaml").read_bytes())
        _ignore_in_git(result)
        _complete_env(result)
    except OSError as error:
        raise BadInput(
            f"Cannot write {error.filename}: {error.strerror}. Name a folder that you can write to."
        ) from None
    return result
