"""The records of one run, under `sweeps/<name>/runs/<run>/`, and the order of a sweep's runs."""

import contextlib
import functools
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from enginesweep.core.config.workload import Workload
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.fields import NAME_PATTERN
from enginesweep.core.prompt import RequestLog
from enginesweep.core.records.decisions import (
    Confirmation,
    Outcome,
    ProductionSnapshot,
    Refusal,
    Round,
    Selection,
)
from enginesweep.core.records.pins import Link
from enginesweep.core.records.reuse import Inheritance, Reused, Stop
from enginesweep.core.records.run import Pick, Plan, Trial
from enginesweep.store import prompts
from enginesweep.store.objects import Store

_ID = re.compile(r"\d[\w.-]*")
_PLACE = re.compile(r"(\d+)=(.+)")
_ROUND = re.compile(r"\d+-\d+\.json")


@dataclass(frozen=True)
class Run:
    store: Store
    sweep: str
    id: str

    def key(self, name: str) -> str:
        return f"sweeps/{self.sweep}/runs/{self.id}/{name}"

    @functools.cached_property
    def plan(self) -> Plan:
        return self.store.require(self.key("plan.json"), Plan)

    def exists(self) -> bool:
        """Tells whether it has a plan that can be read, and is not a copy of another's folder."""
        if (plan := self.store.read(self.key("plan.json"), Plan)) and plan.run == self.id:
            vars(self).setdefault("plan", plan)
        return "plan" in vars(self)

    def add_plan(self, plan: Plan) -> None:
        """Stores the plan, and makes this run the sweep's newest."""
        places, names = _places(self.store, self.sweep), _folders(self.store, self.sweep)
        # By their ids alone, these would seem to come after this one.
        ahead = [name for name in names if name > self.id and name not in places]
        for place, name in enumerate([*ahead, self.id], max(places.values(), default=0) + 1):
            self.store.put(f"sweeps/{self.sweep}/order/{place:06}={name}", b"")
        self.store.create(self.key("plan.json"), plan)

    def add_prompts(self, workload: str, content: bytes) -> str:
        link = Link(id=prompts.add(self.store, content))
        return self.store.settle(self.key(f"prompts/{workload}.json"), link).id

    def prompts_digest(self, workload: str) -> str | None:
        """Returns the SHA-256 of a workload's own prompts, or None if they are lost."""
        if link := self.store.read(self.key(f"prompts/{workload}.json"), Link):
            return link.id
        own_copy = self.store.get(self.key(f"prompts/{workload}.jsonl"))  # As in format 1.
        return hashlib.sha256(own_copy).hexdigest() if own_copy else None

    def share_prompts(self, workload: str) -> None:
        """Replaces a copy of the prompts that the run has to itself, as in format 1, by a link."""
        if own_copy := self.store.get(key := self.key(f"prompts/{workload}.jsonl")):
            self.add_prompts(workload, own_copy)
            self.store.delete(key)

    def stored_prompts(self, workload: str) -> bytes:
        """Returns a workload's own prompts, as they were when the run began."""
        self.share_prompts(workload)
        if (sha256 := self.prompts_digest(workload)) is None:
            key = self.key(f"prompts/{workload}.json")
            raise EnginesweepError(f"{self.store.uri(key)} is missing or damaged. Start a new run.")
        return prompts.fetch(self.store, sha256)

    def request_log(self, workload: Workload) -> RequestLog:
        """Returns what the workload takes from the user's files. It is empty if that is nothing."""
        if not workload.has_own_requests:
            return RequestLog()
        return prompts.load(self.stored_prompts(str(workload.name)))

    def production_snapshot(self) -> ProductionSnapshot | None:
        return self.store.read(self.key("production.json"), ProductionSnapshot)

    def add_production_snapshot(self, snapshot: ProductionSnapshot) -> None:
        self.store.create(self.key("production.json"), snapshot)

    def picks(self) -> list[Pick]:
        """Returns the picks in order. Each saw all before it, so no two share a candidate."""
        picks: list[Pick] = []
        # By number and not by listing, which could miss a pick that is being made.
        while pick := self.store.read(self.key(f"picks/{len(picks) + 1:04}.json"), Pick):
            picks.append(pick)
        return picks

    def pick_of(self, queue: str, slot: int) -> Pick | None:
        return next((p for p in self.picks() if (p.queue, p.slot) == (queue, slot)), None)

    def add_pick(self, pick: Pick) -> bool:
        """Stores the pick. Returns False if another slot took this number first."""
        return self.store.create(self.key(f"picks/{pick.number:04}.json"), pick)

    def trial(self, number: int) -> Trial | None:
        """Returns one of this run's own, or a reused one."""
        own = self.store.read(self.key(f"trials/{number:04}.json"), Trial)
        return own or next((old.trial for old in self.reused() if old.trial.number == number), None)

    def trial_numbers(self) -> list[int]:
        """Returns the numbers of this run's own trials, without the reused ones."""
        return self.store.numbers(self.key("trials"))

    def trials(self) -> list[Trial]:
        return [trial for number in self.trial_numbers() if (trial := self.trial(number))]

    def add_trial(self, trial: Trial) -> Trial:
        return self.store.settle(self.key(f"trials/{trial.number:04}.json"), trial)

    def inheritance(self, space: int) -> Inheritance | None:
        return self.store.read(self.key(f"earlier/{space}.json"), Inheritance)

    def add_inheritance(self, space: int, inheritance: Inheritance) -> Inheritance:
        return self.store.settle(self.key(f"earlier/{space}.json"), inheritance)

    def judged_spaces(self) -> list[int]:
        return list(filter(self.inheritance, self.store.numbers(self.key("earlier"))))

    def inheritances(self) -> list[Inheritance]:
        found = map(self.inheritance, self.store.numbers(self.key("earlier")))
        return [inheritance for inheritance in found if inheritance]

    def reused(self) -> list[Reused]:
        """Returns the trials of earlier runs that take part in this one, and are not made again."""
        found = [old for inheritance in self.inheritances() for old in inheritance.reused]
        if not any(old.second_look for old in found):
            return found
        picked = {pick.candidate.key for pick in self.picks()}
        return [old for old in found if old.trial.candidate.key not in picked]

    def all_trials(self) -> list[Trial]:
        """Returns what this run ranks: its own trials, and the reused ones."""
        return [*self.trials(), *(old.trial for old in self.reused())]

    def earlier_repeats(self) -> list[Trial]:
        """Returns the reused trials' measurements in the rounds of earlier runs."""
        return [repeat for old in self.reused() for repeat in old.repeats]

    def stop(self, queue: str) -> Stop | None:
        return self.store.read(self.key(f"stops/{queue}.json"), Stop)

    def add_stop(self, stop: Stop) -> Stop:
        return self.store.settle(self.key(f"stops/{stop.queue}.json"), stop)

    def stops(self) -> list[Stop]:
        return [stop for queue in self.plan.slots if (stop := self.stop(queue))]

    def trials_due(self) -> int:
        """Returns the planned slots, less those that skipped for a good reason."""
        picked = Counter(pick.queue for pick in self.picks())
        ended = {stop.queue for stop in self.stops() if stop.kind != "error"}
        return sum(picked[q] if q in ended else slots for q, slots in self.plan.slots.items())

    def add_artifact(self, trial: int, name: str, file: Path) -> None:
        self.store.put(self.key(f"artifacts/{trial:04}/{name}"), file.read_bytes())

    def artifact_folder(self, trial: int) -> Path:
        return self.store.local_folder(self.key(f"artifacts/{trial:04}"))

    def selection(self) -> Selection | None:
        return self.store.read(self.key("selection.json"), Selection)

    def add_selection(self, selection: Selection) -> Selection:
        return self.store.settle(self.key("selection.json"), selection)

    def round(self, challenger: int, number: int) -> Round | None:
        return self.store.read(self.key(f"rounds/{challenger:04}-{number:03}.json"), Round)

    def add_round(self, number: int, played: Round) -> Round:
        key = self.key(f"rounds/{played.challenger.number:04}-{number:03}.json")
        return self.store.settle(key, played)

    def repeats(self) -> list[Trial]:
        """Returns the measurements of all rounds, each with the number of its trial."""
        names = filter(_ROUND.fullmatch, self.store.names(self.key("rounds")))
        rounds = filter(None, (self.store.read(self.key(f"rounds/{n}"), Round) for n in names))
        return [trial for played in rounds for trial in (played.challenger, played.rival) if trial]

    def confirmations(self) -> dict[int, Confirmation]:
        return {
            number: found
            for number in self.store.numbers(self.key("confirmations"))
            if (found := self.store.read(self.key(f"confirmations/{number:04}.json"), Confirmation))
        }

    def add_confirmation(self, challenger: int, confirmation: Confirmation) -> None:
        self.store.settle(self.key(f"confirmations/{challenger:04}.json"), confirmation)

    def refusal(self) -> Refusal | None:
        """Returns the no to this run's proposal. A damaged record is still a no, by "somebody"."""
        refusal = self.store.read(key := self.key("refusal.json"), Refusal)
        return refusal or (Refusal(by="somebody") if key in self.store.damaged else None)

    def add_refusal(self, by: str) -> None:
        self.store.create(self.key("refusal.json"), Refusal(by=by))

    def outcome(self) -> Outcome | None:
        return self.store.read(self.key("outcome.json"), Outcome)

    def add_outcome(self, outcome: Outcome) -> Outcome:
        return self.store.settle(self.key("outcome.json"), outcome)


