"""Looks at production after a promotion, and undoes one that has made it worse.

A look reads all that it needs from the ledger and Prometheus, and returns at once. So nothing waits
between looks, and a restart loses nothing.
"""

import itertools
import logging
from datetime import datetime, timedelta

from enginesweep.core.config.watch import Watch
from enginesweep.core.errors import BadInput, PromotionError, Unavailable
from enginesweep.core.production_slices import SLICES_WATCHED
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Promotion, Settlement, WatchVerdict
from enginesweep.core.records.run import Trial
from enginesweep.host.secrets import redact
from enginesweep.measure import production_metrics
from enginesweep.selection import watch_verdict
from enginesweep.steps.promote import repair
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.promote.transaction import NotRestored
from enginesweep.steps.publish import task as publish_task
from enginesweep.store.ledger import Ledger
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

_WINDOWS_BEFORE = 24
"""So that a watch of an hour finds the same hour of the day before."""
_REPLACED = "the champion changed before its end"
_OUTAGE_LASTS = timedelta(hours=24)
_ROLLOUT_LASTS = timedelta(hours=24)
_ACTS_WITHIN = timedelta(days=3)
"""The watch rolls back only this long after its end. Later, that would be a surprise."""


def _settings(entry: Promotion) -> Watch | None:
    return entry.plan.sweep.promote.watch if entry.plan else None


def _step_s(watch: Watch) -> int:
    return max(1, round(watch.minutes * 60 / SLICES_WATCHED))


def window(ledger: Ledger, entry: Promotion) -> tuple[datetime, datetime] | None:
    """Returns the time that is watched if the rollout is on time, or None without a watch."""
    if (watch := _settings(entry)) is None:
        return None
    settled = None if entry.pull_request else ledger.settlement(entry.number)
    start = (settled or entry).created_at + timedelta(seconds=watch.delay_s)
    return start, start + timedelta(minutes=watch.minutes)


def _waits_for_rollout(entry: Promotion) -> bool:
    """Whether something other than the promotion takes its change to the servers."""
    assert entry.plan
    servers = () if entry.pull_request else entry.plan.sweep.promote.servers
    return not (entry.endpoints or any(server.reload or server.check for server in servers))


def _lateness(entry: Promotion, watch: Watch, start: datetime) -> timedelta:
    """Returns by how much the watch is put off, because servers from before the change served."""
    if not _waits_for_rollout(entry):
        return timedelta()
    since_s, until = entry.created_at.timestamp(), min(now(), start + 2 * _ROLLOUT_LASTS)
    last_s = production_metrics.last_served_s(watch, since_s, until.timestamp(), _step_s(watch))
    return timedelta(seconds=last_s - since_s if last_s > start.timestamp() else 0)


def _foreseen(run: Run, winner: Trial) -> dict[str, float]:
    if not run.exists():
        return {}
    live = next((t for t in run.all_trials() if t.candidate == run.plan.incumbent), None)
    return watch_verdict.foreseen(winner.measurements, live.measurements if live else ())


