"""Per-user totals of one metric, and each arm's summaries of them.

A summary is a sum over users, so it is kept current by taking out the terms of the users who are
about to change and putting their new terms in. It can always be rebuilt from the totals.
"""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import CANARY, CONTROL, Floats, Mask, Rows
from monitor.contract import Metric
from monitor.state import weightings
from monitor.state.history import History
from monitor.state.stage import MEMORIES, Stage, Step, fade
from monitor.state.table import Shelf, Table
from monitor.state.visits import Readings
from monitor.state.weightings import DECLARED, Weightings, capped
from monitor.stats.summary import ONE, H, N, Summary, X

ACTIVITY_LEVELS = 33  # A user's level is the number of binary digits in their count of events.
_WORN = 1e4  # Sums of squares this many times their residual have lost too many digits.

# A scope is WHOLE or a stage's name. Its views are, in order:
WHOLE = "whole"  # declared, per request, then any sharpened ones
CALM = 0  # for a stage: declared in calm windows only, per request, then each memory
RECENT = 2

Sums = dict[tuple[str, str], Floats]  # By scope and by "views", "missing" or "activity".


@dataclass(frozen=True)
class Seats:
    """Some users of one arm in one stage."""

    stage: Stage
    seated: Mask | None  # Among the arm's rows. None: all of them.
    fades: Floats | None  # None: the stage's own summaries are not changing.


@dataclass(frozen=True)
class Side:
    """Some users, each of whom sits in `arm` in at least one stage."""

    arm: int
    rows: Rows
    seats: list[Seats]


