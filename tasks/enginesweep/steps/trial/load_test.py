"""Serves a trial's engine, and measures it under every workload."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from enginesweep.backends import command_line, symptoms
from enginesweep.backends.interface import CommandContext, Recipe
from enginesweep.core.config.space import Space
from enginesweep.core.config.workload import Workload, level_name
from enginesweep.core.errors import EnginesweepError, TrialFailure
from enginesweep.core.fields import listed
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.core.placeholders import fill
from enginesweep.core.prompt import Form, RequestLog
from enginesweep.core.records.measurements import RealText
from enginesweep.core.records.run import Trial
from enginesweep.host import api_keys
from enginesweep.host.devices import lease
from enginesweep.host.processes.children import Command
from enginesweep.host.secrets import redact
from enginesweep.measure import bench, lexicon, privacy, readiness, serving
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.logged import LoggedTraffic
from enginesweep.measure.prompts import Prompts
from enginesweep.measure.replay import Replay
from enginesweep.measure.requests import Traffic
from enginesweep.models import resolve
from enginesweep.selection.ranking import score_trial
from enginesweep.steps.trial import load_levels
from enginesweep.steps.trial.quality_gate import Gate
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial
from enginesweep.steps.trial.score_bounds import load_of
from enginesweep.steps.trial.shortcuts import Shortcuts

_START_S = 600
"""A cold vLLM compiles and captures graphs for minutes, however small its model is."""
_START_S_A_GB = 15
_DOWNLOAD_S = 300
_LOG_WITHHELD = (
    "[The rest is left out, since it may quote requests. A workload's 'private: false' keeps it.]\n"
)


@dataclass
class RunningServer:
    """A trial's running server."""

    server: serving.Server
    bench: bench.Bench
    prompts: Prompts
    forms: Sequence[Form]
    negotiate: Callable[[Sequence[Form]], Dialect]
    require_alone: Callable[[], None] = lambda: None
    public_log: str | None = None
    """Its output before it got any private text, if it has got some."""
    _dialects: dict[tuple[Form, ...], Dialect] = field(default_factory=dict)

    def connect(self, wanted: Sequence[Form]) -> Dialect:
        """Returns the first of these forms that the space allows and the server accepts."""
        forms = tuple(form for form in wanted if form in self.forms) or tuple(wanted)
        if forms not in self._dialects:
            self._dialects[forms] = self.negotiate(forms)
        return self._dialects[forms]


def _start_deadline_s(running: RunningTrial, recipe: Recipe, context: CommandContext) -> float:
    """Returns the seconds that the server has for its first completion.

    They grow with the weights, so that a small model that hangs does not hold a device long.
    """
    plan, engine = running.run.plan, running.trial.engine
    if plan.sweep.timeouts.start_s:
        return plan.sweep.timeouts.start_s
    if not engine and not recipe.model_files and not plan.model.folder:
        # The server downloads them, and then reads them.
        weights_s = 2 * _START_S_A_GB * (plan.model.checkpoint_bytes or 0) / 1e9
        return _START_S + _DOWNLOAD_S + recipe.warm_up_s + weights_s
    files = recipe.model_files or (() if engine else plan.model.files)
    size_bytes = sum(Path(context.model_dir, name).stat().st_size for name in files)
    size_bytes += engine.size_bytes if engine else 0
    return _START_S + recipe.warm_up_s + _START_S_A_GB * size_bytes / 1e9


def _endpoint(
    server: serving.Server, space: Space, model: Model, context: CommandContext, recipe: Recipe
) -> readiness.Endpoint:
    command = server.child.command
    names = [server.served_name] if server.was_given_its_name() else []
    names += [*command_line.served_names(command.arguments, command.env), model.id]
    names += [context.model_dir, context.engine_dir]
    chosen = space.served_model and fill(space.served_model, recipe.settings)
    return readiness.Endpoint(server.address, names, server.api_key, chosen, recipe.ready_route)


@contextmanager
def _withholding(log_file: Path) -> Iterator[list[RunningServer]]:
    """Takes private text out of the log and the failure of the server that is put in the list."""
    started: list[RunningServer] = []
    try:
        yield started
    except EnginesweepError as error:
        if started and started[0].public_log is not None:
            error.args = (started[0].bench.scrub(str(error)),)
            if isinstance(error, TrialFailure):
                error.log_tail = ""
        raise
    finally:
        if started and started[0].public_log is not None:
            log_file.write_text(f"{started[0].public_log}\n{_LOG_WITHHELD}", encoding="utf-8")


