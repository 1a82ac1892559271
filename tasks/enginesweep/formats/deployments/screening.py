"""Decides what of an untrusted file may go into a sweep file, which is trusted and is stored."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from enginesweep.core.config.space import SECRET_NAME
from enginesweep.core.fields import Scalar
from enginesweep.core.option_data import as_data
from enginesweep.formats.deployments.deployment import Deployment, Launch, refusal, unknown_in
from enginesweep.host import input_limits, secrets

# At the end only, since `long_prefill_token_threshold` is no secret.
_SECRET_KEY = re.compile(
    r"(^|[_.-])(token|secret|pass(word|wd|phrase)?|(api|access|secret|private)?_?keys?"
    r"|key_id|credentials?|auth(orization)?(_header)?|connection_string|licen[cs]e|cookie|dsn)$",
    re.IGNORECASE,
)
_OF_A_TOKENIZER = re.compile(r"(^|[_.])(eos|bos|pad|unk|start|end|stop|image|per|max)_token$")
_LOOKS_SECRET = re.compile(
    r"\b(hf_[A-Za-z0-9]{20,}|(sk|nvapi)-[\w-]{16,}|AKIA[A-Z0-9]{16}|Bearer \S"
    r"|(?i:authorization: *|((account|access|api|secret)_?key|password|secret|sig)=)\S)"
)
_CODE_KEY = re.compile(
    r"remote_code|plugin|middleware|logits?_processor|hooks?\b|handler|weight_loader|auto_map"
    r"|(^|[_.])(cls|class|module_path)(_|\b)|connector_module|inductor_(passes|compile_config)"
    r"|tool_server|log(ging)?_config|custom_tokenizer|nsight|worker_path|runtime_env"
    r"|cache_dir|dump_path",
    re.IGNORECASE,
)
# A name to import, a file of code, a file of further settings, or a mapping that is not JSON.
_CODE_VALUE = re.compile(
    r"[A-Za-z_]\w*([.:][A-Za-z_]\w*)+|custom_class|.*\.(py|so|pkl)(\W.*)?|@.*|\{[^\0]*:[^\0]*",
    re.DOTALL,
)
_NAMES_NO_CODE = re.compile(r"served_model_name|chat_template|lora_(modules|paths)|ignore_patterns")
_CODE_FLAGS = """trust_remote_code middleware worker_cls worker_extension_cls scheduler_cls
    logits_processors tool_parser_plugin reasoning_parser_plugin io_processor_plugin tool_server
    log_config_file logging_config model_class_overrides forward_hooks custom_weight_loader
    custom_sigquit_handler enable_custom_logit_processor"""
_FAKE_DRAFTS = re.compile(r"SIMULATE_ACC|FORCE_NUM_ACCEPTED|FORCE_LOAD_FORMAT|ROUTING_SIMULATION")

# Only a server's own variables can be kept. Any other may be read by a loader or an interpreter.
_OF_A_SERVER = re.compile(
    r"(VLLM|SGLANG|SGL|TRTLLM|TLLM|NCCL|GGML|FLASHINFER|NEURON)_[A-Z0-9_]+|OMP_NUM_THREADS"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|CUDA_DEVICE_MAX_CONNECTIONS|SAFETENSORS_FAST_GPU"
)
_OF_THE_HOST = re.compile(
    r"_(PATH|DIR|ROOT|FOLDER|FILE|HOME|HOST|IP|PORT|ADDR|URL|IFNAME|HCA|RANK|USAGE|TRACK|BIND|LOG"
    r"|LOGGING|DEBUG|DUMP|MODELSCOPE|VISIBLE)(_|$)"
)
_CODE_VARIABLE = re.compile(
    r"^(LD_|PYTHON(PATH|STARTUP|HOME)|BASH_ENV)|_(PLUGINS?|SO|LIB|MODULE|PACKAGE|INSECURE|REMOTE"
    r"|DEV_MODE|COMPILER|NVCC|CC|CXX|C(UDA)?FLAGS|LDFLAGS|CMD|COMMAND|CONFIG)(_|$)|^NCCL_NET$"
)
_PLAIN = re.compile(r"([\w,:=+-]|\.(?=\d)){0,80}", re.ASCII)
"""Neither a path nor a name to import."""


def _leaves(key: str, data: Any) -> Iterator[tuple[str, Any]]:
    """Yields each value inside JSON with its dotted key."""
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        input_limits.require_bounded(data, f"the value of {key}")
        data = as_data(data.strip())
    if isinstance(data, dict):
        for name, inner in data.items():
            yield from _leaves(f"{key}.{name}", inner)
    elif isinstance(data, list):
        for item in data:
            yield from _leaves(key, item)
    else:
        yield key, data


def is_secret_variable(name: str, value: str = "") -> bool:
    """Tells whether a variable holds a secret. A count is none, as in `TOKEN_BUDGET=8192`."""
    is_count = re.search("TOKEN", name) and re.fullmatch(r"\d{1,7}", value)
    return bool(SECRET_NAME.search(name) or _SECRET_KEY.search(name)) and not is_count


def has_secret(option: str, value: Scalar) -> bool:
    """Tells whether a flag holds a secret. From then on, no message shows that secret."""
    found = False
    for key, leaf in _leaves(option, value):
        text, name = str(leaf), to_snake(key)
        is_named = _SECRET_KEY.search(name) and not _OF_A_TOKENIZER.search(name)
        if is_named and not isinstance(leaf, bool | None):
            secrets.hide(text)
            found = True
        found |= bool(_LOOKS_SECRET.search(text)) or secrets.redact(text) != text
    return found


def loads_code(option: str, value: Scalar) -> bool:
    """Tells whether a flag can make the server import or run something that the file chose."""
    # A parser takes the start of a flag's name for the flag.
    is_cut_short = any(name.startswith(option) for name in _CODE_FLAGS.split())
    if is_cut_short and not option.endswith("_parser") and value is not False:
        return True
    for key, leaf in _leaves(option, value):
        if leaf is not False and leaf is not None and _CODE_KEY.search(key):
            return True
        if not _NAMES_NO_CODE.fullmatch(option) and _CODE_VALUE.fullmatch(str(leaf)):
            return True
    return False


def refuse_fakes(option: str, value: Scalar, place: str) -> None:
    """Refuses a benchmark's set-up, whose output is corrupt."""
    for key, leaf in _leaves(option, value):
        if key.endswith("load_format") and str(leaf).lower() == "dummy":
            raise refusal(place, f"{key} is dummy, which makes up the weights. Remove it.")
        if "synthetic" in key or (key.endswith("_method") and leaf == "synthetic"):
            raise refusal(place, f"{key} fakes accepted drafts, which corrupts output. Remove it.")


