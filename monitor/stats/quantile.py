"""Quantiles from histograms, with users as the units.

A value is too low to be the quantile when the share of events above it is proven larger than the
quantile leaves, and too high when proven smaller. That share is a rate, with a rate's dispersion.
Bounds fall on the outer edges of bins, so a bin's width can delay a verdict but never make one.
"""

import math
from itertools import pairwise

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats
from monitor.stats.comparison import Comparison, Unknown
from monitor.stats.families import Family
from monitor.stats.means import MeanArm, compare_means
from monitor.stats.summary import Moments

_ROUNDING = 1e-10
_COARSEST_STEP = 0.34  # Of the value. Coarser ones are taken for true counts, not for rounding.


class Distribution(Struct, frozen=True):
    """Bins in rising order. `above[i]` is the share of the weight in bin i and higher."""

    lowest: Floats
    highest: Floats
    above: Floats  # One longer than the bins, and ends in 0.

    @staticmethod
    def of_each(lowest: Floats, highest: Floats, weights: Floats) -> "list[Distribution | None]":
        """Each row of `weights` is a histogram. One without weight has no distribution."""
        rising = np.zeros((len(weights), weights.shape[1] + 1))
        np.add.accumulate(np.maximum(weights, 0)[:, ::-1], axis=1, out=rising[:, 1:])
        totals = rising[:, -1:]
        above = (rising / np.maximum(totals, _ROUNDING))[:, ::-1]
        return [
            Distribution(lowest, highest, above[at]) if total > _ROUNDING else None
            for at, (total,) in enumerate(totals.tolist())
        ]

    def bins_over(self, share: float, *, or_at: bool = False) -> int:
        """How many entries of `above` are over that share."""
        under = self.above[::-1].searchsorted(share, "left" if or_at else "right")
        return len(self.above) - int(under)

    def bin_of(self, quantile: float) -> int:
        return max(self.bins_over(1 - quantile + _ROUNDING) - 1, 0)

    def value(self, quantile: float) -> float:
        at = self.bin_of(quantile)
        top, bottom, lowest = self.above.item(at), self.above.item(at + 1), self.lowest.item(at)
        part = min((top - 1 + quantile) / (top - bottom), 1.0) if top > bottom else 1.0
        return lowest + part * (self.highest.item(at) - lowest)

    def unrounded(self, half_step: float) -> "Distribution":
        return Distribution(self.lowest - half_step, self.highest + half_step, self.above)

    def half_step(self, quantile: float) -> float:
        """Half the unit to which values near the quantile are rounded; 0 if they are not."""
        at = self.bin_of(quantile)
        near = slice(max(at - 2, 0), at + 3)
        values: list[float] = self.lowest[near].tolist()
        if len(values) < 3 or values != self.highest[near].tolist():
            return 0.0
        step = min(higher - lower for lower, higher in pairwise(values))
        return step / 2 if step <= abs(self.lowest[at]) * _COARSEST_STEP else 0.0

    def cut(self, quantile: float) -> int:
        """The first bin of the tail whose share is nearest to what the quantile leaves."""
        at = self.bin_of(quantile)
        wider, narrower = self.above.item(at), self.above.item(at + 1)
        if not _ROUNDING < wider < 1 - _ROUNDING:
            return at + 1
        if not _ROUNDING < narrower < 1 - _ROUNDING:
            return at
        over, under = abs(wider - 1 + quantile), abs(narrower - 1 + quantile)
        return at if over <= under or round(over, 10) == round(under, 10) else at + 1