@contextmanager
def serve(
    running: RunningTrial, recipe: Recipe, context: CommandContext, hardware: Hardware
) -> Iterator[RunningServer]:
    """Starts the trial's server, and waits for its first completion."""
    sweep, model = running.run.plan.sweep, running.run.plan.model
    # Seeded afresh, for a server's cache may outlive it, on disk or in another process.
    prompts = Prompts(lexicon.lexicon_of(model), seed=uuid.uuid4().hex)
    space = sweep.spaces[running.trial.candidate.space]

    def command(port: int, served_name: str) -> Command:
        assert callable(recipe.serve)
        here = replace(context, port=str(port), served_name=served_name)
        for name, content in recipe.files(here).items():
            Path(context.work_dir, name).write_text(content, encoding="utf-8")
            (running.artifacts / name).write_text(redact(content), encoding="utf-8")
        return running.confine(symptoms.of_any_server(recipe.serve(here)))

    def negotiate(forms: Sequence[Form]) -> Dialect:
        is_loaded = server.phase == "serving"
        endpoint = _endpoint(server, space, model, context, recipe)
        limit = readiness.Deadline(deadline.seconds) if is_loaded else deadline
        return readiness.await_completion(
            endpoint, forms, prompts, limit, server.require_alive, is_loaded=is_loaded
        )

    running.enter("start", "starting the server")
    deadline = readiness.Deadline(_start_deadline_s(running, recipe, context))
    log_file = running.artifacts / "server.log"
    with (
        running.stopwatch.timing("starts"),
        _withholding(log_file) as started,
        serving.serving(command, deadline, log_file, api_keys.of_space(space)) as server,
    ):
        price = hardware.usd_per_replica_hour(recipe.devices)
        conditions = bench.Bench(
            sweep.goal, sweep.timeouts, recipe.devices, price, server.require_alive
        )
        served = RunningServer(server, conditions, prompts, recipe.forms, negotiate)
        started.append(served)
        served.connect(recipe.forms)
        served.require_alone = lease.watch(running.trial.device, running.env)
        running.note(start_s=time.monotonic() - deadline.began_s)
        running.stage, server.phase = "measure", "serving"
        with running.stopwatch.timing("measuring"):
            yield served


def _forms(log: RequestLog) -> Sequence[Form]:
    bodies = [request.body for request in (*log.requests, *log.primers)]
    if any("messages" in body for body in bodies):
        return ("chat",)
    return ("text", "chat") if any(bodies) or log.documents else ("ids", "text", "chat")


def _keep_private(served: RunningServer, logs: Sequence[RequestLog]) -> None:
    """Keeps the user's text out of the server's errors and stored log from here on."""
    if texts := [text for log in logs for text in log.texts() if text]:
        served.bench = replace(served.bench, scrub=privacy.scrubber(texts))
        served.public_log = served.server.child.output()


def _end_tokens(model: Model) -> tuple[int, ...]:
    """Returns the ids at which the model ends a reply, or none if its config is out of reach.

    They matter only to a server that stops at them, so a missing file costs no trial.
    """
    with suppress(EnginesweepError):
        named = listed(resolve.read_json(model, "generation_config.json").get("eos_token_id"))
        return tuple(token for token in named if isinstance(token, int))
    return ()


def examine(
    running: RunningTrial, served: RunningServer, gate: Gate | None, shortcuts: Shortcuts
) -> Rejection | None:
    """Measures, and applies the gate. Returns why the trial is rejected, if it is."""
    rejection = _examine(running, served, gate, shortcuts)
    has_errors = rejection and rejection.kind in ("errors", "probe_errors")
    if rejection and has_errors and (said := served.server.explain_errors()):
        return rejection._replace(
            reason=f"{rejection.reason}. The server's log says: {served.bench.scrub(said)}"
        )
    return rejection


@dataclass
class _Climb:
    """What one workload has had so far."""

    traffic: Traffic
    replays: dict[str, Replay] = field(default_factory=dict)
    """By level, until it has been timed on real text."""
    gated_users: int = 0