def _judge(
    ledger: Ledger, entry: Promotion, watch: Watch, start: datetime, end: datetime
) -> WatchVerdict | None:
    assert entry.plan
    limits, step_s, is_final = entry.plan.sweep.goal.limits, _step_s(watch), now() >= end
    if (count := int((min(now(), end) - start).total_seconds() // step_s)) < 1:
        return _no_verdict("'minutes' is too short") if is_final else None
    # What came before the change before this one was another engine's.
    earlier = next((e for e in ledger.committed() if e.number < entry.number), None)
    reach_s = _WINDOWS_BEFORE * 60 * watch.minutes
    if earlier:
        since_s = (entry.created_at - earlier.created_at).total_seconds() - watch.delay_s
        reach_s = max(0, min(reach_s, since_s))
    old_count = int(reach_s // step_s)
    old_start_s = entry.created_at.timestamp() - 1 - old_count * step_s
    before = production_metrics.read(watch, limits, old_start_s, old_count, step_s)
    after = production_metrics.read(watch, limits, start.timestamp(), count, step_s)
    if is_final and not any(one.load or one.signals for one in (*before, *after)):
        return _no_verdict(production_metrics.nothing_found(watch).rstrip("."))
    foreseen = _foreseen(Run(ledger.store, ledger.sweep, entry.run), entry.trial)
    terms = watch_verdict.Terms(limits, watch.tolerance, foreseen)
    return watch_verdict.judge(before, after, terms, is_final=is_final)


def _no_verdict(why: str) -> WatchVerdict:
    return WatchVerdict(result="no_verdict", reason=f"The watch has no verdict, because {why}.")


def _verdict(ledger: Ledger, entry: Promotion) -> WatchVerdict | None:
    """Returns the verdict, or None while the watch goes on. Raises if Prometheus may yet answer."""
    if not (watch := _settings(entry)) or not (times := window(ledger, entry)):
        return None
    later = list(itertools.takewhile(lambda e: e.number > entry.number, ledger.committed()))
    if later and later[-1].created_at < times[1]:
        return _no_verdict(_REPLACED)
    try:
        late = _lateness(entry, watch, times[0])
        times = times[0] + late, times[1] + late
        if later and later[-1].created_at < times[1]:
            return _no_verdict(_REPLACED)
        if late > _ROLLOUT_LASTS + timedelta(seconds=watch.delay_s):
            return _no_verdict(
                "a server from before the change still served a day later. Check that the change "
                "is deployed, and that 'selector' matches no other deployment"
            )
        return _judge(ledger, entry, watch, *times)
    except (BadInput, Unavailable) as error:
        if now() < times[1] + _OUTAGE_LASTS + _ROLLOUT_LASTS * _waits_for_rollout(entry):
            raise
        return _no_verdict(f"Prometheus could not be asked: {redact(str(error)).rstrip('.')}")


def _undo(ledger: Ledger, entry: Promotion, verdict: WatchVerdict) -> Settlement:
    """Rolls back unless that is done. Raises for an outage, so that the next look tries again."""
    repair.repair(ledger)
    if any(later.undoes == entry.number for later in ledger.unlifted_rollbacks()):
        return Settlement(state="committed", reason="It is rolled back, and its candidate is held.")
    requests = PullRequestLog(ledger.store, ledger.sweep).recent()
    revert = next((r for r in requests if r.entry.undoes == entry.number and r.url), None)
    if revert:  # Also one that a person has closed: that was an answer.
        return Settlement(state="committed", reason=f"Merge {revert.url} to roll it back.")
    if (champion := ledger.champion()) is None or champion.number != entry.number:
        return Settlement(state="aborted", reason="It is no longer the champion.")
    by_hand = f"Run 'enginesweep rollback {ledger.sweep}'."
    if (times := window(ledger, entry)) and now() > times[1] + _ACTS_WITHIN:
        return Settlement(state="aborted", reason=f"It was too late to roll back. {by_hand}")
    try:
        rollback, trouble = roll_back(ledger, only=entry.number, why=verdict.reason)
    except NotRestored:
        raise
    except PromotionError as error:
        if ledger.champion() != champion:  # Another look was faster.
            return _undo(ledger, entry, verdict)
        why = " ".join(redact(str(error)).split())
        return Settlement(state="aborted", reason=f"It is NOT rolled back. {why} {by_hand}")
    if rollback.pull_request and ledger.champion() == champion:
        return Settlement(
            state="committed", reason=f"Merge {rollback.pull_request} to roll it back."
        )
    done = " ".join(["It is rolled back, and its candidate is held.", *trouble])
    return Settlement(state="committed", reason=done)


def look(ledger: Ledger) -> None:
    """Gives each watch that is due its verdict, and acts on that."""
    for entry in filter(_settings, ledger.recent_promotions()):
        verdict, has_news = ledger.verdict(entry.number), False
        try:
            if verdict is None and (found := _verdict(ledger, entry)):
                verdict, has_news = ledger.add_verdict(entry.number, found), True
            if verdict and verdict.result == "worse" and not ledger.response(entry.number):
                ledger.add_response(entry.number, _undo(ledger, entry, verdict))
                has_news = True
        finally:
            if has_news:
                log.info("%s", ledger.watch_summary(entry.number))
            if verdict and (has_news or not ledger.is_published(entry.number)):
                publish_task.publish_again(Run(ledger.store, ledger.sweep, entry.run))
