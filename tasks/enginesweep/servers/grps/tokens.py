"""What a GRPS config says of its model's tokens, worked out from the tokenizer's files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.core.fields import listed
from enginesweep.core.model import Model
from enginesweep.host import input_limits
from enginesweep.models import resolve
from enginesweep.servers.interface import NoConfig

# A style is a prompt format written in C++. Each is known by marks that its chat template has,
# and the first that matches counts.
_MARKS = {
    "deepseek-r1": ("<\uff5cAssistant\uff5c>",),
    "llama3": ("<|start_header_id|>", "<|eot_id|>"),
    "phi4": ("<|im_start|>", "<|im_sep|>"),
    "qwen3": ("<|im_start|>", "enable_thinking"),
    "qwq": ("<|im_start|>", "<think>"),
    "qwen2.5": ("<|im_start|>", "<tool_call>"),
    "internlm2": ("<|im_start|>", "<|action_start|>"),
    "qwen": ("<|im_start|>", "<|im_end|>"),
    "gemma3": ("<start_of_turn>", "<start_of_image>"),
    "glm4": ("[gMASK]", "<sop>"),
    "chatglm3": ("[gMASK]", "<|user|>"),
    "phi3": ("<|user|>", "<|assistant|>", "<|end|>"),
}
_MAX_TEMPLATE_BYTES = 256 << 20
TEXT_STYLES = (*_MARKS, "qwq-preview")
_TURN_ENDS = {
    "llama3": ("<|eot_id|>",),
    "phi3": ("<|end|>",),
    "gemma3": ("<end_of_turn>",),
    "glm4": ("<|user|>", "<|observation|>"),
    "chatglm3": ("<|user|>", "<|observation|>"),
    "deepseek-r1": (),
}


@dataclass(frozen=True)
class Tokens:
    special: dict[str, int]
    """The ids of the tokens that a reply must not show."""
    added: dict[str, int]
    """Those, and the other tokens beyond the vocabulary."""
    end_ids: list[int]
    """The tokenizer's own comes first."""
    pad_id: int | None
    template: str

    @property
    def style(self) -> str | None:
        """GRPS's style for the chat template, or for the added tokens of a model without one."""
        said = self.template or " ".join(self.added)
        if "<|action_start|>" in self.added:  # InternLM's template is plain ChatML.
            said += "<|action_start|>"
        return next((name for name, marks in _MARKS.items() if all(m in said for m in marks)), None)


def _template(model: Model, config: Mapping[str, Any]) -> str:
    if (name := "chat_template.jinja") in model.files:
        saved = input_limits.read_bytes(resolve.fetch(model, [name]) / name, _MAX_TEMPLATE_BYTES)
        return saved.decode(errors="replace")
    written = config.get("chat_template") or ""
    return written if isinstance(written, str) else json.dumps(written, ensure_ascii=False)


def read(model: Model) -> Tokens:
    config = resolve.read_json(model, "tokenizer_config.json")
    named = resolve.read_json(model, "special_tokens_map.json") | {
        key: value for key, value in config.items() if value
    }
    generation = resolve.read_json(model, "generation_config.json")
    own = resolve.read_json(model, "config.json")
    try:
        entries = [
            *(token | {"id": n} for n, token in config.get("added_tokens_decoder", {}).items()),
            *(resolve.read_json(model, "tokenizer.json").get("added_tokens") or ()),
        ]
        added = {token["content"]: int(token["id"]) for token in entries}
        special = {token["content"]: int(token["id"]) for token in entries if token.get("special")}

        def ids(role: str) -> list[int]:
            token = named.get(f"{role}_token")
            text = token["content"] if isinstance(token, dict) else token
            stated = [n for file in (generation, own) for n in listed(file.get(f"{role}_token_id"))]
            return list(dict.fromkeys(int(n) for n in (added.get(text), *stated) if n is not None))

        return Tokens(
            special, added, ids("eos"), next(iter(ids("pad")), None), _template(model, config)
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"the tokenizer of {model.id} has a bad entry ({error}).") from None


def arguments(model: Model, style: str | None) -> dict[str, Any]:
    """Returns the keys of a new config. Raises BadInput for a model that GRPS cannot prompt."""
    tokens = read(model)
    if not {"tokenizer.json", "tokenizer.model"}.intersection(model.files) or not tokens.end_ids:
        raise NoConfig(f"{model.id} has no tokenizer with an end token. Write the config by hand.")
    if (style := style or tokens.style) is None:
        raise NoConfig(
            f"GRPS has no llm_style for the chat format of {model.id}, as for Mistral, Llama 2 or "
            f"Gemma 2. If one of {', '.join(TEXT_STYLES)} fits, name it as this server's llm_style."
        )
    text_of = {number: text for text, number in tokens.added.items()}
    ends = [text_of[number] for number in tokens.end_ids if number in text_of]
    ends += [text for text in _TURN_ENDS.get(style, ("<|im_end|>",)) if text in tokens.added]
    keys: dict[str, Any] = {
        "llm_style": style,
        "tokenizer_type": "huggingface" if "tokenizer.json" in model.files else "sentencepiece",
        "tokenizer_parallelism": 16,
        "end_token_id": tokens.end_ids[0],
        "pad_token_id": tokens.end_ids[0] if tokens.pad_id is None else tokens.pad_id,
        # Llama 3 has 250 reserved tokens, which no model generates.
        "skip_special_tokens": sorted(n for t, n in tokens.special.items() if "reserved" not in t),
        "stop_words": list(dict.fromkeys(ends)),
    }
    if keys["tokenizer_type"] == "sentencepiece":  # Its file lacks the added tokens.
        keys["force_tokens_dict"] = [{"token": t, "id": n} for t, n in tokens.added.items()]
    return keys


def require_fit(written: Mapping[str, Any], model: Model) -> None:
    """Raises BadInput for another model's end tokens, with which no reply would stop."""
    tokens = read(model)
    if not tokens.end_ids:
        return
    end_id, words = written.get("end_token_id"), listed(written.get("stop_words") or [])
    stop_ids = {tokens.added.get(str(word).strip()) for word in words} - {None}
    ends_anyway = end_id in tokens.special.values() and stop_ids.intersection(tokens.end_ids)
    remedy = "Correct its token keys, or move the file away, and one is generated."
    if end_id not in tokens.end_ids and not ends_anyway:
        raise BadInput(
            f"its end_token_id is {end_id}, but {model.id} ends with "
            f"{' or '.join(map(str, tokens.end_ids))}. {remedy}"
        )
    style, said = written.get("llm_style"), tokens.template + " ".join(tokens.added)
    # Only the first mark, since the styles of one family can stand in for each other.
    if tokens.style and style in _MARKS and _MARKS[style][0] not in said:
        raise BadInput(f"its llm_style is {style}, but {model.id} needs {tokens.style}. {remedy}")
