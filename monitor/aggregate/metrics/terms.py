"""From some users' cells to what they add to their arm's summaries, in every view.

Metrics are an axis of the arrays, just before that of the users.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.aggregate.metrics.cells import Cell, Cells, Members, read_cells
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

    def by_one_user(self, counts: Floats) -> Floats:
        """How many of each row's events may be one user's."""
        if self.anonymous is None:
            return counts
        return np.where(self.anonymous, np.minimum(counts, 1.0), counts)


class Inputs(NamedTuple):
    """What it takes to summarise one metric for a block."""

    cells: Mapping[float, Cells]  # By share.
    plan: Weightings
    shifts: list[float]  # By arm.
    past: Past | None
    ratio: bool

    @property
    def form(self) -> Hashable:
        """Metrics of one form can be summarised together."""
        plan, terms = self.plan, self.past and len(self.past.predictors)
        return plan.per_user, plan.staged, plan.by_activity, self.ratio, terms


def summarise(block: Block, metrics: Sequence[Inputs]) -> list[dict[int, Sums]]:
    """By metric and arm."""
    plans, past = [each.plan for each in metrics], _stacked_past(metrics, len(block.rows))
    form, caps = plans[0], _by_metric([plan.cap for plan in plans])
    staged = [members for members in block.stages if form.staged and members.changing]
    overall = FOR_HARM + any(plan.for_harm for plan in plans)
    firsts = {members.stage.share: overall + 2 * at for at, members in enumerate(staged)}
    shape = overall + 2 * len(staged), len(metrics), len(block.rows)
    terms = np.zeros((H + (len(past.predictors) if past else 0), *shape))
    shifts = [each.shifts for each in metrics]
    shift = np.take(shifts, block.arms, axis=1) if any(map(any, shifts)) else None
    activity: dict[float, Floats] = {}

    def add(view: int, cell: Cell, weights: Floats) -> None:
        sums, bases = terms[X, view], terms[N, view]
        sums += weights * cell.sums
        bases += weights * cell.bases

    for members in block.stages:
        stage = members.stage
        whole, left = read_cells(members, [each.cells[stage.share] for each in metrics])
        cell = _centred(whole, plans, shift)
        eligible = cell if left is whole else _centred(left, plans, shift)
        counts = block.by_one_user(cell.counts)
        declared = weights = capped(counts, caps)
        if left is not whole:
            counts = block.by_one_user(eligible.counts)
            weights = capped(counts, caps)
        if stage.compared:
            add(DECLARED, cell, members.scales * declared)
            add(PER_REQUEST, cell, members.scales)
            if overall > FOR_HARM:
                add(FOR_HARM, eligible, members.scales * _for_harm(plans, counts, weights, past))
        if (first := firsts.get(stage.share)) is not None:
            np.multiply(weights, eligible.sums, out=terms[X, first + DECLARED])
            np.multiply(weights, eligible.bases, out=terms[N, first + DECLARED])
            terms[X, first + PER_REQUEST] = eligible.sums
            terms[N, first + PER_REQUEST] = eligible.bases
            if form.by_activity and form.last_share <= stage.share < 1:
                activity[stage.share] = _by_activity(block, eligible, counts, past)
    if past is not None:
        np.multiply(terms[N], past.predictors[:, None], out=terms[H:])

    found: list[dict[int, Sums]] = [{} for _ in metrics]
    for arm, by_metric in _products(block, terms).items():
        for at, (plan, products) in enumerate(zip(plans, by_metric, strict=True)):
            views = FOR_HARM + plan.for_harm
            sums = found[at][arm] = {(WHOLE, VIEWS): products[:views]}
            sums |= {(share, VIEWS): products[first : first + 2] for share, first in firsts.items()}
            sums |= {(share, ACTIVITY): levels[at, arm] for share, levels in activity.items()}
            if past is None and plan.skewed and arm != CONTROL:
                sums[WHOLE, CUBES] = _cubes(*terms[X:H, :views, at, block.spans[arm]])
    return found


def summarise_missing(
    block: Block, cells: Mapping[float, Cells], plan: Weightings
) -> dict[int, Floats]:
    """By arm, the share of events that lack a value."""
    terms = np.zeros((H, 1, 1, len(block.rows)))
    for members in block.stages:
        if members.stage.compared:
            stored = cells[members.stage.share]
            events, counts, missing = members.read(["events", stored.columns[0], stored.missing])
            if plan.sampled:  # An exposure that no outcome came for, by design or by failure.
                missing = np.maximum(events - counts, 0)
            weights = capped(block.by_one_user(counts + missing), plan.missing_cap) * members.scales
            terms[X] += weights * missing
            terms[N] += weights * (counts + missing)
    return {arm: products[0] for arm, products in _products(block, terms).items()}


def _by_metric(values: Sequence[float]) -> Floats:
    return np.array(values)[:, None]


def _stacked_past(metrics: Sequence[Inputs], users: int) -> Past | None:
    if not (pasts := [each.past for each in metrics if each.past]):
        return None
    counts, levels = np.empty((2, len(pasts), users))
    for at, past in enumerate(pasts):
        counts[at], levels[at] = past.counts, past.levels
    return Past(np.stack([past.predictors for past in pasts], axis=1), counts, levels)


def _for_harm(plans: list[Weightings], counts: Floats, capped: Floats, past: Past | None) -> Floats:
    """Each event's weight in that view."""
    if not any(free := [plan.correlation is not None for plan in plans]):
        return capped
    known = (0.0, 1.0) if past is None else (past.counts, past.levels)
    best = efficient(counts, _by_metric([plan.correlation or 0.5 for plan in plans]), *known)
    return best if all(free) else np.where(_by_metric(free), best, capped)


