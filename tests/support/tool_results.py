"""Results in the layouts of other benchmark tools. The figures are made up, and consistent."""

import csv
import io
import json


def as_csv(records, *, index=False):
    """With `index` as pandas writes it, with the rows' numbers under an empty header."""
    records = [({"": n} if index else {}) | record for n, record in enumerate(records)]
    writer = csv.DictWriter(text := io.StringIO(), list({k: 0 for r in records for k in r}))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def vllm_run(rate, run=0, **swept):
    setup = {"date": f"20260105-10000{run}", "backend": "openai", "model_id": "org/m"}
    load = {"num_prompts": 100, "request_rate": "inf", "burstiness": 1.0, "max_concurrency": 32}
    counts = {"duration": 12800 / rate, "completed": 100, "failed": 0}
    counts |= {"total_input_tokens": 51200, "total_output_tokens": 12800 + run}
    rates = {"request_throughput": rate / 128, "request_goodput": None, "output_throughput": rate}
    rates |= {"total_token_throughput": 5 * rate, "max_output_tokens_per_s": 2 * rate, "rtfx": 0.0}
    times = {"median_ttft_ms": 200.5, "std_ttft_ms": 9.5 + run, "p99_itl_ms": 80.5}
    return setup | load | counts | rates | times | {"run_number": run} | swept


def sglang_run(backend="sglang", e2e_ms=7000.0, **more):
    load = {"backend": backend, "dataset_name": "random", "request_rate": 4.0}
    counts = {"max_concurrency": None, "duration": 75.0, "completed": 300}
    counts |= {"total_input_tokens": 150000, "total_output_tokens": 150000}
    counts |= {"total_output_tokens_retokenized": 149900, "output_throughput": 2000.0}
    times = {"median_e2e_latency_ms": e2e_ms, "median_ttft_ms": 90.0, "median_itl_ms": 14.0}
    return load | counts | times | {"concurrency": 28.4} | more


def aiperf_run(users=64, **more):
    phases = [{"name": "warmup", "concurrency": 1}, {"name": "profiling", "concurrency": users}]
    return {
        "aiperf_version": "0.9.0",
        "output_token_throughput": {"unit": "tokens/sec", "avg": 4000.0},
        "output_token_throughput_per_user": {"unit": "tokens/sec/user", "avg": 68.5},
        "request_count": {"unit": "requests", "avg": 320.0},
        "time_to_first_token": {"unit": "ms", "avg": 51.0, "p50": 47.0, "std": 3.0},
        "inter_token_latency": {"unit": "ms", "p50": 14.5},
        "inter_chunk_latency": {"unit": "ms", "p99": 31.5},
        "input_config": {"models": {"items": [{"name": "org/m"}]}, "phases": phases},
        "was_cancelled": False,
    } | more


