"""Notices a log whose times are local, west of UTC, and say so nowhere.

A started run would take all such events for its history, and so would never see its canary fail.
"""

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Floats, Mask

_ZONE_STEP, _NEAREST_ZONE, FURTHEST_ZONE = 1800, 3600, 12 * 3600  # Seconds.
_TOLERANCE_SECONDS = 120
_MIN_EVENTS = 20

Period = tuple[float, float]


class ZoneShift(msgspec.Struct, frozen=True):
    """Events from these offsets on are taken to have happened `seconds` later than they say."""

    seconds: float
    offsets: dict[int, int]
    only_before: float | None = None  # If one arm alone is late: the run's start.

    def apply(
        self, times: Floats, partitions: NDArray[np.int32], offsets: NDArray[np.int64]
    ) -> None:
        firsts = np.zeros(max([partitions.max(initial=0), *self.offsets]) + 1, np.int64)
        firsts[list(self.offsets)] = list(self.offsets.values())
        late = offsets >= firsts[partitions]
        if self.only_before is not None:
            late &= times < self.only_before
        times[late] += self.seconds


def zone_of(delay: float) -> float | None:
    """The time zone that explains a delay, in seconds.

    >>> zone_of(3610), zone_of(4000), zone_of(10)
    (3600.0, None, None)
    """
    zone = float(round(delay / _ZONE_STEP) * _ZONE_STEP)
    fits = abs(delay - zone) <= _TOLERANCE_SECONDS and _NEAREST_ZONE <= zone <= FURTHEST_ZONE
    return zone if fits else None


def within(times: Floats, periods: tuple[Period, ...]) -> Mask:
    """What is dated in an earlier canary's period may be its backlog, and so shows no zone."""
    found = np.zeros(len(times), np.bool_)
    for start, end in periods:
        found |= (times >= start) & (times <= end)
    return found


def beside_the_rest(delays: Floats, own: Mask) -> Floats:
    """How much later these events are than their neighbours. In a backlog, all are as late."""
    rest = np.flatnonzero(~own & np.isfinite(delays))
    return delays[own] - (np.interp(np.flatnonzero(own), rest, delays[rest]) if rest.size else 0.0)


class ZoneFinder:
    """Events that are merely late are late by any amount. These are all late by a time zone.

    Only the first events decide: a backlog that is worked off passes through every delay.
    """

    def __init__(self) -> None:
        self._delays: Floats = np.empty(0)

    def find(self, delays: Floats) -> float | None:
        """Take the seconds from each new event's time to its writing, and give the zone's."""
        if self._delays.size >= _MIN_EVENTS:
            return None
        self._delays = delays = np.append(self._delays, delays[np.isfinite(delays)])
        if delays.size < _MIN_EVENTS:
            return None
        zone = zone_of(float(np.median(delays)))
        agree = zone and np.mean(np.abs(delays - zone) <= _TOLERANCE_SECONDS) >= 0.9
        return zone if agree else None
