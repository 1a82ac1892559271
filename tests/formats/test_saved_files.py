"""Files as people save and type them: the clean file's result, or a message with the cause."""

import codecs
import copy
import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput
from enginesweep.core.prompt import LoggedRequest, RequestLog
from enginesweep.formats import catalogue, document, notifiers_file, prompts_file, sweep_file
from enginesweep.host import input_limits
from enginesweep.store import prompts as stored_prompts
from support.pages import ROOT

SWEEP = """\
model: org/model
spaces:
  - backend: llama-cpp
    hardware: g5.xlarge
    options:
      quantization: [Q8_0, Q4_0]
      parallel: [4, 16]
    baseline: {quantization: Q8_0, parallel: 4}
  - backend: command
    serve: [server, "{port}", "{tag}"]
    options: {tag: [a, b]}
workloads:
  - input_tokens: {mean: 512, stdev: 10}
    output_tokens: 16
    concurrency: [1, 4]
goal:
  limits: {ttft_p95_ms: 800}
quality:
  max_kl: 0.05
  prompts:
    - 空はなぜ青い 👩‍🔧
    - {prompt: Какой это статус, contains: "404"}
promote:
  servers:
    - {kind: file, path: values.yaml, set: {tag: "{tag}"}}
schedule: "0 2 * * *"
"""
SAMPLES = {
    "sweep": SWEEP,
    "cloud": (ROOT / "include/configs/sweeps/tensorrt-cloud.json").read_text(),
    "cache": (ROOT / "include/configs/neuron-cache/trn1-llama.json").read_text(),
    "hardware": "H100: {usd_per_hour: 2.5}\nrack: {accelerator: H100, devices: 8}\n",
}
DATA = {kind: yaml.safe_load(text) for kind, text in SAMPLES.items()}

each_kind = pytest.mark.parametrize("kind", SAMPLES)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """With the kind's own reader. What it reads must also be fit to be stored in a plan."""

    def read(kind, content, suffix=".yaml"):
        content = content.encode() if isinstance(content, str) else content
        if kind == "hardware":
            (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
            (folder / "hardware.yaml").write_bytes(content)
            monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(folder))
            return catalogue.entries()
        (path := tmp_path / f"{kind}{suffix}").write_bytes(content)
        sweeps = [file.sweep for file in sweep_file.load_all(path)]
        assert [Sweep.model_validate_json(sweep.model_dump_json()) for sweep in sweeps] == sweeps
        return sweeps

    return read


@st.composite
def saved(draw, text):
    """As some editor would save it."""
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r", "  \n", "\n\n"]))
    mark, encoding = draw(
        st.sampled_from(
            [
                (b"", "utf-8"),
                (codecs.BOM_UTF8, "utf-8"),
                (codecs.BOM_UTF16_LE, "utf-16-le"),
                (codecs.BOM_UTF16_BE, "utf-16-be"),
            ]
        )
    )
    text = text.rstrip("\n") + draw(st.sampled_from(["", "\n"]))
    return mark + text.replace("\n", line_end).encode(encoding)


def with_quoted_numbers(data):
    if isinstance(data, dict):
        return {key: with_quoted_numbers(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(with_quoted_numbers, data))
    return str(data) if type(data) in (int, float) else data


@st.composite
def written(draw, data):
    """The suffix and the bytes, in any style of JSON or YAML."""
    data = with_quoted_numbers(data) if draw(st.booleans()) else data
    is_ascii = draw(st.booleans())
    if (suffix := draw(st.sampled_from([".yaml", ".YML", ".json", ".JSON"]))).lower() == ".json":
        indent = draw(st.sampled_from([None, 2, "\t"]))
        text = json.dumps(data, indent=indent, ensure_ascii=is_ascii, separators=(",", ":"))
    else:
        flow, indent = draw(st.sampled_from([False, None, True])), draw(st.integers(2, 6))
        style = {"default_flow_style": flow, "indent": indent, "allow_unicode": not is_ascii}
        text = yaml.safe_dump(data, sort_keys=False, width=10_000, **style)
    return suffix, draw(saved(text))


@pytest.mark.slow
@each_kind
def test_however_it_is_written_and_saved_it_reads_the_same(read, kind):
    clean = read(kind, SAMPLES[kind])

    @given(written(DATA[kind]))
    def check(file):
        assert read(kind, file[1], file[0]) == clean

    check()


def require_result_or_place(read, kind, content, suffix):
    try:
        read(kind, content, suffix)
    except BadInput as error:
        message = str(error)
    else:
        return
    assert re.match(rf"\S+/{kind}\.\w+:\d+: \S", message), message


def places_in(data):
    for key in data if isinstance(data, dict) else range(len(data)) if type(data) is list else ():
        yield (key,)
        yield from ((key, *below) for below in places_in(data[key]))


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**17), 10**17)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda values: (
        st.lists(values, max_size=3)
        | st.dictionaries(st.text("abc_é語", min_size=1, max_size=3), values, max_size=3)
    ),
    max_leaves=5,
)


