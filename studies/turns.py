"""Whether a run among many stops where it would alone: `python -m studies.turns [SEEDS] [HARM]`.

Most harm is brief, and about as slight as can stop a run, since that is where a screen would fail.
It exits with 1 if any stop comes later, or never.
"""

import sys
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from monitor.contract import Contract, Run
from monitor.rollout.ingestor import Ingestor
from monitor.rollout.runner import Runner
from monitor.rollout.status import Progress
from monitor.rollout.stored import StoredRun
from monitor.sources.decode import Decoder
from monitor.sources.source import EndOffsets, Messages, Position, Reading

EVENTS = 4900  # Too few for a routine look.
Table = dict[str, Any]


def contract(share: float, name: str = "turns") -> str:
    return f"""
        name = "{name}"
        rollout = {{ shares = [{share}] }}
        events = {{ route = "route", host = "pod" }}
        slices.fields = ["region"]
        [metrics]
        error = {{ kind = "rate", better = "lower", margin = {{ relative = 0.25 }} }}
        ms = {{ kind = "mean", better = "lower", margin = {{ relative = 0.1 }} }}
        timeout = {{ kind = "rate", better = "lower", limit = 0.03 }}
        [metrics.p95]
        field = "ms"
        kind = "quantile"
        quantile = 0.95
        better = "lower"
        margin = {{ relative = 0.1 }}
    """


def _fail(field: str, chance: float) -> Callable[[Table, Any, Any], None]:
    def harm(table: Table, hit: Any, draws: Any) -> None:
        table[field] |= hit & (draws < chance)

    return harm


def _slow(factor: float, chance: float = 1.0) -> Callable[[Table, Any, Any], None]:
    def harm(table: Table, hit: Any, draws: Any) -> None:
        table["ms"][hit & (draws < chance)] *= factor

    return harm


def _lose(field: str, chance: float) -> Callable[[Table, Any, Any], None]:
    def harm(table: Table, hit: Any, draws: Any) -> None:
        table[field] = np.where(hit & (draws < chance), None, table[field])

    return harm


def _fail_without_user(table: Table, hit: Any, draws: Any) -> None:
    _fail("error", 0.12)(table, hit, draws)
    _lose("user_id", 0.12)(table, hit, draws)


def _slow_the_busiest(table: Table, hit: Any, draws: Any) -> None:
    events = np.bincount(table["user_id"])
    busy = events >= np.quantile(events, 0.96)
    table["ms"][(table["arm"] == "canary") & busy[table["user_id"]]] *= 2.2


def _slow_slightly(table: Table, hit: Any, draws: Any) -> None:
    table["ms"][table["arm"] == "canary"] *= 1.13


def _fail_cold(table: Table, hit: Any, draws: Any) -> None:
    _fail("error", 0.6)(table, (table["arm"] == "canary") & (table["ts"] < table["ts"][150]), draws)


def _fail_late(table: Table, hit: Any, draws: Any) -> None:
    """The canary's log is delivered behind the control's, so the harm is not in one stretch."""
    _fail("error", 0.2)(table, hit, draws)
    delays = (table["arm"] == "canary") * np.roll(draws, 1) * 600
    order = np.argsort(table["ts"] + delays)
    table.update({field: column[order] for field, column in table.items()})


def _fail_among_repeats(table: Table, hit: Any, draws: Any) -> None:
    """Sound events are delivered again during the harm, and dilute it until they are dropped."""
    _fail("error", 0.2)(table, hit, draws)
    table["event_id"] = np.arange(len(hit))
    rows = np.arange(len(hit)).repeat(1 + 3 * (hit & ~table["error"]))
    table.update({field: column[rows] for field, column in table.items()})


def _slow_after(part: float) -> Callable[[Table, Any, Any], None]:
    """The first quarter of the events is served at this part of the share, and says so."""

    def harm(table: Table, hit: Any, draws: Any) -> None:
        canary, early = table["arm"] == "canary", np.arange(len(hit)) < len(hit) / 4
        canary &= ~early | (table["user_id"] % 100 < 100 * part)
        table["share"] = np.where(early, part, 1.0) * table["planned"]
        table["arm"] = np.where(canary, "canary", "control")
        table["pod"] = np.char.add(table["arm"], table["host"].astype(str))
        _slow(1.6)(table, hit & canary, draws)

    return harm


def _cross(table: Table, hit: Any, draws: Any) -> None:
    table["arm"] = np.where(hit & (draws < 0.4), "control", table["arm"])


def _take_new_users(table: Table, hit: Any, draws: Any) -> None:
    table["user_id"] = np.where(hit & (draws < 0.8), len(hit) + hit.cumsum(), table["user_id"])


