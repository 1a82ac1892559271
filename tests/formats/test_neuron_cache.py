"""Neuron cache configs, alone and behind `from:`."""

import json

import pytest

from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput
from enginesweep.formats import sweep_file
from support.neuron import entry


@pytest.fixture
def load(tmp_path):
    def load(config, outer=None):
        path = tmp_path / "cache.json"
        path.write_text(config if isinstance(config, str) else json.dumps(config, indent=1))
        if outer is not None:
            (path := tmp_path / "outer.yaml").write_text(f"from: cache.json\n{outer}")
        return sweep_file.load_all(path)

    return load


def points(file):
    return [space.point(0) for space in file.sweep.spaces]


def test_the_real_file_gives_a_sweep_for_each_model_and_a_space_for_each_entry(shared):
    path = shared / "inputs/neuron-cache-trn1-llama3.json"
    files = sweep_file.load_all(path)
    assert {f.sweep.model: [p | {"instance_type": "trn1"} for p in points(f)] for f in files} == (
        json.loads(path.read_text())
    )
    spaces = [space for file in files for space in file.sweep.spaces]
    assert (len(files), len(spaces), {space.queue for space in spaces}) == (8, 19, {"trn1"})
    assert {(s.options["tensor_parallel_size"][0], s.hardware) for s in spaces} == {
        (2, "trn1.2xlarge"),
        (8, "trn1.32xlarge"),
        (24, "inf2.48xlarge"),
        (32, "trn1.32xlarge"),
    }
    assert [warning.partition(". Any")[0] for file in files for warning in file.warnings] == [
        f"meta-llama/Llama-3.3-70B-Instruct b{batch}-s4096-tp24: tensor parallel 24 compiles for "
        "trn1 but loads only on inf2.48xlarge"
        for batch in (1, 8)
    ]


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        ("2024-02-builtin-list", 31),
        ("doc-example-2024-03", 2),
        ("doc-example-v0.4.0", 2),
        ("doc-example-v0.4.5", 2),
        ("pr537-mixed-kinds", 3),
    ],
)
def test_older_files_lose_no_entry(shared, name, entries):
    files = sweep_file.load_all(shared / f"samples/aws/cache-config/{name}.json")
    assert sum(file.sweep.size for file in files) == entries


def test_old_spellings_are_read_and_idle_keys_are_named(load):
    old = {"batch_size": 1, "sequence_length": 512, "num_cores": 2, "auto_cast_type": "fp16"}
    both = entry(4, num_cores=8, comment="x")
    (file,) = load({"org/a": [old, old | {"auto_cast_type": "bf16"}, both]})
    assert points(file) == [entry(1), entry(4)]
    assert [warning.partition(":")[0] for warning in file.warnings] == [
        "'auto_cast_type' no longer does anything for a decoder",
        "The entries of org/a on lines 3 and 9 give the same engine, so b1-s512-tp2 runs once.",
        "'comment' does nothing",
        "'num_cores' does nothing beside 'tensor_parallel_size'.",
    ]


def test_traced_models_keep_their_keys(load):
    image = {"batch_size": 1, "height": 64, "width": 64, "auto_cast_type": "bf16"}
    text = {"batch_size": 1, "sequence_length": 16, "task": "fill-mask", "auto_cast": "matmul"}
    files = load({"org/sd": [image | {"dtype": "bfloat16"}], "org/bert": [text]})
    assert [points(file) for file in files] == [[image | {"torch_dtype": "bfloat16"}], [text]]
    assert [(file.warnings, file.sweep.quality) for file in files] == [((), False)] * 2


