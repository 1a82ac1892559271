"""Reads the examples out of the README and the docs, so that tests run what a user sees."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_CONTINUED_ON = {"compare.md": ["python-api.md", "mlflow.md"]}

_FENCED = re.compile(
    r"(?:<!-- tested by (?P<test>\S+) -->\s*?)?^ *```(?P<language>[^\n]*)\n(?P<text>.*?)^ *```$",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str
    test: str | None
    """From a comment above it: `<!-- tested by steps/compare/test_compare.py::test_name -->`."""

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(page):
    content = page.read_text(encoding="utf-8")
    return [
        Block(
            page,
            content.count("\n", 0, found.start("text")),
            found["language"].strip(),
            textwrap.dedent(found["text"]),
            found["test"],
        )
        for found in _FENCED.finditer(content)
    ]


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def parts_of(page_name):
    """The page, and those that continue it."""
    names = [page_name, *_CONTINUED_ON.get(page_name, ())]
    found = [page for page in PAGES if page.name in names]
    assert len(found) == len(names), f"the manual lacks one of {names}, or has it twice"
    return found


def example(page_name, containing):
    """The text of the page's only block with these words."""
    texts = [block.text for page in parts_of(page_name) for block in blocks(page)]
    found = [text for text in texts if containing in text]
    assert len(found) == 1, f"{page_name} has {len(found)} blocks with {containing!r}"
    return found[0]


def unnamed(page_name, names):
    """Those of the names that the page does not have in backticks."""
    text = "\n".join(map(prose, parts_of(page_name)))
    return set(names) - set(re.findall("`([^`]+)`", text))
