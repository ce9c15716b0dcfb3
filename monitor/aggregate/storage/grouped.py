"""Events grouped by their rows. They are sorted once, for all that is kept of each user."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Floats, Mask, Rows


class Grouped:
    """
    >>> by_user = Grouped(np.array([7, 2, 7]))
    >>> by_user.distinct.tolist(), by_user.sums(np.array([1.0, 2.0, 4.0])).tolist()
    ([2, 7], [2.0, 5.0])
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        ordered = rows << 32 | np.arange(len(rows))
        ordered.sort()
        self.order: Rows = ordered & 0xFFFFFFFF  # Of the events: by row, and then as they came.
        self.ordered: Rows = ordered >> 32  # Their rows.
        edges = np.append(run_starts(self.ordered), True).nonzero()[0]
        self.starts, self.counts = edges[:-1], edges[1:] - edges[:-1]
        self.distinct = self.ordered.take(self.starts)
        self.places = np.empty(len(rows), np.intp)  # By event: its row's place in `distinct`.
        self.places[self.order] = np.arange(len(self.starts)).repeat(self.counts)

    def where(self, kept: Mask) -> "Grouped":
        return self if kept.all() else Grouped(self.rows.compress(kept))

    def sums(self, amounts: Floats | float) -> Floats:
        """By distinct row."""
        if not isinstance(amounts, np.ndarray):
            return self.counts * float(amounts)
        return np.asarray(np.bincount(self.places, amounts), np.float64)


def distinct(rows: Rows) -> Rows:
    """The distinct rows, in order."""
    ordered = np.sort(rows.astype(np.int32))  # Much quicker than numpy.unique.
    return ordered.compress(run_starts(ordered)).astype(np.intp)


def run_starts(values: NDArray[Any]) -> Mask:
    """Where a value differs from the one before it, and the first."""
    first = np.empty(len(values), np.bool_)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first
