"""Sorts the flags of vLLM and SGLang into the model, the baseline and the deployment's own."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enginesweep.backends import BACKENDS
from enginesweep.backends.server_flags.host_flags import OF_THE_HOST
from enginesweep.backends.server_flags.syntax import Syntax, flag_of
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.option_data import as_data
from enginesweep.formats.deployments import config_files, screening
from enginesweep.formats.deployments.deployment import (
    Deployment,
    Launch,
    Word,
    refusal,
    require_known,
    unknown_in,
)
from enginesweep.formats.document import Document

_PARALLEL = (
    r"(tensor|pipeline|data)_parallel_size|enable_expert_parallel|(tp|pp|dp|ep|attn_dp)_size"
)
_TUNING = re.compile(
    rf"{_PARALLEL}|max_num_seqs|max_num_batched_tokens|gpu_memory_utilization|kv_cache_dtype"
    r"|quantization|enable_(prefix_caching|chunked_prefill)|speculative_config|stream_interval"
    r"|max_cudagraph_capture_size|attention_backend|max_running_requests|chunked_prefill_size"
    r"|max_prefill_tokens|mem_fraction_static|disable_radix_cache|cuda_graph_max_bs_decode"
    r"|enforce_eager|disable_cuda_graph"
)
"""The flags that a sweep may change. Any other belongs to the deployment, and is kept."""
_OF_SEVERAL_MACHINES = re.compile(
    r"nnodes|node_rank|master_addr|(dist|nccl)_init_addr|headless"
    r"|data_parallel_(address|size_local|start_rank|rank|\w*lb)"
)
_MAY_BE_ABBREVIATED = (
    "api_key",
    "admin_api_key",
    "hf_token",
    "config",
    "load_format",
    "download_dir",
)
_CONTEXT = ("max_model_len", "context_length")
_PLAIN = re.compile(r"[\w.+-]+", re.ASCII)
_KEY_VARIABLES = {"vllm": "VLLM_API_KEY", "sglang": "SGLANG_API_KEY"}


@dataclass(frozen=True)
class _Flag:
    option: str
    value: Scalar
    words: Sequence[Word]

    @property
    def place(self) -> str:
        return self.words[0].place


def _syntax_of(program: str) -> Syntax:
    flags = BACKENDS[program].flags
    assert flags
    return flags.syntax


def words_of(config: Document, program: str, notes: list[str]) -> Iterator[Word]:
    """Yields the flags that the server makes of its config file."""
    for key, value in config.data.items():
        flag, place = f"--{key.lstrip('-')}", config.location(key)
        if not re.fullmatch(r"--[A-Za-z][\w.-]*", flag, re.ASCII):
            raise refusal(place, f"has a key that is no flag of {program}. Correct it.")
        value = {"yes": True, "on": True, "no": False, "off": False}.get(str(value).lower(), value)
        if value is False and program == "vllm" and key.startswith(("enable", "async")):
            notes.append(f"vLLM ignores '{key}: false' in a config, so the baseline does too.")
        if value is True:
            yield Word(flag, place)
        elif value is not False and value not in (None, []):
            items = value if isinstance(value, list) else [value]
            texts = (as_text(config_files.as_option(item)) for item in items)
            yield from (Word(text, place) for text in (flag, *texts))


def _parse(words: Sequence[Word], syntax: Syntax) -> Iterator[_Flag]:
    for flag in syntax.parse([word.text for word in words]):
        # A parser takes the start of a flag's name for the flag.
        whole = (
            name for name in _MAY_BE_ABBREVIATED if flag.option[3:] and name.startswith(flag.option)
        )
        yield _Flag(next(whole, flag.option), flag.value, words[flag.start : flag.end])


def _flags(launch: Launch, found: Deployment) -> list[_Flag]:
    """Returns the config file's flags and then the command line's, which win."""
    syntax, flags = _syntax_of(launch.program), list[_Flag]()
    for flag in _parse(launch.words, syntax):
        if flag.option != "config":
            flags.append(flag)
        elif launch.program == "sglang" and len(flag.words) == 1:
            found.notes.append("SGLang ignores --config=FILE, so the baseline does too.")
        else:
            config, _ = config_files.named_by(launch, Word(str(flag.value), flag.place))
            flags[:0] = _parse(list(words_of(config, launch.program, found.notes)), syntax)
    for flag in flags:
        if flag.option == "config":
            raise refusal(flag.place, "a config file names another. Merge the two.")
        screening.has_secret(flag.option, flag.value)  # So that no other flag can show it.
    return flags


def _is_tuning(flag: _Flag, flags: Sequence[_Flag]) -> bool:
    """Tells whether a flag can become an option of the baseline.

    One with inner braces cannot, since they would be taken for another option's name.
    """
    text = as_text(flag.value)
    is_mapping = isinstance(as_data(flag.value), dict) and "{" not in text[1:]
    has_dotted_keys = any(other.option.startswith(f"{flag.option}.") for other in flags)
    is_plain = is_mapping or _PLAIN.fullmatch(text)
    return bool(_TUNING.fullmatch(flag.option) and is_plain and not has_dotted_keys)


def _with_local_paths(flag: _Flag, launch: Launch, absent: list[str]) -> tuple[str, ...]:
    """Returns a flag's words with this host's absolute paths, and adds the rest to `absent`.

    A trial starts in another folder than the deployment, and outside its container.
    """

    def local(path: re.Match[str]) -> str:
        found = launch.on_this_host(path[0])
        if not found and re.search(r"^[/.~]|\.(jinja2?|j2|json)$", path[0]):
            absent.append(path[0])
        return str(found.absolute()) if found else path[0]

    has_paths = re.search("template$|lora_(modules|paths)|tokenizer(_path)?$|_path$", flag.option)
    path = r"(?:^|(?<==))(?!-)[\w.~-]*[/.][\w./+@-]+$"
    return tuple(re.sub(path, local, word.text) if has_paths else word.text for word in flag.words)


def _take_model(flags: list[_Flag], launch: Launch, found: Deployment) -> list[_Flag]:
    """Puts the model and its revision into `found`, and returns the other flags."""
    others, first_word = [], launch.words[0] if launch.words else None
    for flag in flags:
        is_positional = not flag.option and (flag.words[0] is first_word or not found.model)
        if flag.option in ("model", "model_path") or is_positional:
            found.model = Word(as_text(flag.value), flag.place)
        elif flag.option == "revision":
            require_known(flag.words)
            found.revision = flag.words[-1].text.removeprefix("--revision=")
        elif flag.option:
            others.append(flag)
        else:
            require_known(flag.words)
            problem = "a word follows no flag that takes it, so the server would not start."
            remedy = "Give each flag and each value an item of its own, and a switch no value."
            raise refusal(flag.place, f"{problem} {remedy}")
        if flag.option == "served_model_name":
            found.model_hints += [word.text.rpartition("=")[2] for word in flag.words]
    return others


def _unreachable(flags: list[_Flag], launch: Launch, found: Deployment) -> list[str]:
    """Returns the baseline's flags from a variable or a config, where no promotion sees them."""
    if launch.editable is None:
        return []
    seen = Counter(flag.option for flag in _syntax_of(launch.program).parse(launch.editable))
    hidden = Counter(flag.option for flag in flags) - seen
    return [flag_of(option) for option in found.baseline if option in hidden]


