"""AIPerf's exports of a run, of repeated runs and of a sweep, as JSON and as CSV.

Checked against the `metrics/types` and `exporters` of AIPerf 0.1.1 and 0.13.0, and on the real
output of the latter. Its inter-token latency is our tpot, and its inter-chunk latency is our itl.
"""

import ast
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from enginesweep.formats.sheets.records import dig
from enginesweep.formats.sheets.tables import Table, tidy
from enginesweep.formats.sheets.tools.interface import PERCENTILES, Record, Tool, latencies, plain

_LATENCIES = {
    "time_to_first_token": "ttft",
    "ttft": "ttft",
    "inter_token_latency": "tpot",
    "inter_chunk_latency": "itl",
    "request_latency": "e2e",
}
_STATISTICS = {"avg": "mean", **PERCENTILES, "min": "min", "max": "max"}
_MEANS = {
    "output_token_throughput": "output_tokens_per_s",
    "request_throughput": "requests_per_s",
    "input_sequence_length": "input_tokens",
    "output_sequence_length": "output_tokens",
    "request_count": "successful_requests:mean",
    "error_request_count": "failed_requests:mean",
    "request_error_rate": "error_rate:%",
}
_OF_RUN = latencies("{kind}.{statistic}", _LATENCIES, _STATISTICS)
_OF_RUN |= {f"{tag}.avg": meaning for tag, meaning in _MEANS.items()}
_PER_USER = "e2e_output_token_throughput|output_token_throughput_per_(?:user|request)"
_STATISTIC = r"(?:avg|mean|std|min|max|cv|p\d+)"
_ONLY_ITS = "aiperf_version|per_combination_metrics|error_request_count_avg"
# Any sheet may have a `ttft_mean`, in any unit.
_TAGS = "|".join([*(_LATENCIES.keys() - {"ttft"}), _PER_USER, "request_count"])
_BESIDE_A_RUN = ("inputs", "outputs", "phase_manifest", "run_config", "mlflow_export")
_HEADING = re.compile(r"(?P<name>.*?)\s*(\((?P<unit>[^()]*)\))?")


def _figures(metrics: Record) -> dict[str, object]:
    """Returns the statistics that we read. A time that is not in ms keeps its unit."""
    figures: dict[str, object] = {}
    for key, value in metrics.items():
        tag = key.partition(".")[0]
        if plain(key) in TOOL.meanings or re.fullmatch(rf"({_PER_USER})(\.avg|.*\.mean)", key):
            unit = metrics.get(f"{tag}.unit")
            has_unit = tag.startswith(tuple(_LATENCIES)) and unit not in (None, "", "ms")
            figures[key] = f"{value} {unit}" if has_unit and value not in (None, "") else value
    for key in [key for key in figures if key.startswith("request_count")]:
        # With no error, it leaves their count out.
        figures[f"error_{key}"] = figures.get(f"error_{key}") or 0
    return figures


def _under(record: Record, prefix: str) -> dict[str, object]:
    return {key.removeprefix(prefix): v for key, v in record.items() if key.startswith(prefix)}


def _of_combination(entry: Record) -> Record:
    metrics = dig(entry, "metrics") or {}
    flat = {f"{tag}.{name}": value for tag, own in metrics.items() for name, value in own.items()}
    return {**(dig(entry, "parameters", "variation_values") or {}), **_figures(flat)}


def _unpack(record: Record) -> list[Record]:
    if "per_combination_metrics" in record:
        return list(map(_of_combination, record["per_combination_metrics"]))
    config = _under(record, "input_config.")
    models = [item["name"] for item in record.get("input_config.models.items") or ()]
    models = models or record.get("input_config.endpoint.model_names") or []
    phases = record.get("input_config.phases") or []
    measured = [phase for phase in phases if dig(phase, "kind", "name") != "warmup"]
    phase = measured[0] if len(measured) == 1 else {}
    is_cut = record.get("was_cancelled") is True or record.get("is_complete") is False
    is_cut |= bool(record.get("metadata.failed_runs"))
    setup = {
        "model": " + ".join(models) or record.get("metadata.model"),
        "concurrency": phase.get("concurrency", config.get("loadgen.concurrency")),
        "request_rate": phase.get("rate", config.get("loadgen.request_rate")),
        "status": "a run did not finish" if is_cut else None,
    }
    swept = _under(record, "run_info.variation_values.")
    swept |= _under(record, "metadata.variation_values.")
    metrics = _under(record, "metrics.") or _under(record, "records.") or record
    return [setup | swept | _figures(metrics)]