@pytest.mark.slow
@each_kind
@given(data=st.data(), value=json_values, is_removed=st.booleans())
def test_any_value_anywhere_is_read_or_refused_with_its_line(read, kind, data, value, is_removed):
    changed = holder = copy.deepcopy(DATA[kind])
    *above, key = data.draw(st.sampled_from(list(places_in(changed))))
    for part in above:
        holder = holder[part]
    holder[key] = value
    if is_removed:
        del holder[key]
    require_result_or_place(read, kind, json.dumps(changed, indent=1), ".json")


@pytest.mark.slow
@each_kind
@given(
    share=st.floats(0, 1),
    removed=st.integers(0, 3),
    typed=st.text(" \t\n\\\"'{}[],:#&*!|>%@-0.xU\0\x85\xa0\u201c\u2028\ufeff語", max_size=3),
)
def test_any_slip_of_the_hand_is_read_or_refused_with_its_line(read, kind, share, removed, typed):
    text = SAMPLES[kind]
    at, suffix = int(share * len(text)), ".json" if text.startswith("{") else ".yaml"
    require_result_or_place(read, kind, text[:at] + typed + text[at + removed :], suffix)


@pytest.mark.slow
@given(value=json_values, is_ascii=st.booleans())
def test_json_is_read_as_a_json_parser_reads_it(tmp_path, value, is_ascii):
    (path := tmp_path / "a.json").write_text(json.dumps([value], ensure_ascii=is_ascii), "utf-8")
    assert json.dumps(document.read(path).data) == json.dumps([value])


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("sweep", "org/model", '" org/model "'),
        ("sweep", "org/model", "org/model\xa0"),
        ("sweep", "Q4_0", "' q4_0'"),
        ("sweep", "goal:", "'goal ' :"),
        ("sweep", "  max_kl: 0.05", "  <<: {<<: {<<: {<<: {max_kl: 0.05}}}}"),
        ("cloud", '"Qwen/Qwen2.5-7B-Instruct"', '"Qwen/Qwen2.5-7B-Instruct "'),
        ("cloud", "true", "True"),
        ("cloud", "4096,", "4096.0,"),
        ("cache", '"trn1"}', '" TRN1",}'),
    ],
)
def test_a_harmless_difference_changes_nothing(read, kind, old, new):
    assert old in SAMPLES[kind]
    assert read(kind, SAMPLES[kind].replace(old, new, 1)) == read(kind, SAMPLES[kind])


