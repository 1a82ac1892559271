"""Turning users' files into text, and back."""

import codecs

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from enginesweep.core import text
from enginesweep.core.errors import BadInput

SAVED = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]


@pytest.mark.parametrize(("mark", "encoding"), SAVED)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("\u00fc\u2502")  # A detector that may choose a code page takes this for one.
@example("# coding: latin-1\n\u00e9")
@example("\x1b\x07" * 2000)
def test_any_text_reads_as_it_was_written_and_is_saved_the_same_way(mark, encoding, written):
    saved = mark + written.encode(encoding)
    assert text.decode(saved, "a") == text.decode_leniently(saved) == written
    assert text.encode_like(f"{written}\u00e9", saved) == saved + "\u00e9".encode(encoding)


@pytest.mark.parametrize("bad", [b"\xe9", b"\0"])
def test_another_encoding_is_refused_with_its_line_and_can_still_be_shown(bad):
    content = b"one\ntwo\ncaf" + bad + b"\n"
    with pytest.raises(BadInput, match=r"a\.yaml:3: this is not UTF-8"):
        text.decode(content, "a.yaml")
    assert text.decode_leniently(content).startswith("one\ntwo\ncaf")
