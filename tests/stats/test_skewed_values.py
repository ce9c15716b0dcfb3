"""A rise in positive values, looked for after every user of a small canary."""

import numpy as np
import pytest
from scipy.stats import binom

from monitor.contract import Margin
from monitor.decide.proof import harm_level
from monitor.stats.families import Family
from monitor.stats.means import compare_means
from monitor.stats.summary import Moments, shifted_cubes

RUNS, ALPHA, MARGIN = 400, 0.05, Margin(relative=0.2)
USERS = np.unique(np.geomspace(2, 300, 100).astype(int))
VALUES = {
    "heavy tail": lambda rng, size: rng.lognormal(0, 1.5, size),
    "two clumps": lambda rng, size: rng.choice([1, 1, 1, 30], size) * rng.lognormal(0, 0.05, size),
}


def running_moments(values, users):
    mean, square, cube = (np.cumsum(values**power)[users - 1] / users for power in (1, 2, 3))
    third = shifted_cubes([cube, square, mean, 1.0], -mean)[0]
    return np.array([mean, (square - mean**2) / (users - 1), users, third / users**2]).T


def users_to_prove(draw, factor, rng, *, skew=True):
    control = running_moments(draw(rng, 20 * USERS[-1]), 20 * USERS)
    canary = running_moments(factor * draw(rng, USERS[-1]), USERS) * [1, 1, 1, skew]
    for at in np.flatnonzero(canary[:, 0] > 1.2 * control[:, 0]):
        arms = Moments(*control[at].tolist()), Moments(*canary[at].tolist())
        view = compare_means(Family.POSITIVE, *arms)
        if view.bound(-1, harm_level(view, MARGIN, ALPHA)).absolute > 0:
            return USERS[at]
    return np.inf


@pytest.mark.parametrize("name", VALUES)
def test_a_harmless_canary_is_proven_worse_sometimes_and_at_most_alpha_of_the_time(name):
    rng = np.random.default_rng(1)
    wrong = sum(users_to_prove(VALUES[name], 1.0, rng) < np.inf for _ in range(RUNS))
    assert binom.ppf(0.001, RUNS, ALPHA / 2) <= wrong <= binom.ppf(0.999, RUNS, ALPHA)


def test_the_canarys_own_skew_proves_a_rise_in_a_heavy_tail_sooner():
    def median_users(skew):
        rng, draw = np.random.default_rng(2), VALUES["heavy tail"]
        return np.median([users_to_prove(draw, 2.0, rng, skew=skew) for _ in range(60)])

    assert median_users(True) < 0.93 * median_users(False)
