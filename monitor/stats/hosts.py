"""The variance between hosts, which no amount of traffic averages away."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.arrays import Floats
from monitor.stats.comparison import Arm, Comparison

# With one or two degrees of freedom, Student's t for a single look exceeds a sequential z.
_FEW_HOSTS = {1: 9.0, 2: 1.5}


def between_hosts(groups: Sequence[Floats], relative: bool) -> tuple[float, int]:
    """The variance of hosts' own levels, and its degrees of freedom (DerSimonian and Laird).

    Each group holds hosts that served one arm in one stage: rows of count, sum and sum of squares.
    """
    excess = weight = 0.0
    freedom = 0
    for group in groups:
        counts, sums, squares = group[group[:, 0] > 0].T
        events, hosts = float(counts.sum()), len(counts)
        if hosts < 2 or events <= hosts:
            continue
        mean = float(sums.sum()) / events
        if relative and mean <= 0:
            continue
        within = max(float((squares - sums**2 / counts).sum()), 0.0) / (events - hosts)
        spread = float((counts * (sums / counts - mean) ** 2).sum())
        excess += (spread - (hosts - 1) * within) / (mean * mean if relative else 1.0)
        weight += events - float(np.square(counts).sum()) / events
        freedom = max(freedom, hosts - 1)
    return (max(excess / weight, 0.0) if weight else 0.0), freedom


def arm_variances(
    control: Sequence[Floats], canary: Sequence[Floats], relative: bool
) -> tuple[float, float]:
    """What its hosts add to the variance of each arm. Groups list the same hosts in one order."""
    usual, freedom = between_hosts(control, relative)
    usual *= _FEW_HOSTS.get(freedom, 1.0)
    own, _ = between_hosts(canary, relative)
    return usual * _concentration(control), max(usual, own) * _concentration(canary)


def _concentration(groups: Sequence[Floats]) -> float:
    counts = np.sum([group[:, 0] for group in groups], axis=0)
    return float(np.square(counts / counts.sum()).sum()) if counts.sum() else 0.0


@dataclass(frozen=True)
class _OnHosts:
    arm: Arm
    variance: float
    relative: bool

    @property
    def estimate(self) -> float:
        return self.arm.estimate

    def bound(self, side: int, z: float) -> float:
        reach = z * math.sqrt(self.variance)
        if self.relative:
            reach = abs(self.estimate * math.expm1(side * min(reach, 50.0)))
        own = abs(self.arm.bound(side, z) - self.estimate)
        bound = self.estimate + side * math.hypot(own, reach)
        return max(bound, 0.0) if self.relative else bound


def widen(comparison: Comparison, variances: tuple[float, float], relative: bool) -> Comparison:
    """The comparison of two versions, rather than of these particular hosts."""
    control, canary = (
        _OnHosts(arm, variance, relative) if variance and not math.isnan(arm.estimate) else arm
        for arm, variance in zip((comparison.control, comparison.canary), variances, strict=True)
    )
    return replace(comparison, control=control, canary=canary)
