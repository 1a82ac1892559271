"""The output of `enginesweep status` and `history`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from rich.console import Console

from enginesweep.core.records.decisions import Outcome, Promotion, Settlement
from enginesweep.core.records.pull_requests import PullRequest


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


def _when(promotion: Promotion) -> str:
    return f"{promotion.created_at:%Y-%m-%d %H:%M} UTC"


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


def status_as_json(status: Status) -> dict[str, Any]:
    run, outcome = status.last_run or (None, None)
    shown = {"created_at", "decision", "reason", "error"}
    return {
        "name": status.sweep,
        "champion": status.champion and promotion_as_json(status.champion),
        "since": status.last_change and status.last_change.created_at,
        "last_run": outcome and {"run": run, **outcome.model_dump(mode="json", include=shown)},
        "proposal_open": status.proposal_open,
        "pull_request": status.pull_request and _request_as_json(status.pull_request),
        "watch": status.watch and asdict(status.watch),
        "missed_run": status.missed_run,
        "held": [entry.trial.candidate.options for entry in status.held],
        "edited": list(status.edited),
        "needs_repair": list(status.needs_repair),
        "damaged": list(status.damaged),
    }


def _style(watch: WatchState) -> str:
    return {"worse": "red", "sound": "green"}.get(watch.result, "yellow")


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
        if entry.settlement and entry.settlement.reason:
            console.print(f"   {entry.settlement.reason.strip()}", style="red")
        if entry.watch:
            console.print(f"   {entry.watch.reason}", style=_style(entry.watch))
        for file in promotion.files:
            where = "" if promotion.pull_request else f"{promotion.host}:"
            console.print(f"   {where}{file.path}", style="dim")
        for moved in promotion.endpoints:
            console.print(f"   endpoint config {moved.before} to {moved.after}", style="dim")


def show_status(status: Status, console: Console) -> None:
    console.print(status.sweep, style="bold")
    if champion := status.champion:
        since = _when(status.last_change or champion)
        console.print(f"  Live: {champion.trial.label}, since {since}")
        console.print(f"  Model: {champion.model.id} at {champion.model.commit}")
        console.print(f"  Why: {champion.reason} Run {champion.run}.")
    else:
        console.print("  Live: nothing that enginesweep promoted")
    if status.last_run:
        run, outcome = status.last_run
        console.print(f"  Last run: {run}, {outcome.decision}. {outcome.error or outcome.reason}")
    if status.watch:
        console.print(f"  Watch: {status.watch.reason}", style=_style(status.watch))
    if request := status.pull_request:
        state = "waits for its review" if request.state == "open" else "is not up to date"
        console.print(f"  {request.name} {state}: {request.title}", style="yellow")
    elif status.proposal_open:
        console.print(f"  A proposal waits for: enginesweep promote {status.sweep}", style="yellow")
    if status.missed_run:
        due = f"{status.missed_run:%Y-%m-%d %H:%M} UTC"
        console.print(f"  Overdue: the run of {due} never began", style="bold red")
    for entry in status.held:
        console.print(f"  Held since its rollback: {entry.trial.label}")
    for path in status.edited:
        console.print(f"  Edited since: {path}", style="yellow")
    for problem in status.needs_repair:
        console.print(f"  {problem}", style="bold red")
