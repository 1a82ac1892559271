"""Checks a worker for what would otherwise fail a trial."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from enginesweep.core.errors import BadInput, Problem, Unavailable, suggest
from enginesweep.formats import named_files, sweep_file
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import settings
from enginesweep.host.devices import lease
from enginesweep.host.secrets import redact
from enginesweep.models import downloads, resolve
from enginesweep.report import doctor_file
from enginesweep.report.doctor import Check, Diagnosis, TinyTrial
from enginesweep.steps.doctor import installed, machine, plugins, spaces
from enginesweep.steps.doctor.deep import DeepChecks
from enginesweep.steps.doctor.programs import Programs

_PATIENCE_S = 10


def _own_sweeps() -> tuple[list[SweepFile], list[Check]]:
    """Loads the sweeps of the user's config folder. The shipped ones say nothing of this worker."""
    files, paths, errors = [], [], {}
    if settings.configs() != settings.bundled("include/configs"):
        for path in (paths := sweep_file.files_in(settings.configs())):
            try:
                files += sweep_file.load_all(path)
            except BadInput as error:
                errors[path] = str(error)
    meant = named_files.only_sweeps(errors, paths)
    return files, [Check("file", "failed", errors[path], f"Sweep {path.stem}") for path in meant]


def _work(
    files: Sequence[SweepFile], queue: str | None, programs: Programs, *, deep: bool
) -> spaces.Findings:
    """Runs the checks that need the toolchains."""
    own, broken = ([], []) if files else _own_sweeps()
    doctor_file.hide_secrets_in(space for file in (*files, *own) for space in file.sweep.spaces)
    known = {str(space.queue) for file in (*files, *own) for space in file.sweep.spaces}
    if queue and queue not in known:
        remedy = suggest(queue, sorted(known)) if known else "Name a sweep file too."
        raise Problem(f"--queue: no space is on the queue '{queue}'. {remedy}")
    queues = {queue} if queue else spaces.queues_that_suit([*files, *own], programs.device)
    found = spaces.Findings(broken)
    for file in (*files, *own):
        # Whoever names a file that nothing here suits wants to hear why.
        spaces.check_sweep(file, queues or (known if files else set()), programs, found)
    if not files and not queues:
        for backend, checks in installed.check(programs, may_install=deep):
            found.add(f"Backend {backend}", checks)
    return found


def _go_deep(programs: Programs, model: str | None, found: spaces.Findings) -> list[TinyTrial]:
    checks = DeepChecks(programs.device, model)
    for jobs, toolchain in programs.usable:
        if plan := jobs[0].plan:
            found.add(f"Sweep {plan.sweep.name}", checks.check_candidates(jobs, toolchain))
        for subject, own in checks.try_tiny_model(jobs):
            said = {check.detail for check in found.checks if check.name == "toolchain"}
            found.add(subject, (check for check in own if check.detail not in said))
    if not programs.usable:
        found.checks.append(Check("trial", "failed", "None was run, so this worker is not proven."))
    return checks.trials


def diagnose(
    files: Sequence[SweepFile], queue: str | None, *, deep: bool = False, model: str | None = None
) -> Diagnosis:
    """Checks the files' sweeps, or else the config folder's, or else each installed toolchain.

    Only `deep` builds and serves anything: `model`, or else each backend's own tiny one.
    """
    if model and not downloads.is_address(model):
        resolve.local_path(model, Path.cwd())  # Raises for a path that does not exist.
    device, checks = machine.check_devices()
    programs = Programs(device)
    with ExitStack() as stack:
        try:
            # Even for its help, a vendor's program may open a device, and it loads the CPU.
            stack.enter_context(lease.whole_host(_PATIENCE_S))
        except Unavailable:
            busy = "Not checked, so as not to disturb a running trial. Try again when it has ended."
            found = spaces.Findings([Check("toolchain", "warning", busy)])
        else:
            found = _work(files, queue, programs, deep=deep)
    trials = _go_deep(programs, model, found) if deep else []  # Trials take their own leases.
    checks += [*machine.check_store(), *machine.check_disks(found.needed_bytes)]
    checks += [*plugins.check(), *found.checks]
    shown = (replace(check, detail=redact(check.detail)) for check in checks)
    return Diagnosis(device, list(dict.fromkeys(shown)), trials)
