"""Who has been champion, under `sweeps/<name>/ledger/<number>/`, and the switch that freezes that.

An entry is an intent and, later, its settlement. Committed entries work as a stack: a promotion
puts a champion on top, and a rollback takes it off.
"""

from dataclasses import dataclass

from enginesweep.core.records.decisions import Freeze, HoldLifted, Promotion, Settlement
from enginesweep.core.records.run import Record
from enginesweep.store.objects import Store


@dataclass(frozen=True)
class Ledger:
    store: Store
    sweep: str

    def key(self, number: int, name: str) -> str:
        return f"sweeps/{self.sweep}/ledger/{number:06}/{name}"

    def entry(self, number: int) -> Promotion | None:
        return self.store.read(self.key(number, "intent.json"), Promotion)

    def settlement(self, number: int) -> Settlement | None:
        return self.store.read(self.key(number, "settlement.json"), Settlement)

    def entries(self) -> list[Promotion]:
        """Returns all entries, oldest first, whatever became of them."""
        numbers = self.store.numbers(f"sweeps/{self.sweep}/ledger")
        return list(filter(None, map(self.entry, numbers)))

    def latest(self) -> Promotion | None:
        numbers = reversed(self.store.numbers(f"sweeps/{self.sweep}/ledger"))
        return next(filter(None, map(self.entry, numbers)), None)

    def next_number(self) -> int:
        return latest.number + 1 if (latest := self.latest()) else 1

    def committed(self) -> list[Promotion]:
        settled = ((entry, self.settlement(entry.number)) for entry in self.entries())
        return [entry for entry, how in settled if how and how.state == "committed"]

    def head(self) -> int | None:
        """Returns the last committed entry's number. A new one voids all earlier decisions."""
        return max((entry.number for entry in self.committed()), default=None)

    def champions(self) -> list[Promotion]:
        """Returns the promotions that have not been rolled back. The last is live."""
        entries = self.committed()
        undone = {entry.undoes for entry in entries}
        return [entry for entry in entries if not entry.undoes and entry.number not in undone]

    def champion(self) -> Promotion | None:
        return next(reversed(self.champions()), None)

    def holds(self) -> list[Promotion]:
        """Returns the rollbacks whose candidate must not come back."""
        live = self.champion()
        return [
            entry
            for entry in self.committed()
            if entry.undoes
            and self.store.read(self.key(entry.number, "pardon.json"), HoldLifted) is None
            and not (
                live and (live.trial.candidate, live.model) == (entry.trial.candidate, entry.model)
            )
        ]

    def lift_hold(self, rollback: Promotion) -> None:
        self.store.create(self.key(rollback.number, "pardon.json"), HoldLifted())

    def begin(self, promotion: Promotion) -> bool:
        """Stores the intent. Returns False if another promotion took this number first."""
        return self.store.create(self.key(promotion.number, "intent.json"), promotion)

    def settle(self, number: int, settlement: Settlement) -> Settlement:
        return self.store.settle(self.key(number, "settlement.json"), settlement)

    def unsettled(self) -> Promotion | None:
        """Returns the entry that is under way, or was cut off."""
        latest = self.latest()
        return latest if latest and self.settlement(latest.number) is None else None

    def note_stage(self, number: int, stage: int) -> None:
        """Says that a server is about to be switched, and so must be switched back."""
        self.store.create(self.key(number, f"stages/{stage}.json"), Record())

    def stages_begun(self, number: int) -> int:
        return len(self.store.numbers(self.key(number, "stages")))

    def note_mirrored(self, head: int | None) -> None:
        """Says that MLflow's alias agrees with the ledger as of this entry."""
        if head:
            self.store.create(self.key(head, "mirrored.json"), Record())

    def is_mirrored(self) -> bool:
        head = self.head()
        return head is None or self.store.get(self.key(head, "mirrored.json")) is not None


def other_ledgers(ledger: Ledger) -> list[Ledger]:
    names = ledger.store.names("sweeps")
    return [Ledger(ledger.store, name) for name in names if name != ledger.sweep]


def freeze_of(store: Store) -> Freeze | None:
    """Returns what stops all promotions of all sweeps, if anything does."""
    latest = max(store.numbers("freezes"), default=0)
    freeze = store.read(f"freezes/{latest:06}.json", Freeze)
    return freeze if freeze and freeze.frozen else None


def set_freeze(store: Store, freeze: Freeze) -> None:
    while not store.create(
        f"freezes/{max(store.numbers('freezes'), default=0) + 1:06}.json", freeze
    ):
        continue
