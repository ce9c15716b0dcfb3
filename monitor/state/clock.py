"""When a stream of events began and ended, unmoved by a few wild clocks."""

from typing import Any

import numpy as np

from monitor.arrays import Floats

_WITNESSES = 16  # An extreme time is believed once so many events lie near it or beyond.
_NEAR = 300.0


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
    if not greatest:
        return -np.inf
    witness = greatest[0 if len(greatest) == _WITNESSES else (len(greatest) - 1) // 2]
    return max(time for time in greatest if time <= witness + _NEAR)
