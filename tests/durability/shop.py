"""A seeded shop whose canary goes bad halfway, with orders logged apart, repeats and rubbish."""

import numpy as np

from monitor.assignment import bucket
from tests.parts.traffic import LONG_AGO

_COMMON = """
assignment = { scheme = "sha256", salt = "shop" }
rollout = { shares = [0.2, 0.5], min_users = 100, min_duration = 0 }
metrics.latency_ms = { kind = "mean", better = "lower", margin = { relative = 0.1 } }
"""
SPOILT = f"""name = "spoilt"{_COMMON}
slices.fields = ["region"]
metrics.error = {{ kind = "rate", better = "lower", margin = {{ absolute = 0.02 }} }}

[metrics.p95]
field = "latency_ms"
kind = "quantile"
quantile = 0.95
better = "lower"
margin = {{ relative = 0.2 }}
"""
JOINED = f"""name = "joined"{_COMMON}
sources.orders = {{ user = "customer_id" }}

[metrics.bought]
source = "orders"
kind = "rate"
better = "higher"
per_user = "any"
window = "10s"
margin = {{ absolute = 0.1 }}

[metrics.spent]
source = "orders"
field = "amount"
role = "exploratory"
kind = "mean"
better = "higher"
per_user = "sum"
window = "10s"
"""
_EVENTS_A_SECOND = 50


def traffic(part, parts, size):
    """One part's exposures, and its orders."""
    random, exposures, orders = np.random.default_rng(part), [], []
    share = 0.2 if part < parts / 4 else 0.5
    for number in range(part * size, (part + 1) * size):
        user = f"user-{random.integers(parts * size // 3)}"
        canary, time = bucket("shop", user) < share, LONG_AGO + number / _EVENTS_A_SECOND
        exposures.append(
            {
                "event_id": number,
                "user_id": user,
                "arm": "canary" if canary else "control",
                "share": share,
                "ts": time,
                "region": "nsew"[number % 4],
                "error": random.random() < (0.3 if canary and part >= parts / 2 else 0.03),
                "latency_ms": random.lognormal(5, 0.4),
            }
        )
        if random.random() < 0.2:
            amount = random.exponential(30)
            orders.append({"event_id": number, "customer_id": user, "ts": time, "amount": amount})
    return [*exposures, b"not JSON", *exposures[-3:]], [*orders, *orders[-1:]]
