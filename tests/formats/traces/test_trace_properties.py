"""Drawn requests read the same however they are saved, and damage raises only BadInput."""

import bz2
import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from enginesweep.core.errors import BadInput
from enginesweep.formats import prompts_file
from enginesweep.formats.traces import table

START_S = 1_767_603_600
TIMES = [
    lambda ms: ms,
    lambda ms: START_S * 1000 + ms,
    lambda ms: datetime.fromtimestamp(START_S + ms / 1000, UTC).isoformat(),
]
prompts = st.text("a1 ,;|\t\n\"'\\{ö空😀\u2028", max_size=8).map("Why{}".format)
requests = st.lists(
    st.tuples(st.integers(0, 10**7), st.integers(1, 10**6), st.integers(1, 9999), prompts),
    min_size=2,
    max_size=6,
    unique_by=lambda request: request[0],
)


def as_csv(rows, separator, quoting):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().replace("\r\n", "\n")


@st.composite
def logs(draw):
    """Returns requests, and a file that has them."""
    made, time = draw(requests), draw(st.sampled_from(TIMES))
    names = ["timestamp_ms", "input_tokens", "output_tokens", "prompt"][: draw(st.integers(3, 4))]
    order = draw(st.permutations(range(len(names))))
    rows = [{names[n]: (time(ms), *rest)[n] for n in order} for ms, *rest in made]
    made = [(*request[:3], request[3] if "prompt" in names else None) for request in made]
    form, cut = draw(st.sampled_from(["lines", "csv", "list", "parquet"])), draw(st.integers(1, 6))
    if form == "parquet":
        return made, pd.DataFrame(rows).to_parquet()
    is_ascii, mark = draw(st.booleans()), draw(st.sampled_from(["", "\ufeff"]))
    parts = filter(None, (rows[:cut], rows[cut:]))  # Two logs that were joined.
    if form == "csv":
        style = draw(st.sampled_from(",;\t")), draw(st.sampled_from([0, csv.QUOTE_ALL]))
        text = mark.join(as_csv(part, *style) for part in parts)
    elif form == "lines":
        lines = ([json.dumps(row, ensure_ascii=is_ascii) + "\n" for row in part] for part in parts)
        text = mark.join(map("".join, lines))
    else:
        text = json.dumps(rows, ensure_ascii=is_ascii, indent=draw(st.sampled_from([None, 1])))
    text = text.removesuffix(draw(st.sampled_from(["", "\n"])))
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return made, draw(st.sampled_from([bytes, gzip.compress, bz2.compress]))(content)


@given(log=logs())
def test_a_log_gives_back_its_requests(tmp_path, log):
    made, content = log
    (path := tmp_path / "log").write_bytes(content)

    found = table.read(path)

    kept = np.flatnonzero(~np.isnan(found.time_s))
    texts = [entry.body.get("prompt") for _, entry in found.entries(kept)]
    columns = (np.round(found.time_s * 1000), found.input_tokens, found.output_tokens)
    rows = zip(*(found.kept(column).tolist() for column in columns), texts, strict=True)
    first = min(made)[0]
    assert list(rows) == [(ms - first, *rest) for ms, *rest in made]
    assert (found.left_out, found.warnings) == ({}, [])


@given(log=logs(), data=st.data())
def test_a_damaged_log_gives_sane_requests_or_bad_input(tmp_path, log, data):
    _, content = log
    at = data.draw(st.sampled_from(range(len(content))))
    scrap = data.draw(st.binary(max_size=2) | st.sampled_from([b'"', b"\n", b",", b"e99", b"-"]))
    rest = content[at + data.draw(st.sampled_from([0, 1, 9, len(content)])) :]
    (path := tmp_path / "log.csv").write_bytes(content[:at] + scrap + rest)
    with suppress(BadInput):
        assert prompts_file.load(path)
    with suppress(BadInput):
        found = table.read(path)
        times = found.kept(found.time_s)
        assert np.isfinite(times).all()
        assert (times >= 0).all()
        assert (found.kept(found.input_tokens) > 0).all()
