"""Writes Markdown into the page that cog is working on, and finds the other pages' markers."""

import ast
import functools
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from markdown.extensions.toc import slugify

_DOCS = Path(__file__).parents[1] / "docs"
_HEADING_OR_MARKER = re.compile(
    r"^```.*?^```|^#+ (?P<heading>[^\n]*)|\[\[\[cog (?P<function>\w+)\((?P<arguments>[^\n]*)\) ]]]",
    re.DOTALL | re.MULTILINE,
)


def code(text: object) -> str:
    return f"`{text}`"


def codes(texts: Iterable[object]) -> str:
    return ", ".join(map(code, texts))


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def split_default(description: str) -> tuple[str, str | None]:
    """Returns a description on one line without its closing `Default: ...`, and that default."""
    meaning, _, default = " ".join(description.split()).partition("Default: ")
    return meaning.strip(), default.removesuffix(".") or None


def write_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Writes it between empty lines, without which a marker would be taken for one of its rows."""
    print()
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        if any("|" in cell for cell in row):
            raise ValueError(f"Forges and MkDocs disagree on how a cell escapes '|': {row}")
        print(f"| {' | '.join(row)} |")
    print()


@functools.cache
def markers(function: str) -> dict[tuple[str, ...], tuple[Path, str]]:
    """Returns the page and the anchor of each call of a table's function, by its arguments."""
    found = {}
    for page in sorted(_DOCS.rglob("*.md")):
        anchor = ""
        for match in _HEADING_OR_MARKER.finditer(page.read_text(encoding="utf-8")):
            if match["heading"]:
                anchor = slugify(match["heading"], "-")
            elif match["function"] == function:
                found[tuple(ast.literal_eval(f"[{match['arguments']}]"))] = page, anchor
    return found


def link(text: str, page: Path, anchor: str) -> str:
    here = Path(sys.modules["cog"].inFile).resolve()  # cog provides this module while it runs.
    path = "" if page.resolve() == here else os.path.relpath(page.resolve(), here.parent)
    return f"[{text}]({path}#{anchor})"
