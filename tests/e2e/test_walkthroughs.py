"""The docs' commands, typed into a shell as they stand, with the real llama.cpp."""

import os
import sys
from pathlib import Path

import pytest

from support import pages
from support.sheet_samples import HEADER, LINES, workbook

pytestmark = [pytest.mark.slow, pytest.mark.llama, pytest.mark.timeout(1200)]


@pytest.fixture
def shell(project, monkeypatch):
    """Runs lines up to the first that fails, and returns what they printed."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def shell(lines):
        process = project.spawn("sh", "-ec", lines)
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stdout + stderr
        return stdout

    return shell


def test_a_first_sweep_from_init_to_rollback_and_what_comes_after(shell, project):
    init = pages.example("getting-started.md", "enginesweep init")
    assert pages.example("deployment.md", "enginesweep init") in init
    configs = Path(shell(f"{init}printenv ENGINESWEEP_CONFIGS").splitlines()[-1])
    sweep = pages.example("getting-started.md", "path: ../models.ini")
    (configs / "sweeps/chat.yaml").write_text(sweep)
    export, served = init.splitlines()[-1], configs / "models.ini"

    is_served = []
    for line in pages.example("getting-started.md", "enginesweep promote").splitlines():
        shell(f"{export}\n{line}")
        is_served.append(served.exists() and ".gguf" in served.read_text())
    assert is_served == [False, False, True, False]  # plan, run, promote, rollback

    (project.folder / "results.xlsx").write_bytes(workbook(HEADER, *LINES))
    assert "ml.g5.12xlarge" in shell(pages.example("compare.md", "enginesweep import"))
    exported = (project.folder / "all.csv").read_text()
    assert ("SmolLM2" in exported, "org/m" in exported) == (True, True)
    assert "ml.g5.12xlarge" in (project.folder / "report.html").read_text()

    (project.folder / "chat.yaml").write_text(
        sweep.replace("    options:", "    queue: gpu\n    options:")
    )
    doctor = pages.example("hardware.md", "$ enginesweep doctor").replace("$ ", "")
    assert shell(doctor).count("llama.cpp") >= 2
    shell(pages.example("operations.md", "enginesweep prune"))


def test_the_examples_that_need_no_hardware(shell, project):
    printed = shell(pages.example("README.md", "enginesweep plan llama-3.1-8b"))
    assert ("trtllm-serve" in printed, "optimum-cli" in printed) == (True, True)
    assert "ml.g5.12xlarge" in (project.folder / "report.html").read_text()


def test_the_readmes_own_sweep_goes_live(shell, project):
    first_only = "search: {strategy: grid, max_trials: 1}\n"  # Each takes a minute or two.
    project.file.write_text(pages.example("README.md", "# chat.yaml") + first_only)
    lines = pages.example("README.md", "enginesweep run chat.yaml").splitlines()
    shell("\n".join(line for line in lines if not line.startswith("make ")))
    assert ".gguf" in (project.folder / "models.ini").read_text()