def sweep_names(store: Store) -> list[str]:
    return [name for name in store.folders("sweeps") if re.fullmatch(NAME_PATTERN, name)]


def _folders(store: Store, sweep: str) -> list[str]:
    """Returns the folders that are named like a run.

    An id starts with a digit, and has neither spaces nor brackets, as the name of a copy has.
    """
    return [name for name in store.folders(f"sweeps/{sweep}/runs") if _ID.fullmatch(name)]


def is_a_copy(store: Store, sweep: str) -> bool:
    """Tells whether the folder holds another sweep's runs, as `chat.bak` would."""
    with contextlib.suppress(EnginesweepError):
        runs = (Run(store, sweep, name) for name in reversed(_folders(store, sweep)))
        for run in filter(Run.exists, runs):
            return run.plan.sweep.name != sweep
    return False


def _places(store: Store, sweep: str) -> dict[str, int]:
    """Returns each run's place in the order in which the runs began.

    Each run leaves an empty file `<place>=<id>` as it begins, so one listing has them all.
    """
    found = filter(None, map(_PLACE.fullmatch, store.names(f"sweeps/{sweep}/order")))
    return {match[2]: int(match[1]) for match in found}


def run_ids(store: Store, sweep: str) -> list[str]:
    """Returns the names of the runs' folders in the order in which the runs began.

    An id starts with a time, but a clock can be wrong. A run without a place, as in format 1, goes
    by its id.
    """
    return store.once(f"runs {sweep}", functools.partial(_in_order, store, sweep))


