"""Who has been champion, under `sweeps/<name>/ledger/<number>/`, and the switch that freezes that.

An entry is an intent and, later, its settlement. Committed entries work as a stack: a promotion
puts a champion on top, and a rollback takes it off. A committed entry also gets a copy of its
intent, so that no one damaged record can change what is live.

All but `entries` read from the newest entry back, and only as far as their answer needs.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.records.base import Record
from enginesweep.core.records.decisions import (
    FileChange,
    Freeze,
    HoldLifted,
    Promotion,
    Settlement,
    WatchVerdict,
)
from enginesweep.host import input_limits
from enginesweep.store import unrecorded_rollbacks
from enginesweep.store.objects import Store
from enginesweep.store.runs import is_a_copy, sweep_names

_INTENT, _SETTLEMENT = "intent.json", "settlement.json"
_COPY, _MIRRORED = "committed.json", "mirrored.json"
_VERDICT, _RESPONSE = "watch.json", "watch-response.json"
_RECENT = 4


@dataclass(frozen=True)
class Ledger:
    store: Store
    sweep: str

    def key(self, number: int, name: str) -> str:
        return f"sweeps/{self.sweep}/ledger/{number:06}/{name}"

    def _numbers(self) -> list[int]:
        """Returns the numbers of the ledger's folders, newest first.

        A folder is listed before its intent is there, and may be a stray.
        """
        return self.store.numbers(f"sweeps/{self.sweep}/ledger")[::-1]

    def entry(self, number: int) -> Promotion | None:
        found = (self.store.read(self.key(number, name), Promotion) for name in (_INTENT, _COPY))
        return next((entry for entry in found if entry and entry.number == number), None)

    def settlement(self, number: int) -> Settlement | None:
        """Returns what became of an entry. A damaged settlement still shows that it has ended."""
        if settlement := self.store.read(key := self.key(number, _SETTLEMENT), Settlement):
            return settlement
        # Only a committed entry gets these.
        if any(self.store.has(self.key(number, name)) for name in (_COPY, _MIRRORED)):
            return Settlement(state="committed")
        if (entry := self.entry(number)) and entry.pull_request:  # It records what has happened.
            return Settlement(state="committed")
        if entry and key in self.store.damaged:
            return Settlement(state="committed" if self._has_stayed(entry) else "aborted")
        return None

    def _has_stayed(self, entry: Promotion) -> bool:
        """Whether the next entry found the configs as this one wrote them, or they are so now."""
        following = self.entry(entry.number + 1)

        def found(change: FileChange) -> bytes | None:
            if following and (later := following.change_of(change.path)):
                return later.before
            with suppress(BadInput):
                return input_limits.read_bytes(Path(change.path))
            return None

        return all(found(change) == change.after for change in entry.files)

    def newest_first(self) -> Iterator[Promotion]:
        """Yields the entries that can be read, whatever became of them."""
        return filter(None, map(self.entry, self._numbers()))

    def entries(self) -> list[Promotion]:
        """Returns all entries that can be read, oldest first."""
        return list(self.newest_first())[::-1]

    def latest(self) -> Promotion | None:
        return next(self.newest_first(), None)

    def next_number(self) -> int:
        """Returns the first number that is free. An empty folder is that of an intent to come."""

        def is_used(number: int) -> bool:
            folder = self.key(number, "").rstrip("/")
            return bool(self.store.names(folder)) or self.store.path(folder).is_file()

        return next(filter(is_used, self._numbers()), 0) + 1

    def _committed(self) -> Iterator[tuple[int, Promotion | None]]:
        """Newest first. An entry is None if neither its intent nor the copy can be read."""
        for number in self._numbers():
            if (how := self.settlement(number)) and how.state == "committed":
                entry = self.entry(number)
                if entry or not self.store.read(self.key(number, _INTENT), Promotion):
                    yield number, entry  # Else it is a copy of another entry's folder.

    def committed(self) -> Iterator[Promotion]:
        """Yields the committed entries that can be read, newest first."""
        return (entry for _, entry in self._committed() if entry)

    def head(self) -> int | None:
        """Returns the last committed entry's number. A new one voids all earlier decisions."""
        return next((number for number, _ in self._committed()), None)

    def unrecorded(self) -> list[Promotion]:
        """Returns this host's rollbacks that the store could not take yet, oldest first."""
        read = partial(unrecorded_rollbacks.read, self.store, self.sweep)
        return self.store.once(f"unrecorded {self.sweep}", read)

    def last_change(self) -> Promotion | None:
        """Returns the promotion or rollback that last wrote the configs, if it can be read."""
        recorded = (entry for _, entry in self._committed())
        return next(reversed(self.unrecorded()), None) or next(recorded, None)

    def _stack(self) -> Iterator[tuple[int, Promotion | None]]:
        undone = {entry.undoes for entry in self.unrecorded()}
        for number, entry in self._committed():
            if entry and entry.undoes:
                undone.add(entry.undoes)
            elif number not in undone:
                yield number, entry

    def champions(self) -> Iterator[Promotion]:
        """Yields the live promotion, and then each that a further rollback would bring back.

        It ends at an entry that cannot be read, since that may have been a rollback itself.
        """
        for _, entry in self._stack():
            if entry is None:
                return
            yield entry

    def champion(self) -> Promotion | None:
        return next(self.champions(), None)

    def why_unknown(self) -> str | None:
        """Says why the ledger cannot tell what is live, if it cannot."""
        number, entry = next(self._stack(), (None, None))
        if number is None or entry:
            return None
        return f"{self.store.uri(self.key(number, _INTENT))} is damaged, and it says what is live"

    def unlifted_rollbacks(self) -> list[Promotion]:
        """Returns the rollbacks whose hold nobody has lifted, oldest first."""
        found: dict[int, Promotion | None] = {}
        for entry in self.committed():
            if entry.undoes:
                found[entry.number] = entry
            if entry.earlier_holds is not None:
                found |= {number: self.entry(number) for number in entry.earlier_holds}
                break
        return [
            rollback
            for number in sorted(found)
            if (rollback := found[number]) and not self.store.has(self.key(number, "pardon.json"))
        ]

    def holds(self) -> list[Promotion]:
        """Returns the rollbacks whose candidate must not come back."""
        rollbacks = [*self.unlifted_rollbacks(), *self.unrecorded()]
        live = self.champion() if rollbacks else None
        is_live = (live.trial.candidate, live.model) if live else None
        return [entry for entry in rollbacks if (entry.trial.candidate, entry.model) != is_live]

    def lift_hold(self, rollback: Promotion) -> None:
        self.store.create(self.key(rollback.number, "pardon.json"), HoldLifted())

    def begin(self, promotion: Promotion) -> bool:
        """Stores the intent. Returns False if another promotion took this number first."""
        holds = tuple(entry.number for entry in self.unlifted_rollbacks())
        intent = promotion.model_copy(update={"earlier_holds": holds})
        return self.store.create(self.key(promotion.number, _INTENT), intent)

    def settle(self, number: int, settlement: Settlement) -> Settlement:
        settled = self.store.settle(self.key(number, _SETTLEMENT), settlement)
        if settled.state == "committed":
            self.copy_intent(number)
        return settled

    def copy_intent(self, number: int) -> None:
        """Gives a committed entry its copy. The entry stands without one."""
        with suppress(Unavailable):
            if not self.store.has(key := self.key(number, _COPY)) and (entry := self.entry(number)):
                self.store.create(key, entry)

    def unsettled(self) -> Promotion | None:
        """Returns the entry that is under way, or was cut off."""
        for number in self._numbers():
            if self.settlement(number):
                return None
            if entry := self.entry(number):
                return entry
        return None

    def note_stage(self, number: int, stage: int) -> None:
        """Says that a server is about to be switched, and so must be switched back."""
        self.store.create(self.key(number, f"stages/{stage}.json"), Record())

    def stages_begun(self, number: int) -> int:
        return len(self.store.numbers(self.key(number, "stages")))

    def verdict(self, number: int) -> WatchVerdict | None:
        return self.store.read(self.key(number, _VERDICT), WatchVerdict)

    def add_verdict(self, number: int, verdict: WatchVerdict) -> WatchVerdict:
        return self.store.settle(self.key(number, _VERDICT), verdict)

    def response(self, number: int) -> Settlement | None:
        """Returns what came of undoing a promotion that its watch found worse."""
        return self.store.read(self.key(number, _RESPONSE), Settlement)

    def add_response(self, number: int, response: Settlement) -> None:
        self.store.settle(self.key(number, _RESPONSE), response)

    def watch_summary(self, number: int) -> str | None:
        """Returns the verdict's reason, and what was done about it."""
        if (verdict := self.verdict(number)) is None:
            return None
        response = self.response(number) if verdict.result == "worse" else None
        return f"{verdict.reason} {response.reason}" if response else verdict.reason

    def watch_stage(self, number: int) -> str:
        """Names what is known of an entry's watch, so that each new fact is passed on once."""
        known = (name for name in (_VERDICT, _RESPONSE) if self.store.has(self.key(number, name)))
        return f"watch-{number}-{len(list(known))}"

    def note_published(self, number: int, stage: str) -> None:
        """Says that MLflow has this stage of the watch."""
        self.store.create(self.key(number, f"published/{stage}.json"), Record())

    def is_published(self, number: int) -> bool:
        return self.store.has(self.key(number, f"published/{self.watch_stage(number)}.json"))

    def recent_promotions(self) -> list[Promotion]:
        """Returns the promotions among the last few changes, whose watch may still matter."""
        return [entry for entry in islice(self.committed(), _RECENT) if not entry.undoes]

    def note_mirrored(self, head: int | None) -> None:
        """Says that MLflow's alias agrees with the ledger as of this entry."""
        if head:
            self.store.create(self.key(head, _MIRRORED), Record())

    def is_mirrored(self) -> bool:
        head = self.head()
        return head is None or self.store.has(self.key(head, _MIRRORED))


def all_ledgers(store: Store) -> list[Ledger]:
    return [Ledger(store, name) for name in sweep_names(store) if not is_a_copy(store, name)]


def other_ledgers(ledger: Ledger) -> list[Ledger]:
    return [other for other in all_ledgers(ledger.store) if other.sweep != ledger.sweep]


def freeze_of(store: Store) -> Freeze | None:
    """Returns what stops all promotions of all sweeps, if anything does."""
    for number in reversed(store.numbers("freezes")):
        if freeze := store.read(key := f"freezes/{number:06}.json", Freeze):
            return freeze if freeze.frozen else None
        if key in store.damaged:
            return Freeze(frozen=True, reason=f"{store.uri(key)} is damaged, and may be a freeze")
    return None


def set_freeze(store: Store, freeze: Freeze) -> None:
    while not store.create(
        f"freezes/{max(store.numbers('freezes'), default=0) + 1:06}.json", freeze
    ):
        continue
