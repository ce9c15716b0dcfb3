"""The timeline at one moment, read as windows that begin at a bucket and end now."""

import math
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from monitor.arrays import ARMS, CANARY, CONTROL, Floats, Mask, Rows
from monitor.contract import Contract
from monitor.snapshot.exclusions import Exclusions
from monitor.snapshot.outages import PERIOD
from monitor.snapshot.stages import StageCounts
from monitor.snapshot.timeline import (
    AGE_LIMITS,
    ALL,
    COLD,
    MATURE,
    RAW,
    TICK,
    WEIGHTED,
    YOUNG,
    Channel,
    Layout,
    Timeline,
    Wholes,
    bucket_starts,
    histograms,
    row_totals,
)
from monitor.stats import groups
from monitor.stats.families import Family
from monitor.stats.groups import BY_TIME, Sample
from monitor.stats.hosts import HostSpread, between_hosts
from monitor.stats.quantile import Distribution

Ages = tuple[int, int]  # The youngest and the oldest that count.
ANY_AGE, WARM = (COLD, MATURE), (YOUNG, MATURE)

POD_MARGINS = 4  # One host is told from the others only when it is worse by so many margins.
_SICK_Z = 5.0  # It is asked at every look, of every host and window.


class Selection(NamedTuple):
    """Some of the timeline's rows, for each of several comparisons."""

    at: Rows
    weights: Floats  # By comparison, and by place in `at`.

    def only(self, comparisons: Rows | list[int]) -> "Selection":
        return Selection(self.at, self.weights[comparisons])

    def less(self, other: "Selection") -> "Selection":
        at = np.concatenate([self.at, other.at])
        return Selection(at, np.concatenate([self.weights, -other.weights], axis=1))

    def beside(self, other: "Selection") -> "Selection":
        """These comparisons, and then the other's."""
        (count, width), at = self.weights.shape, np.concatenate([self.at, other.at])
        weights = np.zeros((count + len(other.weights), len(at)))
        weights[:count, :width], weights[count:, width:] = self.weights, other.weights
        return Selection(at, weights)

    def sum(self, by_row: Floats) -> Floats:
        return self.weights @ by_row.take(self.at, axis=0)