class QuantileArm(Struct, frozen=True):
    distribution: Distribution
    quantile: float
    size: float
    estimate: float
    smooth: bool  # Whether a bound may fall inside a bin.

    def bound(self, side: int, z: float) -> float:
        share, reach = 1 - self.quantile, z * z / (2 * self.size)
        if self.smooth:
            beyond = _observed_below(share if side > 0 else 1 - share, reach)
            if beyond < 0:
                return side * math.inf
            return self.distribution.value(1 - beyond if side > 0 else beyond)
        bins = self.distribution
        if side > 0:
            proven = bins.bins_over(_observed_below(share, reach) + _ROUNDING)
            return bins.highest.item(proven - 1) if proven < len(bins.above) else math.inf
        proven = bins.bins_over(1 - _observed_below(1 - share, reach) - _ROUNDING, or_at=True)
        return bins.lowest.item(proven - 1) if proven else -math.inf


def tail_moments(tails: Floats, totals: Floats, users: float) -> Moments:
    """The share of weight in the tail, with its variance from random groups of users.

    Whole users are dealt into groups by their hash, so the groups are independent, and their
    spread estimates the variance without a pass over users.
    """
    weight = float(totals.sum())
    rate = float(tails.sum()) / weight
    groups = weight * weight / float(totals.dot(totals))
    residuals = tails - rate * totals
    spread = float(residuals.dot(residuals)) / (weight * weight)
    variance = spread * groups / (groups - 1) if groups > 1.001 else math.nan
    return Moments(rate, variance, max(users, 1.0))


def compare_quantiles(
    quantile: float,
    distributions: list[Distribution | None],
    tails: list[Moments],
    *,
    smooth: bool = False,
) -> Comparison:
    """`tails` are each arm's moments of the share above its own `Distribution.cut`.

    With `smooth`, values that are rounded, as to whole milliseconds, are spread over their unit.
    Otherwise a quantile near the edge of a unit would be uncertain by a whole one for a long time.
    """
    half_step = distributions[0].half_step(quantile) if smooth and distributions[0] else 0.0
    if half_step:
        distributions = [each and each.unrounded(half_step) for each in distributions]
    rates = compare_means(Family.RATE, *tails)
    arms = [
        QuantileArm(
            distribution, quantile, _size(rate), distribution.value(quantile), half_step > 0
        )
        if distribution and isinstance(rate, MeanArm)
        else Unknown()
        for distribution, rate in zip(distributions, (rates.control, rates.canary), strict=True)
    ]
    known = [arm for arm in arms if isinstance(arm, QuantileArm)]
    if not known:
        return Comparison(Unknown(), Unknown())
    # How far the quantile moves for a change in the share above it.
    first, band = known[0], min(quantile, 1 - quantile) / 2
    span = first.distribution.value(quantile + band) - first.distribution.value(quantile - band)
    slope = (span or abs(first.estimate) / 10 or 1.0) / (2 * band)
    deviation = slope * math.sqrt(quantile * (1 - quantile))
    errors = [
        deviation / math.sqrt(arm.size) if isinstance(arm, QuantileArm) else math.inf
        for arm in arms
    ]
    return Comparison(
        arms[0],
        arms[1],
        level=first.estimate,
        deviation=deviation,
        error=math.hypot(*errors),
        canary_error=errors[1],
    )


def _size(rate: MeanArm) -> float:
    """One user who sends most of an arm's events may be wholly in the tail, and show no spread."""
    dispersion = rate.users / min(rate.sizes)
    return rate.users / (dispersion + max(1 - dispersion, 0.0) * 2 / (rate.users + 1))


def _observed_below(rate: float, reach: float) -> float:
    """The observed share under `rate` whose binomial deviance from it is `reach`; -1 if none."""
    if -math.log1p(-rate) <= reach:
        return -1.0
    widest = min(rate, 0.5)  # The deviance is at least that of a normal with this much variance.
    seen = max(rate - math.sqrt(2 * reach * widest * (1 - widest)), rate * 1e-18)
    for _ in range(60):  # Newton's method on a falling convex function, from below: never past it.
        odds, rest = math.log(seen / rate), math.log((1 - seen) / (1 - rate))
        step = (seen * odds + (1 - seen) * rest - reach) / (rest - odds) if rest > odds else 0.0
        if step < 1e-12 * rate or seen + step >= rate:
            break
        seen += step
    return seen
