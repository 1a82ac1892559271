"""The `search` section of a sweep file."""

from typing import Annotated

from pydantic import Field

from enginesweep.core.fields import Amount, Count, Integer, Section


class Search(Section):
    """Which candidates to try, and how many."""

    strategy: str = "heuristic"
    """`heuristic` learns from the trials so far, and so does `vizier`, which is Google's optimizer.
    `grid` follows the file's order, and `random` shuffles it. None repeats a candidate."""
    max_trials: Count | None = None
    """A run makes at most this many trials, the champion's included, and deals them out to the
    queues in turn. A queue takes at most 1,024, which is Airflow's limit. Default: 32; for `grid`,
    all candidates."""
    parallel: Count = 1
    """Each queue of a deployed Airflow runs this many trials at a time."""
    seed: Integer = 0
    """The seed decides the order of `random`, the draws of `heuristic` and `vizier`, the order of
    request lengths and the arrival times."""
    stop_early: bool = True
    """`heuristic` ends once more trials are unlikely to beat the leader by `promote.min_gain`."""
    max_device_hours: Amount | None = None
    """No trial starts once a run's trials and rounds of confirmation have held devices for this
    many hours."""
    max_usd: Amount | None = None
    """No trial starts once a run's trials and rounds of confirmation have cost this much. Every
    space then needs a price."""
    reuse: bool = True
    """A run takes over the results of earlier runs that still hold, and does not measure them
    again."""
    champion_max_age_days: Amount = 7
    """The champion is measured again once its result is this many days old."""
    max_age_days: Amount = 14
    """Any other result gets a second look at this age, which doubles with each further trial."""
    max_second_looks: Annotated[Integer, Field(ge=0)] = 2
    """On each queue, a run measures again at most this many results that are old or may be
    one-offs."""
    full_ladder: bool = False
    """Every load level is measured in full, also above one that breaks a limit, and in every round
    of confirmation."""
