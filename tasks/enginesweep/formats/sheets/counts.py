"""What follows from a row's counts of requests."""

from collections.abc import Sequence

from enginesweep.formats.sheets.headers import Meaning

Numbers = dict[str, list[float | None]]
"""A table's columns of numbers, by their meaning."""


def apply_bases(meanings: Sequence[Meaning], values: Numbers) -> None:
    """Turns a tool's totals into means for each request, and its duration into a rate."""
    for meaning in (meaning for meaning in meanings if meaning.basis in ("total", "duration")):
        own = values[str(meaning.target)]
        done = values.get("successful_requests") or [None] * len(own)
        pairs = (
            zip(own, done, strict=True) if meaning.basis == "total" else zip(done, own, strict=True)
        )
        own[:] = [above / below if above and below else None for above, below in pairs]


def outcome(
    sent: float | None,
    error_rate: float | None,
    success_rate: float | None,
    failed: float | None,
    succeeded: float | None,
) -> tuple[float | None, float | None, str | None]:
    """Returns the requests, its error rate, and a doubt if there were errors at an unknown rate."""
    if sent is None and failed is not None and succeeded is not None:
        sent = failed + succeeded
    if failed is None and sent and succeeded is not None:
        failed = max(0, sent - succeeded)
    if error_rate is not None:
        return sent, error_rate, None
    if succeeded == 0:
        return sent, 1, None
    if failed is not None and (sent or not failed):
        return sent, min(1, failed / (sent or 1)), None
    if success_rate is not None:
        return sent, round(1 - success_rate, 9), None
    doubt = (
        failed and f"{failed:,.0f} of its requests failed, and no column says how many were sent"
    )
    return sent, None, doubt or None