# Each with the field in whose first value it lies, if any. An event with no time is never sent.
HARMS = {
    "none": (None, _slow(1.0)),
    "errors": (None, _fail("error", 0.2)),
    "errors in a slice": ("region", _fail("error", 0.7)),
    "errors in a route": ("route", _fail("error", 0.7)),
    "errors on a host": ("host", _fail("error", 0.5)),
    "errors without a user": (None, _fail_without_user),
    "slow": (None, _slow(1.6)),
    "slow in a route": ("route", _slow(3.0)),
    "slow on a host": ("host", _slow(4.0)),
    "a slow tail": (None, _slow(6.0, 0.25)),
    "past a limit": (None, _fail("timeout", 0.2)),
    "lost events": (None, _lose("ts", 0.9)),
    "lost events in a route": ("route", _lose("ts", 1.0)),
    "lost values": (None, _lose("ms", 0.6)),
    "silence": (None, _lose("ts", 1.0)),
    "slow for the busiest": (None, _slow_the_busiest),
    "slightly slow throughout": (None, _slow_slightly),
    "errors at a cold start": (None, _fail_cold),
    "errors that come late": (None, _fail_late),
    "errors among repeats": (None, _fail_among_repeats),
    "slow after history": (None, _slow_after(0.0)),
    "slow after a raise": (None, _slow_after(0.5)),
    "crossover": (None, _cross),
    "too many users": (None, _take_new_users),
}


def traffic(harm: str, share: float, seed: int, count: int = EVENTS) -> list[Table]:
    """Of users who differ in activity and speed. The harm lasts for a tenth of the events."""
    random, users = np.random.default_rng(seed), count // 4
    activity, speed = random.lognormal(0, 1, users), random.lognormal(0, 0.3, users)
    user = random.choice(users, count, p=activity / activity.sum())
    canary, route = (random.random(users) < share)[user], random.integers(5, size=count)
    table: Table = {
        "user_id": user + 1,
        "arm": np.where(canary, "canary", "control"),
        "ts": 1.7e9 + np.arange(count) / 3,
        "route": np.char.add("/", np.array([*"abcde"]))[route],
        "planned": np.full(count, share),
        "region": user % 5,
        "host": random.integers(4, size=count),
        "error": random.random(count) < 0.03,
        "timeout": random.random(count) < 0.01,
        "ms": 50 * (1 + route) * speed[user] * random.lognormal(0, 0.4, count),
    }
    table["pod"] = np.char.add(table["arm"], table["host"].astype(str))
    place, apply = HARMS[harm]
    since = np.arange(count) / count - random.uniform(0.15, 0.6)
    hit = canary & (since > 0) & (since < 0.1)
    apply(table, hit & (table[place] == table[place][0] if place else True), random.random(count))
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return [event for row in rows if (event := dict(zip(table, row, strict=True)))["ts"]]


def watch(text: str, events: list[Table], patience: float, at_once: int) -> tuple[int | None, int]:
    """After how many events the run is stopped, and the looks that it has taken by then."""
    terms, values = Contract.parse(text), [*map(msgspec.json.encode, events)]
    stored = StoredRun(experiment="", run=Run(), contract_text="", origin="", position=Position())
    runner, ingestor, looks = Runner.new(terms), Ingestor(terms, stored), 0
    ingestor.turns.patience, decoder = patience, Decoder(terms.fields_of(None))
    for first in range(0, len(values), at_once):
        size = len(part := values[first : first + at_once])
        places = np.zeros(size, np.int32), first + np.arange(size), np.zeros(size)
        ends = Position("log", {0: first + size}), EndOffsets({0: len(values)}, 0.0)
        reading = Reading(Messages(part, *places), *ends)
        ingestor.take(runner, reading, decoder.tabulate(part), 0.0)
        more = True
        while more:
            before = runner.report
            if not (more := ingestor.step(runner)):
                ingestor.conclude(runner, reading, Progress())
            looks += runner.report is not before
            if runner.report.verdict == "stop":
                return runner.report.events.control + runner.report.events.canary, looks
    return None, looks


def main(seeds: int, only: str) -> bool:
    print(f"{'':<24}  stopped alone  at the same event  later  never  looks: alone  among many")
    is_sound = True
    for number, harm in enumerate(HARMS):
        if only not in harm:
            continue
        found = []
        for seed in range(number * seeds, (number + 1) * seeds):
            share, at_once = (0.5, 0.2)[seed % 2], (EVENTS, 700, 90)[seed % 3]
            run = contract(share), traffic(harm, share, seed)
            found.append((*watch(*run, 0.0, at_once), *watch(*run, 3.0, at_once)))
        alone, looks, among, fewer = np.array(found, np.float64).T
        stops, same, later = np.isfinite(alone).sum(), (alone == among).sum(), (among > alone).sum()
        cells = f"{stops:15}{same:19}{later:7}{stops - same - later:7}"
        print(f"{harm:<24}{cells}{looks.mean():14.1f}{fewer.mean():12.1f}", flush=True)
        is_sound &= bool(stops == same)
    return is_sound


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 20, "".join(sys.argv[2:])))
