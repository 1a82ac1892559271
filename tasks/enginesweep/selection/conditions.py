"""What was different between two runs' measurements of one candidate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from enginesweep.core.config.workload import Lengths
from enginesweep.core.records.decisions import Difference
from enginesweep.core.records.run import Plan, Trial


@dataclass(frozen=True)
class Measured:
    """One run's own measurements of a candidate."""

    plan: Plan
    prompts: Mapping[str, str | None]
    """The digest of each workload's own requests."""
    starts: Sequence[Trial]
    """Its trial, unless that was reused, and its rounds. There is at least one."""

    def conditions(self) -> dict[str, str | None]:
        """Returns those that have a name. One that a failed start never learnt is None."""
        plan, trial = self.plan, self.starts[-1]
        toolchain, device = trial.toolchain, trial.device
        price = plan.hardware[trial.candidate.space].usd_per_hour
        return {
            "toolchain": f"{toolchain.name} {toolchain.version}" if toolchain else None,
            "driver": device.driver if device else None,
            "device": device.name if device else None,
            "model": f"{plan.model.id} at {plan.model.commit}",
            "price": f"{price:g} USD/h" if price else None,
            "goal": plan.sweep.goal.describe(),
        }


def _shown(value: object) -> str:
    if isinstance(value, Lengths):
        return f"{value.mean}" + (f" (stdev {value.stdev:g})" if value.stdev else "")
    return ", ".join(map(_shown, value)) if isinstance(value, tuple) else str(value)


def _traffic(old: Measured, new: Measured) -> Iterator[Difference]:
    before, after = old.plan.sweep.workloads, new.plan.sweep.workloads
    if len(before) != len(after):
        names = (", ".join(str(workload.name) for workload in side) for side in (before, after))
        yield Difference(what="traffic", before=next(names), after=next(names))
        return
    for then, now in zip(before, after, strict=True):
        keys = [key for key, value in now if key != "name" and value != getattr(then, key)]
        # These sections may hold an address with a login.
        sides = [
            "; ".join(
                f"{key} {_shown(getattr(workload, key))}"
                for key in keys
                if key not in ("prometheus", "columns")
            )
            for workload in (then, now)
        ]
        has_other_requests = old.prompts.get(str(then.name)) != new.prompts.get(str(now.name))
        pinned = old.plan.traffic.get(str(then.name)), new.plan.traffic.get(str(now.name))
        if has_other_requests and pinned[0] and pinned[1]:
            sides = [
                f"{one.whole.input_tokens.mean:,.0f} tokens in and "
                f"{one.whole.output_tokens.mean:,.0f} out, at up to "
                f"{one.whole.peak_requests_per_s:,.3g} requests/s"
                for one in (pinned[0], pinned[1])
            ]
        if sides[0] != sides[1]:
            yield Difference(what="traffic", before=sides[0], after=sides[1])
        elif keys or has_other_requests:
            yield Difference(what="traffic")


def differences(old: Measured, new: Measured) -> list[Difference]:
    """Returns all that the records show to have changed. The host's name does not count."""
    before, after = old.conditions(), new.conditions()
    found = [
        Difference.model_validate({"what": what, "before": before[what], "after": after[what]})
        for what in before
        if before[what] and after[what] and before[what] != after[what]
    ]
    found += _traffic(old, new)
    then, now = old.starts[-1], new.starts[-1]
    scripts = then.footprint.get("server"), now.footprint.get("server")
    if then.candidate.key != now.candidate.key or (all(scripts) and scripts[0] != scripts[1]):
        found.append(Difference(what="settings"))
    # Any of the above may have had it built anew, so this is named only if nothing else is.
    if not found and then.engine and now.engine and then.engine.digests != now.engine.digests:
        found.append(Difference(what="engine"))
    return found
