"""Per-user totals of one metric, and each arm's summaries of them.

A summary is a sum over users, so it is kept current by taking out the terms of the users who are
about to change and putting their new terms in. It can always be rebuilt from the totals.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from monitor.aggregate.metrics.cells import Cells
from monitor.aggregate.metrics.covariates import Covariates
from monitor.aggregate.metrics.history import History
from monitor.aggregate.metrics.terms import Block, Inputs, summarise, summarise_missing
from monitor.aggregate.stage import Stage
from monitor.aggregate.storage.grouped import Grouped
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.visits import Readings, Visits
from monitor.arrays import Floats, Mask, Rows
from monitor.contract import Metric
from monitor.snapshot.metrics import MISSING, VIEWS, ArmSums, Sums, ValueCounts
from monitor.snapshot.weightings import DECLARED, WHOLE, Weightings
from monitor.stats.summary import N, X

_MAX_CANCELLATION = 1e4  # Sums of squares this many times their residual have lost too many digits.
_AT_ONCE = 1 << 13  # Users times metrics. So many stay in the processor's cache.


class _State(Struct):
    counts: ValueCounts = ValueCounts()
    any_missing: bool = False


class Totals:
    def __init__(
        self, store: StateStore, name: str, metric: Metric, plan: Weightings, arms: range
    ) -> None:
        self.metric, self.plan = metric, plan
        self._name, name = name, f"all/{name}"
        self._cells: dict[float, Cells] = {}  # By share.
        self.history = History(store, f"{name}/history", scaled=metric.kind != "rate")
        self.covariates = None
        if metric.covariates:
            self.covariates = Covariates(store, f"{name}/covariates", metric.covariates)
        self.state = store.state(name, _State)
        self.state.any_missing |= plan.sampled
        self.stale = False  # The summaries must be rebuilt before they are read.
        self._sums: list[Sums] = [{} for _ in arms]
        self._shifts = [0.0] * len(arms)
        self._peaks = [0.0] * len(arms)

    @property
    def arms(self) -> tuple[ArmSums, ...]:
        """Arrays of sums are replaced and never changed, so these need no copies."""
        return tuple(map(ArmSums, map(dict, self._sums), self._shifts))

    def reserve(self, stages: list[Stage], users: int) -> None:
        for stage in stages:
            if stage.share not in self._cells:
                self._open(stage)
        self.history.cells.reserve(users)
        if self.covariates:
            self.covariates.cells.reserve(users)

    def expect(self, stage: Stage, readings: Readings) -> None:
        """Call before the stage counts these events."""
        if not np.isfinite(readings[0]).all():
            self._cells[stage.share].keep_own_counts(alike_so_far=True)

    def add(self, stage: Stage, visits: Visits, readings: Readings, excluded: Mask | None) -> None:
        cells, known = self._cells[stage.share], np.isfinite(readings[0])
        by_user, counts = visits.by_user, 1.0 if visits.count is None else visits.count
        values, amounts = readings[0], self._amounts(readings)
        if not known.all():
            if (missing := np.isnan(values)).any():
                cells.add_missing(by_user, counts * missing)
                self.count_missing()
            values, counts = values[known], counts * known
            amounts = [np.where(known, each, 0.0) for each in amounts]
        self._classify(values, 1)
        cells.add(by_user, amounts if visits.count is None else [counts * amounts[0]], counts)
        if excluded is not None and len(at := excluded.nonzero()[0]):
            times = counts.take(at) if isinstance(counts, np.ndarray) else counts
            cells.exclude(by_user.where(excluded), [each.take(at) for each in amounts], times)

    def count_missing(self) -> None:
        """From now on, summarise the share of events without a value."""
        self.stale |= not self.state.any_missing
        self.state.any_missing = True

    def amend(self, stage: Stage, rows: Rows, readings: Readings, sign: int) -> None:
        """Add known values that were matched to an exposure, or with `sign` -1 take them back."""
        self._classify(readings[0], sign)
        amounts = [sign * each for each in self._amounts(readings)]
        counts = sign if self.metric.window is None else None
        self._cells[stage.share].add(Grouped(rows), amounts, counts)

    def closed(self, stage: Stage, rows: Rows) -> Mask:
        """In a metric with a window, a user's count is 1 once that has closed and 0 before."""
        return self._cells[stage.share].counts(rows) > 0

    def close(self, stage: Stage, rows: Rows, closed: Mask) -> None:
        self._cells[stage.share].set_counts(rows, closed.astype(np.float64))

    def exclude(self, stage: Stage, rows: Rows, readings: Readings, sign: int | Floats) -> None:
        """Leave events out of the eligible views so many times, or below 0 take them back in."""
        self._cells[stage.share].exclude(Grouped(rows), self._amounts(readings), sign)

    def inputs(self, block: Block) -> Inputs:
        past = self.history.predict(block.rows)
        if self.covariates:
            past = self.covariates.added_to(past, block.rows)
        return Inputs(self._cells, self.plan, self._shifts, past, bool(self.metric.denominator))

    def account(self, block: Block, by_arm: dict[int, Sums], sign: int) -> None:
        if self.state.any_missing:
            for arm, terms in summarise_missing(block, self._cells, self.plan).items():
                by_arm[arm][WHOLE, MISSING] = terms
        change = np.add if sign > 0 else np.subtract
        for arm, added in by_arm.items():
            sums = self._sums[arm]
            for key, terms in added.items():
                sums[key] = change(sums.get(key, 0.0), terms)
            self._peaks[arm] = max(self._peaks[arm], sums[WHOLE, VIEWS][DECLARED, X, X])

    def lost_precision(self) -> bool:
        """Whether cancellation has eaten into a variance. If so, recentre for the rebuild."""
        lost = False
        for arm, sums in enumerate(self.arms):
            if (summary := sums.summary(WHOLE, DECLARED)).users:
                rounding = (1e-14 * summary.mean) ** 2 * summary.products[N][N]
                if self._peaks[arm] > _MAX_CANCELLATION * max(summary.scatter(X, X), rounding):
                    self._shifts[arm], lost = summary.mean, True
        return lost

    def forget(self) -> None:
        self._sums, self.stale = [{} for _ in self._sums], False
        self._peaks = [0.0] * len(self._sums)

    def _open(self, stage: Stage) -> None:
        cells = Cells(self._name, stage, ratio=bool(self.metric.denominator))
        self._cells[stage.share] = cells
        if self.metric.joined:
            cells.keep_own_counts(alike_so_far=False)

    def _classify(self, values: Floats, sign: int) -> None:
        counts = len(values), np.count_nonzero(values == 0), np.count_nonzero(values < 0)
        self.state.counts += ValueCounts(*(sign * int(count) for count in counts))

    def _amounts(self, readings: Readings) -> list[Floats]:
        """What each event adds to a cell's sum, and to a ratio's base."""
        return list(readings[1:] if self.metric.kind == "quantile" else readings)


def account(ledgers: Sequence[Totals], block: Block, sign: int) -> None:
    """Put these users' terms into their arms' summaries, or with `sign` -1 take them out."""
    by_form: dict[Hashable, list[tuple[Totals, Inputs]]] = defaultdict(list)
    for totals in ledgers:
        inputs = totals.inputs(block)
        by_form[inputs.form].append((totals, inputs))
    step = max(_AT_ONCE // len(block.rows), 1)
    for alike in by_form.values():
        for start in range(0, len(alike), step):
            some, given = zip(*alike[start : start + step], strict=True)
            for totals, by_arm in zip(some, summarise(block, given), strict=True):
                totals.account(block, by_arm, sign)
