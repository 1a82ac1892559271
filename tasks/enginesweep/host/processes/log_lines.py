"""Tells a log's lines apart: errors, their consequences, signs of progress, and the harmless."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    EXCEPTION = auto()
    KILL = auto()
    """It reports that a process got SIGKILL."""
    ERROR = auto()
    CONSEQUENCE = auto()
    """An error that only says that something else has failed."""
    PLAIN = auto()
    """It has no level, and no word of trouble."""
    CHATTER = auto()
    """Plain too, and part of a shutdown or of a dump."""
    HARMLESS = auto()
    """A warning, a hint, or a record of a shutdown."""
    ANSWER = auto()
    """The access log's line for a completion that was accepted."""
    PROGRESS = auto()
    READY = auto()


class Line(NamedTuple):
    role: Role
    text: str


_MOST_LINES = 50_000
_LINE_END_CHARS = 400
_LEVEL_CHARS = 120

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# What vLLM, PyTorch and MPI put before every line, even within a traceback.
_PREFIX = re.compile(
    r"(\([^()]* pid=\d+[^()]*\) ?|\[rank\d+\]: ?|\[\d+,\d+\]<std\w+>:)*"
    r"([A-Z]+ \d\d-\d\d [\d:.]+ (\[\S+\] ?)?)?"
)
# In words, or in the single letters of TensorRT, glog (Triton, PyTorch) and llama.cpp.
_LEVEL = re.compile(
    r"(?<![\w=-])(?<!NCCL )(TRACE|DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)(?![\w=-])"
    r"|(?i:(?:\[|\blevel\W{1,4})(debug|info|warn|warning|error|fatal)\b)"
    r"|\[([VIWEF])\]|^\[?([IWEF])\d{3,4} |^[\d.]{7,} ([DIWE]) "
)
_EXCEPTION = re.compile(
    r"(?<![\w`.])(\w+\.)*(\w+Error|\w*Exception|\w+NotFound|\w+Interrupt)(: |:?$)"
    r"|what\(\): |GGML_ASSERT|panicked at|Assertion .*failed"
)
_HINT = re.compile(
    r"^\W*(warning|note|hint|tip|info)\W|(?-i:\wWarning: )|: warning: |^\d\. "
    r"|\b(if|should|in case|to avoid|to prevent|(may|might|can|could) (lead|cause|result))\b.*"
    r"(out.of.memory|\bOOM)|(out.of.memory|\bOOM).* (may|might|can|could) (occur|happen)",
    re.I,
)
_GOT_OVER = re.compile(
    r"fall(ing|s) back|retrying|\bignoring\b|Ignore import|Exception ignored|retract"
    r"|of pinned memory|Unable to register \w+ factory",
    re.I,
)
_TROUBLE = re.compile(
    r"(?<![\w/.=-])(error|failed|fatal|fault|aborted|died|cannot)(?![\w=/])", re.I
)
_KILL = re.compile(
    r"(exit ?code|return ?code|exited with (code|status))\W{1,3}(-9|137)\b|exitcode=9\b"
    r"|(on|with|by) signal 9\b|core proc\(s\): .*: -9\b|(^|\d )Killed\b",
    re.I,
)
_CONSEQUENCE = re.compile(
    # Python, PyTorch and MPI
    r"(Cancelled|BrokenPipe|EOF|ChildFailed|CalledProcess)Error|KeyboardInterrupt|terminate called"
    r"|Traceback \(most|Exception in ASGI|Application startup failed|MPI_ABORT|Possible solutions"
    r"|Connection (closed|reset) by peer|remote process exited|non-zero (exit code|status)"
    # vLLM
    r"|for the root cause|root cause above|EngineDeadError|Engine ?Core (failed|encountered)"
    r"|Engine process failed|WorkerProc (failed|init|hit)|output_handler failed|died unexpectedly"
    r"|Dumping (input|sched)|RuntimeError: cancelled|Error in .*stream generator"
    # SGLang
    r"|sigquit|kill_process_tree|scheduler is dead|Child process unexpectedly|warmup error"
    # TensorRT-LLM and Triton
    r"|Executor worker returned error|Engine building failed|failed to load all models"
    # TGI
    r"|^Error: \w+$|Shard \d+ (failed|crashed)|Shard complete standard|Error when initializing"
    r"|Method \w+ encountered|Webserver crashed|Server error: transport error"
    # llama.cpp
    r"|failed to load model(,| '|$)|exiting due to",
    re.I,
)
_CHATTER = re.compile(
    r"shut(ting)? ?down|terminat|unload|clean(ing)? ?up|waiting for|abort|exiting|stopp|in-flight"
    r"|HTTP/1\.\d\"|^\W*$|^frame #|^\s*#?\d+\s+0x|nanobind|- leaked|warnings\.warn"
    r"|^Process \S+:$|above exception",
    re.I,
)
_ANSWER = re.compile(r'/completions HTTP/1\.\d" 200\b')
_READY = re.compile(r"Application startup complete|fired up and ready|server is listening")


