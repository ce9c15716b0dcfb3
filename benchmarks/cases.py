"""The rows of the matrix: each feature alone, and then each size and shape of load."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from benchmarks.workload import (
    CANARIES,
    CONTRACT,
    JOINS,
    MEAN,
    ONE_METRIC,
    P95,
    RATE,
    TWENTY_METRICS,
    contract,
    copies,
    events,
    logs,
    metric,
    several,
)

EVENTS = 200_000
_LETTERS = np.array(CANARIES)


@dataclass(frozen=True)
class Case:
    name: str
    contracts: list[str]
    events: pa.Table
    outcomes: pa.Table | None = None  # Of the source "later".
    history_seconds: int = 0
    paired: str | None = None  # For `compare`, where it has the feature: more for [paired].
    rehearsable: bool = True  # Whether `calibrate` has it.

    @property
    def size(self) -> int:
        return len(self.events) + len(self.outcomes or ())


def cases() -> Iterator[Case]:
    wide = events(EVENTS, wide=True)
    yield from _features(wide)
    yield from _shapes(events(EVENTS), events(EVENTS, text_ids=False)["user_id"].to_numpy())
    yield Case("1,000 events", [CONTRACT], events(1_000), paired="")
    yield Case("200,000 events", [CONTRACT], events(EVENTS), paired="")
    yield Case("1,000,000 events", [CONTRACT], events(1_000_000), paired="")
    yield Case("wide, 1 metric", [ONE_METRIC], wide, paired="")
    yield Case("wide, 3 metrics", [CONTRACT], wide, paired="")
    yield Case("wide, 20 metrics", [TWENTY_METRICS], wide, paired="")
    yield Case("50 experiments", copies(CONTRACT, 50), events(EVENTS), rehearsable=False)


def _features(wide: pa.Table) -> Iterator[Case]:
    """The first five are one metric each. The others add one thing to the mean."""

    def having(*fields: str) -> pa.Table:
        return wide.select(["ts", "user_id", "arm", "share", "error", "latency_ms", *fields])

    ratio = metric("latency_ms", "ratio", 0.05, ', denominator = "tokens"')
    exact = metric("error", "rate", 0.25, ', method = "exact"')
    yield Case("rate", [contract(RATE)], having(), paired="")
    yield Case("mean", [ONE_METRIC], having(), paired="")
    yield Case("ratio", [contract(ratio)], having("tokens"), paired="")
    yield Case("quantile", [contract(P95)], having(), paired="")
    yield Case("exact", [contract(exact)], having())
    yield Case("de-duplication", [ONE_METRIC], having("event_id"), rehearsable=False)
    yield Case("history", [ONE_METRIC], _after_history(having()), history_seconds=EVENTS // 3000)
    sliced = contract(MEAN, 'slices.fields = ["region"]')
    yield Case(
        "10 slices", [sliced], having("region"), paired="strata = 'region'", rehearsable=False
    )
    yield Case("40 hosts", [contract(MEAN, 'events.host = "pod"')], having("pod"))
    hashed = contract(MEAN, 'assignment.scheme = "sha256"')
    yield Case("sha256 scheme", [hashed], having().drop_columns("arm"), rehearsable=False)
    for name, joined in JOINS.items():
        yield Case(f"join {name}", [contract(joined)], *logs(EVENTS, 0.5), rehearsable=False)


def _shapes(plain: pa.Table, user: np.ndarray) -> Iterator[Case]:
    """Logs as teams have them. Each changes one thing of "200,000 events"."""
    random, arm = np.random.default_rng(0), plain["arm"].to_numpy().astype(str)

    def case(name: str, text: str, *dropped: str, **added: np.ndarray) -> Case:
        table = plain.drop_columns([*dropped, *(set(added) & set(plain.column_names))])
        for field, column in added.items():
            table = table.append_column(field, pa.array(column))
        return Case(name, [text], table, rehearsable=False)

    def joined(*parts: object) -> np.ndarray:
        return reduce(np.char.add, (np.asarray(part).astype(str) for part in parts))

    route, item = random.integers(200, size=EVENTS), random.integers(10**6, size=EVENTS)
    page = joined("/", _LETTERS[route // 20], _LETTERS[route % 20])
    routed = CONTRACT + 'events.route = "path"'
    yield case("200 routes", routed, path=page)
    yield case("200 routes, with ids in their paths", routed, path=joined(page, "/", item))
    named = np.where(random.random(EVENTS) < 0.5, plain["user_id"].to_numpy(), None)
    yield case("half of events without a user", CONTRACT, user_id=named)
    yield case("no share", CONTRACT.replace("[0.5]", "[0.1, 0.5]"), "share")
    sent = random.permutation(arm)
    yield case("split by request", CONTRACT + 'assignment.scheme = "per_request"', arm=sent)
    times = np.datetime_as_string((plain["ts"].to_numpy() * 1e3).astype("datetime64[ms]"))
    yield case("times as text", CONTRACT, ts=joined(times, "Z"))
    patterns = """events.control.matches = '-control-'
        events.canary.matches = '-canary-'
        events.exclude.agent.matches = '(?i)probe|bot'"""
    agents = joined("Mozilla/5.0 Chrome/", user % 5000)
    yield case(
        "patterns", CONTRACT + patterns, arm=joined("shop-", arm, "-", user % 9), agent=agents
    )
    for count in (5, 20):
        text, labels = several(count), np.where(arm == "canary", _LETTERS[user % count], arm)
        yield case(f"{count} canaries", text, arm=labels, share=np.full(EVENTS, 0.5 / count))
    before = {f"before{n}": random.normal(size=EVENTS).round(3) for n in range(8)}
    adjusted = metric("latency_ms", "mean", 0.05, f", covariates = {list(before)}")
    rows = contract(RATE, adjusted, "events.one_row_per_user = true")
    yield case("a row a user, 8 covariates", rows, "user_id", "event_id", arm=sent, **before)


def _after_history(table: pa.Table) -> pa.Table:
    """With its first third served before the rollout."""
    before = np.arange(len(table)) < len(table) // 3
    arm = np.where(before, "control", table["arm"].to_numpy())
    rest = table.drop_columns(["arm", "share"])
    return rest.append_column("arm", [arm]).append_column("share", [np.where(before, 0, 0.5)])
