"""One metric's totals for each user in one stage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.aggregate.stage import Stage
from monitor.aggregate.storage.grouped import Grouped
from monitor.arrays import Floats, Mask, Rows
from monitor.snapshot.stages import arm_weight


class Members:
    """Some users, as one stage has them. What several metrics read is read once."""

    def __init__(
        self, stage: Stage, rows: Rows, arms: Rows, present: Mask | None, *, changing: bool
    ) -> None:
        """`present` is None if all are. Unless `changing`, the stage's own summaries stay."""
        self.stage, self.rows, self._present, self.changing = stage, rows, present, changing
        if stage.compared:
            scales = [arm_weight(stage.share, arm, stage.canaries) for arm in stage.arms]
            self.scales: Floats = np.array(scales).take(arms)

    def read(self, columns: Sequence[str]) -> Floats:
        """By column and user. With zeros for users who are not in their given arm in this stage."""
        table, found = self.stage.cells, np.empty((len(columns), len(self.rows)))
        for row, column in zip(found, columns, strict=True):
            row[:] = table[column].take(self.rows) if column in table else 0.0
        return found if self._present is None else found * self._present


class Cell(NamedTuple):
    """Some users' totals, by metric and user."""

    counts: Floats
    sums: Floats
    bases: Floats  # What the sums are divided by.


class Cells:
    """Columns of the stage's table. Until an event lacks its value, the stage's counts serve."""

    def __init__(self, name: str, stage: Stage, *, ratio: bool) -> None:
        self._table, parts = stage.cells, ["sum", "base"] if ratio else ["sum"]
        self._counts, self.missing = f"{name}/count", f"{name}/missing"
        self._sums = [f"{name}/{part}" for part in parts]
        self.excluded = [f"{name}/excluded/{part}" for part in ("count", *parts)]

    @property
    def columns(self) -> list[str]:
        """Those of a `Cell`, as `excluded` are of the events that are not eligible."""
        return [self._counts if self._counts in self._table else "events", *self._sums]

    def keep_own_counts(self, *, alike_so_far: bool) -> None:
        if self._counts not in self._table:
            rows = np.arange(self._table.size * alike_so_far)
            self._table.put(self._counts, rows, self._table.read("events", rows))
            self._table.mark(rows)

    def add(self, by_user: Grouped, amounts: list[Floats], counts: Floats | float | None) -> None:
        """With `counts` of None they stay as they are."""
        columns: dict[str, Floats | float] = dict(zip(self._sums, amounts, strict=True))
        if counts is not None and self._counts in self._table:
            columns[self._counts] = counts
        self._table.add(by_user, columns)

    def add_missing(self, by_user: Grouped, counts: Floats | float) -> None:
        self._table.add(by_user, {self.missing: counts})

    def exclude(self, by_user: Grouped, amounts: list[Floats], times: Floats | float) -> None:
        parts = [times, *(times * each for each in amounts)]
        self._table.add(by_user, dict(zip(self.excluded, parts, strict=True)))

    def counts(self, rows: Rows) -> Floats:
        return self._table.read(self._counts, rows)

    def set_counts(self, rows: Rows, counts: Floats) -> None:
        self._table.put(self._counts, rows, counts)
        self._table.mark(rows)


def read_cells(members: Members, metrics: Sequence[Cells]) -> tuple[Cell, Cell]:
    """The totals of all events, and of the eligible ones: the same object if none is excluded.

    Either all of the metrics are ratios, or none is.
    """
    whole = [members.read(each) for each in zip(*(m.columns for m in metrics), strict=True)]
    counts, *sums = zip(*(each.excluded for each in metrics), strict=True)
    if not (excluded := members.read(counts)).any():
        return (cell := _cell(*whole)), cell
    left = (whole[0] > excluded).astype(np.float64)  # Rounding must leave no trace of the others.
    parts = zip(whole, [excluded, *map(members.read, sums)], strict=True)
    return _cell(*whole), _cell(*(left * (total - part) for total, part in parts))


def _cell(counts: Floats, sums: Floats, bases: Floats | None = None) -> Cell:
    return Cell(counts, sums, counts if bases is None else bases)
