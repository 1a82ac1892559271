"""Reads the settings in force from a running SGLang's `/server_info`."""

import json
import re
from typing import Any

from enginesweep.backends.server_flags.read_back import DTYPE_ALIASES, ServerView, same_value
from enginesweep.core.config.space import Options
from enginesweep.core.fields import Scalar, as_text

# It shows its own API keys, and its command line has them too.
_SECRET = re.compile(r".*(_key(_b)?|password)|watermark_config|launch_command")
_OTHER_NAMES = {
    "dtype": DTYPE_ALIASES,
    "kv_cache_dtype": {"bf16": "bfloat16"},
    "attention_backend": {"nsa": "dsa", "compressed": "dsv4"},
    "speculative_algorithm": {"nextn": "eagle", "frozen_kv_mtp": "eagle"},
}
_CONSERVATIVENESS_WITH_ATTENTION_DP = 0.3


def server_info(view: ServerView) -> dict[str, Any]:
    """Returns the page, which is empty if the server does not give it."""
    try:
        info = json.loads(view.get("/server_info") or view.get("/get_server_info") or "")
    except ValueError:
        return {}
    return info if isinstance(info, dict) else {}


def _as_flags(found: dict[str, Any], command: list[str]) -> dict[str, Any]:
    """Undoes what attention DP makes of other flags, which is what those flags mean under it."""
    is_old_form = found.pop("enable_dp_attention", False)
    ranks = found.get("attn_dp_size") or (found.get("dp_size") if is_old_form else 1)
    if not isinstance(ranks, int) or ranks == 1:
        return found
    if isinstance(chunk := found.get("chunked_prefill_size"), int) and chunk > 0:
        found["chunked_prefill_size"] = chunk * ranks
    if isinstance(share := found.get("schedule_conservativeness"), float):
        found["schedule_conservativeness"] = round(share / _CONSERVATIVENESS_WITH_ATTENTION_DP, 9)
    if "--enable-dp-attention" in command:  # The ranks may have been given as either size.
        found.pop("attn_dp_size", None)
        found.pop("dp_size", None)
    return found


def read_settings(view: ServerView) -> Options:
    """Leaves out secrets, and what is a list or a mapping, which SGLang reshapes."""
    info = server_info(view)
    plain = {
        option: value
        for option, value in info.items()
        if not _SECRET.fullmatch(option) and not isinstance(value, dict | list)
    }
    if plain.get("speculative_algorithm") == "NGRAM":
        plain.pop("speculative_eagle_topk", None)  # It is a copy of another flag.
    return _as_flags(plain, str(info.get("launch_command")).split())


def is_same(option: str, asked: Scalar, found: Scalar) -> bool:
    wanted, seen = as_text(asked).lower(), as_text(found).lower()
    if option == "quantization":  # It may report the kernel that it chose, such as awq_marlin.
        return (found is None) == (wanted == "unquant") or wanted == seen
    if asked is False and found is None:
        return True
    if re.fullmatch(r"[\d.]+[kmgt]i?", wanted):
        return True
    names = _OTHER_NAMES.get(option, {})
    return same_value(option, names.get(wanted, wanted), names.get(seen, seen))
