"""Wrong analyses that users of other tools have reported. Each test names its reports."""

import json

import numpy as np
import pytest

from monitor import Contract, Experiment
from monitor.assignment.sha256 import buckets

START = 1_900_000_000
ERRORS = (
    'kind = "rate", field = "error", better = "lower", margin = { relative = 0.5, absolute = 0.01 }'
)
LATENCY = 'field = "ms", better = "lower", margin = { relative = 0.1 }'
USERS = np.array([f"user-{number}" for number in range(20_000)])
BUCKETS = np.array(buckets("shop", USERS.tolist()))


class Rollout:
    """Serves 20 requests a second, and looks every 500."""

    def __init__(self, metric=ERRORS, shares=(0.2,), scheme="sha256", more=""):
        text = f"""
            name = "shop"
            assignment.scheme = "{scheme}"
            rollout = {{ shares = {list(shares)}, min_duration = "1m" }}
            metrics.it = {{ {metric} }}
            {more}
        """
        self.experiment = Experiment(Contract.parse(text))
        self.rng, self.time, self.share = np.random.default_rng(4), START, shares[0]
        self.reports = []

    def serve(self, requests, outcomes=None, route=None, population=USERS.size):
        for _ in range(requests // 500):
            who = self.rng.integers(population, size=500)
            canary = route(who) if route else BUCKETS[who] < self.share
            columns = {
                "user_id": USERS[who],
                "arm": np.where(canary, "canary", "control"),
                "share": np.full(500, self.share),
                "ts": self.time + np.arange(500) / 20,
                "error": self.rng.random(500) < 0.02,
            }
            self.time += 25
            self.experiment.ingest(columns | (outcomes(canary) if outcomes else {}))
            self.reports.append(self.experiment.look())
        return self.reports[-1]

    @property
    def verdicts(self):
        return {report.verdict for report in self.reports}

    @property
    def codes(self):
        return {reason.code for report in self.reports for reason in report.reasons}


def stopped_for(report):
    assert report.verdict == "stop", report.reasons
    return {reason.code for reason in report.reasons}


HEALTH = {"sample_ratio", "crossover", "silent_canary"}


def test_no_data_and_nan_give_continue_in_strict_json():
    """argo-rollouts 4535, 1466, 180; flagger 1098."""
    rollout = Rollout(f'kind = "mean", {LATENCY}')
    empty = rollout.experiment.look()
    only_nan = rollout.serve(5_000, lambda canary: {"ms": np.full(500, np.nan)})

    for report in (empty, only_nan):
        parsed = json.loads(report.to_json(), parse_constant=pytest.fail)
        assert parsed["verdict"] == "continue"
        assert parsed["metrics"]["it"]["relative"] == dict.fromkeys(["estimate", "lower", "upper"])


def test_an_idle_and_bursty_service_waits_and_resumes_unaided():
    """flagger 1035, 1501; argo-rollouts 1905."""
    rollout = Rollout()
    assert rollout.serve(500).verdict == "continue"
    for _ in range(30):
        rollout.time += 3 * 3600
        rollout.serve(1_000)

    assert rollout.reports[-1].verdict == "promote"
    assert rollout.verdicts == {"continue", "promote"}


def test_a_misspelt_field_blocks_and_is_named_with_those_seen():
    """flagger 1581."""
    misspelt = 'metrics.slow = { kind = "mean", field = "latncy_ms", better = "lower", limit = 99 }'
    rollout = Rollout(more=misspelt)
    report = rollout.serve(30_000, lambda canary: {"latency_ms": np.ones(500)})

    assert report.metrics["it"].status == "safe"
    assert rollout.verdicts == {"continue"}
    assert any(
        "latncy_ms" in each.message and "latency_ms" in each.message for each in report.reasons
    )


@pytest.mark.parametrize("scheme", ["observed", "sha256"])
def test_a_cookie_that_drains_users_into_the_canary_is_caught(scheme):
    """flagger 1532, 1647; argo-rollouts 2726."""
    rollout, pinned = Rollout(scheme=scheme), np.zeros(USERS.size, bool)

    def route(who):
        pinned[who[rollout.rng.random(who.size) < 0.2]] = True
        return pinned[who]

    assert stopped_for(rollout.serve(10_000, route=route, population=3_000)) <= HEALTH - {
        "silent_canary"
    }
    assert "promote" not in rollout.verdicts


@pytest.mark.parametrize("margin", ["relative = 0.25", "absolute = 0.01"])
def test_a_failing_canary_beside_an_error_free_control_is_a_breach(margin):
    """kayenta 377, 510."""
    rollout = Rollout(f'kind = "rate", field = "error", better = "lower", margin.{margin}')
    report = rollout.serve(
        2_000, lambda canary: {"error": canary & (rollout.rng.random(500) < 0.1)}
    )

    assert stopped_for(report) == {"breach"}
    assert report.metrics["it"].control == 0


def test_the_same_median_with_a_wider_spread_is_stopped_by_p95():
    """kayenta 780."""
    median = f'metrics.p50 = {{ kind = "quantile", quantile = 0.5, {LATENCY} }}'
    rollout = Rollout(f'kind = "quantile", quantile = 0.95, {LATENCY}', more=median)
    report = rollout.serve(
        10_000, lambda canary: {"ms": rollout.rng.lognormal(4, np.where(canary, 0.6, 0.2))}
    )

    assert stopped_for(report) == {"breach"}
    assert [reason.metric for reason in report.reasons] == ["it"]
    assert report.metrics["p50"].canary == pytest.approx(report.metrics["p50"].control, rel=0.06)


def test_most_points_a_hundred_times_worse_are_a_breach():
    """spinnaker 6278."""
    rollout = Rollout(f'kind = "mean", {LATENCY}')

    def outcomes(canary):
        worse = canary & (rollout.rng.random(500) < 0.7)
        return {"ms": rollout.rng.lognormal(4, 0.3, 500) * np.where(worse, 100, 1)}

    assert stopped_for(rollout.serve(500, outcomes)) == {"breach"}


def test_an_arm_with_no_users_fails_the_split_check():
    """growthbook 4427."""
    report = Rollout(scheme="observed").serve(5_000, route=lambda who: np.zeros(who.size, bool))

    assert report.users.canary == 0
    assert stopped_for(report) <= {"sample_ratio", "silent_canary"}


def test_a_few_stray_labels_are_counted_and_raise_no_alarm():
    """growthbook 75."""
    rollout = Rollout(scheme="observed")

    def outcomes(canary):
        return {"arm": ["holdout", "v0", *np.where(canary[2:], "canary", "control").tolist()]}

    report = rollout.serve(30_000, outcomes)

    assert report.verdict == "promote"
    assert sum(report.rejected.values()) == 120
    assert not rollout.codes & HEALTH


@pytest.mark.parametrize(
    ("better", "factor", "verdict"),
    [
        ("lower", 1.3, "stop"),
        ("lower", 0.7, "promote"),
        ("higher", 1.3, "promote"),
        ("higher", 0.7, "stop"),
    ],
)
def test_the_arms_are_not_swapped(better, factor, verdict):
    """growthbook 6020."""
    rollout = Rollout(f'kind = "mean", field = "ms", better = "{better}", margin.relative = 0.1')
    report = rollout.serve(
        5_000, lambda canary: {"ms": rollout.rng.gamma(9, np.where(canary, factor, 1))}
    )

    assert report.verdict == verdict
    assert report.metrics["it"].relative.estimate == pytest.approx(factor - 1, abs=0.05)


@pytest.mark.parametrize("scheme", ["observed", "sha256"])
def test_planned_raises_up_to_everyone_raise_no_alarm(scheme):
    """posthog 43804; srm 18."""
    rollout = Rollout(shares=(0.05, 0.25, 0.5), scheme=scheme)
    for rollout.share in (0.05, 0.25, 0.5, 1.0):
        report = rollout.serve(15_000)

    assert (report.verdict, report.crossed_users) == ("promote", 0)
    assert not rollout.codes & HEALTH


def test_a_stop_shows_its_reason_bounds_and_margin():
    """argo-rollouts 2276; flagger 1304."""
    rollout = Rollout()
    report = rollout.serve(
        3_000, lambda canary: {"error": rollout.rng.random(500) < np.where(canary, 0.2, 0.02)}
    ).to_dict()
    (reason,), metric = report["reasons"], report["metrics"]["it"]

    assert (reason["code"], reason["metric"]) == ("breach", "it")
    assert "margin" in reason["message"]
    assert 0 < metric["absolute"]["lower"] < 0.18 < metric["absolute"]["upper"]
    assert metric["margin"] == {"relative": 0.5, "absolute": 0.01}