def test_a_quoted_concurrency_of_a_cloud_sweep_is_a_number(read):
    [sweep] = read("cloud", SAMPLES["cloud"].replace('y": "max_batch_size"', 'y": "8"'))
    assert sweep.workloads[0].concurrency == (8,)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("sweep", '"404"', "\u201c404\u201d", ":22: .* has U.201C .left double quotation mark"),
        ("sweep", '"{port}"', "\u201c{port}\u201d", ":10: .* Line 10 has U.201C"),
        ("sweep", "model: ", "model:\xa0", ":2: .* Line 1 has U.00A0 .no-break space"),
        ("sweep", "  limits", "\xa0\xa0limits", ":17: .* is indented with U.00A0"),
        ("sweep", "{tag: [a, b]}", "{tag:\xa0a}", ":11: .* has U.00A0"),
        ("sweep", "[a, b]", "[a\uff0cb]", ":11: .* has U.FF0C .fullwidth comma"),
        ("sweep", "org/model", "org/model\u200b", ":1: .* has U.200B .zero width space"),
        ("sweep", "  limits", "\tlimits", ":17: .* Line 17 is indented with a tab"),
        ("sweep", "model:", "```yaml\nmodel:", ":1: .* Line 1 is the fence of a Markdown block"),
        ("sweep", "goal:", "g\u043eal:", ":16: .* Did you mean 'goal'. It has U.043E .cyrillic"),
        ("sweep", "goal:", "Goal:", ":16: .* Did you mean 'goal'"),
        ("sweep", "model:", "From:", ":1: .* Did you mean 'from'"),
        ("sweep", "command", "\uff43\uff4f\uff4d\uff4d\uff41\uff4e\uff44", ":9: .* mean 'command'"),
        ("sweep", "[1, 4]", "[512, 1,024]", ":15: .* the comma in 1,024"),
        ("sweep", "800", "2,000", ":17: .* the comma in 2,000"),
        ("sweep", "0.05", "0,05", ":19: .* needs a number, but got '0,05'"),
        ("sweep", "prompt: Какой это статус, ", "", ":22: quality.prompts.1.: the key 'prompt'"),
        ("sweep", "mean: 512", "mean: 2.000", ":13: .* may mean 2 or 2000"),
        ("sweep", "[a, b]", "[3.9, 3.10]", ':11: .* a number or a version. Write 3.1, or "3.10"'),
        ("sweep", "[a, b]}", '["3.10"]}\n    priority: [{tag: 3.10}]', ":12: .* or a version"),
        ("sweep", 'tag: "{tag}"', "tag: 1.20", ":25: .* 1.20 may be a number or a version"),
        ("sweep", "空はなぜ青い", "Answer this: why", ":21: .* put the text in quotes"),
        ("sweep", "values.yaml", '"C:\\Users\\me"', ":25: not valid YAML: .*escape"),
        ("sweep", "org/model", '"\\ud83d"', ":1: .* half of an escaped character"),
        ("sweep", "org/model", '"\\U99999999"', ":1: not valid YAML"),
        ("sweep", "goal:", "goal:\0", ":16: this is not UTF-8 text"),
        ("cloud", "sweep_config", "Sweep_Config", ":2: .* Did you mean 'sweep_config'"),
        ("cloud", '"random"', '"Random"', ":10: .* Did you mean 'random'"),
        ("cloud", "64, 128", "64 128", ":15: .* is not JSON: it has a space. Add a comma"),
        ("cloud", '    "hardware', '// ours\n"hardware', ":10: .* Line 9 is a comment"),
        ("cloud", "{", "// ours\n{", ":3: .* Line 1 is a comment"),
        ("cache", "batch_size", "Batch_Size", ":3: .* Did you mean 'batch_size'"),
        ("cache", "4096", '"4,096"', ":3: .* needs a whole number, but got '4,096'"),
        ("hardware", "H100: {", "h100: {", ":1: .* Did you mean 'H100'"),
        ("hardware", "2.5", "$2.50", ":1: .* needs a number"),
    ],
    ids=lambda value: ascii(value)[1:-1][:20],
)
def test_a_slip_is_named(read, kind, old, new, message):
    assert old in SAMPLES[kind]
    with pytest.raises(BadInput, match=message):
        read(kind, SAMPLES[kind].replace(old, new, 1), ".yaml" if kind == "sweep" else ".json")


@pytest.mark.parametrize(
    "entry", ["token: \u201chf_x1\u201d", "token:\xa0hf_x1", "token: hf_x1 //"]
)
def test_a_slip_beside_a_token_does_not_show_it(read, entry):
    with pytest.raises(BadInput, match=r":6: .*source\.token: ") as caught:
        read("cloud", SAMPLES["cloud"].replace('"id"', f'{entry}, "id"'), ".json")
    assert "hf_x1" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_another_encoding_is_named(read, encoding):
    with pytest.raises(BadInput, match=r":1: this is not UTF-8 text.* Save it as UTF-8"):
        read("cache", f"# café\n{SAMPLES['cache']}".encode(encoding))


@pytest.mark.parametrize("text", ["Pourquoi\xa0?", "\u201cHi\u201d means what", "好\uff0c为什么"])
def test_typography_within_a_sentence_is_kept(read, text):
    [sweep] = read("sweep", SWEEP.replace("空はなぜ青い 👩‍🔧", text))
    assert sweep.quality.prompts[0].prompt == text


@pytest.mark.parametrize(
    ("kind", "old", "new", "warning"),
    [
        ("sweep", "[a, b]", "[0.85, 0.90]", ":11: .* 0.90 is passed on as the number 0.9. Write"),
        ("sweep", 'tag: "{tag}"', "tag: ", ":25: .*set.tag: has no value, so null is passed on"),
        ("sweep", "[a, b]", '[3.9, 3.0, "3.10"]', None),
        ("cloud", "requests_config", "Requests_Config", ":32: .* mean 'requests_config'"),
    ],
)
def test_what_may_be_meant_otherwise_gets_a_warning(tmp_path, kind, old, new, warning):
    (path := tmp_path / "a.yaml").write_text(SAMPLES[kind].replace(old, new), "utf-8")
    found = [bool(re.search(warning, text)) for text in sweep_file.load(path).warnings]
    assert found == ([True] if warning else [])


