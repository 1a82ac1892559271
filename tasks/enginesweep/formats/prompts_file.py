"""Reads a user's own prompts: a line each, JSON lines, or a JSON list."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.core.prompt import Chat, OwnPrompt, text_of
from enginesweep.formats.document import read_text

MAX_BYTES = 256 << 20


def load(path: Path) -> list[OwnPrompt]:
    content = read_text(path, MAX_BYTES)
    # Not splitlines, which would also cut a prompt at a form feed or a Unicode line separator.
    numbered = enumerate(re.split(r"\r\n?|\n", content), 1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    prompts: list[OwnPrompt]
    if is_json and content.lstrip().startswith("["):
        entries = enumerate(_parse(content, path, 1), 1)
        prompts = [_prompt(entry, f"{path}: entry {number}") for number, entry in entries]
    elif is_json:
        prompts = [_prompt(_parse(line, path, n), f"{path}:{n}") for n, line in lines]
    else:
        prompts = [line for _, line in lines]
    if not prompts:
        raise BadInput(f"{path}:1: has no prompts. Write one on each line.")
    if any(isinstance(prompt, Chat) for prompt in prompts):
        return [p if isinstance(p, Chat) else Chat((("user", p),)) for p in prompts]
    return prompts


def dump(prompts: Sequence[OwnPrompt]) -> bytes:
    """As JSON lines."""

    def entry(prompt: OwnPrompt) -> dict[str, Any]:
        if isinstance(prompt, str):
            return {"prompt": prompt}
        return {"messages": [{"role": role, "content": text} for role, text in prompt.messages]}

    return "".join(json.dumps({"format_version": 1} | entry(p)) + "\n" for p in prompts).encode()


def _parse(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg}. Mend it, or name the "
            "file .txt if each line is a plain prompt."
        ) from None


def _prompt(entry: Any, where: str) -> OwnPrompt:
    prompt: OwnPrompt = ""
    match entry:
        case {"messages": list(messages)}:
            pairs = [(m.get("role"), m.get("content")) for m in messages if isinstance(m, dict)]
            texts = [(r, c) for r, c in pairs if isinstance(r, str) and isinstance(c, str)]
            prompt = Chat(tuple(texts)) if len(texts) == len(messages) else ""
        case str(text) | {"prompt": str(text)} | {"text": str(text)}:
            prompt = text
    if not text_of(prompt).strip():
        raise BadInput(
            f'{where}: has no prompt. Write {{"prompt": "..."}}, or {{"messages": [...]}} with a '
            "role and a text as the content of each."
        )
    return prompt