def last_lines(output: str) -> list[str]:
    """Returns the lines that have text, cut to their ends: an error may follow a progress bar."""
    lines = (_COLOUR.sub("", line).rstrip() for line in output.splitlines()[-_MOST_LINES:])
    keep = _LINE_END_CHARS
    return [s if len(s) <= 2 * keep else f"{s[:keep]} ... {s[-keep:]}" for s in lines if s]


def _level(line: str) -> str:
    """Returns the first letter of the line's own level, or "" if it has none."""
    level, exception = _LEVEL.search(line[:_LEVEL_CHARS]), _EXCEPTION.search(line)
    if not level or (exception and exception.start() < level.start()):
        return ""
    return level[level.lastindex or 0][0].upper()


def _role(line: str, text: str) -> Role:
    level = _level(line)
    if _READY.search(text):
        return Role.READY
    if _ANSWER.search(text):
        return Role.ANSWER
    if level in ("T", "V", "D", "I"):
        return Role.HARMLESS if _CHATTER.search(text) else Role.PROGRESS
    if level == "W" or (_GOT_OVER.search(text) and not _EXCEPTION.match(text)):
        return Role.HARMLESS
    if _KILL.search(text):
        return Role.KILL
    if _CONSEQUENCE.search(text):
        return Role.CONSEQUENCE
    if _EXCEPTION.match(text):
        return Role.EXCEPTION
    if _HINT.search(text) and not level:
        return Role.HARMLESS
    if _EXCEPTION.search(text):
        return Role.EXCEPTION
    if (level and text) or _TROUBLE.search(text):
        return Role.ERROR
    return Role.CHATTER if _CHATTER.search(text) else Role.PLAIN


def _validation_error(texts: Sequence[str]) -> str:
    """Joins a pydantic error's first line with the following ones, which say what is wrong."""
    for count, text in enumerate(texts, start=1):
        if " [type=" in text:
            return " ".join(map(str.strip, texts[:count])).partition(" [type=")[0]
    return " ".join(map(str.strip, texts[:2]))


def classified(lines: Sequence[str]) -> Iterator[Line]:
    """Yields each line's role, and its text without the prefix that a traceback's lines have."""
    texts = [_PREFIX.sub("", line, count=1) for line in lines]
    in_frames = was_only_a_warning = False
    for at, (line, text) in enumerate(zip(lines, texts, strict=True)):
        in_frames = text.lstrip(" |").startswith('File "') or (
            in_frames and text[:2].isspace() and not _EXCEPTION.match(text.lstrip(" |"))
        )
        text = text.strip()
        # Rich draws a box around its frames, with the source that is near each.
        is_frame = in_frames or text.startswith(("╭", "│", "╰"))
        if is_frame or (was_only_a_warning and text.startswith("Traceback")):
            continue
        role = _role(line, text)
        if role is Role.EXCEPTION and was_only_a_warning and texts[at - 1][:2].isspace():
            role = Role.HARMLESS  # Its traceback came with that warning.
        elif role is Role.EXCEPTION and "validation error" in text:
            text = _validation_error(texts[at : at + 4])
        was_only_a_warning = bool(_GOT_OVER.search(text)) and role is Role.HARMLESS
        yield Line(role, text)
