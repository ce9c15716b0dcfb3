"""The histograms of one quantile metric over all stages."""

from collections.abc import Sequence

import numpy as np

from monitor.aggregate.metrics.bins import Bins
from monitor.aggregate.metrics.histograms import Change, StageHistogram
from monitor.aggregate.stage import Stage, Step
from monitor.aggregate.storage.grouped import Grouped
from monitor.aggregate.storage.table import StateStore, Table
from monitor.arrays import Floats, Mask, Rows
from monitor.contract import Metric
from monitor.snapshot.histogram import Histogram


class Quantiles:
    def __init__(
        self, store: StateStore, name: str, metric: Metric, users: Table, cap: float, arms: range
    ) -> None:
        self._store, self._name, self._users, self._cap = store, name, users, cap
        self._quantile, self._arms = metric.quantile or 0.5, tuple(arms)
        self._bins = Bins(store.table(f"all/{name}/bins"), metric)
        self._stages: dict[float, StageHistogram] = {}

    def reserve(self, stages: list[Stage], users: int) -> None:
        for stage in stages:
            if stage.share not in self._stages:
                opened = StageHistogram(self._store, self._name, stage, self._users, self._cap)
                self._stages[stage.share] = opened
                opened.reserve(len(self._bins))
                opened.rebuild()

    def add(self, stage: Stage, step: Step, values: Floats, excluded: Mask | None) -> None:
        by_user = step.visits.by_user.where(known := np.isfinite(values))
        if by_user is not step.visits.by_user:
            values, excluded = values[known], None if excluded is None else excluded[known]
        change = Change(step.rows, step.arms_before)
        self._stages[stage.share].add(change, by_user, self._binned(values), 1, excluded)

    def amend(self, stage: Stage, rows: Rows, values: Floats, sign: int) -> None:
        """Add known values that were matched to an exposure, or with `sign` -1 take them back."""
        by_user = Grouped(rows)
        change = Change(by_user.distinct, stage.cells["arm"].take(by_user.distinct))
        self._stages[stage.share].add(change, by_user, self._binned(values), sign)

    def exclude(self, stage: Stage, rows: Rows, values: Floats, sign: int) -> None:
        self._stages[stage.share].exclude(rows, self._binned(values), sign)

    def snapshot(self, probes: Sequence[int] | None) -> Histogram:
        """With the groups of the tails that begin at the `probes`; by default, of its own."""
        (lowest, highest), order = self._bins.edges, self._bins.order
        codes, stages = self._bins.rising, self._stages.items()
        by_bin = {share: each.by_bin.take(order, axis=1) for share, each in stages}
        totals = {share: each.group_totals.copy() for share, each in stages}
        histogram = Histogram(
            codes, lowest, highest, by_bin, codes[:0], {}, totals, self._arms, len(self._arms) - 1
        )
        if probes is None:
            probes = histogram.cuts(self._quantile)
        starts = codes.searchsorted(probes)
        tails = {share: each.tails(order, starts) for share, each in stages}
        return histogram.with_tails(np.array(probes, np.intp), tails)

    def _binned(self, values: Floats) -> Rows:
        bins = self._bins.add(values)
        for histogram in self._stages.values():
            histogram.reserve(len(self._bins))
        return bins
