"""Turns a log's times into seconds: dates, Unix times, or counts from its start in some unit."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.traffic import TimeUnit
from enginesweep.core.errors import BadInput
from enginesweep.formats.traces import fields
from enginesweep.formats.traces.files import BadRow

_PER_SECOND: dict[TimeUnit, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NAMES = {"s": "seconds", "ms": "milliseconds"}
_UNIX_S = (1.2e9, 4.2e9)
"""From 2008 to 2103. No count from a log's start is likely to stay in this range, in any unit."""
_SAMPLE = 100_000


def _refuse_thousands(texts: Any) -> None:
    """Raises BadRow if each comma could as well part thousands as begin a fraction."""
    with_comma = texts[texts.str.contains(",", regex=False, na=False)]
    if len(with_comma) and with_comma.str.fullmatch(r" *[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)? *").all():
        raise BadRow(
            f"has times such as {with_comma.iloc[0].strip()}, whose comma may part thousands. "
            "Write them without separators, and with a decimal point"
        )


def numbers(values: Any) -> NDArray[np.float64]:
    """Returns numbers as they are, dates as Unix seconds, and NaN for all else."""
    import pandas as pd

    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if pd.api.types.is_numeric_dtype(series):
        return np.array(series.to_numpy(dtype=float, na_value=np.nan))
    found = np.full(len(series), np.nan)
    if not pd.api.types.is_datetime64_any_dtype(series):
        series = series.astype(str)
        _refuse_thousands(series)
        series = series.str.replace(",", ".")  # For fractions as in Europe, and in Python's logs.
        if not series.head(100).str.match(r" *\d{4}-\d\d-\d\d").any():
            return np.array(pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=np.nan))
        series = series.str.removesuffix(" UTC")  # As BigQuery exports them.
    dates = pd.to_datetime(series, format="ISO8601", utc=True, errors="coerce")
    found[:] = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return found


def _unit_of_unix_times(median: float) -> TimeUnit | None:
    low, high = _UNIX_S
    return next((unit for unit, per_s in _PER_SECOND.items() if low < median / per_s < high), None)


def _usual_unit(paths: dict[str, str], sample: NDArray[np.float64]) -> tuple[TimeUnit, str | None]:
    """Returns the unit of counts from a log's start, and the format that says so, if one does."""
    names = {part for path in paths.values() for part in path.split(".")}
    if named := fields.UNIT_IN_NAME.search(paths.get("time", "")):
        return next(unit for unit in _PER_SECOND if unit == named[1].lower()), "the field's name"
    if names & fields.OF_MOONCAKE:
        return "ms", "Mooncake's format"
    if names & fields.OF_BURSTGPT:
        return "s", "BurstGPT's format"
    gaps = np.diff(np.unique(sample))
    return "ms" if not (sample % 1).any() and np.median(gaps) >= 20 else "s", None


def to_seconds(
    times: NDArray[np.float64], paths: dict[str, str], stated: TimeUnit | None, path: Path
) -> list[str]:
    """Makes the times seconds from the first, in place, and returns warnings.

    A Unix time that is in another unit than the rest, or is 0, becomes NaN like a missing one.
    """
    sample = times[:: len(times) // _SAMPLE + 1]
    sample = sample[np.isfinite(sample)]
    unix = _unit_of_unix_times(float(np.median(sample)))
    if unix:
        times /= _PER_SECOND[unix]
        times[(times < _UNIX_S[0]) | (times > _UNIX_S[1])] = np.nan
    times -= np.nanmin(times)
    if not (span := float(np.nanmax(times))):
        raise BadInput(
            f"{path}: all of its requests have the same time, so it has no pace. Keep the seconds "
            "when you save it, or send it as 'prompts' at a load that you state."
        )
    if unix:
        return []
    if stated:
        times /= _PER_SECOND[stated]
        return []
    unit, basis = _usual_unit(paths, sample)
    times /= _PER_SECOND[unit]
    span_s, other = span / _PER_SECOND[unit], "s" if unit == "ms" else "ms"
    rate = len(times) / span_s
    said = (
        f"{path}: its times were read as {_NAMES.get(unit, unit)}"
        f"{f', by {basis}' if basis else ''}, which gives {rate:,.3g} requests a second for "
        f"{span_s:,.3g} s. If they are {_NAMES[other]}, set 'time_unit: {other}'. If not, set "
        f"'time_unit: {unit}'."
    )
    if rate > 1000 and span_s < 10 and len(times) >= 20:
        raise BadInput(said)
    has_fractions = unit == "ms" and (sample % 1).any() and span_s < 600
    # Mooncake's names for the lengths are common, so without its hashes they say less.
    is_dense = (rate > 50 and span_s < 600) if "hash_ids" in paths else (rate > 20 or span_s < 600)
    is_named = bool(fields.UNIT_IN_NAME.search(paths.get("time", "")))
    is_odd = not is_named and (has_fractions or rate < 1 / 60 or (unit == "ms" and is_dense))
    return [said] if is_odd or not basis else []
