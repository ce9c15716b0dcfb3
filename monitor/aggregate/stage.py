"""Who was in which arm during one stage, and the counts that the health checks read."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.aggregate.storage.grouped import Grouped
from monitor.aggregate.storage.table import StateStore, Table
from monitor.aggregate.visits import Visits
from monitor.arrays import CONTROL, Codes, Floats, Mask, Rows
from monitor.contract import Contract
from monitor.snapshot.clock import Clock, Lag
from monitor.snapshot.stages import Census, StageCounts
from monitor.stats.counters import SESSION

# A user's arm is that of the event of least rank: the earliest, preferring settled and timed ones.
_UNTIMED, _UNSETTLED = 2e11, 1e12
_FIRST_TIMES = 4  # These set the clock of a new stage, even if they are outvoted.
_CANARY_USERS_MISSED = 200  # Far more than it takes to prove a silence.
_LEAST_KEPT = 1000  # Users. Enough to prove an absence where the share is not declared.


class Step(NamedTuple):
    """What adding some visits did to a stage."""

    visits: Visits
    rows: Rows  # The distinct users among them.
    arms_before: Codes
    ranks: Floats  # By visit.


class _State(Struct):
    clock: Clock = Clock()
    canary_clock: Clock = Clock()
    lags: tuple[Lag, ...] = ()  # By arm, once the log is out of order.
    unsettled_until: float = -math.inf
    any_unsettled: bool = False
    batched: bool = False  # Whether any event came in an envelope.
    counted: bool = False  # Whether its rows are counters'.
    inferred: bool = False  # Whether the share was guessed, for want of anything better.


class _Canary(Struct):
    clock: Clock = Clock()


class Stage:
    """All events served at one share. Its `cells` have a row for each user, with these columns:

    - "arm" is 0 for a user who is absent, and else the arm plus 1.
    - "rank" is that of the event which set the arm.
    - "served" has a bit for each arm that served a settled event.
    - "events" and "unsettled" are counts.
    - Each metric adds columns under its own name.
    """

    def __init__(
        self, store: StateStore, name: str, share: float, users: Table, contract: Contract
    ) -> None:
        self.name, self.share, self._users = name, share, users
        self._sticky = contract.assignment.scheme != "per_request"
        self.arms, self.canaries = contract.arms, contract.canaries
        self._bits = np.uint8 if len(self.arms) <= 8 else np.uint32
        self.cells = store.table(name, arm=np.int8, rank=np.float64, served=self._bits)
        # The users whom the control has served since a canary was last heard from, and when.
        self._recent = store.table(f"{name}/recent", row=np.intp, last=np.float64)
        least = 0 if contract.rollout.shares else _LEAST_KEPT
        self._most_recent = max(int(_CANARY_USERS_MISSED / share), least)
        self.state = store.state(name, _State)
        several = range(1, len(contract.events.canaries) + 1)
        self.own = {arm: store.state(f"{name}/canary{arm}", _Canary) for arm in several}
        self.counts = np.zeros((len(self.arms), len(Census._fields)))
        self._busiest = np.zeros(0, np.intp)
        self._known = np.zeros(len(self.arms) + 1, np.intp)  # Users, by their "arm".
        self._note(np.arange(self.cells.size), np.zeros(self.cells.size, np.int8))

    @property
    def compared(self) -> bool:
        return self.share < 1

    @property
    def end(self) -> float:
        return self.state.clock.end

    @property
    def events(self) -> int:
        return int(self.cells.read("events", np.arange(self.cells.size)).sum())

    def add(self, visits: Visits) -> Step:
        cells, rows, state = self.cells, visits.row, self.state
        users, requests = visits.by_user.distinct, 1.0 if visits.count is None else visits.count
        cells.add(visits.by_user, {"events": requests})
        state.counted = visits.count is not None
        state.batched |= visits.batched is not None and bool(visits.batched.any())
        arms_before = cells["arm"].take(users)
        cells["rank"][users.compress(arms_before == 0)] = np.inf

        ranks, times = visits.time, visits.happened
        if (untimed := np.isnan(times)).any():
            ranks, times = np.where(untimed, _UNTIMED, ranks), np.where(untimed, -np.inf, times)
        if not visits.settled.all():
            ranks = ranks + _UNSETTLED * ~visits.settled
            cells.add(visits.by_user, {"unsettled": np.where(visits.settled, 0.0, requests)})
            state.unsettled_until = float(times[~visits.settled].max(initial=state.unsettled_until))
            state.any_unsettled = True
        leading = take_lead(cells["rank"], rows, ranks)
        cells["arm"][rows.take(leading)] = visits.arm.take(leading) + 1
        for arm in self.arms:
            served = rows.compress(visits.settled & (visits.served == arm))
            cells["served"][served] |= self._bits(1 << arm)
        agreed, unproven = visits.time == visits.voted, _FIRST_TIMES - len(state.clock.latest)
        if unproven > 0:
            agreed[np.flatnonzero(np.abs(visits.time) > 0)[:unproven]] = True
        ended = state.clock.end
        state.clock += Clock.of(visits.time.compress(agreed))
        if visits.disordered:
            self._note_lags(visits, agreed, ended)
        state.canary_clock += Clock.of(visits.voted.compress(visits.served > CONTROL))
        for arm, own in self.own.items():
            own.clock += Clock.of(visits.voted.compress(visits.served == arm))
        self._note(users, arms_before)
        self._note_recent(visits, times)
        return Step(visits, users, arms_before, ranks)

    def crossed(self, rows: Rows, arms: Rows) -> Mask:
        """Whether another arm than the one given has served each user."""
        others = [~self._bits(1 << arm) for arm in self.arms]
        # A guessed share lags a raise, and users who moved with the raise are not strays.
        if self.state.inferred:
            others[CONTROL] = self._bits(0)
        found: Mask = self.cells["served"].take(rows) & np.array(others).take(arms) != 0
        return found

    def note_returns(self, rows: Rows) -> None:
        """The control has served these users, in events that do not count."""
        self.cells["served"][rows] |= self._bits(1 << CONTROL)
        self.cells.mark(rows)

    def census(self, rows: Rows, present: Mask, anonymous: Mask | None, crossed: Mask) -> Floats:
        """What each of these rows adds to each field of a `Census`.

        Without `anonymous` rows, the last two fields are left off.
        """
        settled = events = self.cells.read("events", rows) * present
        users = present
        if self.state.any_unsettled:
            settled = events - self.cells.read("unsettled", rows) * users
        own, pools = settled, list[Floats]()
        if anonymous is not None:
            pools = [events * anonymous, settled * anonymous]
            own, users = settled - pools[1], users & ~anonymous
        fields = users, events, own, own * own, own > 0, own > 1, crossed, *pools
        return np.array(fields, np.float64)

    def snapshot(self) -> StageCounts:
        state, cells, busiest = self.state, self.cells, [(0.0, 0)] * len(self.arms)
        for row in self._busiest.tolist():
            busiest[cells["arm"][row] - 1] = (
                float(cells["events"][row]),
                int(self._users["key"][row]),
            )
        recent, last = (self._recent[column][: self._recent.size] for column in ("row", "last"))
        repeats = (cells["arm"].take(recent) == CONTROL + 1).astype(np.intp)
        if state.counted:  # A pod's interval is worth as many users as it has sessions.
            repeats *= (cells.read("events", recent) // SESSION).clip(1, 32).astype(np.intp)
        return StageCounts(
            self.share,
            self.counts.copy(),
            state.clock,
            state.canary_clock,
            state.unsettled_until,
            state.inferred,
            last.repeat(repeats),
            tuple(busiest),
            tuple(self._known[1:].tolist()),
            self.canaries,
            state.batched,
            self._lags,
        )

    def _note(self, rows: Rows, arms_before: Codes) -> None:
        """Count each arm's users and find its busiest, now that these have changed."""
        if (anonymous := self._users["anonymous"].take(rows)).any():
            rows, arms_before = rows[~anonymous], arms_before[~anonymous]
        rows, busiest = np.concatenate([self._busiest, rows]), []
        arms, events = self.cells["arm"].take(rows), self.cells.read("events", rows)
        for arm in range(1, len(self._known)):
            here = arms == arm
            self._known[arm] += np.count_nonzero(here[len(self._busiest) :])
            self._known[arm] -= np.count_nonzero(arms_before == arm)
            own = events * here
            if len(most := rows.compress(own >= own.max(initial=1.0))):
                busiest.append(most[self._users["key"].take(most).argmax()])
        self._busiest = np.array(busiest, np.intp)

    @property
    def _canary_clocks(self) -> list[Clock]:
        return [own.clock for own in self.own.values()] or [self.state.canary_clock]

    @property
    def _lags(self) -> tuple[Lag, ...]:
        """While the log is in order, each event comes at its own time."""
        return self.state.lags or tuple(
            Lag(tuple(zip(clock.latest, clock.latest, strict=True)))
            for clock in (Clock(), *self._canary_clocks)
        )

    def _note_lags(self, visits: Visits, agreed: Mask, ended: float) -> None:
        """`ended` is the stage's end before these visits."""
        state, times = self.state, visits.happened
        log_times = np.maximum.accumulate(np.where(agreed & (times <= self.end), times, ended))
        log_times, timed = np.maximum(log_times, ended), np.abs(times) > 0
        arms = (np.flatnonzero(timed & (visits.served == arm)) for arm in self.arms)
        state.lags = tuple(
            lag + Lag.of(times.take(at), log_times.take(at))
            for lag, at in zip(self._lags, arms, strict=True)
        )

    def _note_recent(self, visits: Visits, times: Floats) -> None:
        heard = max(min(clock.surely_past for clock in self._canary_clocks), -_UNTIMED)
        table = self._recent
        at = (times > heard).nonzero()[0]
        if self._sticky:  # Only what was assigned independently can show that the canary is silent.
            at = at[~visits.anonymous.take(at)]
        rows = np.concatenate([table["row"][: table.size], visits.row.take(at)])
        times = np.concatenate([table["last"][: table.size], times.take(at)])
        by_user = Grouped(rows)
        rows, last = by_user.distinct, np.full(len(by_user.distinct), -np.inf)
        np.maximum.at(last, by_user.places, times)
        kept = (last > heard).nonzero()[0]
        if (extra := len(kept) - self._most_recent) > 0:
            control = self.cells["arm"].take(rows.take(kept)) == CONTROL + 1
            kept = kept[np.where(control, last.take(kept), -np.inf).argpartition(extra)[extra:]]
        table.clear()
        added = table.append(len(kept))
        table["row"][added], table["last"][added] = rows.take(kept), last.take(kept)


def take_lead(least: Floats, rows: Rows, ranks: Floats) -> Rows:
    """Lower `least` to `ranks`, and return the visits that did so.

    They come latest first. Of several writes to one place the last stays, so when they are
    written in that order, the first to arrive wins a tie.
    """
    before = least.take(rows)
    np.minimum.at(least, rows, ranks)
    return np.flatnonzero((ranks < before) & (ranks == least.take(rows)))[::-1]
