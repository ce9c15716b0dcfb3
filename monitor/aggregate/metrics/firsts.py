"""Each user's earliest value in a stage: the one closed observation of the exact method."""

import numpy as np

from monitor.aggregate.stage import Stage, Step, take_lead
from monitor.aggregate.storage.table import StateStore, Table
from monitor.arrays import Codes, Floats, Rows
from monitor.stats import exact


class Firsts:
    def __init__(self, store: StateStore, name: str, bounds: tuple[float, float]) -> None:
        self._store, self._name, self.bounds = store, name, bounds
        self._cells: dict[str, Table] = {}
        self.histograms: dict[float, Floats] = {}  # By share, then arm.

    def reserve(self, stages: list[Stage], users: int) -> None:
        for stage in stages:
            if stage.name not in self._cells:
                name = f"{self._name}/{stage.name}/first"
                cells = self._store.table(name, seen=np.bool_, rank=np.float64, value=np.float64)
                self._cells[stage.name] = cells
                self.histograms[stage.share] = np.zeros((len(stage.arms), exact.GRID.size))
                rows = np.arange(cells.size)
                self._account(stage, rows, stage.cells["arm"].take(rows), 1)
            self._cells[stage.name].reserve(users)

    def add(self, stage: Stage, step: Step, values: Floats) -> None:
        cells, (lowest, highest) = self._cells[stage.name], self.bounds
        self._account(stage, step.rows, step.arms_before, -1)
        known = np.isfinite(values)
        rows, values = step.visits.row[known], values[known]
        cells.mark(rows)
        cells["rank"][rows[~cells["seen"].take(rows)]] = np.inf
        cells["seen"][rows] = True
        leading = take_lead(cells["rank"], rows, step.ranks[known])
        cells["value"][rows.take(leading)] = (values.take(leading) - lowest) / (highest - lowest)
        self._account(stage, step.rows, stage.cells["arm"].take(step.rows), 1)

    def _account(self, stage: Stage, rows: Rows, arms: Codes, sign: int) -> None:
        cells = self._cells[stage.name]
        for arm in stage.arms:
            values = cells["value"].take(rows[cells["seen"].take(rows) & (arms == arm + 1)])
            self.histograms[stage.share][arm] += sign * exact.histogram(values)
