"""Brings an earlier version's state up to date. Its first checkpoint afterwards holds everything.

Counts, estimates and decisions carry over. Version 1 kept no timeline and no hosts' names, so the
tests of recent harm and the variance between hosts begin afresh, and hosts warm up once more.
Where the loss of those could bring about a verdict, a guardrail's earlier events are not eligible.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import msgspec
import numpy as np

from monitor.aggregate.clocks import MajorityClock
from monitor.aggregate.cohort import stored_names
from monitor.aggregate.hosts import Hosts
from monitor.aggregate.merger import CHUNK
from monitor.aggregate.metrics.bins import Bins
from monitor.aggregate.metrics.entries import Entries
from monitor.aggregate.storage.table import StateStore, Table
from monitor.aggregate.timeline import TimelineTable
from monitor.arrays import ARMS, CANARY, CONTROL, Floats
from monitor.contract import Contract, Metric
from monitor.snapshot import snapshot
from monitor.snapshot.clock import Clock
from monitor.snapshot.histogram import EXCLUDED, GROUPS, LAYERS, Histogram
from monitor.snapshot.metrics import (
    CUBES,
    MISSING,
    VIEWS,
    ArmSums,
    FailureSample,
    Gaps,
    HistoryTotals,
    MetricStats,
    ValueCounts,
)
from monitor.snapshot.outages import ControlLevels, is_watched
from monitor.snapshot.stages import StageCounts
from monitor.snapshot.timeline import COLD, MATURE, Segment
from monitor.snapshot.weightings import FOR_HARM, WHOLE, Weightings, capped

_Values = dict[str, Any]

_MEMORIES = {1: 300.0, 2: 2400.0}  # By column: the seconds in which a sum faded by a factor e.
_PREFIXES = {"": "", "/counts": "", "/excluded": "excluded/", "/histogram": ""}  # By table.


def migrate(store: StateStore, contract: Contract, version: int) -> None:
    if version == 1:
        _from_version_1(store, contract)
    _gather_columns(store, contract)
    if version == 1:
        _convert_entries(store, contract)
    store.migrated = True


def _gather_columns(store: StateStore, contract: Contract) -> None:
    """Up to version 2, each metric had tables of its own beside those of the stages."""
    for stage in _stages(store):
        cells = store.table(stage, arm=np.int8, last=np.float64)
        rows = np.flatnonzero(cells["arm"][: cells.size] == CONTROL + 1)
        recent = store.table(f"{stage}/recent", row=np.intp, last=np.float64)
        added = recent.append(len(rows := rows[cells["last"].take(rows) > -1e11]))
        recent["row"][added], recent["last"][added] = rows, cells["last"].take(rows)
        cells.drop("last")
        for stored in stored_names(contract).values():
            place = f"all/{stored}/{stage}"
            if not store.metadata.pop(place, {}).get("own_counts"):
                store.tables.pop(f"{place}/counts", None)
            for part, prefix in _PREFIXES.items():
                table = store.tables.pop(place + part, Table())
                for column in table.columns:
                    name = "values" if (part, column) == ("/histogram", "count") else column
                    cells.reserve(table.size)
                    cells.mark(np.arange(table.size))
                    cells.replace(f"{stored}/{prefix}{name}", table[column][: table.size])
            if bins := store.tables.get(f"all/{stored}/bins"):
                bins.drop("key")
    if "period" in (periods := store.table("timeline/recent")):
        periods.replace("period", periods["period"][: periods.size].astype(np.uint16))


def _from_version_1(store: StateStore, contract: Contract) -> None:
    _convert_summaries(store, contract)
    doubted = list(_doubted(store, contract))
    _convert_tables(store)
    _convert_slices(store, contract)
    for stored in doubted:
        _exclude(store, stored)
    metadata = store.metadata
    for name, values in list(metadata.items()):
        if name.startswith(("slice", "journal")) or name.endswith("/scores"):
            del metadata[name]
        elif isinstance(values, dict) and "latest" in values:
            values["clock"] = _clock(values)
        elif isinstance(values, dict) and "negatives" in values:
            values["counts"] = dict(values)
        elif name.endswith("/history"):
            values["totals"] = dict(values)
        elif name.startswith("failures/"):
            values["found"] = dict(values)
    metadata["intake"]["rolled_back"] = metadata.pop("intake/rolled_back")["clock"]
    metadata["experiment"]["decisions"] = metadata.pop("ruling", {})
    for stage in _stages(store):
        cells = store.table(stage, arm=np.int8, last=np.float64)
        seen = cells["last"][: cells.size][cells["arm"][: cells.size] == CANARY + 1]
        metadata[stage]["canary_clock"] = Clock.of(seen[seen > -1e11])
    MajorityClock(store).recall(sum((metadata[each]["clock"] for each in _stages(store)), Clock()))
    dropped = ("slice", "hosts", "windows", "journal")
    store.tables = {name: t for name, t in store.tables.items() if not name.startswith(dropped)}


def _doubted(store: StateStore, contract: Contract) -> Iterator[str]:
    """The guardrails whose totals may hide an odd host or recent harm, by their stored names.

    One shard cannot tell, and to leave out only the shards that look bad would flatter the canary.
    """
    unsure = store.table("hosts").size or store.metadata.get("journal", {}).get("adopted")
    for key, stored in stored_names(contract).items():
        metric = contract.metrics[key]
        if metric.role == "guardrail" and Weightings.of(contract, metric).excludes:
            stages = _stages(store)
            if unsure or any(_worse_lately(store, metric, stored, stage) for stage in stages):
                yield stored


def _stages(store: StateStore) -> list[str]:
    return [f"all/stage{number}" for number in range(len(store.metadata["all"]["shares"]))]


def _worse_lately(store: StateStore, metric: Metric, stored: str, stage: str) -> bool:
    """Whether the faded sums are past the margin while the plain ones are not."""
    place, cells = f"all/{stored}/{stage}", store.tables[stage]

    def column(table: str, name: str) -> Any:
        store.tables[table].reserve(cells.size)
        return store.tables[table][name][: cells.size]

    if not (metric.margin and store.tables[place].size and column(place, "sum").shape[1] > 1):
        return False
    margin, sums, last = metric.margin, column(place, "sum"), column(stage, "last")
    own = store.metadata[place]["own_counts"]
    bases = column(f"{place}/counts", "count") if own else column(stage, "events")
    bases = column(place, "base") if metric.denominator else bases
    in_arm = column(stage, "seat") == np.add(ARMS, 1)[:, None]
    ages = (min(store.metadata[stage]["latest"], default=0.0) - last).clip(0)

    def past_margin(at: int, memory: float) -> bool:
        weights = in_arm * np.exp(-(ages / memory).clip(max=200.0))
        with np.errstate(divide="ignore", invalid="ignore"):
            control, canary = (weights @ sums[:, at]) / (weights @ bases[:, at])
        if metric.quantile:  # The sums counted the values in the tail, allowing for the margin.
            tail = 1 - metric.quantile if metric.better == "lower" else metric.quantile
            return bool(canary > max(control, tail))
        return bool(metric.harm * (canary - control) > margin.at(control))

    return not past_margin(0, np.inf) and any(past_margin(*each) for each in _MEMORIES.items())


def _exclude(store: StateStore, stored: str) -> None:
    """Make all of a metric's events so far not eligible."""
    for stage in _stages(store):
        place, size = f"all/{stored}/{stage}", store.tables[stage].size
        own = store.metadata[place]["own_counts"]
        sources = {"count": (f"{place}/counts", "count") if own else (stage, "events")}
        sources |= {name: (place, name) for name in store.tables[place].columns & {"sum", "base"}}
        excluded = store.table(f"{place}/excluded", **dict.fromkeys(sources, np.float64))
        excluded.reserve(size)
        excluded.mark(np.arange(size))
        for name, (table, column) in sources.items():
            store.tables[table].reserve(size)
            excluded[name][:size] = store.tables[table][column][:size]
        if (entries := store.tables.get(f"{place}/histogram/entries")) and entries.size:
            entries["excluded"][:] = entries["count"]


