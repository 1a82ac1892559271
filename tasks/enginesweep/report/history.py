"""The output of `enginesweep status` and `history`. The Engines page shows the same facts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Literal

from rich.console import Console

from enginesweep.core.plural import counted
from enginesweep.core.records.decisions import Outcome, Promotion, Regression, Settlement
from enginesweep.core.records.pull_requests import PullRequest
from enginesweep.core.records.summary import Figures
from enginesweep.report.progress import figure
from enginesweep.report.wording import amount, long_title
from enginesweep.selection.nights import COST, Gain, Point
from enginesweep.store.standing import Standing

Mood = Literal["plain", "good", "waiting", "bad"]
_STYLES = {"plain": None, "good": "green", "waiting": "yellow", "bad": "bold red"}
_WATCH_MOODS: dict[str, Mood] = {"worse": "bad", "sound": "good"}


@dataclass(frozen=True)
class WatchState:
    result: str
    """`watching`, or the verdict's."""
    reason: str
    figures: Mapping[str, float]


@dataclass(frozen=True)
class Entry:
    promotion: Promotion
    settlement: Settlement | None
    is_cut_off: bool = False
    watch: WatchState | None = None

    @property
    def state(self) -> str:
        unsettled = "cut off" if self.is_cut_off else "under way"
        return self.settlement.state if self.settlement else unsettled


@dataclass(frozen=True)
class Tuning:
    """What all runs of a sweep have taken, as `search.max_usd` counts it."""

    runs: int = 0
    device_hours: float = 0
    usd: float | None = None
    """None if no run had a price."""
    unpriced_device_hours: float = 0
    """Of the runs that `usd` leaves out, since some of their hardware had no price."""
    uncounted_runs: int = 0
    """Older ones that there was no time to read."""


@dataclass(frozen=True)
class OpenRegression:
    run: str
    created_at: datetime
    details: Regression


@dataclass(frozen=True)
class Fact:
    name: str
    text: str
    mood: Mood = "plain"


@dataclass(frozen=True)
class Status:
    sweep: str
    champion: Promotion | None
    last_change: Promotion | None
    """Later than the champion's own entry if a rollback brought it back."""
    last_run: tuple[str, Outcome] | None
    proposal_open: bool
    missed_run: datetime | None
    """When a scheduled run was due that never began."""
    held: Sequence[Promotion]
    edited: Sequence[str]
    """Configs on this host that are no longer as the last change left them."""
    needs_repair: Sequence[str]
    """Each says what is wrong, and which command mends it."""
    damaged: Sequence[str]
    """The damaged records that were met."""
    pull_request: PullRequest | None = None
    """The one that is open, or on its way."""
    watch: WatchState | None = None
    """Of the last promotion."""
    metric: str | None = None
    """The objective's, in the last run."""
    measured: Figures | None = None
    """The latest of the champion, or else of the baseline."""
    against_baseline: Gain | None = None
    tuning: Tuning = Tuning()
    proposal: str | None = None
    """The candidate of the open one."""
    regression: OpenRegression | None = None
    trend: Sequence[Point] = ()
    last_run_standing: Standing | None = None


def _when(record: Promotion | Outcome | OpenRegression) -> str:
    return f"{record.created_at:%Y-%m-%d %H:%M} UTC"


def _versions(promotion: Promotion) -> str:
    trial, known = promotion.trial, []
    if trial.toolchain:
        known.append(f"{trial.toolchain.name} {trial.version or 'of an unknown version'}")
    if trial.device and trial.device.driver:
        known.append(f"driver {trial.device.driver}")
    return ", ".join(known)


def promotion_as_json(promotion: Promotion) -> dict[str, Any]:
    trial = promotion.trial
    return {
        **promotion.model_dump(
            mode="json", include={"number", "created_at", "run", "host", "reason", "undoes"}
        ),
        **trial.candidate.model_dump(include={"backend", "hardware", "options"}),
        "action": "rollback" if promotion.undoes else "promotion",
        "pull_request": promotion.pull_request,
        "model": promotion.model.id,
        "commit": promotion.model.commit,
        "approved_by": promotion.approver,
        "toolchain": trial.toolchain and trial.toolchain.name,
        "version": trial.version,
        "driver": trial.device and trial.device.driver,
        "engine_key": trial.engine_key,
        "paths": [file.path for file in promotion.files],
        "endpoint_configs": [moved.after for moved in promotion.endpoints],
        "engine_folders": [own.folder for own in promotion.placed if own.is_engine],
    }


