"""Log-spaced histograms of one metric: sparse for each user, dense for each arm."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.arrays import Codes, Floats, Keys, Rows, scramble
from monitor.contract import Metric
from monitor.state.index import Index
from monitor.state.stage import Stage
from monitor.state.table import Shelf, Table

CAPPED, PLAIN, UPSET = range(3)  # Layers: declared weights, per request, declared outside calm.

_SMALLEST = 1e-12  # Sizes below it share the bin of zero.


class Change(NamedTuple):
    """The distinct users who are changing, and where they sat before."""

    rows: Rows
    seats_before: Codes


class Bins:
    """The bins that have had a value, each with the least and greatest that it had.

    Those make exact edges for data that is already rounded. A limit always falls on an edge.
    """

    def __init__(self, table: Table, metric: Metric, coarse: bool) -> None:
        for column in ("lowest", "highest"):
            table.declare(column, np.float64)
        self._table, self._index = table, Index(table)
        relative = metric.margin.relative if metric.margin else None
        self._width = 0.02 if coarse else min(max((relative or 0.0) / 20, 0.0025), 0.01)
        self._limit, self._harm = metric.limit, metric.harm
        self.order = np.argsort(table["lowest"][: table.size])

    def __len__(self) -> int:
        return self._table.size

    @property
    def edges(self) -> tuple[Floats, Floats]:
        return self._table["lowest"].take(self.order), self._table["highest"].take(self.order)

    def add(self, values: Floats) -> Rows:
        steps = np.ceil(np.log(np.maximum(np.abs(values) / _SMALLEST, 1.0)) / self._width)
        codes = 2 * np.copysign(steps, values).astype(np.int64)
        if self._limit is not None:
            codes += self._harm * (values - self._limit) > 0
        bins, firsts = self._index.add(scramble(codes.view(np.uint64)))
        table = self._table
        for column, keep in (("lowest", np.minimum), ("highest", np.maximum)):
            table[column][table.size - len(firsts) : table.size] = values.take(firsts)
            keep.at(table[column], bins, values)
        table.mark(bins)
        if len(firsts):
            self.order = np.argsort(table["lowest"][: table.size])
        return bins


class StageHistogram:
    """One stage. Users are dealt into groups by their hash, for `stats.quantile.tail_moments`.

    A user's entries form a linked list. It is walked only when their weight or arm changes.
    """

    def __init__(self, shelf: Shelf, name: str, stage: Stage, cap: float, groups: int) -> None:
        self.stage, self._cap, self._groups = stage, cap, groups
        self.users = shelf.table(name, count=np.uint32, newest=np.uint32)
        self._entries = shelf.table(
            f"{name}/entries",
            row=np.uint32,
            bin=np.uint32,
            count=np.uint32,
            upset=np.int32,
            previous=np.uint32,  # Links hold an entry plus 1.
        )
        self._index = Index(self._entries)
        self.by_group = [np.zeros((0, 2, groups)) for _ in range(3)]  # Layer; bin, arm, group.
        self.by_bin = np.zeros((3, 0, 2))
        self.group_totals = np.zeros((3, 2, groups))

    def reserve(self, bins: int) -> None:
        if (had := self.by_bin.shape[1]) < bins:
            more = max(bins, 2 * had, 256) - had
            self.by_bin = np.pad(self.by_bin, [(0, 0), (0, more), (0, 0)])
            for layer, old in enumerate(self.by_group):
                self.by_group[layer] = np.zeros((had + more, 2, self._groups))
                if self.group_totals[layer].any():
                    self.by_group[layer][:had] = old

    def rebuild(self, keys: Keys) -> None:
        entries = np.arange(self._entries.size)
        rows = self._entries["row"].take(entries).astype(np.intp)
        self._move(entries, keys, self._seats(rows), self._weights(rows), 1)

    def add(self, step: Change, keys: Keys, rows: Rows, bins: Rows, sign: int) -> None:
        """Add values, or with `sign` -1 take them back. Also moves users whose arm has changed."""
        counts, before = self.users["count"], self._weights(step.rows)
        had_entries = self.users["newest"].take(step.rows) > 0
        self.users.mark(step.rows)
        count = np.add.at if sign > 0 else np.subtract.at
        count(counts, rows, np.uint32(1))
        seats, after = self._seats(step.rows), self._weights(step.rows)
        moved = np.flatnonzero(had_entries & ((after != before) | (seats != step.seats_before)))
        if len(moved):
            places, entries = map(np.concatenate, zip(*self._walk(step.rows[moved]), strict=True))
            owners = moved.take(places)
            self._move(entries, keys, step.seats_before.take(owners), before.take(owners), -1)
            self._move(entries, keys, seats.take(owners), after.take(owners), 1)

        entries = self._find(rows, bins)
        count(self._entries["count"], entries, np.uint32(1))
        place = (bins, self._seats(rows), keys.take(rows))
        self._pour(PLAIN, *place, np.full(len(rows), float(sign)))
        self._pour(CAPPED, *place, sign * self._weights(rows))

    def set_aside(self, keys: Keys, rows: Rows, bins: Rows, sign: int) -> None:
        entries = self._find(rows, bins)
        np.add.at(self._entries["upset"], entries, np.int32(sign))
        self._pour(UPSET, bins, self._seats(rows), keys.take(rows), sign * self._weights(rows))

    def _seats(self, rows: Rows) -> Codes:
        seats: Codes = self.stage.cells["seat"].take(rows)
        return seats

    def _weights(self, rows: Rows) -> Floats:
        """The weight of each of a user's events. It moves only twice as their count doubles."""
        if math.isinf(self._cap):
            return np.ones(len(rows))
        fraction, power = np.frexp(self.users["count"].take(rows))
        weights: Floats = self._cap / np.maximum(
            np.ldexp(np.floor(4 * fraction), power - 2), self._cap
        )
        return weights

    def _find(self, rows: Rows, bins: Rows) -> Rows:
        entries, firsts = self._index.add(scramble(((rows << 32) | bins).view(np.uint64)))
        table, newest = self._entries, self.users["newest"]
        table.mark(entries)
        if len(firsts):
            added = slice(table.size - len(firsts), table.size)
            table["row"][added], table["bin"][added] = rows.take(firsts), bins.take(firsts)
            pairs = np.sort((rows.take(firsts) << 32) | np.arange(added.start, added.stop))
            owners, new = pairs >> 32, pairs & 0xFFFFFFFF
            previous = newest.take(owners)
            follows = np.flatnonzero(owners[1:] == owners[:-1])
            previous[follows + 1] = new.take(follows) + 1
            table["previous"][new] = previous
            newest[owners] = new + 1
        return entries

    def _walk(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Each of these users' entries, with the user's place in `rows`."""
        places, links = np.arange(len(rows)), self.users["newest"].take(rows)
        while len(places):
            entries = links.astype(np.intp) - 1
            yield places, entries
            links = self._entries["previous"].take(entries)
            if not links.all():
                places, links = places[links > 0], links[links > 0]

    def _move(self, entries: Rows, keys: Keys, seats: Codes, weights: Floats, sign: int) -> None:
        table = self._entries
        place = (table["bin"].take(entries).astype(np.intp), seats, keys[table["row"][entries]])
        counts, upset = float(sign) * table["count"].take(entries), table["upset"].take(entries)
        self._pour(PLAIN, *place, counts)
        self._pour(CAPPED, *place, counts * weights)
        if upset.any():
            self._pour(UPSET, *place, sign * upset * weights)

    def _pour(self, layer: int, bins: Rows, seats: Codes, keys: Keys, weights: Floats) -> None:
        arms = seats.astype(np.intp) - 1
        groups = (keys >> np.uint64(48)).view(np.intp) & (self._groups - 1)
        cells = 2 * bins + arms
        np.add.at(self.by_group[layer].reshape(-1), cells * self._groups + groups, weights)
        np.add.at(self.by_bin[layer].reshape(-1), cells, weights)
        np.add.at(self.group_totals[layer].reshape(-1), arms * self._groups + groups, weights)
