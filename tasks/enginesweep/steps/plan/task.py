"""The `plan` task: pins what a run depends on, and divides its budget among the queues."""

import itertools
import logging
import uuid
from datetime import datetime

from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.digest import digest
from enginesweep.core.errors import Problem
from enginesweep.core.model import Model
from enginesweep.core.plural import counted
from enginesweep.core.prompt import RequestLog
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Promotion
from enginesweep.core.records.pins import Pin
from enginesweep.core.records.run import Plan
from enginesweep.formats import catalogue
from enginesweep.models import resolve
from enginesweep.search import shuffle
from enginesweep.steps import recipes
from enginesweep.steps.candidates import order
from enginesweep.steps.plan import (
    allocate_slots,
    auto_options,
    check_rules,
    check_speculation,
    check_sweep,
    pin_checkpoints,
    pin_model,
    untrusted_code,
)
from enginesweep.steps.plan.check_promotion import check_promotion
from enginesweep.steps.plan.check_servers import check_servers
from enginesweep.steps.plan.request import Request
from enginesweep.steps.publish import ngc_upload, pull_requests
from enginesweep.steps.server_configs import snapshot
from enginesweep.steps.traffic import task as traffic_task
from enginesweep.store import prompts
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, newest_first, of_format_1

log = logging.getLogger(__name__)


def new_run_id(time: datetime, unique: str) -> str:
    return f"{time:%Y%m%d-%H%M%S}-{digest(unique)[:6]}"


def is_run_of(run_id: str, unique: str) -> bool:
    """Tells whether `new_run_id` has made the id from this text."""
    return run_id.endswith(f"-{digest(unique)[:6]}")


def _champion_as_candidate(plan: Plan, champion: Promotion) -> Candidate | None:
    """Returns the champion as a candidate of today's form of its space, if that space is clear."""
    sweep, live = plan.sweep, champion.trial.candidate
    alike = [
        (position, space)
        for position, space in enumerate(sweep.spaces)
        if (space.backend, space.hardware) == (live.backend, live.hardware)
    ]
    same = [pair for pair in alike if pair[1].key == champion.space_key]
    same = same or [pair for pair in alike if pair[1].name == champion.space_name]
    if not same or len({space.key for _, space in same}) > 1:
        return None

    def likeness(pair: tuple[int, Space]) -> tuple[int, bool]:
        listed = pair[1].options
        written = pair[1].grid.written(live.options)
        shared = sum(value in listed.get(name, ()) for name, value in written.items())
        return shared, listed.keys() == live.options.keys()

    position, space = max(same, key=likeness)
    options = dict(live.options)
    for name in space.options.keys() - options.keys():
        # An option that is new in the file: the champion runs with what was in force then.
        if name in champion.trial.settings:
            options[name] = champion.trial.settings[name]
        elif position in plan.reasons and name in (*plan.reasons[position], *space.swept):
            options[name] = auto_options.unset(space, name)
        elif len(space.options[name]) == 1:
            options[name] = space.options[name][0]
        else:
            return None
    in_file_order = {name: options[name] for name in space.options} | options
    return Candidate.of(position, space, space.grid.filled(in_file_order))


def _baseline_key(sweep: Sweep) -> str:
    baseline = sweep.baseline.model_dump(mode="json") if sweep.baseline else None
    return f"sweeps/{sweep.name}/baselines/{digest(sweep.model, baseline)}.json"


def _first_model(store: Store, written: Sweep) -> Model | None:
    """Returns the model of the first run that had this baseline."""
    if pin := store.read(key := _baseline_key(written), Pin):
        return pin.model
    plans = (run.plan for run in of_format_1(store, written.name))
    return next((plan.model for plan in plans if _baseline_key(plan.sweep) == key), None)


def _baseline_model(request: Request, ledger: Ledger | None) -> Model | None:
    """Returns the baseline's model, which is the file's as it was when the baseline first ran."""
    written = request.written
    if written.baseline is None:
        return None
    if ledger and (first := _first_model(ledger.store, written)):
        return first
    return Model(id=written.model) if request.sweep.model != written.model else None


