"""Keeps the timeline: see `snapshot.timeline` for what its rows hold."""

import math
import weakref
from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, structs

from monitor.aggregate.cohort import stored_names
from monitor.aggregate.hosts import UNNAMED, Hosts
from monitor.aggregate.storage.grouped import distinct, run_starts
from monitor.aggregate.storage.index import Index
from monitor.aggregate.storage.table import StateStore, Table
from monitor.aggregate.visits import Visits, encode_labels
from monitor.arrays import CONTROL, Codes, Floats, Keys, Mask, Rows, scramble
from monitor.contract import Contract
from monitor.events.columns import Column
from monitor.snapshot.timeline import (
    ABSENT,
    ALL,
    FIXED_SEGMENTS,
    OTHER,
    PAGE,
    PROMOTED,
    RAW,
    TICK,
    UNTIMED,
    USERS,
    VOLUME,
    WEIGHTED,
    Layout,
    Segment,
    Timeline,
    Wholes,
    bin_codes,
    bucket_starts,
    row_totals,
)
from monitor.stats.counters import GROUPS_APART
from monitor.stats.groups import GROUP_SECONDS, GROUPS, TIME_GROUPS, USER_GROUPS

MAX_ROUTES = 200
MAX_HOSTS_AN_ARM = 64  # Later ones share a segment.
VOLUME_CAP = 10.0
_PERIOD = 300.0  # Seconds, over which a user's events are counted toward a cap.
_EVENTS_A_ROW = 32  # So many are added to the wholes in the time that a row is summed afresh.
_NOWHERE = -1  # The segment of an event that an axis leaves out.
_PAGES = np.dtype((np.float64, (PAGE,)))
_SEGMENT_BITS, _AGE_BITS = 12, 2  # A row's key is its tick, segment, age and arm.


class _State(Struct):
    segments: list[Segment] = []
    host_segments: list[int] = []