class Windows:
    """Window 0 is the whole rollout, and each later one is shorter.

    The sick hosts of the control are left out of the segment of all traffic.
    """

    def __init__(
        self,
        contract: Contract,
        timeline: Timeline,
        stages: Collection[StageCounts],
        exclusions: Exclusions,
    ) -> None:
        self.contract, self.timeline, self._exclusions = contract, timeline, exclusions
        self.now = now = max((stage.end for stage in stages), default=-math.inf)
        self._raises = sorted(stage.clock.start for stage in stages) or [math.inf]
        sick = exclusions.sick_hosts
        self._layout = Layout.of(contract)
        self.channels = self._layout.channels
        # A contract whose stages may last only seconds has said that seconds matter.
        self.bursts = contract.rollout.min_duration >= groups.BURST_SECONDS
        ticks = _distinct(timeline.tick)
        merged = bucket_starts(ticks, now)
        if math.isfinite(now):  # Outlier times in the future count as the latest.
            merged = np.minimum(merged, int(now // TICK))
        starts = _distinct(merged)
        self.bucket = starts.searchsorted(merged).take(ticks.searchsorted(timeline.tick))
        self.starts: Floats = np.array(starts * TICK, np.float64)
        self.row_totals = row_totals(timeline.sums) if timeline.totals is None else timeline.totals
        self._segments: dict[tuple[str, ...], Rows] = {}
        hosts = self.segments("host").tolist() if sick else []
        self._sick = np.array([at for at in hosts if timeline.segments[at].value in sick], np.intp)
        self._sick_rows = (timeline.arm == CONTROL) & self._among(self._sick)
        self._totals: dict[Ages, Floats] = {}
        self._spreads: dict[tuple[Channel, int, bool], HostSpread] = {}
        self._overall: dict[Ages, Floats] = {}

    def __len__(self) -> int:
        return len(self.starts)

    def segments(self, *kinds: str) -> Rows:
        if kinds not in self._segments:
            found = [at for at, each in enumerate(self.timeline.segments) if each.kind in kinds]
            self._segments[kinds] = np.array(found, np.intp)
        return self._segments[kinds]

    def totals(self, ages: Ages) -> Floats:
        """By segment, arm, window and column, with the control scaled to the canary's size."""
        if ages not in self._totals:
            timeline = self.timeline
            count = len(timeline.segments)  # Rows of other ages go to a spare segment.
            counted = (timeline.age >= ages[0]) & (timeline.age <= ages[1])
            parts = np.where(counted, timeline.segment, count)
            totals = self._since(slice(None), parts, count + 1)[:count]
            if len(self._sick):
                totals[ALL] = self.overall(ages)
            self._totals[ages] = totals
        return self._totals[ages]

    def overall(self, ages: Ages) -> Floats:
        """As `totals`, for the segment of all traffic alone."""
        if ages not in self._overall:
            self._overall[ages] = np.add.reduce(self._by_age[ages[0] : ages[1] + 1])
        return self._overall[ages]

    def totals_for(self, segments: Rows, ages: Ages) -> Floats:
        """As `totals`, where only these segments will be read. The first is that of all traffic."""
        return self.totals(ages) if len(segments) > 1 else self.overall(ages)[None]

    def rows(self, segments: Rows, arm: int, windows: Rows, ages: Ages) -> Selection:
        """For each comparison, the rows of its segment that lie in its window."""
        timeline = self.timeline
        earliest = np.full(len(timeline.segments), len(self))
        np.minimum.at(earliest, segments, windows)
        wanted = (self.bucket >= earliest.take(timeline.segment)) | self._sick_rows
        at = (wanted & (timeline.arm == arm)).nonzero()[0]
        if ages != ANY_AGE:
            age = timeline.age.take(at)
            at = at[(age >= ages[0]) & (age <= ages[1])]
        within = self.bucket.take(at) >= windows[:, None]
        weights = np.array(within & (timeline.segment.take(at) == segments[:, None]), np.float64)
        if len(self._sick):
            weights -= within & self._sick_rows.take(at) & (segments == ALL)[:, None]
        return Selection(at, weights)

    def whole(self, arm: int, ages: Ages) -> Selection:
        """One selection, of all traffic in the whole rollout."""
        return self.rows(np.array([ALL]), arm, np.zeros(1, np.intp), ages)

    def by_bucket(self, rows: Selection) -> Selection:
        """One selection, taken apart into one for each bucket."""
        within = self.bucket.take(rows.at) == np.arange(len(self))[:, None]
        return Selection(rows.at, rows.weights * within)

    def before(self, rows: Selection, bucket: int) -> Selection:
        return Selection(rows.at, rows.weights * (self.bucket.take(rows.at) < bucket))

    def scale(self, rows: Selection) -> Floats:
        """The mean factor by which the events of each selection are weighted."""
        return mean_scale(rows.sum(self.timeline.counts))

    def sample(self, rows: Selection, channel: Channel) -> Sample:
        """Scaled back, so that an event weighs at most about 1."""
        scale, sums = self.scale(rows)[:, None], self.timeline.sums
        return Sample(*(rows.weights @ sums[rows.at, column] / scale for column in channel))

    def levels(self, key: str, rows: Selection) -> Floats:
        """The metric's own value in each selection. NaN where there is none."""
        if (quantile := self.contract.metrics[key].quantile) is None:
            return means(rows.sum(self.row_totals), self.channels[key].value)
        found = self.distributions(key, rows)
        return np.array([each.value(quantile) if each else np.nan for each in found])

    def distributions(self, key: str, rows: Selection) -> list[Distribution | None]:
        edges, weights = histograms(self.timeline.pages[key], rows.at)
        return Distribution.of_each(edges[0], edges[1], rows.weights @ weights)

    @cached_property
    def wholes(self) -> Wholes:
        """Those of hosts are not to be read."""
        return self.timeline.wholes or self.timeline.summed(self._layout, len(ARMS))

    def without_only_burst(self, channel: Channel, since: float) -> tuple[float, float] | None:
        """The canary's rate since that time, with and without its burst.

        None unless the whole rollout has had exactly one, and it is over.
        """
        if not (self.bursts and math.isfinite(self.now) and len(self) > 2):
            return None
        at, by_bucket = self._canary_buckets
        sums, weights = (by_bucket @ self.timeline.sums[at, column, BY_TIME] for column in channel)
        if (burst := groups.only_burst(sums, weights)) is None:
            return None
        first = max(int(self.starts.searchsorted(since, "right")) - 1, 0)
        if np.nonzero(burst)[0].max() >= self.starts.searchsorted(self.now - 30, "right") - 1:
            return None
        sums, weights, calm = sums[first:], weights[first:], ~burst[first:]
        if not (sums.sum() > 0 and weights[calm].sum() > 0):
            return None
        return float(sums.sum() / weights.sum()), float(sums[calm].sum() / weights[calm].sum())

    def host_spread(self, channel: Channel, arm: int, *, relative: bool) -> HostSpread:
        """Each host is held against the others of its arm in the same buckets."""
        if self.contract.events.host is None or not len(self):
            return HostSpread()
        if (key := (channel, arm, relative)) not in self._spreads:
            self._spreads[key] = self._host_spread(*key)
        return self._spreads[key]

    def host_windows(self, hosts: Rows, arm: int, ages: Ages = ANY_AGE) -> Mask:
        """By host and window: whether the host has served all through it, within this stage.

        Otherwise the host and the rest would be compared over different times. So they would
        while the host is too young for `ages`, or while the hosts that a raise brought are, since
        the control is thinned to match them. Only the first hosts come of age with the control.
        """
        born = self._births[hosts, arm]
        if not math.isfinite(self.now):
            return np.ones((len(hosts), len(self)), np.bool_)
        lately = max(int(self.starts.searchsorted(self.now - 60, "right")) - 1, 0)
        alive = self.totals(ANY_AGE)[hosts, arm, lately].any(axis=1)
        began = np.maximum(born, self._raises[-1])
        if ages[0]:
            waiting = AGE_LIMITS[ages[0] - 1] * self.contract.rollout.warmup_seconds
            began = began + waiting * (began > self._births[:, arm].min() + TICK)
        found: Mask = alive[:, None] & (self.starts >= began[:, None] - TICK)
        return found

    def sick_hosts(self) -> list[str]:
        """The control's hosts that are proven far worse than its others, the worst first."""
        hosts = self.segments("host")
        hosts = np.setdiff1d(hosts, self._sick) if len(self._sick) else hosts
        if len(hosts) < 3:
            return []
        totals, found = self.totals(ANY_AGE)[:, CONTROL], []
        own, rest = totals[hosts], totals[ALL] - totals[hosts]
        throughout = self.host_windows(hosts, CONTROL)
        for key, channels in self.channels.items():
            metric, channel = self.contract.metrics[key], channels.rank or channels.value
            if not (metric.decides and metric.margin) or metric.per_user:
                continue
            sign = 1 if channels.rank else metric.harm
            family = Family.RATE if channels.rank or metric.kind == "rate" else Family.SIGNED
            usual = means(rest, channel)
            excess = sign * (means(own, channel) - usual)
            tolerated = (metric.margin.relative or 0.0) * np.abs(usual)
            at, windows = np.nonzero(throughout & (excess > tolerated))
            if not len(at):
                continue
            scaled = own[at, windows] / self._control_scale[windows, None]
            rough = rough_z(scaled, rest[at, windows], channel, family)
            worth = rough > _SICK_Z * (0.6 if channels.rank else 1)
            at, windows = at[worth], windows[worth]
            if not len(at):
                continue
            its = self.rows(hosts[at], CONTROL, windows, ANY_AGE)
            others = self.rows(np.full(len(at), ALL), CONTROL, windows, ANY_AGE).less(its)
            samples = self.sample(others, channel), self.sample(its, channel)
            test = groups.compare(family, *samples, ranks=bool(channels.rank), bursts=self.bursts)
            if not len(proven := np.flatnonzero(test.widespread & (sign * test.z > _SICK_Z))):
                continue
            usual, level = (self.levels(key, rows.only(proven)) for rows in (others, its))
            for number, low, high in zip(proven, usual.tolist(), level.tolist(), strict=True):
                if metric.harm * (high - low) > POD_MARGINS * metric.margin.at(low):
                    name = self.timeline.segments[hosts[at[number]]].value
                    found.append((-abs(float(test.z[number])), name))
        return list(dict.fromkeys(name for _, name in sorted(found)))

    def _host_spread(self, channel: Channel, arm: int, relative: bool) -> HostSpread:
        at, by_host, buckets = self._host_rows[arm]
        sizes = self._host_sizes[:, arm, channel.base]
        concentration = float(sizes @ sizes / total**2) if (total := sizes.sum()) else 0.0
        if len(by_host) < 2:
            return HostSpread(0.0, concentration)
        sums, weights = (self.row_totals[at, column] for column in channel)
        level = np.bincount(buckets, sums) / np.maximum(np.bincount(buckets, weights), 1e-300)
        sums, weights = (self.timeline.sums[at, column, BY_TIME] for column in channel)
        expected = level[buckets, None] * weights
        residuals, weights = (
            by_host @ (sums - expected),
            by_host @ (expected if relative else weights),
        )
        # The control's hosts say how hosts differ. The canary's must prove that they differ more.
        variance = between_hosts(residuals, weights, discount=3.0 if arm == CANARY else 1.5)
        return HostSpread(variance, concentration)

    def _among(self, segments: Rows) -> Mask:
        """By row."""
        wanted = np.zeros(len(self.timeline.segments), np.bool_)
        wanted[segments] = True
        return wanted.take(self.timeline.segment)

    def _since(self, at: Rows | slice, parts: Rows, count: int) -> Floats:
        """These rows' totals, by `count` parts that they are dealt into, arm, window and column."""
        columns, size = self.row_totals.shape[1], count * len(ARMS) * len(self)
        cells = (parts * len(ARMS) + self.timeline.arm[at]) * len(self) + self.bucket[at]
        places = (cells[:, None] + size * np.arange(columns)).ravel()
        by_bucket = np.bincount(places, self.row_totals[at].ravel(), size * columns)
        # Each column lies together in memory, since they are read one at a time.
        totals = by_bucket.reshape(columns * count * len(ARMS), len(self)) @ _onward(len(self))
        found: Floats = totals.reshape(columns, count, len(ARMS), len(self)).transpose(1, 2, 3, 0)
        return found

    @cached_property
    def _by_age(self) -> Floats:
        """By age, arm, window and column."""
        ages, at = self.timeline.age, (self.timeline.segment == ALL).nonzero()[0]
        totals = self._since(at, ages.take(at), MATURE + 1)
        if len(sick := self._sick_rows.nonzero()[0]):
            totals -= self._since(sick, ages.take(sick), MATURE + 1)
        return totals

    @cached_property
    def _canary_buckets(self) -> Selection:
        return self.by_bucket(self.whole(CANARY, WARM))

    @cached_property
    def _host_sizes(self) -> Floats:
        """By host, arm and column: the totals of this stage."""
        window = min(int(self.starts.searchsorted(self._raises[-1] - TICK)), len(self) - 1)
        sizes: Floats = self.totals(ANY_AGE)[self.segments("host"), :, window]
        return sizes

    @cached_property
    def _control_scale(self) -> Floats:
        every = np.arange(len(self))
        return self.scale(self.rows(np.full(len(self), ALL), CONTROL, every, ANY_AGE))

    @cached_property
    def _births(self) -> Floats:
        """By segment and arm. Infinite for all but hosts."""
        births, never = self._exclusions.births, (math.inf,) * len(ARMS)
        found = (
            births.get(s.value, never) if s.kind == "host" else never
            for s in self.timeline.segments
        )
        return np.array(list(found))

    @cached_property
    def _host_rows(self) -> list[tuple[Rows, Floats, Rows]]:
        """By arm: the rows that hosts can be compared in, each host's weights, and the buckets.

        A host must have been warm and sound all through the bucket. The bucket must hold no outage
        and no change of share, at which hosts come and go.
        """
        timeline, found = self.timeline, []
        usable = self._among(self.segments("host")) & ~self._sick_rows
        if math.isfinite(self.now) and (warmup := self.contract.rollout.warmup_seconds):
            usable &= (
                self._births[timeline.segment, timeline.arm] + warmup <= self.starts[self.bucket]
            )
        outages = np.array([*set().union(*self._exclusions.outages.values())]) * PERIOD
        began, ended = (np.append(outages + after, self._raises[1:]) for after in (0, PERIOD))
        ends = np.append(self.starts[1:], math.inf)[: len(self)]
        disturbed = (began < ends[:, None]) & (ended > self.starts[:, None] + TICK)
        usable &= ~disturbed.any(axis=1).take(self.bucket)
        for arm in ARMS:
            at = np.flatnonzero(usable & (timeline.arm == arm))
            hosts = timeline.segment.take(at)
            by_host = (hosts == _distinct(hosts)[:, None]) / mean_scale(timeline.counts[at])
            found.append((at, by_host, self.bucket.take(at)))
        return found


@lru_cache(maxsize=64)
def _onward(buckets: int) -> Floats:
    """By bucket and window: 1 where the window holds the bucket."""
    return np.tri(buckets)


def _distinct(numbers: Rows) -> Rows:
    ordered = np.sort(numbers)  # Several times as quick as `numpy.unique`.
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def mean_scale(counts: Floats) -> Floats:
    """From `Timeline.counts`: the mean factor by which the events were weighted."""
    raw, weighted = counts[..., RAW], counts[..., WEIGHTED]
    found: Floats = np.divide(weighted, raw, out=np.ones(raw.shape), where=raw > 1e-9)
    return found


def means(totals: Floats, channel: Channel) -> Floats:
    """From totals whose last axis is the column. NaN where there is no weight."""
    sums, weights = totals[..., channel.sum], totals[..., channel.base]
    found: Floats = sums / np.where(weights > 1e-9, weights, np.nan)
    return found


def rough_z(totals: Floats, reference: Floats, channel: Channel, family: Family) -> Floats:
    """The size of a difference if events were independent and the reference exact.

    It is cheap, and picks the few comparisons that are worth a test. Only a rate's variance is
    known from its mean, so no other difference is ruled out.
    """
    own, usual = means(totals, channel), means(reference, channel)
    weight = np.maximum(totals[..., channel.base], 0)
    if family is Family.RATE:
        found: Floats = np.sqrt(weight * np.abs(groups.deviance(own, usual)))
    else:
        found = np.abs(own - usual) * np.sqrt(weight) / np.maximum(1e-6 * np.abs(usual), 1e-9)
    return found
