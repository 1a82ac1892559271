"""Recognises broken output, as pure functions of the replies."""

import itertools
import re
from collections.abc import Sequence

from enginesweep.core.records import Reply

_LOOP = re.compile(r"(.{1,40}?)\1{5,}", re.DOTALL)


def _is_doubled(parts: Sequence[str]) -> bool:
    repeats = sum(first == second for first, second in itertools.pairwise(parts))
    return len(parts) >= 4 and repeats >= 0.4 * len(parts)


def defect(reply: Reply) -> str | None:
    """The wording is free. Only what no working model does counts."""
    text = reply.text
    if not text.strip():
        return "blank"
    if sum(len(loop[0]) for loop in _LOOP.finditer(text)) >= 0.6 * len(text):
        return "looping"
    if _is_doubled(text.split()) or _is_doubled([p.strip() for p in reply.pieces if p.strip()]):
        return "doubled"
    return None


def judge(
    replies: Sequence[Reply], reference: Sequence[Reply] | None, *, chat_model: bool
) -> str | None:
    """Why the replies fail, if they do. `reference` has one reply for each probe.

    A base model may well loop or run on. So that counts where the reference does better on the same
    probe, or where a chat model does it every time.
    """
    flawed = [(reply, kind) for reply in replies if (kind := defect(reply))]
    always = len(flawed) == len(replies)
    for reply, kind in flawed:
        worse = reference is not None and defect(reference[reply.probe]) is None
        if worse or (always and (chat_model or kind != "looping")):
            return f"{kind} output in {len(flawed)} of {len(replies)} answers: {reply.text[:80]!r}"
    # An answer that only just ended in the reference may honestly run over in other words.
    brief = {r.probe for r in reference or () if r.stopped and len(r.text) < 100}
    should_stop = [reply for reply in replies if reply.probe in brief]
    for group, applies in ((replies, chat_model), (should_stop, len(brief) > 1)):
        if applies and not any(reply.stopped for reply in group):
            return f"never-ending output: {len(group)} answers ran into the length cap"
    return None
