"""Reads what TensorRT-LLM's programs print. MPI ranks and other libraries write in between."""

import math
import re

from enginesweep.core.config.space import Options
from enginesweep.core.errors import FailureKind
from enginesweep.core.metrics import Metrics
from enginesweep.host.processes.root_cause import Symptoms

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|nan|inf)"
_MIB = 1 << 20

_KNOWN: tuple[tuple[FailureKind, str, str], ...] = (
    # These also appear when TensorRT only skips a tactic. Symptoms count after a failure alone.
    (
        "out_of_memory",
        r"Error Code 2: OutOfMemory|Requested amount of GPU memory|scratch space, but only",
        "Lower max_num_tokens or max_batch_size, quantize, or raise tp_size.",
    ),
    (
        "out_of_memory",
        r"CUDA runtime error in .* out of memory|CUDA out of memory",
        "Lower kv_cache_free_gpu_mem_fraction or max_num_tokens, quantize, or raise tp_size.",
    ),
    (
        "out_of_memory",
        r"exited on signal 9",
        "The host's memory may have run out, not the GPU's.",
    ),
    (
        "invalid",
        r"engine plan file is (not compatible|generated on an incompatible)",
        "An engine loads only with the TensorRT and the kind of GPU that built it.",
    ),
    (
        "invalid",
        r"Option \S+ does not exist|Extra inputs are not permitted|got invalid argument",
        "This release does not know a setting. 'enginesweep doctor' compares the flags.",
    ),
    (
        "unavailable",
        r"^\S*ConnectionError|Couldn't reach|Couldn't find a module script",
        "The script downloads its data. On a worker with no internet, set the space's "
        "calib_dataset, rouge_dataset_dir and rouge_dir.",
    ),
    (
        "unavailable",
        r"ImportError: libnvinfer\S*: cannot open shared object",
        "Put TensorRT's lib folder, such as /usr/local/tensorrt/lib, into LD_LIBRARY_PATH.",
    ),
)
SYMPTOMS: Symptoms = tuple((kind, pattern) for kind, pattern, _ in _KNOWN)
REMEDIES = {pattern: remedy for _, pattern, remedy in _KNOWN}

_LATENCIES = {
    "sequence_latency": "e2e",
    "time_to_first_token": "ttft",
    "inter_token_latency": "tpot",
}
_STATISTICS = {"min": "min", "avg": "mean", "p50": "p50", "p90": "p90", "p99": "p99"}
BENCHMARK_METRICS = {
    "token_throughput(token/sec)": "output_tokens_per_s",
    "seq_throughput(seq/sec)": "requests_per_s",
    **{
        f"{theirs}_{latency}(ms)": f"{name}_{ours}_ms"
        for latency, name in _LATENCIES.items()
        for theirs, ours in _STATISTICS.items()
    },
}
"""gptManagerBenchmark's names, and ours."""


def figures(output: str) -> dict[str, float]:
    """Returns the finite figures of gptManagerBenchmark, by its own names."""
    found = re.findall(rf"\[BENCHMARK\] (.+) ({_NUMBER})\s*$", output, re.M)
    return {name: float(text) for name, text in found if math.isfinite(float(text))}


def metrics(printed: dict[str, float]) -> Metrics:
    """Returns our metrics of those figures. The tool prints a zero for one with no samples."""
    known = (name for name in printed if name in BENCHMARK_METRICS)
    return {BENCHMARK_METRICS[name]: printed[name] or None for name in known}


def build_facts(output: str) -> Options:
    """Returns the facts of trtllm-build's log. Of the ranks' memory, the largest counts."""

    def largest(pattern: str, unit: float = 1) -> float | None:
        values = [float(text) / unit for text in re.findall(pattern, output)]
        return round(max(values), 2) if values else None

    clock = re.findall(r"Total time of building all engines: (\d+):(\d+):(\d+)", output)
    facts: Options = {
        "builder_s": sum(int(n) * 60**at for at, n in enumerate(clock[-1][::-1]))
        if clock
        else None,
        "peak_host_memory_mb": largest(r"Build phase peak memory: ([\d.]+) MB"),
        "peak_gpu_memory_mib": largest(r"memory allocators: CPU \d+ MiB, GPU (\d+) MiB"),
        "weights_mib": largest(r"Total Weights Memory: (\d+)", _MIB),
        "activations_mib": largest(r"Total Activation Memory: (\d+)", _MIB),
    }
    return {name: value for name, value in facts.items() if value is not None}


def completions(output: str) -> dict[int, str]:
    """Returns run.py's texts by the prompt's position. They may have line breaks and quotes."""
    found = {}
    for part in re.split(r'^(?=(?:Input|Output) \[Text \d+[^\]]*\]: ")', output, flags=re.M):
        part = re.split(r"\n\[(?:TensorRT-LLM|\d\d/\d\d/\d{4}-)", part)[0]
        if text := re.match(r'Output \[Text (\d+) Beam 0\]: "(.*)"\s*$', part, re.S | re.M):
            found[int(text[1])] = text[2]
    return found


def rouge1(output: str, system: str) -> float | None:
    """Returns summarize.py's ROUGE-1 for `system`, which is "TensorRT-LLM" or "HF"."""
    block = re.search(rf"{system} beam 0 result(.*?)(?= beam \d+ result|\Z)", output, re.S)
    score = block and re.search(rf"rouge1\s*: ({_NUMBER})", block[1])
    return float(score[1]) if score and math.isfinite(float(score[1])) else None
