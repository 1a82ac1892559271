"""The hardware catalogue: the shipped one, overridden key by key by the config folder's."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from enginesweep.core.config.space import Space
from enginesweep.core.errors import Problem, suggest
from enginesweep.core.hardware import Device, Hardware
from enginesweep.formats import document
from enginesweep.formats.document import Document
from enginesweep.host import settings

_FILE_NAME = "hardware.yaml"
_UNDATED = {"price_date": None, "price_source": None}
_OF_THE_MACHINE = {"devices", "open_count", "usd_per_hour", *_UNDATED}
"""The keys that an instance does not take from its accelerator."""

_Entry = dict[str, Any]


def _overridden(entry: _Entry, changes: _Entry) -> _Entry:
    # A new price must not appear under the old one's date and source.
    merged = entry | (_UNDATED if "usd_per_hour" in changes else {}) | changes
    if isinstance(changes.get("tflops"), dict):
        peaks = entry.get("tflops", {}) | changes["tflops"]
        merged["tflops"] = {name: peak for name, peak in peaks.items() if peak is not None}
    return merged


def _resolve(name: str, layers: dict[str, list[_Entry]], within: Sequence[str] = ()) -> Hardware:
    own = {key: value for layer in layers[name] for key, value in layer.items()}
    parent = own.get("accelerator", name if "reported_as" in own else None)
    entry: _Entry = {"accelerator": parent, "open_count": bool(parent) and "devices" not in own}
    if parent in within:
        problem = f"'{name}' and '{parent}' lead to each other. Name an accelerator, such as H100."
        raise Problem(problem, ("accelerator",))
    if isinstance(parent, str) and parent != name and parent in layers:
        entry |= _resolve(parent, layers, (*within, name)).model_dump(exclude=_OF_THE_MACHINE)
    elif "family" not in own:
        raise Problem(
            f"the accelerator '{parent}' is not in the catalogue. {suggest(str(parent), layers)}"
            if parent
            else f"is a new entry, so it needs an 'accelerator' or a 'family'. Or is it misspelt? "
            f"{suggest(name, [known for known in layers if known != name])}"
        )
    return Hardware.model_validate(functools.reduce(_overridden, layers[name], entry))


def _catalogue(sources: Sequence[Document]) -> dict[str, Hardware]:
    layers: dict[str, list[_Entry]] = {}
    last_written_in: dict[str, Document] = {}
    for source in sources:
        with source.blaming():
            written = TypeAdapter(dict[str, _Entry]).validate_python(source.data or {})
        for name, entry in written.items():
            layers.setdefault(name, []).append(entry)
            last_written_in[name] = source
    catalogue = {}
    # Accelerators first, so that a mistake in one is not blamed on an instance that has it.
    for name in sorted(layers, key=lambda name: any("accelerator" in e for e in layers[name])):
        with last_written_in[name].blaming(name):
            catalogue[name] = _resolve(name, layers)
    return catalogue


@functools.lru_cache(maxsize=8)
def _read(shipped: Path, own: Path | None, _own_version: object) -> dict[str, Hardware]:
    return _catalogue([document.read(path) for path in (shipped, own) if path])


def entries() -> dict[str, Hardware]:
    shipped, own = settings.bundled("include/configs") / _FILE_NAME, None
    if settings.configs() != shipped.parent:
        own = document.find(settings.configs(), shipped.stem)
    if own is None or not own.exists():
        return _read(shipped, None, None)
    return _read(shipped, own, (own.stat().st_mtime_ns, own.stat().st_size))


def hardware_of(space: Space) -> Hardware:
    hardware = Hardware(family="cpu")
    if space.hardware != "local":
        catalogue = entries()
        if space.hardware not in catalogue:
            remedy = suggest(space.hardware, ["local", *catalogue])
            raise Problem(
                f"unknown hardware '{space.hardware}'. {remedy} Or add it to {_FILE_NAME} in "
                "ENGINESWEEP_CONFIGS.",
                ("hardware",),
            )
        hardware = catalogue[space.hardware]
    if space.usd_per_hour:
        return hardware.model_copy(update={"usd_per_hour": space.usd_per_hour, **_UNDATED})
    return hardware


def sheet_for(device: Device) -> Hardware | None:
    """The data sheet of a probed device, with its real count and memory. It has no price."""
    sheets = [
        entry
        for name, entry in entries().items()
        if entry.accelerator == name
        and entry.family == device.family
        and entry.answers_to(device.name)
    ]
    if not sheets:
        return None
    # The narrowest: A100-40GB, and not A100, which stands for both sizes.
    sheet = min(sheets, key=lambda entry: len(entry.reported_as) or float("inf"))
    found = {"devices": device.count, "memory_gib": device.memory_gib or sheet.memory_gib}
    return sheet.model_copy(update={"open_count": False, "usd_per_hour": None, **_UNDATED, **found})
