"""A run's HTML report. It is made from the records, so it may be written again."""

from enginesweep.core.records.summary import Published
from enginesweep.store import digests
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

NAME = "report.html"


def write(run: Run, page: str) -> None:
    run.store.put(run.key(NAME), page.encode())


def read(run: Run) -> str | None:
    content = run.store.get(run.key(NAME))
    return content.decode() if content else None


def exists(run: Run) -> bool:
    return NAME in run.store.names(run.key("").rstrip("/"))


def _told_key(sweep: str) -> str:
    return f"sweeps/{sweep}/reported.json"


def told(store: Store, sweep: str) -> Published:
    """Returns what the sweep's stored reports tell of the events after their runs."""
    return digests.read(store, _told_key(sweep), Published)


def note_told(store: Store, sweep: str, published: Published) -> None:
    digests.write(store, _told_key(sweep), published)
