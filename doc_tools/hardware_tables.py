"""Tables of the shipped hardware catalogue."""

import os
from unittest import mock

from doc_tools.pages import code, write_table
from enginesweep.core.hardware import PRECISIONS, Hardware
from enginesweep.formats import catalogue


def _shipped() -> dict[str, Hardware]:
    """Leaves out the prices and entries of whoever writes the tables."""
    with mock.patch.dict(os.environ, ENGINESWEEP_CONFIGS=""):
        return catalogue.entries()


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.7g}"


def accelerators() -> None:
    """Writes the figures of one device of each accelerator."""
    rows = (
        [
            code(name),
            *map(_figure, (one.memory_gib, one.bandwidth_gb_s, one.link_gb_s)),
            *(_figure(one.tflops.get(precision)) for precision in PRECISIONS),
            _figure(one.compute_capability),
        ]
        for name, one in _shipped().items()
        if one.accelerator == name
    )
    peaks = [f"{precision} TFLOPS" for precision in PRECISIONS]
    write_table(["Accelerator", "Memory GiB", "Memory GB/s", "Link GB/s", *peaks, "SM"], rows)


def instances() -> None:
    """Writes the devices and the price of each instance type."""
    rows = (
        [
            code(name),
            one.accelerator or "",
            str(one.devices),
            _figure(one.usd_per_hour),
            one.price_date or "",
        ]
        for name, one in _shipped().items()
        if one.accelerator != name
    )
    write_table(["Instance", "Accelerator", "Devices", "USD an hour", "Price of"], rows)