def left_out_as_code(names: list[str]) -> list[str]:
    if not names:
        return []
    return [
        f"Trials run without {', '.join(names)}, which can load code. If you trust the file and "
        "its model, write the sweep again with --trust."
    ]


def left_out_as_secret(names: list[str]) -> list[str]:
    return [f"Trials run without {', '.join(names)}, which may hold a secret."] if names else []


def name_api_key(found: Deployment, variable: str) -> None:
    """Sets the space's `api_key_env`, and notes that the key is not copied.

    The caller chooses the variable, since the file could name another secret of the worker.
    """
    found.settings["api_key_env"] = variable
    found.notes.append(
        f"The API key is not copied. Set {variable} before a run; any value suits the trials."
    )


def take_variables(launch: Launch, found: Deployment, *, trust: bool) -> None:
    """Puts the server's own variables into the space's `env`, and notes those left out."""
    env: dict[str, str] = {}
    code, unread, secret = list[str](), list[str](), list[str]()
    for name, text in launch.env.items():
        if _FAKE_DRAFTS.search(name) and text not in ("", "0", "-1"):
            raise refusal(launch.place, f"{name} fakes the model's work. Remove it.")
        is_own = _OF_A_SERVER.fullmatch(name) and not _OF_THE_HOST.search(name)
        is_code = _CODE_VARIABLE.search(name) and re.fullmatch(r"\w+", name, re.ASCII)
        if not (is_own or is_code) or re.search("API_?KEY", name):
            continue
        if is_secret_variable(name) or has_secret("", text):
            secret.append(name)
        elif unknown_in(text) is not None:
            unread.append(name)
        elif not trust and (is_code or not _PLAIN.fullmatch(text)):
            code.append(name)
        else:
            env[name] = text
    if env:
        found.settings["env"] = env
    found.notes += left_out_as_code(code) + left_out_as_secret(secret)
    if unread:
        found.notes.append(f"Trials run without {', '.join(unread)}, for which there is no value.")
    if {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} & launch.env.keys():
        found.notes.append("The Hub token is not copied. If the model is gated, set HF_TOKEN.")


def hide_secrets(env: Mapping[str, str]) -> None:
    """Keeps the values of secret variables out of messages, and out of flags that are copied."""
    secrets.hide(*(text for name, text in env.items() if is_secret_variable(name)))
