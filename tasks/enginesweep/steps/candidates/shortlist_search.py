"""Keeps the heuristic search to the candidates that can get on a backend's shortlist.

The shortlist goes by preference first and by score second. A search that went by the score alone
would spend its trials on sizes that cannot win, and stop before it had tuned the one that can.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from enginesweep.backends import BACKENDS, shortlist_rank
from enginesweep.core.config.space import Candidate, Options, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import PARALLEL_SIZES, OptionRole
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.shortlist import ShortlistRank
from enginesweep.search.interface import SearchState
from enginesweep.selection.ranking import score_trial
from enginesweep.steps import recipes

_QUANTIZATION = (OptionRole.WEIGHT_FORMAT, OptionRole.KV_FORMAT, OptionRole.QUANTIZATION_BLOCK)
_CHECKPOINT = (*_QUANTIZATION, *PARALLEL_SIZES)
_TRIES = 2
"""After so many trials of a size with no score, the next size is searched as well."""


def has_shortlist(sweep: Sweep, space: Space) -> bool:
    return BACKENDS[space.backend].shortlist(space, {}, sweep.goal) is not None


def applies(sweep: Sweep) -> bool:
    has_any = any(has_shortlist(sweep, space) for space in sweep.spaces)
    return has_any and sweep.search.strategy == "heuristic"


def _options_with(space: Space, wanted: Sequence[OptionRole]) -> list[str]:
    roles = BACKENDS[space.backend].roles(space)
    return [name for role in wanted for name in space.options if roles.get(name) == role]


def _combinations(space: Space, names: Sequence[str]) -> Iterator[Options]:
    for row in itertools.product(*(space.options[name] for name in names)):
        yield dict(zip(names, row, strict=True))


def on_other_checkpoints(sweep: Sweep, own: Options) -> Iterator[Candidate]:
    """Yields a priority trial's options with each quantization and parallel size of the sweep."""
    for position, space in enumerate(sweep.spaces):
        if has_shortlist(sweep, space) and own.keys() <= space.options.keys():
            for checkpoint in _combinations(space, _options_with(space, _CHECKPOINT)):
                yield Candidate.of(position, space, space.point_with(checkpoint | own))


def narrow(plan: Plan, state: SearchState, *, hedges: bool = False) -> SearchState:
    """Admits a size only while no preferred one has worked, or is still to be tried.

    If it `hedges`, a trial that is still running counts as tried, for it may yet fail.
    """
    sweep = state.sweep
    if not applies(sweep):
        return state
    deciding = [_options_with(space, _CHECKPOINT) for space in sweep.spaces]
    sizes = [_options_with(space, PARALLEL_SIZES) for space in sweep.spaces]
    ranks: dict[tuple[Scalar, ...], ShortlistRank | None] = {}

    def settings_of(candidate: Candidate) -> Options:
        return BACKENDS[candidate.backend].identity(recipes.job_of(plan, candidate))

    def rank_of(candidate: Candidate) -> ShortlistRank | None:
        # A pick asks about thousands of candidates, and their settings are slow to work out.
        key = candidate.space, *map(candidate.options.get, deciding[candidate.space])
        if key not in ranks:
            listed = has_shortlist(sweep, sweep.spaces[candidate.space])
            ranks[key] = shortlist_rank(sweep, candidate, settings_of(candidate) if listed else {})
        return ranks[key]

    worked, failures = set[ShortlistRank](), Counter[ShortlistRank | None]()
    for trial in state.history():
        rank = rank_of(trial.candidate)
        if rank and score_trial(trial, sweep).score and state.can_win(trial):
            worked.add(rank)
        else:
            failures[rank] += 1
    finished = (trial.candidate for trial in state.history())
    tried = list(map(settings_of, state.picked if hedges else finished))

    def is_beaten(rank: ShortlistRank) -> bool:
        return any(one.group == rank.group and one.preference < rank.preference for one in worked)

    def preferred_sizes(own: Options, rank: ShortlistRank) -> Iterator[tuple[int, Options]]:
        for position, space in state.spaces():
            written = space.grid.written(own)
            rest = {n: written.get(n) for n in space.options if n not in sizes[position]}
            if all(rest[name] in space.options[name] for name in rest):
                for size in _combinations(space, sizes[position]):
                    resized = space.grid.filled(rest | size)
                    other = BACKENDS[space.backend].shortlist(
                        space, {name: resized[name] for name in size}, sweep.goal
                    )
                    if other and other.preference < rank.preference:
                        yield position, resized

    @functools.cache
    def is_due(position: int, items: tuple[tuple[str, Scalar], ...]) -> bool:
        resized = Candidate.of(position, sweep.spaces[position], dict(items))
        is_open = failures[rank_of(resized)] < _TRIES and settings_of(resized) not in tried
        return is_open and state.admits(resized)

    def admits(candidate: Candidate) -> bool:
        if rank := rank_of(candidate):
            preferred = preferred_sizes(candidate.options, rank)
            if is_beaten(rank) or any(is_due(at, (*own.items(),)) for at, own in preferred):
                return False
        return state.admits(candidate)

    def can_win(trial: Trial) -> bool:
        rank = rank_of(trial.candidate)
        is_out = trial.candidate != plan.incumbent and rank and is_beaten(rank)
        return not is_out and state.can_win(trial)

    return replace(state, admits=admits, can_win=can_win)
