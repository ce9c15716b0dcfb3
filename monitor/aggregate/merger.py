"""Adds the snapshots of shards, and works out the parameters that they must agree on."""

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
from msgspec import Struct, structs

from monitor.aggregate.aggregator import Aggregator
from monitor.aggregate.arrival import LateCanary
from monitor.aggregate.clocks import outvote
from monitor.aggregate.storage.table import StateStore
from monitor.arrays import CANARY
from monitor.errors import Unkeyed
from monitor.events.batch import Rejection
from monitor.snapshot.adding import added
from monitor.snapshot.metrics import FailureSample
from monitor.snapshot.shard import Absence
from monitor.snapshot.snapshot import (
    ByShare,
    LogCounts,
    Parameters,
    Sightings,
    Snapshot,
    decode_snapshot,
)

CHUNK = 1 << 10  # Bytes in a row of the stored snapshots.


class _State(Struct):
    ends: list[int] = []
    # As in an `Absence`.
    absent_until: float | None = None
    sightings: int = 0
    rejected: dict[str, int] = {}


class Merger:
    """The last snapshots that fitted are stored, so that a restored decider can look at once."""

    def __init__(self, store: StateStore, own: Aggregator) -> None:
        self._own, self._state = own, store.state("merged", _State)
        self._kept = store.table("merged", byte=np.dtype((np.uint8, (CHUNK,))))
        self._parameters = Parameters()
        self._merged: Snapshot | None = None
        if self._state.ends:
            kept = self._kept["byte"].reshape(-1)
            stored = [kept[a:b].tobytes() for a, b in pairwise([0, *self._state.ends])]
            self._merged, _ = self._add([*map(decode_snapshot, stored)])

    @property
    def parameters(self) -> Parameters:
        shares = self._own.intake.shares
        return structs.replace(
            self._parameters,
            told=shares.told,
            promoted_at=shares.promoted_at,
            followed=shares.followed,
            absent_until=self._state.absent_until,
        )

    @property
    def absence(self) -> Absence:
        return Absence(self._state.absent_until, self._state.sightings, self._state.rejected)

    @property
    def merged(self) -> Snapshot | None:
        """With the failing events that only some shards have told of since."""
        if self._merged is None:
            return None
        metrics, canaries = dict(self._merged.metrics), list(self._merged.canaries)
        for (key, arm), own in self._own.failures.items():
            if (failures := _failures(self._merged, key, arm)) and own.count > failures.count:
                failures = structs.replace(failures, count=own.count)
                if canaries:
                    found = canaries[arm - CANARY].failures | {key: failures}
                    canaries[arm - CANARY] = structs.replace(canaries[arm - CANARY], failures=found)
                else:
                    metrics[key] = structs.replace(metrics[key], failures=failures)
        return structs.replace(self._merged, metrics=metrics, canaries=tuple(canaries))

    def merge(self, summaries: Sequence[bytes]) -> bool:
        whole, fits = self._add(shards := [*map(decode_snapshot, summaries)])
        if whole and fits:
            self._check_arrival(whole, shards)
            self._merged = whole
            joined = np.frombuffer(b"".join(summaries), np.uint8)
            self._state.ends = np.cumsum([len(summary) for summary in summaries]).tolist()
            self._kept.clear()
            self._kept.append(-(-len(joined) // CHUNK))
            self._kept["byte"].reshape(-1)[: len(joined)] = joined
        return fits

    def forewarn(self, summaries: Sequence[bytes], canaries: Collection[int]) -> bool:
        shards, passed = [decode_snapshot(summary) for summary in summaries], False
        for (key, arm), failures in self._own.failures.items():
            most = self._own.contract.metrics[key].max_events
            if most is not None and arm in canaries:
                found = filter(None, (_failures(shard, key, arm) for shard in shards))
                failures.at_least(sum(each.count for each in found))
                passed |= failures.count > most
        return passed

    def _check_arrival(self, whole: Snapshot, shards: Sequence[Snapshot]) -> None:
        last, state = self._merged, self._state
        waiting = not last or (last.log.sightings and not last.log.sightings.are_enough)
        if not (waiting and whole.log.sightings):
            return
        if absence := self._own.arrival.last_absence(whole, shards, state.sightings):
            state.absent_until, state.sightings = absence
            if last:
                alone = sum(
                    stage.census(arm).events
                    for stage in last.stages.values()
                    for arm in self._own.contract.arms
                )
                outside = {Rejection.OUTSIDE_ROLLOUT.label: int(alone)}
                state.rejected = added(last.log.rejected, outside if alone else {})
            self._parameters, self._merged, state.ends = Parameters(), None, []
            raise LateCanary

    def _with_forgotten(self, log: LogCounts) -> LogCounts:
        rejected, seen = added(log.rejected, self._state.rejected), log.sightings
        seen = seen and Sightings(seen.events + self._state.sightings, seen.announced)
        return structs.replace(log, rejected=dict(sorted(rejected.items())), sightings=seen)

    def _add(self, shards: Sequence[Snapshot]) -> tuple[Snapshot | None, bool]:
        contract = self._own.contract
        users = np.concatenate([shard.least_users for shard in shards])
        if len(np.unique(users)) < len(users):
            raise Unkeyed("some users have events in several shards, and would count twice")
        if any(shard.parameters != shards[0].parameters for shard in shards):
            return None, False
        whole, closing = reduce(add, outvote(shards)), ByShare()
        timeline = whole.timeline.limited(contract.slices.max_values)
        whole = structs.replace(whole, timeline=timeline, log=self._with_forgotten(whole.log))
        if self._own.join:
            whole, closing = self._own.join.complete(whole, [shard.times for shard in shards])
        implied, fits = whole.implied_parameters(contract)
        self._parameters = structs.replace(implied, closing=closing)
        return whole, fits and closing == whole.parameters.closing


def _failures(snapshot: Snapshot, key: str, arm: int) -> FailureSample | None:
    if snapshot.canaries:
        return snapshot.canaries[arm - CANARY].failures[key]
    return snapshot.metrics[key].failures