def _convert_tables(store: StateStore) -> None:
    """A sum lay beside its faded copies, and some columns had other names."""
    for name, table in list(store.tables.items()):
        for old in table.columns & {"seat", "upset", "events", "sum", "base", "count"}:
            values = table[old][: table.size]
            new = {"seat": "arm", "upset": "excluded"}.get(old, old)
            table.drop(old)
            table.replace(new, values[:, 0] if values.ndim > 1 else values)
        if name.endswith("/upset"):
            store.tables[name.removesuffix("upset") + "excluded"] = store.tables.pop(name)


def _convert_entries(store: StateStore, contract: Contract) -> None:
    """Each entry of a user's histogram had a row, a bin and its counts."""
    for stage, stored in product(_stages(store), stored_names(contract).values()):
        name, cells = f"all/{stored}/{stage}/histogram", store.tables[stage]
        old = store.tables.pop(f"{name}/entries", Table())
        store.tables.pop(f"{name}/shared", None)
        if old.size:
            cells.drop(f"{stored}/newest")
            cells.drop(f"{stored}/listed")
            rows, bins = (old[column][: old.size].astype(np.intp) for column in ("row", "bin"))
            counts = (old[column][: old.size].astype(np.int32) for column in ("count", "excluded"))
            Entries(store, stored, stage).load(rows, bins, *counts)


