"""A whole trace as three columns, which take 16 bytes a request. Its text stays in the file."""

import array
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.traffic import Columns, TimeUnit
from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.plural import counted
from enginesweep.core.prompt import whole_text_of
from enginesweep.formats.traces import files, times
from enginesweep.formats.traces.entries import MAX_TOKENS, Entry, EntryReader
from enginesweep.formats.traces.files import BadRow, Batch

T = TypeVar("T", np.int32, np.float64)

UNKNOWN = -1
_FIRST_ROWS = 200
"""These rows show which fields the log has, and how many tokens a byte of its text makes."""
_SAMPLE_CHARS = 5000
_MAX_FAULTY_SHARE = 0.01
_TEXTS = {"prompt", "messages", "turns"}
_COLUMNS = ("time", "input_tokens", "output_tokens")
_BESIDE_COLUMNS = {*_COLUMNS, "hash_ids", "session", "max_tokens"}
"""With any other field, a row has to be read whole to tell whether it is replayed."""

Count = Callable[[str], int | None]


@dataclass
class Table:
    """A trace's times and lengths, in the file's order. A row left out has NaN for its time."""

    path: Path
    reader: EntryReader
    time_s: NDArray[np.float64]
    input_tokens: NDArray[np.int32]
    """For text without a logged length, it is an estimate."""
    output_tokens: NDArray[np.int32]
    """The reply's length, or else the request's cap, or else UNKNOWN."""
    has_only_lengths: bool
    """Whether the columns are all that the file has."""
    left_out: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def has_text(self) -> bool:
        return bool(self.reader.paths.keys() & _TEXTS)

    def kept(self, column: NDArray[T]) -> NDArray[T]:
        """Returns a copy of one of its columns, without the rows that are left out."""
        return column[~np.isnan(self.time_s)]

    def leave_out(self, rows: NDArray[np.bool_], why: str) -> None:
        if count := int(np.count_nonzero(rows & ~np.isnan(self.time_s))):
            self.left_out[why] = self.left_out.get(why, 0) + count
            self.time_s[rows] = np.nan

    def entries(self, rows: Sequence[int]) -> Iterator[tuple[int, Entry]]:
        """Yields these rows in the file's order. As a rule it reads the file again."""
        wanted, first = np.unique(np.asarray(rows, dtype=np.int64)), 0
        if self.has_only_lengths:
            for row in wanted.tolist():
                prompt, reply = int(self.input_tokens[row]), int(self.output_tokens[row])
                yield row, Entry(input_tokens=prompt, output_tokens=None if reply < 0 else reply)
            return
        for batch in files.batches(self.path):
            low, high = np.searchsorted(wanted, (first, first + batch.size))
            for row in wanted[low:high].tolist():
                try:
                    yield from ((row, e) for e in self.reader.read(batch.row(row - first))[-1:])
                except BadRow as fault:
                    raise BadInput(f"{self.path}:{batch.first_line + row}: {fault}.") from None
            if high == len(wanted):
                return
            first += batch.size


@dataclass
class _Reading:
    path: Path
    reader: EntryReader
    tokens_per_byte: float = 0.25
    rows: int = 0
    requests: int = 0
    faults: int = 0
    first_fault: str = ""
    last_faulty_row: int = -1
    last_turns: dict[str, float] = field(default_factory=dict)

    def fault(self, batch: Batch, position: int, what: object) -> None:
        self.faults += 1
        self.last_faulty_row = max(self.last_faulty_row, self.rows + position)
        where = f"{self.path}:{batch.first_line + self.rows + position}"
        self.first_fault = self.first_fault or f"{where}: {what}."

    def learn(self, batch: Batch, count: Count) -> None:
        """Reads the first rows ahead, and refuses a file in which none of them is a request."""
        ahead = _Reading(self.path, self.reader)
        entries = [entry for _, entry in ahead._entries(batch, min(batch.size, _FIRST_ROWS))]
        self.reader.other_routes = 0
        for path, role in self.reader.stated.items():
            if role not in self.reader.paths and role not in ("request", "session", "reply"):
                remedy = suggest(path, [*self.reader.unused, *self.reader.paths.values()])
                raise BadInput(
                    f"{self.path}: has no field '{path}', which 'columns' names. {remedy}"
                )
        if ahead.faults and not entries:
            raise BadInput(ahead.first_fault)
        if entries and "time" not in self.reader.paths:
            raise BadInput(
                f"{self.path}: its requests have no times. Name their field in 'columns', as in "
                "{time: arrived} (for 'traffic': --column time=arrived), or send the file as "
                "'prompts' at a load that you state."
            )
        text = "\n".join(whole_text_of(entry.body)[:_SAMPLE_CHARS] for entry in entries).strip()
        if text and (tokens := count(text)):
            self.tokens_per_byte = tokens / len(text.encode())

    def _entries(self, batch: Batch, size: int) -> Iterator[tuple[int, Entry]]:
        for position in range(size):
            try:
                if (row := batch.row(position)) is not None:
                    yield from ((position, entry) for entry in self.reader.read(row)[-1:])
            except BadRow as fault:
                self.fault(batch, position, fault)

    def _tokens(self, text: str) -> int:
        return math.ceil(len(text.encode(errors="replace")) * self.tokens_per_byte)

    def _time(self, entry: Entry) -> object:
        """Returns the entry's time. A later turn without one gets the last turn's plus its delay.

        That is near enough, since such a turn waits for the reply before it anyway.
        """
        if entry.session is None or "delay_ms" not in self.reader.paths:
            return entry.time
        if entry.time is None and entry.session in self.last_turns:
            entry.time = self.last_turns[entry.session] + (entry.delay_ms or 0)
        if isinstance(entry.time, int | float):
            self.last_turns[entry.session] = entry.time
        return entry.time

    def _by_rows(self, batch: Batch) -> NDArray[np.float64]:
        found, positions, stamps = np.full((3, batch.size), np.nan), [], []
        for position, entry in self._entries(batch, batch.size):
            output = entry.output_tokens
            if output is None:
                output = self._tokens(entry.reply) if entry.reply else entry.max_tokens or UNKNOWN
            prompt = entry.input_tokens
            if entry.body and not prompt:
                prompt = max(1, self._tokens(whole_text_of(entry.body)))
            found[1:, position] = prompt, output
            positions.append(position)
            stamps.append(self._time(entry))
        found[0, positions] = times.numbers(stamps)
        return found

    def _by_columns(self, batch: Batch) -> NDArray[np.float64] | None:
        """Returns what `_by_rows` does, many times faster, or None if rows must be read whole."""
        names = [self.reader.paths.get(role, ".") for role in _COLUMNS]
        if any("." in name for name in names) or self.reader.paths.keys() - _BESIDE_COLUMNS:
            return None
        if (columns := batch.columns(names)) is None:
            return None
        lengths = np.array([np.asarray(column) for column in columns[1:]])
        if lengths.dtype.kind not in "iuf":
            return None
        is_whole = (lengths >= 0) & (lengths <= MAX_TOKENS) & (lengths == np.floor(lengths))
        return np.vstack([times.numbers(columns[0]), lengths]) if is_whole.all() else None

    def columns(self, batch: Batch) -> NDArray[np.float64]:
        try:
            if (found := self._by_columns(batch)) is None:
                found = self._by_rows(batch)
        except BadRow as fault:
            raise BadInput(f"{self.path}: {fault}.") from None
        is_request = ~np.isnan(found[1])
        found[0, ~np.isfinite(found[0])] = np.nan
        for position in np.flatnonzero(is_request & np.isnan(found[0])).tolist():
            what = (
                "has no time, or one that is neither a number nor a date as in 2026-01-31 23:59:59"
            )
            self.fault(batch, position, what)
        self.requests += int(np.count_nonzero(~np.isnan(found[0])))
        self.rows += batch.size
        return found


