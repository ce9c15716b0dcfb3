import math

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binom

from monitor.stats.boundary import OPEN, SAFETY, budget_z, harm_mixture, recent_z

RUNS = 4000
HARM = harm_mixture(16.0)


def assert_rate(count, least, most):
    """The slack is binomial noise: correct code fails on fewer than 1 seed in 500."""
    assert binom.ppf(0.001, RUNS, least) <= count <= binom.ppf(0.999, RUNS, most)


def standardised_walks(information, seed):
    steps = np.random.default_rng(seed).normal(size=(RUNS, information.size))
    return np.cumsum(steps * np.sqrt(np.diff(information, prepend=0)), 1) / np.sqrt(information)


@pytest.mark.parametrize("mixture", [HARM, SAFETY, OPEN])
def test_a_mixture_spends_most_of_alpha_and_no_more(mixture):
    precisions = np.geomspace(0.01, 30, 1500)
    boundary = [mixture.z(precision, 0.05) for precision in precisions]
    assert_rate((standardised_walks(precisions**2, 3) > boundary).any(axis=1).sum(), 0.033, 0.05)


@pytest.mark.parametrize("precision", [0.003, 0.4, 2.0, 90.0])
def test_the_boundary_is_where_the_evidence_reaches_one_over_alpha(precision):
    evidence = HARM.log_evidence(precision, HARM.z(precision, 0.01))
    assert evidence == pytest.approx(math.log(100), abs=0.02)


def test_a_budget_spends_all_of_alpha_by_its_end():
    spent = np.linspace(0.001, 1, 1000)
    boundary = [budget_z(part, 1.0, 0.05) for part in spent]
    assert_rate((standardised_walks(spent, 4) > boundary).any(axis=1).sum(), 0.046, 0.05)


def test_a_budget_holds_when_the_last_users_keep_returning():
    information = np.r_[np.linspace(0.002, 1, 500), np.geomspace(1.005, 30, 700)]
    boundary = [budget_z(min(so_far, 0.999), 30.0, 0.05) for so_far in information]
    assert_rate((standardised_walks(information, 5) > boundary).any(axis=1).sum(), 0.025, 0.05)


def test_a_fading_mean_keeps_its_alpha_for_a_day():
    memory, step = 300.0, 60.0
    times = np.arange(0, 86_400, step)
    kept = math.exp(-step / memory)
    noise = np.random.default_rng(6).normal(size=(RUNS, times.size))
    means = lfilter([math.sqrt(1 - kept**2)], [1, -kept], noise)
    boundary = [recent_z(time, memory, 0.2) for time in times]
    # A day may spend 72% of alpha, and looks a minute apart see about a third of the crossings.
    assert_rate((means > boundary).any(axis=1).sum(), 0.03, 0.72 * 0.2)


def test_weeks_raise_the_bar_for_late_harm_only_a_little():
    assert recent_z(4 * 604_800, 300, 0.005) < 1.35 * recent_z(4 * 3600, 300, 0.005)