def test_a_file_named_in_another_script_needs_a_name(tmp_path):
    for kind, message in [("sweep", "the key 'name' is missing"), ("cloud", "Rename the file")]:
        (path := tmp_path / "模型.yaml").write_text(SAMPLES[kind], "utf-8")
        with pytest.raises(BadInput, match=message):
            sweep_file.load(path)


def test_a_reference_that_is_no_file_is_explained(tmp_path):
    with pytest.raises(BadInput, match=r"no such file\. Did you mean 'quickstart'"):
        sweep_file.locate("quikstart")
    with pytest.raises(BadInput, match=r"is a folder\. .* quickstart"):
        sweep_file.locate(str(tmp_path))


def test_the_config_folders_own_files_are_found_by_any_spelling(tmp_path, monkeypatch):
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(tmp_path))
    (tmp_path / "Hardware.YML").write_text(SAMPLES["hardware"])
    (tmp_path / "notifiers.yml").write_text("- use: a.B")
    assert catalogue.entries()["rack"].devices == 8
    assert [notifier.use for notifier in notifiers_file.load(tmp_path)] == ["a.B"]
    (tmp_path / "hardware.yaml").write_text("")
    with pytest.raises(BadInput, match="Merge the two"):
        catalogue.entries()


def test_copies_in_hidden_folders_are_no_sweeps(tmp_path):
    """Jupyter keeps such copies, and a Kubernetes ConfigMap is mounted through them."""
    sweeps = tmp_path / ".configs/sweeps"
    for name in (
        "a.yaml",
        "team.yaml/b.YML",
        ".ipynb_checkpoints/a.yaml",
        "..2026/a.yaml",
        "._a.yml",
    ):
        (sweeps / name).parent.mkdir(parents=True, exist_ok=True)
        (sweeps / name).touch()
    assert sweep_file.files_in(sweeps.parent) == [sweeps / "a.yaml", sweeps / "team.yaml/b.YML"]


def aliases(levels, template):
    rows = (f"a{n + 1}: &a{n + 1} {template.replace('*', f'*a{n}')}" for n in range(levels))
    return "\n".join(["a0: &a0 {x: 1}", *rows])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (aliases(20, f"[{', '.join('*' * 10)}]"), ":6: has over 200,000 values"),
        (aliases(9, f"{{<<: [{', '.join('*' * 100)}]}}"), ":4: has over 200,000 values"),
        (aliases(40, "[*]"), ":32: is nested more than 32 deep"),
        ("[" * 100_000, ":1: is nested more than 32 deep"),
        ('["\\ud83d\\ude00",\n' + "[" * 40, ":2: is nested more than 32 deep"),
        ("a: &a [*a]", ":1: the alias .a contains itself"),
        ("#" * (1 << 20) + "\n", ": is over the limit of 1 MiB"),
    ],
    ids=["aliases", "merges", "chain", "brackets", "json", "cycle", "size"],
)
def test_a_file_past_a_limit_is_refused(read, content, message):
    """Expanded, the first two would fill any memory."""
    with pytest.raises(BadInput, match=message):
        read("sweep", content)


def test_the_limits_are_exact():
    def values(count):
        """The outer list, 199 lists of a thousand values each, and single ones."""
        return f"[&a [{'1,' * 999}], {'*a,' * 198} {'1,' * (count - 199_001)}]"

    for within, past in [(values(200_000), values(200_001)), ("- " * 32, "- " * 33)]:
        input_limits.require_bounded(within)
        with pytest.raises(BadInput, match=r"^line 1: "):
            input_limits.require_bounded(past)


