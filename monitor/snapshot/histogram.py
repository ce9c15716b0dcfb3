"""The histograms of one quantile metric, by stage and arm."""

from functools import cached_property
from itertools import product

import numpy as np
from msgspec import Struct, structs

from monitor.arrays import ARMS, Floats, Rows
from monitor.snapshot.adding import added
from monitor.snapshot.stages import arm_weight
from monitor.snapshot.weightings import DECLARED, PER_REQUEST, WHOLE
from monitor.stats.quantile import Distribution, tail_moments
from monitor.stats.summary import Moments

# A histogram has a layer for each of DECLARED and PER_REQUEST. Each has another, so many further
# on, of the events that are not eligible.
EXCLUDED = 2
LAYERS = 4
GROUPS = 128  # Users are dealt into groups by their hash, for `stats.quantile.tail_moments`.

_NEAR = range(-2, 3)  # A quantile seldom moves by more bins between two looks.


class Histogram(Struct, frozen=True, eq=False, dict=True):
    """Bins are in rising order. Groups are many, so they are given only for a few tails."""

    codes: Rows  # Of the bins, the same in every shard.
    lowest: Floats  # The least value that each bin has had.
    highest: Floats
    by_bin: dict[float, Floats]  # By share; then by layer, bin and arm.
    probes: Rows  # The codes at which tails begin.
    tails: dict[float, Floats]  # By share; then by layer, probe, arm and group.
    totals: dict[float, Floats]  # By share; then by layer, arm and group.
    arms: tuple[int, ...] = ARMS  # Their numbers in the whole run.
    canaries: int = 1

    def __add__(self, other: "Histogram") -> "Histogram":
        """Both must have the same probes."""
        codes = np.union1d(self.codes, other.codes)
        lowest, highest = np.full(len(codes), np.inf), np.full(len(codes), -np.inf)
        by_bin: dict[float, Floats] = {}
        for part in (self, other):
            at = codes.searchsorted(part.codes)
            lowest[at] = np.minimum(lowest[at], part.lowest)
            highest[at] = np.maximum(highest[at], part.highest)
            for share, weights in part.by_bin.items():
                by_bin.setdefault(share, np.zeros((LAYERS, len(codes), len(self.arms))))[:, at] += (
                    weights
                )
        tails, totals = added(self.tails, other.tails), added(self.totals, other.totals)
        return Histogram(
            codes, lowest, highest, by_bin, self.probes, tails, totals, self.arms, self.canaries
        )

    def with_tails(self, probes: Rows, tails: dict[float, Floats]) -> "Histogram":
        probed = structs.replace(self, probes=probes, tails=tails)
        probed.__dict__["_distributions"] = self._distributions
        return probed

    def distribution(self, arm: int, scope: float, view: int) -> Distribution | None:
        return self._distributions.get((arm, scope, view))

    def tail(self, arm: int, scope: float, view: int, cut: int, users: float) -> Moments:
        """The moments of the share of the arm's weight in the bins from `cut` up."""
        totals = self._blend(self.totals, None, arm, scope, view)
        if cut == len(self.codes) or not len(self.probes):
            return tail_moments(np.zeros(GROUPS), totals, users)
        code, probes = self.codes.item(cut), self.probes.tolist()
        probe = probes.index(code) if code in probes else int(np.abs(self.probes - code).argmin())
        return tail_moments(self._blend(self.tails, probe, arm, scope, view), totals, users)

    def cuts(self, quantile: float, *, near: bool = False) -> list[int]:
        """The codes of the bins at which some view's tail begins, and if asked those `near`."""
        cuts = {each.cut(quantile) for each in self._distributions.values() if each}
        at = {cut + step for cut in cuts for step in _NEAR} if near else cuts
        return [self.codes.item(cut) for cut in sorted(at) if 0 <= cut < len(self.codes)]

    @cached_property
    def _distributions(self) -> dict[tuple[int, float, int], Distribution | None]:
        """By arm, scope and view."""
        scopes = [WHOLE] * any(share < 1 for share in self.by_bin) + [*self.by_bin]
        views = list(product(range(len(self.arms)), scopes, (DECLARED, PER_REQUEST)))
        weights = [self._blend(self.by_bin, slice(None), *view) for view in views]
        rows = np.array(weights).reshape(len(views), len(self.codes))
        return dict(zip(views, Distribution.of_each(self.lowest, self.highest, rows), strict=True))

    def _blend(
        self,
        layers: dict[float, Floats],
        part: int | slice | None,
        arm: int,
        scope: float,
        view: int,
    ) -> Floats:
        """A stage's eligible events, or all events of the compared stages.

        `part` is of the axis between the layers and the arms, if there is one.
        """
        at = (arm,) if part is None else (part, arm)
        if scope != WHOLE:
            eligible: Floats = layers[scope][view, *at] - layers[scope][view + EXCLUDED, *at]
            return eligible
        parts: list[Floats] = [
            arm_weight(share, self.arms[arm], self.canaries) * each[view, *at]
            for share, each in layers.items()
            if share < 1
        ]
        return sum(parts[1:], parts[0])