def _examples(plan: Plan) -> tuple[list[Candidate], list[str]]:
    """Returns one viable candidate of each space that has one. Raises Problem if none has."""
    examples, warnings = [], []
    for position, space in enumerate(plan.sweep.spaces):
        drawn = itertools.islice(shuffle.draw(position, space, seed=0), order.MAX_EXCLUDED)
        live = [plan.incumbent] if plan.incumbent and plan.incumbent.space == position else []
        viable = (c for c in itertools.chain(live, drawn) if not recipes.objection(plan, c))
        if example := next(viable, None):
            examples.append(example)
        else:
            first = live[0] if live else Candidate.of(position, space, space.point(0))
            why = recipes.objection(plan, first)
            warnings.append(f"All candidates of spaces[{position}] are excluded. The first: {why}.")
    if not examples:
        remedy = "the hardware, the checkpoint" if 0 in plan.reasons else "the options"
        problem = f"{warnings[0]} Change {remedy} or the workload."
        raise Problem(problem, ("spaces", 0, "options"))
    return examples, warnings


def make_plan(request: Request, run_id: str, ledger: Ledger | None, *, need_model: bool) -> Plan:
    """Returns the plan, or raises BadInput for all that is known to fail. It stores nothing."""
    return plan_and_requests(request, run_id, ledger, need_model=need_model)[0]


def _with_predicted_rates(plan: Plan, examples: list[Candidate]) -> Plan:
    if not any(workload.is_auto for workload in plan.sweep.workloads):
        return plan
    from enginesweep.search.heuristic.forecast import forecasts  # Other plans do without SciPy.

    predicted = {
        one.candidate.space: {lv.workload: lv.request_rate for lv in one.levels if lv.request_rate}
        for one in forecasts(order.initial_state(plan, plan.sweep.queues[0]), examples)
    }
    return plan.model_copy(update={"predicted_rates": predicted})


def plan_and_requests(
    request: Request, run_id: str, ledger: Ledger | None, *, need_model: bool
) -> tuple[Plan, dict[str, RequestLog]]:
    """Does as `make_plan`, and also returns each workload's own requests."""
    sweep = request.sweep
    # The head first: if the ledger moves on while it is read, the plan is void and not wrong.
    head, champion, holds = (
        (ledger.head(), ledger.champion(), ledger.holds()) if ledger else (None, None, [])
    )
    with request.blaming():
        check_sweep.load_levels(auto_options.with_most_users(sweep))
        model, outage, _ = pin_model.pin(request, need_model=need_model)
        warnings = [*request.warnings, *outage]
        warnings += untrusted_code.review(request, model)
        warnings += [*check_sweep.reach(sweep, model), *ngc_upload.cautions(sweep)]
        live = champion.trial.candidate if champion else None
        checkpoints, said = pin_checkpoints.pin(request, model, live, need_model=need_model)
        warnings += said
        is_shaped = ledger and any(workload.prometheus for workload in sweep.workloads)
        last = next(newest_first(ledger.store, sweep.name), None) if ledger and is_shaped else None
        each = traffic_task.pin(sweep, request.folder, model, last.plan.traffic if last else {})
        pinned = {str(one.workload.name): one for one in each}
        warnings += [warning for one in each for warning in one.warnings]
        sweep = sweep.model_copy(update={"workloads": tuple(one.workload for one in each)})
        logs = {name: one.log for name, one in pinned.items()}
        heaviest = auto_options.with_most_users(sweep)
        prompt_tokens, request_tokens = check_sweep.lengths(heaviest, model, logs)
        plan = Plan(
            run=run_id,
            sweep=sweep,
            folder=str(request.folder),
            fingerprint=request.fingerprint(),
            origin=request.origin,
            budget_of_trigger=request.budget_of_trigger,
            model=model,
            checkpoints=checkpoints,
            hardware=tuple(map(catalogue.hardware_of, sweep.spaces)),
            prompt_tokens=prompt_tokens,
            longest_request_tokens=request_tokens,
            traffic={name: one.traffic for name, one in pinned.items() if one.traffic},
            real_text_workloads=tuple(name for name, one in pinned.items() if one.has_real_text),
            slots={},
            champion=champion.number if champion else None,
            live_model=champion.model if champion else _baseline_model(request, ledger),
            ledger_head=head,
            # A hold is about one model: with other weights the same options are another engine.
            held=tuple(hold.trial.candidate for hold in holds if hold.model.commit == model.commit),
            incumbent=None,
        )
        plan = auto_options.work_out(plan)
        check_sweep.load_levels(plan.sweep)
        live = _champion_as_candidate(plan, champion) if champion else plan.sweep.baseline
        plan = plan.model_copy(update={"incumbent": live})
        warnings += [*check_sweep.cautions(plan.sweep), *plan.warnings]
        check_sweep.prices(plan)
        warnings += check_sweep.spaces(plan)
        examples, dead_spaces = _examples(plan)
        warnings += dead_spaces + check_servers(plan, examples)
        warnings += [*check_rules.warnings(plan, examples), *check_speculation.warnings(plan)]
        plan = _with_predicted_rates(plan, examples)

        incumbent = plan.incumbent
        obstacle = recipes.objection(plan, incumbent) if incumbent else None
        # The options of a space with `auto` are for this model, and its baseline is for another.
        is_outgrown = incumbent and incumbent.space in plan.reasons and plan.is_new_model
        if incumbent and obstacle and not champion and not is_outgrown:
            problem = f"cannot be measured: {obstacle}. Change it, or the workload."
            raise Problem(problem, ("spaces", incumbent.space, "baseline"))
        if obstacle or (champion and not incumbent):
            warnings.append(
                f"The {'champion' if champion else 'baseline'} cannot be measured again "
                f"({obstacle or 'no space fits it'}), so a winner will only be proposed."
            )
        warnings += ledger.store.damaged.values() if ledger else ()
        checked = {"incumbent": None if obstacle else incumbent, "warnings": tuple(warnings)}
        return allocate_slots.allocate(plan.model_copy(update=checked), request.max_trials), logs


