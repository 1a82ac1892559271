"""Small clean sheets of each kind."""

import csv
import io
import json

import openpyxl

HEADER = ["Model", "Instance", "TP", "Users", "Throughput (tokens/s)", "TTFT p95 (ms)"]
LINES = [["org/m", "g5.12xlarge", 4, 1024, 1256.5, 150], ["org/m", "g5.xlarge", 1, 5, 33.25, 80.5]]


def joined(separator, lines=(HEADER, *LINES), edge=""):
    return "".join(f"{edge}{separator.join(map(str, line))}{edge}\n" for line in lines)


def workbook(*lines, merge=()):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    for cells in merge:
        book.active.merge_cells(cells)
    book.create_sheet("Notes").append(["Ask before you change this."])
    book.save(content := io.BytesIO())
    return content.getvalue()


CSV, MARKDOWN = joined(","), joined(" | ", [HEADER, ["---"] * 6, *LINES], "|")


def vllm_result(users, failed):
    setup = {"date": "20260101-000000", "backend": "openai", "label": None, "model_id": "org/m"}
    return json.dumps(
        setup
        | {"num_prompts": 10, "instance": "g6e.xlarge", "tp": "1", "request_rate": "inf"}
        | {"max_concurrency": users, "completed": 10 - failed, "failed": failed}
        | {"total_input_tokens": 5120, "total_output_tokens": 1280, "output_throughput": 64.0}
        | {"total_token_throughput": 320.0, "itls": [[0.1]], "median_itl_ms": 11.0}
        | {"median_tpot_ms": 12.125, "p99_e2el_ms": 900.0}
    )


def guidellm_forms():
    def summary(mean):
        return {"successful": {"mean": mean, "min": 1, "percentiles": {"p95": 2 * mean}}}

    totals = {"successful": 9, "errored": 1, "incomplete": 4}
    strategy = {"type_": "concurrent", "streams": 4}
    metrics = {"inter_token_latency_ms": summary(10), "time_per_output_token_ms": summary(19)}
    metrics |= {"request_latency": summary(0.3), "output_tokens_per_second": summary(200)}
    config = {"strategy": strategy, "backend": {"model": "org/m"}}
    new = {"benchmarks": [{"config": config, "metrics": metrics | {"request_totals": totals}}]}
    old = {"args": {"strategy": strategy}, "worker": {"backend_model": "org/m"}}
    old = {"benchmarks": [old | {"metrics": metrics, "request_totals": totals}]}
    columns = [
        ("Run Info", "Run ID", "", "x"),
        ("Run Info", "Backend", "", '{"model": "org/m"}'),
        ("Benchmark", "Strategy", "", "concurrent@4"),
        ("Request Counts", "Successful", "", 9),
        ("Request Counts", "Errored", "", 1),
        ("Request Latency", "Successful Sec", "Mean", 0.3),
        (
            "Inter Token Latency",
            "Successful ms",
            "Percentiles",
            [1, 2, 3, 4, 5, 6, 7, 8, 20, 30, 40],
        ),
        ("Token Throughput", "Successful Output Tokens/Sec", "Mean", 200),
    ]
    csv.writer(text := io.StringIO()).writerows(zip(*columns, strict=True))
    as_yaml = f"benchmarks: {json.dumps(new['benchmarks'])}"
    return {
        "new.json": json.dumps(new),
        "old.json": json.dumps(old),
        "new.csv": text.getvalue(),
        "new.yaml": as_yaml,
    }
