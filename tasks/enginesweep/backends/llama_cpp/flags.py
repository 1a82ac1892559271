"""llama-server's settings, the same for the trial that measures and the config that ships."""

from collections.abc import Mapping

from enginesweep.core.fields import Scalar, as_text

ENGINE_FILE = "model.gguf"

# The long flag, then the other names that a presets file may have for it (llama.cpp build 9222).
# The last is its environment variable.
SPELLINGS = {
    "model": ("m", "LLAMA_ARG_MODEL"),
    "parallel": ("np", "LLAMA_ARG_N_PARALLEL"),
    "ctx-size": ("c", "LLAMA_ARG_CTX_SIZE"),
    "batch-size": ("b", "LLAMA_ARG_BATCH"),
    "ubatch-size": ("ub", "LLAMA_ARG_UBATCH"),
    "threads": ("t", "LLAMA_ARG_THREADS"),
    "flash-attn": ("fa", "LLAMA_ARG_FLASH_ATTN"),
    "cache-type-k": ("ctk", "LLAMA_ARG_CACHE_TYPE_K"),
    "cache-type-v": ("ctv", "LLAMA_ARG_CACHE_TYPE_V"),
    "cache-ram": ("cram", "LLAMA_ARG_CACHE_RAM"),
    "gpu-layers": ("ngl", "n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"),
    "fit": ("LLAMA_ARG_FIT",),
}


def flags(engine_file: str, settings: Mapping[str, Scalar]) -> dict[str, str]:
    """Returns every flag with its value, since another version could change a default."""
    # With `fit` on, the server would adjust settings to the memory that is free at the moment.
    values = {**settings, "model": engine_file, "fit": "off"}
    return {flag: as_text(values[flag.replace("-", "_")]) for flag in SPELLINGS}
