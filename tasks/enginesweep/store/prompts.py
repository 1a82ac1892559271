"""Users' own requests, each set stored once under `prompts/<SHA-256>.jsonl`."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec

from enginesweep.core.digest import file_sha256
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.prompt import LoggedRequest, RequestLog
from enginesweep.core.records.base import FORMAT_VERSION, Record
from enginesweep.store.objects import Store, parse

_DEFAULTS = asdict(LoggedRequest())


def _lines(log: RequestLog) -> Iterator[dict[str, Any]]:
    if log.span_s or log.documents:
        yield {"format_version": FORMAT_VERSION, "span_s": log.span_s, "documents": log.documents}
    for kind, requests in (("primer", log.primers), ("request", log.requests)):
        for request in requests:
            if request.is_plain and kind == "request":  # As format 1 has it, with the same digest.
                yield {"format_version": 1, **request.body}
            else:
                own = {k: v for k in _DEFAULTS if (v := getattr(request, k)) != _DEFAULTS[k]}
                yield {"format_version": FORMAT_VERSION, kind: own}


def dump(log: RequestLog) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in _lines(log)).encode()


def load(content: bytes) -> RequestLog:
    lists: dict[str, list[LoggedRequest]] = {"request": [], "primer": []}
    about = {}
    for line in map(json.loads, content.splitlines()):
        if line.pop("format_version") == 1:
            lists["request"].append(LoggedRequest(line))
        elif "documents" in line:
            about = line
        else:
            ((kind, fields),) = line.items()
            lists[kind].append(msgspec.convert(fields, LoggedRequest))
    return RequestLog(lists["request"], lists["primer"], **about)


def key_of(sha256: str) -> str:
    return f"prompts/{sha256}.jsonl"


def _is_here(store: Store, sha256: str) -> bool:
    file = store.path(key_of(sha256))
    return file.is_file() and file_sha256(file) == sha256


def add(store: Store, content: bytes) -> str:
    """Stores the prompts unless the store has them, and returns their SHA-256."""
    sha256 = hashlib.sha256(content).hexdigest()
    if store.is_remote:
        sizes = {entry.key: entry.size_bytes for entry in store.entries("prompts")}
        is_stored = sizes.get(key_of(sha256)) == len(content)
    else:
        is_stored = _is_here(store, sha256)
    if not is_stored:
        store.put(key_of(sha256), content)
    return sha256


def fetch(store: Store, sha256: str) -> bytes:
    """Returns the stored lines. They are private, so a worker keeps no copy of a bucket's."""
    content = store.get(key := key_of(sha256)) or b""
    if hashlib.sha256(content).hexdigest() != sha256:
        store.set_aside(key)  # So that the next run stores them again.
        raise EnginesweepError(f"{store.uri(key)} is missing or damaged. Start a new run.")
    parse(content.partition(b"\n")[0], Record, store.uri(key))
    return content
