"""Turns a run's events into the series that its `Screen` watches: one for each way to be stopped.

Events are weighted, ranked and dealt into segments as the timeline does it, but none is checked.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.aggregate.intake import drop_repeats
from monitor.aggregate.ranks import Ranks
from monitor.aggregate.storage.grouped import run_starts
from monitor.aggregate.storage.index import Index
from monitor.aggregate.storage.recent_ids import RecentIds
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.timeline import MAX_ROUTES, VOLUME_CAP
from monitor.aggregate.visits import encode_labels
from monitor.arrays import CANARY, Codes, Floats, Keys, Mask, Rows, scramble
from monitor.contract import Contract, Margin, Metric
from monitor.events.batch import UNMEASURED, Events
from monitor.snapshot.timeline import ABSENT, ALL, Layout
from monitor.stats.groups import USER_GROUPS

_PERIOD = 300.0  # Seconds, over which a user's events are counted toward a cap.
_MAX_USERS, _MAX_IDS, _MAX_HOSTS = 1 << 17, 1 << 16, 128
_BUSIEST, _USERS_SAMPLED = 0.05, 1024
_NO_MARGIN = Margin(absolute=0.0)
USERS, EVENTS = ("", "users"), ("", "events")  # Series of the split, which take both arms as one.


class Series(NamedTuple):
    """A weighted mean, which stops nothing unless the canary's is worse by nearly the margin."""

    name: tuple[str, str]  # Its metric, and what it shows of that.
    values: Floats
    weights: Floats
    harm: int  # The sign of a harmful effect. 0: either.
    margin: Margin = _NO_MARGIN
    kind: str = "rate"  # Or "rank", "mean", or "totals", which is only true of the whole run.
    line: float = math.nan  # What the canary is held against, if not the control.


class Signals(NamedTuple):
    series: list[Series]
    cells: Rows  # By field and event: twice the segment, plus the arm.
    groups: Rows  # Of users.


class _Visits(NamedTuple):
    """By event."""

    repeats: Floats  # Its number among its user's in this period, from 1.
    is_first: Floats
    busy: Floats  # Among the busiest users, its part of its user's events; else 0.
    warm: Mask  # Whether the warm-up was over.
    order: Rows  # The events by user, ...
    users: Rows  # ... and in that order their users' rows.


