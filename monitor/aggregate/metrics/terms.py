"""From some users' cells to what they add to their arm's summaries, in every view."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.aggregate.metrics.cells import Cell, Cells, Members
from monitor.aggregate.metrics.history import Past
from monitor.arrays import CONTROL, Floats, Mask, Rows
from monitor.snapshot.metrics import ACTIVITY, CUBES, VIEWS, Sums
from monitor.snapshot.weightings import (
    ACTIVITY_LEVELS,
    DECLARED,
    FOR_HARM,
    PER_REQUEST,
    WHOLE,
    Weightings,
    capped,
    efficient,
)
from monitor.stats.summary import ONE, H, N, X


@dataclass(frozen=True)
class Block:
    """Some users, in order of arm. One who was in two arms, in different stages, is here twice."""

    rows: Rows
    arms: Rows
    spans: dict[int, slice]  # Of each arm that has a user here.
    anonymous: Mask | None  # The rows that pool events with no user, if there are any.
    stages: list[Members]

    @cached_property
    def first_levels(self) -> Rows:
        return ACTIVITY_LEVELS * self.arms

    def by_one_user(self, counts: Floats) -> Floats:
        """How many of each row's events may be one user's."""
        if self.anonymous is None:
            return counts
        return np.where(self.anonymous, np.minimum(counts, 1.0), counts)


def summarise(
    block: Block,
    cells: Mapping[float, Cells],
    plan: Weightings,
    shifts: list[float],
    past: Past | None,
) -> dict[int, Sums]:
    """By arm."""
    sums: dict[int, Sums] = {arm: {} for arm in block.spans}
    staged = [members for members in block.stages if plan.staged and members.changing]
    scopes = {WHOLE: slice(0, 2 + plan.for_harm)}
    for number, members in enumerate(staged):
        first = scopes[WHOLE].stop + 2 * number
        scopes[members.stage.share] = slice(first, first + 2)
    views = scopes[WHOLE].stop + 2 * len(staged)
    terms = np.zeros((H + (len(past.predictors) if past else 0), views, len(block.rows)))
    shift = np.take(shifts, block.arms) if any(shifts) else None

    def add(view: int, cell: Cell, weights: Floats) -> None:
        sums, bases = terms[X, view], terms[N, view]
        sums += weights * cell.sums
        bases += weights * cell.bases

    for members in block.stages:
        stage, stored = members.stage, cells[members.stage.share]
        whole = stored.read(members)
        left = stored.eligible(members, whole)
        cell = _centred(whole, plan, shift)
        eligible = cell if left is whole else _centred(left, plan, shift)
        counts = block.by_one_user(cell.counts)
        declared = weights = capped(counts, plan.cap)
        if left is not whole:
            counts = block.by_one_user(eligible.counts)
            weights = capped(counts, plan.cap)
        if stage.compared:
            add(DECLARED, cell, members.scales * declared)
            add(PER_REQUEST, cell, members.scales)
            if plan.correlation:
                known = (0.0, 1.0) if past is None else (past.counts, past.levels)
                best = efficient(counts, plan.correlation, *known)
                add(FOR_HARM, eligible, members.scales * best)
            elif plan.for_harm:
                add(FOR_HARM, eligible, members.scales * weights)
        if members in staged:
            first = scopes[stage.share].start
            np.multiply(weights, eligible.sums, out=terms[X, first + DECLARED])
            np.multiply(weights, eligible.bases, out=terms[N, first + DECLARED])
            terms[X, first + PER_REQUEST] = eligible.sums
            terms[N, first + PER_REQUEST] = eligible.bases
            if plan.by_activity and plan.last_share <= stage.share < 1:
                by_arm = _by_activity(block, eligible, counts, past)
                for arm, each in sums.items():
                    each[stage.share, ACTIVITY] = by_arm[arm]
    if past is not None:
        np.multiply(terms[N], past.predictors[:, None], out=terms[H:])
    for arm, products in _products(block, terms).items():
        sums[arm] |= {(scope, VIEWS): products[at] for scope, at in scopes.items()}
        if past is None and plan.skewed and arm != CONTROL:
            sums[arm][WHOLE, CUBES] = _cubes(*terms[X:H, scopes[WHOLE], block.spans[arm]])
    return sums


def summarise_missing(
    block: Block, cells: Mapping[float, Cells], plan: Weightings
) -> dict[int, Floats]:
    """By arm, the share of events that lack a value."""
    terms = np.zeros((H, 1, len(block.rows)))
    for members in block.stages:
        if members.stage.compared:
            stored = cells[members.stage.share]
            counts = stored.read(members).counts
            if plan.sampled:  # An exposure that no outcome came for, by design or by failure.
                missing = np.maximum(members.events - counts, 0)
            else:
                missing = stored.read_missing(members)
            weights = capped(block.by_one_user(counts + missing), plan.missing_cap) * members.scales
            terms[X] += weights * missing
            terms[N] += weights * (counts + missing)
    return _products(block, terms)


def _centred(cell: Cell, plan: Weightings, shift: Floats | None) -> Cell:
    """With the shift taken from each value, and a per-user metric's events as one."""
    counts, sums, bases = cell
    if plan.per_user:
        counts = bases = np.minimum(counts, 1.0)
        bounds = (None, plan.max_total) if plan.per_user == "sum" else (0, 1)
        sums = counts * sums.clip(*bounds)
    return Cell(counts, sums if shift is None else sums - shift * bases, bases)


def _products(block: Block, terms: Floats) -> dict[int, Floats]:
    """By arm and view: the sums over users of each pair of terms. `terms[ONE]` is overwritten."""
    terms[ONE], found = 1.0, {}
    count, views, _ = terms.shape
    valued = terms[N] != 0
    for arm, span in block.spans.items():
        own = terms[:, :, span]
        products = found[arm] = np.empty((views, count, count))
        products[:, X:] = np.vecdot(own[:, None], own[X:]).T
        products[:, ONE, X:] = products[:, X:, ONE]
        products[:, ONE, ONE] = [np.count_nonzero(each) for each in valued[:, span]]
    return found


def _cubes(x: Floats, n: Floats) -> Floats:
    xx, nn = x * x, n * n
    return np.array([np.vecdot(xx, x), np.vecdot(xx, n), np.vecdot(nn, x), np.vecdot(nn, n)]).T


def _by_activity(block: Block, cell: Cell, counts: Floats, past: Past | None) -> Floats:
    """By arm and level. Level 0 stays empty: it is of the users who have no value."""
    size, divisors = (max(block.spans) + 1) * ACTIVITY_LEVELS, np.maximum(counts, 1.0)
    levels = np.frexp(counts)[1] + block.first_levels
    # None stands for ones, as the bases are wherever they count one user's events.
    bases = None if cell.bases is counts else cell.bases / divisors
    terms = [None, cell.sums / divisors, bases]
    if past is not None:
        terms.extend(past.predictors if bases is None else bases * past.predictors)
    products, found = np.empty((len(terms), len(terms), size)), {}
    for one, term in enumerate(terms):
        for other, factor in enumerate(terms[: one + 1]):
            if (pair := frozenset([id(term), id(factor)])) not in found:
                amounts = term if factor is None else factor if term is None else term * factor
                found[pair] = np.bincount(levels, amounts, size)
            products[one, other] = products[other, one] = found[pair]
    products[:, :, ::ACTIVITY_LEVELS] = 0.0
    return products.T.reshape(-1, ACTIVITY_LEVELS, len(terms), len(terms))
