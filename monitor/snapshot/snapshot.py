"""The snapshot of one run, and the global parameters that follow from it."""

import math
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from monitor.arrays import CANARY, CONTROL, Floats, Keys
from monitor.contract import Contract
from monitor.errors import InputError
from monitor.snapshot import outages
from monitor.snapshot.adding import added
from monitor.snapshot.clock import Clock
from monitor.snapshot.exclusions import Births, Exclusions, earliest
from monitor.snapshot.metrics import FailureSample, MetricStats
from monitor.snapshot.outages import ControlLevels
from monitor.snapshot.shard import ShardTimes
from monitor.snapshot.stages import StageCounts
from monitor.snapshot.timeline import Timeline
from monitor.snapshot.windows import Windows

EXCHANGE_VERSION = 2
MAX_FIELDS = 50
MAX_USERS = 50_000_000

ByShare = dict[str, dict[float, float]]  # By metric, and then by share.


class MetricParameters(Struct, frozen=True):
    history_level: float | None = None
    any_missing: bool = False
    probes: tuple[int, ...] = ()  # Codes of the bins near which a quantile's tail may begin.


class Parameters(Struct, frozen=True):
    """What depends on all users, and yet is needed to summarise any of them."""

    told: tuple[tuple[float, float], ...] = ()  # Each change of share: its time, and the share.
    promoted_at: float | None = None  # A share.
    opened_at: float = math.inf
    exclusions: Exclusions = Exclusions()
    metrics: dict[str, MetricParameters] = {}
    followed: int = CANARY  # Of several canaries, the one whose users show the share.
    absent_until: float | None = None  # If the canary came late.
    closing: ByShare = {}  # The windows that were opened by these times are closed.


class Sightings(NamedTuple):
    """The canary's first events. Counting ends when they `are_enough`."""

    events: int
    announced: bool  # Whether a start, a schedule or an event's share says that there is a canary.

    @property
    def are_enough(self) -> bool:
        """Where nothing says that there is a release, a few stray requests are none."""
        return self.events >= (1 if self.announced else 5)


class LogCounts(Struct, frozen=True):
    """What became of the events that were offered."""

    rejected: dict[str, int]
    incomplete: dict[str, int]  # Events that count although they lack something, by what.
    history_events: int
    cost: float
    costed_events: int
    fields: tuple[str, ...]
    opened_at: float
    rolled_back: Clock  # Of the events at share 0 after the start.
    sightings: Sightings | None = None  # None: the run does not wait for its canary.
    dated_ahead: int = 0  # Events whose clocks were ahead of the majority's.
    in_other_arms: int = 0  # In a pair: the events of the other canaries.
    arms_apart: float = 0.0  # The seconds by which one arm's events were dated before the others'.
    jumps: tuple[tuple[float, float], ...] = ()  # Of the log's time: from, and to.
    # Under a hashing scheme, until a canary appears: when the log last had a user of the canary's.
    assigned_at: float = -math.inf

    def __add__(self, other: "LogCounts") -> "LogCounts":
        ours, theirs = self.sightings, other.sightings
        return LogCounts(
            added(self.rejected, other.rejected),
            added(self.incomplete, other.incomplete),
            self.history_events + other.history_events,
            self.cost + other.cost,
            self.costed_events + other.costed_events,
            tuple(sorted({*self.fields, *other.fields})[:MAX_FIELDS]),
            min(self.opened_at, other.opened_at),
            self.rolled_back + other.rolled_back,
            ours
            and theirs
            and Sightings(ours.events + theirs.events, ours.announced or theirs.announced),
            self.dated_ahead + other.dated_ahead,
            arms_apart=max(self.arms_apart, other.arms_apart),
            jumps=self.jumps + other.jumps,
            assigned_at=max(self.assigned_at, other.assigned_at),
        )


class SourceCounts(Struct, frozen=True):
    """One source of outcomes."""

    events: int
    matched: int
    end: float
    away: bool  # It cannot be read, or has not been caught up with since.
    silence: float  # For how long exposures have gone on without it, if that is too long; else 0.


class CanaryCounts(Struct, frozen=True):
    """What one of several canaries has to itself, beside its place on the axis of arms."""

    clocks: dict[float, Clock]  # By share.
    failures: dict[str, FailureSample]  # By metric.
    cost: float
    costed_events: int
    moved_users: int  # Those who have been in the control too.
    waited: dict[str, dict[float, float]] = {}

    def __add__(self, other: "CanaryCounts") -> "CanaryCounts":
        return CanaryCounts(
            added(self.clocks, other.clocks),
            added(self.failures, other.failures),
            self.cost + other.cost,
            self.costed_events + other.costed_events,
            self.moved_users + other.moved_users,
        )


