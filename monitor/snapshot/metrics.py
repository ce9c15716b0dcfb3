"""What is known of one metric: each arm's summaries, and counts of what its events held."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.arrays import Floats
from monitor.snapshot.adding import added
from monitor.snapshot.histogram import Histogram
from monitor.snapshot.weightings import ACTIVITY_LEVELS
from monitor.stats.summary import H, N, Summary, X, shifted_cubes

MAX_EXAMPLES = 20
VIEWS, CUBES, MISSING, ACTIVITY = "views", "cubes", "missing", "activity"
_NO_ACTIVITY = np.zeros((ACTIVITY_LEVELS, H, H))

Sums = dict[tuple[float, str], Floats]  # By scope, and by one of the four names above.


class ArmSums(Struct, frozen=True, eq=False):
    """Sums over one arm's users of products of their terms: see `stats.summary`."""

    sums: Sums
    shift: float  # Taken from every value, so that variances do not cancel.

    def __add__(self, other: "ArmSums") -> "ArmSums":
        if not any(terms.any() for (_, part), terms in self.sums.items() if part == VIEWS):
            return ArmSums(added(self._shifted(other.shift), other.sums), other.shift)
        return ArmSums(added(self.sums, other._shifted(self.shift)), self.shift)

    def summary(self, scope: float, view: int) -> Summary:
        sums, cubes = self.sums.get((scope, VIEWS)), self.sums.get((scope, CUBES))
        products = np.zeros((H, H)) if sums is None else sums[view]
        return Summary.of(products, self.shift, None if cubes is None else cubes[view])

    def missing(self, scope: float) -> Summary:
        """Of the share of events that lack a value."""
        return Summary.of(self.sums.get((scope, MISSING), np.zeros((1, H, H)))[0], 0.0)

    def by_activity(self, scope: float) -> Floats:
        """A summary's products for each level of activity, with users weighed alike."""
        return self.sums.get((scope, ACTIVITY), _NO_ACTIVITY)

    def _shifted(self, shift: float) -> Sums:
        step, shifted = self.shift - shift, {}
        for (scope, part), given in self.sums.items():
            terms = shifted[scope, part] = given.copy()
            if part == CUBES:
                terms[:] = [shifted_cubes(cubes, step) for cubes in terms.tolist()]
            elif part != MISSING:
                terms[:, X] += step * terms[:, N]
                terms[:, :, X] += step * terms[:, :, N]
        return shifted


class ValueCounts(Struct, frozen=True):
    """Of the rollout's values. They tell which family of distributions is the nearest."""

    values: int = 0
    zeros: int = 0
    negatives: int = 0

    def __add__(self, other: "ValueCounts") -> "ValueCounts":
        return ValueCounts(
            self.values + other.values, self.zeros + other.zeros, self.negatives + other.negatives
        )


class HistoryTotals(Struct, frozen=True):
    count: int = 0
    sum: float = 0.0
    base: float = 0.0
    lowest: float = math.inf
    highest: float = -math.inf

    def __add__(self, other: "HistoryTotals") -> "HistoryTotals":
        return HistoryTotals(
            self.count + other.count,
            self.sum + other.sum,
            self.base + other.base,
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
        )

    @property
    def level(self) -> float | None:
        """None if there is no history, or it cannot tell users apart."""
        return self.sum / self.base if self.base > 0 and self.highest > self.lowest else None


class Gaps(NamedTuple):
    """In one arm: events that should have had a value, and those that had none."""

    expected: int
    missing: int  # The unreadable included.
    unreadable: int


class FailureSample(Struct, frozen=True):
    """The canary's failing events, and those of least hash among them: a uniform sample."""

    count: int = 0
    sample: tuple[tuple[int, str | None, int, int], ...] = ()  # Hash, id, partition and position.
    armless: int = 0  # Failing events of the rollout whose arm could not be told.
    armless_in_history: int = 0

    def __add__(self, other: "FailureSample") -> "FailureSample":
        sample = sorted(self.sample + other.sample, key=lambda example: example[0])
        return FailureSample(
            self.count + other.count,
            tuple(sample[:MAX_EXAMPLES]),
            self.armless + other.armless,
            self.armless_in_history + other.armless_in_history,
        )


class MetricStats(Struct, frozen=True, eq=False):
    arms: tuple[ArmSums, ...]
    counts: ValueCounts
    any_missing: bool
    history: HistoryTotals
    gaps: tuple[Gaps, ...]  # By arm.
    scorers: dict[str, int]  # The values that each version of a judge gave.
    failures: FailureSample | None
    histogram: Histogram | None  # Of a quantile.
    firsts: dict[float, Floats]  # For the exact method: by share and arm, a histogram.

    def __add__(self, other: "MetricStats") -> "MetricStats":
        return MetricStats(
            tuple(ours + theirs for ours, theirs in zip(self.arms, other.arms, strict=True)),
            self.counts + other.counts,
            self.any_missing or other.any_missing,
            self.history + other.history,
            tuple(Gaps(*arm) for arm in np.add(self.gaps, other.gaps).tolist()),
            added(self.scorers, other.scorers),
            self.failures and other.failures and self.failures + other.failures,
            self.histogram and other.histogram and self.histogram + other.histogram,
            added(self.firsts, other.firsts),
        )
