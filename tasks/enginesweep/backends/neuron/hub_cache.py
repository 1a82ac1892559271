"""Looks a decoder up in a Neuron cache repo on the Hub, with huggingface-hub alone.

The registry files an entry under a digest of the model's config as transformers normalises it,
which cannot be had without transformers. But each model's first entry is also filed under the
model's name, and the digest can be computed from that.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from enginesweep.backends.interface import Job
from enginesweep.backends.neuron import toolchain
from enginesweep.backends.neuron.options import DECODER_TASK, Export, Settings
from enginesweep.core.errors import Unavailable
from enginesweep.core.records.run import Toolchain
from enginesweep.host import deadline
from enginesweep.models import resolve

PUBLIC_REPO = "aws-neuron/optimum-neuron-cache"
REPO_VARIABLE = "CUSTOM_CACHE_REPO"
TIMEOUT_S = 60
"""For all of a look-up, which holds leased cores."""
_NOT_CONFIG = ("neuron", "_entry_class", "_model_id", "_task")
_MOST_RELATIVES = 100

Entry = dict[str, Any]


def custom_repo(job: Job) -> str | None:
    """Returns the one cache repo that optimum-neuron would use in place of the public one."""
    from huggingface_hub import constants

    env = {**os.environ, **job.space.environment(job.options)}
    if named := Settings(**job.space.settings).cache_repo or env.get(REPO_VARIABLE):
        return named
    saved = Path(env.get("HF_HOME") or constants.HF_HOME, "optimum_neuron_custom_cache")
    return (saved.read_text().strip() or None) if saved.is_file() else None


def architecture_digest(entry: Entry) -> str:
    config = {key: value for key, value in entry.items() if key not in _NOT_CONFIG}
    described = {"model_type": entry.get("model_type"), "task": entry["_task"], "config": config}
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()


def _files(repo: str, folder: str) -> list[str]:
    from huggingface_hub import HfApi, errors

    try:
        listed = HfApi().list_repo_tree(repo, folder, recursive=True)
        return sorted(item.path for item in listed if item.path.endswith(".json"))
    except errors.EntryNotFoundError:
        return []


def _read(repo: str, path: str) -> Entry:
    """Returns a registry entry, which is empty if it is damaged or of an unknown format."""
    from huggingface_hub import hf_hub_download

    try:
        entry = json.loads(Path(hf_hub_download(repo, path)).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError):
        return {}
    return entry if isinstance(entry, dict) and isinstance(entry.get("neuron"), dict) else {}


def _same_architecture(entry: Entry, config: Mapping[str, Any]) -> bool:
    """Tells whether the entry is for a model with this config.

    Only shared keys are compared, because transformers adds and drops those with their defaults.
    """
    dtype = config.get("dtype") or config.get("torch_dtype")
    return (
        entry.get("_task") == DECODER_TASK
        and entry.get("rope_scaling") == config.get("rope_scaling")
        and dtype in (None, entry["neuron"].get("torch_dtype"))
        and all(entry[key] == config[key] for key in entry.keys() & config.keys())
    )


def _entries(repo: str, registry: str, job: Job) -> Iterator[Entry]:
    """Yields the model's entries, then those of models with the same config, such as its base."""
    config = resolve.read_json(job.model, "config.json")
    config = config.get("text_config") or config
    by_name = f"{registry}/{config.get('model_type')}"
    aliases = _files(repo, by_name)
    own = [path for path in aliases if path.startswith(f"{by_name}/{job.model.id}/")]
    listed: set[str] = set()
    for path in own + [path for path in aliases if path not in own][:_MOST_RELATIVES]:
        if _same_architecture(alias := _read(repo, path), config):
            yield alias
            if (digest := architecture_digest(alias)) not in listed:
                listed.add(digest)
                yield from (_read(repo, file) for file in _files(repo, f"{registry}/{digest}"))


def has(repo: str, job: Job, export: Export, found: Toolchain) -> bool:
    """Tells whether the registry lists these graphs. Raises Unavailable if it cannot be read."""
    from huggingface_hub import errors

    optimum_neuron, compiler = toolchain.versions(found)
    registry = f"neuronxcc-{compiler}/0_REGISTRY/{optimum_neuron}"
    wanted = recorded_shape(export, found).items()
    try:
        listed = (wanted <= e.get("neuron", {}).items() for e in _entries(repo, registry, job))
        return deadline.within(TIMEOUT_S, lambda: any(listed))
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = " Check its name, and HF_TOKEN." if status in (401, 403, 404) else ""
        raise Unavailable(f"The cache repo {repo} answered HTTP {status}.{remedy}") from None
    except Exception as error:
        # The Hub client's transport is httpx or httpx2, by its version.
        if (
            isinstance(error, OSError | errors.HFValidationError)
            or "httpx" in type(error).__module__
        ):
            raise Unavailable(f"Could not read the cache repo {repo}: {error}") from None
        raise


def recorded_shape(export: Export, found: Toolchain) -> dict[str, object]:
    """Returns the export's shape as neuron_config.json and the registry have it."""
    return {
        "batch_size": export.batch_size,
        "sequence_length": export.sequence_length,
        "tp_degree": export.cores,
        "target": found.target,
    }
