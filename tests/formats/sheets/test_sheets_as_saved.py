"""Each kind of sheet, saved in the ways that people save it, reads the same or says why not."""

import csv
import io
import json
import os
import re
import zipfile

import openpyxl
import pytest
import rich.console
import rich.table
import yaml
from hypothesis import given
from hypothesis import strategies as st

from enginesweep.core.errors import BadInput
from enginesweep.formats import sheets
from enginesweep.formats.sheets import Hints, workbooks
from enginesweep.report import exports
from enginesweep.steps.compare import sources
from enginesweep.steps.compare.task import Question, compare
from support.sheet_samples import (
    CSV,
    HEADER,
    LINES,
    MARKDOWN,
    guidellm_forms,
    joined,
    vllm_result,
    workbook,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets")

    def read(content, name="sheet.csv", **constants):
        (file := folder / name).write_bytes(content.encode() if type(content) is str else content)
        (sheet,) = sources.load([str(file)], Hints.of({}, constants, None)).sheets
        return sheet

    return read


def facts(sheet):
    traits = ("model", "hardware", "backend", "devices", "options", "measured_by")
    return [
        ([getattr(r.setup, name) for name in traits], r.load, r.workload, r.metrics, r.doubt)
        for r in sheet.rows
    ]


GUIDELLM = guidellm_forms()
TEXTS = {
    "plain.csv": CSV,
    "plain.md": MARKDOWN,
    "plain.txt": joined("   "),
    "plain.json": json.dumps([dict(zip(HEADER, line, strict=True)) for line in LINES], indent=1),
    "guidellm.json": GUIDELLM["new.json"],
    "guidellm.yaml": yaml.safe_dump(json.loads(GUIDELLM["new.json"])),
    "guidellm.csv": GUIDELLM["new.csv"].replace("\r\n", "\n"),
    "vllm.json": f"{vllm_result(8, 0)}\n{vllm_result(4, 1)}\n",
}
SAVINGS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "stray spaces": lambda text: "\n" + text.replace("\n", " \n") + "\n \n",
    "web page": lambda text: text.replace(" ", "\u00a0").replace("org/m", "\u200eorg/m\u200b"),
    "code fence": lambda text: f"```text\n{text.rstrip()}\n```\n",
}


@pytest.mark.parametrize("name", TEXTS)
def test_how_a_text_is_saved_changes_nothing(read, name):
    clean = facts(read(TEXTS[name], name))
    for way, save in SAVINGS.items():
        assert facts(read(save(TEXTS[name]), name.upper())) == clean, way


@pytest.mark.parametrize("name", ["plain.json", "guidellm.json", "guidellm.yaml", "vllm.json"])
def test_numbers_may_be_quoted(read, name):
    quoted = re.sub(r"(?<=: )[\d.]+(?=[,}\n])", r'"\g<0>"', TEXTS[name])
    assert quoted != TEXTS[name]
    assert facts(read(quoted, name)) == facts(read(TEXTS[name], name))


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ",")])
def test_guidellms_csv_after_a_spreadsheet_has_saved_it(read, separator, mark):
    lines = list(csv.reader(io.StringIO(TEXTS["guidellm.csv"])))
    lines[0] = [f"{cell.upper()} " for cell in lines[0]]
    lines[-1] = ["0.3".replace(".", mark) if cell == "0.3" else cell for cell in lines[-1]]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([["Monday's run"], *lines, [""] * len(lines[0])])
    assert facts(read(text.getvalue())) == facts(read(TEXTS["guidellm.csv"]))


def test_a_table_copied_from_a_terminal(read):
    table = rich.table.Table(*HEADER)
    for line in LINES:
        table.add_row(*map(str, line))
    rich.console.Console(file=(text := io.StringIO()), width=120).print(table)
    assert "\u2503" in text.getvalue()
    assert facts(read(text.getvalue())) == facts(read(CSV))


def test_odd_names_reach_the_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / (name := os.fsdecode(b"~gr\xf6\xdfe.json"))).write_text(
        '{"gpu": "L4 \\ud83d", "tokens/s": 9}'
    )
    (ranking,) = json.loads(b"".join(exports.as_json(compare(Question([name])))))["rankings"]
    assert ranking["winner"]["source"] == "~gr\ufffd\ufffde.json"
    assert ranking["winner"]["hardware"] == "L4 ?"


def test_joined_files_each_bring_their_mark_and_header(read):
    second = "\ufeff" + joined(",", [[f" {cell.upper()}" for cell in HEADER], LINES[1]])
    assert facts(read(joined(",", [HEADER, LINES[0]]) + second)) == facts(read(CSV))


