"""Where a candidate stands in a space that lets only a shortlist of its trials win."""

from typing import NamedTuple


class ShortlistRank(NamedTuple):
    group: str
    """The shortlist has one trial of each group for each workload."""
    preference: int
    """The lowest beats any score. It counts devices, and is negative if more are preferred."""
