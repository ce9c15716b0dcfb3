"""Figures short enough for a table, and users' own text made safe to print."""

import math
from datetime import UTC, datetime

from monitor.contract.values import Duration
from monitor.decide import words as in_sentences

UNKNOWN = "-"


def number(value: float, sign: str = "") -> str:
    """
    >>> [number(value) for value in (12345.6, 58.1, 0.012345, math.nan, -math.inf)]
    ['12,346', '58.1', '0.01235', '-', '-inf']
    """
    if math.isfinite(value):
        return in_sentences.number(value, sign)
    return UNKNOWN if math.isnan(value) else f"{value:{sign}}"


def percent(fraction: float, sign: str = "") -> str:
    return (
        in_sentences.percent(fraction, sign) if math.isfinite(fraction) else number(fraction, sign)
    )


def effect_percent(fraction: float, sign: str = "") -> str:
    """A relative effect or margin. Hundredths of a percent would be noise in most.

    >>> effect_percent(0.00139, "+"), effect_percent(0.000012), effect_percent(1.594, "+")
    ('+0.1%', '0.0012%', '+159%')
    """
    return percent(round(fraction, 3) or fraction, sign)


def level(value: float, kind: str) -> str:
    """A metric's own value."""
    return percent(value) if kind == "rate" else number(value)


def difference(value: float, sign: str = "", *, kind: str) -> str:
    """An absolute effect or margin. A rate's is in percentage points.

    >>> difference(0.016, "+", kind="rate"), difference(12.5, kind="mean")
    ('+1.6pt', '12.5')
    """
    return percent(value, sign).replace("%", "pt") if kind == "rate" else number(value, sign)


def moment(seconds: float) -> str:
    """
    >>> moment(1_900_000_000.5), moment(-9e10)
    ('2030-03-17 17:46:40 UTC', 'time -90,000,000,000')
    """
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (ValueError, OverflowError, OSError):
        return f"time {number(seconds)}"


def duration(seconds: float | None) -> str:
    """Rounded to its two largest units.

    >>> duration(45), duration(3_725), duration(200_000), duration(None)
    ('45s', '1h2m', '2d8h', '-')
    """
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    step = 3600 if seconds >= 86_400 else 60 if seconds >= 3600 else 1
    return str(Duration(round(seconds / step) * step))


def printable(text: str) -> str:
    r"""Text from a log or contract, with nothing left that a terminal would obey.

    >>> print(printable("eu\x1b[2J\n"))
    eu\x1b[2J\n
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
