"""Waits for the canary. A rollout begins when it appears, however long the control ran alone."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from monitor.aggregate.shares import Shares
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.visits import Visits
from monitor.arrays import CONTROL, Floats
from monitor.contract import Contract, Run
from monitor.events.batch import Events, Rejection
from monitor.snapshot.clock import Clock
from monitor.snapshot.shard import Alone, Wait
from monitor.snapshot.snapshot import Sightings, Snapshot
from monitor.snapshot.stages import StageCounts

_ABSENT_SECONDS, _ABSENT_NATS = 10.0, 8.0  # An absence is this long, and this unlikely by chance.
_STRAY_SECONDS = 600.0  # After so long an absence, the canary's earlier events were strays.
_UNDECLARED_SHARE = 0.01  # The least that a contract without shares is taken to mean.
# An idle run starts afresh beyond so many users. A stage without a canary is of no use, but history
# narrows the intervals of the rollout to come.
_MOST_IDLE_USERS, _MOST_HISTORY_USERS = 100_000, 1_000_000
_REVIEW_EVENTS = 1 << 15
_LONG_WAIT = 100  # The canary's users that a wait must miss before it may have dropped any others.
_FOLLOWING = 5  # So many events tell the log's time after a sighting.


class LateCanary(Exception):
    """The shards must forget what they have, and count again what came since the last merge."""


class _State(Struct):
    sightings: Sightings | None = None
    unreviewed: int = 0  # Events.
    assigned_at: float = -math.inf
    waits: tuple[Wait, ...] = ()  # Of a shard.


class Arrival:
    """Only events in time order show when the canary came. In other runs it is always there."""

    def __init__(self, store: StateStore, contract: Contract, run: Run, *, waits: bool) -> None:
        """`waits` is read only for a new run."""
        self._state, self._declared = store.state("arrival", _State), contract.rollout.shares
        # Counters come an interval at a time, and a scrape may be missed.
        interval = contract.prometheus.interval if contract.prometheus else 0.0
        self._absent_seconds = max(_ABSENT_SECONDS, 2.5 * interval)
        self._started_at = run.started_at or -math.inf
        self._settle = float(contract.assignment.settle)
        self._is_hashed = contract.assignment.splitter(contract.name) is not None
        started = run.started_at is not None and not run.began_by_itself
        self._announced, self._earlier = started or bool(contract.rollout.schedule), 0
        if waits:
            self.wait()

    def wait(self, earlier: int = 0) -> None:
        """Begin to wait, after so many sightings."""
        self._state.sightings, self._earlier = Sightings(earlier, self._announced), earlier
        self._state.waits, self._state.assigned_at = (), -math.inf

    @property
    def waits(self) -> tuple[Wait, ...]:
        return self._state.waits

    @property
    def sightings(self) -> Sightings | None:
        return self._state.sightings

    @property
    def is_waiting(self) -> bool:
        return self.sightings is not None and not self.sightings.are_enough

    @property
    def is_idle(self) -> bool:
        """Whether it waits for a canary that nothing has announced, which may take for ever."""
        return self.is_waiting and not (self.sightings and self.sightings.announced)

    @property
    def assigned_at(self) -> float:
        return self._state.assigned_at

    def note_assigned(self, visits: Visits) -> None:
        """An idle service serves the users whom the hash gives to the canary. A mute one does not.

        At share 0, or before any event, none of them can be missed.
        """
        if not self._is_hashed:
            return
        timed = np.flatnonzero(np.isfinite(visits.voted))
        present = (visits.arm.take(timed) > CONTROL) | (visits.share.take(timed) == 0)
        present[:1] |= self.assigned_at == -math.inf
        self._state.assigned_at = float(visits.voted[timed[present]].max(initial=self.assigned_at))

    def between_reviews(self, events: Events) -> Iterator[Events]:
        """These events, cut at places that do not depend on the size of batches."""
        state, start = self._state, 0
        sound = np.flatnonzero(events.rejection == Rejection.NONE)
        total = state.unreviewed + len(sound)
        for last in sound[_REVIEW_EVENTS - state.unreviewed - 1 :: _REVIEW_EVENTS].tolist():
            state.unreviewed = _REVIEW_EVENTS
            yield events[start : last + 1]
            start = last + 1
        state.unreviewed = total % _REVIEW_EVENTS
        yield events[start:] if start else events

    def must_forget(self, users: int, stages: Iterable[StageCounts]) -> bool:
        """Whether a review is due, and finds that an idle run has kept too many users."""
        if self._state.unreviewed < _REVIEW_EVENTS or not self.is_idle:
            return False
        in_stages = sum(sum(stage.users) for stage in stages)
        return in_stages > _MOST_IDLE_USERS or users > _MOST_HISTORY_USERS

    def next_sighting(self, events: Events, shares: Shares) -> int | None:
        """The first of these events that the canary may have served in the rollout."""
        known, _ = shares.known(events.share, events.time)
        counts = (events.rejection == Rejection.NONE) & (events.source == 0) & (known != 0)
        counts &= ~shares.of_last_run(events.share, events.time)
        found = np.flatnonzero(counts & (events.served != CONTROL))[:1].tolist()
        before = slice(found[0] + 1 if found else None)
        if self.sightings and (counts & (events.share > 0))[before].any():
            self._state.sightings = Sightings(self.sightings.events, announced=True)
        return found[0] if found else None

    def may_hold_absence(self, clocks: Collection[Clock], times: Floats) -> bool:
        """Whether the stages so far and events at these times together last long enough for one."""
        start = np.fmin.reduce(times, initial=min((each.start for each in clocks), default=np.inf))
        end = np.fmax.reduce(times, initial=max((each.end for each in clocks), default=-np.inf))
        return bool(end - start >= self._absent_seconds)

    def sight(self, stages: Iterable[StageCounts], time: float) -> float | None:
        """Note a sighting. If the canary had been absent, returns until when."""
        assert self.sightings
        count, announced = self.sightings
        absent_until = None
        for stage in stages:
            absence = stage.end - max(stage.canary_clock.end, stage.clock.start)
            users = stage.control_users_since(stage.canary_last)
            nats = users * self._nats_a_user(stage, announced)
            if (
                absence >= self._absent_seconds
                and nats >= _ABSENT_NATS
                and time > stage.clock.start
            ):
                absent_until = max(absent_until or stage.end, stage.end)
                count *= absence < _STRAY_SECONDS
        self._state.sightings = Sightings(count + 1, announced)
        return absent_until

    def note_wait(self, stages: Collection[StageCounts], events: Events) -> None:
        """As a shard: note that the first of these events is a sighting. Its decider judges.

        If its clock is ahead, or it is late, the events that follow it tell when it came.
        """
        assert self.sightings
        state, dated = self._state, float(events.time[0])
        since = state.waits[-1].until if state.waits else -math.inf
        end = max([since, *(stage.end for stage in stages)])
        sound = (events.rejection == Rejection.NONE) & (events.time > end)
        if dated >= end:
            after = np.sort(events.time[sound & (events.served == CONTROL)][:_FOLLOWING])
            time = float(after[len(after) // 2 :].min(initial=dated))
        else:
            time = min(events.time[sound][:_FOLLOWING].tolist(), default=end)
        until = max(math.nextafter(time, -math.inf), end)
        state.waits += (Wait(until, dated, _alone(stages, since)),)
        state.sightings = Sightings(self.sightings.events + 1, self.sightings.announced)

    def last_absence(
        self, whole: Snapshot, shards: Sequence[Snapshot], earlier: int
    ) -> tuple[float, int] | None:
        """As the decider of shards: until when the canary was absent, and its sightings by then.

        No shard can tell: the canary's first users reach only a few, and each has few control
        users. So this is `sight` over their waits together. `earlier` sightings came before them.
        """
        assert whole.log.sightings
        announced = whole.log.sightings.announced
        waits = [_waits(shard) for shard in shards]
        known_until = min(own[-1].until for own in waits)
        ended = sorted(wait[:2] for own in waits for wait in own if wait.until < math.inf)
        found, count, last = None, earlier, -math.inf
        for until, dated in ended:
            if until > known_until or Sightings(count, announced).are_enough:
                break
            since = max(last, found[0] + self._settle) if found else last  # As after a new start.
            during = [next(wait for wait in own if wait.until >= until) for own in waits]
            for share, stage in whole.stages.items():
                alone = [each for wait in during for each in wait.stages if each.share == share]
                start = max(min((each.start for each in alone), default=until), stage.clock.start)
                came = [_came(each, since, until) for each in alone]
                absence = max((end for _, end in came), default=-math.inf) - max(last, start)
                nats = sum(users for users, _ in came) * self._nats_a_user(stage, announced)
                if absence >= self._absent_seconds and nats >= _ABSENT_NATS and dated > start:
                    count *= absence < _STRAY_SECONDS
                    found = until, count
            count, last = count + 1, until
        is_idle = not (announced or Sightings(count, announced).are_enough)
        if is_idle and whole.distinct_users > _MOST_IDLE_USERS and math.isfinite(whole.end):
            return whole.end, 0
        return found

    def without_absence(self, events: Events, shares: Shares, *, of_all: bool) -> Events:
        """As a shard that counts again, or `of_all` shards: less what came before the canary did.

        That ends at the place in the log that most clocks agree with. What is dated before then is
        left to the intake, which knows repeats.
        """
        if shares.began_at is None or not self.sightings or self.sightings.events > self._earlier:
            return events
        before, counts = np.zeros(len(events), np.bool_), events.rejection == Rejection.NONE
        homes = events.partition * of_all
        for home in np.unique(homes[counts]).tolist():
            own = events[rows := np.flatnonzero(counts & (homes == home))]
            votes = np.where(own.time < shares.began_at, 1, -1)[: self.next_sighting(own, shares)]
            before[rows[: np.r_[0, votes.cumsum()].argmax()]] = True
        ahead = before & ~(events.time < shares.began_at)
        rejection = np.where(ahead, Rejection.OUTSIDE_ROLLOUT, events.rejection).astype(np.int8)
        uncounted = (events.share == 0) | (events.time < self._started_at) | (events.source > 0)
        return dataclasses.replace(events, rejection=rejection)[~(before & uncounted)]

    def _nats_a_user(self, stage: StageCounts, announced: bool) -> float:
        share = stage.share if self._declared or announced else _UNDECLARED_SHARE
        return -math.log1p(-min(share, 0.99))


def _alone(stages: Iterable[StageCounts], since: float) -> tuple[Alone, ...]:
    def of(stage: StageCounts) -> Alone:
        seen = stage.control_seen[stage.control_seen > max(since, stage.unsettled_until)]
        return Alone(stage.share, stage.clock.start, seen.tolist())

    return tuple(map(of, stages))


def _waits(shard: Snapshot) -> tuple[Wait, ...]:
    """With the one that goes on, if it still waits."""
    waits, seen = shard.times.waits, shard.log.sightings
    if waits and seen and seen.are_enough:
        return waits
    since = waits[-1].until if waits else -math.inf
    return (*waits, Wait(math.inf, math.inf, _alone(shard.stages.values(), since)))


def _came(alone: Alone, since: float, until: float) -> tuple[float, float]:
    """How many users came between these times, and when the last did.

    Those whom a long wait has dropped are taken to have come at the pace of the rest.
    """
    seen = np.sort(alone.seen)
    within = seen[(seen > since) & (seen <= until)]
    users, end = float(len(within)), float(within.max(initial=-math.inf))
    if len(seen) * alone.share >= _LONG_WAIT:
        first, median = float(seen[0]), float(seen[len(seen) // 2])
        if (dropped := min(until, first) - max(since, alone.start)) > 0:
            users += dropped * len(seen) / 2 / max(median - first, 1e-3)
            end = max(end, min(until, first))
    return users, end
