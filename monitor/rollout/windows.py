"""The screen's tests of every series, in every segment, over windows of all lengths."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import CANARY, CONTROL, Floats, Rows
from monitor.rollout.signals import EVENTS, USERS, Series, Signals
from monitor.snapshot.timeline import ALL
from monitor.snapshot.windows import POD_MARGINS
from monitor.stats import groups
from monitor.stats.families import Family
from monitor.stats.groups import USER_GROUPS, Sample

_LEAST_STEP = 4  # Events between the starts of the shortest windows.
_WORTH_A_TEST = 0.75  # Of the bar, as if events were independent.
_OF_MARGIN = 0.5  # A window may be longer than the harm in it.
_EXACT = 1e9  # The weight of a control that stands for a fixed line.

Scores = dict[tuple[str, str], float]  # By series, how far the highest z is above its bar.


class _Candidates(NamedTuple):
    """Comparisons that are worth a test."""

    firsts: Rows  # Of the buckets in its window.
    lasts: Rows  # One past them.
    series: Rows
    segments: Rows
    bars: Floats


class Windows:
    """Sums of the events so far, in buckets that merge as they grow older.

    For each power of two, windows begin at its last multiples but two and but three.
    """

    def __init__(self) -> None:
        self.seen = self.warm_from = 0  # Events.
        self._starts: Rows = np.zeros(0, np.intp)
        self._numbers: dict[tuple[str, str], int] = {}  # Of the series.
        # By bucket, series and cell: the count, and the weighted powers of the values.
        self._sums: Floats = np.zeros((4, 0, 0, 0))
        # For each bucket: by series, cell and group, the weights and the weighted values.
        self._groups: list[NDArray[np.float32]] = []

    def forget_split(self) -> None:
        numbers = [number for name, number in self._numbers.items() if name in (USERS, EVENTS)]
        self._sums[:, :, numbers] = 0
        for bucket in self._groups:
            bucket[:, numbers] = 0

    def take(
        self, signals: Signals, ends: Rows, references: Rows, bars: Floats, whole_bar: float
    ) -> dict[int, Scores]:
        """Add the events. Returns those `ends` at which the z of some window passes its bar.

        `references` and `bars` are by segment. `whole_bar` is for all events of the whole run.
        """
        series, size, old = signals.series, len(signals.groups), len(self._starts)
        if not series:
            self.seen += size
            return {}
        numbers = np.array([self._numbers.setdefault(s.name, len(self._numbers)) for s in series])
        shape = self._make_room(2 * len(references))
        first, last = self.seen, self.seen + size
        steps = _LEAST_STEP << np.arange((last // _LEAST_STEP).bit_length())
        stops = (first + ends)[:, None]
        wholes = np.broadcast_to([0, self.warm_from], (len(ends), 2))
        starts = np.hstack([wholes, *((stops // steps - back) * steps for back in (2, 3))])
        tested = (starts > 0) & (starts < stops)
        tested[:, 0] = True
        kept = np.r_[0, self.warm_from, ((last // steps - np.arange(4)[:, None]) * steps).ravel()]
        new = np.unique(np.r_[first, last, kept, starts[tested], stops[:, 0]])
        new = new[new >= first]
        edges = np.r_[self._starts, new]
        buckets = np.arange(len(new) - 1).repeat(np.diff(new))

        weights = np.array([each.weights for each in series])
        values = np.array([each.values for each in series])
        amounts = weights, weights * values
        # By field, series and event.
        cells = signals.cells[:, None] + (numbers * shape[1])[:, None]
        cells |= np.array([each.name in (USERS, EVENTS) for each in series])[:, None]
        fresh = np.zeros((4, len(new) - 1, *shape))
        for places in cells + buckets * math.prod(shape):
            for sums, each in zip(fresh, (weights > 0, *amounts, amounts[1] * values), strict=True):
                sums += np.bincount(places.ravel(), each.ravel(), sums.size).reshape(sums.shape)
        sums = np.concatenate([self._sums, fresh], axis=1)

        found: dict[int, Scores] = {}
        look, window = np.nonzero(tested)
        spans = edges.searchsorted(starts[look, window]), edges.searchsorted(stops[look, 0])
        by_window = np.tile(bars, (len(look), 1))
        by_window[window < 2, ALL] = whole_bar
        picked = _pick(series, sums[:, :, numbers], *spans, references, by_window)
        if len(picked.bars):
            own = numbers.take(picked.series) * shape[1]
            pairs = [own + 2 * references[picked.segments], own + 2 * picked.segments + CANARY]
            totals, at = self._by_group(np.array(pairs), cells, buckets, signals.groups, amounts)
            samples = totals[:, picked.lasts, at] - totals[:, picked.firsts, at]
            excess = _test(series, picked.series, samples) - picked.bars
            for hit in np.flatnonzero(excess > 0).tolist():
                scores = found.setdefault(int(edges[picked.lasts[hit]]) - first, {})
                name = series[picked.series[hit]].name
                scores[name] = max(scores.get(name, 0.0), float(excess[hit]))

        heads = np.flatnonzero(np.isin(edges[:-1], kept))
        self._sums, self._starts, self.seen = np.add.reduceat(sums, heads, 1), edges[heads], last
        into = heads.searchsorted(np.arange(len(edges) - 1), "right") - 1
        self._merge(into[:old], into[old:].take(buckets), cells, signals.groups, amounts)
        return found

    def _make_room(self, cells: int) -> tuple[int, int]:
        _, _, *had = self._sums.shape
        shape = len(self._numbers), cells
        if had != [*shape]:
            more = [(0, new - old) for old, new in zip(had, shape, strict=True)]
            self._sums = np.pad(self._sums, [(0, 0), (0, 0), *more])
            self._groups = [np.pad(each, [(0, 0), *more, (0, 0)]) for each in self._groups]
        return shape

    def _by_group(
        self, wanted: Rows, cells: Rows, buckets: Rows, of_user: Rows, amounts: tuple[Floats, ...]
    ) -> tuple[Floats, Rows]:
        """For these cells alone: the sums up to each edge, by amount, edge, cell and group."""
        used, at = np.unique(wanted, return_inverse=True)
        numbers = np.full(self._sums.shape[2] * self._sums.shape[3], -1)
        numbers[used], old = np.arange(len(used)), len(self._groups)
        field, series, event = np.nonzero((own := numbers.take(cells)) >= 0)
        places = (1 + old + buckets.take(event)) * len(used) + own[field, series, event]
        places = places * USER_GROUPS + of_user.take(event)
        shape = 2 + old + int(buckets[-1]), len(used), USER_GROUPS
        counted = (np.bincount(places, each[series, event], math.prod(shape)) for each in amounts)
        totals = np.array([each.reshape(shape) for each in counted], np.float64)
        for edge, bucket in enumerate(self._groups, 1):
            totals[:, edge] = bucket.reshape(2, -1, USER_GROUPS)[:, used]
        return totals.cumsum(axis=1, out=totals), at.reshape(wanted.shape)

    def _merge(
        self, into: Rows, buckets: Rows, cells: Rows, of_user: Rows, amounts: tuple[Floats, ...]
    ) -> None:
        """Put the old buckets `into` the new ones, and each event into its own."""
        merged: list[NDArray[np.float32]] = []
        for number, bucket in zip(into.tolist(), self._groups, strict=True):
            if number < len(merged):
                merged[number] += bucket
            else:
                merged.append(bucket)
        least, shape = int(buckets[0]), (*self._sums.shape[2:], USER_GROUPS)
        fresh = np.zeros((int(buckets[-1]) + 1 - least, 2, *shape), np.float32)
        for places in cells * USER_GROUPS + ((buckets - least) * math.prod(shape) + of_user):
            for at, each in enumerate(amounts):
                counted = np.bincount(places.ravel(), each.ravel(), fresh.size // 2)
                fresh[:, at] += counted.reshape(-1, *shape)
        if least < len(merged):
            fresh[0] += merged.pop()
        self._groups = [*merged, *(each.copy() for each in fresh)]


def _pick(
    series: list[Series], sums: Floats, firsts: Rows, lasts: Rows, references: Rows, bars: Floats
) -> _Candidates:
    """By the harm's size, and by a z for which each event is independent."""
    totals = np.concatenate([np.zeros_like(sums[:, :1]), sums.cumsum(axis=1)], axis=1)
    totals = totals.take(lasts, axis=1) - totals.take(firsts, axis=1)
    usual, own = totals.take(2 * references + CONTROL, axis=3), totals[..., CANARY::2]
    terms = [(s.harm, s.margin.relative or 0.0, s.margin.absolute or 0.0, s.line) for s in series]
    harm, relative, absolute, line = np.array(terms).T[..., None]
    is_host, is_rate = references != np.arange(len(references)), [s.kind == "rate" for s in series]
    is_totals, compared = [each.kind == "totals" for each in series], np.isnan(line)
    with np.errstate(all="ignore"):
        level = np.where(compared, usual[2] / usual[1], line)
        effect = own[2] / own[1] - level
        effect = np.where(harm == 0, np.abs(effect), harm * effect)
        margin = np.maximum(absolute, relative * np.abs(level)) * np.where(is_host, POD_MARGINS, 1)
        both = own + usual * compared
        variance = both[3] / both[1] - (both[2] / both[1]) ** 2
        variance = np.where(np.c_[is_rate] & ~compared, line * (1 - line), variance)
        variance[:, is_totals] = 0.0
        variance *= 1 / own[0] + np.where(compared, 1 / usual[0], 0.0)
        worth = effect**2 > variance * (_WORTH_A_TEST * bars[:, None]) ** 2
    worth &= (effect > _OF_MARGIN * margin) & (own[0] > 0) & ((usual[0] > 0) | ~compared)
    worth[:, is_totals] &= (firsts == 0)[:, None, None] & (np.arange(len(references)) == ALL)
    for at, each in enumerate(series):  # Of those with a line, only a loss has a place.
        if not math.isnan(each.line):
            worth[:, at, 1:] &= ~is_host[1:] & (each.name == EVENTS)
    window, number, segment = np.nonzero(worth)
    return _Candidates(firsts[window], lasts[window], number, segment, bars[window, segment])


