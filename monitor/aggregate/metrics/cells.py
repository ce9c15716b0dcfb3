"""One metric's totals for each user in one stage."""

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
        self.events = self.read("events")
        if stage.compared:
            scales = [arm_weight(stage.share, arm, stage.canaries) for arm in stage.arms]
            self.scales: Floats = np.array(scales).take(arms)

    def read(self, column: str) -> Floats:
        """With zeros for users who are not in their given arm in this stage."""
        by_user = self.stage.cells.read(column, self.rows)
        return by_user if self._present is None else by_user * self._present


class Cell(NamedTuple):
    """Some users' totals."""

    counts: Floats
    sums: Floats
    bases: Floats  # What the sums are divided by.


class Cells:
    """Columns of the stage's table. Until an event lacks its value, the stage's counts serve."""

    def __init__(self, name: str, stage: Stage, *, ratio: bool) -> None:
        self._table, parts = stage.cells, ["sum", "base"] if ratio else ["sum"]
        self._counts, self._missing = f"{name}/count", f"{name}/missing"
        self._sums = [f"{name}/{part}" for part in parts]
        self._excluded = [f"{name}/excluded/{part}" for part in ("count", *parts)]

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
        self._table.add(by_user, {self._missing: counts})

    def exclude(self, by_user: Grouped, amounts: list[Floats], times: Floats | float) -> None:
        parts = [times, *(times * each for each in amounts)]
        self._table.add(by_user, dict(zip(self._excluded, parts, strict=True)))

    def counts(self, rows: Rows) -> Floats:
        return self._table.read(self._counts, rows)

    def set_counts(self, rows: Rows, counts: Floats) -> None:
        self._table.put(self._counts, rows, counts)
        self._table.mark(rows)

    def read(self, members: Members) -> Cell:
        counts = members.read(self._counts) if self._counts in self._table else members.events
        sums, *bases = map(members.read, self._sums)
        return Cell(counts, sums, bases[0] if bases else counts)

    def eligible(self, members: Members, whole: Cell) -> Cell:
        """`whole` less the events that are excluded. It is `whole` itself if none are."""
        name, *parts = self._excluded
        if name not in self._table or not (excluded := members.read(name)).any():
            return whole
        left = (whole.counts > excluded).astype(np.float64)  # Rounding must leave no trace.
        counts = left * (whole.counts - excluded)
        pairs = zip(whole[1:], parts, strict=False)
        sums, *bases = (left * (total - members.read(part)) for total, part in pairs)
        return Cell(counts, sums, bases[0] if bases else counts)

    def read_missing(self, members: Members) -> Floats:
        return members.read(self._missing)
