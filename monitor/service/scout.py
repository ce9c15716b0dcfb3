"""Reads on after a run is finished or promoted, so that the next canary is not served unwatched."""

import dataclasses
import math
import time

import numpy as np

from monitor.arrays import CONTROL, Floats, Keys, Rows, scramble
from monitor.contract import Contract
from monitor.engine import Engine
from monitor.events.batch import Events, Rejection
from monitor.rollout.ingestor import Ingestor
from monitor.rollout.routing import Filtered
from monitor.rollout.status import Status
from monitor.rollout.stored import StoredRun
from monitor.sources.decode import Decoded
from monitor.sources.source import Position, Reading

_RECENT_SECONDS = 600.0  # A canary that was last seen before that is gone.
_QUIET_SECONDS = 60.0  # For at least so long the control serves alone between two releases.
_SPLIT_SECONDS = 120.0  # Traffic is split while both arms have served within so long.
_USERS = 20  # Fewer are someone trying the canary out.


def sightings(events: Events) -> Events:
    """All that a scout needs of these, and no names: a few events of each arm in each second."""
    unnamed = dataclasses.replace(events, id_text=None, user_text=None, labels={}, cost=None)
    events = dataclasses.replace(unnamed, values={}, denominators={}, covariates={})
    exposed = (events.rejection == Rejection.NONE) & (events.source == 0)
    is_split = (events.share != 0) & (events.share != 1)
    canaries = np.flatnonzero(exposed & (events.served > CONTROL) & is_split)
    controls = np.flatnonzero(exposed & (events.served == CONTROL))
    seconds = np.floor(np.nan_to_num(events.time))
    visits = _users(events)[canaries] ^ scramble(seconds[canaries].view(np.uint64))
    canaries = canaries[np.unique(visits, return_index=True)[1]]
    return events[np.union1d(_few_a_second(canaries, seconds), _few_a_second(controls, seconds))]


def _users(events: Events) -> Keys:
    return np.where(events.user > 0, events.user, events.position.view(np.uint64))


def _few_a_second(rows: Rows, seconds: Floats) -> Rows:
    rows = rows[seconds[rows].argsort(kind="stable")]
    few: Rows = rows[np.arange(len(rows)) - seconds[rows].searchsorted(seconds[rows]) < _USERS]
    return few


class Scout:
    """It counts nothing and stores nothing. It joins a reader or the decider, as a run does."""

    def __init__(
        self, contract: Contract, text: str, status: Status, origin: str, now: float
    ) -> None:
        """`status` is that of the last run. Scouts of the same `now` can share a reader."""
        last = status.stored
        self.contract, self.is_counting, self.has_seen_canary = contract, True, False
        since, finished_at = now - _RECENT_SECONDS, last.decisions.finished_at or now
        resumes = finished_at > since and last.origin == origin
        position = last.position if resumes else Position(since=since)
        seen_at = status.report.time if resumes else None
        self._engine = Engine(contract)
        self.stored = StoredRun(
            experiment=contract.name,
            run=self._engine.run,
            contract_text=text,
            origin=origin,
            position=position,
            history_from=since,
        )
        self.ingestor = Ingestor(contract, self.stored)
        self._last_seen = seen_at or since  # When a canary was.
        self._controls = 0  # Events since then.
        self._was_quiet = status.report.share == 0 and not status.finished
        self._users: set[int] = set()
        self._settled_at = finished_at + contract.assignment.settle
        self._exposed: set[int] = set()  # Some users of the canary since then.
        self._canary_at = self._control_at = -math.inf
        self.read_at = now  # When the log could last be read, even if it had nothing new.

    def sees_split(self, now: float) -> bool:
        """Whether a canary is served beside the control, though routers have had time to settle."""
        is_recent = min(self._canary_at, self._control_at) > now - _SPLIT_SECONDS
        return is_recent and len(self._exposed) >= _USERS

    def take(self, reading: Reading, decoded: Decoded) -> None:
        self.read_at = now = time.time()
        if self.ingestor.is_idle_in(reading):
            return
        if any(gap.rewinds for gap in reading.gaps):
            self.ingestor.rewind()
        if events := self.ingestor.order(self._engine, reading, decoded, now, Filtered()):
            self.see(sightings(events), now)

    def see(self, events: Events, now: float) -> None:
        """The next `sightings`, in time order."""
        times, users = np.nan_to_num(events.time, nan=now), _users(events)
        canary = events.served > CONTROL
        controls = self._controls + np.cumsum(events.served == CONTROL)
        late = canary & (times >= self._settled_at)
        self._note_split(users[late], times[late], times[events.served == CONTROL], now)
        quiet, before = max(self.contract.assignment.settle, _QUIET_SECONDS), 0
        for at in np.flatnonzero(canary).tolist():
            if controls[at] - before >= _USERS and times[at] - self._last_seen >= quiet:
                self._was_quiet, self._users = True, set()
            if self._was_quiet and times[at] > now - _RECENT_SECONDS and len(self._users) < _USERS:
                self._users.add(int(users[at]))
            self._last_seen, before = float(times[at]), int(controls[at])
        self._controls += int(np.count_nonzero(events.served == CONTROL)) - before
        self.has_seen_canary |= len(self._users) >= _USERS

    def _note_split(self, users: Keys, canary_times: Floats, times: Floats, now: float) -> None:
        self._control_at = min(float(times.max(initial=self._control_at)), now)
        if users.size:
            newest = min(float(canary_times.max(initial=self._canary_at)), now)
            if newest - self._canary_at > _RECENT_SECONDS:
                self._exposed = set()
            if len(self._exposed) < _USERS:
                self._exposed.update(np.unique(users)[:_USERS].tolist())
            self._canary_at = newest

    def report_problem(self, problem: str) -> None:
        """Whoever reads for it has logged it."""
