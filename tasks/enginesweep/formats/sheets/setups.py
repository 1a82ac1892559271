"""The setups of a sheet's rows, and their labels."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.result_rows import UNNAMED_MODEL, UNSTATED_TOOL, Price, Setup
from enginesweep.formats.sheets.headers import OPTION, SETUP_FIELDS
from enginesweep.formats.sheets.tables import Table, tidy

_SHORT_NAMES = {f"{kind}_parallel_size": f"{kind[0]}p" for kind in ("tensor", "pipeline", "data")}


@functools.lru_cache(maxsize=4096)
def scalar(cell: str) -> Scalar:
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})([.,]0)?", cell):
        return int(re.split("[.,]", cell)[0])
    if re.fullmatch(r"-?0[.,]\d*[1-9]", cell):  # Others may be versions, such as 1.10.
        return float(cell.replace(",", "."))
    return {"true": True, "false": False, "": None}.get(cell.lower(), cell)


def one_spelling(cells: Sequence[str]) -> Sequence[str]:
    """Spells values that differ only in case, as GPTQ and gptq do, as most cells have them."""
    counts, spellings = Counter(cells), dict[str, str]()
    mended = {
        cell: spellings.setdefault(plain.casefold(), plain)
        for cell, _ in counts.most_common()
        if (plain := tidy(cell))
    }
    is_as_written = all(cell == mended.get(cell, "") for cell in counts)
    return cells if is_as_written else [mended.get(cell, "") for cell in cells]


def _machine(hardware: str, devices: float | None) -> tuple[str | None, int]:
    """Its name, and the number of devices or 0. `4xA100` tells both."""
    if several := re.fullmatch(r"([1-9]\d{0,4}) ?[x\u00d7] ?(\D.*)", hardware):
        return several[2], int(devices or several[1])
    return hardware or None, int(devices or 0)


def of_rows(table: Table, traits: Mapping[str, Sequence[Any]], count: int) -> list[Setup]:
    """Returns each row's setup. Rows that agree in all traits share one."""
    options = {name.removeprefix(OPTION): own for name, own in traits.items() if OPTION in name}
    columns = [traits.get(name) or [""] * count for name in SETUP_FIELDS]
    keys = list(zip(*columns, *options.values(), strict=True))
    degrees = [name for name in _SHORT_NAMES if name in options]
    machine, setups = functools.cache(_machine), {}
    for key in dict.fromkeys(keys):
        model, name, backend, tool, stated_devices, replicas, usd_per_hour, *cells = key
        own = {n: scalar(cell) for n, cell in zip(options, cells, strict=True) if cell}
        hardware, devices = machine(name, stated_devices)
        if not devices and (sizes := [own[degree] for degree in degrees if degree in own]):
            whole = [size if type(size) is int and size > 0 else 0 for size in sizes]
            devices = math.prod(whole) * int(replicas or 1)
        if replicas:
            own["replicas"] = int(replicas)
        setups[key] = Setup(
            source=table.name,
            origin="imported",
            model=model or UNNAMED_MODEL,
            label="",
            backend=backend or None,
            hardware=hardware,
            options=own,
            measured_by=tool or table.measured_by or UNSTATED_TOOL,
            devices=devices or None,
            price=Price(usd_per_hour, 1, f"stated in {table.name}") if usd_per_hour else None,
        )
    name_setups(dict.fromkeys(setups.values(), PurePath(table.name).stem))
    return list(map(setups.__getitem__, keys))


def name_setups(setups: Mapping[Setup, str]) -> None:
    """Labels each with its hardware or else the given name, and what tells it from the others."""
    names = dict.fromkeys(itertools.chain.from_iterable(setup.options for setup in setups))
    varied = {
        name: _SHORT_NAMES.get(name, name)
        for name in names
        if len({setup.options.get(name) for setup in setups}) > 1
    }
    shows_backend = len({setup.backend for setup in setups}) > 1
    sizes = Counter(hardware for hardware, _ in {(s.hardware, s.devices) for s in setups})
    shows_devices = not varied.keys() & _SHORT_NAMES.keys()
    for setup, unnamed in setups.items():
        words, options = [setup.hardware or unnamed], setup.options
        if shows_devices and setup.devices and sizes[setup.hardware] > 1:
            words.insert(0, f"{setup.devices}x")
        if shows_backend and setup.backend:
            words.append(setup.backend)
        words += [f"{short}={as_text(options[n])}" for n, short in varied.items() if n in options]
        setup.label = " ".join(words)
