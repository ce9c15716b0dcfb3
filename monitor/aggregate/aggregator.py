"""Folds one run's events into its state, and gives the snapshot of it."""

from collections.abc import Collection, Iterable

import numpy as np
from msgspec import Struct

from monitor.aggregate.arrival import Arrival
from monitor.aggregate.clocks import MajorityClock
from monitor.aggregate.cohort import Cohort, stored_names
from monitor.aggregate.counted import total
from monitor.aggregate.eligibility import Eligibility
from monitor.aggregate.hosts import Hosts
from monitor.aggregate.intake import Admitted, Intake
from monitor.aggregate.joins.join import Join
from monitor.aggregate.metrics.failures import Failures
from monitor.aggregate.metrics.values import Values
from monitor.aggregate.ranks import Ranks
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.timeline import TimelineTable
from monitor.aggregate.visits import Readings, Visits
from monitor.arrays import CANARY, Floats, Keys, Mask, Rows
from monitor.contract import Contract, Run
from monitor.events.batch import UNMEASURED, Events, Rejection
from monitor.snapshot.metrics import MetricStats
from monitor.snapshot.shard import Absence, ShardTimes
from monitor.snapshot.snapshot import (
    MAX_FIELDS,
    CanaryCounts,
    LogCounts,
    MetricParameters,
    Parameters,
    Snapshot,
    revise,
)
from monitor.snapshot.stages import Census
from monitor.snapshot.timeline import Layout

# Events are folded this many at a time: enough to spread NumPy's overhead, and few enough to
# stay in the processor's cache. Twice as many must fit into the journal of `Eligibility`.
_STEP = 1 << 16
_LONGEST_FIELD = 80
_USERS_SAMPLED = 1024
_RANK_STEPS = 256  # Sums of ranks that are so rounded are exact in four bytes.
# The state that is kept when the canary appears after an absence.
_OUTLASTING = ("arrival", "clocks", "experiment", "merged", "repeats", "run", "shares")


class _State(Struct):
    history_events: int = 0
    cost: float = 0.0
    costed: int = 0
    fields: list[str] = []
    shard: bool = False  # Whether the parameters come from outside.


class _Cost(Struct):
    cost: float = 0.0
    costed: int = 0