def _without_summaries(table: Table) -> Table:
    """Cuts a sweep's CSV before its best configurations, and the sections after them."""

    def is_result(line: tuple[int, Sequence[str]]) -> bool:
        return "best configurations" not in (tidy(cell).lower() for cell in line[1])

    return replace(table, lines=list(itertools.takewhile(is_result, table.lines)))


def _setup(table: Table) -> dict[str, object]:
    """Returns the model, status and swept values, with which the CSV of repeated runs ends."""
    facts = {tidy(cells[0]).lower(): tidy(cells[1]) for _, cells in table.lines if len(cells) > 1}
    setup: dict[str, object] = {"model": facts["model"]} if facts.get("model") else {}
    if facts.get("successful runs") != facts.get("total runs"):
        setup["status"] = "a run did not finish"
    with suppress(KeyError, SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        setup |= {str(k): v for k, v in dict(ast.literal_eval(facts["variation values"])).items()}
    return setup


def _transposed(table: Table) -> Table | None:
    """Makes one row of a run's CSV, which has a line for each metric, in several sections."""
    metrics: dict[str, object] = {}
    header: list[str] = []
    for _, line in [(0, table.header), *table.lines]:
        cells = list(map(tidy, line))
        if "metric" in (names := list(map(str.lower, cells))):
            # The section of GPU telemetry names a GPU first.
            is_own = not any(names[: names.index("metric")])
            header = ["avg" if name == "value" else name for name in names] if is_own else []
            continue
        own = dict(zip(header, cells, strict=False))
        if heading := _HEADING.fullmatch(own.pop("metric", "").lower()):
            tag = heading["name"].replace(" ", "_")
            if f"{tag}.avg" in metrics:
                return None  # Several runs, and nothing tells them apart.
            own = {"unit": heading["unit"] or ""} | own
            metrics |= {f"{tag}.{name}": cell for name, cell in own.items() if tag and cell}
    figures = _figures(metrics)
    if not TOOL.recognises(figures):
        return None
    figures = _setup(table) | figures
    cells = list(map(str, figures.values()))
    return replace(table, header=list(figures), lines=[(table.header_line + 1, cells)])


TOOL = Tool(
    name="AIPerf",
    marks=(
        rf"{_ONLY_ITS}|(records_)?(output_token|request)_throughput(_avg|_mean)+",
        rf"{_ONLY_ITS}|(records_)?({_TAGS})(_{_STATISTIC})+",
    ),
    fields={
        "concurrency": "concurrency",
        "phases.profiling.concurrency": "concurrency",
        "request_rate": "request_rate",
        "phases.profiling.rate": "request_rate",
        "rate": "request_rate",
        **_OF_RUN,
        # Over repeated runs it gives each statistic's mean.
        **{f"{key}.mean": meaning for key, meaning in _OF_RUN.items()},
        **{f"{key[:-4]}.mean": to for key, to in _OF_RUN.items() if key.endswith(".avg")},
    },
    unread={rf"({_PER_USER})_.*": "one user's rate", rf".+_{_STATISTIC}": ""},
    no_results={
        "metadata_request_start_ns|timeslices?": "holds AIPerf's single requests or slices of "
        "time. Name the profile_export_aiperf.json of that run."
    },
    byproducts=[
        *("server_metrics_export.*", "gpu_telemetry_export.*", "*_aiperf_collated.json"),
        *("*_aiperf_timeslices.*", "profile_export.jsonl", "profile_export_raw.jsonl"),
        *("profile_export_network_latency.jsonl", "search_history.json", "sampling_design.json"),
    ],
    summaries=["aggregate/*_aiperf_*", "sweep_aggregate/*_aiperf_*"],
    companions={
        "*_aiperf.json": ["profile_export_aiperf.csv"],
        "*_aiperf_aggregate.json": ["profile_export_aiperf_aggregate.csv"],
        "*_aiperf_sweep.json": ["profile_export_aiperf_sweep.csv"],
        "profile_export*": [f"{name}.json" for name in _BESIDE_A_RUN],
    },
    swept=lambda keys: [key for key in keys if "." in key],
    unpack=_unpack,
    reshape=_without_summaries,
)
IN_ROWS = replace(TOOL, marks=("metric", "avg|mean|value"), reshape=_transposed)
