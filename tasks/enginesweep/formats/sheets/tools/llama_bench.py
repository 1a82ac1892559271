"""The output of llama.cpp's `llama-bench`: Markdown, CSV, JSON and JSON Lines.

Checked against ggml-org/llama.cpp at 042ba79e (`tools/llama-bench/README.md`), and on its real
output. A test's rate counts the prompt's tokens and the generated ones together, for one user.
"""

import re
from dataclasses import replace

from enginesweep.core.result_rows import Row, Sheet
from enginesweep.formats.sheets.headers import ONLY_TELLS_APART
from enginesweep.formats.sheets.tables import Table, tidy
from enginesweep.formats.sheets.tools.interface import Tool, plain

_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: ?@ ?d(\d+))?", re.IGNORECASE)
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
        counts = {cell: list(found.groups("0")[:2]) for cell, found in tests.items()}
        table = _with_columns(table, "test", ["n_prompt", "n_gen"], counts)
    key = next((key for key in ("model_type", "model") if key in keys), None)
    if key and "quantization" not in keys and (models := matches(key, _MODEL)):
        names = {cell: [cell, ""] for cell in matches(key, re.compile(".+"))}
        names |= {cell: list(found.groups()) for cell, found in models.items()}
        table = _with_columns(table, key, ["model kind", "model quantization"], names)
    return table


def _depth(row: Row) -> int:
    """Returns the tokens that were in the cache before the test."""
    test = _TEST.fullmatch(str(row.setup.options.get("test")))
    depth = row.setup.options.get("n_depth") or (test and test[3])
    return int(str(depth)) if str(depth).isdecimal() else 0


def _convert(sheet: Sheet) -> None:
    """Turns each test's rate into the metrics that it measures."""
    has_prompts = any(row.input_tokens for row in sheet.rows)
    for row in sheet.rows:
        prompt, output, rate = row.input_tokens or 0, row.output_tokens, row.metrics.get(_RATE)
        if output is None or not prompt + output:
            row.doubt = row.doubt or "its test does not say whether the rate is of the output"
        if not rate or output is None or not prompt + output:
            continue
        row.input_tokens = prompt + _depth(row)
        row.concurrency, ms = row.concurrency or 1, 1000 * (prompt + output) / rate
        if not output:
            row.metrics |= {_RATE: None, "ttft_mean_ms": ms}
        elif prompt:
            row.metrics |= {_RATE: 1000 * output / ms, "e2e_mean_ms": ms}
        else:
            row.metrics["tpot_mean_ms"] = ms / output
    if has_prompts:
        sheet.warnings.append(
            f"{sheet.name}: a rate of llama-bench counts the prompt too. So a test such as pp512 "
            "gives ttft_mean_ms and no output rate, and pp512+tg128 is counted by its output alone."
        )


TOOL = Tool(
    name="llama-bench",
    # Its script that compares commits writes a `t/s COMMIT` for each.
    marks=(r"t/s.*|tok(en)?s?/s(ec)?|avg_ts", "test|avg_ts", "test|n_gen"),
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
        # Two files may have one kind and quantization.
        "size|model_size": ONLY_TELLS_APART,
        r"params|model_n_params|build_number|test_time|(avg|stddev|samples)_[nt]s|speedup"
        r"|cuda|opencl|vulkan|kompute|metal|sycl|rpc|gpu_blas|blas": "",
    },
    varied="model_filename|build_commit",
    reshape=_split,
    finish=_convert,
)
