"""What a cold start can explain, and whether it is still fading."""

import math

import numpy as np

from monitor.arrays import ARMS, CANARY, CONTROL
from monitor.contract import Contract, Metric
from monitor.contract.prometheus import edge_of
from monitor.decide.context import Context
from monitor.decide.estimates import Estimates
from monitor.snapshot.timeline import COLD, YOUNG
from monitor.snapshot.windows import Selection, means

GROSS = 1.5  # Gross harm is proven past what a cold start explains, and estimated so far past it.
_SLOW_WHILE_COLD = 0.1  # The share of events that a cold start may push over a latency threshold.
_COLD_Z, _FADING_Z = 3.0, 1.0


def explained(contract: Contract, metric: Metric, usual: float) -> float:
    """The harm that a cold start can explain: a tripling of what is bad, or else two margins."""
    harm = 2 * abs(usual) if metric.better == "lower" else abs(usual) / 2
    if metric.kind == "rate":
        harm = min(harm, (1 - usual) / 2 if metric.better == "lower" else 2 * (1 - usual))
    # A rate of slow events is multiplied many times over when its latency doubles.
    measured = (other.field for other in contract.metrics.values() if other.kind != "rate")
    slow = (metric.when and metric.field in measured) or edge_of(metric.field)
    floor = _SLOW_WHILE_COLD if slow else 0.0
    return max(harm, floor, 2 * metric.margin.at(usual) if metric.margin else 0.0)


def is_fading(context: Context, guardrails: list[Estimates]) -> bool:
    """Whether the canary's hosts began much worse than they were once their warm-up had ended."""
    windows, periods = context.windows, ((COLD, COLD), (YOUNG, YOUNG))
    if not (context.contract.rollout.warmup_seconds and len(windows)):
        return False
    totals = np.array([windows.overall(ages)[:, 0] for ages in periods])
    rows: list[Selection] = []
    for estimates in guardrails:
        if not estimates.channels or estimates.metric.per_user:
            continue
        channel = estimates.channels.rank or estimates.channels.value
        sign = 1 if estimates.channels.rank else estimates.metric.harm
        levels = means(totals, channel).tolist()
        cold, young = (sign * (each[CANARY] - each[CONTROL]) for each in levels)
        if not cold > max(young, 0):
            continue
        rows = rows or [
            windows.whole(arm, periods[0]).beside(windows.whole(arm, periods[1])) for arm in ARMS
        ]
        test = estimates.test(rows[CONTROL], rows[CANARY], channel, _COLD_Z)
        if test.z[0] > _COLD_Z and cold - young > _FADING_Z * math.hypot(*test.error):
            return True
    return False
