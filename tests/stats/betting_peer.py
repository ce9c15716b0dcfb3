"""The published betting sequence, from the formulas of Waudby-Smith and Ramdas (2024).

Hedged capital (theorem 3) with predictable plug-in bets (equation 26), and the paper's settings:
half the wealth on each side, and no bet risking more than half of it.
"""

import numpy as np
from scipy.optimize import brentq


def published_width(values, alpha):
    return 1 - _lower_bound(1 - values, alpha) - _lower_bound(values, alpha)


def _lower_bound(values, alpha):
    seen = np.arange(1, values.size + 1)
    means = (0.5 + values.cumsum()) / (seen + 1)
    variances = (0.25 + ((values - means) ** 2).cumsum()) / (seen + 1)
    earlier = np.concatenate([[0.25], variances[:-1]])
    bets = np.sqrt(2 * np.log(2 / alpha) / (earlier * seen * np.log1p(seen)))

    def excess(mean):
        return np.log1p(np.minimum(bets, 0.5 / mean) * (values - mean)).sum() - np.log(2 / alpha)

    return brentq(excess, 1e-12, 1, xtol=1e-10) if excess(1e-12) > 0 else 0.0
