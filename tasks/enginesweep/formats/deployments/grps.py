"""Reads GRPS's inference.yml, and the config of the engine that it names."""

import json
from contextlib import suppress
from typing import Any

from enginesweep.backends.tensorrt_llm import engine, options
from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput
from enginesweep.formats.deployments.deployment import Deployment, Launch, Word
from enginesweep.formats.document import Document, value_at
from enginesweep.host import input_limits
from enginesweep.servers import executor
from enginesweep.servers.grps import keys

_VERSION = "0.18.2"
_SHIPPED_CONCURRENCY = 32
_LENGTHS = ("max_seq_len", "max_input_len")


def models(config: Document) -> list[tuple[Launch, dict[str, Any]]]:
    """Returns each model with an engine, and its `inferer_args`."""
    listed, found = value_at(config.data, ("models",)), []
    for index, entry in enumerate(listed if isinstance(listed, list) else ()):
        arguments = value_at(entry, ("inferer_args",))
        if isinstance(arguments, dict) and "gpt_model_path" in arguments:
            place, name = config.location("models", index), str(entry.get("name"))
            server = {"kind": "grps"} | ({"name": name} if listed[1:] else {})
            launch = Launch("grps", [], place, config.path.parent, [name], server=server)
            found.append((launch, keys.as_read(arguments)))
    return found


def _as_built(launch: Launch, engine_dir: object) -> Options:
    """Returns the engine's options that are not the defaults, if the engine is on this host."""
    if not (file := launch.on_this_host(f"{engine_dir}/config.json")) or not file.is_file():
        return {}
    with suppress(BadInput, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        built = engine.settings_in(json.loads(input_limits.read_bytes(file)))
        usual = options.defaults(options.Checkpoint, options.Build)
        return {name: one for name, one in built.items() if one not in (None, usual.get(name))}
    return {}


def deployment(launch: Launch, arguments: dict[str, Any]) -> Deployment:
    found = Deployment("tensorrt-llm", launch, most_users=_SHIPPED_CONCURRENCY)
    if tokenizer := arguments.get("tokenizer_path"):
        found.model = Word(str(tokenizer), launch.place)
    built = _as_built(launch, arguments.get("gpt_model_path"))
    version = str(built.pop("trtllm_version", ""))
    if not version.startswith(options.ENGINE_SERIES):
        version = _VERSION
        found.notes.append(
            f"GRPS is taken to run TensorRT-LLM {version}, since the release in its published "
            "images cannot be swept. If not, change 'trtllm_version' and the server's 'runtime'."
        )
    if not built:
        found.notes.append(
            "The engine is not on this host, so the baseline has trtllm-build's defaults. Add its "
            "build options, such as max_batch_size, to 'baseline'."
        )
    found.settings["trtllm_version"] = version
    found.server = {**(launch.server or {}), "runtime": version}
    found.fixed = {name: built.pop(name) for name in _LENGTHS if name in built}
    lengths = [length for length in found.fixed.values() if isinstance(length, int)]
    found.context_tokens = min(lengths, default=None)
    found.baseline = built
    for key, option, default in executor.KEYS:
        value = keys.in_force(arguments, key)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if value != default and not isinstance(value, list):  # Windows by layer are the model's.
            found.baseline[option] = value
    if keys.in_force(arguments, "gpt_model_type") == "V1":
        found.baseline["batching_type"] = "V1"
    if keys.in_force(arguments, "kv_cache_onboard_blocks") is False:
        found.baseline["kv_dont_onboard_blocks"] = True
    found.notes.append(
        f"GRPS takes {_SHIPPED_CONCURRENCY} requests at once, as it is shipped. For more, give the "
        "server its 'server_conf'."
    )
    return found
