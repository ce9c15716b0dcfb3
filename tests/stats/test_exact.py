import math

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import binom

from monitor.stats import exact
from tests.stats.betting_peer import published_width

# Each is a way to draw values, and their true mean.
LAWS = {
    "coin": (lambda rng, size: 1.0 * (rng.random(size) < 0.5), 0.5),
    "rate": (lambda rng, size: 1.0 * (rng.random(size) < 0.1), 0.1),
    "rare": (lambda rng, size: 1.0 * (rng.random(size) < 1e-4), 1e-4),
    "rare_outlier": (lambda rng, size: np.where(rng.random(size) < 0.01, 1, 0.003), 0.01297),
    "uniform": (lambda rng, size: rng.random(size), 0.5),
    "skewed": (lambda rng, size: rng.beta(0.1, 5, size), 0.1 / 5.1),
    "near_one": (lambda rng, size: 1 - rng.beta(1, 9_999, size), 0.9999),
    "steady": (lambda rng, size: rng.normal(0.4123, 0.001, size), 0.4123),
}


def width(values, alpha=0.05):
    interval = exact.bounds(exact.histogram(values), alpha / 2, alpha / 2)
    return interval.upper - interval.lower


def log_wealth(values, mean):
    """After each value, from the definition: no grid and no root finding."""
    stakes = exact._STAKES[:, None]
    logs = np.log(1 - stakes + stakes * values / mean).cumsum(axis=1)
    return logsumexp(logs + exact._LOG_WEIGHTS[:, None], axis=0)


@pytest.mark.parametrize(
    ("law", "side", "least"),
    [
        ("coin", "lower", 0.1),
        ("rate", "lower", 0.05),
        ("rate", "upper", 0.1),
        ("rare_outlier", "upper", 0.01),
        ("skewed", "lower", 0.05),
    ],
)
def test_misses_when_looking_after_every_value(law, side, least):
    (draw, mean), rng, runs, alpha = LAWS[law], np.random.default_rng(3), 500, 0.2
    misses = 0
    for _ in range(runs):
        values = draw(rng, 400)
        # Each run is judged at the sample size at which it is closest to a miss.
        wealth = log_wealth(values, mean) if side == "lower" else log_wealth(1 - values, 1 - mean)
        interval = exact.bounds(exact.histogram(values[: wealth.argmax() + 1]), alpha, alpha)
        misses += interval.lower > mean if side == "lower" else interval.upper < mean

    assert binom.ppf(0.001, runs, least) <= misses <= binom.ppf(0.999, runs, alpha)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("size", [5, 300, 20_000])
def test_bounds_are_just_outside_those_of_the_raw_values(law, size):
    values = LAWS[law][0](np.random.default_rng(5), size)
    interval = exact.bounds(exact.histogram(values), 0.01, 0.04)

    assert interval.estimate == pytest.approx(values.mean(), abs=1e-12)
    for side, bound, alpha in (
        (values, interval.lower, 0.01),
        (1 - values, 1 - interval.upper, 0.04),
    ):
        if bound > 1e-9:
            assert log_wealth(side, bound)[-1] >= -math.log(alpha) - 1e-6
            assert log_wealth(side, bound + 0.3 * (side.mean() - bound))[-1] < -math.log(alpha)


def test_width_beside_the_published_sequence():
    rng, ratios = np.random.default_rng(11), []
    for draw, _ in LAWS.values():
        for size, runs in ((30, 20), (100, 20), (1_000, 8), (10_000, 3), (100_000, 1)):
            samples = [draw(rng, size) for _ in range(runs)]
            published = sum(published_width(values, 0.05) for values in samples)
            ratios.append(sum(map(width, samples)) / published)

    # The plug-in bets are all but optimal at one sample size for each law, and win narrowly there.
    assert max(ratios) < 1.07
    assert 0.8 < np.exp(np.log(ratios).mean()) < 0.93


def test_no_event_in_many_values_bounds_the_rate_near_the_limit():
    limit = 1 - 0.05 ** (1 / 100_000)  # Clopper and Pearson's, for one look.
    interval = exact.bounds(exact.histogram(np.zeros(100_000)), 0.05, 0.05)

    assert interval.lower == 0
    assert limit < interval.upper < 2 * limit


def test_histograms_add_in_any_order():
    values = np.random.default_rng(2).beta(0.3, 2, 1_000)
    parts = sum(exact.histogram(part) for part in np.array_split(values[::-1], 7))

    np.testing.assert_allclose(parts, exact.histogram(values), atol=1e-9)


def test_no_values_or_no_alpha_bound_nothing():
    empty = exact.bounds(exact.histogram([]), 0.05, 0.05)
    one_sided = exact.bounds(exact.histogram([0.5] * 100), 0.05, 0)

    assert (math.isnan(empty.estimate), empty.lower, empty.upper) == (True, 0, 1)
    assert 0.4 < one_sided.lower < 0.5
    assert one_sided.upper == 1


def test_any_histogram_gives_ordered_bounds():
    rng = np.random.default_rng(9)
    for _ in range(1_000):
        counts = np.zeros(exact.GRID.size)
        counts[rng.choice([0, 1, 2, 40, 130, -3, -2, -1], 3)] = 10 ** rng.uniform(-12, 9, 3)
        interval = exact.bounds(counts, *10 ** rng.uniform(-12, -0.5, 2))

        assert 0 <= interval.lower <= interval.estimate <= interval.upper <= 1


@pytest.mark.parametrize("value", [-0.1, 1.1, math.nan])
def test_a_value_outside_the_range_is_refused(value):
    with pytest.raises(ValueError, match="from 0 to 1"):
        exact.spread([0.5, value])
