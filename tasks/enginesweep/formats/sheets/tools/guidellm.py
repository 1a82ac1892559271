"""GuideLLM's reports: JSON and YAML, and its CSV in the layouts before and since 0.4.

Its time per output token includes the first token. So our `tpot` is its inter-token latency.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from enginesweep.formats.sheets.records import Figures, count, dig, error_rate, of_tool
from enginesweep.formats.sheets.tables import Table, split, tidy

_LATENCIES = {
    "time_to_first_token_ms": "ttft_{}_ms",
    "inter_token_latency_ms": "tpot_{}_ms",
    "request_latency": "e2e_{}_ms:s",
}
_STATISTICS = {"min": "min", "mean": "mean", "median": "p50"}
_STATISTICS |= {f"percentiles.{p}": p for p in ("p90", "p95", "p99")}
_MEANS = {
    "output_tokens_per_second": "output_tokens_per_s",
    "requests_per_second": "requests_per_s",
    "prompt_token_count": "input_tokens",
    "output_token_count": "output_tokens",
}
_CSV_GROUPS = {
    "time_to_first_token_ms": "Time to First Token Successful ms",
    "inter_token_latency_ms": "Inter Token Latency Successful ms",
    "request_latency": "Request Latency Successful Sec",
    "output_tokens_per_second": "Token Throughput Successful Output Tokens/Sec",
    "requests_per_second": "Server Throughput Successful Requests/Sec",
    "prompt_token_count": "Token Metrics Successful Input Tokens",
    "output_token_count": "Token Metrics Successful Output Tokens",
}
_OLD_PERCENTILES = "[min, 0.1, 1, 5, 10, 25, 75, 90, 95, 99, max]"
# Either layout's first header, also once a spreadsheet has saved it with its own separator.
_CSV_HEADER = re.compile(r'(run info|run id)[" ]*([,;\t])[" ]*(run info|id[" ]*\2[" ]*name)', re.I)


def recognises(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("benchmarks"), list)


def _load(strategy: object) -> object:
    if not isinstance(strategy, dict):
        return strategy
    amount = dig(strategy, "streams", "rate", "max_concurrency")
    shown = f"@{amount:.2f}" if isinstance(amount, float) else f"@{amount}"
    return f"{strategy.get('type_')}{shown if amount else ''}"


def _figures(benchmark: Mapping[str, Any]) -> Figures:
    totals = dig(benchmark, "metrics.request_totals", "request_totals") or {}
    # Requests that were still open at the deadline neither failed nor count.
    failed, succeeded = count(totals, "errored"), count(totals, "successful")
    figures: Figures = {
        "model": ("model", dig(benchmark, "config.backend.model", "worker.backend_model")),
        "strategy": ("load", _load(dig(benchmark, "config.strategy", "args.strategy"))),
        "successful + errored": ("requests", (failed or 0) + (succeeded or 0)),
        "errored / ended": ("error_rate", error_rate(failed, succeeded)),
    }
    for metric, meaning in _MEANS.items():
        figures[f"{metric}.mean"] = meaning, dig(benchmark, f"metrics.{metric}.successful.mean")
    for metric, meaning in _LATENCIES.items():
        for path, statistic in _STATISTICS.items():
            value = dig(benchmark, f"metrics.{metric}.successful.{path}")
            figures[f"{metric}.{path.rpartition('.')[2]}"] = meaning.format(statistic), value
    return figures


def table(name: str, reports: Sequence[Mapping[str, Any]]) -> Table:
    benchmarks = [benchmark for report in reports for benchmark in report["benchmarks"]]
    if not all(isinstance(dig(benchmark, "metrics"), dict) for benchmark in benchmarks):
        raise ValueError("a benchmark has no 'metrics', which GuideLLM writes since 0.2")
    return of_tool(name, "GuideLLM", list(map(_figures, benchmarks)))


def _of_csv(cells: Mapping[str, str]) -> dict[str, Any]:
    """A line of either layout, in the shape of the JSON."""

    def cell(*names: str) -> Any:
        """A number stays text, since it may have a decimal comma by now."""
        text = next((cells[name.lower()] for name in names if cells.get(name.lower())), None)
        return json.loads(text) if text and text[0] in "[{" else text

    metrics: dict[str, Any] = {}
    for metric, group in _CSV_GROUPS.items():
        old = f"Successful {metric.replace('_', ' ')}"
        own = {name: cell(f"{group} {name}", f"{old} {name}") for name in ("mean", "median")}
        if spread := cell(f"{group} Percentiles", f"{old} {_OLD_PERCENTILES}"):
            percentiles = dict(zip(("p90", "p95", "p99"), spread[-4:-1], strict=True))
            own |= {"min": spread[0], "percentiles": percentiles}
        metrics[metric] = {"successful": own}
    metrics["request_totals"] = {
        status: cell(f"Request Counts {status}", f"{status} Requests")
        for status in ("successful", "errored")
    }
    strategy = cells.get("benchmark strategy") or cells.get("name")
    config = {"strategy": strategy, "backend": cell("Run Info Backend")}
    return {"metrics": metrics, "config": config, "worker": cell("Worker")}


def report_of_csv(text: str) -> dict[str, Any] | None:
    """Returns GuideLLM's CSV in the shape of its JSON, or None if it is not GuideLLM's."""
    if not (found := _CSV_HEADER.search(text, 0, 20_000)):
        return None
    start = max(text.rfind(end, 0, found.start()) for end in "\r\n") + 1
    every = (list(map(tidy, cells)) for _, cells in split(text[start:], found[2]))
    lines = [cells for cells in every if any(cells[1:])]
    depth = 3 if found[1].lower() == "run info" else 1
    if any(len(line) != len(lines[0]) for line in lines):
        raise ValueError("its lines differ in their number of cells")
    header = [" ".join(parts).strip().lower() for parts in zip(*lines[:depth], strict=True)]
    return {"benchmarks": [_of_csv(dict(zip(header, line, strict=True))) for line in lines[depth:]]}