class Totals:
    def __init__(self, shelf: Shelf, name: str, metric: Metric, plan: Weightings) -> None:
        self.metric, self.plan = metric, plan
        self._shelf, self._name = shelf, name
        self._parts = ["count", "sum", *(["base"] if metric.denominator else [])]
        self._cells: dict[str, Table] = {}
        self._upset: dict[str, Table] = {}
        self.history = History(shelf, f"{name}/history")
        self._sampled = metric.joined and not metric.per_user
        self.facts = shelf.facts(name, values=0, zeros=0, negatives=0, any_missing=self._sampled)
        self.sums: tuple[Sums, Sums] = ({}, {})
        self.stale = False  # The summaries must be rebuilt before they are read.
        self._pivots = [0.0, 0.0]
        self._peaks = [0.0, 0.0]

    def reserve(self, stages: list[Stage], users: int) -> None:
        for stage in stages:
            if stage.name not in self._cells:
                self._open(stage)
        for table in (*self._cells.values(), *self._upset.values(), self.history.cells):
            table.reserve(users)

    def summary(self, arm: int, scope: str, view: int, part: str = "views") -> Summary:
        sums = self.sums[arm].get((scope, part))
        products = np.zeros((H, H)) if sums is None else sums[view]
        return Summary.of(products, self._pivots[arm] if part == "views" else 0.0)

    def activity(self, arm: int, scope: str) -> tuple[Floats, float]:
        """Each term's sum by level of activity, with users weighed alike; and the pivot."""
        empty = np.zeros((H, ACTIVITY_LEVELS))
        return self.sums[arm].get((scope, "activity"), empty), self._pivots[arm]

    @property
    def whole_views(self) -> int:
        extra = len(weightings.CORRELATIONS) + bool(self.history)
        return 2 + extra * self.plan.sharpened

    def add(self, stage: Stage, step: Step, rows: Rows, readings: Readings) -> None:
        cells, fades = self._cells[stage.name], step.visit_fades
        cells.mark(step.rows)
        known = np.isfinite(readings[0])
        if not known.all():
            if len(missing := rows[np.isnan(readings[0])]):
                np.add.at(cells["missing"], missing, np.uint32(1))
                self.stale |= not self.facts["any_missing"]
                self.facts["any_missing"] = True
            picked = np.flatnonzero(known)
            rows, fades = rows.take(picked), fades.take(picked, axis=1)
            readings = tuple(part.take(picked) for part in readings)
        self._classify(readings[0], 1)
        for part, amounts in self._amounts(readings):
            np.add.at(cells[part], rows, np.uint32(1) if amounts is None else amounts)
            for memory in range(len(MEMORIES) * self.plan.recent):
                column = cells[f"{part}{memory}"]
                column[step.rows] = column.take(step.rows) * step.user_fades[memory]
                np.add.at(column, rows, fades[memory] * (1 if amounts is None else amounts))

    def amend(self, stage: Stage, rows: Rows, readings: Readings, sign: int) -> None:
        """Add known values that were matched to an exposure, or with `sign` -1 take them back."""
        cells = self._cells[stage.name]
        cells.mark(rows)
        self._classify(readings[0], sign)
        for part, amounts in self._amounts(readings):
            if amounts is not None:
                np.add.at(cells[part], rows, sign * amounts)
            elif self.metric.window is None:
                (np.add.at if sign > 0 else np.subtract.at)(cells[part], rows, np.uint32(1))

    def closed(self, stage: Stage, rows: Rows) -> Mask:
        """In a metric with a window, a user's count is 1 once that has closed and 0 before."""
        return np.array(self._cells[stage.name]["count"].take(rows), np.bool_)

    def close(self, stage: Stage, rows: Rows, closed: Mask) -> None:
        self._cells[stage.name].mark(rows)
        self._cells[stage.name]["count"][rows] = closed

    def set_aside(self, stage: Stage, rows: Rows, readings: Readings, sign: int) -> None:
        """Leave events out of the stage's calm view, or with `sign` -1 take them back in."""
        upset = self._upset[stage.name]
        upset.mark(rows)
        for part, amounts in self._amounts(readings):
            np.add.at(upset[part], rows, sign * (1.0 if amounts is None else amounts))

    def account(self, side: Side, sign: int, last_share: float) -> None:
        """Put these users' terms into their arm's summaries, or with `sign` -1 take them out."""
        sums = self.sums[side.arm]
        for key, terms in self._summarise(side, last_share).items():
            sums[key] = sums.get(key, 0.0) + sign * terms
        if (whole := sums.get((WHOLE, "views"))) is not None:
            self._peaks[side.arm] = max(self._peaks[side.arm], whole[DECLARED, X, X])

    def age(self, stage: Stage, seconds: float) -> None:
        """Fade the stage's recent views, as its end has moved on."""
        if self.plan.recent:
            for sums in self.sums:
                if (views := sums.get((stage.name, "views"))) is not None:
                    scale = np.ones(views[RECENT:].shape[:2])
                    scale[:, X:] = fade(np.array([seconds]))
                    views[RECENT:] *= scale[:, :, None] * scale[:, None, :]

    def worn(self) -> bool:
        """Whether cancellation has eaten into a variance. If so, recentre for the rebuild."""
        worn = False
        for arm in (CONTROL, CANARY):
            summary = self.summary(arm, WHOLE, DECLARED)
            if summary.weight > 0:
                mean = summary.pivot + summary.average(X)
                rounding = (1e-14 * mean) ** 2 * summary.products[N][N]
                if self._peaks[arm] > _WORN * max(summary.scatter(X, X), rounding):
                    self._pivots[arm], worn = mean, True
        return worn

    def forget(self) -> None:
        self.sums, self._peaks, self.stale = ({}, {}), [0.0, 0.0], False

    def _open(self, stage: Stage) -> None:
        name = f"{self._name}/{stage.name}"
        memories = range(len(MEMORIES) * self.plan.recent)
        fading = [f"{part}{memory}" for part in self._parts for memory in memories]
        columns = dict.fromkeys([*self._parts[1:], *fading], np.float64)
        self._cells[stage.name] = self._shelf.table(
            name, count=np.uint32, missing=np.uint32, **columns
        )
        self._upset[stage.name] = self._shelf.table(
            f"{name}/upset", **dict.fromkeys(self._parts, np.float64)
        )

    def _classify(self, values: Floats, sign: int) -> None:
        self.facts["values"] += sign * len(values)
        self.facts["zeros"] += sign * int(np.count_nonzero(values == 0))
        self.facts["negatives"] += sign * int(np.count_nonzero(values < 0))

    def _amounts(self, readings: Readings) -> list[tuple[str, Floats | None]]:
        """What each event adds to each part of a cell. None stands for 1."""
        summed = readings[1:] if self.metric.kind == "quantile" else readings
        return list(zip(self._parts, [None, *summed], strict=True))

    def _read(self, table: Table, side: Side, seats: Seats, suffix: str = "") -> list[Floats]:
        """These users' counts, sums and bases. A base is what a sum is divided by."""
        parts = [table[part + suffix].take(side.rows) for part in self._parts]
        parts[0] = parts[0].astype(np.float64, copy=False)
        if seats.seated is not None:
            parts = [part * seats.seated for part in parts]
        return [parts[0], parts[1], parts[-1] if self.metric.denominator else parts[0]]

    def _summarise(self, side: Side, last_share: float) -> Sums:
        sums: Sums = {}
        pivot, size = self._pivots[side.arm], len(side.rows)
        past = self.history.predict(side.rows) if self.history else None
        whole = np.zeros((self.whole_views, H + (past is not None), size))
        absent = np.zeros((1, H, size)) if self.facts["any_missing"] else None
        for seats in side.seats:
            stage, cells = seats.stage, self._cells[seats.stage.name]
            counts, totals, bases = self._read(cells, side, seats)
            if stage.compared and absent is not None:
                self._add_missing(absent[0], side, seats, counts)
            if self.metric.per_user:
                counts = bases = np.minimum(counts, 1.0)
                totals = counts * (totals if self.metric.per_user == "sum" else totals.clip(0, 1))
            excess = totals - pivot * bases if pivot else totals
            if stage.compared:
                weights = self._weights(counts, past) * stage.weight(side.arm)
                whole[:, X] += weights * excess
                whole[:, N] += weights * bases
            if self.plan.staged and seats.fades is not None:
                views = self._stage_views(side, seats, [counts, totals, bases], whole.shape[1])
                sums[stage.name, "views"] = _products(views, past)
                if self.plan.recent and last_share <= stage.share < 1:
                    sums[stage.name, "activity"] = _by_activity(counts, excess, bases, past)
        sums[WHOLE, "views"] = _products(whole, past)
        if absent is not None:
            sums[WHOLE, "missing"] = _products(absent, None)
        return sums

    def _weights(self, counts: Floats, past: tuple[Floats, Floats] | None) -> Floats:
        """By view and user: the weight of each event."""
        weights = np.ones((self.whole_views, len(counts)))
        weights[DECLARED] = capped(counts, self.plan.cap)
        if self.plan.sharpened:
            for view, correlation in enumerate(weightings.CORRELATIONS, 2):
                weights[view] = weightings.correlated(counts, correlation)
            if past is not None:
                typical = self.history.typical
                scaled = self.metric.kind != "rate" and typical > 0
                levels = np.clip(1 + past[0] / typical, 0.25, 4.0) if scaled else 1.0
                weights[-1] = weightings.informed(counts, past[1], levels)
        return weights

    def _stage_views(self, side: Side, seats: Seats, cell: list[Floats], terms: int) -> Floats:
        cells, upset = self._cells[seats.stage.name], self._upset[seats.stage.name]
        calm = cell
        if upset.size:
            calm = [
                all - some for all, some in zip(cell, self._read(upset, side, seats), strict=True)
            ]
        sources = [(calm, capped(calm[0], self.plan.cap)), (cell, np.ones(1))]
        if self.plan.recent and seats.fades is not None:
            for memory, fades in enumerate(seats.fades):
                recent = self._read(cells, side, seats, str(memory))
                sources.append((recent, fades * capped(recent[0], self.plan.recent_cap)))
        views, pivot = np.empty((len(sources), terms, len(side.rows))), self._pivots[side.arm]
        for view, ((_, totals, bases), weights) in zip(views, sources, strict=True):
            np.multiply(weights, totals - pivot * bases if pivot else totals, out=view[X])
            np.multiply(weights, bases, out=view[N])
        return views

    def _add_missing(self, terms: Floats, side: Side, seats: Seats, counts: Floats) -> None:
        missing = self._cells[seats.stage.name]["missing"].take(side.rows)
        if self._sampled:  # An exposure that no outcome came for, whether by design or by failure.
            missing = np.maximum(seats.stage.cells["events"].take(side.rows) - counts, 0)
        if seats.seated is not None:
            missing = missing * seats.seated
        weights = capped(counts + missing, self.plan.share_cap) * seats.stage.weight(side.arm)
        terms[X] += weights * missing
        terms[N] += weights * (counts + missing)


def _products(terms: Floats, past: tuple[Floats, Floats] | None) -> Floats:
    """By view: the summary of `terms`, whose rows X and N are filled in."""
    terms[:, ONE] = 1.0
    if past is not None:
        np.multiply(terms[:, N], past[0], out=terms[:, H])
    products: Floats = np.vecdot(terms[:, :, None], terms[:, None])
    products[:, ONE, ONE] = np.count_nonzero(terms[0, N])
    return products


def _by_activity(
    counts: Floats, excess: Floats, bases: Floats, past: tuple[Floats, Floats] | None
) -> Floats:
    levels, each = np.frexp(counts)[1].astype(np.intp), 1 / np.maximum(counts, 1)
    terms = [counts * each, excess * each, bases * each]
    if past is not None:
        terms.append(terms[N] * past[0])
    return np.array([np.bincount(levels, term, ACTIVITY_LEVELS) for term in terms])
