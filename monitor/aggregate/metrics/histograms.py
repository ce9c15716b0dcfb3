"""Log-spaced histograms of one metric: sparse for each user, dense for each arm."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monitor.aggregate.metrics.entries import (
    ADDED,
    ADDED_AND_LEFT_OUT,
    LEFT_OUT,
    REMOVED,
    TAKEN_BACK,
    Entries,
    Tallies,
)
from monitor.aggregate.stage import Stage
from monitor.aggregate.storage.grouped import Grouped
from monitor.aggregate.storage.table import StateStore, Table
from monitor.arrays import Codes, Floats, Mask, Rows
from monitor.snapshot.histogram import EXCLUDED, GROUPS, LAYERS
from monitor.snapshot.weightings import DECLARED, PER_REQUEST, capped

_SLACK = 12  # Bins between the last tail and the far ones, so that it has room to move.
_MAX_LISTED = 1 << 14  # Amounts, beyond which an array of all cells is worth its memory.


class Change(NamedTuple):
    """The distinct users who are changing, and their arms before."""

    rows: Rows
    arms_before: Codes


class _ByGroup:
    """Weights by bin, and then by arm and group. A small run keeps only a list of what it added."""

    def __init__(self, width: int) -> None:
        self.is_used, self._width = False, width
        self._listed: tuple[Rows, Floats] | None = np.zeros(0, np.intp), np.zeros(0)
        self._dense = np.zeros((0, width))

    def add(self, cells: Rows, amounts: Floats, bins: int) -> None:
        self.is_used = True
        if self._listed:
            cells, amounts = np.append(self._listed[0], cells), np.append(self._listed[1], amounts)
            self._listed = (cells, amounts) if len(cells) <= _MAX_LISTED else None
        if not self._listed:
            np.add.at(self._with_room(bins).reshape(-1), cells, amounts)

    def take(self, wanted: Rows, bins: int) -> Floats:
        """The rows of these distinct bins, of so many."""
        if not self._listed:
            return self._with_room(bins).take(wanted, axis=0)
        (cells, amounts), places = self._listed, np.full(bins, len(wanted))
        places[wanted] = np.arange(len(wanted))
        own = cells // self._width
        cells = cells + (places.take(own) - own) * self._width
        sums = np.bincount(cells, amounts, (len(wanted) + 1) * self._width)
        return sums.astype(np.float64, copy=False).reshape(-1, self._width)[:-1]

    def _with_room(self, bins: int) -> Floats:
        if len(old := self._dense) < bins:
            self._dense = np.zeros((bins, self._width))
            self._dense[: len(old)] = old
        return self._dense


class StageHistogram:
    """One stage. A user's entries are read only when their weight or arm changes."""

    def __init__(
        self, store: StateStore, name: str, stage: Stage, all_users: Table, cap: float
    ) -> None:
        self.stage, self._all_users, self._cap = stage, all_users, cap
        self._counts, self._entries = f"{name}/values", Entries(store, name, stage.name)
        self._width = len(stage.arms)
        shape = (self._width, GROUPS)
        self._by_group = [_ByGroup(self._width * GROUPS) for _ in range(LAYERS)]
        self.by_bin = np.zeros((LAYERS, 0, self._width))
        self.group_totals = np.zeros((LAYERS, *shape))
        # The bins that lie far out in every tail are also kept as one, to save adding them up.
        self._is_far, self._far = np.zeros(0, np.bool_), np.zeros((LAYERS, *shape))

    def reserve(self, bins: int) -> None:
        if (had := self.by_bin.shape[1]) < bins:
            more = max(bins, 2 * had, 256) - had
            self.by_bin = np.pad(self.by_bin, [(0, 0), (0, more), (0, 0)])
            self._is_far = np.pad(self._is_far, (0, more))

    def rebuild(self) -> None:
        users = np.arange(self.stage.cells.size)
        places, tallies = self._entries.of(users)
        self._move(tallies, self._arms(users).take(places), self._weights(users).take(places), 1)

    def add(
        self, step: Change, by_user: Grouped, bins: Rows, sign: int, excluded: Mask | None = None
    ) -> None:
        """Add values, or with `sign` -1 take them back. Also moves users whose arm has changed."""
        before = self._weights(step.rows)
        self.stage.cells.add(by_user, {self._counts: sign})
        arms, after = self._arms(step.rows), self._weights(step.rows)
        moved = ((after != before) | (arms != step.arms_before)).nonzero()[0]
        if len(moved := moved[step.arms_before.take(moved) > 0]):
            places, tallies = self._entries.of(step.rows.take(moved))
            owners = moved.take(places)
            self._move(tallies, step.arms_before.take(owners), before.take(owners), -1)
            self._move(tallies, arms.take(owners), after.take(owners), 1)

        if by_user.distinct is not step.rows:
            arms, after = self._arms(by_user.distinct), self._weights(by_user.distinct)
        groups = self._groups(by_user.distinct, arms).take(by_user.places)
        weights = after.take(by_user.places)
        self._pour(0, groups, bins, sign, weights)
        kinds: Rows | int = ADDED if sign > 0 else REMOVED
        if excluded is not None and len(at := excluded.nonzero()[0]):
            self._pour(EXCLUDED, groups.take(at), bins.take(at), sign, weights.take(at))
            kinds = excluded * ADDED_AND_LEFT_OUT
        self._entries.add(by_user, bins, kinds)

    def exclude(self, rows: Rows, bins: Rows, sign: int) -> None:
        self._entries.add(Grouped(rows), bins, LEFT_OUT if sign > 0 else TAKEN_BACK)
        self._pour(EXCLUDED, self._groups(rows, self._arms(rows)), bins, sign, self._weights(rows))

    def tails(self, order: Rows, starts: Rows) -> Floats:
        """By layer, start, arm and group: the weight in the bins from that place in `order` on."""
        tails = np.zeros((LAYERS, len(starts), self._width, GROUPS))
        if not len(starts):
            return tails
        if self._is_far.take(order[: starts[-1]]).any():
            self._is_far[:], self._far[:] = False, 0.0
        places = starts[0] + np.flatnonzero(~self._is_far.take(order[starts[0] :]))
        bins, further = order.take(places), places.searchsorted(starts[-1] + _SLACK)
        within = np.array(places >= starts[:, None], np.float64)
        for layer in (at for at, each in enumerate(self._by_group) if each.is_used):
            by_group = self._by_group[layer].take(bins, len(self._is_far))
            near = within @ by_group
            np.add(near.reshape(tails.shape[1:]), self._far[layer], out=tails[layer])
            if further < len(bins):
                self._far[layer] += by_group[further:].sum(axis=0).reshape(self._width, GROUPS)
        self._is_far[bins[further:]] = True
        return tails

    def _arms(self, rows: Rows) -> Codes:
        arms: Codes = self.stage.cells["arm"].take(rows)
        return arms

    def _weights(self, rows: Rows) -> Floats:
        """The weight of each of a user's events. It moves only twice as their count doubles."""
        counts, weights = self.stage.cells.read(self._counts, rows), np.ones(len(rows))
        busy = (counts > self._cap).nonzero()[0]
        if len(busy := busy[~self._all_users["anonymous"].take(rows.take(busy))]):
            fraction, power = np.frexp(counts.take(busy))
            weights[busy] = capped(np.ldexp(np.floor(4 * fraction), power - 2), self._cap)
        return weights

    def _groups(self, rows: Rows, arms: Codes) -> Rows:
        """Each user's place by arm and group. `arms` are as a stage stores them."""
        hashes = (self._all_users["key"].take(rows) >> np.uint64(48)).view(np.intp)
        groups: Rows = (arms.astype(np.intp) - 1) * GROUPS + (hashes & GROUPS - 1)
        return groups

    def _move(self, tallies: Tallies, arms: Codes, weights: Floats, sign: int) -> None:
        groups = self._groups(tallies.rows, arms)
        for first, counts in ((0, tallies.counts), (EXCLUDED, tallies.excluded)):
            if len(at := counts.nonzero()[0]):
                parts = groups.take(at), tallies.bins.take(at), sign * counts.take(at)
                self._pour(first, *parts, weights.take(at))

    def _pour(
        self, first: int, groups: Rows, bins: Rows, counts: ArrayLike, weights: Floats
    ) -> None:
        """Add to the pair of layers that begins at `first`."""
        cells = self._width * GROUPS * bins + groups
        by_bin, far = cells // GROUPS, self._is_far.take(bins).nonzero()[0]
        each = np.full(len(bins), counts, np.float64)
        for layer, amounts in ((first + DECLARED, each * weights), (first + PER_REQUEST, each)):
            self._by_group[layer].add(cells, amounts, len(self._is_far))
            np.add.at(self.by_bin[layer].reshape(-1), by_bin, amounts)
            np.add.at(self.group_totals[layer].reshape(-1), groups, amounts)
            np.add.at(self._far[layer].reshape(-1), groups.take(far), amounts.take(far))
