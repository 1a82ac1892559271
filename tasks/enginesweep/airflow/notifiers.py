"""Sends a notice through Airflow's notifiers: our webhook, and those of `notifiers.yaml`."""

import logging
import os
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import BaseNotifier, Context

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput
from enginesweep.core.notification import WEBHOOK_VARIABLE, Notice
from enginesweep.formats import notifiers_file
from enginesweep.host import settings
from enginesweep.host.secrets import redact

if TYPE_CHECKING:
    from enginesweep.store.ledger import Ledger

log = logging.getLogger(__name__)

_TURN_WAIT_S = 600


class WebhookNotifier(BaseNotifier):
    """Posts the context's `notice` as JSON."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url

    def notify(self, context: Context) -> None:
        import httpx
        from tenacity import Retrying, stop_after_attempt, wait_exponential

        # The address is a secret, and the client would log it and name it in its errors.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        notice = cast(dict[str, Any], context)["notice"]
        for attempt in Retrying(stop=stop_after_attempt(4), wait=wait_exponential(), reraise=True):
            with attempt:
                try:
                    answer = httpx.post(self._url, json=notice, timeout=20)
                except (httpx.HTTPError, httpx.InvalidURL) as error:
                    raise OSError(f"{WEBHOOK_VARIABLE}: {type(error).__name__}") from None
                if not answer.is_success:
                    raise OSError(f"{WEBHOOK_VARIABLE} answered HTTP {answer.status_code}")


def _wanted(notice: Notice) -> Iterator[notifiers_file.Notifier]:
    if url := os.environ.get(WEBHOOK_VARIABLE):
        yield notifiers_file.Notifier(
            use=f"{__package__}.notifiers.WebhookNotifier", arguments={"url": url}
        )
    for listed in notifiers_file.load(settings.configs()):
        if notice.is_among(listed.on):
            yield listed


def send(notice: Notice, context: Context) -> bool:
    """Sends the notice to each notifier that wants it. One that fails spoils nothing else.

    Returns False if it was wanted and reached nobody.
    """
    notice = replace(notice, reason=redact(notice.reason))
    with_notice = cast(Context, {**context, "notice": notice.as_json()})
    arrived = []
    try:
        for wanted in _wanted(notice):
            arrived.append(False)
            try:
                pkgutil.resolve_name(wanted.use)(**wanted.arguments)(with_notice)
                arrived[-1] = True
            except Exception as error:  # Each provider has errors of its own.
                log.warning("The notifier %s failed: %s", wanted.use, redact(repr(error)))
    except BadInput as error:
        log.warning("%s", error)
        arrived.append(False)
    return any(arrived) or not arrived


def send_news(ledger: "Ledger", context: Context) -> None:
    """Tells of a sweep's merges and verdicts. What reaches nobody is sent again the next time."""
    from enginesweep.steps.promote.follow_up import news
    from enginesweep.store import claims

    if news(ledger):
        with claims.turn(ledger.store, f"notify-{digest(ledger.sweep)}", _TURN_WAIT_S):
            for one in news(ledger):
                if send(one.notice, context):
                    one.mark_told()


if __name__ == "__main__":  # For `enginesweep follow`, which itself never loads Airflow.
    from enginesweep.store import ledger as ledgers
    from enginesweep.store.objects import Store

    for name in sys.argv[1:]:
        send_news(ledgers.Ledger(Store(), name), Context())
