"""Child processes: no shell, a session of their own, a deadline, and gone afterwards."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from enginesweep.core.errors import EnginesweepError, FailureKind, TrialFailure, Unavailable
from enginesweep.host import logins
from enginesweep.host.processes import cancel, log_lines, ownership, root_cause
from enginesweep.host.processes import log_file as logs
from enginesweep.host.processes.root_cause import Symptoms
from enginesweep.host.secrets import redact

Phase = Literal["working", "starting", "serving"]
"""Of a child. A server is `starting` until its first completion, and others are `working`."""

# How a Python server says that its settings will not do.
_REFUSAL = re.compile(r"(Value|Validation|Assertion|NotImplemented|ArgumentType)Error\b")
_KILLED_STATUS = 128 + signal.SIGKILL
"""How a shell or a container reports it."""
_TAIL_LINES = 30
_GRACE_S = 5


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the worker's environment."""
    unset: tuple[str, ...] = ()
    """Prefixes of variables that must not be inherited."""
    folder: Path | None = None
    symptoms: Symptoms = ()
    remedies: Mapping[str, str] = field(default_factory=dict)
    """What to do, by the pattern of a symptom."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """New names for variables, for a program that wants its devices named in its own way."""

    @property
    def program(self) -> str:
        return Path(self.arguments[0]).name

    def environment(self) -> dict[str, str]:
        # The orchestrator's own settings hold its database and signing keys.
        hidden = (
            "AIRFLOW",
            "_AIRFLOW",
            "__AIRFLOW",
            "MLFLOW_TRACKING_",
            ownership.MARK,
            *self.unset,
        )
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
        whole = inherited | {name: logins.restored(value) for name, value in self.env.items()}
        kept = {name: value for name, value in whole.items() if name not in self.renamed}
        return kept | {new: whole[old] for old, new in self.renamed.items() if old in whole}

    def arguments_to_run(self) -> list[str]:
        """Returns the arguments with the passwords of their addresses, which no log may have."""
        return [logins.restored(argument) for argument in self.arguments]


@dataclass(frozen=True)
class Child:
    command: Command
    process: subprocess.Popen[bytes]
    record: Path
    output_file: Path

    def exit_status(self) -> int | None:
        """Returns None while it runs, and minus the signal's number if a signal ended it.

        It is not reaped here: while it is a zombie, its id proves which session is ours.
        """
        if not hasattr(os, "waitid"):  # macOS before Python 3.13
            return self.process.poll()
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def wait(self, timeout_s: float) -> int | None:
        deadline = time.monotonic() + timeout_s
        while (status := self.exit_status()) is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return status

    def output(self) -> str:
        """Returns what it has printed, or the start and the end of that, without secrets."""
        return logs.read(self.output_file)

    def cause(self) -> root_cause.Cause | None:
        """Returns the line of its log that says what went wrong, if there is one."""
        status = self.exit_status()
        has_given_up = status is not None and status not in (-signal.SIGKILL, _KILLED_STATUS)
        lines = log_lines.last_lines(self.output())
        return root_cause.find(lines, self.command.symptoms, has_given_up=has_given_up)

    def failure(
        self, kind: FailureKind, message: str, phase: Phase = "working"
    ) -> EnginesweepError:
        """Returns the error for a failed child. Its log may tell a better class than `kind`."""
        return self._error(kind, message, self.cause(), phase)

    def _error(
        self, kind: FailureKind, message: str, cause: root_cause.Cause | None, phase: Phase
    ) -> EnginesweepError:
        if cause:
            is_refusal = phase == "starting" and _REFUSAL.search(cause.line.text)
            told = cause.kind or ("invalid" if is_refusal else kind)
            # What a child refused cannot have been vital, if it ran on or has served.
            if told != "invalid" or (self.exit_status() is not None and phase != "serving"):
                kind = told
            message = f"{message.rstrip('.')}. Its log says: {cause.line.text}"
            if remedy := self.command.remedies.get(cause.symptom):
                message = f"{message.rstrip('.')}. {remedy}"
        tail = "\n".join(map(str.strip, log_lines.last_lines(self.output())[-_TAIL_LINES:]))
        return Unavailable(message) if kind == "unavailable" else TrialFailure(kind, message, tail)

    def death(self, status: int, phase: Phase = "working") -> EnginesweepError:
        """Returns the error for a child that ended when it should not have."""
        program = self.command.program
        if -status in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            return Unavailable(f"{program} was stopped from outside ({signal.strsignal(-status)})")
        cause, is_killed = self.cause(), status in (-signal.SIGKILL, _KILLED_STATUS)
        # SGLang sends itself SIGKILL once a process of its own has raised an exception.
        if is_killed and not (cause and cause.line.role is log_lines.Role.EXCEPTION):
            message = f"{program} was killed by SIGKILL, as the kernel does when memory runs out"
            return self._error("out_of_memory", message, cause, phase)
        how = (
            f"exited with status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"
        )
        return self._error("crashed", f"{program} {how}", cause, phase)


@contextmanager
def running(
    command: Command, log_file: Path | None = None, *, output_file: Path | None = None
) -> Iterator[Child]:
    """Starts a child, and ends it with all its descendants when the block is left.

    Its output goes straight to a private file, so that no thread of ours reads it during a
    measurement. Afterwards it is added to `log_file`, without secrets, and without its middle if
    it is long. A service that runs for days names its `output_file`, so that people can follow it.
    """
    with ownership.scratch() as folder:
        arguments, env = command.arguments_to_run(), command.environment()
        is_service = output_file is not None
        output_file = output_file or folder / "output"
        with cancel.shield(), output_file.open("wb") as output:
            record = ownership.new_record()
            try:
                process = subprocess.Popen(
                    arguments,
                    env=env | {ownership.MARK: record.stem},
                    # A Batch job's container need not have the sweep file's folder.
                    cwd=command.folder if command.folder and command.folder.is_dir() else None,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                ownership.end_family(record, grace_s=0)
                raise TrialFailure(
                    "invalid",
                    f"cannot start '{command.arguments[0]}': {error.strerror}. Install it on the "
                    "worker, or correct its path.",
                ) from None
            ownership.note_leader(record, process.pid)
        child = Child(command, process, record, output_file)
        try:
            with ExitStack() as watchers:
                if not is_service:
                    watchers.enter_context(logs.kept_small(output_file))
                    watchers.enter_context(ownership.watching_shared_memory(record))
                yield child
        finally:
            ownership.end_family(record, _GRACE_S)
            process.poll()
            if log_file:
                said = logs.read(output_file, logs.STORED_END_BYTES)
                with log_file.open("a", encoding="utf-8") as file:
                    file.write(f"$ {redact(shlex.join(command.arguments))}\n{said}\n")


def run(command: Command, timeout_s: float, log_file: Path | None = None) -> str:
    """Runs a command to a successful end, and returns its output."""
    with running(command, log_file) as child:
        status = child.wait(timeout_s)
        if status is None:
            raise child.failure("timed_out", f"{command.program} did not end in {timeout_s:g} s")
        if status != 0:
            raise child.death(status)
        return child.output()
