"""Models on the loopback Hub and cache configs, for the tests of the neuron backend."""

import json

from enginesweep.models import known_shapes
from standins.optimum_cli import PUBLIC_REPO

TINY = "TinyLlama/TinyLlama-1.1B-Chat-v1.0"
QUICK = {
    "workloads": [
        {"input_tokens": 16, "output_tokens": 8, "concurrency": [1, "batch_size"], "requests": 6}
    ]
}


def entry(batch_size=1, sequence_length=512, tensor_parallel_size=2, **keys):
    shape = {"batch_size": batch_size, "sequence_length": sequence_length}
    return shape | {"tensor_parallel_size": tensor_parallel_size, **keys}


def push_model(hub, project, repo, like=TINY, weights="weights", **changes):
    """With the config of a real model, and returns its commit."""
    config = known_shapes.config_of(known_shapes.entry_for(like)) | {"vocab_size": 600} | changes
    tokenizer = (project.model / "tokenizer.json").read_text()
    if PUBLIC_REPO not in hub.heads:
        hub.push(PUBLIC_REPO, {"README.md": ""})
    files = {"config.json": json.dumps(config), "tokenizer.json": tokenizer}
    return hub.push(repo, files | {"model.safetensors": weights})