class Signaller:
    """It takes the events that an arm has served in the rollout."""

    def __init__(self, contract: Contract) -> None:
        self.has_crossover = self.has_too_many_hosts = False  # No series shows these.
        self.references = [ALL]  # By segment: the one whose control it is compared with.
        self._contract, store = contract, StateStore()
        self._channels = Layout.of(contract).channels
        self._metrics = {k: m for k, m in contract.metrics.items() if m.decides and not m.joined}
        ranked = (key for key in self._metrics if self._channels[key].rank)
        self._ranks = {key: Ranks(store, key, contract.metrics[key]) for key in ranked}
        self._users = Index(
            store.table("users", events=np.int32, repeats=np.int32, period=np.int32, arm=np.int8)
        )
        self._repeats = RecentIds(store, "repeats", min(contract.events.remember_ids, _MAX_IDS))
        self._segments: dict[str, dict[object, int]] = {}
        self._lacked: set[str] = set()  # The metrics, and as "" the user, that an event has lacked.

    def rejections(self, events: Events) -> Codes:
        """Of any events, with repeats marked: sound ones that come again would dilute harm."""
        return drop_repeats(events, self._repeats)

    def change_share(self) -> None:
        """Users may now change arms."""
        self._users.clear()
        self.has_crossover = False

    def read(self, events: Events, share: float | None, warm_at: float) -> Signals:
        """With no `share`, the split is not watched. The warm-up ends at the time `warm_at`."""
        contract, arms = self._contract, events.served.astype(np.intp)
        users, anonymous = events.user, events.user == 0
        self._lacked |= {""} if anonymous.any() else set()
        if contract.assignment.scheme == "per_request":
            anonymous = np.ones(len(events), np.bool_)
        if anonymous.any():
            places = events.position + (events.partition.astype(np.int64) << 44)
            users = np.where(anonymous, scramble(places.view(np.uint64)), users)
        visits = self._visits(users, arms, events.time, warm_at)

        fields = filter(None, [contract.events.route, *contract.slices.fields])
        segments = [self._segment(events, field) for field in dict.fromkeys(fields)]
        routes = segments[0] if contract.events.route else np.zeros(len(events), np.intp)
        cells = [arms, *(2 * each + arms for each in segments)]
        if host := contract.events.host:  # A sick control host can hide harm, so it is watched too.
            cells.append(2 * self._segment(events, host, arms) + CANARY)

        series = [] if share is None else [*_of_split(arms, visits, share)]
        for key, metric in self._metrics.items():
            series += self._of_metric(key, metric, events, visits, routes)
        groups = (users >> np.uint64(40)).view(np.intp) & USER_GROUPS - 1
        return Signals(series, np.array(cells), groups)

    def failing(self, events: Events) -> Mask:
        """The events that count toward a `max_events`."""
        failing = np.zeros(len(events), np.bool_)
        for key, metric in self._metrics.items():
            if metric.max_events is not None:
                line = float(metric.harm < 0) if metric.kind == "rate" else metric.limit or 0.0
                values = _filled(metric, events.values[key])
                failing |= np.isfinite(values) & (metric.harm * (values - line) > 0)
        failing &= events.served == CANARY
        return failing

    def _of_metric(
        self, key: str, metric: Metric, events: Events, visits: _Visits, routes: Rows
    ) -> Iterator[Series]:
        channels, raw = self._channels[key], _filled(metric, events.values[key])
        if not (known := np.isfinite(raw)).all():
            self._lacked.add(key)
        capped = np.minimum(channels.cap / visits.repeats, 1.0)
        values, weights = np.where(known, raw, 0.0), capped * known
        if channels.present and key in self._lacked:
            expected = capped * (raw != UNMEASURED)
            yield Series((key, "present"), known * 1.0, expected, -1, Margin(relative=0.2))
        if metric.denominator:
            weights = weights * (below := events.denominators[key])
            values = np.divide(values, below, out=np.zeros(len(values)), where=below > 0)
        kind = "rate" if metric.kind == "rate" else "mean"
        if metric.limit is not None and metric.quantile:
            tail = 1 - metric.quantile if metric.harm > 0 else metric.quantile
            beyond = (metric.harm * (values - metric.limit) > 0).astype(np.float64)
            yield Series((key, "limit"), beyond, weights, 1, line=tail)
        elif metric.limit is not None:
            yield Series((key, "limit"), values, weights, metric.harm, kind=kind, line=metric.limit)
        if not (metric.margin or metric.claim):
            return
        margin = metric.margin if metric.margin and metric.claim != "superior" else _NO_MARGIN
        if key in self._ranks:
            ranks = self._ranks[key].score(raw, events.served, routes)
            yield Series((key, "rank"), ranks, weights, 1, kind="rank")
        if not metric.quantile:
            yield Series((key, "value"), values, weights, metric.harm, margin, kind)
        if metric.kind == "mean":
            changes = self._totals(key, metric, values, known & visits.warm, visits)
            yield Series((key, "totals"), *changes, metric.harm, margin, "totals")
        if metric.kind == "mean" and visits.busy.any():
            yield Series((key, "busiest"), values, visits.busy * known, metric.harm, margin, kind)
        if channels.anonymous and "" in self._lacked:
            yield Series((key, "anonymous"), values * (events.user == 0), weights, 1, margin)

    def _totals(
        self, key: str, metric: Metric, values: Floats, counted: Mask, visits: _Visits
    ) -> tuple[Floats, Floats]:
        """Values and weights that add up to the mean of users' means, however it has changed."""
        table, own = self._users.table, visits.users
        heads = np.flatnonzero(run_starts(own))
        sizes, steps = np.diff(heads, append=len(own)), np.array([counted, values * counted])
        after = (steps := steps.take(visits.order, axis=1)).cumsum(axis=1)
        for totals, step, name in zip(after, steps, (f"{key}/count", f"{key}/sum"), strict=True):
            table.declare(name, np.float64)
            totals += (table[name].take(own[heads]) + step[heads] - totals[heads]).repeat(sizes)
            table[name][own] = totals
        alike = 1 / metric.cap if metric.cap else 1.0  # A user counts for at most its inverse.
        before, changes = after - steps, np.empty(after.shape)
        changes[:, visits.order] = after / (1 + alike * after[0]) - before / (1 + alike * before[0])
        weights, sums = changes
        return np.divide(sums, weights, out=np.zeros(len(own)), where=weights > 0), weights

    def _visits(self, users: Keys, arms: Rows, times: Floats, warm_at: float) -> _Visits:
        if len(self._users) > _MAX_USERS:
            self._users.clear()
        rows, firsts = self._users.add(users)
        table, size = self._users.table, len(users)
        new = slice(table.size - len(firsts), table.size)
        for column in table.columns - {"key"}:
            table[column][new] = arms.take(firsts) if column == "arm" else 0
        self.has_crossover |= bool((table["arm"].take(rows) != arms).any())

        by_user = np.sort(rows << 32 | np.arange(size))
        order, own = by_user & 0xFFFFFFFF, by_user >> 32
        periods = np.fmin(np.abs(times.take(order)) / _PERIOD, 1 << 30).astype(np.int32)
        heads = run_starts(own)
        starts = np.flatnonzero(heads | run_starts(periods))
        resumes = heads.take(starts) & (table["period"].take(own.take(starts)) == periods[starts])
        before = starts - resumes * table["repeats"].take(own.take(starts))
        counts = np.arange(1, size + 1) - before.repeat(np.diff(starts, append=size))
        table["repeats"][own], table["period"][own] = counts, periods  # The last of each stays.
        repeats, is_first = np.empty(size), np.zeros(size)
        repeats[order], is_first[firsts] = counts, 1.0

        np.add.at(table["events"], rows, np.int32(1))
        sample = np.sort(table["events"][: table.size : table.size // _USERS_SAMPLED + 1])
        totals, least = table["events"].take(rows), sample[int((1 - _BUSIEST) * len(sample))]
        busy = (totals >= max(least, 2)) / totals
        return _Visits(repeats, is_first, busy, ~(times < warm_at), order, own)

    def _segment(self, events: Events, field: str, arms: Rows | None = None) -> Rows:
        """Each event's. With `arms` they are hosts, each of which has a segment in each arm."""
        labels, codes = encode_labels(events.labels[field], ABSENT)
        names: list[object] = [*labels]
        most = MAX_ROUTES if field == self._contract.events.route else 0
        most = most or self._contract.slices.max_values
        if arms is not None:
            used, codes = np.unique(2 * codes + arms, return_inverse=True)
            names, most = [(labels[at // 2], at % 2) for at in used.tolist()], _MAX_HOSTS
        known = self._segments.setdefault(field if arms is None else "", {})
        numbers = []
        for label in names:
            name = label if label in known or len(known) < most else None
            self.has_too_many_hosts |= name is None and arms is not None
            if name not in known:
                known[name] = len(self.references)
                self.references.append(known[name] if arms is None else ALL)
            numbers.append(known[name])
        return np.array(numbers, np.intp).take(codes)


def _of_split(arms: Rows, visits: _Visits, share: float) -> Iterator[Series]:
    """The canary's part of the users, and of the events."""
    served, smaller = arms.astype(np.float64), min(share, 1 - share)
    volume = np.minimum(VOLUME_CAP / visits.repeats, 1.0)
    yield Series(USERS, served, visits.is_first, 0, Margin(absolute=smaller / 10), line=share)
    yield Series(EVENTS, served, volume, -1, Margin(absolute=smaller / 5), line=share)


def _filled(metric: Metric, values: Floats) -> Floats:
    if not isinstance(metric.missing, float):
        return values
    return np.where(np.isfinite(values) | (values == UNMEASURED), values, metric.missing)