def _lacks_only_last_output(outputs: Sequence[int], reader: EntryReader) -> bool:
    """Tells whether a log of lengths ends before its last cell."""
    if len(outputs) < 2 or outputs[-1] != UNKNOWN or reader.paths.keys() & _TEXTS:
        return False
    return int(np.count_nonzero(np.asarray(outputs) == UNKNOWN)) == 1


def read(
    path: Path,
    columns: Columns | None = None,
    time_unit: TimeUnit | None = None,
    count: Count = lambda _text: None,
) -> Table:
    """Reads a trace. Up to 1% of its rows may be faulty, and are left out with a warning.

    So may the last row besides, since a log that is still being written ends anywhere.
    """
    reading = _Reading(path, reader := EntryReader(columns))
    stamps, inputs, outputs = array.array("d"), array.array("i"), array.array("i")
    for batch in files.batches(path):
        if not reading.rows:
            reading.learn(batch, count)
        found = reading.columns(batch)
        stamps.frombytes(found[0].tobytes())
        for column, values in ((inputs, found[1]), (outputs, found[2])):
            column.frombytes(np.nan_to_num(values).astype(np.int32).tobytes())
    if _lacks_only_last_output(outputs, reader) and not math.isnan(stamps[-1]):
        reading.fault(batch, -1, "has no length for its reply")
        stamps[-1], outputs[-1], reading.requests = math.nan, 0, reading.requests - 1
    is_cut_off = reading.requests > 1 and reading.last_faulty_row == reading.rows - 1
    if reading.faults - is_cut_off > _MAX_FAULTY_SHARE * (reading.faults + reading.requests):
        more = counted(reading.faults - 1, "more row")
        others = f" {more} cannot be read." if reading.faults > 1 else ""
        raise BadInput(reading.first_fault + others)
    if not reading.requests:
        raise BadInput(f"{path}: has no requests for completions. Check that it is the right file.")
    is_plain = reader.paths.keys() <= set(_COLUMNS) and reading.rows > 1_000_000
    lengths = (np.frombuffer(column, dtype=np.int32) for column in (inputs, outputs))
    table = Table(path, reader, np.frombuffer(stamps), next(lengths), next(lengths), is_plain)
    table.warnings += times.to_seconds(table.time_s, reader.paths, time_unit, path)
    odd = reading.requests - int(np.count_nonzero(~np.isnan(table.time_s)))
    if odd > _MAX_FAULTY_SHARE * reading.requests:
        raise BadInput(f"{path}: {odd:,} of its times are 0, or in another unit than the rest.")
    if reading.faults:
        is_only_cut = is_cut_off and reading.faults == 1
        hint = " It is the last row, so the log may be cut off." if is_only_cut else ""
        table.warnings.append(reading.first_fault + hint)
    counts = {
        "cannot be read": reading.faults,
        "have a time that is 0 or in another unit": odd,
        "ask for no completion": reader.other_routes,
    }
    table.left_out = {why: number for why, number in counts.items() if number}
    table.leave_out(
        (table.input_tokens == 0) | (table.output_tokens == 0), "have no tokens, as failed ones do"
    )
    return table
