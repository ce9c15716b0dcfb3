"""The ways in which a metric's users are weighed, and which of them a metric needs."""

import math

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats
from monitor.contract import Contract, Metric

# A metric is summarised over the whole rollout, and over each stage. These are its views.
WHOLE = -1.0  # In place of a stage's share.
DECLARED, PER_REQUEST = 0, 1  # A stage's views hold only eligible events; the whole's hold all.
FOR_HARM = 2  # The whole rollout's eligible events.
ACTIVITY_LEVELS = 33  # A user's level is the number of binary digits in their count of events.

_MISSING_CAP = 10.0
# How alike one user's events usually are. Efficiency is flat in this, so it need not be measured.
CORRELATIONS = {"rate": 0.03, "quantile": 0.15, "mean": 0.5, "ratio": 0.5}
_UNEXPLAINED = 0.03  # The part of a user's variance that no length of history predicts.


class Weightings(Struct, frozen=True):
    cap: float
    missing_cap: float
    last_share: float
    per_user: str | None  # How a user's events become one value.
    max_total: float  # The most that a user's sum counts for.
    sampled: bool  # Whether an exposure may rightly get no value.
    history: bool  # Whether users' pasts are kept.
    staged: bool  # Whether each stage has views of its own.
    excludes: bool  # Whether some events may not be eligible.
    for_harm: bool  # Whether there is that view.
    correlation: (
        float | None
    )  # Between a user's events, if that view weighs by it and not by `cap`.
    skewed: bool  # Whether the canary's skew is kept.
    by_activity: bool  # Whether the busiest users are summarised apart.

    @staticmethod
    def of(contract: Contract, metric: Metric) -> "Weightings":
        # Under per-request routing the requests are the units, so there is nothing to cap.
        sticky = contract.assignment.scheme != "per_request"
        by_event = not metric.per_user
        guardrail = metric.role == "guardrail"
        staged = metric.role == "primary" or (
            guardrail and (metric.margin is not None or metric.limit is not None)
        )
        plain = metric.kind != "quantile" and metric.method != "exact"
        for_harm = guardrail and plain and metric.margin is not None
        a_mean = for_harm and by_event and metric.kind == "mean"
        free = for_harm and by_event and sticky and metric.cap is None and metric.kind != "ratio"
        return Weightings(
            cap=metric.weight_cap if sticky else math.inf,
            missing_cap=_MISSING_CAP,
            last_share=contract.rollout.last_share,
            per_user=metric.per_user,
            max_total=metric.ceiling,
            sampled=metric.joined and by_event,
            history=sticky and plain and by_event and not metric.joined,
            staged=staged,
            excludes=staged and not metric.joined and metric.method != "exact",
            for_harm=for_harm,
            correlation=CORRELATIONS.get(metric.kind) if free else None,
            skewed=a_mean and metric.better == "lower",
            by_activity=staged and guardrail and sticky and by_event and not metric.joined,
        )


def capped(counts: Floats, cap: Floats | float) -> Floats:
    """The weight of each of a user's events, when together they count for at most `cap`."""
    finite = np.minimum(cap, 1e300)
    weights: Floats = finite / np.maximum(counts, finite)
    return weights


def efficient(
    counts: Floats, correlation: Floats, past_counts: Floats | float, levels: Floats | float
) -> Floats:
    """The minimum-variance weight of each event, for users with `past_counts` events of history.

    What is left unexplained of a user shrinks with the length of their past, and grows with
    their level.
    """
    unexplained = 1 / (past_counts + 1 / correlation - 1)
    return 1 / ((1 + counts * np.maximum(unexplained, _UNEXPLAINED)) * levels)