def _test(series: list[Series], numbers: Rows, samples: Floats) -> Floats:
    """The z of harm, with users as the units. `samples` are by amount, arm, candidate and group."""
    harm, line = np.array([(each.harm, each.line) for each in series]).take(numbers, axis=0).T
    fixed = ~np.isnan(line)
    samples[0, CONTROL, fixed], samples[1, CONTROL, fixed] = _EXACT, _EXACT * line[fixed, None]
    kinds, z = np.array([each.kind for each in series]).take(numbers), np.zeros(len(numbers))
    for kind in set(kinds.tolist()):
        weights, sums = samples[:, :, kinds == kind]
        control, canary = map(Sample, sums, weights)
        if kind == "totals":
            z[kinds == kind] = _z_of_totals(control, canary)
        else:
            family, ranks = Family.SIGNED if kind == "mean" else Family.RATE, kind == "rank"
            z[kinds == kind] = groups.compare(family, control, canary, ranks=ranks, least=np.inf).z
    return np.where(harm == 0, np.abs(z), harm * z)


def _z_of_totals(control: Sample, canary: Sample) -> Floats:
    """With one dispersion for both arms, which is relative where the means are positive."""
    means = np.array([control.mean, canary.mean])
    is_positive = (means > 0).all(axis=0)
    scales = np.where(is_positive, means, 1.0)
    scatter = control.scatter / scales[CONTROL] ** 2 + canary.scatter / scales[CANARY] ** 2
    effect = np.diff(np.where(is_positive, np.log(scales), means), axis=0)[0]
    z: Floats = effect * np.sqrt(control.weight * canary.weight / (scatter + 1e-200))
    return z
