"""The users of a run, with their stages and each metric's totals."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.aggregate.metrics.cells import Members
from monitor.aggregate.metrics.firsts import Firsts
from monitor.aggregate.metrics.quantiles import Quantiles
from monitor.aggregate.metrics.terms import Block
from monitor.aggregate.metrics.totals import Totals, account
from monitor.aggregate.stage import Stage, Step
from monitor.aggregate.storage.grouped import distinct
from monitor.aggregate.storage.index import Index
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.visits import Readings, Visits
from monitor.arrays import CONTROL, Floats, Mask, Rows
from monitor.contract import Contract
from monitor.snapshot.weightings import Weightings

# Users are summarised so many at a time: few enough for the cache, and for BLAS to use no threads.
_BLOCK = 1 << 13
_FEW_USERS = 1 << 11  # So many are summarised in the time that it takes to begin.


def stored_names(contract: Contract) -> dict[str, str]:
    """Each metric's name in storage: free of users' text, and of the contract's order."""
    return {name: f"m{number}" for number, name in enumerate(sorted(contract.metrics))}


class Correction(NamedTuple):
    """Events to leave out of a metric's eligible views, or with `sign` -1 to take back in."""

    metric: str
    stage: Stage
    rows: Rows
    readings: Readings
    sign: int
    counts: Floats | None  # As in `Events`.


class _Out(NamedTuple):
    """Users who have been taken out of some summaries, and are yet to be put back."""

    rows: Rows  # Rising.
    stages: set[Stage]
    keys: list[str]
    census: bool


class _State(Struct):
    shares: list[float] = []


