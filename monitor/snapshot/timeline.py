"""Sums over time: the source of every test of recent harm, and of harm in one place.

A row holds the events of one time bucket, segment, age of host and arm. Buckets are ten seconds
wide at first, and merge in pairs as they grow older, so a week takes about 25 of them.

Each sum is kept twice over: dealt into groups by user, and dealt into groups by time. The spread
between groups gives the variance of any total, and shows one user or one burst that makes it up.
"""

import math
from collections import Counter
from collections.abc import Callable
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, structs

from monitor.arrays import Floats, Rows
from monitor.contract import Contract, Metric
from monitor.stats.groups import BY_USER, USER_GROUPS

TICK = 10.0  # Seconds.
UNTIMED = -(1 << 35)  # The tick of events without a time. They count as the oldest.

# How long the host that served an event had been up, in warm-ups: under a half, one, three, more.
COLD, WARMING, YOUNG, MATURE = range(4)
AGE_LIMITS = np.array([0.5, 1.0, 3.0])

ABSENT, OTHER = "(absent)", "(other)"
RAW, WEIGHTED, USERS = range(3)  # A row's `counts`. The control is WEIGHTED by `arm_weight`.
VOLUME = 0  # The column of the events that count toward the split.

PAGE, _BIN_WIDTH, _SMALLEST = 32, 0.03, 1e-12  # Histograms come in pages of log-spaced bins.


class Segment(NamedTuple):
    """A part of the traffic. `promoted` is what the canary served at share 1."""

    kind: Literal["all", "promoted", "route", "slice", "host"]
    field: str = ""
    value: str = ""


FIXED_SEGMENTS = (Segment("all"), Segment("promoted"))
ALL, PROMOTED = range(2)


class Channel(NamedTuple):
    """The two columns whose ratio is a mean."""

    sum: int
    base: int


class Channels(Struct, frozen=True):
    """What the timeline keeps of one metric."""

    cap: float  # After so many events in five minutes, a user's next ones weigh ever less.
    value: Channel  # For a quantile, of the logs of the values.
    rank: Channel | None  # Among the control's recent values in the same route.
    anonymous: Channel | None  # Failing events that have no user, over all events.
    present: Channel | None  # Events with a value, over those that should have one.


class Layout(NamedTuple):
    columns: int
    channels: dict[str, Channels]

    @staticmethod
    def of(contract: Contract) -> "Layout":
        """Stored state relies on this order."""
        sticky, used, channels = contract.assignment.scheme != "per_request", VOLUME + 1, {}
        for key, metric in sorted(contract.metrics.items()):
            if metric.joined:
                continue
            guarded = metric.role == "guardrail" and metric.margin and not metric.per_user
            base, value, rank, anonymous, present = used, Channel(used + 1, used), None, None, None
            used += 2
            if metric.kind == "quantile" or (
                guarded and metric.kind == "mean" and not contract.prometheus
            ):
                rank, used = Channel(used, base), used + 1
            if guarded and sticky and metric.kind == "rate" and metric.better == "lower":
                anonymous, used = Channel(used, base), used + 1
            if metric.decides and metric.missing == "skip" and not metric.per_user:
                apart = metric.kind == "ratio"  # Its base is no count of events.
                present, used = Channel(used + 1 if apart else base, used), used + 1 + apart
            channels[key] = Channels(_cap(metric), value, rank, anonymous, present)
        return Layout(used, channels)

    @property
    def described(self) -> list[int]:
        """The columns from which slices are described."""
        return [VOLUME, *(column for each in self.channels.values() for column in each.value)]


def _cap(metric: Metric) -> float:
    if metric.per_user or metric.limit is not None:  # A limit is per request.
        return math.inf
    # A user's values agree less in a tail than in the mean, and more than in a rare failure.
    return metric.cap or (4.0 if metric.kind == "quantile" else metric.weight_cap)


class Wholes(Struct, frozen=True, eq=False):
    """The timeline's rows summed over the whole rollout. Each array is by segment and arm first."""

    counts: Floats
    sums: dict[int, Floats]  # By column. Only the groups by user are kept.
    pages: dict[str, dict[int, Floats]]

    def mapped(self, change: Callable[[Floats], Floats]) -> "Wholes":
        sums = {column: change(each) for column, each in self.sums.items()}
        return Wholes(change(self.counts), sums, _mapped(self.pages, change))


