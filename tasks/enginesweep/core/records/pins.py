"""Records that remember what a name stands for: a model's commit, or an outside id."""

from enginesweep.core.model import Model
from enginesweep.core.records.base import Record


class Pin(Record):
    """What a model's reference meant when its source last answered, or when a baseline began."""

    model: Model


class Mirror(Record):
    """What a model's URL last sent this host."""

    etag: str | None
    commit: str


class Link(Record):
    """The id of something that is kept elsewhere: an MLflow run, a job, or a set of prompts."""

    id: str