def entry_as_json(entry: Entry) -> dict[str, Any]:
    trouble = entry.settlement.reason if entry.settlement else None
    watch = entry.watch and asdict(entry.watch)
    own = {"state": entry.state, "trouble": trouble, "watch": watch}
    return promotion_as_json(entry.promotion) | own


def _request_as_json(request: PullRequest) -> dict[str, Any]:
    action = "rollback" if request.entry.undoes else "promotion"
    own = request.model_dump(include={"url", "number", "state", "branch"})
    return own | {"action": action, "options": request.entry.trial.candidate.options}


def _point_as_json(point: Point) -> dict[str, Any]:
    marks = {"promoted": point.promotion is not None, "rolled_back": point.rollback is not None}
    return {k: v for k, v in vars(point).items() if k not in ("promotion", "rollback")} | marks


def status_as_json(status: Status) -> dict[str, Any]:
    run, outcome = status.last_run or (None, None)
    found, standing = status.regression, status.last_run_standing
    now = {"state": standing.state, "since_then": standing.since or None} if standing else {}
    shown = {"created_at", "decision", "reason", "error"}
    return {
        "name": status.sweep,
        "champion": status.champion and promotion_as_json(status.champion),
        "since": status.last_change and status.last_change.created_at,
        "last_run": outcome
        and {"run": run, **outcome.model_dump(mode="json", include=shown), **now},
        "proposal_open": status.proposal_open,
        "pull_request": status.pull_request and _request_as_json(status.pull_request),
        "watch": status.watch and asdict(status.watch),
        "missed_run": status.missed_run,
        "held": [entry.trial.candidate.options for entry in status.held],
        "edited": list(status.edited),
        "needs_repair": list(status.needs_repair),
        "damaged": list(status.damaged),
        "metric": status.metric,
        "measured": status.measured
        and status.measured.model_dump(mode="json", exclude={"candidate"}),
        "against_baseline": status.against_baseline and asdict(status.against_baseline),
        "tuning": asdict(status.tuning),
        "proposal": status.proposal,
        "regression": found and {"run": found.run, **found.details.model_dump(mode="json")},
        "trend": list(map(_point_as_json, status.trend)),
    }


def _watch_mood(watch: WatchState) -> Mood:
    return _WATCH_MOODS.get(watch.result, "waiting")


def show_history(entries: Sequence[Entry], console: Console) -> None:
    if not entries:
        console.print("Nothing has been promoted.")
    for entry in entries:
        promotion = entry.promotion
        action = "rollback of" if promotion.undoes else "promotion of"
        state = "" if entry.state == "committed" else f" ({entry.state})"
        title = f"{promotion.number}  {_when(promotion)}  {action} {promotion.trial.label}{state}"
        console.print(title, style="bold")
        console.print(f"   {promotion.reason} Run {promotion.run}.")
        model = f"{promotion.model.id} at {promotion.model.commit}"
        console.print(f"   {', '.join(filter(None, [model, _versions(promotion)]))}")
        if entry.settlement and entry.settlement.reason:
            console.print(f"   {entry.settlement.reason.strip()}", style="red")
        if entry.watch:
            console.print(f"   {entry.watch.reason}", style=_STYLES[_watch_mood(entry.watch)])
        for file in promotion.files:
            where = "" if promotion.pull_request else f"{promotion.host}:"
            console.print(f"   {where}{file.path}", style="dim")
        for moved in promotion.endpoints:
            console.print(f"   endpoint config {moved.before} to {moved.after}", style="dim")


def alerts(status: Status) -> Iterator[Fact]:
    """Yields what a person may have to act on, the regression first."""
    if found := status.regression:
        yield Fact("Regression", f"{found.details.text} Found on {_when(found)}.", "bad")
    yield from (Fact("Repair", problem, "bad") for problem in status.needs_repair)
    if status.missed_run:
        due = f"{status.missed_run:%Y-%m-%d %H:%M} UTC"
        yield Fact("Overdue", f"the run of {due} never began", "bad")
    if request := status.pull_request:
        state = "waits for its review" if request.state == "open" else "is not up to date"
        yield Fact("Proposal", f"{request.name} {state}: {request.title}", "waiting")
    elif status.proposal_open:
        applies = f"'enginesweep promote {status.sweep}' applies {status.proposal or 'it'}."
        yield Fact("A proposal waits", applies, "waiting")
    for entry in status.held:
        yield Fact("Held since its rollback", entry.trial.label)
    yield from (Fact("Edited since", path, "waiting") for path in status.edited)


