"""A small contract, and seeded events for it."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monitor.assignment import bucket

NAME = "checkout"
LONG_AGO = 1_700_000_000.0


def contract(name: str = NAME, shares: str = "[0.5]", rollout: str = "", more: str = "") -> str:
    return f"""
        name = "{name}"
        [rollout]
        shares = {shares}
        min_users = 100
        min_duration = 0
        {rollout}
        [metrics.error]
        kind = "rate"
        better = "lower"
        margin = {{ absolute = 0.05 }}
        {more}
    """


def events(
    count: int,
    canary_errors: float = 0.05,
    *,
    share: float = 0.5,
    first: int = 0,
    start: float = LONG_AGO,
    step: float = 0.1,
    salt: str = NAME,
    labels: tuple[str, str] = ("control", "canary"),
) -> list[dict[str, Any]]:
    """One event each of the users from number `first` on. The control fails 5% of them."""
    made = []
    for number, draw in enumerate(np.random.default_rng(first).random(count).tolist(), first):
        user = f"user-{number}"
        in_canary = bucket(salt, user) < share
        made.append(
            {
                "event_id": f"{user}/{salt}",
                "user_id": user,
                "arm": labels[in_canary],
                "ts": start + (number - first) * step,
                "error": draw < (canary_errors if in_canary else 0.05),
            }
        )
    return made


def append(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    with path.open("a") as file:
        file.write("".join(json.dumps(line) + "\n" for line in lines))