@pytest.mark.parametrize(
    ("model", "family", "cores", "hardware"),
    [
        ("org/a", None, 1, "trn1.2xlarge"),
        ("org/a", "trn1", 4, "inf2.24xlarge"),
        ("org/a", "trn1n", 2, "trn1.2xlarge"),
        ("org/a", "trn1n", 32, "trn1n.32xlarge"),
        ("org/a", "inf2", 2, "inf2.xlarge"),
        ("meta-llama/Llama-2-13b-hf", "inf2", 2, "inf2.8xlarge"),
        ("org/a", "inf2", 12, "inf2.24xlarge"),
        ("org/a", "inf2", 32, "trn1.32xlarge"),
        ("org/a", "trn2", 4, "trn2.3xlarge"),
        ("org/a", "TRN2", 8, "trn2.48xlarge"),
    ],
)
def test_an_entry_gets_the_smallest_instance_that_loads_it(load, model, family, cores, hardware):
    (file,) = load({model: [entry(1, 512, cores, instance_type=family)]})
    assert file.sweep.spaces[0].hardware == hardware
    is_elsewhere = hardware[:4] != (family or "trn1")[:4].lower()
    assert any(f"loads only on {hardware}" in w for w in file.warnings) == is_elsewhere


def test_loads_suit_the_batch_size_and_the_shortest_sequence(load):
    (file,) = load({"org/a": [entry(1, 4096), entry(8, 2048)]})
    sweep, (workload,) = file.sweep, file.sweep.workloads
    assert (workload.input_tokens.mean, workload.output_tokens.mean) == (768, 128)
    ladders = [[lv.concurrency for lv in sweep.levels(workload, p)] for p in points(file)]
    assert ladders == [[1], [1, 8]]


def test_a_reference_has_the_name_of_its_entry(load):
    (file,) = load({"org/a": [entry(1), entry(4)]})
    second = file.sweep.spaces[1]
    assert file.sweep.label(Candidate.of(1, second, second.reference)) == "b1-s512-tp2"


def test_a_reference_is_not_an_entry_that_might_be_excluded_alone(load):
    (file,) = load({"org/a": [entry(1, 4096), entry(4, 2048), entry(8, 2048)]})
    assert [space.reference for space in file.sweep.spaces] == [{}, {}, entry(4, 2048)]


def test_a_sequence_too_short_for_the_gate_is_still_tried(load):
    (file,) = load({"org/a": [entry(1, 128)]})
    assert file.sweep.quality is False
    assert "The quality gate is off for org/a" in file.warnings[0]


ONE = json.dumps([entry()])


