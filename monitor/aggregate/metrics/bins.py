"""The log-spaced bins of a quantile's histograms."""

import numpy as np

from monitor.aggregate.storage.table import Table
from monitor.arrays import Floats, Rows
from monitor.contract import Metric

_SMALLEST = 1e-12  # Sizes below it share the bin of zero.


class Bins:
    """The bins that have had a value, each with the least and greatest that it had.

    Those make exact edges for data that is already rounded. A limit always falls on an edge.
    """

    def __init__(self, table: Table, metric: Metric) -> None:
        for column in ("lowest", "highest"):
            table.declare(column, np.float64)
        self._table = table
        relative = metric.margin.relative if metric.margin else None
        self._width = min(max((relative or 0.0) / 20, 0.0025), 0.01)
        self._limit, self._harm = metric.limit, metric.harm
        self._arrange()

    def __len__(self) -> int:
        return self._table.size

    @property
    def edges(self) -> tuple[Floats, Floats]:
        return self._table["lowest"].take(self.order), self._table["highest"].take(self.order)

    def codes(self, values: Floats) -> Rows:
        """Numbers that name these values' bins in every shard, and rise with them."""
        steps = np.ceil(np.log((np.abs(values) / _SMALLEST).clip(1.0, np.inf)) / self._width)
        codes: Rows = 2 * np.copysign(steps, values).astype(np.intp)
        if self._limit is not None:
            codes += values > self._limit if self._harm > 0 else values >= self._limit
        return codes

    def add(self, values: Floats) -> Rows:
        """Each value's bin."""
        table, codes = self._table, self.codes(values)
        bins: Rows = self._by_code.take(codes - self._below, mode="clip")
        if len(new := (bins < 0).nonzero()[0]):
            firsts = new.take(np.unique(codes.take(new), return_index=True)[1])
            added = table.append(len(firsts))
            table["lowest"][added] = table["highest"][added] = values.take(firsts)
            self._arrange()
            bins = self._by_code.take(codes - self._below)
        np.minimum.at(table["lowest"], bins, values)
        np.maximum.at(table["highest"], bins, values)
        table.mark(bins)
        return bins

    def _arrange(self) -> None:
        codes = self.codes(self._table["lowest"][: len(self)])
        self.order = np.argsort(codes)
        self.rising = codes.take(self.order)
        least, most = self.rising[[0, -1]].tolist() if len(self) else (0, 0)
        self._below: int = least - 1  # Codes beyond either end fall on a -1 too.
        self._by_code: Rows = np.full(most - least + 3, -1)
        self._by_code[codes - self._below] = np.arange(len(self))
