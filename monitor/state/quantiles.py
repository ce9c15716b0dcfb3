"""The histograms of one quantile metric over all stages."""

from collections.abc import Sequence

import numpy as np

from monitor.arrays import CANARY, CONTROL, Codes, Floats, Rows
from monitor.contract import Metric
from monitor.state.histograms import CAPPED, Bins, Change, StageHistogram
from monitor.state.index import Index, distinct
from monitor.state.stage import Stage, Step
from monitor.state.table import Shelf
from monitor.stats.quantile import Distribution, tail_moments
from monitor.stats.summary import Moments

Blend = Sequence[tuple[Stage, int, float]]  # Layers of stages, each with its weight.


class Quantiles:
    def __init__(
        self, shelf: Shelf, name: str, metric: Metric, users: Index, *, cap: float, coarse: bool
    ) -> None:
        self._shelf, self._name, self._metric, self._users = shelf, name, metric, users
        self.quantile, self._cap = metric.quantile or 0.5, cap
        self._groups = 32 if coarse else 128
        self._bins = Bins(shelf.table(f"{name}/bins"), metric, coarse)
        self._stages: dict[str, StageHistogram] = {}
        self._facts = shelf.facts(f"{name}/scores", lines=None)

    def reserve(self, stages: list[Stage], users: int) -> None:
        for stage in stages:
            if stage.name not in self._stages:
                name = f"{self._name}/{stage.name}/histogram"
                opened = StageHistogram(self._shelf, name, stage, self._cap, self._groups)
                self._stages[stage.name] = opened
                opened.reserve(len(self._bins))
                opened.rebuild(self._users.table["key"])
            self._stages[stage.name].users.reserve(users)

    def add(self, stage: Stage, step: Step, rows: Rows, values: Floats) -> None:
        known = np.isfinite(values)
        self._add(stage, Change(step.rows, step.seats_before), rows[known], values[known], 1)

    def amend(self, stage: Stage, rows: Rows, values: Floats, sign: int) -> None:
        """Add known values that were matched to an exposure, or with `sign` -1 take them back."""
        users = distinct(rows)
        self._add(stage, Change(users, stage.cells["seat"].take(users)), rows, values, sign)

    def _add(self, stage: Stage, change: Change, rows: Rows, values: Floats, sign: int) -> None:
        bins = self._bins.add(values)
        for histogram in self._stages.values():
            histogram.reserve(len(self._bins))
        self._stages[stage.name].add(change, self._users.table["key"], rows, bins, sign)

    def set_aside(self, stage: Stage, rows: Rows, values: Floats, sign: int) -> None:
        keys = self._users.table["key"]
        self._stages[stage.name].set_aside(keys, rows, self._bins.add(values), sign)

    def distribution(self, arm: int, blend: Blend) -> Distribution | None:
        weights = np.zeros(len(self._bins))
        for stage, layer, weight in blend:
            weights += weight * self._stages[stage.name].by_bin[layer, : len(weights), arm]
        return Distribution.of(*self._bins.edges, weights.take(self._bins.order))

    def tail(self, arm: int, blend: Blend, cut: int, users: float) -> Moments:
        """The moments of the share of the arm's weight in the bins from `cut` up."""
        tails, totals = np.zeros((2, self._groups))
        for stage, layer, weight in blend:
            histogram = self._stages[stage.name]
            if histogram.group_totals[layer].any():
                tails += weight * histogram.by_group[layer][self._bins.order[cut:], arm].sum(axis=0)
                totals += weight * histogram.group_totals[layer, arm]
        return tail_moments(tails, totals, users)

    def score(self, values: Floats, arms: Codes) -> Floats:
        """1 for a control value beyond the control's quantile, or a canary's a margin beyond that.

        The canary's share of ones exceeds the control's when its quantile is worse by more than
        the margin. So this rate stands in for the quantile in views that keep no histogram.
        """
        if self._facts["lines"] is None:
            return np.zeros(len(values))
        lines = np.where(arms == CANARY, *self._facts["lines"][::-1])
        return np.array(self._metric.harm * (values - lines) > 0, np.float64)

    def redraw(self, stages: list[Stage]) -> None:
        """Move the lines of `score` to where the control's quantile now is."""
        blend = [(stage, CAPPED, stage.weight(CONTROL)) for stage in stages if stage.compared]
        if self._metric.margin and (control := self.distribution(CONTROL, blend)):
            line = float(f"{control.value(self.quantile):.9g}")  # Rounding must not move a tie.
            self._facts["lines"] = [line, line + self._metric.harm * self._metric.margin.at(line)]