def _convert_slices(store: StateStore, contract: Contract) -> None:
    """Each slice had users of its own. Their totals become the timeline's oldest rows."""
    timeline = TimelineTable(store, contract, Hosts(store, contract))
    for field, values in store.metadata["slices"].items():
        for number, value in enumerate(values):
            name = f"slice{contract.slices.fields.index(field)}.{number}"
            segment = timeline.number(Segment("slice", field, value))
            for at, share in enumerate(store.metadata[name]["shares"]):
                _convert_slice(store, contract, timeline, name, f"{name}/stage{at}", segment, share)


def _convert_slice(
    store: StateStore,
    contract: Contract,
    timeline: TimelineTable,
    name: str,
    stage: str,
    segment: int,
    share: float,
) -> None:
    size = store.tables[stage].size

    def column(table: str, column: str, rows: int = size) -> Any:
        found: Table = store.table(table, **{column: np.float64})
        found.reserve(rows)
        return found[column][:rows]

    present = np.flatnonzero(column(stage, "arm"))
    arms, events = column(stage, "arm") - 1, column(stage, "events")
    scales = np.where(arms == CANARY, 1.0, share / (1 - share))
    users = column(f"{name}/users", "key")[present]
    rows, sums = np.zeros(size, np.intp), {}
    for key, stored in stored_names(contract).items():
        metric, place = contract.metrics[key], f"{name}/{stored}/{stage}"
        own = store.metadata[place]["own_counts"]
        counts, totals = column(f"{place}/counts", "count") if own else events, column(place, "sum")
        if metric.per_user:
            counts = np.minimum(counts, 1.0)
            totals = counts * (totals if metric.per_user == "sum" else totals.clip(0, 1))
        weights = scales * capped(counts, Weightings.of(contract, metric).cap)
        bases = column(place, "base") if metric.denominator else counts
        sums[key] = weights, (weights * totals)[present], (weights * bases)[present]
    totals = {key: each[1:] for key, each in sums.items()}
    age = COLD if contract.events.host else MATURE  # An odd host must not breach a slice either.
    rows[present] = timeline.add_totals(
        segment, age, users, arms[present], scales[present], events[present], totals
    )
    for key, stored in stored_names(contract).items():
        if contract.metrics[key].quantile and not contract.metrics[key].joined:
            place = f"{name}/{stored}/{stage}/histogram/entries"
            owners, bins, counts = (
                column(place, each, store.tables[place].size).astype(np.intp)
                for each in ("row", "bin", "count")
            )
            lowest = column(
                f"{name}/{stored}/bins", "lowest", store.tables[f"{name}/{stored}/bins"].size
            )
            timeline.add_values(key, rows[owners], lowest[bins], counts * sums[key][0][owners])


