"""Independent rare failures beside a huge control, looked at after every single event.

That is the worst case for the normal approximation. A verdict then depends only on when each
failure comes, so the boundary is found once and many runs are held against it.
"""

import math

import numpy as np
import pytest
from scipy.stats import binom

from monitor.contract import Margin, Metric
from monitor.decide import proof
from monitor.stats.boundary import SAFETY
from monitor.stats.families import Family
from monitor.stats.means import compare_means
from monitor.stats.summary import Moments

RUNS, FAILURES = 40_000, 120


def events_to_prove(failures, usual, margin):
    """The fewest canary events with which so many failures are proven within the margin."""
    metric = Metric(field="error", kind="rate", better="lower", margin=margin)
    low, high = failures + 3.0, 1e9
    for _ in range(20):
        events = math.sqrt(low * high)
        arms = [(usual, 1e4 * events), (failures / events, events)]
        view = compare_means(Family.RATE, *(Moments(p, p * (1 - p) / (n - 1), n) for p, n in arms))
        most = proof.harm_bound(metric, view, margin, 1, proof.level(SAFETY, view, margin, 0.05))
        low, high = (low, events) if most.size < most.margin else (events, high)
    return high


@pytest.mark.parametrize(("usual", "tolerated"), [(0.002, 0.005), (0.001, 0.001), (0.01, 0.005)])
def test_a_canary_at_the_margin_is_promoted_nearly_as_often_as_alpha_allows(usual, tolerated):
    needed = [events_to_prove(k, usual, Margin(absolute=tolerated)) for k in range(FAILURES)]
    gaps = np.random.default_rng(0).geometric(usual + tolerated, (RUNS, FAILURES))
    promoted = (gaps.cumsum(axis=1) > needed).any(axis=1).sum()
    assert 0.035 * RUNS <= promoted <= binom.ppf(0.999, RUNS, 0.05)
