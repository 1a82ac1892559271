"""Puts the same prices on a sheet's rows and on trials, so that their costs compare."""

import functools
import re
from collections.abc import Mapping, Sequence

from enginesweep.core.hardware import Hardware
from enginesweep.core.plural import counted
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.core.result_rows import Price, Setup, Sheet
from enginesweep.formats import catalogue

COST = "usd_per_million_tokens"
_RATE, _RATE_PER_DEVICE = "output_tokens_per_s", "output_tokens_per_s_per_device"
_MACHINES = re.compile(
    r"((num|no_of|number_of)_)?(nodes|instances|machines)|(node|instance|machine)_count|nnodes"
)

Overrides = Mapping[str, float]
"""USD an hour, by the hardware's name in lower case."""


def price_of(hardware: Hardware, devices: int | None, basis: str | None = None) -> Price | None:
    """Returns a replica's price. It takes the whole machine unless its devices are known."""
    devices = devices or hardware.devices
    if not hardware.usd_per_hour or not (share := hardware.usd_per_replica_hour(devices)):
        return None
    basis = basis or ", ".join(filter(None, [hardware.price_date, hardware.price_source]))
    basis = basis or "your own price"
    if hardware.open_count:
        return Price(share, 1, f"{devices} x {hardware.usd_per_hour:g}; {basis}")
    return Price(hardware.usd_per_hour, round(hardware.usd_per_hour / share), basis)


def _key(name: str) -> str:
    return re.sub(r"^nvidia|[\s_-]", "", name.lower())


@functools.cache
def _counts_machines(option: str) -> bool:
    return bool(_MACHINES.fullmatch(option))


def _several_machines(setup: Setup) -> str | None:
    """Returns the option by which a setup takes several machines, if it has one."""
    return next((n for n, v in setup.options.items() if _counts_machines(n) and v != 1), None)


def _price_setup(
    setup: Setup, known: Mapping[str, tuple[str, Hardware]], overrides: Overrides
) -> str | None:
    """Returns a warning. `--price` comes first, then the sheet's own, then the catalogue's."""
    name, hardware = known.get(_key(setup.hardware or ""), (setup.hardware, None))
    is_machine = hardware is not None and not hardware.open_count
    if hardware and is_machine and (setup.devices or 0) > hardware.devices:
        setup.price = None
        return f"{name} has {counted(hardware.devices, 'device')}, and a row needs {setup.devices}."
    if option := _several_machines(setup):
        setup.price, setup.hardware = None, name
        return (
            f"a row has {option}={setup.options[option]}, and a price is of one {name}. Give such "
            "rows a hardware name of their own, with its --price."
        )
    own = overrides.get((setup.hardware or "").lower()) or overrides.get((name or "").lower())
    setup.hardware = name
    # Several replicas behind one endpoint were measured as a whole.
    devices = None if is_machine and "replicas" in setup.options else setup.devices
    if own:
        priced = (hardware or Hardware(family="cpu")).model_copy(update={"usd_per_hour": own})
        setup.price = price_of(priced, devices, "--price")
    elif setup.price and hardware and is_machine:
        priced = hardware.model_copy(update={"usd_per_hour": setup.price.usd_per_hour})
        setup.price = price_of(priced, devices, setup.price.basis)
    elif hardware and not setup.price:
        setup.price = price_of(hardware, devices)
    if hardware and is_machine:
        setup.devices = setup.devices or hardware.devices
    return None


def price_sheets(sheets: Sequence[Sheet], overrides: Overrides) -> None:
    """Fills in the rows' prices, costs and rates for each device."""
    known = {_key(name): (name, hardware) for name, hardware in catalogue.entries().items()}
    alike: dict[object, Setup] = {}
    homes = {row.setup: sheet for sheet in sheets for row in sheet.rows}
    for setup, sheet in homes.items():
        traits = (
            setup.hardware,
            setup.devices,
            setup.price,
            "replicas" in setup.options,
            _several_machines(setup),
        )
        if (first := alike.setdefault(traits, setup)) is not setup:
            setup.hardware, setup.devices, setup.price = first.hardware, first.devices, first.price
        elif problem := _price_setup(setup, known, overrides):
            sheet.warnings.append(f"{sheet.name}: {problem} Its cost is unknown.")
    for sheet in sheets:
        _derive(sheet)


def _derive(sheet: Sheet) -> None:
    differing = []
    for row in sheet.rows:
        metrics, price, devices = row.metrics, row.setup.price, row.setup.devices
        if devices and metrics.get(_RATE):
            metrics[_RATE_PER_DEVICE] = (metrics[_RATE] or 0) / devices
        elif devices and (each := metrics.get(_RATE_PER_DEVICE)):
            metrics[_RATE] = each * devices
        if price and (cost := price.usd_per_million_tokens(metrics.get(_RATE))):
            if (stated := metrics.get(COST)) and abs(stated - cost) > 0.01 * cost + 0.005:
                differing.append(f"line {row.line} says {stated:g}, and we get {cost:.2f}")
            metrics[COST] = cost
    if differing:
        sheet.warnings.append(
            f"{sheet.name}: {len(differing):,} of its costs differ from price over throughput, "
            f"which is what counts here: {differing[0]}."
        )


def measured_devices(trial: Trial) -> int | None:
    rates = ((m.metrics.get(_RATE), m.metrics.get(_RATE_PER_DEVICE)) for m in trial.measurements)
    return next((round(rate / each) for rate, each in rates if rate and each), None)


def repriced(level: Measurement, price: Price | None) -> Measurement:
    """Returns the measurement with the cost that it has at this price."""
    cost = price.usd_per_million_tokens(level.metrics.get(_RATE)) if price else None
    return level.model_copy(update={"metrics": level.metrics | {COST: cost}})
