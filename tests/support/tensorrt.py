"""Models and TensorRT Cloud files for the tests."""

import json

from enginesweep.models import known_shapes
from support.project import write_tokenizer

LLAMA = "meta-llama/llama-3.1-8b"
REQUESTS = {"concurrency": 4, "input_tokens_mean": 64, "output_tokens_mean": 16}
DYNAMIC = dict.fromkeys(
    [
        "enable_chunked_context",
        "scheduler_policy",
        "multi_block_mode",
        "enable_context_fmha_fp32_acc",
        "kv_cache_free_gpu_mem_fraction",
        "enable_kv_cache_reuse",
        "cuda_graph_mode",
        "cuda_graph_cache_size",
    ]
)


def write_model(folder, name=LLAMA):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(known_shapes.config_of(name)))
    (folder / "model.safetensors").write_text("weights")
    write_tokenizer(folder / "tokenizer.json")
    return folder


def source(model, kind="huggingface_checkpoint", **keys):
    """A folder stands for a Hub repo, as it does in any sweep."""
    return {"type": kind, "source": {"source_type": "huggingface_repo", "id": str(model), **keys}}


def profile(static=None, **requests):
    own = (
        {"static_runtime_config": {"benchmarking_tool": "gptManagerBenchmark", **static}}
        if static
        else {}
    )
    return {"requests_config": REQUESTS | requests, **own}


def cloud(model, build=(), dynamic=(), gpu="H100", search=(), benchmark=(), **keys):
    recipe = {"trtllm_version": "0.18.2", "recipe_name": "trtllm_trtcloud"}
    own = {"dynamic_runtime_config": DYNAMIC | dict(dynamic), "perf_configs": [profile()]}
    config = {
        "build_inputs": [source(model)],
        "hardware": {"gpu": gpu},
        "search_strategy": {"name": "grid", "use_priority_trials": False, **dict(search)},
        "trtllm_build": recipe | dict(build),
        "benchmark": own | dict(benchmark),
    }
    return {"sweep_config": config | keys}


def write(project, data):
    project.file.write_text(json.dumps(data, indent=1))
    return project
