"""Divides a run's trials among its queues."""

from enginesweep.core.errors import Problem
from enginesweep.core.records.run import Plan
from enginesweep.search import STRATEGIES
from enginesweep.steps.candidates import order

DEFAULT_TRIALS = 32
MAX_TRIALS_A_QUEUE = 1024
"""Airflow's default for `[core] max_map_length`."""


def _count_viable(plan: Plan, queue: str, most: int) -> tuple[int, bool]:
    """Returns how many candidates the queue has, up to `most`, and whether the search gave up."""
    viable = excluded = 0
    # Any order gives the same count, and these two cost nothing.
    strategy = STRATEGIES["grid" if plan.sweep.search.strategy == "grid" else "random"]
    for _, objection in order.in_order(plan, order.initial_state(plan, queue), strategy):
        viable, excluded = viable + (objection is None), excluded + (objection is not None)
        if viable == most:
            break
    return viable, excluded == order.MAX_EXCLUDED


def _require_prices(plan: Plan) -> None:
    for position, hardware in enumerate(plan.hardware):
        if plan.sweep.search.max_usd and not hardware.usd_per_hour:
            raise Problem(
                f"needs a price for every space, and spaces[{position}] has none. Give it "
                "'usd_per_hour', or use 'max_device_hours'.",
                ("search", "max_usd"),
            )


def allocate(plan: Plan, max_trials: int | None) -> Plan:
    """Gives each queue a slot in turn, until the budget or the queue's candidates run out."""
    _require_prices(plan)
    sweep, warnings = plan.sweep, []
    budget = max_trials or sweep.search.max_trials
    if budget is None and sweep.search.strategy != "grid":
        budget = DEFAULT_TRIALS
    most = min(budget or MAX_TRIALS_A_QUEUE, MAX_TRIALS_A_QUEUE) + 1
    first = sweep.spaces[plan.incumbent.space].queue if plan.incumbent else None
    viable = {}
    for queue in sorted(sweep.queues, key=lambda queue: queue != first):
        viable[queue], gave_up = _count_viable(plan, queue, most)
        if gave_up:
            warnings.append(
                f"The search on queue {queue} ends after {order.MAX_EXCLUDED:,} excluded "
                "candidates. Remove the values that cannot work, or use the strategy 'random'."
            )
    turns = [queue for turn in range(most) for queue in viable if turn < viable[queue]][:budget]
    if not turns and not warnings:
        raise Problem(
            "can serve none of the candidates. Change them, or the options.", ("promote", "servers")
        )
    if not turns:
        raise Problem(warnings[0], ("search", "strategy"))
    slots = {queue: turns.count(queue) for queue in viable}
    if max(slots.values()) > MAX_TRIALS_A_QUEUE:
        raise Problem(
            f"of the {sweep.size:,} candidates, more than {MAX_TRIALS_A_QUEUE:,} would run on one "
            "queue, which is Airflow's limit. Set 'max_trials' lower, or list fewer values.",
            ("search", "max_trials"),
        )
    divided = {"slots": slots, "has_untried": sum(viable.values()) > len(turns)}
    return plan.model_copy(update=divided | {"warnings": (*plan.warnings, *warnings)})
