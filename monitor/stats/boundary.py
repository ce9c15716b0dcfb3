"""Critical values that hold at every look at once.

Each is exact for a Gaussian mean that is watched continuously, and asymptotic where the variance
is estimated (Waudby-Smith et al. 2024, arXiv:2103.06476).
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

from monitor.arrays import Floats

_OCTAVES = np.arange(-20, 20.25, 0.5)  # The effects mixed over: the scale times 2 to these powers.
_PRECISIONS = np.arange(-18, 18.01, 0.125)  # Where boundaries are tabulated: log2(scale / error).
_ONSET_SCALE = 7200.0  # Seconds.
_DOUBLINGS = 3.0  # Windows overlap, so this many suffice: see tests/stats/test_boundary.py.


class Mixture:
    """Robbins' (1970) boundary: a likelihood ratio, averaged over effects, passes 1 / alpha.

    The effects are multiples of a scale, the margin as a rule, so there is nothing to tune. Every
    choice of weights is valid; they say which effects are found soonest.
    """

    def __init__(self, weight: Callable[[float], float]) -> None:
        weights = np.array([weight(octave) for octave in _OCTAVES.tolist()])
        self._octaves = _OCTAVES[weights > 0]
        self._log_weights = np.log(weights[weights > 0] / weights.sum())

    def z(self, precision: float, alpha: float) -> float:
        """The critical value when the scale is `precision` standard errors.

        >>> round(SAFETY.z(2.5, 0.05), 2)
        2.53
        """
        if not precision > 2**-18:
            return math.inf
        return float(np.interp(math.log2(precision), _PRECISIONS, _table(self, alpha)))

    def log_evidence(self, precision: float, z: float) -> float:
        """The log of the e-value of a statistic that is `z` standard errors above the null."""
        if not precision > 0:
            return 0.0
        effects = min(precision, 2.0**18) * 2**self._octaves
        return float(np.logaddexp.reduce(self._log_weights + effects * (z - effects / 2)))

    def critical(self, precision: float, alpha: float) -> float:
        """As `z`, for an `alpha` that is not used again and so is worth no table."""
        return float(self.solve(np.log2([max(precision, 2**-18)]), alpha)[0])

    def solve(self, log_precisions: Floats, alpha: float) -> Floats:
        effects = 2 ** (log_precisions[:, None] + self._octaves)
        offsets = self._log_weights - effects**2 / 2 + math.log(alpha)
        z: Floats = (-offsets / effects).min(axis=1)  # Where one term alone suffices.
        for _ in range(12):  # Newton's method on a convex function, from above.
            terms = np.exp(np.maximum(offsets + effects * z[:, None], -200))
            total = terms.sum(axis=1)
            z -= (step := np.log(total) * total / np.vecdot(terms, effects))
            if step.max() < 1e-10:
                break
        return z


@lru_cache(maxsize=1024)
def _table(mixture: Mixture, alpha: float) -> Floats:
    return mixture.solve(_PRECISIONS, alpha)


def _harm_weight(octave: float) -> float:
    # Harm under the margin is never a breach, so weight there would be alpha thrown away. Most
    # is on twice the margin, as the harm that takes longest to prove costs most to prove late.
    if octave < 1:
        return 0.3 if octave == 0.5 else 0.02 / (1 - octave) ** 2
    return 1.6 if octave == 1 else 0.7 / (1 + (octave - 1) / 3) ** 2


def _safety_weight(octave: float) -> float:
    # Most canaries are harmless: exactly one margin away from the null.
    return 1.0 if octave == 0 else 0.04 / octave**2


def harm_mixture(spread: float) -> Mixture:
    """For users who differ by a standard deviation of `spread` times the scale.

    Two or three users would prove an effect of twice that, so a greater one needs no weight.
    """
    top = math.log2(2 * spread) if 0 < spread < math.inf else math.inf
    return _harm_up_to(math.floor(2 * min(max(top, 2.0), _OCTAVES[-1]) + 1e-6) / 2)


@cache
def _harm_up_to(top: float) -> Mixture:
    return Mixture(lambda octave: _harm_weight(octave) if octave <= top else 0.0)


SAFETY = Mixture(_safety_weight)
OPEN = Mixture(lambda octave: 1 / (1 + (octave / 1.5) ** 2))  # The scale is only a guess.
# On the scale of the spread between events. Effects from a sixteenth of it to all of it are usual.
STANDARD = Mixture(lambda octave: 0.0 if octave > 1 else 1 / (1 + (min(octave + 2, 0) / 2) ** 2))


def budget_z(spent: float, events_per_user: float, alpha: float) -> float:
    """The critical value that spends all of `alpha` by the time the budget of users is `spent`.

    By the reflection principle, a sum passes a fixed level before the end twice as often as it
    ends above it (Kurennoy et al. 2024, arXiv:2406.16523). Users who return add information and
    spend no budget, so the level also allows for that, as if it all came at the end.

    >>> [round(budget_z(*case, 0.05), 2) for case in [(1, 1), (0.25, 1), (1, 8)]]
    [1.96, 3.92, 2.56]
    """
    if not spent > 0:
        return math.inf
    returns, normal = math.log(max(events_per_user, 1.0)), NormalDist()
    z = normal.inv_cdf(1 - alpha / 2)
    for _ in range(20 if returns else 0):
        crossing = 2 * normal.cdf(-z) + returns * z * normal.pdf(z) / 2
        z += math.log(crossing / alpha) / (z + 1)
    return z / math.sqrt(min(spent, 1.0))


def least_z(alphas: Floats) -> Floats:
    """No `Mixture` has a lower critical value, nor has `window_z`."""
    least: Floats = np.sqrt(-2 * np.log(alphas))  # A likelihood ratio is at most exp(z² / 2).
    return least


def onset_weights(starts: Floats, elapsed: float) -> Floats:
    """The part of an alpha that goes to harm which begins between each of `starts` and the next.

    Times are in seconds since the rollout began. The weights fall so slowly that weeks cost
    little, and yet sum to 1 over all time.

    >>> onset_weights(np.array([0.0, 3600.0]), 7190.0).round(2).tolist()
    [0.29, 0.12]
    """
    times = np.maximum(np.concatenate([starts, [elapsed + 10]]), 0.0)
    left = 1 / (1 + np.log1p(times / _ONSET_SCALE))
    weights: Floats = left[:-1] - left[1:]
    return weights


def window_z(alpha: float) -> float:
    """The critical value for the mean since a fixed start, where `alpha` is that start's part.

    While a window doubles in length, its z passes a high level with a chance of about
    z·φ(z)·log(2) / 2 (Siegmund 1985, chapter IV). A start is watched through several doublings.

    >>> round(window_z(1e-5), 2)
    4.97
    """
    z, each = 4.0, min(alpha, 0.1) / _DOUBLINGS
    for _ in range(4):
        z = math.sqrt(2 * math.log((1 / z + z * math.log(2) / 2) / (each * math.sqrt(2 * math.pi))))
    return z