@pytest.mark.parametrize("save", [lambda *lines: joined(",", lines), workbook])
def test_other_scripts(read, save):
    def wide(text):
        return "".join(chr(ord(c) + 0xFEE0) if c != " " else "\u3000" for c in text)

    header = ["模型", "硬件", "ядро", "并发", wide("Throughput (tokens/s)"), "status"]
    lines = [["通义/m", "L4", "Быстрое", "\u0668", wide("12.5"), "OK."]]
    lines += [["通义/m\u200b", " l4", "быстрое ", 8, 10, "\u2714\ufe0f"]]
    first, second = read(save(header, *lines)).rows
    assert first.setup is second.setup
    assert (first.setup.model, first.setup.options) == ("通义/m", {"ядро": "Быстрое"})
    assert (first.concurrency, first.metrics) == (8, {"output_tokens_per_s": 12.5})
    assert first.doubt is second.doubt is None


def test_what_is_only_partly_understood_is_said(read):
    (reading,) = read("总吞吐量 (tokens/s)\n9\n").readings
    assert reading.remark == "only its Latin letters were understood"
    (warning,) = read("gpu,ядро,tokens/s\nL4,быстрое,9\n".encode("cp1251")).warnings
    assert "is not UTF-8, and was read as Windows-1252" in warning


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("a.csv", 'tokens/s,note\n1,"fast\n9,b\n', "a.csv:2: a quote is left open"),
        ("a.csv", "tokens/s\n\u22123\n", "is negative"),
        ("a.json", '[{"tokens/s": 1},\n]', "a.json:2: .*no comma after a last item"),
        ("a.json", '{"completed": "all", "output_throughput": 1}', "'all' in the column 'comp"),
        ("a.json", '{"results": [{"tokens/s": 1}]}', "nested, as under 'results'"),
        ("a.xls", "<table><tr><td>tokens/s</td></tr></table>", "is HTML or XML"),
        ("a.csv", "users,tokens/s\n1,9\ntokens/s,users\n8,2\n", "a.csv:3: .* in another order"),
        ("a.csv", "tokens/s,users\n1,1e30\n", "'users' is too large"),
        ("a.yaml", "benchmarks:\n\t- a\n", "a.yaml:2: this is not valid YAML.*with spaces"),
        ("a.xlsx", workbook(HEADER, *LINES)[:-99], "cannot be read as a workbook"),
    ],
    ids=lambda value: value if value[:2] == "a." else "",
)
def test_a_refusal_names_its_cause(read, name, content, message):
    with pytest.raises(BadInput, match=message):
        read(content, name)


def test_ditto_marks_do_not_hide_a_row(read):
    sheet = read('gpu,users,tokens/s\nL4,1,9\n",2,17\n",4,30\n')
    assert "sheet.csv:3: a cell in quotes goes on over" in sheet.warnings[0]
    assert not read('gpu,tokens/s,note\nL4,9,"fast,\nfor now"\n').warnings


def test_a_profile_that_names_no_load_is_an_option(read):
    assert read("profile,tokens/s\nfp8@2,9\n").rows[0].setup.options == {"profile": "fp8@2"}
    assert read("strategy;tokens/s\nConstant @ 2,5;9\n").rows[0].request_rate == 2.5


@pytest.mark.parametrize(
    ("lines", "barred"),
    [
        ("m,L4,1,9.5\nm,T4,2,8\n,,,17.5", [4]),
        ("m,L4,1,9.5\nm,T4,2,8\n,,,8.75", [4]),
        ("m,L4,1,9.54\nm,T4,2,8\nm,,3,17.55", [4]),
        ("m,L4,1,9\nm,L4,2,8\nm,,3,17\nm,T4,1,2\nm,T4,2,3\nm,,3,5\nm,,6,22", [4, 7, 8]),
        ("m,L4,1,9\n,,2,17\n,,4,30", []),  # Merged cells.
    ],
)
def test_a_total_without_a_label_cannot_win(read, lines, barred):
    sheet = read(f"model,gpu,users,tokens/s\n{lines}\n")
    assert [row.line for row in sheet.rows if row.doubt] == barred
    assert any("a total cannot win" in warning for warning in sheet.warnings) == bool(barred)


def test_a_result_is_not_taken_for_a_total(read):
    assert not any(row.doubt for row in read("quant,tokens/s\nawq,9\n,7\n").rows)
    assert not any(row.doubt for row in read("gpu,tokens/s\nL4,9\n,7\n", hardware="T4").rows)
    named = read("gpu,tokens/s\nL4,9\nT4,8\nBoth,17\n")
    assert not named.rows[2].doubt
    assert "line 4 is the sum of all above it" in named.warnings[0]
    assert len(read("gpu,tokens/s\nL4,9\nT4,8\n合计,17\n").rows) == 2


def test_a_worksheet_is_named_in_any_case(tmp_path):
    (file := tmp_path / "book.xlsx").write_bytes(workbook(HEADER, *LINES))
    assert len(sheets.read(f"{file}#SHEET", Hints())[0].rows) == 2


def with_far_cell(place, value):
    book = openpyxl.load_workbook(io.BytesIO(workbook(HEADER, *LINES)))
    book.active[place].value, book.active[place].number_format = value, "0%"
    book.save(content := io.BytesIO())
    return content.getvalue()


