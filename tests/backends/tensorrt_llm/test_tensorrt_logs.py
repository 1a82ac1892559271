"""The parsers, on what TensorRT-LLM's programs have really printed."""

import json
import sys

import pytest

from enginesweep.backends.tensorrt_llm import checks, effective, engine, logs
from enginesweep.core.errors import TrialFailure
from enginesweep.host.processes import children


@pytest.fixture
def sample(shared):
    return lambda name: (shared / "samples/nvidia" / name).read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gptManagerBenchmark-nonstreaming-0.12.txt", {"output_tokens_per_s": 57.16}),
        (
            "gptManagerBenchmark-nonstreaming-0.20.txt",
            {"output_tokens_per_s": 15672.87, "e2e_mean_ms": 34195.29, "e2e_p99_ms": 66332.86},
        ),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_benchmark_figures(sample, name, expected, line_end):
    found = logs.metrics(logs.figures(sample(name).replace("\n", line_end)))
    assert found.items() >= expected.items()
    assert "ttft_p50_ms" not in found


def test_a_name_may_have_a_space_and_a_figure_may_be_missing(sample):
    printed = logs.figures(sample("gptManagerBenchmark-nonstreaming-0.20.txt"))
    assert (printed["avg_acceptance_rate(tokens/decoding steps)"], printed["num_samples"]) == (
        1,
        2500,
    )
    empty = (
        "[BENCHMARK] token_throughput(token/sec) -nan\n[BENCHMARK] p50_sequence_latency(ms) 0.00"
    )
    assert logs.metrics(logs.figures(empty)) == {"e2e_p50_ms": None}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("trtllm-build-0.20.0.log", (11, 6978.95, 385, 310.98, 480.1)),
        ("trtllm-build-tail-2025-05.log", (6, 4851.33, 150, 149.86, 40.94)),
    ],
)
def test_build_facts(sample, name, expected):
    assert tuple(logs.build_facts(sample(name)).values()) == expected


def test_an_engines_config(sample):
    found = engine.settings_in(json.loads(sample("engine-config-0.17.0.post1.json")))
    assert effective.BUILD.keys() - found.keys() == {"gather_all_token_logits"}
    assert {name: value for name, value in found.items() if value != effective.BUILD.get(name)} == {
        "max_batch_size": 16,
        "max_num_tokens": 32768,
        "max_seq_len": 32768,
        "opt_num_tokens": 16,
        "paged_state": False,
        "nccl_plugin": "disable",
        "gemm_plugin": "bfloat16",
        "dtype": "bfloat16",
        "qformat": "full_prec",
        "tp_size": 1,
        "pp_size": 1,
        "cp_size": 1,
        "trtllm_version": "0.17.0.post1",
    }


def test_completions_and_rouge(sample):
    assert logs.completions(sample("run-py.txt")) == {
        0: " chef before moving to London in the early"
    }
    both, alone = sample("summarize-engine-and-hf.log"), sample("summarize-engine-only.log")
    assert logs.rouge1(both, "TensorRT-LLM") == pytest.approx(17.8576, abs=1e-4)
    assert logs.rouge1(both, "HF") == pytest.approx(18.5426, abs=1e-4)
    assert logs.rouge1(alone, "TensorRT-LLM") == pytest.approx(26.8425, abs=1e-4)
    assert logs.rouge1(alone, "HF") is None


@pytest.mark.parametrize(
    "name", ["build-fatal", "build-scratch", "build-tactic-skipped", "runtime"]
)
def test_out_of_memory_counts_only_after_a_failure(sample, name):
    def end_with(status):
        words = [
            sys.executable,
            "-S",
            "-c",
            f"print({sample(f'oom-{name}.log')!r}); raise SystemExit({status})",
        ]
        return children.run(children.Command(words, symptoms=logs.SYMPTOMS), 60)

    assert end_with(0)
    with pytest.raises(TrialFailure) as raised:
        end_with(1)
    assert raised.value.kind == "out_of_memory"


@pytest.mark.parametrize(
    "text",
    [
        " chef before moving to London in the early",
        " he had had a very, very long day. He had had a very, very long day. He had",
        " On day 8 the harbour took in 31 crates of tea. On day 9 the harbour took in 68 crates",
        " 海はとても穏やかで、正午に船が入ってきた。",
        " mix the flour.\n\n-------------------- \nThen knead.",
    ],
)
def test_a_plain_continuation_is_no_flaw(text):
    assert checks.flaw(text) is None


def test_a_loop_of_several_words_or_of_one_piece_is_a_flaw():
    assert checks.flaw(" It was" + " of the sea" * 12 + " of the") == "a loop"
    assert checks.flaw("ab" * 40) == "a loop"
