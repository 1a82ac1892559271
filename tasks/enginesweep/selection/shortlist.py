"""TensorRT Cloud's picks: one trial for each quantization and workload.

For latency it is the best of those on the most GPUs (tp x pp) that worked, and for any other
objective the best of those on the fewest.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Measurement, Trial
from enginesweep.selection.ranking import ScoredTrial, score_trial


@dataclass(frozen=True)
class ShortlistEntry:
    quantization: str
    workload: str
    trial: Trial
    gpus: int
    """tp x pp"""
    level: Measurement
    score: float
    """The objective's metric at that level."""


def takes_part(candidate: Candidate, sweep: Sweep) -> bool:
    spaces, position = sweep.spaces, candidate.space
    return position < len(spaces) and bool(spaces[position].settings.get("picks"))


def size_rank(settings: Options, sweep: Sweep) -> int:
    """tp x pp, with the sign that puts the preferred size first."""
    gpus = int(settings.get("tp_size") or 1) * int(settings.get("pp_size") or 1)
    return -gpus if sweep.goal.objective.endswith("latency") else gpus


def quantization(settings: Options) -> str:
    block, cache = (settings.get(name) for name in ("awq_block_size", "kv_cache_dtype"))
    words = [settings.get("qformat"), block and f"block {block}", cache and f"{cache} KV"]
    return ", ".join(str(word) for word in words if word)


def of(trials: Iterable[Trial], sweep: Sweep) -> list[ShortlistEntry]:
    """In the order of the workloads, and within each the best first."""
    sign = -1 if sweep.goal.maximises else 1
    entrants, picks = [trial for trial in trials if takes_part(trial.candidate, sweep)], []

    def order(choice: ShortlistEntry) -> tuple[int, float, int]:
        return size_rank(choice.trial.settings, sweep), sign * choice.score, choice.trial.number

    for workload in sweep.workloads:
        alone = sweep.model_copy(update={"workloads": (workload,)})
        groups = defaultdict(list)
        for trial in entrants:
            if score := (scored := score_trial(trial, alone)).score:
                gpus = abs(size_rank(trial.settings, sweep))
                name, level = quantization(trial.settings), scored.levels[0]
                groups[name].append(
                    ShortlistEntry(name, str(workload.name), trial, gpus, level, score)
                )
        best = [min(group, key=order) for group in groups.values()]
        picks += sorted(best, key=lambda choice: sign * choice.score)
    return picks


def eligible(
    contenders: Sequence[ScoredTrial], sweep: Sweep, live: Candidate | None = None
) -> list[ScoredTrial]:
    """Those that may win: the picks among them, all of other spaces, and what is live."""
    picked = {choice.trial.number for choice in of((s.trial for s in contenders), sweep)}
    return [
        scored
        for scored in contenders
        if scored.trial.number in picked
        or scored.trial.candidate == live
        or not takes_part(scored.trial.candidate, sweep)
    ]
