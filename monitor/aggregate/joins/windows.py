"""Closes users' windows. Only a closed window counts, so hurrying or delaying changes nothing."""

import heapq
import itertools
import math

import numpy as np

from monitor.aggregate.cohort import Cohort
from monitor.aggregate.joins.exposures import Exposures
from monitor.aggregate.stage import Stage
from monitor.aggregate.storage.grouped import distinct
from monitor.arrays import Floats, Rows


class Windows:
    """Of one metric in one stage. Which are closed follows from the first exposures alone."""

    def __init__(self, cohort: Cohort, exposures: Exposures, key: str, stage: Stage) -> None:
        self._cohort, self._exposures, self._key, self._stage = cohort, exposures, key, stage
        self._opened_by = math.inf  # Those opened by then are closed. So the first call scans all.
        self._open: list[tuple[float, int, Floats, Rows]] = []  # A heap of sorted batches.
        self._ticket = itertools.count()

    def opened(self, rows: Rows) -> None:
        """Note users whose first exposure is new, or now earlier."""
        times = self._exposures.first(self._stage, rows)
        order = np.argsort(times)
        self._push(times.take(order), rows.take(order))

    def close(self, opened_by: float) -> None:
        """Make the closed windows those that were opened by that time."""
        totals, stage = self._cohort.totals[self._key], self._stage
        if opened_by < self._opened_by:  # A raise has come to light that cuts some short.
            rows, self._open = np.flatnonzero(stage.cells["arm"][: stage.cells.size]), []
            self.opened(rows[self._exposures.first(stage, rows) > opened_by])
        else:
            due = [np.zeros(0, np.intp)]
            while self._open and self._open[0][0] <= opened_by:
                _, _, times, rows = heapq.heappop(self._open)
                count = int(times.searchsorted(opened_by, "right"))
                due.append(rows[:count])
                self._push(times[count:], rows[count:])
            rows = distinct(np.concatenate(due))
        self._opened_by = opened_by
        closed = self._exposures.first(stage, rows) <= opened_by
        if len(changed := np.flatnonzero(closed != totals.closed(stage, rows))):
            self._cohort.will_amend(rows[changed], {stage}, [self._key])
            totals.close(stage, rows[changed], closed[changed])

    def _push(self, times: Floats, rows: Rows) -> None:
        if len(rows):
            heapq.heappush(self._open, (float(times[0]), next(self._ticket), times, rows))
