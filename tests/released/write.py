"""Writes the archive of a release, by running its code:

    git archive COMMIT | tar -x -C FOLDER
    RELEASE=FOLDER pytest tests/released/write.py

It has the release's `dags` and `plugins`, its config folder as `shipped`, the configs of its docs
as `documented`, and under `observed` what `observe.py` saw of it.
"""

import json
import os
import shutil
import tomllib
from pathlib import Path

import yaml

from support import pages, released, stored
from support.project import ROOT

SWEEP = {
    "model": "org/model",
    "spaces": [{"backend": "llama-cpp", "usd_per_hour": 1}],
    "workloads": [{"input_tokens": 64, "output_tokens": 16, "concurrency": 1}],
}
"""The sweep that a fragment of the docs is put into."""
SERVER = {"kind": "llama-server", "path": "models.ini", "check": "http://127.0.0.1:8000"}


def as_file(block):
    """The place in a config folder and the text of what a block of the docs shows."""
    data, name = yaml.safe_load(block.text), f"{block.page.stem}-{block.line}.{block.language}"
    keys = (data[0] if isinstance(data, list) else data).keys()
    if block.text.startswith("# hardware.yaml"):
        return "hardware.yaml", block.text
    if "use" in keys:
        return "notifiers.yaml", block.text
    if block.language == "json":
        return f"neuron-cache/{name}", block.text
    if "from" in keys or "spaces" in keys:
        return f"sweeps/{name}", block.text
    if "kind" in keys or "expect" in keys:
        data = {"promote": {"servers": data if "kind" in keys else [SERVER | data]}}
    return f"sweeps/{name}", json.dumps(SWEEP | data)


def write_documented(release, folder):
    for part in ("sweeps", "neuron-cache"):
        (folder / part).mkdir(parents=True)
    for loaded in ("sweeps/tensorrt-cloud.json", "neuron-cache/trn1-llama.json"):
        shutil.copy(release / "include/configs" / loaded, folder / loaded)
    for page in [release / "README.md", *release.glob("docs/**/*.md")]:
        for block in pages.blocks(page):
            if block.language in ("yaml", "json") and not block.test:
                name, text = as_file(block)
                (folder / name).write_text(text)


def test_write(project, monkeypatch):
    release, folder = Path(os.environ["RELEASE"]).absolute(), project.folder
    monkeypatch.setenv("PYTHONPATH", str(release / "tasks"))
    shutil.copytree(release / "include/configs", folder / "shipped")
    write_documented(release, folder / "documented")
    for part in ("dags", "plugins"):
        shutil.copytree(release / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    observed = {
        "names": released.observe("names", project),
        "configs": released.observe("configs", project),
        "airflow": released.observe(
            "airflow", project, **released.airflow_variables(project, folder)
        ),
        "outputs": released.output_types(project),
    }
    (folder / "observed").mkdir()
    for name, found in observed.items():
        (folder / f"observed/{name}.json").write_text(json.dumps(found, indent=1))
    version = tomllib.loads((release / "pyproject.toml").read_text())["project"]["version"]
    parts = ("dags", "plugins", "shipped", "documented", "observed")
    stored.pack(folder, parts, ROOT / f"tests/released/{version}.tar.gz", {})
