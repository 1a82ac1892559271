"""Reading sweep files: what is meant is understood, and what is wrong is named with its line."""

import json

import jsonschema
import pytest

from enginesweep.core.errors import BadInput
from enginesweep.formats import document, prompts_file, sweep_file
from enginesweep.formats.catalogue import hardware_of
from enginesweep.formats.schema import sweep_schema
from support import pages
from support.project import ROOT

GOOD = """\
model: org/model
spaces:
  - backend: llama-cpp
    options:
      quantization: [Q8_0, Q4_0]
      parallel: 2
  - backend: command
    serve: [server, --port, "{port}", --seqs, "{seqs}"]
    options: {seqs: [1, 2]}
workloads:
  - input_tokens: 64
    output_tokens: 16
    concurrency: [1, 4]
goal:
  objective: throughput
  limits: {ttft_p95_ms: 800}
promote:
  servers:
    - kind: file
      path: values.yaml
      set: {seqs: "{seqs}"}
"""


@pytest.fixture
def load(tmp_path):
    def load(old="", new=""):
        assert old in GOOD
        path = tmp_path / "my sweep.yaml"
        path.write_text(GOOD.replace(old, new, 1))
        return sweep_file.load(path)

    return load


def test_defaults(load):
    sweep = load().sweep
    assert (sweep.name, sweep.queues, sweep.size) == ("my-sweep", ["cpu"], 4)
    assert (sweep.promote.mode, sweep.promote.min_gain) == ("propose", 0.03)
    assert [level.requests for level in sweep.levels(sweep.workloads[0])] == [20, 20]


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("workloads:", "worklaods:", 10, "unknown key 'worklaods'. Did you mean 'workloads'?"),
        ("parallel: 2", "paralel: 2", 6, "Did you mean 'parallel'?"),
        ("parallel: 2", "slots: 2", 6, "Use one of: quantization, gguf, parallel"),
        ("    options: {seqs", "    option: {seqs", 9, "Did you mean 'options'?"),
        ("      path: values", "      paht: values", 20, "Did you mean 'path'"),
        (
            "parallel: 2",
            "parallel: 2\n      parallel: 3",
            7,
            "duplicate key 'parallel', first given on line 6",
        ),
        ("parallel: 2", "parallel: two", 6, "needs a whole number, but got 'two'"),
        ("parallel: 2", "parallel: true", 6, "needs a number, but got true"),
        ("parallel: 2", "parallel: 2.5", 6, "needs a whole number, but got 2.5"),
        ("parallel: 2", "parallel:\n        - 1\n        - 0", 8, "greater than 0, but got 0"),
        ("parallel: 2", "parallel: []", 6, "is empty. Give at least one value."),
        ("parallel: 2", "flash_attn: [on, true]", 6, "on is listed twice"),
        ("Q4_0", "Q4_KM", 5, "'Q4_KM' is not allowed. Did you mean 'Q4_K_M'?"),
        ("llama-cpp", "llama.cpp", 3, "unknown backend 'llama.cpp'. Did you mean 'llama-cpp'?"),
        ("llama-cpp", "llama-cpp\n    hardware: g5.12xlarg", 4, "Did you mean 'g5.12xlarge'?"),
        ("llama-cpp", "llama-cpp\n    baseline: {parallel: 1}", 4, "no value for quantization"),
        ("llama-cpp", "llama-cpp\n    env: {HF_TOKEN: x}", 4, "looks like a secret"),
        ('"{port}"', "{port}", 8, 'Put them in quotes: "{port}"'),
        ('"{port}"', "8000", 8, 'never uses "{port}"'),
        ('"{seqs}"]', '"{seq}"]', 8, "{seq} has no value here. Did you mean 'seqs'?"),
        ('[server, --port, "{port}", --seqs, "{seqs}"]', "server --port 1", 8, "No shell is used"),
        ("[1, 4]", "[]", 13, "is empty"),
        ("[1, 4]", "10000000000000", 13, "less than or equal to 50000"),
        ("goal:", "quality: {max_lk: 1}\ngoal:", 14, "Did you mean 'max_kl'?"),
        ("[1, 4]", "[1, 4]\n    request_rate: 2", 11, "Give exactly one of them"),
        ("input_tokens: 64", "input_tokens: [64, 128]", 11, "Add a workload for each length"),
        ("input_tokens: 64", "input_tokens: {mean: 64, sd: 3}", 11, "unknown key 'sd'"),
        ("output_tokens: 16", "output_tokens:", 12, "needs a whole number, but got nothing"),
        ("throughput", "speed", 15, "Use one of: throughput, throughput_per_device, capacity"),
        ("ttft_p95_ms", "ttft_p95", 16, "Did you mean 'ttft_p95_ms'?"),
        ("ttft_p95_ms", "output_tokens_per_s", 16, "limits are upper bounds"),
        ("800", "nan", 16, "needs a finite number"),
        ("kind: file", "kind: flie", 19, "Did you mean 'file'?"),
        ("goal:", "search: {strategy: best}\ngoal:", 14, "unknown strategy 'best'. Use one of: "),
        ("goal:", "schedule: nightly\ngoal:", 14, "is not a cron expression"),
        ("goal:", "name: ../up\ngoal:", 14, "'../up' is not allowed"),
        ("model: org/model\n", "", 1, "the key 'model' is missing"),
        ("    output_tokens", "\toutput_tokens", 12, "not valid YAML"),
        ("org/model", "!!python/object:os.system x", 1, "is not supported"),
        (GOOD, "", 1, "is empty"),
        (GOOD, "[a]", 1, "is not a sweep"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_names_file_line_and_remedy(load, tmp_path, old, new, line, words):
    with pytest.raises(BadInput) as caught:
        load(old, new)
    assert str(caught.value).startswith(f"{tmp_path / 'my sweep.yaml'}:{line}: ")
    assert words in str(caught.value)
    assert "\n" not in str(caught.value)


def test_bare_on_and_off_mean_what_was_meant(load):
    assert load("parallel: 2", "flash_attn: [on, OFF]").sweep.spaces[0].options["flash_attn"] == (
        "on",
        "off",
    )
    assert load("parallel: 2", "flash_attn: false").sweep.spaces[0].options["flash_attn"] == (
        "off",
    )
    assert load("seqs: [1, 2]", "seqs: [on, off, no]").sweep.spaces[1].options["seqs"] == (
        "on",
        "off",
        "no",
    )
    sweep = load("goal:", "quality: off\non_release: on\ngoal:").sweep
    assert (sweep.quality, sweep.on_release.revisions) == (False, True)


def test_arguments_keep_their_spelling(load):
    serve = load("[server,", "[server, 1.10, 010, off, 8, 12e45,").sweep.spaces[1].settings["serve"]
    assert serve[1:6] == ["1.10", "010", "off", "8", "12e45"]


def test_a_key_of_its_own_wins_over_a_merged_one(load):
    assert load("goal:", "goal:\n  <<: {objective: cost}").sweep == load().sweep


def test_the_queue_follows_the_hardware(load):
    for hardware, queue in [("g5.xlarge", "gpu"), ("inf2.xlarge", "trn1"), ("H100", "gpu")]:
        assert load("llama-cpp", f"llama-cpp\n    hardware: {hardware}").sweep.queues == [
            queue,
            "cpu",
        ]


def test_the_config_folder_overrides_the_catalogue_key_by_key(load, tmp_path, monkeypatch):
    (tmp_path / "hardware.yaml").write_text("g5.12xlarge: {usd_per_hour: 2.5}")
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(tmp_path))
    hardware = hardware_of(
        load("llama-cpp", "llama-cpp\n    hardware: g5.12xlarge").sweep.spaces[0]
    )
    assert (hardware.usd_per_hour, hardware.devices) == (2.5, 4)


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "include/configs/sweep.schema.json").read_text())
    assert published == sweep_schema(), "run: make schema"


