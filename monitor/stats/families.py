"""One arm's interval, from the deviance of the family that its values resemble.

The interval at critical value z is every q with `size * D(mean, q) <= z**2 / 2`, where D is half
the family's unit deviance (Wedderburn's quasi-likelihood). Unlike mean ± z·se it is skewed as the
values are, and stays finite and honest at zero events.
"""

import math
from enum import Enum


class Family(Enum):
    RATE = "binomial"  # Between 0 and 1.
    POSITIVE = "gamma"
    SPARSE = "Poisson"  # Mostly zeros.
    SIGNED = "normal"

    def variance(self, mean: float) -> float:
        """The variance function: how the spread of values grows with their mean."""
        if self is Family.RATE:
            return mean * (1 - mean)
        if self is Family.SIGNED:
            return 1.0
        return mean * mean if self is Family.POSITIVE else mean

    def bound(self, mean: float, size: float, z: float, side: int) -> float:
        """The upper (`side` 1) or lower (-1) end of the interval.

        >>> round(Family.RATE.bound(0.0, 1000, 2.45, 1), 4)  # The rule of three.
        0.003
        """
        reach = z * z / (2 * size) if size > 0 else math.inf
        if self is Family.SIGNED:
            return mean + side * math.sqrt(2 * reach)
        if self is Family.RATE:
            return _rate_above(mean, reach) if side > 0 else 1 - _rate_above(1 - mean, reach)
        if self is Family.SPARSE:
            return _count_bound(mean, reach, side)
        growth = -_log_factor(reach, -side)
        return mean * math.exp(growth) if growth < 50 else math.inf


def _log_factor(reach: float, side: int) -> float:
    """The root u of exp(u) - 1 - u = reach that has the sign of `side`."""
    root = math.sqrt(2 * reach)
    if root < 1e-4 or math.isinf(root):
        return side * root * (1 - side * root / 6) if root < 1 else side * math.inf
    u = math.log1p(reach + root) if side > 0 else -(reach + root)
    for _ in range(50):  # Newton's method, on a convex function.
        step = (math.expm1(u) - u - reach) / math.expm1(u)
        u -= step
        if abs(step) < 1e-7 * abs(u):
            break
    return u


def _count_bound(mean: float, reach: float, side: int) -> float:
    if mean <= 1e-200 * reach:
        return reach if side > 0 else 0.0
    return mean * math.exp(_log_factor(reach / mean, side))


def _rate_above(mean: float, reach: float) -> float:
    if mean <= 0:
        return -math.expm1(-reach)
    # The binomial deviance is the sum of two Poisson ones, so each alone overshoots the root.
    rate = min(_count_bound(mean, reach, 1), 1 - _count_bound(1 - mean, reach, -1))
    for _ in range(50):
        if not mean < rate < 1:
            break
        gap = rate - mean
        deviance = -mean * math.log1p(gap / mean) + (1 - mean) * math.log1p(gap / (1 - rate))
        step = (deviance - reach) * rate * (1 - rate) / gap
        rate -= step
        if abs(step) < 1e-7 * min(gap, 1 - rate):
            break
    return rate
