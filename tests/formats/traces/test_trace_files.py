"""A trace reads the same in every format and as people save it, or its message names the cause."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import zipfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginesweep.core.errors import BadInput
from enginesweep.formats.traces import files
from support import pages
from support.traces import chat, json_lines, replayed

ROWS = [(0.5 * n + 0.25 * (n % 3), 100 + n, 10 + n % 7) for n in range(150)]
START = datetime(2026, 1, 5, 9, tzinfo=UTC)


def mooncake(rows=ROWS, per_s=1000):
    keys = ("hash_ids", "timestamp", "input_length", "output_length")
    return json_lines(dict(zip(keys, ([i], t * per_s, i, o), strict=True)) for t, i, o in rows)


def table(header, time, separator=","):
    lines = [header, *(separator.join([time(t), str(i), str(o)]) for t, i, o in ROWS)]
    return "\n".join(lines) + "\n"


def date(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S.%f}0"


HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens"
AZURE = table(HEADER, date)


def parquet():
    frame = pd.read_csv(io.StringIO(AZURE), parse_dates=["TIMESTAMP"])
    return frame.to_parquet()


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", content)
        archive.writestr("__MACOSX/._log.csv", "")
    return packed.getvalue()


def unix(per_s):
    return table("time,input_tokens,output_tokens", lambda t: f"{(START.timestamp() + t) * per_s}")


def read(tmp_path, content, **keys):
    (path := tmp_path / "log").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    log, pinned, warnings = replayed(path, **keys)
    return [(r.at_s, r.input_tokens, r.output_tokens) for r in log.requests], pinned, warnings


SAVED = {
    "mooncake": mooncake(),
    "azure": AZURE,
    "burstgpt": table("Timestamp,Request tokens,Response tokens", str),
    "parquet": parquet(),
    "gzip": gzip.compress(mooncake().encode()),
    "bzip2": bz2.compress(AZURE.encode()),
    "xz": lzma.compress(AZURE.encode()),
    "zstd": pyarrow.compress(AZURE.encode(), "zstd", asbytes=True),
    "zip": zipped(AZURE),
    "unsorted": mooncake(random.Random(0).sample(ROWS, len(ROWS))),
    "windows": ("\ufeff\r\n" + mooncake().replace("\n", "\r\n\r\n")),
    "utf-16": AZURE.replace(",", "\t").encode("utf-16"),
    "joined": mooncake(ROWS[:70]) + "\ufeff" + mooncake(ROWS[70:]).strip(),
    "a list": json.dumps([json.loads(line) for line in mooncake().splitlines()], indent=1),
    "excel": "sep=;\n"
    + table("Time (s); Prompt Tokens ;completion_tokens", lambda t: str(t).replace(".", ","), ";"),
    "empty rows": AZURE + ",,\n\n  \n,,\n",
    "quoted numbers": mooncake()
    .replace('length": ', 'length": "')
    .replace(', "out', '", "out')
    .replace("}", '"}'),
    "zones": table(
        "created_at,input_len,output_len", lambda t: (START + timedelta(seconds=t)).isoformat()
    ),
    "python's log": table(
        "time;input_tokens;output_tokens", lambda t: date(t).replace(".", ","), ";"
    ),
    "joined tables": AZURE.replace("\n2026-01-05 09:00:5", f"\n\ufeff{HEADER}\n2026-01-05 09:00:5"),
    "bigquery": table("time,input_tokens,output_tokens", lambda t: f"{date(t)} UTC"),
    "unix s": unix(1),
    "unix ms": unix(1000),
    "unix ns": unix(10**9),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_requests(tmp_path, name):
    requests, _, warnings = read(tmp_path, SAVED[name])
    expected = sorted(ROWS, key=lambda row: row[0])
    assert sorted(requests) == [pytest.approx(row, abs=1e-5) for row in sorted(expected)]
    assert [r[0] for r in requests] == sorted(r[0] for r in requests)
    assert warnings == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (mooncake(per_s=1), "read as milliseconds, by Mooncake's format.*set 'time_unit: s'"),
        (mooncake(per_s=0), "all of its requests have the same time"),
        (
            mooncake().replace('"timestamp": 0.0, ', "").replace('"timestamp": 750.0, ', ""),
            ":1: has no time.* 1 more",
        ),
        (json_lines([chat("hello")] * 3), "have no times. .*'prompts'"),
        (
            table("time,input_tokens,output_tokens", lambda t: "05.01.2026 09:00"),
            ":2: has no time, or",
        ),
        (unix(1) + "0,5,5\n" * 9, "9 of its times are 0, or in another unit"),
        (
            table("when,size,reply_size", str),
            r":2: has no prompt, only the keys \['when'.*'columns'",
        ),
        (AZURE.replace(",1", ",-1"), ":2: has no whole number of tokens"),
        (table("time,input_tokens,other", str), "neither text nor a reply's length"),
        (gzip.compress(AZURE.encode())[:-20], "cannot be read: Compressed file ended"),
        (parquet()[:-9], "cannot be read"),
        (AZURE.encode() + b"\xe9\n", "not UTF-8"),
        ("\n\n", "is empty"),
        ("Monday's log\n" + AZURE, ":1: has fewer cells than the rows below it"),
        ("time,input_tokens,output_tokens\n", "has no requests"),
        ("[" * 100_000, "not valid JSON"),
        (
            AZURE + f"TIMESTAMP,GeneratedTokens,ContextTokens\n{date(80)},5,900\n",
            ":152: repeats the header with its columns in another order",
        ),
        (
            table("time_ms,input_tokens,output_tokens", lambda t: f'"{t * 4000:,.0f}"'),
            "times such as 3,000, whose comma may part thousands",
        ),
        (AZURE + "a,b,c,d\n", "Expected 3 fields in line 152"),
        (AZURE + '"2026', "ends inside quotes. If it is cut off"),
        ("a," * 1000 + "a\n1", ":1: has over 1,000 columns"),
    ],
    ids=range(21),
)
def test_a_trace_that_cannot_be_read_gets_the_cause(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        mooncake(ROWS[:21])[:-9],
        "\n".join(AZURE.split("\n")[:22])[:-2],
        "\n".join(AZURE.split("\n")[:22])[:-12],
        mooncake(ROWS[:20]).encode() + '{"prompt": "空'.encode()[:-1],
        mooncake(ROWS[:21]).encode("utf-16")[:-9],
    ],
    ids=["json", "last cell", "first cell", "utf-8 character", "utf-16 character"],
)
def test_the_unfinished_last_row_of_a_short_log_is_left_out(tmp_path, content):
    requests, pinned, warnings = read(tmp_path, content, window_s=100)
    assert requests == [pytest.approx(row, abs=1e-5) for row in ROWS[:20]]
    assert pinned.left_out == {"cannot be read": 1}
    assert "the log may be cut off" in warnings[0]


def test_json_lines_may_start_in_the_middle_of_a_request(tmp_path):
    requests, _, warnings = read(tmp_path, 'length": 7, "a": 1}\n' + mooncake())
    assert sorted(requests) == sorted(ROWS)
    assert "log:1: is not valid JSON" in warnings[0]


def test_a_repeated_header_leaves_the_other_cells_their_types(tmp_path):
    part = ',time_s,prompt,temperature\n0,{},"a\nprompt",0.5\n'.format
    (path := tmp_path / "log").write_text(f"{part(0)}\ufeff{part(1)}")
    bodies = [request.body for request in replayed(path)[0].requests]
    assert bodies == [{"prompt": "a\nprompt", "temperature": 0.5}] * 2


def test_a_folder_or_a_pipe_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "pipe", "is a pipe")):
        with pytest.raises(BadInput, match=message):
            replayed(path)


@pytest.mark.parametrize("content", [AZURE, mooncake()], ids=["csv", "json"])
def test_the_limits_hold_for_what_is_unpacked(tmp_path, monkeypatch, content):
    monkeypatch.setattr(files, "_BATCH_CHARS", 100)
    monkeypatch.setattr(files, "_MAX_LINE_CHARS", 500)
    with pytest.raises(BadInput, match="has a line of over"):
        read(tmp_path, gzip.compress((content + "1" * 700).encode()))
    packed = gzip.compress(content.encode())
    assert len(read(tmp_path, packed)[0]) == len(ROWS)
    monkeypatch.setattr(files, "MAX_BYTES", len(packed))
    with pytest.raises(BadInput, match="over the limit"):
        read(tmp_path, packed)


def test_the_limit_holds_for_what_parquet_unpacks_to(tmp_path, monkeypatch):
    content = pd.DataFrame({"time": [0, 1], "prompt": "word " * 100_000}).to_parquet()
    monkeypatch.setattr(files, "MAX_BYTES", len(content))
    with pytest.raises(BadInput, match="over the limit"):
        read(tmp_path, content)


def test_a_stated_unit_and_stated_columns_decide(tmp_path):
    rows = [{"meta": {"at": t}, "size": i, "time": "x", "usage": {"n": o}} for t, i, o in ROWS]
    columns = {"time": "meta.at", "input_tokens": "size", "output_tokens": "usage.n"}
    requests, _, warnings = read(tmp_path, json_lines(rows), columns=columns, time_unit="s")
    assert sorted(requests) == sorted(ROWS)
    assert warnings[0].endswith("these fields are not used: time.")
    assert "read as seconds" in read(tmp_path, json_lines(rows), columns=columns)[2][0]
    with pytest.raises(BadInput, match=r"has no field 'meta\.ta'.*Did you mean 'meta\.at'"):
        read(tmp_path, json_lines(rows), columns=columns | {"time": "meta.ta"})


def test_what_is_not_replayed_is_counted(tmp_path):
    extra = [(3, 5000, 5), (4, 90, 1000), (5, 100, 0)]
    embedding = json_lines([{"timestamp": 7, "url": "/v1/embeddings", "body": {"input": "a"}}])
    content = mooncake(ROWS + extra) + embedding + '{"timestamp": 9, "input_len'
    requests, pinned, warnings = read(tmp_path, content, context_tokens=1024)
    assert len(requests) == len(ROWS)
    assert pinned.left_out == {
        "cannot be read": 1,
        "ask for no completion": 1,
        "have no tokens, as failed ones do": 1,
        "do not fit the context of 1,024 tokens": 2,
    }
    assert "log:155: is not valid JSON" in warnings[0]
    assert any("2 of 155 requests do not fit the context" in text for text in warnings)


def test_whole_seconds_under_mooncakes_names_get_a_warning(tmp_path):
    rows = ({"timestamp": 30 * n, "input_length": 9, "output_length": 9} for n in range(2880))
    assert "If they are seconds, set 'time_unit: s'" in read(tmp_path, json_lines(rows))[2][0]


def test_odd_rows_among_text_are_left_out_or_read_as_they_were_meant(tmp_path):
    usual = {"prompt_tokens": 9, "completion_tokens": 7, "prompt": "a question"}
    odd = [
        {"prompt": None, "messages": [{"role": "user", "content": None}]},
        {"prompt": ["one", "two"]},
        {"response": {"error": {"code": 500}}},
        {"text": "an answer", "url": "https://example.com/images/a.png", "max_tokens": "auto"},
    ]
    rows = [dict(sorted((usual | own).items(), reverse=True)) for own in [{}] * 300 + odd]
    (path := tmp_path / "log").write_text(
        json_lines(r | {"time_s": n / 4} for n, r in enumerate(rows))
    )
    log, pinned, _ = replayed(path)
    assert pinned.left_out == {"cannot be read": 2, "have no tokens, as failed ones do": 1}
    assert [r.body for r in log.requests] == [{"prompt": "a question"}] * 301


def test_a_trace_past_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.delattr(files, "_by_content")
    with (path := tmp_path / "log").open("wb") as file:
        file.truncate(5 << 30)
    with pytest.raises(BadInput, match="over the limit of 20,000,000 requests or 4 GiB"):
        replayed(path)
    monkeypatch.setattr(files, "MAX_ROWS", 100)
    with pytest.raises(BadInput, match="over the limit of 100 requests"):
        read(tmp_path, AZURE)


@pytest.mark.parametrize("form", ["plain", "batch", "csv", "parquet"])
def test_a_request_with_text_stays_as_it_was(tmp_path, form):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Wie spät?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "noon", "tool_call_id": "1"},
    ]
    body = {"messages": messages, "tools": [{"type": "function", "function": {"name": "f"}}]}
    body |= {"temperature": 0.7, "response_format": {"type": "json_object"}}
    whole = body | {"model": "m", "max_tokens": 40, "n": 1}
    rows = [{"created": int(START.timestamp()) + n} for n in range(2)]
    wrapped = [
        row | {"method": "POST", "url": "/v1/chat/completions", "body": whole} for row in rows
    ]
    content = {
        "plain": lambda: json_lines(row | whole for row in rows).encode(),
        "batch": lambda: json_lines(wrapped).encode(),
        "csv": lambda: (
            pd.DataFrame(row | {"request": json.dumps(whole)} for row in rows)
            .to_csv(index=False)
            .encode()
        ),
        "parquet": pd.DataFrame(wrapped).to_parquet,
    }[form]()
    (path := tmp_path / "log").write_bytes(content)
    log, _, warnings = replayed(path)
    assert [(r.body, r.output_tokens, r.may_stop) for r in log.requests] == [(body, 40, True)] * 2
    unused = warnings[0].rpartition("not used: ")[2].rstrip(".").split(", ")
    assert {name.rpartition(".")[2] for name in unused} == {"model", "n"}


def test_the_documented_trace(tmp_path):
    (path := tmp_path / "log").write_text(pages.example("replay-your-traffic.md", '"usage"'))
    log, _, warnings = replayed(path)
    assert [(r.at_s, r.output_tokens, r.conversation) for r in log.requests] == [
        (0, 9, 0),
        (4.5, 31, 0),
    ]
    assert warnings == []


NAMES = "timestamp input_length output_length hash_ids messages prompt body usage session_id delay "
NAMES += "conversations tools role content text from value"
names = st.sampled_from(NAMES.split())
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 10**20)
    | st.floats()
    | st.sampled_from(["", "user", "a", "{"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4),
    max_leaves=8,
)


@given(changes=st.lists(st.dictionaries(names, values, max_size=3), min_size=2, max_size=3))
def test_any_rows_are_read_or_refused(tmp_path, changes):
    usual = {"input_length": 9, "output_length": 9}
    rows = [usual | {"timestamp": 1000 * n} | change for n, change in enumerate(changes)]
    with suppress(BadInput):
        requests, pinned, _ = read(tmp_path, json_lines(rows), context_tokens=1000)
        assert len(requests) + sum(pinned.left_out.values()) == len(rows)
        assert all(at_s >= 0 and 0 < prompt + reply <= 1000 for at_s, prompt, reply in requests)