class Aggregator:
    def __init__(self, store: StateStore, contract: Contract, run: Run, *, merged: bool) -> None:
        self.contract, self._run, self._store, self._merged = contract, run, store, merged
        self.arrival = Arrival(store, contract, run, waits=merged and not store.tables)
        self._state = store.state("run", _State)
        self._clock = MajorityClock(store) if merged and not contract.prometheus else None
        self._waiting: list[Events] = []
        self._waiting_events, self._followed = 0, CANARY
        self._is_told = False  # Of absences, though it is no shard.
        self._open()

    def _open(self) -> None:
        store, contract, run, merged = self._store, self.contract, self._run, self._merged
        self._cohort, self._hosts = Cohort(store, contract), Hosts(store, contract)
        self.intake = Intake(store, contract, run, self._cohort, self._hosts)
        self.intake.shares.followed = self._followed
        several = range(1, len(contract.events.canaries) + 1)
        self._costs = {arm: store.state(f"cost{arm}", _Cost) for arm in several}
        self._timeline = TimelineTable(store, contract, self._hosts)
        self._eligibility = Eligibility(store, contract, self._cohort, self._hosts)
        self._values: dict[str, Values] = {}
        self._ranks: dict[str, Ranks] = {}
        self.failures: dict[tuple[str, int], Failures] = {}  # By metric and canary.
        channels = Layout.of(contract).channels
        for key, stored in stored_names(contract).items():
            metric = contract.metrics[key]
            self._values[key] = Values(store, f"values/{stored}", metric, contract.arms)
            if key in channels and channels[key].rank:
                self._ranks[key] = Ranks(store, f"ranks/{stored}", metric)
            if Failures.defined(metric):
                fields = contract.names_in(metric.source)
                ids = fields.id not in fields.user
                for arm in contract.arms[CANARY:]:
                    name = f"failures/{stored}" + f"/{arm}" * (arm > CANARY)
                    self.failures[key, arm] = Failures(store, name, metric, ids=ids)
        self.join = None
        if any(metric.joined or metric.delay for metric in contract.metrics.values()):
            self.join = Join(
                store,
                contract,
                cohort=self._cohort,
                intake=self.intake,
                values=self._values,
                failures=self.failures,
                merged=merged,
            )
        self._least, self._sampled = np.zeros(0, np.uint64), 0

    def saw_fields(self, names: Iterable[str]) -> None:
        if len(seen := self._state.fields) < MAX_FIELDS:
            seen[:] = sorted({*seen, *(name[:_LONGEST_FIELD] for name in names)})[:MAX_FIELDS]

    def add(self, events: Events) -> None:
        self._waiting.append(events)
        self._waiting_events += len(events)
        if self._waiting_events >= _STEP or len(self._waiting) >= 1024:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._waiting_events = self._waiting, [], 0
        if events := Events.concat(waiting) if waiting else None:
            step = -(-len(events) // max(len(events) // _STEP, 1))
            for start in range(0, len(events), step):
                self._fold(events if step == len(events) else events[start : start + step])

    def follow(self, arm: int) -> None:
        """Name a canary that is served. Where events carry no share, its users show it."""
        if arm != self._followed:
            self.flush()
            self._followed = self.intake.shares.followed = arm

    def forewarn(self, events: Events, canaries: Collection[int]) -> bool:
        passed = False
        for (key, arm), failures in self.failures.items():
            metric = self.contract.metrics[key]
            if (most := metric.max_events) is None or metric.source or arm not in canaries:
                continue
            if (failing := failures.failing(events.values[key])).any():
                self.flush()
                self.failures[key, arm].foresee(self.intake.count_by_canary(events[failing], arm))
                passed |= self.failures[key, arm].count > most
        return passed

    def adopt(self, parameters: Parameters) -> None:
        """As one shard: count the events that follow under the parameters of the whole."""
        self._state.shard = True
        if self._clock:
            self._clock.is_of_a_shard = True
        self.follow(parameters.followed)
        self.intake.shares.told = parameters.told
        if parameters.promoted_at is not None:
            self.intake.shares.promote(parameters.promoted_at)
        if parameters.absent_until is not None:
            self.intake.shares.begin_after(parameters.absent_until)
        self.intake.open_at(parameters.opened_at)
        self._hosts.adopt(parameters.exclusions.births)

    def begin_like_shards(self, absence: Absence) -> None:
        """Go on as shards do once their decider has found this, and look for no other absence."""
        self.flush()
        self._is_told = True
        if absence.absent_until is not None:
            self._forget(tuple(name for name in _OUTLASTING if name != "repeats"))
            self._state.history_events, self._state.cost, self._state.costed = 0, 0.0, 0
            self.intake.state.rejected = dict(absence.rejected)
            self.intake.shares.begin_after(absence.absent_until)
            self.arrival.wait(absence.sightings)

    def snapshot(self, parameters: Parameters | None = None) -> Snapshot:
        """Of all that was added. A shard is given the `parameters` of the whole."""
        if parameters:
            self.adopt(parameters)
        self.flush()
        cohort, state = self._cohort, self._state
        if parameters:
            self._eligibility.judge(parameters.exclusions)
            for key, totals in cohort.totals.items():
                agreed = parameters.metrics.get(key, MetricParameters())
                totals.stale |= totals.history.level != agreed.history_level
                totals.history.adopt(agreed.history_level)
                if agreed.any_missing:
                    totals.count_missing()
        cohort.refresh()
        if self.join:
            self.join.close_windows(parameters.closing if parameters else None)
            cohort.refresh()
        stages = {stage.share: stage.snapshot() for stage in cohort.stages}
        users, distinct_users = cohort.arm_users.copy(), cohort.distinct_users
        if self.contract.assignment.scheme == "per_request":
            requests = sum(s.counts[:, Census._fields.index("anonymous")] for s in stages.values())
            users, distinct_users = users + requests, distinct_users + int(np.sum(requests))
        return Snapshot(
            parameters or Parameters(exclusions=self._eligibility.exclusions),
            users,
            distinct_users,
            cohort.crossed_users,
            self._least_users() if parameters else self._least,
            stages,
            {key: self._metric_stats(key, parameters) for key in self.contract.metrics},
            self._timeline.snapshot(),
            self._eligibility.levels(),
            self._hosts.births,
            LogCounts(
                dict(sorted(self.intake.state.rejected.items())),
                dict(sorted(self.intake.state.incomplete.items())),
                state.history_events,
                state.cost,
                state.costed,
                tuple(state.fields),
                self.intake.state.opened_at,
                self.intake.state.rolled_back,
                self.arrival.sightings,
                self._clock.state.ahead if self._clock else 0,
                arms_apart=self._clock.arms.apart if self._clock else 0.0,
                jumps=tuple(self._clock.state.jumps) if self._clock else (),
                assigned_at=self.arrival.assigned_at,
            ),
            self.join.horizon.sources() if self.join else {},
            self.join.waited() if self.join else {},
            tuple(map(self._canary_counts, self._costs)),
            self._times() if parameters else ShardTimes(),
        )

    def _times(self) -> ShardTimes:
        ballot, join = self._clock.ballot if self._clock else None, self.join
        flows, entered = (join.flows, join.entered()) if join else ({}, {})
        return ShardTimes(ballot, flows, entered, self.arrival.waits)

    def _canary_counts(self, arm: int) -> CanaryCounts:
        return CanaryCounts(
            {stage.share: stage.own[arm].clock for stage in self._cohort.stages},
            {key: each.snapshot() for (key, own), each in self.failures.items() if own == arm},
            self._costs[arm].cost,
            self._costs[arm].costed,
            int(self._cohort.moved_users[arm]),
            self.join.waited(arm) if self.join else {},
        )

    def _metric_stats(self, key: str, parameters: Parameters | None) -> MetricStats:
        totals, values = self._cohort.totals[key], self._values[key]
        quantiles, firsts = self._cohort.quantiles.get(key), self._cohort.firsts.get(key)
        probes = parameters.metrics.get(key, MetricParameters()).probes if parameters else None
        return MetricStats(
            totals.arms,
            totals.state.counts,
            totals.state.any_missing,
            totals.history.totals,
            values.gaps,
            values.scorers,
            self.failures[key, CANARY].snapshot() if (key, CANARY) in self.failures else None,
            quantiles.snapshot(probes) if quantiles else None,
            {share: each.copy() for share, each in firsts.histograms.items()} if firsts else {},
        )

    def _least_users(self) -> Keys:
        """The least of the known users' keys. Any shard that has one of those samples it too."""
        users = self._cohort.users.table
        new = slice(self._sampled, users.size)
        keys = np.concatenate([self._least, users["key"][new][~users["anonymous"][new]]])
        self._least, self._sampled = np.sort(keys)[:_USERS_SAMPLED].copy(), users.size
        return self._least

    def _fold(self, events: Events) -> None:
        if self._state.shard or self._is_told:
            events = self.arrival.without_absence(events, self.intake.shares, of_all=self._is_told)
        elif self.arrival.is_idle:
            for part in self.arrival.between_reviews(events):
                self._await_canary(part)
                stages = (stage.snapshot() for stage in self._cohort.stages)
                if self.arrival.must_forget(len(self._cohort.users), stages):
                    self._forget()
            return
        self._await_canary(events)

    def _await_canary(self, events: Events) -> None:
        arrival, shares, counted, searched = self.arrival, self.intake.shares, 0, 0
        while arrival.is_waiting and searched < len(events):
            if (at := arrival.next_sighting(events[searched:], shares)) is None:
                break
            at, searched = searched + at, searched + at + 1
            clocks = [stage.state.clock for stage in self._cohort.stages]
            is_told = self._state.shard or self._is_told
            if counted < at and (
                is_told or arrival.may_hold_absence(clocks, events.time[counted:at])
            ):
                self._count(events[counted:at])
                counted = at
            stages = [stage.snapshot() for stage in self._cohort.stages]
            if is_told:
                arrival.note_wait(stages, events[at:])
            elif (absent_until := arrival.sight(stages, float(events.time[at]))) is not None:
                self._forget()
                (shares := self.intake.shares).begin_after(absent_until)
        if counted < len(events):
            self._count(events[counted:] if counted else events)

    def _forget(self, but: tuple[str, ...] = _OUTLASTING) -> None:
        """What the control served alone has nothing to be compared with, so it is forgotten."""
        rejected, stages = self.intake.state.rejected, self._cohort.stages
        why = Rejection.OUTSIDE_ROLLOUT.label
        alone = sum(stage.events for stage in stages)
        self._store.clear(but)
        self._open()
        self.intake.state.rejected = rejected | {why: rejected.get(why, 0) + alone}

    def _count(self, events: Events) -> None:
        if self.join and events.source.any():
            self._fold_exposures(events[events.source == 0])
            self.join.add_outcomes(events)
        else:
            self._fold_exposures(events)

    def _fold_exposures(self, events: Events) -> None:
        admitted = self.intake.admit(events, self._clock)
        if self.arrival.is_idle:
            self.arrival.note_assigned(admitted.visits)
        self._note_failures(events, admitted)
        self._fold_visits(events, admitted)
        if admitted.returned:
            self._cohort.note_returns(admitted.returned)

    def _fold_visits(self, events: Events, admitted: Admitted) -> None:
        visits, at = admitted.visits, np.arange(len(events))[admitted.at]
        if not len(visits):
            return
        live = visits.share > 0
        self._state.history_events += total(visits.count, ~live)
        readings = {key: self._readings(key, events, admitted, live) for key in self._values}
        route, routes = self.contract.events.route, np.zeros(len(visits), np.intp)
        if route:
            routes = self._timeline.segments(route, events.labels[route].take(at))
        ranks = {k: r.score(readings[k][0], visits.served, routes) for k, r in self._ranks.items()}
        for key in self._cohort.quantiles:
            scores = ranks.get(key, np.zeros(len(visits)))
            readings[key] = readings[key][0], np.rint(scores * _RANK_STEPS) / _RANK_STEPS
        visits.readings.update(readings)
        for totals in self._cohort.totals.values():
            if totals.covariates:
                totals.stale |= totals.covariates.add(visits, events.covariates, at)
        if not (all_live := live.all()):
            self._cohort.add_history(visits.where(~live))
            at, routes, ranks = at[live], routes[live], {k: each[live] for k, each in ranks.items()}
        if len(at):
            slices = [routes] if route else []
            for field in self.contract.slices.fields:
                if field != route:
                    slices.append(self._timeline.segments(field, events.labels[field].take(at)))
            self._fold_rollout(visits if all_live else visits.where(live), slices, ranks)
        self._cohort.guessed(admitted.guessed_shares)
        if self.join:
            self.join.add_exposures(events[admitted.at], visits)
        if len(at):
            self._judge_eligibility()

    def _fold_rollout(self, visits: Visits, slices: list[Rows], ranks: dict[str, Floats]) -> None:
        steps = self._cohort.place(visits)
        ages = self._hosts.ages(visits.host, visits.served, visits.happened)
        weights = self._timeline.add(visits, ages, slices, ranks, self._cohort.end)
        self._cohort.measure(visits, steps, self._eligibility.add(visits, ages, weights))

    def _judge_eligibility(self) -> None:
        eligibility, cohort = self._eligibility, self._cohort
        if self._state.shard:
            eligibility.judge(eligibility.exclusions)
            return
        stages = [stage.snapshot() for stage in cohort.stages]
        sick = None
        # A host that is left out takes its part of the control's levels along, so go round again.
        while sick != eligibility.exclusions.sick_hosts:
            sick = eligibility.exclusions.sick_hosts
            grounds = self._hosts.births, stages, eligibility.levels(), self._timeline.snapshot
            eligibility.judge(revise(self.contract, eligibility.exclusions, *grounds))

    def _note_failures(self, events: Events, admitted: Admitted) -> None:
        for (key, arm), failures in self.failures.items():
            if arm == CANARY:  # The others' come next.
                failing = failures.failing(events.values[key])
            if len(rows := np.flatnonzero((admitted.by_canary == arm) & failing)):
                if events.count is None:
                    failures.tally(len(rows))
                    failures.offer(events, rows)
                else:
                    failures.tally_counted(events.values[key].take(rows), events.count.take(rows))
            failures.tally_armless(*(int(failing[rows].sum()) for rows in admitted.armless))
        if events.cost is not None:
            accounts: dict[int, _State | _Cost] = {**self._costs} or {CANARY: self._state}
            for arm, account in accounts.items():
                costs = events.cost[(admitted.by_canary == arm) & np.isfinite(events.cost)]
                account.cost += float(costs.sum())
                account.costed += len(costs)

    def _readings(self, key: str, events: Events, admitted: Admitted, live: Mask) -> Readings:
        metric, values = self.contract.metrics[key], events.values[key][admitted.at]
        visits: Visits = admitted.visits
        if metric.joined:
            values = np.full(len(values), UNMEASURED)
        else:
            at, versions = slice(None) if live.all() else live, None
            if metric.scorer:
                versions = self._values[key].versions(events.labels[metric.scorer])[admitted.at][at]
            self._values[key].count(values[at], visits.arm[at], versions)
            values = self._values[key].filled(values)
            by_user = metric.per_user or metric.method == "exact"
            if by_user and self.contract.assignment.scheme != "per_request":
                values = np.where(visits.anonymous, UNMEASURED, values)
        denominators: list[Floats] = []
        if key in events.denominators:
            denominators.append(events.denominators[key][admitted.at])
        return (values, *denominators)