@pytest.mark.parametrize(
    ("config", "line", "words"),
    [
        (f'{{"o/a": {ONE},\n"o/a": {ONE}}}', 2, "duplicate key 'o/a', first given on line 1"),
        (f'{{"o/a": {ONE},\n"O/A": {ONE}}}', 2, "duplicate of 'o/a' on line 1"),
        ({"o/a;touch x": [entry()]}, 2, "passes it through a shell"),
        ({"--help/a": [entry()]}, 2, "is not a plain model id"),
        ({"o/a": []}, 2, "needs a list of entries"),
        ({"o/a": entry()}, 2, "needs a list of entries"),
        ({"o/a": [4]}, 3, "needs an entry such as"),
        ({"o/a": [entry(None)]}, 3, "the key 'batch_size' is missing"),
        ({"o/a": [entry(1, None)]}, 3, "the key 'sequence_length' is missing"),
        ({"o/a": [entry(1, "4k")]}, 5, "needs a whole number, but got '4k'"),
        ({"o/a": [entry([1, 4])]}, 4, "needs a whole number"),
        ({"o/a": [entry(1, 512, -3)]}, 6, "greater than 0, but got -3"),
        ({"o/a": [{"batch_size": 1, "num_cores": 0}]}, 5, "num_cores: should be greater than 0"),
        ({"o/a": [{"batch_size": 1, "num_core": 2}]}, 5, "Did you mean 'num_cores'?"),
        ({"o/a": [entry(instance_type="trn1.32xlarge")]}, 7, "Did you mean 'trn1'?"),
        ({"o/a": [entry(task="x $(id)")]}, 7, "is not allowed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_file_line_and_remedy(load, tmp_path, config, line, words):
    with pytest.raises(BadInput) as caught:
        load(config)
    assert str(caught.value).startswith(f"{tmp_path / 'cache.json'}:{line}: ")
    assert words in str(caught.value)


TWO = {"org/a": [entry(1), entry(4)], "org/b": [entry(1)]}


def test_keys_beside_from_amend_every_model(load):
    a, b = load(
        TWO,
        "name: ours\ngoal: {limits: {tpot_p50_ms: 40}}\nschedule: null\nspaces:\n"
        "  - {cache_repo: org/cache}\n  - {name: b4-s512-tp2, hardware: inf2.8xlarge}",
    )
    assert [file.sweep.name for file in (a, b)] == ["ours.org--a", "ours.org--b"]
    assert (b.sweep.goal.describe(), b.sweep.schedule) == ("cost, tpot_p50_ms <= 40", None)
    assert [(s.hardware, s.settings) for s in (*a.sweep.spaces, *b.sweep.spaces)] == [
        (hardware, {"cache_repo": "org/cache"})
        for hardware in ("trn1.2xlarge", "inf2.8xlarge", "trn1.2xlarge")
    ]


def test_entries_can_be_sent_to_aws_batch(load):
    _, file = load(TWO, "spaces:\n  - batch: {job_queue: q, job_definition: d}")
    assert file.sweep.queues[0].startswith("batch-q-")


def test_from_chooses_a_model_and_adds_a_rival_and_a_baseline(load):
    (file,) = load(
        TWO,
        "model: org/a@abc\nspaces:\n  - baseline: {batch_size: 4}\n"
        '  - {backend: command, hardware: g5.xlarge, serve: [vllm, "{port}"]}',
    )
    sweep = file.sweep
    assert (sweep.name, sweep.model, sweep.queues) == ("outer", "org/a@abc", ["trn1", "gpu"])
    assert (sweep.baseline.space, sweep.baseline.options) == (1, entry(4))


@pytest.mark.parametrize(
    ("outer", "line", "words"),
    [
        ("model: org/c", 2, "'org/c' is not among the file's models"),
        ("gaol: {}", 2, "Did you mean 'goal'?"),
        ("goal:\n  objective: speed", 3, "'speed' is not allowed"),
        ("name: ../up", 2, "'../up' is not allowed"),
        ("spaces:\n  - name: b4-s512-tp3", 3, "Did you mean 'b4-s512-tp2'?"),
        ("spaces:\n  - publish: true\n    cache_rpo: x", 4, "Did you mean 'cache_repo'?"),
        ("spaces:\n  - options:\n      batch_size: [1, 0]", 4, "greater than 0"),
        ("spaces:\n  - {}\n  - backend: nueron", 4, "Did you mean 'neuron'?"),
        ("spaces:\n  - 4", 3, "needs a mapping"),
        ("spaces: {publish: true}", 2, "needs a list"),
        ("workloads:\n  - input_tokens: 8", 3, "the key 'output_tokens' is missing"),
        ("promote:\n  servers: [{kind: file}]", 3, "Choose one with 'model'"),
    ],
)
def test_a_mistake_beside_from_is_blamed_on_that_file(load, tmp_path, outer, line, words):
    with pytest.raises(BadInput) as caught:
        load(TWO, outer)
    assert str(caught.value).startswith(f"{tmp_path / 'outer.yaml'}:{line}: ")
    assert words in str(caught.value)


def test_a_mistake_behind_from_is_blamed_on_the_loaded_file(load):
    with pytest.raises(BadInput, match=r"cache\.json:4: org/a\[0\]\.batch_size: should be greater"):
        load({"org/a": [entry(0)]}, "goal: {objective: latency}")
    with pytest.raises(BadInput, match=r"outer\.yaml:1: from: .* is neither a TensorRT Cloud"):
        load({"model": "org/a"}, "")
