"""Who was in which arm during one stage, and the counts that the health checks read."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import CANARY, CONTROL, Codes, Floats, Mask, Rows
from monitor.state.clock import Clock
from monitor.state.index import distinct
from monitor.state.table import Shelf
from monitor.state.visits import Visits

# Recent views weigh an event less by a factor e for each of these many seconds of its age.
MEMORIES = (300.0, 2400.0, 19_200.0)
_RATES = 1 / np.array(MEMORIES)[:, None]

# A user's arm is that of the event of least rank: the earliest, preferring settled and timed ones.
_UNTIMED, _UNSETTLED = 2e11, 1e12


class Census(NamedTuple):
    """One arm of one stage."""

    users: float
    events: float
    settled_events: float
    settled_squares: float  # The sum of the squares of users' counts of those.
    settled_users: float
    repeat_users: float  # Seen twice, and so able to show a crossing.
    crossed_users: float


class Step(NamedTuple):
    """What adding some visits did to a stage."""

    rows: Rows  # The distinct users among them.
    seats_before: Codes
    ranks: Floats  # By visit.
    user_fades: Floats  # By memory and user: how much the user's earlier events have faded.
    visit_fades: Floats  # By memory and visit: its weight as of its user's last event.


class Stage:
    """All events served at one share. A user's seat is 0 if absent, else the arm plus 1."""

    def __init__(self, shelf: Shelf, name: str, share: float) -> None:
        self.name, self.share = name, share
        self.cells = shelf.table(
            name,
            seat=np.int8,
            rank=np.float64,
            last=np.float64,
            events=np.uint32,
            settled=np.uint32,  # Events.
            served=np.uint8,  # A bit for each arm that served one of them.
        )
        self.facts = shelf.facts(name, unsettled_until=-np.inf, inferred=False)
        self.clock = Clock(self.facts)
        self.end = self.clock.end
        self.tally = np.zeros((2, len(Census._fields)))
        self.ahead = np.zeros(0, np.intp)  # Users whose last event is later than `end`.
        self.canary_last = -np.inf  # Its last event, or the end of settling if that is later.
        self._since_canary = np.zeros(0, np.intp)  # Control users seen after `canary_last`.

    @property
    def compared(self) -> bool:
        return self.share < 1

    @property
    def inferred(self) -> bool:
        """Whether the share was guessed from the users' arms, for want of anything better."""
        return bool(self.facts["inferred"])

    @property
    def control_users_since_canary(self) -> int:
        return len(self._since_canary)

    def census(self, arm: int) -> Census:
        return Census(*self.tally[arm].tolist())

    def weight(self, arm: int) -> float:
        """Scales the control to the canary's size, so that a ramp weighs periods alike in both."""
        return 1.0 if arm == CANARY else self.share / (1 - self.share)

    def add(self, visits: Visits) -> Step:
        cells, rows = self.cells, visits.row
        users = distinct(rows)
        cells.mark(users)
        seats_before = cells["seat"].take(users)
        fresh = users[seats_before == 0]
        cells["rank"][fresh], cells["last"][fresh] = np.inf, -_UNTIMED

        untimed = np.isnan(visits.time)
        ranks = np.where(untimed, _UNTIMED, visits.time) + _UNSETTLED * ~visits.settled
        leading = take_lead(cells["rank"], rows, ranks)
        cells["seat"][rows.take(leading)] = visits.arm.take(leading) + 1
        np.add.at(cells["events"], rows, np.uint32(1))
        self._add_settled(visits.where(visits.settled))
        unsettled = visits.time[~visits.settled & ~untimed]
        self.facts["unsettled_until"] = float(unsettled.max(initial=self.facts["unsettled_until"]))

        times = np.where(untimed, -_UNTIMED, visits.time)
        last_before = cells["last"].take(users)
        np.maximum.at(cells["last"], rows, times)
        self.clock.add(visits.time)
        self.end = self.clock.end
        return Step(
            users,
            seats_before,
            ranks,
            fade(cells["last"].take(users) - last_before),
            fade(cells["last"].take(rows) - times) * ~untimed,
        )

    def fades(self, rows: Rows) -> Floats:
        """By memory and user: how much the user's last event has faded by the stage's end."""
        ages = self.end - self.cells["last"].take(rows)
        fades: Floats = fade(np.maximum(ages, 0)) * (ages >= 0)
        return fades

    def crossed(self, rows: Rows, arm: int) -> Mask:
        # A guessed share lags a raise, and users who moved with the raise are not strays.
        if arm == CONTROL and self.inferred:
            return np.zeros(len(rows), np.bool_)
        return np.array(self.cells["served"].take(rows) & (2 >> arm), np.bool_)

    def count(self, rows: Rows, arm: int) -> Floats:
        """The census of these users, all of whom sit in `arm`."""
        events = self.cells["events"].take(rows).sum()
        settled = self.cells["settled"].take(rows).astype(np.float64)
        counts = map(np.count_nonzero, (settled > 0, settled > 1, self.crossed(rows, arm)))
        return np.array([len(rows), events, settled.sum(), np.square(settled).sum(), *counts])

    def watch(self, rows: Rows) -> None:
        """Bring `ahead` and the canary's silence up to date. `rows` include those ahead."""
        seats, last = self.cells["seat"].take(rows), self.cells["last"].take(rows)
        timed = (seats > 0) & (last > -_UNTIMED)
        self.ahead = rows[timed & (last > self.end)]
        believed = timed & (last <= self.end)
        heard = max(self.canary_last, self.facts["unsettled_until"])
        self.canary_last = last[believed & (seats == CANARY + 1)].max(initial=heard)
        since = rows[believed & (seats == CONTROL + 1) & (last > self.canary_last)]
        if len(self._since_canary):
            earlier = self._since_canary
            still = earlier[self.cells["last"].take(earlier) > self.canary_last]
            since = distinct(np.concatenate([still, since]))
        self._since_canary = since[: int(200 / self.share)]  # Far more than any alarm needs.

    def forget(self) -> None:
        """Drop all that is derived from the cells."""
        self.tally[:] = 0
        self.canary_last, self._since_canary = -np.inf, np.zeros(0, np.intp)

    def _add_settled(self, visits: Visits) -> None:
        cells, rows = self.cells, visits.row
        for arm in (CONTROL, CANARY):
            served = rows.compress(visits.served == arm)
            cells["served"][served] |= np.uint8(1 << arm)
        np.add.at(cells["settled"], rows, np.uint32(1))


def fade(ages: Floats) -> Floats:
    """By memory: the weight left at each age. The floor keeps squares clear of underflow."""
    weights: Floats = np.exp(np.maximum(-_RATES * ages, -200.0))
    return weights


def take_lead(least: Floats, rows: Rows, ranks: Floats) -> Rows:
    """Lower `least` to `ranks`, and return the visits that did so.

    They come latest first. Of several writes to one place the last stays, so when they are
    written in that order, the first to arrive wins a tie.
    """
    before = least.take(rows)
    np.minimum.at(least, rows, ranks)
    return np.flatnonzero((ranks < before) & (ranks == least.take(rows)))[::-1]
