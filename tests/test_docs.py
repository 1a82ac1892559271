"""The shipped and documented examples work as they stand."""

import itertools
import re

import pytest

from enginesweep.formats import sweep_file
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCUMENTED = [
    block
    for page in PAGES
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    if "workloads:" in block
]
SHIPPED = [file.read_text() for file in sweep_file.files_in(ROOT / "include/configs")]


@pytest.mark.llama
@pytest.mark.parametrize("sweep", SHIPPED + DOCUMENTED, ids=itertools.count())
def test_an_example_plans_cleanly(project, sweep):
    project.file.write_text(sweep)
    shown = project.preview()
    assert len(shown.candidates) > 1
    assert not shown.excluded
    assert shown.plan.model.commit


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / (path or page.name)).read_text()
        headings = [h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target, re.M)]
        assert not heading or heading in headings
