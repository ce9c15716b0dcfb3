"""Decides which events count, and places each with a user, a share and an arm."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.aggregate import counted
from monitor.aggregate.clocks import LogTime, MajorityClock
from monitor.aggregate.cohort import Cohort
from monitor.aggregate.hosts import Hosts
from monitor.aggregate.returns import Returns
from monitor.aggregate.shares import Shares
from monitor.aggregate.storage.recent_ids import RecentIds
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.visits import Visits
from monitor.arrays import CANARY, CONTROL, NO_ARM, Codes, Floats, Keys, Mask, Rows, scramble
from monitor.contract import Contract, Run
from monitor.contract.sections import MAX_STAGES
from monitor.events.batch import Events, Rejection
from monitor.events.text import read_identities
from monitor.snapshot.clock import Clock
from monitor.snapshot.snapshot import MAX_USERS

# An event that is rejected for one of these may still show that the canary failed.
_STILL_TELLING = np.isin(
    np.arange(len(Rejection)),
    [
        Rejection.NONE,
        Rejection.NO_USER,
        Rejection.BAD_TIME,
        Rejection.BAD_SHARE,
        Rejection.TOO_MANY_SHARES,
        Rejection.TOO_MANY_USERS,
    ],
)
# Events with no user are dealt in turn into so many pools an arm. Each pool is counted as a user.
_POOLS = 1 << 17
_FIRST_POOL = 1 << 62  # Beyond every id that is hashed as a number.
# At share 1 nothing is compared. New users then go to the pools, so a promoted run stops growing.
_MOST_USERS_AT_FULL_SHARE = 100_000


class Admitted(NamedTuple):
    visits: Visits  # Without readings.
    at: Rows | slice  # Where they are among the events.
    by_canary: Codes  # By event, counted or not: the canary that served it in the rollout, or 0.
    guessed_shares: set[float]  # Those whose stages may hold events of another share.
    armless: tuple[Rows, Rows]  # The events whose arm cannot be told: of the rollout, of history.
    returned: Visits | None  # Left out: the control's visits by users of one of several canaries.


class _State(Struct):
    rejected: dict[str, int] = {}
    incomplete: dict[str, int] = {}
    shares: list[float] = []
    pooled: list[int] = []
    opened_at: float = math.inf
    rolled_back: Clock = Clock()  # Of share 0 after a start.


class Intake:
    """An event that names an arm is evidence, whatever else it lacks."""

    def __init__(
        self, store: StateStore, contract: Contract, run: Run, cohort: Cohort, hosts: Hosts
    ) -> None:
        self._cohort, self._users, self._hosts = cohort, cohort.users, hosts
        self._splitter = contract.assignment.splitter(contract.salt(run.id), contract.canaries)
        self._arms = contract.arms
        self._returns = (
            Returns(store, contract, cohort.users.table) if contract.canaries > 1 else None
        )
        self._per_request = contract.assignment.scheme == "per_request"
        self._may_pool = not any(
            metric.joined or (metric.per_user and metric.limit is not None)
            for metric in contract.metrics.values()
        )
        self._repeats = RecentIds(store, "repeats", contract.events.remember_ids)
        self.shares = Shares(store, contract, run)
        self.log_time = LogTime(store)
        self.state = store.state("intake", _State)
        self.state.shares = self.state.shares or [0.0]
        self.state.pooled = self.state.pooled or [0] * len(self._arms)
        if self._splitter:
            self._users.table.declare("bucket", np.float64)

    def count_rejections(
        self, rejection: Codes, counts: dict[str, int] | None = None, weights: Floats | None = None
    ) -> None:
        counts = self.state.rejected if counts is None else counts
        for reason, count in enumerate(
            np.bincount(rejection, weights).astype(np.intp)[1:].tolist(), 1
        ):
            if count:
                counts[Rejection(reason).label] = counts.get(Rejection(reason).label, 0) + count

    def admit(self, events: Events, clock: MajorityClock | None) -> Admitted:
        rejection = drop_repeats(events, self._repeats)
        own = np.where((events.share < 0) | (events.share > 1), np.nan, events.share)
        shares, settled = self.shares.known(own, events.time)
        foreign = self.shares.of_last_run(own, events.time)
        rejection[foreign & _STILL_TELLING[rejection]] = Rejection.OUTSIDE_ROLLOUT
        named, lacking = events.served, np.zeros(len(events), np.int8)
        if rejection.any():
            lacking = rejection.copy()
            named = self._repair(events, shares, rejection)
        guessed, doubted = self._guess_shares(events, named, own, shares, rejection)
        self._bound_shares(shares, rejection)
        voted = events.time
        if clock:
            voted = clock.vote(np.where(rejection == Rejection.NONE, events.time, np.nan), named)
            if (log_time := self.log_time.of(voted)) is not None:
                settled = self._settled_by(log_time, own, events.time)
        self._keep_history_clean(events, shares, rejection, voted == events.time)

        at = _kept(rejection)
        users, served = events.user[at], np.where(shares[at] > 0, named[at], CONTROL)
        anonymous = (users == 0) | self._per_request
        if self._may_pool and (everyone := shares[at] == 1).any():
            late = self._beyond(users, _MOST_USERS_AT_FULL_SHARE, everyone)
            anonymous |= late
            served[late & (served == NO_ARM)] = self.shares.followed
        if anonymous.any():
            users = users.copy()
            users[anonymous] = self._pools(served[anonymous])
        if events.count is not None:
            units = counted.units(self._hosts.numbers(events, at), events.time[at])
            pools = (units % _POOLS).view(np.intp) + served.astype(np.intp) * _POOLS
            users = scramble((_FIRST_POOL + pools).view(np.uint64))
        if (over := self._beyond(users, MAX_USERS, True)).any():
            rejection[np.arange(len(events))[at][over]] = Rejection.TOO_MANY_USERS
            at, users, served, anonymous = (
                _kept(rejection),
                *(x[~over] for x in (users, served, anonymous)),
            )
        rows, firsts = self._users.add(users)
        self._users.table["anonymous"][rows.take(firsts[anonymous.take(firsts)])] = True
        arms = served
        if self._splitter:
            self._hash_new_users(events, np.arange(len(events))[at].take(firsts))
            assigned = self._assign(self._users.table["bucket"].take(rows), shares[at], served)
            as_served = guessed[at] | (shares[at] == 0) | anonymous
            arms = np.where(as_served, served, assigned).astype(np.int8)
            served = np.where(served == NO_ARM, arms, served)
        hosts = self._hosts.numbers(events, at)
        visits = Visits(
            users,
            rows,
            events.time[at],
            voted[at],
            shares[at],
            arms,
            served,
            settled[at],
            anonymous,
            hosts,
            {},
            None if events.count is None else events.count[at],
            events.batched[at] if events.batched is not None and events.batched.any() else None,
            self.log_time.is_disordered,
        )
        by_canary = named.clip(min=CONTROL) * ((shares != 0) & _STILL_TELLING[rejection])
        by_canary[at] = served.clip(min=CONTROL)
        outside, returned = arms == NO_ARM, None
        if self._returns:
            back, surplus = self._returns.find(visits)
            outside, returned = outside | back | surplus, visits.where(back)
        if outside.any():
            rejection[np.arange(len(events))[at][outside]] = Rejection.OUTSIDE_ROLLOUT
            visits, at = visits.where(~outside), _kept(rejection)
        live = visits.where(visits.share > 0)
        self._hosts.note(live.host, live.served, live.time)

        if not self._per_request:
            lacking[(lacking == Rejection.NONE) & (events.user == 0)] = Rejection.NO_USER
        self.count_rejections(lacking[at], self.state.incomplete)
        self.count_rejections(rejection, weights=events.count)
        lost = np.flatnonzero((rejection == Rejection.NO_ARM) | (rejection == Rejection.NO_USER))
        past = shares.take(lost) == 0
        return Admitted(visits, at, by_canary, doubted, (lost[~past], lost[past]), returned)

    def count_by_canary(self, events: Events, arm: int = CANARY) -> int:
        """How many of these waiting events a canary served, less repeats. Changes nothing."""
        shares, _ = self.shares.known(events.share, events.time)
        shares[self.shares.of_last_run(events.share, events.time)] = 0.0
        served = events.served.copy()
        unnamed = np.flatnonzero((served == NO_ARM) & (events.user > 0) & (shares > 0))
        if self._splitter and len(unnamed):
            buckets = self._buckets(events, unnamed)
            served[unnamed] = self._assign(buckets, shares[unnamed], served[unnamed])
        ids = events.id[(served == arm) & (shares != 0) & _STILL_TELLING[events.rejection]]
        named = np.unique(ids[ids > 0])
        return int(np.count_nonzero(ids == 0) + np.count_nonzero(~self._repeats.knows(named)))

    def open_at(self, time: float) -> None:
        """Note that the rollout had begun by then."""
        self.state.opened_at = min(self.state.opened_at, time)

    def _settled_by(self, log_time: Floats, own: Floats, times: Floats) -> Mask:
        """Whether the share had settled by then, and is the one that the event's own time gives."""
        shares, settled = self.shares.known(own, log_time)
        by_own_time, _ = self.shares.known(own, times)
        agreed: Mask = (shares == by_own_time) | (np.isnan(shares) & np.isnan(by_own_time))
        return settled & agreed

    def _repair(self, events: Events, shares: Floats, rejection: Codes) -> Codes:
        """Let in the events that lack only a share, a time or an arm. Returns each event's arm."""
        arms = events.served.copy()
        rejection[(rejection == Rejection.BAD_SHARE) & (arms != NO_ARM)] = Rejection.NONE
        sound = (rejection == Rejection.NONE) & (arms != NO_ARM) & (shares != 0)
        # Where no time can be read, old events could not be told from this rollout's.
        opened = np.logical_or.accumulate(sound & (np.abs(events.time) > 0))
        opened |= self.state.opened_at < math.inf
        rejection[(rejection == Rejection.BAD_TIME) & (arms != NO_ARM) & opened] = Rejection.NONE
        armless = (rejection == Rejection.NO_ARM) | (rejection == Rejection.NO_USER)
        if len(lost := np.flatnonzero(armless & (shares != 0))):
            arms[lost] = self._infer_arms(
                events, shares, np.flatnonzero(sound & (shares > 0)), lost
            )
            rejection[lost[arms.take(lost) != NO_ARM]] = Rejection.NONE
        return arms

    def _infer_arms(self, events: Events, shares: Floats, named: Rows, lost: Rows) -> Codes:
        """The one arm that the event's host has served; else the arm that its user is in."""
        hosts = self._hosts
        hosts.note(hosts.numbers(events, named), events.served.take(named), events.time.take(named))
        arms = hosts.arms(hosts.numbers(events, lost), events.time.take(lost))
        unknown = (arms == NO_ARM) & (events.user.take(lost) > 0) & (not self._per_request)
        for share in np.unique(shares[lost[unknown]]).tolist():
            here = np.flatnonzero(unknown & (shares.take(lost) == share))
            users, earlier = events.user[lost[here]], named[shares.take(named) == share]
            known, firsts = np.unique(events.user.take(earlier), return_index=True)
            if len(known):
                place = known.searchsorted(users).clip(max=len(known) - 1)
                first = earlier[firsts[place]]
                found = (known.take(place) == users) & (first < lost.take(here))
                arms[here[found]] = events.served[first[found]]
            for stage in (stage for stage in self._cohort.stages if stage.share == share):
                rows = self._users.find(users)
                stored = np.where(rows >= 0, stage.cells["arm"].take(rows, mode="clip"), 0)
                arms[here[stored > 0]] = stored[stored > 0] - 1
        return arms

    def _pools(self, arms: Codes) -> Keys:
        numbers = np.empty(len(arms), np.uint64)
        for arm in self._arms:
            at = np.flatnonzero(arms == arm)
            turns = (self.state.pooled[arm] + np.arange(len(at))) % _POOLS
            numbers[at] = _FIRST_POOL + arm * _POOLS + turns
            self.state.pooled[arm] += len(at)
        return scramble(numbers)

    def _guess_shares(
        self, events: Events, arms: Codes, own: Floats, shares: Floats, rejection: Codes
    ) -> tuple[Mask, set[float]]:
        guessed = np.isnan(shares) & (rejection == Rejection.NONE)
        rejection[guessed & (arms == NO_ARM)] = Rejection.NO_SHARE
        asked = guessed.copy()
        if self.shares.promoted:
            asked |= np.isnan(own) & (shares > 0) & (shares < 1)
        asked &= (rejection == Rejection.NONE) & (arms != NO_ARM)
        if not asked.any():
            return asked, set()
        guesses = shares.copy()
        # Where there are no users to tell apart, each event is a unit of its own.
        units = scramble(
            events.position.view(np.uint64)
            + events.partition.astype(np.uint64) * np.uint64(1 << 48)
        )
        units = np.where((events.user == 0) | self._per_request, units, events.user)
        if events.count is None:
            batched = None if events.batched is None else events.batched[asked]
            guesses[asked] = self.shares.guess(units[asked], arms[asked], batched)
        else:
            guesses[asked] = self.shares.fit(events.time[asked], arms[asked], events.count[asked])
        # A share that is known is given up only for share 1, and a guess lags the move to it.
        guessed = asked & (guessed | (guesses == 1))
        doubted = np.unique(np.r_[shares[guessed], guesses[guessed]])
        shares[guessed] = guesses[guessed]
        return guessed, set(doubted[doubted > 0].tolist())

    def _bound_shares(self, shares: Floats, rejection: Codes) -> None:
        known = self.state.shares
        new = rejection == Rejection.NONE
        for share in known:
            new &= shares != share
        while new.any() and len(known) <= MAX_STAGES:
            known.append(float(shares[new.argmax()]))
            new &= shares != known[-1]
        rejection[new] = Rejection.TOO_MANY_SHARES

    def _beyond(self, users: Keys, most: int, among: Mask | bool) -> Mask:
        """The events of new users for whom there is no room. The first to come are let in."""
        if len(self._users) + len(users) <= most:
            return np.zeros(len(users), np.bool_)
        new, firsts = np.unique(users[among & (self._users.find(users) < 0)], return_index=True)
        return among & np.isin(users, new[firsts.argsort()[max(most - len(self._users), 0) :]])

    def _keep_history_clean(
        self, events: Events, shares: Floats, rejection: Codes, agreed: Mask
    ) -> None:
        """History is what came before the rollout, from the version that is now the control."""
        kept = rejection == Rejection.NONE
        opening = np.where(kept & (shares > 0) & (np.abs(events.time) > 0), events.time, np.inf)
        if (past := kept & (shares == 0)).any():
            opened = np.minimum(np.minimum.accumulate(opening), self.state.opened_at)
            not_promoted = (events.served > CONTROL) & (events.share != 1)
            outside = (events.time >= opened) | not_promoted
            outside |= self.shares.of_absence(events.share, events.time)
            rejection[past & outside] = Rejection.OUTSIDE_ROLLOUT
            self.state.rolled_back += Clock.of(events.time[past & agreed & (events.time >= opened)])
        self.open_at(float(opening.min(initial=np.inf)))

    def _assign(self, buckets: Floats, shares: Floats, served: Codes) -> Codes:
        assert self._splitter
        arms: Codes = self._splitter.arm(buckets, shares)
        if self._returns:  # No hash says which of several canaries has all users.
            winner = np.where(served > CONTROL, served, self.shares.followed)
            arms = np.where(shares == 1, winner, arms).astype(np.int8)
        return arms

    def _hash_new_users(self, events: Events, at: Rows) -> None:
        table = self._users.table
        table["bucket"][table.size - len(at) : table.size] = self._buckets(events, at)

    def _buckets(self, events: Events, at: Rows) -> Floats:
        assert self._splitter
        assert events.user_text is not None
        users = read_identities(events.user_text.take(at)).fill_null("")
        return np.array(self._splitter.buckets(users.to_pylist()), np.float64)


def drop_repeats(events: Events, seen: RecentIds) -> Codes:
    """The events' rejections, with repeats marked."""
    rejection = events.rejection.copy()
    countable = _STILL_TELLING[rejection] | (rejection == Rejection.NO_ARM)
    named = np.flatnonzero(countable & (events.id > 0))
    rejection[named[~seen.admit(events.id.take(named))]] = Rejection.DUPLICATE
    return rejection


def _kept(rejection: Codes) -> Rows | slice:
    return np.flatnonzero(rejection == Rejection.NONE) if rejection.any() else slice(None)
