"""Many comparisons at once, with the share of false discoveries bounded."""

import math
from collections.abc import Sequence

from monitor.stats.boundary import OPEN
from monitor.stats.comparison import Comparison, Level


def log_evidence(comparison: Comparison, precision: float) -> float:
    """The log of a two-sided e-value against no effect."""
    effect = comparison.estimate.absolute
    if not abs(effect) > 0 or math.isinf(comparison.error):
        return -math.inf
    # The z at which the bound touches zero. The bound is nearly linear in z, so steps converge.
    side, z = (-1 if effect > 0 else 1), 3.0
    for _ in range(4):
        reach = abs(comparison.bound(side, Level(0.0, z)).absolute - effect)
        z = min(z * abs(effect) / reach, 2 * z) if reach else 2 * z
        if z < 1:
            return -math.inf
    return OPEN.log_evidence(precision, z) - math.log(2)


def discoveries(log_evidences: Sequence[float], alpha: float) -> set[int]:
    """The indices that e-BH selects (Wang and Ramdas 2022, arXiv:2009.02824).

    The expected share of false ones is at most `alpha` at any stopping time, under any
    dependence. That needs current e-values: their running maxima would lose it.

    >>> discoveries([math.log(e) for e in (45, 1, 50, 3)], 0.05)
    {0, 2}
    """
    count = len(log_evidences)
    order = sorted(range(count), key=lambda index: -log_evidences[index])
    passing = [
        rank
        for rank, index in enumerate(order, 1)
        if log_evidences[index] >= math.log(count / (alpha * rank))
    ]
    return set(order[: max(passing, default=0)])