def start(store: Store, request: Request, run_id: str) -> Run:
    """Returns the run with this id, planned now unless it already is."""
    run = Run(store, request.sweep.name, run_id)
    if not run.exists():
        pull_requests.follow_or_warn(ledger := Ledger(store, run.sweep))
        plan, logs = plan_and_requests(request, run_id, ledger, need_model=True)
        with request.blaming():
            plan = check_promotion(plan)
        # Copied, so that every worker has them and an edit cannot change the run halfway.
        for workload, own in logs.items():
            if content := prompts.dump(own):
                run.add_prompts(workload, content)
        if plan.sweep.baseline:
            first = _first_model(store, request.sweep) or plan.model
            store.create(_baseline_key(request.sweep), Pin(model=first))
        run.add_production_snapshot(snapshot.take(plan))
        run.add_plan(plan)
    return run


def resume_or_start(store: Store, request: Request) -> Run:
    """Returns the latest run if it is unfinished and nothing has changed, or else a new one."""
    for run in itertools.islice(newest_first(store, request.sweep.name), 1):
        if not store.has(run.key("outcome.json")) and _can_resume(run, request):
            done, total = len(run.trial_numbers()), sum(run.plan.slots.values())
            trials = counted(total, "trial")
            log.info("Resuming run %s, with %d of its %s done", run.id, done, trials)
            if request.max_trials not in (None, total):
                log.warning("--max-trials has no effect: a resumed run keeps its budget.")
            return run
    return start(store, request, new_run_id(now(), uuid.uuid4().hex))


def _can_resume(run: Run, request: Request) -> bool:
    plan, ledger = run.plan, Ledger(run.store, run.sweep)
    try:
        for model in (plan.model, *plan.checkpoints.values()):
            resolve.require_unchanged(model)
    except (Problem, OSError):
        return False
    if run.judged_spaces() != run.store.numbers(run.key("earlier")):
        return False  # The record of what it reused is damaged, and its slots have gone by that.
    champion = ledger.champion()
    undisturbed = ledger.head() == plan.ledger_head or bool(champion and champion.run == run.id)
    unchanged = plan.fingerprint == request.fingerprint()
    return plan.origin == "command_line" and unchanged and undisturbed
