"""benchmarks/ruler.py still runs, and each of its checks can pass and fail. Nothing is timed.

AIPerf is too large to install here, so a client that reports what it is told takes its place.
"""

import dataclasses
import importlib

import pytest

from support import ROOT


@pytest.fixture
def ruler(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("ruler")


def test_our_client_is_set_against_the_servers_own_notes(ruler, model_folder, monkeypatch):
    shape = ruler.Shape(streams=2, requests=4, input_tokens=16, output_tokens=3)
    with ruler.scripted(ttft_ms=30, tpot_ms=10) as server:
        report = ruler.clients.ours(server.address, model_folder, shape)
        noted = ruler.records(server.address)
    assert len(noted) == 1 + 2 + 4  # The probe, the warm-up and the measurement.
    assert all(first - arrived >= 0.03 for arrived, first, _, _ in noted)
    assert set(ruler.NAMES) <= set(report.metrics)
    assert 0 < report.cpu_between_s(0, noted[0][0]) <= report.cpu_s

    # Two requests at once, each with its first token after 0.2 s and ten more in the next 0.3 s.
    monkeypatch.setattr(ruler, "records", lambda _: [[1, 1.2, 1.5, 11]] * 2)
    exact = {"output_tokens_per_s": 44, "ttft_mean_ms": 200, "tpot_mean_ms": 30}
    for wrong, met in [
        ({"ttft_mean_ms": 203.9, "tpot_mean_ms": 31.9, "output_tokens_per_s": 43.2}, True),
        ({"ttft_mean_ms": 204.1}, False),
        ({"tpot_mean_ms": 27.9}, False),
        ({"output_tokens_per_s": 45}, False),
        ({"client_limited": True}, False),
    ]:
        told = dataclasses.replace(report, metrics=exact | {"client_limited": False} | wrong)
        assert ruler.accuracy("", None, lambda *_, told=told: told, [shape]).met == met


@pytest.mark.parametrize(
    ("ours", "theirs", "met"),
    [([104, 104], [100, 100], True), ([94, 94], [100, 100], False), ([89, 99], [95, 105], True)],
)
def test_agreement_allows_five_percent_or_the_noise(ruler, ours, theirs, met):
    def client(values):
        return lambda *_: ruler.clients.Report(dict.fromkeys(ruler.NAMES, values.pop()), [])

    table = ruler.agreement("", None, [client(ours), client(theirs)], ruler.AGREEMENT[:1], 2)
    assert table.met == met
    assert ("missed" not in str(table)) == met


@pytest.mark.parametrize(("streaming_s", "met"), [(2.1, True), (1.9, False)])
def test_a_rivals_slow_start_does_not_win_the_cost_check(ruler, monkeypatch, streaming_s, met):
    def client(start_s, streaming_s):
        return lambda *_: ruler.clients.Report(
            {}, [(0, 0), (50, start_s), (60, start_s + streaming_s)]
        )

    monkeypatch.setattr(ruler, "records", lambda _: [[50, 51, 60, 1000]])
    assert ruler.cost("", None, [client(1, 1), client(30, streaming_s)], ruler.COST).met == met