def _in_order(store: Store, sweep: str) -> list[str]:
    names, places = _folders(store, sweep), _places(store, sweep)
    so_far = itertools.accumulate((places.get(name, 0) for name in names), max)
    order = dict(zip(names, so_far, strict=True)) | places
    return sorted(names, key=order.__getitem__)


def newest_first(store: Store, sweep: str) -> Iterator[Run]:
    """Yields the sweep's runs. It reads a plan for each, so stop as early as you can."""
    runs = (Run(store, sweep, name) for name in reversed(run_ids(store, sweep)))
    return filter(Run.exists, runs)


def runs_of(store: Store, sweep: str) -> list[Run]:
    """Returns all runs, oldest first. It reads every plan, so nothing nightly may call it."""
    return list(newest_first(store, sweep))[::-1]


def of_format_1(store: Store, sweep: str) -> Iterator[Run]:
    """Yields the runs that the first release stored, oldest first."""
    runs = filter(Run.exists, (Run(store, sweep, name) for name in run_ids(store, sweep)))
    return itertools.takewhile(lambda run: run.plan.format_version == 1, runs)


def last_finished(store: Store, sweep: str) -> tuple[Run, Outcome] | None:
    runs = newest_first(store, sweep)
    return next(((run, outcome) for run in runs if (outcome := run.outcome())), None)


def ended_after(run: Run) -> str | None:
    """Returns the id of a later run that has ended, even if its records are damaged."""
    ids = run_ids(run.store, run.sweep)
    for name in reversed(ids[ids.index(run.id) + 1 :]):
        later = Run(run.store, run.sweep, name)
        plan = run.store.read(later.key("plan.json"), Plan)
        if run.store.has(later.key("outcome.json")) and (plan is None or plan.run == name):
            return name
    return None
