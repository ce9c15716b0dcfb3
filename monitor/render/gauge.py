"""An interval drawn in one line of text, against zero and the margin."""

import math

from rich.text import Text

from monitor.stats.interval import Interval

WIDTH = 19
_ZERO = 6  # Harm is to the right, and has more room.
_CELLS_TO_MARGIN = 4


def gauge(harm: Interval, margin: float | None, style: str) -> Text:
    """Draw an effect, signed so that more is worse. The margin is always in the same place.

    >>> print(gauge(Interval(0.5, 0.3, math.inf), 0.25, "red"))
    ······│···┊━━━●━━━▶
    """
    ends = [abs(end) for end in (harm.lower, harm.upper, harm.estimate) if math.isfinite(end)]
    if not ends:
        return Text("")
    cell = abs(margin) / _CELLS_TO_MARGIN if margin else (max(ends) or 1.0) / (_ZERO - 1)

    def place(value: float) -> int:
        return round(min(max(_ZERO + value / cell, -1), WIDTH))

    def shown(at: int) -> int:
        return min(max(at, 0), WIDTH - 1)

    cells = [("·", "dim")] * WIDTH
    lower, upper = place(harm.lower), place(harm.upper)
    for at in range(shown(lower), shown(upper) + 1):
        cells[at] = ("━", style)
    for at, free, crossed in [(_ZERO, "│", "┿"), *([(place(margin), "┊", "╋")] if margin else [])]:
        cells[at] = (crossed, style) if lower <= at <= upper else (free, "")
    if math.isfinite(harm.estimate):
        cells[shown(place(harm.estimate))] = ("●", style)
    if lower < 0:
        cells[0] = ("◀", style)
    if upper >= WIDTH:
        cells[-1] = ("▶", style)
    return Text.assemble(*cells)
