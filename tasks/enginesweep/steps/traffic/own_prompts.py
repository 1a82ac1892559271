"""The requests of a workload's `prompts`, and the documents of its `text`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.core.config.workload import Workload
from enginesweep.core.errors import BadInput
from enginesweep.core.prompt import LoggedRequest, RequestLog, text_of
from enginesweep.formats import document, prompts_file
from enginesweep.formats.traces.entries import Entry, EntryReader
from enginesweep.steps.traffic import requests
from enginesweep.steps.traffic.requests import Context

_DOCUMENT_CHARS = 1_000_000
"""So much of the documents is kept, or more for a longer prompt."""
_CHARS_A_TOKEN = 8
_OF_A_TRACE = ("time", "delay_ms")
_REPLY_LENGTHS = ("output_tokens", "max_tokens", "reply")


def _is_plain(entry: Entry) -> bool:
    return len(entry.body) == 1 and entry.session is None and not entry.hash_ids


def read(path: Path, workload: Workload, context: Context) -> tuple[RequestLog, list[str]]:
    """Returns the file's requests, and warnings.

    Mere prompts with a stated `output_tokens` are kept whole and are not counted here. Of other
    requests, those that do not fit are left out.
    """
    entries = prompts_file.load(path, reader := EntryReader(workload.columns))
    is_stated, warnings = workload.states("output_tokens"), list[str]()
    unused = (*_OF_A_TRACE, *(_REPLY_LENGTHS if is_stated else ()))
    reader.unused |= dict.fromkeys(reader.paths[role] for role in unused if role in reader.paths)
    if "time" in reader.paths:
        warnings.append(f"{path}: has times. To replay them, write 'trace' in place of 'prompts'.")
    if skipped := reader.other_routes:
        warnings += requests.left_out(
            path, {"ask for no completion": skipped}, len(entries) + skipped
        )
    if is_stated and all(map(_is_plain, entries)):
        made = [LoggedRequest(entry.body) for entry in entries]
    else:
        entries = entries[: max(prompts_file.MOST_REQUESTS, workload.requests or 0)]
        if not is_stated and not all(e.body or e.output_tokens or e.max_tokens for e in entries):
            raise BadInput(f"{path}: has no length for replies. Give the workload 'output_tokens'.")
        made = _fitting(entries, workload, context)
        if not made:
            raise BadInput(f"{path}: all of its requests {context.too_long}. Shorten them.")
        if misfits := len(entries) - len(made):
            warnings += requests.left_out(path, {context.too_long: misfits}, len(entries))
    made = requests.in_one_form(made)
    return RequestLog(made), [*warnings, *requests.cautions(path, reader, made)]


def _fitting(entries: Sequence[Entry], workload: Workload, context: Context) -> list[LoggedRequest]:
    """Returns the requests that fit the context, with each conversation's turns together."""
    made, numbers = requests.of_entries(entries, workload, context), requests.conversations(entries)
    order = sorted(range(len(made)), key=lambda at: at if numbers[at] is None else numbers[at] or 0)
    return [replace(one, conversation=numbers[at], delay_s=0) for at in order if (one := made[at])]


def documents(path: Path, longest_tokens: int, context: Context) -> str:
    """Returns as much of a text file, or of the texts in a JSON file, as workers need."""
    if path.suffix.lower() in (".txt", ".md", ".rst", ""):
        whole = document.read_text(path, prompts_file.MAX_BYTES)
    else:
        whole = "\n\n".join(text_of(entry.body) for entry in prompts_file.load(path))
    needed = whole[: max(_DOCUMENT_CHARS, _CHARS_A_TOKEN * longest_tokens)]
    needed = needed.replace("\r\n", "\n").strip()
    if (tokens := context.count(needed)) < longest_tokens:
        raise BadInput(
            f"{path}: has {tokens:,} tokens, and the longest prompt needs {longest_tokens:,}. Add "
            "more documents: a prompt that repeats itself would flatter speculation."
        )
    return needed
