"""Who was in each arm during one stage, and when."""

import math
import operator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from monitor.arrays import ARMS, CANARY, CONTROL, Floats
from monitor.snapshot.clock import Clock, Lag

_DOMINANT_EVENTS, _CROWD = 50, 30  # Events of one user; and users of an arm.


class Census(NamedTuple):
    """One arm of one stage. Events are settled unless they come just after a change of share."""

    users: float
    events: float
    settled_events: float  # Of known users.
    settled_squares: float  # The sum of the squares of users' counts of those.
    settled_users: float
    repeat_users: float  # Seen twice, and so able to show a crossing.
    crossed_users: float
    anonymous: float  # Events with no user. Under `per_request` that is all of them.
    settled_anonymous: float


class StageCounts(Struct, frozen=True, eq=False):
    share: float
    counts: Floats  # By arm, a `Census`.
    clock: Clock
    canary_clock: Clock  # Of the events that the canary served.
    unsettled_until: float
    inferred: bool  # Whether the share was guessed from the users' arms.
    control_seen: Floats  # When the most recent control users were last seen.
    busiest: tuple[
        tuple[float, int], ...
    ]  # By arm: the most events that a user has, and their key.
    users: tuple[int, ...]  # By arm. Unlike `counts`, they are current between looks too.
    canaries: int = 1  # How many have the share, in the whole run.
    batched: bool = False  # Then either arm's latest events may be yet to come.
    lags: tuple[Lag, ...] = ()  # By arm.

    def __add__(self, other: "StageCounts") -> "StageCounts":
        return StageCounts(
            self.share,
            self.counts + other.counts,
            self.clock + other.clock,
            self.canary_clock + other.canary_clock,
            max(self.unsettled_until, other.unsettled_until),
            self.inferred or other.inferred,
            np.concatenate([self.control_seen, other.control_seen]),
            tuple(map(max, self.busiest, other.busiest)),
            tuple(map(operator.add, self.users, other.users)),
            self.canaries,
            self.batched or other.batched,
            tuple(map(operator.add, self.lags, other.lags)),
        )

    @property
    def control_share(self) -> float:
        return 1 - self.canaries * self.share

    @property
    def fraction(self) -> float:
        """A canary's part of the users who are in it or in the control."""
        return self.share / (1 - (self.canaries - 1) * self.share)

    @property
    def compared(self) -> bool:
        return self.share < 1

    @property
    def end(self) -> float:
        return self.clock.end

    @property
    def canary_last(self) -> float:
        """When the canary was last heard from, or the end of settling if that is later."""
        heard = (time for time in self.canary_clock.latest if time <= self.end)
        news = self.lags[CANARY].heard if len(self.lags) == len(ARMS) else math.inf
        return max(min(max(heard, default=-math.inf), news), self.unsettled_until)

    def lag(self, arm: int) -> float:
        return self.lags[arm].seconds if self.lags else 0.0

    def control_users_since(self, time: float) -> int:
        return int(np.count_nonzero((self.control_seen > time) & (self.control_seen <= self.end)))

    @property
    def dominant_users(self) -> tuple[int, ...]:
        """The busiest user of each arm that has many. No outcome is read to pick them."""
        return tuple(
            key
            for (events, key), users in zip(self.busiest, self.users, strict=True)
            if events >= _DOMINANT_EVENTS and users >= _CROWD
        )

    def census(self, arm: int) -> Census:
        return Census(*self.counts[arm].tolist())


def arm_weight(share: float, arm: int, canaries: int) -> float:
    """Scales the control to the canary's size, so that a ramp weighs periods alike in both."""
    return share / (1 - canaries * share) if arm == CONTROL else 1.0
