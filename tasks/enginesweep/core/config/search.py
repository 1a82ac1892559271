"""The `search` section of a sweep file."""

from typing import Annotated

from pydantic import Field

from enginesweep.core.fields import Amount, Count, Integer, Section


class Search(Section):
    """Which candidates to try, and how many."""

    strategy: str = "heuristic"
    max_trials: Count | None = None
    """Trials in a run, over all queues. Default: the whole grid for `grid`, else 32."""
    parallel: Count = 1
    """Trials at a time on each queue."""
    seed: Integer = 0
    stop_early: bool = True
    """Whether `heuristic` ends once more trials are unlikely to beat the leader by `min_gain`."""
    max_device_hours: Amount | None = None
    """No trial starts once a run's trials have held devices for this long."""
    max_usd: Amount | None = None
    """No trial starts once a run's trials have cost this much. Every space needs a price."""
    reuse: bool = True
    """Whether results of earlier runs that still hold are used, and not measured again."""
    champion_max_age_days: Amount = 7
    """What is live is measured again once its result is this old."""
    max_age_days: Amount = 14
    """Any other result gets a second look at this age, which doubles with each further trial."""
    max_second_looks: Annotated[Integer, Field(ge=0)] = 2
    """How many results that are old, or may be one-offs, a run measures again on each queue."""
    full_ladder: bool = False
    """Measure every load level in full, also those above one that breaks the limits."""
