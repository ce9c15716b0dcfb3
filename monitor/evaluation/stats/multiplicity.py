"""Fixed-sample p-values: from any interval, and adjusted for the family they are in."""

import math
from collections.abc import Callable, Sequence

import numpy as np

_LEAST_P = 1e-12


def p_value(shown: Callable[[float], bool]) -> float:
    """The least alpha at which something is `shown`, so that a test and its interval agree.

    >>> round(p_value(lambda alpha: alpha >= 0.03), 6)
    0.03
    """
    low, high = math.log(_LEAST_P), 0.0
    for _ in range(26):
        middle = (low + high) / 2
        low, high = (low, middle) if shown(math.exp(middle)) else (middle, high)
    return math.exp(high)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that any false claim has probability at most alpha, under any dependence.

    >>> holm([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    order = np.argsort(p_values)
    adjusted = np.empty(order.size)
    stepped = np.asarray(p_values)[order] * np.arange(order.size, 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1)
    return [float(p) for p in adjusted]


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the expected share of false findings is at most alpha."""
    if not p_values:
        return []
    from scipy.stats import false_discovery_control

    return [float(p) for p in false_discovery_control(p_values)]
