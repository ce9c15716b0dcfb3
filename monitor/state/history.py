"""What each user's events before the rollout say about them, for one metric."""

import math

import numpy as np

from monitor.arrays import Floats, Rows
from monitor.state.table import Shelf
from monitor.state.visits import Readings


class History:
    def __init__(self, shelf: Shelf, name: str) -> None:
        self.cells = shelf.table(name, count=np.uint32, sum=np.float64, base=np.float64)
        self._facts = shelf.facts(name, count=0, sum=0.0, base=0.0, lowest=math.inf, highest=0.0)

    def __bool__(self) -> bool:
        return bool(self._facts["base"] > 0 and self._facts["highest"] > self._facts["lowest"])

    def add(self, rows: Rows, readings: Readings) -> None:
        known = np.flatnonzero(np.isfinite(readings[0]))
        if not len(known):
            return
        rows, values = rows.take(known), readings[0].take(known)
        bases = readings[1].take(known) if len(readings) > 1 else np.ones(len(known))
        self.cells.mark(rows)
        np.add.at(self.cells["count"], rows, np.uint32(1))
        np.add.at(self.cells["sum"], rows, values)
        np.add.at(self.cells["base"], rows, bases)
        facts = self._facts
        facts["highest"] = float(
            values.max(initial=facts["highest"] if facts["count"] else -np.inf)
        )
        facts["lowest"] = float(values.min(initial=facts["lowest"]))
        facts["count"] += len(known)
        facts["sum"] += float(values.sum())
        facts["base"] += float(bases.sum())

    @property
    def typical(self) -> float:
        return float(self._facts["sum"] / self._facts["base"])

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        """How far above `typical` each user's past puts them, and how many events say so.

        A past of k events is shrunk by k / (k + 1), since a short one is mostly noise.
        """
        counts = self.cells["count"].take(rows).astype(np.float64)
        bases = self.cells["base"].take(rows)
        excess = self.cells["sum"].take(rows) - self.typical * bases
        lifts = np.divide(excess, bases, out=np.zeros(len(rows)), where=bases > 0)
        return lifts * counts / (counts + 1), counts
