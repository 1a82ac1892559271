"""Keeps the heuristic search to what can become a pick.

A pick goes by tp x pp first and by its score second. A search that went by the score alone would
spend its trials on sizes that cannot win, and stop before it had tuned the one that can.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.fields import Scalar
from enginesweep.core.records.run import Trial
from enginesweep.search.interface import SearchState
from enginesweep.selection import shortlist
from enginesweep.selection.ranking import score_trial

_WEIGHTS = ("qformat", "kv_cache_dtype", "awq_block_size")
_SIZES = ("tp_size", "pp_size", "cp_size")
_TRIES = 2
"""After so many trials of a size with no score, the next size is searched as well."""


def applies(sweep: Sweep) -> bool:
    has_picks = any(space.settings.get("picks") for space in sweep.spaces)
    return has_picks and sweep.search.strategy == "heuristic"


def _better_sized(state: SearchState, candidate: Candidate) -> Iterator[tuple[int, Options]]:
    """The same options in each parallel size that picks prefer, with the space that has them."""
    sweep, own = state.sweep, candidate.options
    rank = shortlist.size_rank(own, sweep)
    for position, space in state.spaces():
        if not space.settings.get("picks"):
            continue
        names = [name for name in _SIZES if name in space.options]
        rest = {name: own.get(name) for name in space.options if name not in names}
        if all(rest[name] in space.options[name] for name in rest):
            for row in itertools.product(*(space.options[name] for name in names)):
                if shortlist.size_rank(sizes := dict(zip(names, row, strict=True)), sweep) < rank:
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


def narrow(
    state: SearchState,
    settings_of: Callable[[Candidate], Options],
    live: Candidate | None,
    *,
    hedges: bool,
) -> SearchState:
    """A size is searched only while none that picks prefer has worked, or is still to be tried.

    If it `hedges`, a trial that is still running counts as tried, for it may yet fail.
    """
    sweep = state.sweep
    if not applies(sweep):
        return state

    groups: dict[tuple[Scalar, ...], tuple[str, int]] = {}

    def group(candidate: Candidate) -> tuple[str, int]:
        # A pick asks about thousands of candidates, and their settings are slow to work out.
        if (key := group_key(candidate)) not in groups:
            settings = settings_of(candidate)
            groups[key] = shortlist.quantization(settings), shortlist.size_rank(settings, sweep)
        return groups[key]

    worked, failures = set[tuple[str, int]](), Counter[tuple[str, int]]()
    for trial in state.history():
        if not shortlist.takes_part(trial.candidate, sweep):
            continue
        if score_trial(trial, sweep).score and state.can_win(trial):
            worked.add(group(trial.candidate))
        else:
            failures[group(trial.candidate)] += 1
    finished = (trial.candidate for trial in state.history())
    tried = list(map(settings_of, state.picked if hedges else finished))

    def is_beaten(candidate: Candidate) -> bool:
        name, rank = group(candidate)
        return any(name == other and better < rank for other, better in worked)

    @functools.cache
    def is_due(position: int, items: tuple[tuple[str, Scalar], ...]) -> bool:
        resized = Candidate.of(position, sweep.spaces[position], dict(items))
        is_open = failures[group(resized)] < _TRIES and settings_of(resized) not in tried
        return is_open and state.admits(resized)

    def admits(candidate: Candidate) -> bool:
        if shortlist.takes_part(candidate, sweep):
            preferred = _better_sized(state, candidate)
            if is_beaten(candidate) or any(is_due(at, (*own.items(),)) for at, own in preferred):
                return False
        return state.admits(candidate)

    def can_win(trial: Trial) -> bool:
        own = trial.candidate
        is_out = own != live and shortlist.takes_part(own, sweep) and is_beaten(own)
        return not is_out and state.can_win(trial)

    return replace(state, admits=admits, can_win=can_win)