def _centred(cell: Cell, plans: list[Weightings], shift: Floats | None) -> Cell:
    """With the shift taken from each value, and a per-user metric's events as one."""
    counts, sums, bases = cell
    if per_user := plans[0].per_user:
        counts = bases = np.minimum(counts, 1.0)
        most = _by_metric([plan.max_total for plan in plans])
        sums = counts * (np.minimum(sums, most) if per_user == "sum" else sums.clip(0, 1))
    return Cell(counts, sums if shift is None else sums - shift * bases, bases)


def _products(block: Block, terms: Floats) -> dict[int, Floats]:
    """By arm, metric and view: the sums over users of each pair of terms.

    `terms[ONE]` is overwritten.
    """
    terms[ONE], found = 1.0, {}
    count, views, metrics, _ = terms.shape
    valued = (terms[N] != 0).view(np.uint8)
    for arm, span in block.spans.items():
        own = terms[..., span]
        products = found[arm] = np.empty((metrics, views, count, count))
        products[:, :, X:] = np.vecdot(own[:, None], own[X:]).T
        products[:, :, ONE, X:] = products[:, :, X:, ONE]
        products[:, :, ONE, ONE] = np.add.reduce(valued[..., span], axis=-1, dtype=np.uint32).T
    return found


def _cubes(x: Floats, n: Floats) -> Floats:
    xx, nn = x * x, n * n
    return np.array([np.vecdot(xx, x), np.vecdot(xx, n), np.vecdot(nn, x), np.vecdot(nn, n)]).T


def _by_activity(block: Block, cell: Cell, counts: Floats, past: Past | None) -> Floats:
    """By metric, arm and level. Level 0 stays empty: it is of the users who have no value."""
    shape = len(counts), max(block.spans) + 1, ACTIVITY_LEVELS
    firsts = ACTIVITY_LEVELS * (shape[1] * np.arange(len(counts))[:, None] + block.arms)
    levels, divisors = (np.frexp(counts)[1] + firsts).reshape(-1), counts.clip(1.0, np.inf)
    # None stands for ones, as the bases are wherever they count one user's events.
    bases = None if cell.bases is counts else cell.bases / divisors
    terms = [None, cell.sums / divisors, bases]
    if past is not None:
        terms.extend(past.predictors if bases is None else bases * past.predictors)
    products, found = np.empty((math.prod(shape), len(terms), len(terms))), {}
    for one, term in enumerate(terms):
        for other, factor in enumerate(terms[: one + 1]):
            if (pair := frozenset([id(term), id(factor)])) not in found:
                amounts = term if factor is None else factor if term is None else term * factor
                flat = None if amounts is None else amounts.reshape(-1)
                found[pair] = np.bincount(levels, flat, len(products))
            products[:, one, other] = products[:, other, one] = found[pair]
    products[::ACTIVITY_LEVELS] = 0.0
    return products.reshape(*shape, len(terms), len(terms))
