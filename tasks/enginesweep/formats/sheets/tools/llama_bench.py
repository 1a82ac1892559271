"""The output of llama.cpp's `llama-bench`: Markdown, CSV, JSON and JSON Lines.

Checked against ggml-org/llama.cpp at 042ba79e (`tools/llama-bench/README.md`), and on its real
output. A test's rate counts the prompt's tokens and the generated ones together, for one user.
"""

import re
from dataclasses import replace

from enginesweep.core.result_rows import Sheet
from enginesweep.formats.sheets.tables import Table, tidy
from enginesweep.formats.sheets.tools.interface import Tool, plain

_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: ?@ ?d\d+)?", re.IGNORECASE)
_MODEL = re.compile(r"(.+?) (?:mostly |all )?((?:B?F\d\d|[IT]?Q\d|(?:MX|NV)FP\d).*)")
_RATE = "output_tokens_per_s"


def _with_columns(table: Table, key: str, names: list[str], parts: dict[str, list[str]]) -> Table:
    """Adds columns, whose cells are the parts of the one under `key`."""
    position, width = list(map(plain, table.header)).index(key), len(table.header)
    lines = [
        (n, [*cells[:width], *parts.get(tidy(cells[position]), [""] * len(names)), *cells[width:]])
        if len(cells) >= width
        else (n, cells)
        for n, cells in table.lines
    ]
    return replace(table, header=[*table.header, *names], lines=lines)


def _split(table: Table) -> Table | None:
    """Takes a test's name apart into its token counts, and a model's into kind and quantization."""
    keys = list(map(plain, table.header))

    def matches(key: str, pattern: re.Pattern[str]) -> dict[str, re.Match[str]]:
        position = keys.index(key)
        cells = {tidy(line[position]) for _, line in table.lines if len(line) > position}
        return {cell: found for cell in cells if cell and (found := pattern.fullmatch(cell))}

    if "test" in keys and "n_gen" not in keys:
        if not (tests := matches("test", _TEST)):
            return None
        counts = {cell: list(found.groups("0")) for cell, found in tests.items()}
        table = _with_columns(table, "test", ["n_prompt", "n_gen"], counts)
    key = next((key for key in ("model_type", "model") if key in keys), None)
    if key and "quantization" not in keys and (models := matches(key, _MODEL)):
        names = {cell: [cell, ""] for cell in matches(key, re.compile(".+"))}
        names |= {cell: list(found.groups()) for cell, found in models.items()}
        table = _with_columns(table, key, ["model kind", "model quantization"], names)
    return table


def _convert(sheet: Sheet) -> None:
    """Turns each test's rate into the metrics that it measures."""
    for row in sheet.rows:
        prompt, output, rate = row.input_tokens or 0, row.output_tokens, row.metrics.get(_RATE)
        if not rate or output is None or not prompt + output:
            continue
        row.concurrency, ms = row.concurrency or 1, 1000 * (prompt + output) / rate
        if not output:
            row.metrics |= {_RATE: None, "ttft_mean_ms": ms}
        elif prompt:
            row.metrics |= {_RATE: 1000 * output / ms, "e2e_mean_ms": ms}
        else:
            row.metrics["tpot_mean_ms"] = ms / output
    if any(row.input_tokens for row in sheet.rows):
        sheet.warnings.append(
            f"{sheet.name}: a rate of llama-bench counts the prompt too. So a test such as pp512 "
            "gives ttft_mean_ms and no output rate, and pp512+tg128 is counted by its output alone."
        )


TOOL = Tool(
    name="llama-bench",
    marks=("t/s|avg_ts", "test|n_gen"),
    fields={
        "model kind": "model",
        "model_type": "model",
        "model quantization": "option:quantization",
        "gpu_info": "hardware",
        "cpu_info": "hardware",
        "backends": "backend",
        "devices": "option:device",
        "n_prompt": "input_tokens",
        "n_gen": "output_tokens",
        "avg_ts": _RATE,
        "t/s": _RATE,
    },
    unread={
        r"size|params|model_size|model_n_params|build_number|test_time|(avg|stddev|samples)_[nt]s"
        r"|cuda|opencl|vulkan|kompute|metal|sycl|rpc|gpu_blas|blas": ""
    },
    varied="model_filename|build_commit",
    reshape=_split,
    finish=_convert,
)
