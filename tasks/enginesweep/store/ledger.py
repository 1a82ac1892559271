"""Who has been champion, under `sweeps/<name>/ledger/<number>/`.

An entry is an intent and, later, its settlement. The champion is the last one committed.
"""

from dataclasses import dataclass

from enginesweep.core.records import Promotion, Settlement
from enginesweep.store.objects import Store


@dataclass(frozen=True)
class Ledger:
    store: Store
    sweep: str

    def key(self, number: int, name: str) -> str:
        return f"sweeps/{self.sweep}/ledger/{number:06}/{name}"

    def _numbers(self) -> list[int]:
        return self.store.numbers(f"sweeps/{self.sweep}/ledger")

    def latest(self) -> Promotion | None:
        """The last entry, whatever became of it."""
        entries = (self.entry(number) for number in reversed(self._numbers()))
        return next(filter(None, entries), None)

    def entry(self, number: int) -> Promotion | None:
        return self.store.read(self.key(number, "intent.json"), Promotion)

    def settlement(self, number: int) -> Settlement | None:
        return self.store.read(self.key(number, "settlement.json"), Settlement)

    def committed(self) -> list[int]:
        settlements = {number: self.settlement(number) for number in self._numbers()}
        return [n for n, settled in settlements.items() if settled and settled.state == "committed"]

    def champion(self) -> Promotion | None:
        committed = self.committed()
        return self.entry(committed[-1]) if committed else None

    def begin(self, promotion: Promotion) -> bool:
        """False if another promotion took this number first."""
        return self.store.create(self.key(promotion.number, "intent.json"), promotion)

    def settle(self, number: int, settlement: Settlement) -> Settlement:
        return self.store.settle(self.key(number, "settlement.json"), settlement)