class Snapshot(Struct, frozen=True, eq=False):
    """Arms are an axis throughout, with the control at 0.

    Snapshots of different users add if they were made under the same `parameters`. A sum has no
    `sources` or `waited`: the decider works those out from each shard's `times`.
    """

    parameters: Parameters
    users: Floats  # By arm. Under `per_request` the units are requests.
    distinct_users: int
    crossed_users: int
    least_users: Keys  # A sample of hashes, by which a user who is in two shards shows.
    stages: dict[float, StageCounts]  # By share.
    metrics: dict[str, MetricStats]
    timeline: Timeline
    control_levels: ControlLevels
    births: Births
    log: LogCounts
    sources: dict[str, SourceCounts] = {}
    # By metric with a `delay`, and share: for how long its outcomes have come since `min_users`.
    waited: dict[str, dict[float, float]] = {}
    canaries: tuple[CanaryCounts, ...] = ()  # With `events.canaries`. Then decide on `pairs.pair`.
    times: ShardTimes = ShardTimes()

    def __add__(self, other: "Snapshot") -> "Snapshot":
        return Snapshot(
            self.parameters,
            self.users + other.users,
            self.distinct_users + other.distinct_users,
            self.crossed_users + other.crossed_users,
            np.concatenate([self.least_users, other.least_users]),
            added(self.stages, other.stages),
            added(self.metrics, other.metrics),
            self.timeline + other.timeline,
            self.control_levels + other.control_levels,
            earliest(self.births, other.births),
            self.log + other.log,
            canaries=tuple(map(operator.add, self.canaries, other.canaries)),
        )

    @property
    def end(self) -> float:
        return max((stage.end for stage in self.stages.values()), default=-math.inf)

    def windows(self, contract: Contract) -> Windows:
        return Windows(contract, self.timeline, self.stages.values(), self.parameters.exclusions)

    def implied_parameters(self, contract: Contract) -> tuple[Parameters, bool]:
        """The parameters that this whole implies, and whether it was made under as good."""
        used = self.parameters
        grounds = self.births, self.stages.values(), self.control_levels, lambda: self.timeline
        exclusions = revise(contract, used.exclusions, *grounds)
        metrics, fits = {}, exclusions == used.exclusions
        for key, stats in self.metrics.items():
            given, level = used.metrics.get(key, MetricParameters()), stats.history.level
            if _alike(level, given.history_level):  # Rounding must not make shards start over.
                level = given.history_level
            probes: list[int] = []
            if stats.histogram and (quantile := contract.metrics[key].quantile):
                probes = stats.histogram.cuts(quantile, near=True)
                fits &= {*stats.histogram.cuts(quantile)} <= {*given.probes}
            metrics[key] = MetricParameters(level, stats.any_missing, tuple(probes))
            fits &= (level, stats.any_missing) == (given.history_level, given.any_missing)
        implied = msgspec.structs.replace(
            used, opened_at=self.log.opened_at, exclusions=exclusions, metrics=metrics
        )
        return implied, fits


def revise(
    contract: Contract,
    before: Exclusions,
    births: Births,
    stages: Collection[StageCounts],
    levels: ControlLevels,
    timeline: Callable[[], Timeline],
) -> Exclusions:
    """The grounds for exclusion that these counts give. Only hosts need the `timeline`."""
    found = {
        key: levels.outages(key, metric.margin)
        for key, metric in contract.metrics.items()
        if metric.margin and outages.is_watched(metric)
    }
    clients = {stage.share: stage.dominant_users for stage in stages if stage.dominant_users}
    revised = Exclusions(births, before.sick_hosts, clients, found)
    hosts = sum(math.isfinite(born[CONTROL]) for born in births.values())
    room = math.ceil(hosts / 10) - len(before.sick_hosts)  # More than a tenth are no outliers.
    if hosts < 3 or room <= 0:
        return revised
    rows, grounds = timeline(), revised
    if contract.canaries > 1:  # Only the control is read, so any pair will do.
        rows = rows.of_arms(CONTROL, CANARY)
        grounds = Exclusions({host: born[:2] for host, born in births.items()}, before.sick_hosts)
    sick = Windows(contract, rows, stages, grounds).sick_hosts()[:room]
    return msgspec.structs.replace(revised, sick_hosts=(*before.sick_hosts, *sick))


def encode(message: Parameters | Snapshot) -> bytes:
    if isinstance(message, Snapshot):  # What follows from the timeline's rows need not be sent.
        rows = msgspec.structs.replace(message.timeline, totals=None, wholes=None)
        message = msgspec.structs.replace(message, timeline=rows)
    return bytes([EXCHANGE_VERSION]) + msgspec.msgpack.encode(message, enc_hook=_from_array)


def decode_parameters(message: bytes) -> Parameters:
    return msgspec.msgpack.decode(_body(message), type=Parameters) if message else Parameters()


def decode_snapshot(message: bytes) -> Snapshot:
    return msgspec.msgpack.decode(_body(message), type=Snapshot, dec_hook=_to_array)


def _body(message: bytes) -> memoryview:
    if message[0] != EXCHANGE_VERSION:
        raise InputError("the workers and the decider are of different versions: upgrade them all")
    return memoryview(message)[1:]


def _from_array(array: NDArray[Any]) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _to_array(_: type, parts: tuple[str, list[int], bytes]) -> NDArray[Any]:
    kind, shape, data = parts
    return np.frombuffer(data, kind).reshape(shape)


def _alike(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and math.isclose(one, other, rel_tol=1e-12)
