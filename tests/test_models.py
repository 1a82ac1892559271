"""Pinning a model."""

import pytest

from enginesweep.core.model import Inputs, Model
from enginesweep.core.records import Pin
from enginesweep.host import models
from enginesweep.host.files import write_atomically

LATER = b'{"format_version": 2, "model": {"id": "org/model", "commit": "abc"}}'


@pytest.mark.parametrize("damage", [b"", b'{"model": {"id": "org/mo', b"\xff\xfe", LATER])
def test_a_damaged_or_later_note_of_the_last_commit_counts_as_none(damage):
    file, pinned = models._last_pin_file("org/model", Inputs()), Model(id="org/model", commit="abc")
    write_atomically(file, Pin(model=pinned).model_dump_json().encode())
    assert models.last_pin("org/model") == pinned
    file.write_bytes(damage)
    assert models.last_pin("org/model") is None
