"""Waits for the canary. A rollout begins when it appears, however long the control ran alone."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from msgspec import Struct

from monitor.aggregate.shares import Shares
from monitor.aggregate.storage.table import StateStore
from monitor.aggregate.visits import Visits
from monitor.arrays import CONTROL, Floats
from monitor.contract import Contract, Run
from monitor.events.batch import Events, Rejection
from monitor.snapshot.clock import Clock
from monitor.snapshot.snapshot import Sightings, Snapshot
from monitor.snapshot.stages import StageCounts

_ABSENT_SECONDS, _ABSENT_NATS = 10.0, 8.0  # An absence is this long, and this unlikely by chance.
_STRAY_SECONDS = 600.0  # After so long an absence, the canary's earlier events were strays.
_UNDECLARED_SHARE = 0.01  # The least that a contract without shares is taken to mean.
# An idle run starts afresh beyond so many users. A stage without a canary is of no use, but history
# narrows the intervals of the rollout to come.
_MOST_IDLE_USERS, _MOST_HISTORY_USERS = 100_000, 1_000_000
_REVIEW_EVENTS = 1 << 15


class LateCanary(Exception):
    """The shards must forget what they have, and count again what came since the last merge."""


class _State(Struct):
    sightings: Sightings | None = None
    unreviewed: int = 0  # Events.
    assigned_at: float = -math.inf


class Arrival:
    """Only events in time order show when the canary came. In other runs it is always there."""

    def __init__(self, store: StateStore, contract: Contract, run: Run, *, waits: bool) -> None:
        """`waits` is read only for a new run."""
        self._state, self._declared = store.state("arrival", _State), contract.rollout.shares
        # Counters come an interval at a time, and a scrape may be missed.
        interval = contract.prometheus.interval if contract.prometheus else 0.0
        self._absent_seconds = max(_ABSENT_SECONDS, 2.5 * interval)
        self._started_at = run.started_at or -math.inf
        self._is_hashed = contract.assignment.splitter(contract.name) is not None
        if waits:
            started = run.started_at is not None and not run.began_by_itself
            self._state.sightings = Sightings(0, started or bool(contract.rollout.schedule))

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
            nats = stage.control_users_since_canary * self._nats_a_user(stage, announced)
            if (
                absence >= self._absent_seconds
                and nats >= _ABSENT_NATS
                and time > stage.clock.start
            ):
                absent_until = max(absent_until or stage.end, stage.end)
                count *= absence < _STRAY_SECONDS
        self._state.sightings = Sightings(count + 1, announced)
        return absent_until

    def last_absence(self, whole: Snapshot, earlier: int) -> tuple[float, int] | None:
        """As the decider of shards: until when the canary was absent, and its sightings by then.

        No shard can tell: the canary's first users reach only a few, and each has few control
        users. `earlier` sightings came before the shards began. The users who came during an
        absence are taken to be its part, by time, of the control's.
        """
        assert whole.log.sightings
        stages, announced = whole.stages.values(), whole.log.sightings.announced
        times = sorted(-time for stage in stages for time in stage.canary_clock.earliest)
        found, count, last = None, earlier, -math.inf
        for time in times:
            if Sightings(count, announced).are_enough:
                break
            for stage in stages:
                absence = min(time, stage.end) - max(last, stage.clock.start)
                if absence >= self._absent_seconds:
                    census, part = stage.census(CONTROL), absence / (stage.end - stage.clock.start)
                    units = census.users or census.anonymous
                    if units * part * self._nats_a_user(stage, announced) >= _ABSENT_NATS:
                        count *= absence < _STRAY_SECONDS
                        found = math.nextafter(time, -math.inf), count
            count, last = count + 1, time
        is_idle = not (announced or Sightings(count, announced).are_enough)
        if is_idle and whole.distinct_users > _MOST_IDLE_USERS and math.isfinite(whole.end):
            return whole.end, 0
        return found

    def without_absence(self, events: Events, shares: Shares) -> Events:
        """As a shard that counts again: less what came before the canary did.

        That ends at the place in the log that most clocks agree with.
        """
        if shares.began_at is None or not self.sightings or self.sightings.events:
            return events
        counts = events.rejection == Rejection.NONE
        votes = np.where(events.time < shares.began_at, 1, -1) * counts
        end = np.r_[0, votes[: self.next_sighting(events, shares)].cumsum()].argmax()
        before = counts & (np.arange(len(events)) < end)
        rejection = np.where(before, Rejection.OUTSIDE_ROLLOUT, events.rejection).astype(np.int8)
        uncounted = (events.share == 0) | (events.time < self._started_at) | (events.source > 0)
        return dataclasses.replace(events, rejection=rejection)[~(before & uncounted)]

    def _nats_a_user(self, stage: StageCounts, announced: bool) -> float:
        share = stage.share if self._declared or announced else _UNDECLARED_SHARE
        return -math.log1p(-min(share, 0.99))