class Cohort:
    def __init__(self, store: StateStore, contract: Contract) -> None:
        self._store, self._state = store, store.state("all", _State)
        self._contract = contract
        self.users = Index(store.table("all/users", anonymous=np.bool_))
        self.stages: list[Stage] = []
        self.totals: dict[str, Totals] = {}
        self.quantiles: dict[str, Quantiles] = {}
        self.firsts: dict[str, Firsts] = {}
        self.arm_users = np.zeros(len(contract.arms))  # Known ones.
        self.moved_users = np.zeros(len(contract.arms), np.intp)  # Also in the control, of several.
        self.crossed_users = self.distinct_users = 0
        for key, stored in stored_names(contract).items():
            metric = contract.metrics[key]
            plan = Weightings.of(contract, metric)
            self.totals[key] = Totals(store, stored, metric, plan, contract.arms)
            if metric.kind == "quantile":
                self.quantiles[key] = Quantiles(
                    store, stored, metric, self.users.table, plan.cap, contract.arms
                )
            if metric.method == "exact" and metric.bounds:
                self.firsts[key] = Firsts(store, f"all/{stored}", metric.bounds)
        for share in self._state.shares:
            self._open(share)
        self._reserve()
        self._stale, self._moved = bool(self.stages), False
        self._out: _Out | None = None
        self._accounted = 0  # Users put in or taken out since the summaries were last read.

    @property
    def end(self) -> float:
        return max((stage.end for stage in self.stages), default=-np.inf)

    def stage(self, share: float) -> Stage:
        for stage in self.stages:
            if stage.share == share:
                return stage
        self._state.shares.append(share)
        return self._open(share)

    def guessed(self, shares: set[float]) -> None:
        """Note that some events' share was a guess, which changes who counts as crossed."""
        for stage in self.stages:
            if stage.share in shares and not stage.state.inferred:
                stage.state.inferred = self._stale = True

    def take_moved(self) -> bool:
        """Whether any user has changed arm within a stage since the last call."""
        moved, self._moved = self._moved, False
        return moved

    def add_history(self, visits: Visits) -> None:
        if visits := visits.where(~visits.anonymous):
            self._put_back()
            self._reserve()
            for key, totals in self.totals.items():
                if totals.plan.history:
                    totals.history.add(visits.row, visits.readings[key])
                    totals.stale |= bool(self.stages)

    def place(self, visits: Visits) -> dict[Stage, Step]:
        """Put visits of the rollout into their stages and arms. `measure` must follow."""
        self._put_back()
        parts = {self.stage(share): part for share, part in visits.by_share()}
        self._reserve()
        self._take_out(visits.by_user.distinct, {*parts}, list(self.totals), census=True)
        steps = {}
        for stage, part in parts.items():
            for key, totals in self.totals.items():
                totals.expect(stage, part.readings[key])
            step = steps[stage] = stage.add(part)
            before, after = step.arms_before, stage.cells["arm"].take(step.rows)
            self._moved |= bool(((before > 0) & (before != after)).any())
        return steps

    def measure(
        self, visits: Visits, steps: dict[Stage, Step], excluded: Mapping[str, Mask]
    ) -> None:
        """Add the values of the visits that were placed. `excluded` is by metric."""
        for stage, step in steps.items():
            here = slice(None) if len(steps) == 1 else visits.share == stage.share
            for key, totals in self.totals.items():
                readings = step.visits.readings[key]
                out = excluded[key][here] if key in excluded else None
                if not totals.metric.joined:
                    totals.add(stage, step.visits, readings, out)
                if key in self.quantiles:
                    self.quantiles[key].add(stage, step, readings[0], out)
                if key in self.firsts:
                    self.firsts[key].add(stage, step, readings[0])

    def note_returns(self, visits: Visits) -> None:
        """The control served these users of canaries. That counts only as a crossing."""
        for stage in self.stages:
            rows = visits.row[(visits.share == stage.share) & visits.settled]
            rows = rows[stage.cells["arm"].take(rows) > CONTROL + 1]
            if len(rows := distinct(rows[stage.cells["served"].take(rows) & 1 << CONTROL == 0])):
                self._take_out(rows, {stage}, [], census=True)
                stage.note_returns(rows)

    def will_amend(self, rows: Rows, stages: set[Stage], keys: list[str]) -> None:
        """Call before these users' totals of these metrics change."""
        self._take_out(rows, stages, keys, census=False)

    def exclude(self, corrections: list[Correction]) -> None:
        if not corrections:
            return
        rows = distinct(np.concatenate([correction.rows for correction in corrections]))
        keys = list(dict.fromkeys(correction.metric for correction in corrections))
        self.will_amend(rows, {correction.stage for correction in corrections}, keys)
        for key, stage, at, readings, sign, counts in corrections:
            self.totals[key].exclude(stage, at, readings, sign if counts is None else sign * counts)
            if key in self.quantiles:
                self.quantiles[key].exclude(stage, at, readings[0], sign)

    def refresh(self) -> None:
        """Make the summaries fit to be read."""
        self._reserve()
        self._put_back()
        self._accounted = 0
        if self._stale:
            self._rebuild(list(self.totals.values()), census=True)
            self._stale = False
        for _ in range(3):  # A rebuild can reveal that the new shift was itself inexact.
            due = [each for each in self.totals.values() if each.stale or each.lost_precision()]
            if not due:
                break
            self._rebuild(due, census=False)

    def _open(self, share: float) -> Stage:
        name = f"all/stage{len(self.stages)}"
        self.stages.append(Stage(self._store, name, share, self.users.table, self._contract))
        return self.stages[-1]

    def _reserve(self) -> None:
        for stage in self.stages:
            stage.cells.reserve(len(self.users))
        for ledgers in (self.totals, self.quantiles, self.firsts):
            for ledger in ledgers.values():
                ledger.reserve(self.stages, len(self.users))

    def _take_out(self, rows: Rows, stages: set[Stage], keys: list[str], *, census: bool) -> None:
        """Take these users out of the summaries. They stay out, since they often change again.

        Once keeping the summaries current costs more than a rebuild, they wait for one.
        """
        out = self._out
        if out and stages <= out.stages and {*keys} <= {*out.keys} and census <= out.census:
            rows = rows[out.rows.take(out.rows.searchsorted(rows), mode="clip") != rows]
            taking = out._replace(rows=rows)
            out = out._replace(rows=distinct(np.concatenate([out.rows, rows])))
        else:
            self._put_back()
            taking = out = _Out(rows, stages, keys, census)
        self._accounted += 2 * len(rows)
        self._stale |= self._rebuild_is_cheaper()
        self._move(taking, -1)
        self._out = out if len(out.rows) and not self._stale else None

    def _put_back(self) -> None:
        if out := self._out:
            self._out = None
            self._move(out, 1)

    def _move(self, out: _Out, sign: int) -> None:
        if not self._stale:
            ledgers = [self.totals[key] for key in out.keys if not self.totals[key].stale]
            self._account(out.rows, sign, out.stages, ledgers, census=out.census)

    def _rebuild_is_cheaper(self) -> bool:
        return self._accounted > len(self.users) or len(self.users) <= _FEW_USERS

    def _rebuild(self, ledgers: list[Totals], *, census: bool) -> None:
        for totals in ledgers:
            totals.forget()
        if census:
            self.arm_users[:], self.crossed_users, self.distinct_users = 0, 0, 0
            self.moved_users[:] = 0
            for stage in self.stages:
                stage.counts[:] = 0
        rows = [np.flatnonzero(stage.cells["arm"][: stage.cells.size]) for stage in self.stages]
        if rows:
            self._account(distinct(np.concatenate(rows)), 1, {*self.stages}, ledgers, census=census)

    def _account(
        self, rows: Rows, sign: int, changing: set[Stage], ledgers: list[Totals], *, census: bool
    ) -> None:
        """Put these users into the summaries, or with `sign` -1 take them out."""
        block = _BLOCK * (len(self._contract.arms) // 2)
        for start in range(0, len(rows), block):
            self._account_block(rows[start : start + block], sign, changing, ledgers, census)

    def _account_block(
        self, rows: Rows, sign: int, changing: set[Stage], ledgers: list[Totals], census: bool
    ) -> None:
        # By stage and user: the arm plus 1, or 0.
        stored = np.array([stage.cells["arm"].take(rows) for stage in self.stages], ndmin=2)
        numbers = np.arange(1, len(self._contract.arms) + 1, dtype=np.int8)
        ever = (stored[:, None] == numbers[:, None]).any(axis=0)
        arms = (cells := np.flatnonzero(ever)) // len(rows)
        at = cells - arms * len(rows)
        if not len(at):
            return
        edges = pairwise(arms.searchsorted(np.arange(len(numbers) + 1)).tolist())
        spans = {arm: slice(first, end) for arm, (first, end) in enumerate(edges) if end > first}
        anonymous: Mask = self.users.table["anonymous"].take(rows)
        pooled, stored_at = anonymous.take(at), stored.take(at, axis=1)
        block = Block(rows.take(at), arms, spans, pooled if pooled.any() else None, [])
        crossed = np.zeros(len(at), np.bool_)
        for stage, present in zip(self.stages, stored_at == numbers.take(arms), strict=False):
            if not (count := np.count_nonzero(present)):
                continue
            some = None if count == len(at) else present
            block.stages.append(Members(stage, block.rows, arms, some, changing=stage in changing))
            if census:
                crossed |= (here := stage.crossed(block.rows, arms) & present)
                if stage in changing:
                    fields = stage.census(block.rows, present, block.anonymous, here)
                    for arm, span in spans.items():
                        stage.counts[arm, : len(fields)] += sign * fields[:, span].sum(axis=1)
        account(ledgers, block, sign)
        if not census:
            return
        for arm, span in spans.items():
            self.arm_users[arm] += sign * np.count_nonzero(~pooled[span])
            if arm != CONTROL and self._contract.events.canaries:
                moved = (stored_at[:, span] == CONTROL + 1).any(axis=0)
                self.moved_users[arm] += sign * np.count_nonzero(moved)
        if crossed.any():
            self.crossed_users += sign * len(distinct(at[crossed]))
        self.distinct_users += sign * int(np.count_nonzero(ever.any(axis=0) & ~anonymous))
