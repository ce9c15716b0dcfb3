"""A finite-sample confidence sequence for the mean of independent values in [0, 1].

A gambler who doubts that the mean is as low as `m` stakes a fixed part `f` of their wealth on each
value `x`, which multiplies it by `1 - f + f·x/m`. If the mean is at most `m` the game is no better
than fair, and by Ville's inequality the wealth ever reaches `1/alpha` with probability at most
`alpha`. That holds for a weighted sum of such gamblers too, and as their stakes are constant,
their wealth depends on the histogram of the values alone.

Betting: Waudby-Smith and Ramdas (2024), arXiv:2010.09686.
Mixtures of constant bets: Orabona and Jun (2024), arXiv:2110.14099.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.stats.interval import Interval

Floats = NDArray[np.float64]

# Even steps, so that percentages and ratings fall on points. Geometric ones near the ends, where
# a step must be small beside the distance to the end.
_NEAR_END = np.geomspace(1e-8, 0.02, 32, endpoint=False)
GRID: Floats = np.concatenate([[0], _NEAR_END, np.arange(4, 197) / 200, 1 - _NEAR_END[::-1], [1]])
"""The points at which a histogram counts values. Stored histograms depend on them."""

# Any weights keep the guarantee. These keep the worst width, as a ratio to that of the published
# plug-in bets, near its least. Most is on the bold stakes that small samples need; a long tail
# serves large samples and rare events.
_STAKES = np.concatenate([[0.98], 0.55 / 1.45 ** np.arange(23)])
_WEIGHTS = np.concatenate([[0.07, 0.42, 0.27, 0.03, 0.03, 0.03], 0.035 / 1.3 ** np.arange(18)])
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())

_STEPS = 60
_TOLERANCE = 1e-4  # Of the distance from the estimate to the bound.
_OUTWARD = 1 - 1e-12
_LEAST = 1e-100


def spread(values: ArrayLike) -> tuple[NDArray[np.intp], Floats]:
    """For each value, the index of the grid point below it and the weight of the one above.

    The split keeps the mean. Log-wealth is concave in a value, so it can only widen the bounds.

    >>> below, above = spread([0.5, 0.501])
    >>> GRID[below].tolist(), above.round(6).tolist()
    ([0.5, 0.5], [0.0, 0.2])
    """
    values = np.asarray(values, dtype=np.float64)
    if not np.all((values >= 0) & (values <= 1)):
        raise ValueError("the exact sequence takes values from 0 to 1")
    below = np.minimum(np.searchsorted(GRID, values, side="right") - 1, GRID.size - 2)
    return below, (values - GRID[below]) / (GRID[below + 1] - GRID[below])


def histogram(values: ArrayLike) -> Floats:
    """The weight of `values` at each point of `GRID`. Histograms add."""
    below, above = spread(values)
    counts = np.zeros(GRID.size)
    counts += np.bincount(below, 1 - above, GRID.size)
    counts += np.bincount(below + 1, above, GRID.size)
    return counts


def bounds(counts: Floats, alpha_lower: float, alpha_upper: float) -> Interval:
    """The mean of the values in a histogram, with bounds that hold at every sample size at once.

    The lower bound is ever above the true mean with probability at most `alpha_lower`, and
    likewise the upper. The values must be independent, with one mean; nothing else is assumed.
    With no values the bounds are 0 and 1.

    >>> rate = bounds(histogram([0] * 990 + [1] * 10), 0.025, 0.025)
    >>> round(rate.lower, 4), rate.estimate, round(rate.upper, 4)
    (0.0021, 0.01, 0.022)
    """
    used = counts > 0
    points, counts = GRID[used], counts[used]
    if not counts.size:
        return Interval(math.nan, 0.0, 1.0)
    return Interval(
        float(points @ counts / counts.sum()),
        _lower_bound(points, counts, alpha_lower),
        1 - _lower_bound(1 - points, counts, alpha_upper),
    )


def _lower_bound(points: Floats, counts: Floats, alpha: float) -> float:
    """The highest mean against which the gamblers have reached `1/alpha`, rounded down.

    Log-wealth is convex and falling in the log of that mean. So a Newton step from anywhere lands
    at or below the root, and stopping early is safe.
    """
    size = float(counts.sum())
    mean = float(points @ counts) / size
    if mean <= 0 or alpha <= 0:
        return 0.0
    goal = -math.log(alpha)
    variance = float((points - mean) ** 2 @ counts) / size
    guess = math.sqrt(2 * (goal + 2) * variance / size) / mean + goal / size
    bound = max(mean * math.exp(-min(guess, 10)), _LEAST)
    staked, kept = np.outer(_STAKES, points), (1 - _STAKES)[:, None]
    for _ in range(_STEPS):
        won = staked / bound
        factors = kept + won
        logs = np.log(factors) @ counts + _LOG_WEIGHTS
        top = logs.max()
        wealths = np.exp(logs - top)
        total = wealths.sum()
        excess = top + math.log(total) - goal
        slope = wealths @ ((won / factors) @ counts) / total
        last, bound = bound, bound * math.exp(excess / slope)
        if bound < _LEAST:
            return 0.0
        if abs(bound - last) <= _TOLERANCE * min(bound, mean - bound):
            break
    return bound * _OUTWARD
