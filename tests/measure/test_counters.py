"""A server's own counters, and what is taken out of its messages."""

import pytest

from enginesweep.measure import counters, privacy


def test_real_vllms_counters(shared):
    after = counters.parse((shared / "samples/vllm/metrics-ngram.txt").read_text())
    during = after | {"vllm:kv_cache_usage_perc": 0.4, "vllm:num_requests_waiting": 3}
    assert counters.derive([dict.fromkeys(after, 0), during, after]) == {
        "server_cache_hit_rate": 0,
        "server_draft_acceptance_rate": 177 / 222,
        "server_queue_mean_ms": pytest.approx(3.642938 / 109),
        "server_preemptions": 0,
        "server_running_max": 0,
        "server_waiting_max": 3,
        "server_kv_use_max": 0.4,
        "server_kv_capacity_tokens": 46_592,
    }


def test_sglangs_ranks_count_once_and_its_engines_add_up():
    def reading(cached, prompts):
        ranks = [f'{{dp_rank="{dp}",tp_rank="{tp}"}}' for dp in (0, 1) for tp in (0, 1)]
        gauges = {"max_total_num_tokens": 1000, "token_usage": 0.5, "spec_accept_rate": 0.25}
        lines = [f"sglang:{name}{rank} {value}" for name, value in gauges.items() for rank in ranks]
        lines += [f'sglang:cached_tokens_total{{cache_source="{s}"}} {cached}' for s in "ab"]
        lines += [f"sglang:prompt_tokens_total {prompts}", "sglang:num_queue_reqs NaN"]
        return counters.parse("\n".join(lines))

    assert counters.derive([reading(5, 100), reading(35, 300)]) == {
        "server_cache_hit_rate": 0.3,
        "server_draft_acceptance_rate": 0.25,
        "server_preemptions": 0,
        "server_kv_use_max": 0.5,
        "server_kv_capacity_tokens": 2000,
    }
    assert counters.derive([reading(5, 100), {}]).get("server_cache_hit_rate") is None


@pytest.mark.parametrize("quoted", [str, repr, ascii, lambda text: text[3:-4]])
def test_a_quote_of_a_request_goes_and_the_cause_stays(quoted):
    text = 'Zoë\'s PIN is 4711,\nsays "Bob". 密码是四七一一不要告诉别人'
    scrub = privacy.scrubber([text, "hello", "user"])
    said = scrub(f"the user's context is too long: {quoted(text)} / hello / [{'5, ' * 9}5]")
    assert said.startswith("the user's context is too long: ")
    assert not any(word in said for word in ("4711", "Bob", "密码", "u5bc6", "hello", "5, 5"))
