"""The records of one run, under `sweeps/<name>/runs/<run>/`."""

import functools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.decisions import Confirmation, Outcome, Round, Selection
from enginesweep.core.records.reuse import Inheritance, Reused, Stop
from enginesweep.core.records.run import Pick, Plan, Record, Trial
from enginesweep.store.objects import Store, parse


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
        return self.store.get(self.key("plan.json")) is not None

    def add_plan(self, plan: Plan) -> None:
        self.store.create(self.key("plan.json"), plan)

    def prompts_file(self, workload: str) -> Path:
        """This run's copy of a workload's own prompts. Each line has the format's version."""
        key = self.key(f"prompts/{workload}.jsonl")
        if not (file := self.store.local(key)).exists():
            raise EnginesweepError(f"{self.store.uri(key)} is missing. Start a new run.")
        with file.open("rb") as lines:
            parse(lines.readline(), Record, self.store.uri(key))
        return file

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
        if own or not self.store.names(self.key("earlier")):
            return own
        return next((old.trial for old in self.reused() if old.trial.number == number), None)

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
        return self.store.numbers(self.key("earlier"))

    def inheritances(self) -> list[Inheritance]:
        found = map(self.inheritance, self.judged_spaces())
        return [inheritance for inheritance in found if inheritance]

    def reused(self) -> list[Reused]:
        """Returns the trials of earlier runs that take part in this one."""
        return [old for inheritance in self.inheritances() for old in inheritance.reused]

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
        names = [name for name in self.store.names(self.key("rounds")) if name.endswith(".json")]
        rounds = [self.store.require(self.key(f"rounds/{name}"), Round) for name in names]
        return [trial for played in rounds for trial in (played.challenger, played.rival) if trial]

    def confirmations(self) -> dict[int, Confirmation]:
        return {
            number: self.store.require(self.key(f"confirmations/{number:04}.json"), Confirmation)
            for number in self.store.numbers(self.key("confirmations"))
        }

    def add_confirmation(self, challenger: int, confirmation: Confirmation) -> None:
        self.store.create(self.key(f"confirmations/{challenger:04}.json"), confirmation)

    def outcome(self) -> Outcome | None:
        return self.store.read(self.key("outcome.json"), Outcome)

    def add_outcome(self, outcome: Outcome) -> Outcome:
        return self.store.settle(self.key("outcome.json"), outcome)


def runs_of(store: Store, sweep: str) -> list[Run]:
    """Returns the sweep's runs, oldest first: a run's id starts with its time."""
    runs = [Run(store, sweep, name) for name in store.names(f"sweeps/{sweep}/runs")]
    return [run for run in runs if run.exists()]


def last_finished(store: Store, sweep: str) -> tuple[Run, Outcome] | None:
    runs = reversed(runs_of(store, sweep))
    return next(((run, outcome) for run in runs if (outcome := run.outcome())), None)