AIPERF_RECORDS = {
    "output_token_throughput": {"unit": "tokens/sec", "avg": 4000.0},
    "ttft": {"tag": "ttft", "unit": "ms", "p50": 47.0},
    "inter_token_latency": {"unit": "ms", "p50": 14.5},
}
AIPERF_CSV = """\
Metric,avg,min,max,p50,p99
Inter Token Latency (ms),14.6,9.0,40.0,14.5,17.0
Output Token Throughput Per User (tokens/sec/user),68.5,25.0,111.0,69.0,90.0
Time to First Token (ms),51.0,33.0,260.0,47.0,118.0

Metric,Value
Error Request Count,20.00
Output Token Throughput (tokens/sec),4000.0
Request Count,380.00
Request Throughput (requests/sec),16.0

Endpoint,GPU_Index,Metric,avg,min,max
localhost:9400,0,GPU Power Usage (W),310.0,90.0,350.0
"""
AIPERF_SWEEP_CSV = """\
concurrency,e2e_output_token_throughput_mean,output_token_throughput_mean,output_token_throughput_std
16,110.0,1800.0,12.5
128,38.0,4800.0,20.5

Best Configurations
Configuration,concurrency,Metric,Unit
Best Throughput,128,37.50,requests/sec

Metadata
Field,Value
Number of Profile Runs,6
"""
TRTLLM_REPORT = {
    "engine": {"model": "org/m", "model_path": "None", "backend": "Pytorch", "quantization": None},
    "world_info": {"tp_size": 2, "world_size": 2, "max_batch_size": 64, "issue_rate": 1.5e14},
    "request_info": {"avg_num_concurrent_requests": 7.8, "avg_output_length": 16.0},
    "performance": {
        "total_latency_ms": 50000.0,
        "request_throughput_req_s": 20.0,
        "system_output_throughput_tok_s": 320.0,
        "system_total_throughput_tok_s": 2880.0,
        "output_throughput_per_user_tok_s": 41.0,
        "request_latency_percentiles_ms": {"p50": 380.5, "average": 390.0},
    },
    "streaming_metrics": {"avg_ttft_ms": 90.0, "tpot_percentiles": {"p99": 25.5}},
}
TRTLLM_PRINTED = """\
[01/05/2026-10:00:00] [TRT-LLM] [I] Benchmark done.
Model:\t\t\torg/m
Number of concurrent requests:  7.8000
TP Size:                2
= PERFORMANCE OVERVIEW
Total Output Throughput (tokens/sec):             320.0000
Total Token Throughput (tokens/sec):              2880.0000
Total Latency (ms):                               50000.0000
[TPOT] P99    : 25.5000
[Latency] P50    : 380.5000
"""
TRTLLM_LATENCY_PRINTED = """\
Model:\t\t\torg/m
Average request latency (ms):\t4000.0000
= THROUGHPUT OVERVIEW
Request Throughput (req/sec):\t\t  0.2500
Total Token Throughput (tokens/sec):\t  32.0000
Generation Token Throughput (tokens/sec): 33.3000
= LATENCY OVERVIEW
Average time-to-first-token (ms): 150.0000
Average inter-token latency (ms): 30.0000
"""
VLLM_PRINTED = """\
Traffic request rate: inf
Maximum request concurrency: 32
============ Serving Benchmark Result ============
Successful requests:                     100
Total generated tokens:                  12800
Output token throughput (tok/s):         900.00
Peak output token throughput (tok/s):    1500.00
Total Token throughput (tok/s):          4500.00
Median TTFT (ms):                        200.50
"""
SGLANG_PRINTED = """\
============ Serving Benchmark Result ============
Backend:                                 sglang
Traffic request rate:                    4.0
Max request concurrency:                 not set
Successful requests:                     300
Total generated tokens (retokenized):    149900
Output token throughput (tok/s):         2000.00
Concurrency:                             28.40
Median E2E Latency (ms):                 7000.00
"""
LLAMA_BENCH_MARKDOWN = """\
| model                  |     size | params | backend | ngl |        test |          t/s |
| ---------------------- | -------: | -----: | ------- | --: | ----------: | -----------: |
| llama 8B Q4_K - Medium | 4.58 GiB | 8.03 B | CUDA    |  99 |       pp512 | 1024.00 ± 9.10 |
| llama 8B Q4_K - Medium | 4.58 GiB | 8.03 B | CUDA    |  99 |       tg128 |   50.00 ± 0.20 |
| llama 8B Q8_0          | 7.95 GiB | 8.03 B | CUDA    |  99 |      pp 512 | 2048.00 ± 8.00 |
| llama 8B Q8_0          | 7.95 GiB | 8.03 B | CUDA    |  99 | pp512+tg128 |  160.00 ± 0.10 |

build: 0123abc (1)
"""
LLAMA_BENCH = [
    {"build_commit": "0123abc", "cpu_info": "EPYC", "gpu_info": "NVIDIA L4", "backends": "CUDA"}
    | {"model_filename": "m.gguf", "model_type": "llama 8B Q4_0", "model_size": 4_600_000_000}
    | {"n_threads": 8, "flash_attn": flash, "devices": "auto", "n_prompt": prompt, "n_gen": output}
    | {"test_time": f"2026-01-05T10:00:0{n}Z", "avg_ns": 5 + n, "avg_ts": rate, "stddev_ts": 0.5}
    for n, (flash, prompt, output, rate) in enumerate(
        [(0, 512, 0, 900.5), (0, 0, 128, 40.0), (1, 0, 128, 50.0)]
    )
]
LLMPERF = {
    "version": "2023-08-31",
    "name": "m_550_150_summary",
    "model": "org/m",
    "mean_input_tokens": 550,
    "mean_output_tokens": 150,
    "num_concurrent_requests": 4,
    "results_inter_token_latency_s_quantiles_p50": 0.025,
    "results_ttft_s_quantiles_p50": 0.25,
    "results_end_to_end_latency_s_mean": 4.0,
    "results_request_output_throughput_token_per_s_mean": 40.0,
    "results_number_output_tokens_mean": 160.0,
    "results_num_requests_started": 50,
    "results_error_rate": 0.0,
    "results_error_code_frequency": "{}",
    "results_mean_output_throughput_token_per_s": 144.0,
    "results_num_completed_requests_per_min": 54.0,
    "timestamp": 1767607200,
    "quantization": "fp8",
}


def inference_perf_stage(**load):
    latency = {
        "request_latency": {"median": 0.7},
        "normalized_time_per_output_token": {"median": 0.011},
        "time_per_output_token": {"median": 0.01},
        "time_to_first_token": {"median": 0.07, "p99.9": 0.5},
        "inter_token_latency": {"max": 0.25},
    }
    rates = {"output_tokens_per_sec": 128.0, "total_tokens_per_sec": 528.0, "requests_per_sec": 2.0}
    return {
        "load_summary": {"count": 120, "achieved_rate": 2.1} | load,
        "successes": {"count": 120, "latency": latency, "throughput": rates}
        | {"prompt_len": {"mean": 200.0}, "output_len": {"mean": 64.0}},
        "failures": {"count": 0, "request_latency": None},
    }


def fmbench_line(users=4, **more):
    setup = {"experiment_name": "m-tgi", "payload_file": "payload_en_1-500.jsonl"}
    setup |= {"instance_type": "ml.g5.2xlarge", "concurrency": users, "error_rate": 0.0}
    figures = {"prompt_token_count_mean": 300, "prompt_token_throughput": 180}
    figures |= {"completion_token_count_mean": 50, "completion_token_throughput": 30}
    figures |= {"latency_p95": 1.5, "TTFT_p50": 0.25, "TPOT_p50": -1705338041}
    figures |= {"transactions_per_minute": 36, "price_per_txn": 0.0007}
    return setup | figures | {"latency_criterion_failed": False} | more