class TimelineTable:
    """The rows in use come first. A row whose key is 0 is free, and holds zeros.

    A snapshot lends the arrays, which are copied only if it is still in use when they next change.
    """

    def __init__(self, store: StateStore, contract: Contract, hosts: Hosts) -> None:
        self._contract, self._hosts, self._layout = contract, hosts, Layout.of(contract)
        self._state = store.state("timeline", _State)
        self._state.segments = self._state.segments or list(FIXED_SEGMENTS)
        self._state.host_segments = self._state.host_segments or [0] * len(contract.arms)
        self._arm_bits = contract.canaries.bit_length()
        self._segment_shift = self._arm_bits + _AGE_BITS
        self._tick_shift = self._segment_shift + _SEGMENT_BITS
        self._numbers = {segment: at for at, segment in enumerate(self._state.segments)}
        self._values = Counter(each.field for each in self._numbers if each.kind != "host")
        self._table = store.table(
            "timeline",
            key=np.int64,
            counts=np.dtype((np.float64, (3,))),
            sums=np.dtype((np.float64, (self._layout.columns, GROUPS))),
        )
        self._recent = store.table("timeline/recent", period=np.uint16)
        self._seen = Index(store.table("timeline/seen"))  # Pairs of a user and a segment.
        stored = stored_names(contract)
        quantiles = (key for key in self._layout.channels if contract.metrics[key].quantile)
        self._paged = {key: f"{stored[key]}/page" for key in quantiles}
        self._lent: list[weakref.ref[Floats]] = []
        self._merged_at: float | None = None  # The latest tick.
        self._order: Rows | None = None  # Of the rows in use, by key.
        self._wholes: Wholes | None = None  # Current for all traffic, routes and slices.
        self._totals, self._untotalled = Table(), [np.arange(self._table.size)]
        self._totals.declare("totals", np.dtype((np.float64, (self._layout.columns,))))
        self._used = self._close_gaps()

    def segments(self, field: str, labels: Column) -> Rows:
        """A field's first values get a segment each, and the rest share one."""
        routes = field == self._contract.events.route
        most = MAX_ROUTES if routes else self._contract.slices.max_values
        values, codes = encode_labels(labels, ABSENT)
        numbers = []
        for value in values:
            segment = Segment("route" if routes else "slice", field, value)
            if segment not in self._numbers and self._values[field] >= most:
                segment = segment._replace(value=OTHER)
            numbers.append(self.number(segment))
        return np.array(numbers, np.intp).take(codes)

    def number(self, segment: Segment) -> int:
        if segment not in self._numbers:
            self._numbers[segment] = len(self._numbers)
            self._state.segments.append(segment)
            if segment.kind != "host":
                self._values[segment.field] += 1
            self._wholes = None
        return self._numbers[segment]

    def add(
        self, visits: Visits, ages: Codes, slices: list[Rows], ranks: dict[str, Floats], now: float
    ) -> Floats:
        """Add visits of the rollout, each with its segment of each sliced field.

        Returns their weights, which keep one busy user from making up a total.
        """
        self._take_back()
        self._merge_buckets(now)
        if len(visits) > _EVENTS_A_ROW * self._used:
            self._wholes = None
        compared = visits.share < 1
        segments = np.where(compared, ALL, PROMOTED)
        everywhere: Rows | slice = slice(None)  # By place in `segments`: the event.
        described = len(visits)  # The hosts come last, and have no use for wholes.
        if others := [*slices, *self._host_segments(visits)]:
            axes = np.array([segments, *others])
            axes[1:, ~compared] = _NOWHERE
            placed = (axes.reshape(-1) != _NOWHERE).nonzero()[0]
            segments, everywhere = axes.take(placed), placed - placed // len(visits) * len(visits)
            described = int(placed.searchsorted((1 + len(slices)) * len(visits)))
        ticks = _whole(visits.happened / TICK, UNTIMED)
        runs = np.flatnonzero(run_starts(ticks))  # They are long, where events come in order.
        ticks = bucket_starts(ticks.take(runs), now).repeat(np.append(runs[1:], len(ticks)) - runs)
        keys = self._row_keys(ticks, 0, ages.astype(np.intp), visits.served)
        rows = self._rows(keys[everywhere] | segments << self._segment_shift)

        canaries = self._contract.canaries
        shares = np.minimum(visits.share, 1 / canaries - 1e-6)
        scales = np.where(visits.served == CONTROL, shares / (1 - canaries * shares), 1.0)
        repeats = self._repeats(visits)
        requests = 1.0 if visits.count is None else visits.count
        weights = requests * np.minimum(VOLUME_CAP / repeats, 1.0)
        cells = (segments << self._arm_bits) + visits.served[everywhere]
        pairs = visits.user[everywhere] ^ cells.view(np.uint64)
        users = np.zeros(len(rows))
        if slices and self._contract.assignment.scheme == "per_request":
            users[:] = weights[everywhere]
        elif slices:
            sliced = ~visits.anonymous[everywhere]
            sliced[: len(visits)] = sliced[described:] = False
            users = self._firsts(pairs, sliced)
        wholes = (segments * (canaries + 1) + visits.served[everywhere])[:described]
        counts = {RAW: weights[everywhere], WEIGHTED: (weights * scales)[everywhere]}
        counts |= {USERS: users} if slices else {}
        for column, amounts in counts.items():
            np.add.at(self._table["counts"].reshape(-1)[column:], 3 * rows, amounts)
            if kept := self._wholes:
                np.add.at(kept.counts.reshape(-1)[column:], 3 * wholes, amounts[:described])

        caps, scaled = {key: c.cap for key, c in self._layout.channels.items()}, scales * requests
        by_cap = {cap: scaled * np.minimum(cap / repeats, 1.0) for cap in {*caps.values()}}
        weighed = {key: by_cap[cap] for key, cap in caps.items()}

        def columns() -> Iterator[tuple[int, Floats]]:
            """One at a time, so that each is added while it is in the processor's cache."""
            yield VOLUME, counts[WEIGHTED] * visits.settled[everywhere]
            for key in self._layout.channels:
                if self._contract.metrics[key].per_user:
                    once = pairs ^ scramble(visits.share[everywhere].view(np.uint64))
                    values = visits.readings[key][0][everywhere]
                    yield from self._per_user(key, values, once, weighed[key][everywhere])
                else:
                    for column, amounts in self._columns(key, visits, ranks.get(key), weighed[key]):
                        yield column, amounts[everywhere]

        for key in self._paged:
            values = visits.readings[key][0][everywhere]
            self.add_values(key, rows, values, weighed[key][everywhere], wholes)
        times = visits.happened
        if counters := self._contract.prometheus:  # Each interval is a burst of its own.
            times = times // counters.interval * GROUPS_APART * GROUP_SECONDS + 1
        by_user, by_time = (groups[everywhere] for groups in _groups(visits.user, times))
        self._add_sums(columns(), rows, wholes, by_user, by_time)
        return weights

    def _add_sums(
        self,
        columns: Iterator[tuple[int, Floats]],
        rows: Rows,
        wholes: Rows,
        by_user: Rows,
        by_time: Rows,
    ) -> None:
        """Only the first so many amounts as there are `wholes` go into those too."""
        sums, starts = self._table["sums"].reshape(-1), rows * (self._layout.columns * GROUPS)
        places, described = (starts + by_user, starts + by_time), len(wholes)
        wholes = wholes * USER_GROUPS + by_user[:described]
        for column, amounts in columns:
            at: Rows | slice = slice(None)
            first: Rows | slice = slice(described)
            if 4 * np.count_nonzero(some := amounts != 0) < len(amounts):  # As for failures.
                at = some.nonzero()[0]
                first = at[: at.searchsorted(described)]
            for each in places:
                np.add.at(sums[column * GROUPS :], each[at], amounts[at])
            if self._wholes and column in self._wholes.sums:
                np.add.at(self._wholes.sums[column].reshape(-1), wholes[first], amounts[first])

    def add_totals(
        self,
        segment: int,
        age: int,
        users: Keys,
        arms: Codes,
        scales: Floats,
        events: Floats,
        totals: dict[str, tuple[Floats, Floats]],
    ) -> Rows:
        """Add users' weighted sums and bases, whose times are not known. Returns their rows."""
        rows = self._rows(self._row_keys(np.full(len(users), UNTIMED), segment, age, arms))
        pairs = users ^ (2 * segment + arms.astype(np.intp)).view(np.uint64)
        firsts = self._firsts(pairs, np.ones(len(users), np.bool_))
        weights = np.minimum(events, VOLUME_CAP)
        np.add.at(self._table["counts"], rows, np.array([weights, weights * scales, firsts]).T)
        for key, channels in self._layout.channels.items():
            sums, bases = totals[key]
            columns = dict.fromkeys([*(channels.present or ()), channels.value.base], bases)
            for column, amounts in (columns | {channels.value.sum: sums}).items():
                for groups in _groups(users, np.full(len(users), np.nan)):
                    np.add.at(
                        self._table["sums"].reshape(-1),
                        (rows * self._layout.columns + column) * GROUPS + groups,
                        amounts,
                    )
        return rows

    def add_values(
        self, key: str, rows: Rows, values: Floats, weights: Floats, wholes: Rows | None = None
    ) -> None:
        """Add to a quantile's histograms. `wholes` are the first values' places among those."""
        known = np.flatnonzero(np.isfinite(values))
        pages = (codes := bin_codes(values.take(known))) // PAGE
        bins = codes - PAGE * pages
        least = int(pages.min(initial=0))
        for page in (np.flatnonzero(np.bincount(pages - least)) + least).tolist():
            name, here = f"{self._paged[key]}{page}", np.flatnonzero(pages == page)
            at, places = known.take(here), bins.take(here)
            self._table.declare(name, _PAGES)
            np.add.at(self._table[name].reshape(-1), rows.take(at) * PAGE + places, weights[at])
            if self._wholes and wholes is not None:
                shape = *self._wholes.counts.shape[:2], PAGE
                kept = self._wholes.pages[key]
                kept[page] = kept[page] if page in kept else np.zeros(shape)
                at = at[: at.searchsorted(len(wholes))]
                places = wholes.take(at) * PAGE + places[: len(at)]
                np.add.at(kept[page].reshape(-1), places, weights.take(at))

    def snapshot(self) -> Timeline:
        table, used = self._table, self._used
        self._total_rows()
        keys = table["key"][:used]
        pages = {
            key: {
                int(name.removeprefix(prefix)): table[name][:used]
                for name in table.columns
                if name.startswith(prefix)
            }
            for key, prefix in self._paged.items()
        }
        timeline = Timeline(
            tuple(self._state.segments),
            self._ticks(keys),
            keys >> self._segment_shift & (1 << _SEGMENT_BITS) - 1,
            keys >> self._arm_bits & 3,
            keys & (1 << self._arm_bits) - 1,
            table["counts"][:used],
            table["sums"][:used],
            pages,
            self._totals["totals"][:used],
        )
        self._lent = [
            *(each for each in self._lent if each() is not None),
            weakref.ref(timeline.sums),
        ]
        if not self._wholes and (self._contract.slices.fields or self._contract.events.route):
            self._wholes = timeline.summed(self._layout, len(self._contract.arms))
        return structs.replace(timeline, wholes=self._wholes)

    def _take_back(self) -> None:
        """Call before any row changes."""
        if any(each() is not None for each in self._lent):
            self._table.detach()
            self._totals.detach()
            self._wholes = self._wholes and self._wholes.mapped(np.copy)
        self._lent = []

    def _mark(self, rows: Rows) -> None:
        self._table.mark(rows)
        self._untotalled.append(rows)
        if len(self._untotalled) > 64:
            self._untotalled = [distinct(np.concatenate(self._untotalled))]

    def _total_rows(self) -> None:
        if self._untotalled:
            rows, self._untotalled = distinct(np.concatenate(self._untotalled)), []
            self._totals.reserve(self._table.size)
            self._totals.mark(rows)
            self._totals["totals"][rows] = row_totals(self._table["sums"][rows, :, :USER_GROUPS])

    def _rows(self, keys: Rows) -> Rows:
        """Each key's row, which is marked as changed."""
        table = self._table
        wanted = np.sort(keys)
        wanted = wanted.compress(run_starts(wanted))
        if self._order is None:
            self._order = np.argsort(table["key"][: self._used])
        had = table["key"].take(self._order)
        places = had.searchsorted(wanted)
        found = np.append(self._order, 0).take(places)
        if len(new := np.flatnonzero(np.append(had, 0).take(places) != wanted)):
            found[new] = added = np.arange(self._used, self._used + len(new))
            self._used += len(new)
            table.reserve(self._used)
            table["key"][added] = wanted.take(new)
            self._order = np.insert(self._order, places.take(new), added)
        self._mark(found)
        return found.take(wanted.searchsorted(keys))

    def _merge_buckets(self, now: float) -> None:
        if not math.isfinite(now) or now // TICK == self._merged_at:
            return
        self._merged_at, table = now // TICK, self._table
        keys = table["key"][: self._used]
        merged = (
            self._row_keys(bucket_starts(self._ticks(keys), now), 0, 0, 0)
            | keys & (1 << self._tick_shift) - 1
        )
        if np.array_equal(merged, keys):
            return
        used = np.lexsort((keys, merged))
        keys, merged = keys.take(used), merged.take(used)
        first = run_starts(merged)
        heads = np.flatnonzero(first).take(first.cumsum() - 1)
        table["key"][used] = merged * first
        self._mark(np.concatenate([used[merged != keys], used[heads[~first]]]))
        turns = np.arange(len(used)) - heads
        for turn in range(1, int(turns.max()) + 1):
            into, out_of = used[heads[turns == turn]], used[turns == turn]
            for name in table.columns - {"key"}:
                table[name][into] += table[name][out_of]
                table[name][out_of] = 0.0
        self._used, self._order = self._close_gaps(), None

    def _close_gaps(self) -> int:
        """Move the last rows into the free ones before them. Returns how many are in use."""
        table = self._table
        used = np.flatnonzero(table["key"][: table.size])
        last, free = used[used >= len(used)], np.flatnonzero(table["key"][: len(used)] == 0)
        for name in table.columns:
            table[name][free] = table[name][last]
            table[name][last] = 0
        self._mark(np.concatenate([free, last]))
        return len(used)

    def _host_segments(self, visits: Visits) -> Iterator[Rows]:
        if (field := self._contract.events.host) is None:
            return
        names, opened = self._hosts.names, self._state.host_segments
        numbers = np.full(len(names), _NOWHERE)
        firsts = np.full(len(names), len(visits))
        np.minimum.at(firsts, visits.host, np.arange(len(visits)))
        firsts = np.sort(firsts[firsts < len(visits)])
        for first, host in zip(firsts.tolist(), visits.host.take(firsts).tolist(), strict=True):
            segment, arm = Segment("host", field, names[host]), int(visits.served[first])
            if segment.value != UNNAMED and segment not in self._numbers:
                if opened[arm] < MAX_HOSTS_AN_ARM:
                    opened[arm] += 1
                else:
                    segment = segment._replace(value=OTHER)
            numbers[host] = _NOWHERE if segment.value == UNNAMED else self.number(segment)
        yield numbers.take(visits.host)

    def _repeats(self, visits: Visits) -> Floats:
        """Each event's number among its user's in this period, from 1."""
        if visits.anonymous.all():
            return np.ones(len(visits))
        table, by_user, places = self._recent, visits.by_user, np.arange(len(visits))
        users, starts, lasts = by_user.distinct, by_user.starts, by_user.starts + by_user.counts - 1
        table.reserve(int(users[-1]) + 1)
        periods = _whole(visits.happened / _PERIOD, 0).astype(np.uint16).take(by_user.order)
        begins = run_starts(periods)
        begins[starts] = True
        earlier = np.zeros(len(visits))
        earlier[starts] = table.read("count", users) * (table["period"][users] == periods[starts])
        begun = np.maximum.accumulate(places * begins)
        counts = earlier.take(begun) + (places + 1 - begun)
        table["period"][users] = periods.take(lasts)
        table.put("count", users, counts.take(lasts))
        table.mark(users)
        repeats = np.empty(len(visits))
        repeats[by_user.order] = counts
        repeats[visits.anonymous] = 1.0
        return repeats

    def _firsts(self, pairs: Keys, counted: Mask) -> Floats:
        """1 where a counted pair occurs for the first time."""
        at, firsts = np.flatnonzero(counted), np.zeros(len(pairs))
        firsts[at.take(self._seen.add(scramble(pairs.take(at)))[1])] = 1.0
        return firsts

    def _columns(
        self, key: str, visits: Visits, ranks: Floats | None, weights: Floats
    ) -> Iterator[tuple[int, Floats]]:
        metric, channels = self._contract.metrics[key], self._layout.channels[key]
        values = visits.readings[key][0]
        known = np.isfinite(values)
        counted = expected = weights
        if not known.all():
            counted, expected = weights * known, weights * (values != -np.inf)
            values = np.where(known, values, 0.0)
        if channels.present:
            yield channels.present.base, expected
            if metric.denominator:
                yield channels.present.sum, counted
        yield (
            channels.value.base,
            counted * visits.readings[key][1] if metric.denominator else counted,
        )
        if metric.quantile:  # A slow host scales every quantile alike.
            amounts = counted * np.log(np.where(values > 0, values, 1.0))
        else:
            amounts = counted * values
        yield channels.value.sum, amounts
        if channels.rank and ranks is not None:
            yield channels.rank.sum, counted * ranks
        if channels.anonymous and visits.anonymous.any():
            yield channels.anonymous.sum, amounts * visits.anonymous

    def _per_user(
        self, key: str, values: Floats, pairs: Keys, weights: Floats
    ) -> list[tuple[int, Floats]]:
        """A user counts once in each stage and segment, and for `any` so does their first yes."""
        channel, known = self._layout.channels[key].value, np.isfinite(values)
        salts = scramble(np.array(channel, np.uint64) + np.uint64(1 << 62))
        amounts = np.where(known, values, 0.0).clip(max=self._contract.metrics[key].ceiling)
        if self._contract.metrics[key].per_user == "any":
            amounts = self._firsts(pairs ^ salts[0], amounts > 0)
        users = self._firsts(pairs ^ salts[1], known)
        return [(channel.sum, weights * amounts), (channel.base, weights * users)]

    def _row_keys(
        self, ticks: Rows, segments: Rows | int, ages: Rows | int, arms: Codes | Rows | int
    ) -> Rows:
        keys: Rows = (ticks - UNTIMED + 1) << self._tick_shift | segments << self._segment_shift
        return keys | ages << self._arm_bits | arms

    def _ticks(self, keys: Rows) -> Rows:
        return (keys >> self._tick_shift) + UNTIMED - 1


def _whole(numbers: Floats, unknown: int) -> Rows:
    """Rounded down. It is several times as quick as dividing with `//`."""
    return np.where(np.isfinite(numbers), np.floor(numbers), unknown).astype(np.intp)


def _groups(users: Keys, times: Floats) -> tuple[Rows, Rows]:
    """By user, and by time. Times in whole minutes show no bursts, so they go by user too."""
    steps = np.where(np.isnan(times), 0.0, times / GROUP_SECONDS)
    whole = steps.astype(np.intp)
    coarse = np.flatnonzero(whole == steps)
    coarse = coarse[whole.take(coarse) % round(60 / GROUP_SECONDS) == 0]
    whole[coarse] = (users.take(coarse) >> np.uint64(20)).view(np.intp)
    by_user = (users >> np.uint64(40)).view(np.intp) & USER_GROUPS - 1
    return by_user, USER_GROUPS + whole - whole // TIME_GROUPS * TIME_GROUPS  # Quicker than `%`.
