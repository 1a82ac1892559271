"""benchmarks/load_generator.py runs, and each of its checks can pass and fail. Nothing is timed.

AIPerf is too large to install here, so a client that reports what it is told takes its place.
"""

import dataclasses
import importlib

import pytest

from support.project import ROOT


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("load_generator")


def test_our_client_is_set_against_the_servers_own_notes(benchmark, model_folder, monkeypatch):
    shape = benchmark.Shape(streams=2, requests=4, input_tokens=16, output_tokens=3)
    with benchmark.scripted(ttft_ms=30, tpot_ms=10) as server:
        report = benchmark.clients.ours(server.address, model_folder, shape)
        noted = benchmark.records(server.address)
    assert len(noted) == 1 + 2 + 4  # The probe, the warm-up and the measurement.
    assert all(first - arrived >= 0.03 for arrived, first, _, _ in noted)
    assert set(benchmark.NAMES) <= set(report.metrics)
    assert 0 < report.cpu_between_s(0, noted[0][0]) <= report.cpu_s

    # Two requests at once, each with its first token after 0.2 s and ten more in the next 0.3 s.
    monkeypatch.setattr(benchmark, "records", lambda _: [[1, 1.2, 1.5, 11]] * 2)
    monkeypatch.setattr(benchmark, "TTFT_MS", 200)
    monkeypatch.setattr(benchmark, "TPOT_MS", 30)
    shape = dataclasses.replace(shape, output_tokens=11)
    exact = {"output_tokens_per_s": 44, "ttft_mean_ms": 200, "tpot_mean_ms": 30}
    for wrong, met in [
        ({"ttft_mean_ms": 203.9, "tpot_mean_ms": 31.9, "output_tokens_per_s": 43.2}, True),
        ({"ttft_mean_ms": 204.1}, False),
        ({"tpot_mean_ms": 27.9}, False),
        ({"output_tokens_per_s": 45}, False),
        ({"client_limited": True}, False),
    ]:
        told = dataclasses.replace(report, metrics=exact | {"client_limited": False} | wrong)
        assert benchmark.accuracy("", None, lambda *_, told=told: told, [shape]).met == met

    # One user starts 25 ms late. The server's notes bear out the low figure; the script does not.
    late = [[1, 1.2, 1.5, 11], [1.025, 1.225, 1.525, 11]]
    monkeypatch.setattr(benchmark, "records", lambda _: late)
    told = dataclasses.replace(report, metrics=benchmark.truth(late) | {"client_limited": False})
    assert not benchmark.accuracy("", None, lambda *_: told, [shape]).met


def test_latencies_are_set_against_llama_servers_log_of_the_measured_requests(benchmark):
    def entry(prompt_ms, eval_ms):
        return (
            f"prompt eval time = {prompt_ms:10.2f} ms /    32 tokens\n"
            f"       eval time = {eval_ms:10.2f} ms /    11 tokens\n"
        )

    report = benchmark.Report({"ttft_mean_ms": 110, "tpot_mean_ms": 19}, [])
    client = benchmark.beside_log(lambda *_: report, lambda: entry(999, 999) + 2 * entry(100, 200))
    alone, together = (client("", None, benchmark.Shape(n, 2, 32, 11)).metrics for n in (1, 2))
    assert (alone["ttft_share"], alone["tpot_share"], together["tpot_share"]) == (110, 95, 95)
    assert "ttft_share" not in together
    with pytest.raises(SystemExit, match="read prompts of"):
        client("", None, benchmark.Shape(1, 2, 40, 11))


@pytest.mark.parametrize(
    ("ours", "theirs", "met"),
    [
        ([104, 104], [100, 100], True),
        ([94, 94], [100, 100], False),
        ([89, 99], [95, 105], True),
        ([87, 97], [95, 105], False),  # Within the range, but not the deviation.
        ([60, 120], [100, 100], False),  # Our own noise is no excuse.
    ],
)
def test_agreement_allows_five_percent_or_the_noise(benchmark, ours, theirs, met):
    def client(values):
        return lambda *_: benchmark.clients.Report(dict.fromkeys(benchmark.NAMES, values.pop()), [])

    table = benchmark.agreement(
        "", None, [client(ours), client(theirs)], benchmark.AGREEMENT[:1], 2
    )
    assert table.met == met
    assert ("missed" not in str(table)) == met


@pytest.mark.parametrize(("streaming_s", "met"), [(2.1, True), (1.9, False)])
def test_a_rivals_slow_start_does_not_win_the_cost_check(benchmark, monkeypatch, streaming_s, met):
    def client(start_s, streaming_s):
        return lambda *_: benchmark.clients.Report(
            {}, [(0, 0), (50, start_s), (60, start_s + streaming_s)]
        )

    monkeypatch.setattr(benchmark, "records", lambda _: [[50, 51, 60, 1000]])
    assert (
        benchmark.cost("", None, [client(1, 1), client(30, streaming_s)], benchmark.COST).met == met
    )
