"""When a stream of events began and ended, unmoved by a few outlier times."""

import math
from itertools import pairwise

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats

_KEPT = 16  # An extreme time is accepted once so many events lie near it or beyond it.
_NEAR = 60.0
_SPARSE = 50  # In a sparse log, a gap of this many short ones is still ordinary.


class Clock(Struct, frozen=True):
    """A function of the set of times, so the order of arrival does not matter.

    With no times, `start` and `end` are infinite.
    """

    earliest: tuple[float, ...] = ()  # Negated, so that both lists rise toward their extreme.
    latest: tuple[float, ...] = ()
    start: float = math.inf
    end: float = -math.inf

    @staticmethod
    def of(times: Floats) -> "Clock":
        times = times[np.abs(times) > 0]  # Not NaN, nor the epoch itself: that is a default.
        if (times[1:] < times[:-1]).any():
            times.sort()
        earliest, latest = tuple((-times[:_KEPT]).tolist()[::-1]), tuple(times[-_KEPT:].tolist())
        return Clock(earliest, latest, -_extreme(earliest), _extreme(latest))

    def __add__(self, other: "Clock") -> "Clock":
        earliest = tuple(sorted(self.earliest + other.earliest)[-_KEPT:])
        latest = tuple(sorted(self.latest + other.latest)[-_KEPT:])
        return Clock(earliest, latest, -_extreme(earliest), _extreme(latest))

    @property
    def surely_past(self) -> float:
        """A time that is no later than `end`, whatever other events are added."""
        return self.latest[0] if len(self.latest) == _KEPT else -math.inf


class Lag(Struct, frozen=True):
    """How far an arm is behind the log, since its clocks are slow or its events come late.

    Only its latest events tell whether it is alive, since old ones may straggle in after its death.
    But if just some of its pods are late, it lacks as many seconds of events as its mean delay.
    """

    latest: tuple[tuple[float, float], ...] = ()  # Each one's time, and the log's when it came.
    delay_ms: int = 0  # Summed over its events. A delay of over a minute counts as none.
    events: int = 0

    @staticmethod
    def of(times: Floats, log_times: Floats) -> "Lag":
        at = times.argsort(kind="stable")[-_KEPT:]
        latest = tuple(zip(times.take(at).tolist(), log_times.take(at).tolist(), strict=True))
        delays = log_times - times
        delays = delays.compress((delays > 0) & (delays <= _NEAR))
        return Lag(latest, int(np.rint(1000 * delays).sum()), len(times))

    def __add__(self, other: "Lag") -> "Lag":
        latest = tuple(sorted(self.latest + other.latest)[-_KEPT:])
        return Lag(latest, self.delay_ms + other.delay_ms, self.events + other.events)

    @property
    def mean_delay(self) -> float:
        return self.delay_ms / 1000 / max(self.events, 1)

    @property
    def seconds(self) -> float:
        lags = sorted(came - time for time, came in self.latest)
        return max(0.0, lags[(len(lags) - 1) // 2]) if lags else 0.0

    @property
    def heard(self) -> float:
        """The log's time when the arm last had news. It is infinite if that is not known."""
        return self.latest[-1][0] + self.seconds if self.latest else math.inf


def _extreme(greatest: tuple[float, ...]) -> float:
    """From a time that enough others have passed, go on while no gap is out of the ordinary."""
    if not greatest:
        return -math.inf
    if greatest[-1] - greatest[0] <= _NEAR:
        return greatest[-1]
    gaps = [later - earlier for earlier, later in pairwise(greatest)]
    ordinary = max(_NEAR, _SPARSE * sorted(gaps)[len(gaps) // 4]) if gaps else 0.0
    at = 0 if len(greatest) == _KEPT else len(gaps) // 2
    while at < len(gaps) and gaps[at] <= ordinary:
        at += 1
    return greatest[at]
