"""Pinning a model."""

import pytest

from enginesweep.core.model import Inputs, Model
from enginesweep.core.records.pins import Pin
from enginesweep.host.files import write_atomically
from enginesweep.models import resolve

LATER = b'{"format_version": 999, "model": {"id": "org/model", "commit": "abc"}}'


@pytest.mark.parametrize("damage", [b"", b'{"model": {"id": "org/mo', b"\xff\xfe", LATER])
def test_a_damaged_or_later_note_of_the_last_commit_counts_as_none(damage):
    file, pinned = (
        resolve._last_pin_file("org/model", Inputs()),
        Model(id="org/model", commit="abc"),
    )
    write_atomically(file, Pin(model=pinned).model_dump_json().encode())
    assert resolve.last_pin("org/model") == pinned
    file.write_bytes(damage)
    assert resolve.last_pin("org/model") is None