def deployment(launch: Launch, *, trust: bool) -> Deployment:
    found = Deployment(launch.program, launch, server=dict(launch.server or {}) or None)
    flags = _take_model(_flags(launch, found), launch, found)
    found.model_hints.append(launch.env.get("STORAGE_URI", "").removeprefix("hf://"))
    spans_machines = launch.machines > 1 or any(
        _OF_SEVERAL_MACHINES.fullmatch(flag.option) and flag.value not in (0, 1) for flag in flags
    )
    has_key = bool(launch.env.get(_KEY_VARIABLES[launch.program]))
    code, secret, absent = list[str](), list[str](), list[str]()
    for flag in flags:
        option, name = flag.option, flag_of(flag.option)
        screening.refuse_fakes(option, flag.value, flag.place)
        has_key |= option == "api_key"
        is_of_a_replica = OF_THE_HOST.fullmatch(option) or _OF_SEVERAL_MACHINES.fullmatch(option)
        if is_of_a_replica or option in ("api_key", "admin_api_key", "hf_token"):
            continue
        variable = unknown_in(*(word.text for word in flag.words)) or ""
        if screening.has_secret(option, flag.value) or screening.is_secret_variable(variable):
            secret.append(name)
            continue
        if not trust and screening.loads_code(option, flag.value):
            code.append(name)
            continue
        require_known(flag.words)
        if any(word.text.startswith("--") for word in flag.words[1:]):
            raise refusal(flag.place, f"a value of {name} starts with '--'. Correct it.")
        if option in _CONTEXT and (length := re.fullmatch(r"(\d+)([kK]?)", as_text(flag.value))):
            found.context_tokens = int(length[1]) * (1000 if length[2] else 1)
        if _is_tuning(flag, flags) and not (spans_machines and re.fullmatch(_PARALLEL, option)):
            found.baseline[option] = flag.value
        else:
            found.args.append(_with_local_paths(flag, launch, absent))
    if has_key:
        screening.name_api_key(found, _KEY_VARIABLES[launch.program])
    found.notes += screening.left_out_as_code(code) + screening.left_out_as_secret(secret)
    if unreachable := _unreachable(flags, launch, found):
        found.server = None
        found.notes.append(
            f"The server gets {', '.join(unreachable)} from a variable or a config. For a "
            "promotion to change them, move them to the command line."
        )
    if absent:
        found.notes.append(f"The worker needs {', '.join(absent)}, which this host does not have.")
    if spans_machines:
        found.notes.append(
            "The server spans several machines. A trial has one, which needs all their devices, "
            "and the parallel sizes are not swept."
        )
    if any(re.match("--(kv.transfer.config|disaggregation)", words[0]) for words in found.args):
        found.notes.append("Trials keep the KV transfer flags, so they may reach the same peers.")
    screening.take_variables(launch, found, trust=trust)
    return found
