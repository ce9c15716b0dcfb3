"""Two arms of bounded values, compared with a finite-sample guarantee."""

import math

from msgspec import Struct

from monitor.arrays import Floats
from monitor.stats import exact
from monitor.stats.comparison import Comparison, Effect, Level


class _BoundedArm(Struct, frozen=True):
    histogram: Floats
    lowest: float
    highest: float

    @property
    def estimate(self) -> float:
        size = float(self.histogram.sum())
        return self._scaled(float(self.histogram @ exact.GRID) / size) if size > 0.5 else math.nan

    def bound(self, side: int, z: float) -> float:
        """Here `z` is the error rate itself."""
        ends = exact.bounds(self.histogram.round(9), z * (side < 0), z * (side > 0))
        return self._scaled(ends.upper if side > 0 else ends.lower)

    def _scaled(self, fraction: float) -> float:
        return self.lowest + fraction * (self.highest - self.lowest)


class _Bounded(Comparison, frozen=True):
    """Each arm gets half of the error rate, and the effect is bounded by their worst corner."""

    def canary_bound(self, side: int, level: Level) -> float:
        return self.canary.bound(side, level.alpha)

    def bound(self, side: int, level: Level) -> Effect:
        canary = self.canary.bound(side, level.alpha / 2)
        control = self.control.bound(-side, level.alpha / 2)
        if isinstance(self.control, _BoundedArm) and self.control.lowest >= 0 and control > 0:
            return Effect(canary - control, canary / control - 1)
        return Effect(canary - control, side * math.inf)


def compare_bounded(control: Floats, canary: Floats, bounds: tuple[float, float]) -> Comparison:
    """Takes histograms over `exact.GRID` of values that were scaled from `bounds` to [0, 1]."""
    return _Bounded(_BoundedArm(control, *bounds), _BoundedArm(canary, *bounds))
