"""What each user's events before the rollout say about them, for one metric."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.aggregate.storage.grouped import Grouped
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.visits import Readings
from monitor.arrays import Floats, Rows
from monitor.snapshot.metrics import HistoryTotals


class Past(NamedTuple):
    """By user."""

    # A row for how far above the typical level their past puts them, and any for covariates.
    predictors: Floats
    counts: Floats | float  # The events of their past.
    levels: Floats | float  # Their spread, as a multiple of the typical one.


class _State(Struct):
    totals: HistoryTotals = HistoryTotals()


class History:
    def __init__(self, store: StateStore, name: str, *, scaled: bool) -> None:
        """With `scaled`, values spread in proportion to their level."""
        self.cells = store.table(name)
        self._state, self._scaled, self._adopted = store.state(name, _State), scaled, False
        self.level = self.totals.level

    @property
    def totals(self) -> HistoryTotals:
        return self._state.totals

    def adopt(self, level: float | None) -> None:
        """Use the level of all shards' history, not of this one's."""
        self.level, self._adopted = level, True

    def add(self, rows: Rows, readings: Readings) -> None:
        known = np.flatnonzero(np.isfinite(readings[0]))
        if not len(known):
            return
        rows, values = rows.take(known), readings[0].take(known)
        bases = readings[1].take(known) if len(readings) > 1 else np.ones(len(known))
        self.cells.add(Grouped(rows), {"count": 1.0, "sum": values, "base": bases})
        totals = map(float, (values.sum(), bases.sum(), values.min(), values.max()))
        self._state.totals += HistoryTotals(len(known), *totals)
        if not self._adopted:
            self.level = self.totals.level

    def predict(self, rows: Rows) -> Past | None:
        """A past of k events is shrunk by k / (k + 1), since a short one is mostly noise."""
        if (typical := self.level) is None:
            return None
        counts, sums, bases = (self.cells.read(name, rows) for name in ("count", "sum", "base"))
        excess = sums - typical * bases
        lifts = np.divide(excess, bases, out=np.zeros(len(rows)), where=bases > 0)
        lifts *= counts / (counts + 1)
        scaled = self._scaled and typical > 0
        levels = np.minimum(np.maximum(1 + lifts / typical, 0.25), 4.0) if scaled else 1.0
        return Past(lifts[None], counts, levels)