def test_the_schema_accepts_the_examples_and_finds_mistakes(load, tmp_path):
    validator = jsonschema.Draft202012Validator(sweep_schema())
    validator.check_schema(validator.schema)
    for path in [load().source.path, *sweep_file.files_in(ROOT / "include/configs")]:
        data = document.read(path).data
        if not any(reader.recognises(data) for reader in sweep_file.READERS.values()):
            validator.validate(data)
    validator.validate({"from": "cache.json", "spaces": [{"publish": True}]})
    for old, new in [
        ("parallel: 2", "paralel: 2"),
        ("Q4_0", "Q9"),
        ("serve:", "srve:"),
        ("[1, 4]", "[]"),
        ("ttft_p95_ms: 800", "ttft_p95_ms: -1"),
    ]:
        (tmp_path / "bad.yaml").write_text(GOOD.replace(old, new))
        assert not validator.is_valid(document.read(tmp_path / "bad.yaml").data), new


def test_the_documented_prompts_file(tmp_path):
    (tmp_path / "mine.txt").write_text(pages.example("traffic.md", "Name three colours"))
    first, second = (entry.body for entry in prompts_file.load(tmp_path / "mine.txt"))
    assert first == {"prompt": "Name three colours."}
    assert [message["content"] for message in second["messages"]] == [
        "Be brief.",
        "Why is the sky blue?",
    ]


def test_the_documented_amendment_does_what_its_page_says(tmp_path):
    example = pages.example("sweep-file.md", "from:").replace("..", f"{ROOT}/include/configs")
    (tmp_path / "mine.yaml").write_text(example)
    sweep = sweep_file.load(tmp_path / "mine.yaml").sweep
    assert (sweep.name, sweep.model) == ("mine", "meta-llama/Llama-3.1-8B-Instruct")
    assert [space.queue for space in sweep.spaces] == ["trn1", "trn1", "trn1", "trn1-large"]
    assert sweep.spaces[sweep.baseline.space].name == "b4-s4096-tp2"
    assert (sweep.goal.describe(), sweep.schedule) == ("cost, ttft_p95_ms <= 2000", "0 4 * * 0")