@pytest.mark.parametrize(
    ("kind", "place", "most", "entry"),
    [
        ("sweep", "spaces", 256, lambda _: DATA["sweep"]["spaces"][1]),
        ("sweep", "spaces.1.options", 128, lambda n: (f"o{n}" if n > 1 else "tag", 1)),
        ("sweep", "spaces.1.options.tag", 2000, int),
        ("sweep", "workloads", 32, lambda _: DATA["sweep"]["workloads"][0]),
        ("sweep", "workloads.0.concurrency", 64, int),
        ("cloud", "sweep_config.trtllm_build.max_batch_size", 2000, int),
        ("cloud", "sweep_config.trtllm_build.multidevice", 64, lambda n: {"tp_size": n}),
        ("cloud", "sweep_config.benchmark.perf_configs", 32, lambda _: {}),
        ("cache", "org/model", 256, lambda n: {"batch_size": n}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_list_may_be_as_long_as_its_limit_and_no_longer(read, kind, place, most, entry):
    def with_entries(count):
        changed = holder = copy.deepcopy(DATA[kind])
        *above, key = (int(part) if part.isdigit() else part for part in place.split("."))
        for part in above:
            holder = holder[part]
        entries = [entry(n + 1) for n in range(count)]
        holder[key] = dict(entries) if key == "options" else entries
        return json.dumps(changed)

    assert read(kind, with_entries(most))
    with pytest.raises(BadInput, match=f"{place.split('.')[-1]}: .* limit of {most:,} entries"):
        read(kind, with_entries(most + 1))


def test_a_huge_or_endless_file_is_not_read(tmp_path):
    with (path := tmp_path / "prompts.txt").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(BadInput, match="over the limit of 256 MiB"):
        prompts_file.load(path)
    with pytest.raises(BadInput, match="over the limit of 1 MiB"):
        document.read(Path("/dev/zero"))


def chat(*messages):
    return {"messages": [{"role": role, "content": said} for role, said in messages]}


def prompts_in(path):
    bodies = (entry.body for entry in prompts_file.load(path))
    return [body.get("prompt", body) for body in bodies]


sentences = st.text(min_size=1, max_size=12).filter(str.strip)
chats = st.lists(st.tuples(st.sampled_from(["system", "user"]), sentences), min_size=1, max_size=2)


@pytest.mark.slow
@given(
    prompts=st.lists(sentences, min_size=1, max_size=3)
    | st.lists(chats.map(lambda messages: chat(*messages)), min_size=1, max_size=3),
    data=st.data(),
)
def test_any_prompts_survive_their_copy_and_any_editor(tmp_path, prompts, data):
    bodies = ({"prompt": one} if isinstance(one, str) else one for one in prompts)
    copied = stored_prompts.dump(RequestLog(list(map(LoggedRequest, bodies)))).decode()
    (path := tmp_path / "a.jsonl").write_bytes(data.draw(saved(copied)))
    assert prompts_in(path) == prompts


@pytest.mark.slow
@given(content=st.binary() | json_values.map(lambda value: json.dumps(value).encode()))
def test_any_prompts_file_is_read_or_refused(tmp_path, content):
    for path in (tmp_path / "a.txt", tmp_path / "a.json"):
        path.write_bytes(content)
        with suppress(BadInput):
            prompts = prompts_in(path)
            assert prompts
            assert all(prompt.strip() for prompt in prompts)


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        ("a.txt", "\ufeffone\r\n\r\n two\r\n\ufeff空", ["one", "two", "空"]),
        ("a.csv", 'id,Prompt\n1,"one,\ntoo"\n2,NA', ["one,\ntoo", "NA"]),
        ("a.txt", "one\rtwo\u2028too", ["one", "two\u2028too"]),
        ("a.txt", '[INST] one\n{"a": 1} means', ["[INST] one", '{"a": 1} means']),
        ("a.jsonl.txt", '{"prompt": "one"}\n{"prompt": "two"}', ["one", "two"]),
        ("a.JSONL", '{"prompt": "o\\nne"}\n"two"\n{"text": "3"}', ["o\nne", "two", "3"]),
        ("a.json", '[\n"one",\n{"prompt": "two"}]', ["one", "two"]),
        ("a.json", '{\n "prompt": "one"\n}', ["one"]),
        (
            "a.jsonl",
            '"one"\n{"messages": [{"role": " System", "content": "two"}]}',
            ["one", chat(("system", "two"))],
        ),
    ],
)
def test_prompts_files(tmp_path, name, content, prompts):
    (tmp_path / name).write_bytes(content.encode())
    assert prompts_in(tmp_path / name) == prompts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "", ":1: has no prompts"),
        ("a.jsonl", '"a"\n{"promt": "b"}', ":2: has no prompt, only the keys .'promt'"),
        ("a.jsonl", '"a"\n\n{', ":3: not valid JSON"),
        ("a.jsonl", '"a\\ud83d"', ":1: has half of an escaped character"),
        ("a.jsonl", '{"messages": [{"role": "user.", "content": "a"}]}', ":1: .* is no message"),
        ("a.json", '{\n "prompts": ["a"]\n}', "has no prompt, only the keys .'prompts'"),
        ("a.json", "[" * 100_000, ":1: is nested too deep"),
        ("a.csv", 'question\n"a, b"', ":2: has no prompt, only the keys .'question'.*'columns'"),
        ("a.xlsx", "", "cannot be .xlsx. Save the prompts as .txt"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_prompts_file_is_named_with_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(BadInput, match=message):
        prompts_file.load(tmp_path / name)
