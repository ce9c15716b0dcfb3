"""The variance between hosts, which no amount of traffic averages away."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from monitor.arrays import Floats
from monitor.stats.comparison import Arm, Comparison, Effect, Level
from monitor.stats.groups import scatter_by_time

# With one or two degrees of freedom, Student's t for a single look exceeds a sequential z.
_FEW_HOSTS = {1: 9.0, 2: 1.5}


class HostSpread(NamedTuple):
    """Of one arm's hosts."""

    variance: float = 0.0  # Of their own levels.
    concentration: float = 0.0  # One over their effective number.


def between_hosts(residuals: Floats, weights: Floats, *, discount: float) -> float:
    """The variance of hosts' own levels (DerSimonian and Laird), from sums by host and time.

    So many standard errors as `discount` are taken off, so that chance adds little.
    """
    served = weights.sum(axis=1) > 1e-9
    residuals, weights = residuals[served], weights[served]
    if (freedom := len(weights) - 1) < 1:
        return 0.0
    total, weight = residuals.sum(axis=1), weights.sum(axis=1)
    within = residuals - (total / weight)[:, None] * weights
    spare = float((weight - scatter_by_time(weights) / weight).sum())
    if not spare > 1e-6 * weight.sum():
        return 0.0
    noise, squares = float(scatter_by_time(within).sum()) / spare, np.square(within)
    # A few rare events make the statistic much noisier than a chi-squared.
    rarity = float(np.square(squares / (squares.sum() or 1.0)).sum())
    chance = freedom + discount * math.sqrt(2 * freedom + freedom * freedom * rarity)
    excess = max(float((total**2 / weight).sum()) - chance * noise, 0.0)
    variance = excess / max(float(weight.sum() - np.square(weight).sum() / weight.sum()), 1e-300)
    return variance * _FEW_HOSTS.get(freedom, 1.0)


def host_z(alpha: float) -> float:
    """Hosts are drawn once, however often anyone looks, so they owe only one look's error rate."""
    return -NormalDist().inv_cdf(min(max(alpha, 1e-12), 0.5) / 2)


class _OnHosts(Struct, frozen=True):
    arm: Arm
    reach: float  # What its hosts add to a bound.
    relative: bool

    @property
    def estimate(self) -> float:
        return self.arm.estimate

    def bound(self, side: int, z: float) -> float:
        if not self.reach or math.isnan(self.estimate):
            return self.arm.bound(side, z)
        reach = self.reach
        if self.relative:
            reach = abs(self.estimate * math.expm1(side * min(reach, 50.0)))
        own = abs(self.arm.bound(side, z) - self.estimate)
        bound = self.estimate + side * math.hypot(own, reach)
        return max(bound, 0.0) if self.relative else bound


class _OfVersions(Comparison, frozen=True):
    variances: tuple[float, float] = (0.0, 0.0)
    relative: bool = True

    def canary_bound(self, side: int, level: Level) -> float:
        return self._widened(level).canary_bound(side, level)

    def bound(self, side: int, level: Level) -> Effect:
        return self._widened(level).bound(side, level)

    def _widened(self, level: Level) -> Comparison:
        z = min(host_z(level.alpha), level.z)
        control, canary = (z * math.sqrt(variance) for variance in self.variances)
        return Comparison(
            _OnHosts(self.control, control, self.relative),
            _OnHosts(self.canary, canary, self.relative),
        )


def widen(comparison: Comparison, variances: tuple[float, float], relative: bool) -> Comparison:
    """The comparison of two versions, rather than of these particular hosts."""
    if not any(variances):
        return comparison
    return _OfVersions(**structs.asdict(comparison), variances=variances, relative=relative)
