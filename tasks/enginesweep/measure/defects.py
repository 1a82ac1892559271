"""Recognises broken output, as pure functions of the replies."""

import itertools
import re
from collections.abc import Sequence

from enginesweep.core.records.references import Reply
from enginesweep.host.secrets import excerpt

# A few words many times over, or a whole sentence three times.
_LOOP = re.compile(r"(.{1,40}?)\1{5,}|(.{20,120}?)\2{2,}", re.DOTALL)
_SAID_TWICE = re.compile(r"\s*(\S.{11,}?)\s*\1\s*", re.DOTALL)


def _quoted(reply: Reply) -> str:
    return repr(excerpt(reply.text, 80))


def _is_doubled(parts: Sequence[str]) -> bool:
    repeats = sum(first == second for first, second in itertools.pairwise(parts))
    return len(parts) >= 4 and repeats >= 0.4 * len(parts)


def defect(reply: Reply) -> str | None:
    """Names what the reply does that no working model would. The wording is free."""
    text = reply.text
    if not text.strip():
        return "blank"
    if sum(len(loop[0]) for loop in _LOOP.finditer(text)) >= 0.6 * len(text):
        return "looping"
    pieces = [piece.strip() for piece in reply.pieces if piece.strip()]
    if _is_doubled(text.split()) or _is_doubled(pieces) or _SAID_TWICE.fullmatch(text):
        return "doubled"
    return None


def judge(
    replies: Sequence[Reply], reference: Sequence[Reply] | None, *, chat_model: bool
) -> str | None:
    """Says why the replies fail, if they do. `reference` has one reply for each probe.

    A base model may well loop or run on. So that counts where the reference does better on the same
    probe, or where a chat model does it every time.
    """
    flawed = [(reply, kind) for reply in replies if (kind := defect(reply))]
    always = len(flawed) == len(replies)
    for reply, kind in flawed:
        worse = reference is not None and defect(reference[reply.probe]) is None
        if worse or (always and (chat_model or kind != "looping")):
            return f"{kind} output in {len(flawed)} of {len(replies)} answers: {_quoted(reply)}"
    # An answer that only just ended in the reference may honestly run over in other words.
    brief = {r.probe for r in reference or () if r.stopped and len(r.text) < 100}
    should_stop = [reply for reply in replies if reply.probe in brief]
    capped = sum(not reply.stopped for reply in should_stop)
    if capped >= max(2, len(should_stop) / 2):
        return f"never-ending output: {capped} answers ran into the length cap"
    if chat_model and not any(reply.stopped for reply in replies):
        return (
            "never-ending output: every answer ran into the length cap. If that is normal for this "
            "model, set 'quality.chat_model: false'"
        )
    return None


def wrong_answers(
    replies: Sequence[Reply], reference: Sequence[Reply], facts: Sequence[str]
) -> str | None:
    """Names fluent nonsense. `facts` has a pattern for each of the first probes."""
    known = {n for n, fact in enumerate(facts) if re.search(fact, reference[n].text, re.I)}
    asked = [reply for reply in replies if reply.probe in known]
    wrong = [reply for reply in asked if not re.search(facts[reply.probe], reply.text, re.I)]
    # One slip is chance, and a small model may lose one fact for good. Nonsense loses them all.
    if len({reply.probe for reply in wrong}) < 2 or len(wrong) <= len(asked) / 2:
        return None
    return f"nonsense in {len(wrong)} of {len(asked)} answers: {_quoted(wrong[0])}"
