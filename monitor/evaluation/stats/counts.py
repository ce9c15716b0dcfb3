"""Fixed-sample statistics of counts: Wilson's interval, McNemar's test and Cohen's kappa."""

import math

import numpy as np

from monitor.arrays import Floats, Rows
from monitor.evaluation.stats.jackknife import degrees_of_freedom
from monitor.stats.interval import Interval


def wilson(hits: Floats, trials: Floats, alpha: float, most: float | None = None) -> Interval:
    """A rate, from the hits and trials of each independent unit.

    With one trial a unit this is Wilson's interval. Otherwise it is that at the effective size
    (Korn and Graubard 1998), which is at `most` the number of trials.

    >>> found = wilson(np.array([1.0] * 7 + [0.0] * 5), np.ones(12), 0.05)
    >>> round(found.lower, 3), round(found.upper, 3)
    (0.32, 0.807)
    """
    from scipy.special import ndtri, stdtrit  # `scipy.stats` is much slower to import.

    total = float(trials.sum())
    if total <= 0:
        return Interval(math.nan, 0.0, 1.0)
    rate, size = min(float(hits.sum()) / total, 1.0), most or total
    if (freedom := degrees_of_freedom(trials)) + 1 < size - 1e-6:
        pulls = (hits - rate * trials) / np.maximum(total - trials, 1e-9)
        variance = float(pulls @ pulls)
        if freedom and variance > 1e-20:
            doubt = float(ndtri(alpha / 2) / stdtrit(freedom, alpha / 2)) ** 2
            size = min(size, rate * (1 - rate) / variance) * doubt
        else:
            size = freedom + 1
    count, z = max(1, round(size)), -float(ndtri(alpha / 2))
    successes = round(rate * count, 6)

    def lowest(hit: int) -> float:
        spread = z * math.sqrt(hit * (count - hit) / count + z * z / 4)
        return (hit + z * z / 2 - spread) / (count + z * z) if hit else 0.0

    return Interval(rate, lowest(math.floor(successes)), 1 - lowest(count - math.ceil(successes)))


def mcnemar(baseline_only: int, candidate_only: int) -> tuple[float, float]:
    """The two-sided p-values: exact, and by chi-square without a continuity correction.

    >>> [round(p, 4) for p in mcnemar(1, 4)]
    [0.375, 0.1797]
    """
    from scipy.special import bdtr, chdtrc

    if not (pairs := baseline_only + candidate_only):
        return 1.0, 1.0
    exact = min(2 * float(bdtr(min(baseline_only, candidate_only), pairs, 0.5)), 1.0)
    return exact, float(chdtrc(1, (baseline_only - candidate_only) ** 2 / pairs))


def kappa(first: Rows, second: Rows, agreement: Interval) -> Interval:
    """Cohen's kappa of two raters' labels, which count from 0.

    The bounds are those of their `agreement`, with chance agreement taken as known.
    """
    if not first.size:
        return Interval()
    labels = int(max(first.max(), second.max())) + 1
    counts = [np.bincount(each, minlength=labels) / each.size for each in (first, second)]
    if (chance := float(counts[0] @ counts[1])) >= 1:
        return Interval()
    ends = (agreement.estimate, agreement.lower, agreement.upper)
    return Interval(*(max((end - chance) / (1 - chance), -1.0) for end in ends))
