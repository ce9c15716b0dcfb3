"""When a stream of events began and ended, unmoved by a few wild clocks."""

from itertools import pairwise
from typing import Any

import numpy as np

from monitor.arrays import Floats

_WITNESSES = 16  # An extreme time is believed once so many events lie near it or beyond.
_NEAR = 300.0
_SPARSE = 50  # In a sparse log, a gap of this many short ones is still ordinary.


class Clock:
    """A function of the set of times, so the order of arrival does not matter."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    @property
    def start(self) -> float:
        """Infinite with no times."""
        return -_believed(self._facts.get("earliest", []))

    @property
    def end(self) -> float:
        """Minus infinity with no times."""
        return _believed(self._facts.get("latest", []))

    def add(self, times: Floats) -> None:
        times = np.sort(times)
        times = times[np.abs(times) > 0]  # Not NaN, nor the epoch itself: that is a default.
        for key, extremes in (("earliest", -times[:_WITNESSES]), ("latest", times[-_WITNESSES:])):
            self._facts[key] = sorted(self._facts.get(key, []) + extremes.tolist())[-_WITNESSES:]


def _believed(greatest: list[float]) -> float:
    """From a time that enough others vouch for, go on while no gap is out of the ordinary."""
    if not greatest:
        return -np.inf
    gaps = [later - earlier for earlier, later in pairwise(greatest)]
    ordinary = max(_NEAR, _SPARSE * sorted(gaps)[len(gaps) // 4]) if gaps else 0.0
    at = 0 if len(greatest) == _WITNESSES else len(gaps) // 2
    while at < len(gaps) and gaps[at] <= ordinary:
        at += 1
    return greatest[at]