class Timeline(Struct, frozen=True, eq=False):
    """Rows may repeat a key: every use of them is a sum."""

    segments: tuple[Segment, ...]
    tick: Rows  # By row. The first of its bucket.
    segment: Rows
    age: Rows
    arm: Rows
    counts: Floats  # By row: RAW, WEIGHTED and USERS.
    sums: Floats  # By row, column and group.
    pages: dict[str, dict[int, Floats]]  # By quantile metric and page; then by row and bin.
    # These two follow from the rows. Whoever has kept them current saves a look the work.
    totals: Floats | None = None
    wholes: Wholes | None = None

    def __add__(self, other: "Timeline") -> "Timeline":
        segments = tuple(dict.fromkeys(self.segments + other.segments))
        both = self._relabelled(segments, {}), other._relabelled(segments, {})
        pages = {
            key: {
                page: np.concatenate(
                    [part.pages[key].get(page, np.zeros((len(part.tick), PAGE))) for part in both]
                )
                for page in {*self.pages[key], *other.pages[key]}
            }
            for key in self.pages
        }
        by_row = zip(*((t.tick, t.segment, t.age, t.arm) for t in both), strict=True)
        tick, segment, age, arm = map(np.concatenate, by_row)
        counts = np.concatenate([self.counts, other.counts])
        sums = np.concatenate([self.sums, other.sums])
        return Timeline(segments, tick, segment, age, arm, counts, sums, pages)

    def limited(self, max_values: int) -> "Timeline":
        """Where shards together have met too many values of a field, the commonest keep a slice."""
        sizes = np.bincount(self.segment, self.counts[:, RAW], len(self.segments)).tolist()
        kept: Counter[str] = Counter()
        moved = {}
        for _, segment in sorted(zip((-size for size in sizes), self.segments, strict=True)):
            if segment.kind == "slice" and segment.value != OTHER:
                kept[segment.field] += 1
                if kept[segment.field] > max_values:
                    moved[segment] = segment._replace(value=OTHER)
        return self._relabelled(tuple(dict.fromkeys(moved.get(s, s) for s in self.segments)), moved)

    def of_arms(self, control: int, canary: int) -> "Timeline":
        """These two of several arms, without the hosts that served neither."""
        at = np.flatnonzero((self.arm == control) | (self.arm == canary))
        kept = np.array([segment.kind != "host" for segment in self.segments])
        kept[self.segment.take(at)] = True
        return Timeline(
            tuple(compress(self.segments, kept)),
            self.tick.take(at),
            (kept.cumsum() - 1).take(self.segment.take(at)),
            self.age.take(at),
            (self.arm.take(at) == canary).astype(np.intp),
            self.counts[at],
            self.sums[at],
            _mapped(self.pages, lambda page: page[at]),
            None if self.totals is None else self.totals[at],
            self.wholes and self.wholes.mapped(lambda each: each[kept][:, [control, canary]]),
        )

    def summed(self, layout: Layout, arms: int) -> Wholes:
        shape, cells = (len(self.segments), arms), self.segment * arms + self.arm

        def summed(by_row: Floats) -> Floats:
            width = by_row.shape[1]
            places = (width * cells[:, None] + np.arange(width)).ravel()
            found = np.bincount(places, by_row.ravel(), math.prod(shape) * width)
            return found.astype(np.float64, copy=False).reshape(*shape, width)

        sums = {column: summed(self.sums[:, column, BY_USER]) for column in layout.described}
        return Wholes(summed(self.counts), sums, _mapped(self.pages, summed))

    def _relabelled(
        self, segments: tuple[Segment, ...], moved: dict[Segment, Segment]
    ) -> "Timeline":
        places = {segment: at for at, segment in enumerate(segments)}
        numbers = np.array([places[moved.get(segment, segment)] for segment in self.segments])
        segment = numbers.take(self.segment)
        return structs.replace(self, segments=segments, segment=segment, wholes=None)


def _mapped(
    pages: dict[str, dict[int, Floats]], change: Callable[[Floats], Floats]
) -> dict[str, dict[int, Floats]]:
    return {key: {n: change(page) for n, page in each.items()} for key, each in pages.items()}


def row_totals(sums: Floats) -> Floats:
    """From `Timeline.sums`: by row and column."""
    totals: Floats = sums[:, :, BY_USER] @ np.ones(USER_GROUPS)
    return totals


def histograms(pages: dict[int, Floats], at: Rows) -> tuple[Floats, Floats]:
    """A quantile's bins, as their lowest and highest edges; and these rows' weights by bin."""
    numbers = sorted(pages) or [0]
    codes = (PAGE * np.array(numbers)[:, None] + np.arange(PAGE)).ravel()
    outer = np.sign(codes) * _SMALLEST * np.exp(np.abs(codes) * _BIN_WIDTH)
    edges = np.sort([outer, outer * math.exp(-_BIN_WIDTH)], axis=0)
    parts = [pages[number].reshape(-1, PAGE).take(at, axis=0) for number in sorted(pages)]
    return edges, np.concatenate(parts or [np.zeros((len(at), PAGE))], axis=1)


def bin_codes(values: Floats) -> Rows:
    steps = np.ceil(np.log((np.abs(values) / _SMALLEST).clip(1.0, np.inf)) / _BIN_WIDTH)
    codes: Rows = np.copysign(steps, values).astype(np.intp)
    return codes


def bucket_starts(ticks: Rows, now: float) -> Rows:
    """The first tick of each tick's bucket at time `now`. Buckets only ever merge.

    >>> bucket_starts(np.arange(89, 101), now=1000.0).tolist()
    [88, 88, 88, 92, 92, 92, 92, 96, 96, 98, 99, 100]
    """
    if not math.isfinite(now):
        return ticks
    latest = int(now // TICK)
    level = np.frexp(np.maximum(latest - ticks, 1))[1].astype(np.intp) - 1
    level = np.maximum(level - ((latest >> level) - (ticks >> level) < 2), 0)
    return np.where(ticks == UNTIMED, UNTIMED, ticks >> level << level)
