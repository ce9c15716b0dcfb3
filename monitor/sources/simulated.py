"""A made-up service and its rollout, for the demo and for tests."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.assignment import bucket
from monitor.decide.report import Report, Verdict
from monitor.experiment import Experiment
from monitor.pacing import Pacer, looks

START = 1_893_488_400.0  # 2030-01-01 09:00 UTC.

CONTRACT = """
name = "checkout-v2"

[assignment]
scheme = "sha256"

[rollout]
shares = [0.01, 0.05, 0.25, 0.5]
min_users = 200
min_duration = "10m"
max_duration = "6h"

[metrics.errors]
field = "error"
kind = "rate"
better = "lower"
margin = { relative = 0.25, absolute = 0.001 }

[metrics.latency_ms]
kind = "mean"
better = "lower"
margin = { relative = 0.05 }

[metrics.p95_ms]
field = "latency_ms"
kind = "quantile"
quantile = 0.95
better = "lower"
margin = { relative = 0.15 }
"""


@dataclass(frozen=True)
class Scenario:
    """What is wrong with the canary, if anything."""

    story: str
    right_verdict: Verdict
    errors_times: float = 1.0
    stalled: float = 0.0  # The fraction of requests that take four times as long.
    harm_from_seconds: float = 0.0
    fallback: float = 0.0  # The fraction of the canary's users whom the control serves.


SCENARIOS = {
    "errors": Scenario("The new version fails 60% more often.", "stop", errors_times=1.6),
    "harmless": Scenario("The new version is as good as the old.", "promote"),
    "slow-tail": Scenario("One request in 12 stalls in the new version.", "stop", stalled=1 / 12),
    "leak": Scenario(
        "The new version is fine for 25 minutes, then fails five times as often.",
        "stop",
        errors_times=5,
        harm_from_seconds=1500,
    ),
    "broken-split": Scenario(
        "The router sends a third of the canary's users to the old version.", "stop", fallback=1 / 3
    ),
}


class Traffic:
    """Users who come back, some far more often than others, each with a speed of their own."""

    def __init__(
        self,
        scenario: Scenario,
        salt: str,
        random: np.random.Generator,
        *,
        users: int = 60_000,
        events_per_second: float = 120,
    ) -> None:
        self._scenario, self._random, self._events_per_second = scenario, random, events_per_second
        self._buckets = np.array([bucket(salt, str(user)) for user in range(users)])
        self._activity = random.lognormal(0, 1, users).cumsum()
        self._usual_ms = random.lognormal(math.log(180), 0.3, users)
        self._error_rate = random.beta(2, 98, users)
        self._falls_back = random.random(users) < scenario.fallback
        self._seconds = 0.0
        self._events = 0

    def serve(self, seconds: float, share: float) -> dict[str, Any]:
        """The next `seconds` of events, in time order, with the canary at `share`."""
        random, scenario = self._random, self._scenario
        count = random.poisson(seconds * self._events_per_second)
        elapsed = self._seconds + np.sort(random.uniform(0, seconds, count))
        user = self._activity.searchsorted(random.uniform(0, self._activity[-1], count))
        canary = (self._buckets[user] < share) & ~self._falls_back[user]
        harmed = canary & (elapsed >= scenario.harm_from_seconds)
        stalled = harmed & (random.random(count) < scenario.stalled)
        error_rate = self._error_rate[user] * np.where(harmed, scenario.errors_times, 1)
        latency_ms = self._usual_ms[user] * random.lognormal(0, 0.35, count)
        self._seconds += seconds
        self._events += count
        return {
            "event_id": np.arange(self._events - count, self._events),
            "ts": START + elapsed,
            "user_id": user,
            "arm": np.where(canary, "canary", "control"),
            "share": np.full(count, share),
            "error": random.random(count) < error_rate,
            "latency_ms": np.round(latency_ms * np.where(stalled, 4, 1), 1),
        }


def rollout(
    experiment: Experiment, traffic: Traffic, first_share: float, step_seconds: float = 10
) -> Iterator[Report]:
    """Yield every look of a rollout that widens at each `advance`, up to `stop` or `promote`."""
    pacer, share = Pacer(), first_share
    while True:
        events = experiment.read(traffic.serve(step_seconds, share))
        for report in looks(experiment, pacer, events):
            yield report
            if report.verdict in ("stop", "promote"):
                return
            if report.verdict == "advance" and report.next_share is not None:
                share = report.next_share