def _convert_summaries(store: StateStore, contract: Contract) -> None:
    """A decider has no users: its counts are in the last summaries of its shards.

    Those only last until the shards answer again, so none of their events is eligible.
    """
    if not (ends := store.metadata["merged"]["ends"]):
        return
    kept = store.tables["merged"]["byte"].reshape(-1)
    old = (msgspec.msgpack.decode(kept[a + 1 : b].tobytes()) for a, b in pairwise([0, *ends]))
    new = [snapshot.encode(_snapshot(summary, contract)) for summary in old]
    joined = np.frombuffer(b"".join(new), np.uint8)
    store.metadata["merged"]["ends"] = np.cumsum([len(each) for each in new]).tolist()
    del store.tables["merged"]
    table = store.table("merged", byte=np.dtype((np.uint8, (CHUNK,))))
    table.append(-(-len(joined) // CHUNK))
    table["byte"].reshape(-1)[: len(joined)] = joined


def _snapshot(old: _Values, contract: Contract) -> snapshot.Snapshot:
    cohort, facts, intake, empty = old["cohort"], old["facts"], old["intake"], StateStore()
    stages = {
        share: StageCounts(
            share,
            np.pad(_array(stage["tally"]), [(0, 0), (0, 2)]),
            _clock(stage["clock"]),
            Clock.of(np.array([stage["canary_last"]]).clip(0)),
            -np.inf,
            stage["inferred"],
            _array(stage["since_canary"]),
            ((0.0, 0),) * len(ARMS),
            (0,) * len(ARMS),
        )
        for share, stage in cohort["stages"].items()
    }
    watched = (key for key, metric in contract.metrics.items() if is_watched(metric))
    return snapshot.Snapshot(
        snapshot.Parameters(),
        np.array(cohort["users"][:2], np.float64),
        cohort["users"][3],
        cohort["users"][2],
        _array(old["least_users"]),
        stages,
        {key: _metric(old, contract, key) for key in contract.metrics},
        TimelineTable(empty, contract, Hosts(empty, contract)).snapshot(),
        ControlLevels(np.zeros(0, np.intp), {key: np.zeros((0, 3)) for key in watched}),
        {},
        snapshot.LogCounts(
            intake["rejected"],
            {},
            facts["history_events"],
            facts["cost"],
            facts["costed"],
            facts["fields"],
            intake["opened_at"],
            _clock(intake["rolled_back"]),
        ),
    )


def _metric(old: _Values, contract: Contract, key: str) -> MetricStats:
    cohort, values, failures = old["cohort"], old["values"][key], old["failures"].get(key)
    totals, arms = cohort["totals"][key], []
    for parts, shift in zip(totals["sums"], totals["pivots"], strict=True):
        sums = {}
        for scope, part, terms in parts:
            if part in (VIEWS, CUBES) and scope == WHOLE:
                sums[scope, part] = np.insert(_array(terms)[:FOR_HARM], FOR_HARM, 0.0, axis=0)
            elif part == MISSING:
                sums[scope, part] = _array(terms)
        arms.append(ArmSums(sums, shift))
    histogram = None
    if quantiles := cohort["quantiles"].get(key):
        lowest, highest, probes = (
            _array(quantiles[each]) for each in ("lowest", "highest", "probes")
        )
        by_bin, tails, groups = {}, {}, {}
        for share, stage in quantiles["stages"].items():
            by_bin[share], groups[share] = (_layers(stage[e]) for e in ("by_bin", "group_totals"))
            tails[share] = np.zeros((LAYERS, len(probes), len(ARMS), GROUPS))
            for layer, lumps in stage["lumps"].items():
                if layer < EXCLUDED:
                    tails[share][layer::EXCLUDED] = _array(lumps)[::-1].cumsum(axis=0)[::-1]
        codes = Bins(Table(), contract.metrics[key]).codes(lowest)
        histogram = Histogram(codes, lowest, highest, by_bin, probes, tails, groups)
    return MetricStats(
        tuple(arms),
        ValueCounts(*totals["kinds"]),
        totals["any_missing"],
        HistoryTotals(**totals["history"]),
        tuple(Gaps(*gaps) for gaps in values["gaps"]),
        values["scored"],
        failures and msgspec.convert(failures, FailureSample),
        histogram,
        {share: _array(each) for share, each in cohort["firsts"].get(key, {}).items()},
    )


def _clock(values: _Values) -> Clock:
    return Clock() + Clock(tuple(values["earliest"]), tuple(values["latest"]))


def _array(parts: list[Any]) -> Any:
    kind, shape, data = parts
    return np.frombuffer(data, kind).reshape(shape)


def _layers(parts: list[Any]) -> Floats:
    """All events, and the same again as those that are excluded."""
    return np.concatenate([_array(parts)[:EXCLUDED]] * 2)
