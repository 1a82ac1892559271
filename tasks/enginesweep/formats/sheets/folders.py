"""Finds the files of a folder that hold results, each result once."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from enginesweep.formats.sheets.tools import TOOLS

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".json", ".jsonl")
_MAX_DEPTH = 4


def without_companions(files: Sequence[Path]) -> list[Path]:
    """Returns the files without those that a tool writes beside its result."""
    byproducts = [glob for tool in TOOLS for glob in tool.byproducts]
    kept = [file for file in files if not any(fnmatch(file.name, glob) for glob in byproducts)]
    for result, others in (pair for tool in TOOLS for pair in tool.companions.items()):
        results = {file for file in kept if fnmatch(file.name, result)}
        homes = {file.parent for file in results}
        beside = (file for file in kept if file.parent in homes and file not in results)
        needless = {file for file in beside if any(fnmatch(file.name, glob) for glob in others)}
        kept = [file for file in kept if file not in needless]
    return kept


def results_in(folder: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    """Returns its own files, or with none those of its folders: a sweep has one for each run."""
    entries = sorted(folder.glob("[!.~]*"))
    files = [file for file in entries if file.suffix.lower() in _SUFFIXES and file.is_file()]
    if (own := without_companions(files)) or not depth:
        return own
    below = [file for entry in entries if entry.is_dir() for file in results_in(entry, depth - 1)]
    globs = [glob for tool in TOOLS for glob in tool.summaries]
    paths = {file: file.relative_to(folder).as_posix() for file in below}
    return [file for file in below if not any(fnmatch(paths[file], g) for g in globs)] or below
