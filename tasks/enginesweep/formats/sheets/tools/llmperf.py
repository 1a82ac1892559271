"""The summary of LLMPerf's `token_benchmark_ray.py`.

Checked against ray-project/llmperf at f1d6bed. Its inter-token latency is a request's whole time
over its tokens, so none of its figures is our tpot.
"""

from enginesweep.formats.sheets.tools.interface import PERCENTILES, Tool, latencies

_LATENCIES = {"ttft_s": "ttft", "end_to_end_latency_s": "e2e"}
_STATISTICS = {"mean": "mean", "min": "min", **{f"quantiles_{p}": p for p in PERCENTILES}}

TOOL = Tool(
    name="LLMPerf",
    marks=(r"results_(mean_output_throughput_token_per_s|ttft_s_mean|num_requests_started)",),
    fields={
        "model": "model",
        "num_concurrent_requests": "concurrency",
        "results_number_input_tokens_mean": "input_tokens",
        "results_number_output_tokens_mean": "output_tokens",
        "mean_input_tokens": "input_tokens",
        "mean_output_tokens": "output_tokens",
        "results_num_requests_started": "requests",
        "results_num_completed_requests": "successful_requests",
        "results_number_errors": "failed_requests",
        "results_error_rate": "error_rate",
        "results_mean_output_throughput_token_per_s": "output_tokens_per_s",
        "results_num_completed_requests_per_min": "requests_per_s:/min",
        **latencies("results_{kind}_{statistic}", _LATENCIES, _STATISTICS, "s"),
    },
    unread={
        r"results_inter_token_latency_s_\w+": "it includes the first token",
        r"results_request_output_throughput_\w+": "one user's rate",
        r"results_\w+|version|name|timestamp|stddev_(in|out)put_tokens": "",
    },
    varied=r"additional_sampling_params.*",
    no_results={
        "request_output_throughput_token_per_s": "holds LLMPerf's single requests. Name the "
        "*_summary.json of that run."
    },
    byproducts=["*_individual_responses.json"],
)
