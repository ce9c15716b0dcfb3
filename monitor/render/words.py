"""Numbers, times and users' own text, as people read them."""

import math
from datetime import UTC, datetime

from monitor.contract.values import Duration

UNKNOWN = "-"


def number(value: float, *, signed: bool = False) -> str:
    """Three significant digits, or all the whole ones.

    >>> [number(value) for value in (12345.6, 58.1, 0.01234, 0, 2e-9, math.nan)]
    ['12,346', '58.1', '0.0123', '0', '2e-09', '-']
    """
    if math.isnan(value):
        return UNKNOWN
    sign = "+" if signed and value else ""
    return format(value, f"{sign},.0f" if 100 <= abs(value) < 1e12 else f"{sign}.3g")


def percent(fraction: float, *, signed: bool = False) -> str:
    """
    >>> percent(0.0101), percent(1.59, signed=True), percent(-math.inf)
    ('1.01%', '+159%', '-inf')
    """
    return number(fraction * 100, signed=signed) + ("%" if math.isfinite(fraction) else "")


def level(value: float, kind: str) -> str:
    """A metric's own value."""
    return percent(value) if kind == "rate" else number(value)


def difference(value: float, kind: str, *, signed: bool = False) -> str:
    """An absolute effect or margin. A rate's is in percentage points.

    >>> difference(0.016, "rate", signed=True), difference(12.5, "mean")
    ('+1.6pt', '12.5')
    """
    if kind == "rate" and math.isfinite(value):
        return number(value * 100, signed=signed) + "pt"
    return number(value, signed=signed)


def moment(seconds: float) -> str:
    """
    >>> moment(1_900_000_000.5)
    '2030-03-17 17:46:40 UTC'
    """
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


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