def _examine(
    running: RunningTrial, served: RunningServer, gate: Gate | None, shortcuts: Shortcuts
) -> Rejection | None:
    sweep = running.run.plan.sweep
    if gate and (rejection := gate.before_load()):
        return rejection
    ends = _end_tokens(running.run.plan.model)
    logs = {w: running.run.request_log(w) for w in sweep.workloads}
    _keep_private(served, [log for workload, log in logs.items() if workload.private])
    climbs: dict[Workload, _Climb] = {}
    measured = None
    # Only the last workload may show that the trial leads, and so needs the others' whole curves.
    while measured != (measured := len(running.trial.measurements)):
        for workload, log in logs.items():
            if workload not in climbs:
                kind = LoggedTraffic if log.requests else Traffic
                dialect, seed = served.connect(_forms(log)), sweep.search.seed
                climbs[workload] = _Climb(kind(workload, dialect, served.prompts, log, seed, ends))
            climb = climbs[workload]
            if rejection := _climb(running, served, climb, shortcuts):
                return rejection
            progress = load_levels.progress(running, shortcuts)
            peak = progress.ladders[workload.name].peak_users
            if gate and peak > climb.gated_users and not progress.is_given_up:
                climb.gated_users = peak
                if rejection := gate.under_load(str(workload.name), peak):
                    return rejection
    progress = load_levels.progress(running, shortcuts)
    running.note(cut_short=progress.cut_short())
    return gate.evaluate() if gate and not progress.is_given_up else None


def _climb(
    running: RunningTrial, served: RunningServer, climb: _Climb, shortcuts: Shortcuts
) -> Rejection | None:
    """Measures the levels that one workload needs. Returns why the trial cannot be trusted."""
    workload, server = climb.traffic.workload, served.server
    was_forced = not climb.traffic.why_not_forced

    def first_rate() -> float:
        expected = load_levels.expected_rate(running, workload)
        return expected or bench.probe_rate(served.bench, climb.traffic)

    progress = load_levels.progress(running, shortcuts)
    while level := progress.next_level(workload, first_rate):
        speed = climb.traffic.speed(level)
        load = level_name(level.concurrency, level.request_rate, speed)
        running.enter("measure", f"measuring {workload.name} at {load}")
        is_leap = progress.ladders[workload.name].is_leap(level)
        running.leap = (str(workload.name), load_of(level)) if is_leap else None
        result = bench.measure(served.bench, climb.traffic, level, progress.early_end(workload))
        measurement = result.measurement
        climb.traffic, climb.replays[load] = result.replay.traffic, result.replay
        with (running.artifacts / f"samples-{workload.name}-{load}.jsonl").open("w") as file:
            file.writelines(bench.raw_samples(result.load))
        # A dying server drops its connections a moment before its process ends.
        server.require_alive(patience_s=1 if measurement.metrics["error_rate"] else 0)
        if not server.is_ours():
            raise TrialFailure("crashed", "the server gave up its port during the measurement")
        served.require_alone()
        load_levels.record(running, measurement)
        if result.rejection:
            kind, text = result.rejection
            return Rejection(kind, f"{text} ({workload.name} at {load})")
        running.leap, progress = None, load_levels.progress(running, shortcuts)
    if was_forced and climb.traffic.why_not_forced:
        running.warn(_normal_stopping(running.trial, climb.traffic))
    if rejection := load_levels.distrust(running.trial, str(workload.name)):
        return rejection
    is_real = workload.name in running.run.plan.real_text_workloads
    if is_real or shortcuts.knows_real_text or progress.is_far_behind or progress.is_given_up:
        return None
    return _time_real_text(running, served, workload, climb.replays)


def _normal_stopping(trial: Trial, traffic: Traffic) -> str:
    workload = traffic.workload
    *_, last = (level for level in trial.measurements if level.workload == workload.name)
    return (
        f"{trial.label} was measured with normal stopping, because {traffic.why_not_forced}. Its "
        f"replies had {last.output_tokens_mean or 0:.1f} tokens on average, of at most "
        f"{workload.output_tokens.mean} ({workload.name} at {last.level})."
    )


def _time_real_text(
    running: RunningTrial, served: RunningServer, workload: Workload, replays: dict[str, Replay]
) -> Rejection | None:
    """Adds to the workload's best level how much slower it is on plain English."""
    measurements, sweep = running.trial.measurements, running.run.plan.sweep
    scored = score_trial(running.trial, sweep.model_copy(update={"workloads": (workload,)}))
    if scored.score is None:
        return None  # It cannot win.
    (best,) = scored.levels
    if (replay := replays.pop(best.level, None)) is None:
        return None
    running.enter("measure", f"timing {workload.name} on real text")
    found = replay.on_real_text()
    if isinstance(found, RealText):
        timed = best.model_copy(update={"real_text": found})
        running.note(measurements=tuple(timed if m is best else m for m in measurements))
        return None
    served.server.require_alive(patience_s=1)
    if found.is_refused:
        running.warn(f"{running.trial.label} could not be timed on real text: {found.error}")
        return None
    return Rejection("errors", f"every request with real text failed, such as: {found.error}")
