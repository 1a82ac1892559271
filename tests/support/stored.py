"""Stores that released versions wrote, as archives in `stores/`. Nothing in one may ever change."""

import base64
import io
import re
import socket
import sys
import tarfile

from enginesweep.store.objects import Store
from enginesweep.store.runs import sweep_names
from support.project import ROOT

ARCHIVES = sorted((ROOT / "tests/stores").glob("*.tar.gz"))
MODEL = "acme/chat"
SHOWN = {"status": [], "history": ["chat"], "compare": ["chat", "quickstart", "tensorrt"]}
"""The commands whose JSON output is kept beside the store, with the sweeps that they name."""

# What stands in an archive for the folder and the host that it was written on.
_FOLDER, _HOST = "/srv/enginesweep", '"worker-1"'
# The ledger keeps a config's bytes in base64. Endpoints and conditions have those keys too.
_FILE_CHANGE = re.compile(rb'"path": "[^"]*",\s*"before": [^,]*,\s*"after": [^\s,]*')
_BYTES = re.compile(rb'(?:(?<="before": ")|(?<="after": "))[^"]+')


def shown(project, command):
    """Only the first archive has the quickstart."""
    sweeps = [name for name in SHOWN[command] if name in sweep_names(Store())]
    return project.cli(command, *sweeps, "--json").stdout


def install_programs(folder, monkeypatch):
    """On PATH, so that the sweep, and so its engines' keys, are the same on any machine."""
    folder.mkdir()
    for name in ("server", "builder"):
        program = folder / f"scripted-{name}"
        script = ROOT / f"tests/standins/{name}.py"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def _replaced(content, replacements):
    for old, new in replacements.items():
        content = content.replace(str(old).encode(), str(new).encode())

    def within(found):
        config = base64.urlsafe_b64decode(found[0])
        return base64.urlsafe_b64encode(_replaced(config, replacements))

    return _FILE_CHANGE.sub(lambda change: _BYTES.sub(within, change[0]), content)


def pack(folder, parts, archive, other_folders):
    """Leaves out this machine's names, and the reports, which have megabytes."""
    names = {folder: _FOLDER, f'"{socket.gethostname()}"': _HOST, **other_folders}
    with tarfile.open(archive, "x:gz") as packed:
        for path in sorted(path for part in parts for path in (folder / part).rglob("*")):
            if path.is_file() and path.name != "report.html":
                content = _replaced(path.read_bytes(), names)
                entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
                entry.size = len(content)
                packed.addfile(entry, io.BytesIO(content))


def unpack(archive, folder):
    """As if it had been written in this folder, on this host."""
    names = {_FOLDER: folder, _HOST: f'"{socket.gethostname()}"'}
    with tarfile.open(archive) as packed:
        for entry in packed:
            path = folder / entry.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_replaced(packed.extractfile(entry).read(), names))
