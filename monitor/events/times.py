"""Columns read as seconds since the epoch. A time without a zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from monitor.arrays import Floats
from monitor.events.batch import MISSING, UNREADABLE
from monitor.events.columns import Column, as_arrow
from monitor.events.numbers import NUMBER, WORDS_FOR_ABSENT, read_with

# Spellings other than ISO 8601 that cannot be misread. 01/02/2030 can, and is unreadable.
_DATES = ("%Y/%m/%d", "%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %H:%M:%S %z", " %I:%M:%S %p", " %I:%M %p")
_FORMATS = (
    "%d/%b/%Y:%H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S %z",
    *(date + clock for date in _DATES for clock in _CLOCKS),
)
_LOOKS_DATED = re.compile(r"^\d{4}[-/]\d|[a-z]{3}.*\d{4}")
_LATEST_SECOND = 1e11  # In the year 5138. Larger numbers count smaller units.
_UNITS = np.array([1, 1e3, 1e6, 1e9])  # In a second.
_LIMITS = _LATEST_SECOND * _UNITS


def read_times(column: Any) -> Floats:
    """ISO 8601, timestamps, or epoch seconds to nanoseconds; NaN where absent or unreadable.

    >>> read_times(["1970-01-02T00:00:00Z", "1970-01-02", 86_400, 1.8e12, "soon"]).tolist()
    [86400.0, 86400.0, 86400.0, 1800000000.0, nan]
    """
    seconds = read_seconds(as_arrow(column))
    return np.where(np.isfinite(seconds), seconds, np.nan)


def read_seconds(column: Column) -> Floats:
    """As `read_times`, but infinite where unreadable."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _seconds(column)
    if pa.types.is_string(column.type):
        for zone in ("UTC", None):
            with suppress(pa.ArrowInvalid):
                column[:8].cast(pa.timestamp("ns", zone))  # Fails fast.
                return _seconds(column.cast(pa.timestamp("ns", zone)))
    numbers = read_with(column, _parse)
    size = np.abs(numbers)
    if not np.count_nonzero(size >= _LATEST_SECOND):
        return numbers
    unit = (size >= _LIMITS[:, None]).sum(axis=0, dtype=np.int8)
    return np.where(unit < len(_LIMITS), numbers / _UNITS.take(unit, mode="clip"), UNREADABLE)


def _seconds(moments: Column) -> Floats:
    zone = getattr(moments.type, "tz", None)
    micros = moments.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    seconds: Floats = micros.to_numpy(zero_copy_only=False) / 1e6
    return seconds


def _parse(text: str) -> float:
    if text in WORDS_FOR_ABSENT:
        return MISSING
    if re.fullmatch(NUMBER, text):
        return float(text)
    moment = _moment(text.strip("[]").removesuffix(" utc").removesuffix(" gmt"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else UNREADABLE


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    if len(text) < 64 and _LOOKS_DATED.search(text):
        for spelling in _FORMATS:
            with suppress(ValueError):
                return datetime.strptime(text, spelling)
    return None
