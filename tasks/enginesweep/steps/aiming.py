"""Keeps the heuristic search to what can become a pick.

A pick goes by tp x pp first and by its score second. A search that went by the score alone would
spend its trials on sizes that cannot win, and stop before it had tuned the one that can.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from enginesweep.core.fields import Scalar
from enginesweep.core.records import Trial
from enginesweep.core.space import Candidate, Options
from enginesweep.core.sweep import Sweep
from enginesweep.search.interface import Situation
from enginesweep.selection import picks
from enginesweep.selection.ranking import stand

_WEIGHTS = ("qformat", "kv_cache_dtype", "awq_block_size")
_SIZES = ("tp_size", "pp_size", "cp_size")
_TRIES = 2
"""After so many trials of a size with no score, the next size is searched as well."""


def applies(sweep: Sweep) -> bool:
    has_picks = any(space.settings.get("picks") for space in sweep.spaces)
    return has_picks and sweep.search.strategy == "heuristic"


def _better_sized(situation: Situation, candidate: Candidate) -> Iterator[tuple[int, Options]]:
    """The same options in each parallel size that picks prefer, with the space that has them."""
    sweep, own = situation.sweep, candidate.options
    rank = picks.size_rank(own, sweep)
    for position, space in situation.spaces():
        if not space.settings.get("picks"):
            continue
        names = [name for name in _SIZES if name in space.options]
        rest = {name: own.get(name) for name in space.options if name not in names}
        if all(rest[name] in space.options[name] for name in rest):
            for row in itertools.product(*(space.options[name] for name in names)):
                if picks.size_rank(sizes := dict(zip(names, row, strict=True)), sweep) < rank:
                    yield position, rest | sizes


def on_other_checkpoints(sweep: Sweep, own: Options) -> Iterator[Candidate]:
    """A priority trial's options with each quantization and parallel size of the sweep."""
    for position, space in enumerate(sweep.spaces):
        if space.settings.get("picks") and own.keys() <= space.options.keys():
            names = [name for name in (*_WEIGHTS, *_SIZES) if name in space.options]
            for row in itertools.product(*(space.options[name] for name in names)):
                options = space.point(0) | dict(zip(names, row, strict=True)) | own
                yield Candidate.of(position, space, options)


def group_key(candidate: Candidate) -> tuple[Scalar, ...]:
    """All of a candidate that decides the quantization and the size that it really gets."""
    return candidate.space, *map(candidate.options.get, (*_WEIGHTS, *_SIZES))


def at_picks(
    situation: Situation,
    settings_of: Callable[[Candidate], Options],
    live: Candidate | None,
    *,
    hedges: bool,
) -> Situation:
    """A size is searched only while none that picks prefer has worked, or is still to be tried.

    If it `hedges`, a trial that is still running counts as tried, for it may yet fail.
    """
    sweep = situation.sweep
    if not applies(sweep):
        return situation

    groups: dict[tuple[Scalar, ...], tuple[str, int]] = {}

    def group(candidate: Candidate) -> tuple[str, int]:
        # A pick asks about thousands of candidates, and their settings are slow to work out.
        if (key := group_key(candidate)) not in groups:
            settings = settings_of(candidate)
            groups[key] = picks.quantization(settings), picks.size_rank(settings, sweep)
        return groups[key]

    worked, failures = set[tuple[str, int]](), Counter[tuple[str, int]]()
    for trial in situation.history():
        if not picks.takes_part(trial.candidate, sweep):
            continue
        if stand(trial, sweep).score and situation.can_win(trial):
            worked.add(group(trial.candidate))
        else:
            failures[group(trial.candidate)] += 1
    finished = (trial.candidate for trial in situation.history())
    tried = list(map(settings_of, situation.picked if hedges else finished))

    def is_beaten(candidate: Candidate) -> bool:
        name, rank = group(candidate)
        return any(name == other and better < rank for other, better in worked)

    @functools.cache
    def is_due(position: int, items: tuple[tuple[str, Scalar], ...]) -> bool:
        twin = Candidate.of(position, sweep.spaces[position], dict(items))
        is_open = failures[group(twin)] < _TRIES and settings_of(twin) not in tried
        return is_open and situation.admits(twin)

    def admits(candidate: Candidate) -> bool:
        if picks.takes_part(candidate, sweep):
            twins = _better_sized(situation, candidate)
            if is_beaten(candidate) or any(is_due(at, (*own.items(),)) for at, own in twins):
                return False
        return situation.admits(candidate)

    def can_win(trial: Trial) -> bool:
        own = trial.candidate
        is_out = own != live and picks.takes_part(own, sweep) and is_beaten(own)
        return not is_out and situation.can_win(trial)

    return replace(situation, admits=admits, can_win=can_win)
