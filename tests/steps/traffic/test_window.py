"""The part of a trace that is replayed."""

import json

import numpy as np
import pytest

from enginesweep.steps.traffic import trace
from support import traces
from support.traces import json_lines, replayed

MOONCAKE, AZURE = "traces/mooncake-conversation-3000.jsonl", "traces/azure-2023-code.csv"


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """Prompts grow through the day, and at 15:00 comes a minute with 300 more requests."""
    generator = np.random.default_rng(0)
    times = np.sort(
        [*generator.uniform(0, 86_400, 60_000), *generator.uniform(54_000, 54_060, 300)]
    )
    inputs = (100 + times / 100) * generator.lognormal(0, 0.5, len(times))
    lines = (
        f"{t:.3f},{n:.0f},{20 + at % 50}"
        for at, (t, n) in enumerate(zip(times, inputs, strict=True))
    )
    path = tmp_path_factory.mktemp("day") / "day.csv"
    path.write_text("\n".join(["time_s,input_tokens,output_tokens", *lines]))
    return path


def test_a_day_becomes_two_minutes_with_its_peak_and_its_lengths(day):
    log, pinned, warnings = replayed(day)
    whole, window = pinned.whole, pinned.window
    assert (whole.requests, log.span_s, warnings) == (60_300, pytest.approx(120), [])
    assert window.peak_requests_per_s >= whole.peak_requests_per_s > 5
    assert window.input_tokens.mean == pytest.approx(whole.input_tokens.mean, rel=0.05)
    assert window.output_tokens.mean == pytest.approx(whole.output_tokens.mean, rel=0.05)
    assert np.mean([r.input_tokens for r in log.requests]) == window.input_tokens.mean
    assert 0 == log.requests[0].at_s < log.requests[-1].at_s < 120
    assert replayed(day)[0] == log


@pytest.mark.parametrize(
    ("keys", "span_s"), [({"window_s": 600}, 600), ({"speed": [4, 8]}, 480), ({"speed": 0.5}, 60)]
)
def test_a_replay_lasts_as_long_as_stated_at_its_lowest_speed(day, keys, span_s):
    assert replayed(day, **keys)[0].span_s == pytest.approx(span_s)


def test_a_search_gets_a_window_of_a_bounded_number_of_requests(tmp_path):
    for gap_ms in (10, 60_000):
        rows = (
            {"timestamp": n * gap_ms, "input_length": 9, "output_length": 9} for n in range(20_000)
        )
        (path := tmp_path / "log").write_text(json_lines(rows))
        assert 190 <= len(replayed(path, speed="auto", time_unit="ms")[0].requests) <= 1010


def test_bursts_keep_the_pauses_between_them(tmp_path):
    rows = ({"time_s": n // 30 * 600, "input_tokens": 9, "output_tokens": 9} for n in range(900))
    (path := tmp_path / "log").write_text(json_lines(rows))
    log, _, _ = replayed(path, requests=20)
    assert (len(log.requests), log.span_s) == (30, 600)


def test_a_peak_that_is_unlike_the_rest_is_a_warning(tmp_path):
    rows = [(1000 * n, 1000) for n in range(3000)] + [(500_000 + 20 * n, 10) for n in range(1000)]
    (path := tmp_path / "log").write_text(
        json_lines({"timestamp": t, "input_length": n, "output_length": 9} for t, n in rows)
    )
    assert "the window is not like the whole" in replayed(path)[2][-1]


def test_the_published_traces_have_their_known_figures(project, shared):
    def described(name):
        return json.loads(
            project.cli("traffic", shared / name, "--json", "--html", "a.html").stdout
        )

    azure, mooncake = described(AZURE), described(MOONCAKE)
    for found, requests, span_s, inputs, p95, outputs in (
        (azure, 8819, 3435.9, 2047.8, 7303, 27.9),
        (mooncake, 3000, 987, 13_516.7, 45_135, 349.6),
    ):
        assert (found["requests"], found["span_s"]) == (requests, pytest.approx(span_s, abs=0.5))
        for part, tolerance in ((found, 0.002), (found["window"], 0.03)):
            assert part["input_tokens"]["mean"] == pytest.approx(inputs, rel=tolerance)
            assert part["output_tokens"]["mean"] == pytest.approx(outputs, rel=tolerance)
        assert found["input_tokens"]["p95"] == pytest.approx(p95, rel=0.002)
    assert azure["shared_prefix_share"] is None
    assert 632 <= 60 * azure["peak_requests_per_s"] <= 60 * azure["window"]["peak_requests_per_s"]
    assert round(mooncake["shared_prefix_share"], 3) == 0.32
    assert mooncake["window"]["shared_prefix_share"] == pytest.approx(0.32, abs=0.01)
    assert (project.folder / "a.html").read_text().count('role="figure"') == 3


def test_a_long_trace_has_its_prefixes_compared_around_its_peak(shared, monkeypatch):
    monkeypatch.setattr(trace, "_MOST_COMPARED", 1500)
    _, pinned, _ = replayed(shared / MOONCAKE)
    assert 0.15 < pinned.whole.shared_prefix_share < 0.32
    assert pinned.window.shared_prefix_share == pytest.approx(
        pinned.whole.shared_prefix_share, abs=0.02
    )


def test_a_deployments_own_context_decides_what_fits(project):
    rows = [
        {"timestamp": 1000 * n, "input_length": 100 * (n + 1), "output_length": 9}
        for n in range(30)
    ]
    plan = (
        traces.write(project, rows, traces.space(project, "--max-model-len", "2K")).preview().plan
    )
    assert plan.traffic["w1"].left_out == {"do not fit the context of 2,048 tokens": 10}
    assert (plan.prompt_tokens, plan.longest_request_tokens) == ({"w1": 2000}, 2009)
