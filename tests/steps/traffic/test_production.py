"""Workloads that a real Prometheus shapes."""

import json
import time

import numpy as np
import pytest
import yaml

from enginesweep.core.config.traffic import PrometheusTraffic
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.host.processes.ports import free_port
from enginesweep.steps.traffic import production
from support import pages, traces
from support.prometheus import prometheus

pytestmark = pytest.mark.services

VLLM = ("vllm:request_prompt_tokens", "vllm:request_generation_tokens")
VLLM += ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total")
SGLANG = ("sglang:prompt_tokens_histogram", "sglang:generation_tokens_histogram")
SGLANG += ("sglang:cached_tokens_total", "sglang:prompt_tokens_total")
BOUNDS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, np.inf]


def past(model="chat", prompt_mean=300, names=VLLM, peak=100):
    """Two replicas for two hours, each at 20 requests a second but for a peak. One restarts."""
    generator, times = np.random.default_rng(0), time.time() - 60 * np.arange(120, -1, -1)
    rates = np.where((times > times[60]) & (times <= times[80]), peak, 20)
    lengths = [generator.lognormal(0, 0.5, 10_000), generator.lognormal(0, 0.3, 10_000)]
    lengths = [one * mean / one.mean() for one, mean in zip(lengths, (prompt_mean, 8), strict=True)]
    series = []
    for pod in "ab":
        requests = np.cumsum(60 * rates)
        requests[30:] -= requests[29] * (pod == "b")
        each = [(names[2], {}, 0.4 * prompt_mean), (names[3], {}, prompt_mean)]
        for name, tokens in zip(names, lengths, strict=False):
            each += [(f"{name}_sum", {}, tokens.mean()), (f"{name}_count", {}, 1)]
            each += [
                (f"{name}_bucket", {"le": f"{le}".replace("inf", "+Inf")}, np.mean(tokens <= le))
                for le in BOUNDS
            ]
        for name, labels, factor in each:
            points = list(zip(times, requests * factor, strict=True))
            series.append((name, labels | {"model_name": model, "instance": pod}, points))
    return series


@pytest.fixture(scope="module")
def address():
    others = ("other_in", "other_out", "other_hits", "other_all")
    with prometheus([*past(), *past("sg", 600, SGLANG), *past("own", 90, others)]) as address:
        yield address


def write(project, url, model="chat", workload=None, queries=None, **keys):
    source = {"url": url, "selector": f'model_name="{model}"', "window": "2h"}
    source |= {"queries": queries} if queries else {}
    workload = traces.NO_KEYS | {"prometheus": source} | (workload or {})
    return project.write(traces.space(project), workload=workload, **keys)


@pytest.mark.parametrize(("model", "prompt_mean"), [("chat", 300), ("sg", 600)])
def test_it_has_productions_lengths_peak_and_cached_share(project, address, model, prompt_mean):
    run = write(project, address, model, {"requests": 64}).sweep()
    whole, (level,) = run.plan.traffic["w1"].whole, run.trial(1).measurements
    assert whole.peak_requests_per_s == pytest.approx(200, rel=0.01)
    assert whole.input_tokens.p95 == pytest.approx(2.01 * prompt_mean, rel=0.3)
    assert level.request_rate == 100
    assert level.input_tokens_mean == pytest.approx(prompt_mean, rel=0.02)
    assert level.output_tokens_mean == pytest.approx(8, rel=0.05)
    assert level.metrics["server_cache_hit_rate"] == pytest.approx(0.4, abs=0.02)


def test_the_documented_workload(project, address):
    written = pages.example("traffic.md", "window: 7d").replace("http://127.0.0.1:9090", address)
    (workload,) = project.write(**yaml.safe_load(written)).preview().plan.sweep.workloads
    assert (workload.input_tokens.mean, workload.request_rate) == (300, (100,))


def test_another_servers_metrics_are_read_by_queries(project, address):
    queries = {
        "input_tokens": "sum by (le) (increase(other_in_bucket{$selector}[$window]))",
        "output_tokens": "sum(other_out_sum) / sum(other_out_count)",
        "request_rate": "rate(other_in_count[$step])",
    }
    goal = {"objective": "capacity"}
    (workload,) = (
        write(project, address, "own", queries=queries, goal=goal).preview().plan.sweep.workloads
    )
    assert (workload.request_rate, workload.output_tokens.mean) == ("auto", 8)
    assert workload.input_tokens.mean == pytest.approx(90, rel=0.1)


def test_a_long_tail_keeps_its_weight_or_gets_a_warning(project, address):
    buckets = {"200": 990, "50000": 990, "100000": 1000}
    each = (f'label_replace(vector({n}), "le", "{le}", "", "")' for le, n in buckets.items())
    queries = {"input_tokens": " or ".join([*each, "vector(898)"])}
    source = PrometheusTraffic(url=address, window="2h", queries=queries)
    assert np.mean(production.measure(source, None).shape.input_tokens) == pytest.approx(
        898, rel=0.01
    )
    warnings = write(project, address, queries=queries).preview().plan.warnings
    assert "do not fit the context of 8,192 tokens" in warnings[-1]


def test_an_empty_answer_shows_the_query(project, address):
    query = r'increase\(vllm:request_generation_tokens_bucket\{model_name="chta"\}\[7200s\]\)'
    with pytest.raises(BadInput, match=f"has no requests for .*{query}.*sglang:.*Check 'selector'"):
        write(project, address, "chta").preview()
    with pytest.raises(BadInput, match=r"has no requests for nothing\."):
        write(project, address, queries={"cached_share": "nothing"}).preview()


def test_results_last_through_small_changes_and_an_outage_until_traffic_moves(project):
    port = free_port()
    write(
        project, f"http://127.0.0.1:{port}", workload={"requests": 32}, search={"strategy": "grid"}
    )

    def night(**traffic):
        with prometheus(past(**traffic), port=port):
            return project.sweep()

    with pytest.raises(Unavailable, match="No earlier run has pinned the traffic"):
        project.start()
    first, similar = night(), night(prompt_mean=320, peak=108)
    assert (len(first.trials()), len(similar.trials()), len(similar.reused())) == (1, 0, 1)
    assert similar.plan.traffic["w1"].whole.peak_requests_per_s == pytest.approx(216, rel=0.01)
    outage = project.sweep()
    assert len(outage.reused()) == 1
    assert "keeps the shape of the last run" in json.dumps(outage.plan.warnings)
    drifted = night(prompt_mean=340)  # Near the last night's, but not the pinned one.
    assert (len(drifted.trials()), len(drifted.reused())) == (1, 0)
    assert "has moved, so it is tuned again: the mean of input" in json.dumps(drifted.plan.warnings)
