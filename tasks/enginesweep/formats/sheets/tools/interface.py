"""What is declared of a benchmark tool, so that its files are read without guessing."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from enginesweep.core.result_rows import Sheet
from enginesweep.formats.sheets.tables import Table

Record = Mapping[str, Any]
"""One result. A nested key is a dotted path, and a list stays a value."""

PERCENTILES = {name: name for name in ("p50", "p90", "p95", "p99")}


def plain(key: str) -> str:
    """Returns the spelling in which keys are matched, so that `a_b`, `a.b` and `a-b` are one."""
    return key.strip().lower().replace(".", "_").replace("-", "_")


def latencies(
    template: str, kinds: Mapping[str, str], statistics: Mapping[str, str], unit: str = "ms"
) -> dict[str, str]:
    """Returns the fields of each latency and statistic. Both map the tool's word to ours."""
    return {
        template.format(kind=kind, statistic=statistic): f"{ours}_{our_statistic}_ms:{unit}"
        for kind, ours in kinds.items()
        for statistic, our_statistic in statistics.items()
        # Our gaps between events have a longest, and the other latencies a shortest.
        if our_statistic != ("min" if ours == "itl" else "max")
    }


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool's keys and what they mean. Patterns match a whole key, as `plain` spells it.

    A key that is not declared was added by the user, and is read like a header of any sheet.
    """

    name: str
    marks: Sequence[str]
    """Patterns that tell its files: each must match a key."""
    fields: Mapping[str, str]
    """By key: a meaning as `--column` takes it, or with one of `headers.BASES` for its unit.
    Of several keys with one meaning, the first that has values is read."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """By pattern: its other keys, and why one that looks like a metric is none of ours."""
    varied: str = ""
    """A pattern of settings that are options only where they differ among what is compared."""
    unknown: str = ""
    """A pattern of what it writes in place of a value."""
    byproducts: Sequence[str] = ()
    """Globs of its files that a folder is read without, since they hold no further result."""
    companions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By a result's file name: more such files, where that one is beside them. All are globs."""
    summaries: Sequence[str] = ()
    """Globs of paths in a sweep's folder, of the files that sum up the results in its others."""
    no_results: Mapping[str, str] = field(default_factory=dict)
    """By the pattern of a key: the refusal of a file of its own that holds something else."""
    banner: str = ""
    """A pattern that its printed report has."""
    printed: Mapping[str, str] = field(default_factory=dict)
    """The keys of that report's labels, where a label in snake case is not its key."""
    swept: Callable[[Sequence[str]], Collection[str]] = lambda keys: ()
    """Given a file's keys in order, returns those that can only be settings."""
    unpack: Callable[[Record], Sequence[Record]] = lambda record: [record]
    """Returns the results in one of its documents."""
    reshape: Callable[[Table], Table | None] = lambda table: table
    """Returns the table with a result in each line, or None if the cells are not the tool's."""
    finish: Callable[[Sheet], None] = lambda sheet: None
    """Converts the figures whose meaning differs from row to row."""

    @cached_property
    def meanings(self) -> dict[str, str]:
        return {plain(key): meaning for key, meaning in self.fields.items()}

    def recognises(self, keys: Collection[str]) -> bool:
        text = plain("\n".join(map(str.strip, keys)))
        return all(re.search(rf"^(?:{mark})$", text, re.MULTILINE) for mark in self.marks)

    def why_unread(self, key: str) -> str | None:
        reasons = (why for keys, why in self.unread.items() if re.fullmatch(keys, plain(key)))
        return next(reasons, None)