def _money(usd: float) -> str:
    return f"{usd:,.2f} USD" if abs(usd) < 100 else f"{usd:,.0f} USD"


def _gain_facts(found: Gain) -> Iterator[Fact]:
    ours, theirs = (amount(found.metric, score) for score in (found.score, found.baseline_score))
    breaks = "" if found.baseline_meets_limits else ", which breaks a limit"
    figures = f"{ours} against {theirs} {long_title(found.metric)}, on {found.measured_at:%Y-%m-%d}"
    yield Fact("Gain", f"{found.gain:+.1%} on the baseline ({found.baseline}{breaks}): {figures}")
    if found.saving is None:
        yield Fact("Saving", "unknown, since the hardware has no price")
        return
    text = f"{abs(found.saving):.1%} {'less' if found.saving >= 0 else 'MORE'} for each token"
    if found.usd_per_month:
        text += f", or {_money(abs(found.usd_per_month))} a month on a busy replica of the baseline"
    yield Fact("Saving", text, "plain" if found.saving >= 0 else "waiting")


def _tuning_text(tuning: Tuning) -> str:
    text = f"{figure(tuning.device_hours)} device-hours in {counted(tuning.runs, 'run')}"
    if tuning.usd is None:
        text += ", on hardware that has no price" if tuning.device_hours else ""
    else:
        text = f"{'at least ' * bool(tuning.unpriced_device_hours)}{_money(tuning.usd)}, for {text}"
    if tuning.uncounted_runs:
        text += f". Still to be counted: {counted(tuning.uncounted_runs, 'older run')}"
    return text


def _without(text: str, repeated: str) -> str:
    """Returns the sentences of the text that `repeated` does not have."""
    own, known = (re.split(r"(?<=\.) ", one) for one in (text, repeated))
    return " ".join(sentence for sentence in own if sentence not in known)


def facts(status: Status) -> Iterator[Fact]:
    """Yields what is live, what it has gained and cost, and how the last run ended."""
    champion, measured = status.champion, status.measured
    if champion:
        by = f"approved by {champion.approver}" if champion.approver else "promoted automatically"
        change = status.last_change or champion
        how = f"after a rollback; first {by} on {_when(champion)}" if change.undoes else by
        yield Fact("Live", f"{champion.trial.label}, since {_when(change)}, {how}")
        yield Fact("Model", f"{champion.model.id} at {champion.model.commit}")
        if versions := _versions(champion):
            yield Fact("Promoted with", versions)
        yield Fact("Why", f"{champion.reason} Run {champion.run}.")
    else:
        baseline = f". The baseline is {measured.label}" if measured else ""
        yield Fact("Live", f"nothing that enginesweep promoted{baseline}")
    if measured:
        names = (n for n in dict.fromkeys([status.metric, COST]) if n and n in measured.metrics)
        said = [f"{amount(name, measured.metrics[name])} {long_title(name)}" for name in names]
        said += [f"on {measured.measured_at:%Y-%m-%d}"] if measured.measured_at else []
        said += [f"with version {measured.version}"] if measured.version else []
        said += [] if measured.meets_limits else ["and it breaks a limit"]
        yield Fact("Last measured", ", ".join(said), "plain" if measured.meets_limits else "bad")
    if status.against_baseline:
        yield from _gain_facts(status.against_baseline)
    elif champion and not status.tuning.uncounted_runs:
        yield Fact("Gain", "unknown, since no run has measured it against a 'baseline'")
    yield Fact("Tuning has cost", _tuning_text(status.tuning))
    if status.last_run:
        run, outcome = status.last_run
        now = status.last_run_standing or Standing(outcome.decision)
        since = _without(now.since, status.watch.reason) if status.watch else now.since
        said_of_it = since or outcome.error or outcome.reason
        mood: Mood = "bad" if outcome.failed and not now.since else "plain"
        yield Fact("Last run", f"{run}, {now.state.replace('_', ' ')}. {said_of_it}", mood)
    if status.watch:
        yield Fact("Watch", status.watch.reason, _watch_mood(status.watch))


def show_status(status: Status, console: Console) -> None:
    console.print(status.sweep, style="bold")
    for fact in (*alerts(status), *facts(status)):
        console.print(f"  {fact.name}: {fact.text}", style=_STYLES[fact.mood])
    if status.metric and len(status.trend) > 1:
        scores = ", ".join(amount(status.metric, point.score) for point in status.trend[-7:])
        console.print(f"  Over the last nights: {scores}")
