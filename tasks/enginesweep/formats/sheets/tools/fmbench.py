"""FMBench's CSV files of metrics: `all_metrics.csv`, and the summaries that are made of it.

Checked against aws-samples/foundation-model-benchmarking-tool at 39ce6b9c: the notebooks that run
the inferences and analyse their metrics. A transaction is a request, and its times are in seconds.
"""

import statistics

from enginesweep.core.result_rows import Row, Sheet
from enginesweep.formats.sheets.layout import some_lines
from enginesweep.formats.sheets.tools.interface import PERCENTILES, Tool, latencies

_LATENCIES = {"latency": "e2e", "TTFT": "ttft", "TPOT": "tpot"}
_LONG_PROMPT = 500
_FILES = (
    *("all_metrics.csv", "all_metrics_summary.csv", "summary_metrics_*.csv"),
    "per_inference_request_results.csv",
    *("error_rates.csv", "experiment_counts.csv", "instance_pricing_per_hour.csv"),
    *("endpoint_per_instance_per_run_costs.csv", "EC2_system_metrics.csv"),
)


def _average_lengths(sheet: Sheet) -> None:
    """Gives the batches of one payload file and load their mean lengths, so that they pool."""
    batches: dict[object, list[Row]] = {}
    for row in sheet.rows:
        if "payload_file" in row.setup.options and row.input_tokens and row.output_tokens:
            batches.setdefault((row.setup, row.concurrency), []).append(row)
    for rows in batches.values():
        inputs = statistics.fmean(row.input_tokens or 0 for row in rows)
        outputs = statistics.fmean(row.output_tokens or 0 for row in rows)
        for row in rows:
            row.input_tokens, row.output_tokens = inputs, outputs


def _warn_of_echoes(sheet: Sheet) -> None:
    """Warns of replies that may repeat their prompts, which FMBench counts as output."""
    long = (row for row in sheet.rows if (row.input_tokens or 0) >= _LONG_PROMPT)
    if lines := [
        row.line or 0
        for row in long
        if 1 <= (row.output_tokens or 0) / (row.input_tokens or 1) < 1.2
    ]:
        sheet.warnings.append(
            f"{sheet.name}: the replies are just longer than their prompts in {some_lines(lines)}. "
            "If the server repeated the prompt, as with return_full_text, FMBench counted it as "
            "output, and the token rate is too high."
        )


def _finish(sheet: Sheet) -> None:
    _warn_of_echoes(sheet)
    _average_lengths(sheet)


TOOL = Tool(
    name="FMBench",
    marks=(
        "transactions_per_minute|completion_token_throughput",
        "instance_type|experiment_name|payload_file",
    ),
    fields={
        "instance_type": "hardware",
        "instance_count": "option:instance_count",
        "experiment_name": "option:experiment_name",
        "payload_file": "option:payload_file",
        "price_per_hour": "usd_per_hour",
        "concurrency": "concurrency",
        "transactions": "requests",
        "successes": "successful_requests",
        "error_rate": "error_rate",
        "prompt_token_count_mean": "input_tokens",
        "completion_token_count_mean": "output_tokens",
        "completion_token_throughput": "output_tokens_per_s",
        "transactions_per_second": "requests_per_s",
        "transactions_per_minute": "requests_per_s:/min",
        **latencies("{kind}_{statistic}", _LATENCIES, {"mean": "mean", **PERCENTILES}, "s"),
    },
    unread={
        "prompt_token_throughput": "not the output of the whole server",
        r"errors|all_\w+_token_count|ttlt_\w+|price_per_\w+|score(_dict)?|\w+_criterion_failed"
        r"|\w+_(text|x|y)|endpointname|modelname|image|s3uri": "",
    },
    # Its placeholder for a gap, a price that is by the token, and the path inside a container.
    unknown=r"[-\u2212]1\D?705\D?338\D?041([.,]0*)?|\[\{.*\}\]|/opt/ml/model",
    companions={"all_metrics_summary.csv": _FILES, "summary_metrics_w_pricing.csv": _FILES},
    finish=_finish,
)
