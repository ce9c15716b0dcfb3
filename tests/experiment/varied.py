"""A contract and a log for each seed, which together reach most of what a look can find."""

import numpy as np

from monitor import Contract
from tests.experiment.logs import START

_LOWER = 'better = "lower", margin = { relative = 0.4 }'
_GUARDRAILS = [
    f'error = {{ kind = "rate", {_LOWER} }}',
    f'ms = {{ kind = "mean", {_LOWER} }}',
    f'p90 = {{ kind = "quantile", field = "ms", quantile = 0.9, {_LOWER} }}',
]
_OTHERS = [
    'capped = { kind = "rate", field = "error", better = "lower", limit = 0.2 }',
    'p50 = { kind = "quantile", field = "ms", quantile = 0.5, better = "lower", limit = 160 }',
    'unsafe = { kind = "rate", better = "lower", max_events = 2 }',
    f'per_item = {{ kind = "ratio", field = "ms", denominator = "items", {_LOWER} }}',
    f'total = {{ kind = "mean", field = "items", per_user = "sum", {_LOWER} }}',
    'gain = { kind = "mean", better = "higher", margin = { absolute = 0.3 } }',
    'seen = { kind = "mean", field = "items", better = "higher", role = "exploratory" }',
    'won = { kind = "rate", better = "higher", role = "primary", claim = "superior" }',
    'also = { kind = "rate", field = "won", better = "higher", role = "secondary" }',
    'sure = { kind = "rate", field = "error", better = "lower", method = "exact",'
    " margin = { absolute = 0.15 } }",
]
_SETTINGS = [
    'events.host = "pod"',
    'events.route = "route"',
    'slices.fields = ["region"]',
    'assignment.scheme = "per_request"',
    'events.canaries = ["canary", "other"]',
    'rollout.max_duration = "50m"',
]
_SETTING_CHANCES = [0.5, 0.4, 0.4, 0.1, 0.2, 0.1]
FAULTS = (
    *("none", "everywhere", "late", "none", "region", "pod", "none", "cold", "burst", "outage"),
    *("sick", "lost events", "lost values", "silent", "split", "anonymous", "absent", "clock"),
)


def varied(seed, events=12_000):
    """The fault goes round with the seed, and all else is drawn."""
    rng, fault = np.random.default_rng(seed), FAULTS[seed % len(FAULTS)]
    settings = [s for s, p in zip(_SETTINGS, _SETTING_CHANCES, strict=True) if rng.random() < p]
    metrics = [each for each in _GUARDRAILS if rng.random() < 0.8] or _GUARDRAILS[:1]
    metrics += [each for each in _OTHERS if rng.random() < 0.15]
    if "per_request" in str(settings):
        metrics = [each for each in metrics if "per_user" not in each]
    shares = [[0.3], [0.1, 0.3], [0.05, 0.15, 0.3]][rng.integers(3)]
    lines = [
        'name = "varied"',
        f"rollout.shares = {shares}",
        "rollout.min_users = 40",
        f'rollout.min_duration = "{rng.choice(["0s", "2m"])}"',
        f'rollout.warmup = "{rng.choice(["0s", "2m"])}"',
        *settings,
        *(f"metrics.{each}" for each in metrics),
    ]
    served = [0.0] * rng.integers(2) + shares + [[], [], [], [0.0], [1.0]][rng.integers(5)]
    contract = Contract.parse("\n".join(lines))
    return contract, _log(rng, events, served, contract.canaries, fault)


def _log(rng, events, served, canaries, fault):
    done, users = np.sort(rng.random(events)), events // 4
    user = (users * rng.random(events) ** 1.5).astype(int)
    share = np.array(served)[(done * len(served)).astype(int)]
    place = rng.random(users)[user] * (1.5 if fault == "split" else 1)
    canary = (place < share) | (share == 1)
    other = ~canary & (place > 1 - share) & (canaries > 1) & (fault != "split")
    pod, region, late = rng.integers(5, size=events), user % 4, done > 0.7
    harmed = {
        "everywhere": canary,
        "late": canary & late,
        "region": canary & (region == 0),
        "pod": canary & (pod == 0),
        "cold": canary & (done < done[canary][0] + 0.05),
        "burst": canary & (abs(done - 0.6) < 0.001),
        "outage": abs(done - 0.6) < 0.05,
        "sick": ~canary & (pod == 0),
    }.get(fault, False)
    worse = np.where(harmed, 15 if fault == "burst" else rng.choice([1.5, 2.5, 5]), 1)
    arm = np.where(canary, "canary", np.where(other, "other", "control"))
    ms = rng.lognormal(4.5, 0.3, users)[user] * rng.lognormal(0, 0.3, events) * worse
    columns = {
        "event_id": np.arange(events),
        "ts": START + 3600 * done - 600 * (canary & late & (fault == "clock")),
        "user_id": np.where((fault == "anonymous") & (rng.random(events) < 0.1), None, user),
        "arm": arm,
        "share": share,
        "pod": np.char.add(arm, pod.astype(str)),
        "region": region,
        "route": rng.integers(3, size=events),
        "error": rng.random(events) < 0.08 * worse,
        "ms": np.where(canary & late & (fault == "lost values") & (pod < 3), np.nan, ms.round()),
        "items": 1 + rng.poisson(2, events),
        "gain": rng.normal(1 - worse, 1, events),
        "won": rng.random(events) < 0.4 + canary * rng.choice([-0.1, 0.1, 0.1]),
        "unsafe": rng.random(events) < 0.002 * (worse - 1),
    }
    lost = {"lost events": late & (pod < 4), "silent": late, "absent": done < 0.6}.get(fault, False)
    return {name: column[~(canary & lost)] for name, column in columns.items()}