def test_a_file_past_a_limit_on_size_is_refused_unread(tmp_path, read):
    with (file := tmp_path / "large.csv").open("wb") as large:
        large.truncate(1000 * sheets.MAX_BYTES)  # Sparse. Reading it would take minutes.
    with pytest.raises(BadInput, match="over the limit of 100 MB"):
        sheets.read(str(file), Hints())
    for end in "\n\r":
        with pytest.raises(BadInput, match="more than 500,000 rows"):
            read(f"tokens/s{end}" + f"1{end}" * 600_000)
    with pytest.raises(BadInput, match="limit of 20,000,000 cells"):
        read(json.dumps([{f"key {n}": 1} for n in range(5000)]))
    for wide in ("," * 20_000 + "\n1" * 1000, "\n1" + "," * 21_000_000):
        with pytest.raises(BadInput, match="limit of 20,000,000 cells"):
            read(f"gpu,tokens/s{wide}")
    with zipfile.ZipFile(content := io.BytesIO(workbook(HEADER, *LINES)), "a") as book:
        book.writestr("xl/large.xml", "")
        book.getinfo("xl/large.xml").file_size = workbooks.MAX_UNPACKED_BYTES
    with pytest.raises(BadInput, match="unpacks to more than 400 MB"):
        read(content.getvalue())


@pytest.mark.parametrize("place", ["XFD2000", "ZZ1000000", "B1000000"])
def test_a_stray_cell_far_out_is_refused_but_mere_formatting_is_not(read, place):
    with pytest.raises(BadInput, match="limit of 20,000,000 cells"):
        read(with_far_cell(place, 1))
    assert len(read(with_far_cell(place, None)).rows) == 2


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_nesting_is_limited(read, name):
    def nested(depth):
        deep = "[" * (depth - 1) + "]" * (depth - 1)
        if name == "a.yaml":
            return f"{TEXTS['guidellm.yaml']}deep: {deep}\n"
        return f'{{"tokens/s": 9, "deep": {deep}}}'

    assert len(read(nested(32), name).rows) == 1
    for depth in (33, 5000):
        with pytest.raises(BadInput, match="nested more than 32 deep"):
            read(nested(depth), name)


def test_aliases_are_limited(read):
    levels = (f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))
    with pytest.raises(BadInput, match="once aliases are expanded"):
        read("benchmarks: &a0 []\n" + "".join(levels), "a.yaml")


NAMES = st.sampled_from(["L4", "g5.xlarge", "Größe 2", "显卡", 'the "big" one', "a, b; c"])
FIGURES = st.integers(1, 10**8).map(lambda n: n / 1000)
RESULTS = st.lists(st.tuples(NAMES, st.integers(1, 999), FIGURES, FIGURES), min_size=1, max_size=5)
COLUMNS = ["Hardware", "Users", "Throughput (tokens/s)", "TTFT p95 (ms)"]


def as_results(sheet):
    return [(row.setup.hardware, row.concurrency, *row.metrics.values()) for row in sheet.rows]


@given(
    results=RESULTS,
    order=st.permutations(range(4)),
    case=st.sampled_from([str, str.upper, str.lower]),
    separator=st.sampled_from(",;\t"),
    marks=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u202f")]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    padding=st.sampled_from(["", " "]),
)
def test_any_csv_gives_back_what_was_written_or_asks_for_its_decimal_mark(
    tmp_path_factory, results, order, case, separator, marks, quoting, end, encoding, padding
):
    def cell(value):
        local = str.maketrans(dict(zip(".,", marks, strict=True)))
        return f"{f'{value:,}'.translate(local) if type(value) is float else value}{padding}"

    lines = [list(map(case, COLUMNS)), *results]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([cell(line[n]) for n in order] for line in lines)
    file = tmp_path_factory.getbasetemp() / "drawn.csv"
    file.write_bytes(text.getvalue().replace("\r\n", end).encode(encoding))
    (told,) = sheets.read(str(file), Hints(decimal_mark=marks[0]))
    assert as_results(told) == results
    try:
        outcome = as_results(sheets.read(str(file), Hints())[0])
    except BadInput as refusal:
        outcome = results if "--decimal" in str(refusal) else refusal
    assert outcome == results


@given(results=RESULTS)
def test_typed_cells_give_back_what_was_written(read, results):
    records = [dict(zip(COLUMNS, line, strict=True)) for line in results]
    assert as_results(read(json.dumps(records))) == results
    if len(results) > 3:  # A workbook is slow to write.
        assert as_results(read(workbook(COLUMNS, *results))) == results


@given(name=st.sampled_from(list(TEXTS)), data=st.data())
def test_a_damaged_file_gives_sane_figures_or_a_message_that_names_it(read, name, data):
    text = TEXTS[name]
    scraps = st.sampled_from([*'",;|\t\n\r{}[]:-.e0#@%\0\u00b2', "", "1e999", "null", "9" * 400])
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        text = text[:start] + data.draw(scraps) + text[start + data.draw(st.integers(0, 6)) :]
    try:
        rows, message = read(text, name).rows, name
    except BadInput as refusal:
        rows, message = [], str(refusal)
    assert name in message
    figures = (value for row in rows for value in row.metrics.values() if value is not None)
    assert all(0 <= value < float("inf") for value in figures)
