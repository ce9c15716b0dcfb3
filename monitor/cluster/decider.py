"""The thread that stands in for a service's readers: it sends marks, and hears the answers."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from monitor.cluster.cuts import Logs, OffsetFinder
from monitor.cluster.group import Group, Inbox, Outbox
from monitor.cluster.messages import Answer, Assignment, Replies
from monitor.cluster.rounds import Rounds, new_key
from monitor.cluster.routed import RoutedRounds, rounds_of
from monitor.cluster.scouting import Scouting
from monitor.contract import Contract
from monitor.errors import InputError
from monitor.rollout.stored import Sharding
from monitor.service.readers import Follower, Poller
from monitor.service.scout import Scout
from monitor.sources.source import Origin, Position, Unavailable

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.1
_RIVAL_SECONDS = 10.0
_SECONDS_A_SILENT_RUN = 0.02
_REPEAT_SECONDS = 1.0  # A worker that has just started knows nothing until the next assignment.


class Decider(Poller):
    """The service's `Counting`, where workers count."""

    def __init__(
        self, group: Group, topic: str, sources: Mapping[str, str], mark_every: float
    ) -> None:
        """A topic in `sources` replaces the one that a contract names."""
        super().__init__("ask the workers")
        self._group, self._topic, self._sources = group, topic, sources
        self._mark_every = mark_every
        self._joining: deque[Follower] = deque()
        self._rounds: dict[str, Rounds] = {}  # By key. Only this thread touches them.
        self._scouting: dict[str, Scouting] = {}  # The same.
        self._offset_finder = OffsetFinder(group)
        self._inbox = Inbox(group, group.summaries, Replies, _WAIT_SECONDS)
        self._outbox = Outbox(group, group.marks)
        self._prepared_for = 0  # So many partitions.
        self._shuffle_prepared_for = 0
        self._number = 0
        self._sent_at = self._concluded_at = 0.0
        self._next_offset: int | None = None  # Of the marks' topic, if no one else writes to it.
        self._rival_at = -math.inf

    @property
    def pollers(self) -> list[Poller]:
        return [self]

    def through(self, origin: Origin) -> Origin:
        """Named so that a run cannot move between one process and workers."""

        def join(contract: Contract) -> Origin | None:
            own = origin.join(contract) if origin.join else None
            return own and self.through(own)

        name = f"{origin.name} through the workers {self._group.name}"
        return replace(origin, name=name, join=join)

    def check(self, contract: Contract) -> None:
        if contract.events.topic not in (None, self._topic):
            raise InputError(
                f"{contract.name} names a topic of its own, and these workers read {self._topic}"
            )

    def sharding(self) -> Sharding:
        return Sharding(key=new_key())

    def join(self, *runs: Follower) -> None:
        self._joining.extend(runs)

    def start(self) -> None:
        self.thread.start()

    def run(self) -> None:
        with closing(self._offset_finder), closing(self._inbox), closing(self._outbox):
            self.repeat(self._step)

    def _step(self) -> None:
        self._update_runs()
        try:
            if not self._prepared_for:
                self._describe()
            self._hear([replies for _, replies in self._inbox.read()])
            if self._mark() or time.monotonic() - self._sent_at >= _REPEAT_SECONDS:
                self._send()
        except Unavailable:
            self._prepared_for, self._next_offset = 0, None
            raise

    def _update_runs(self) -> None:
        runs = [*dict.fromkeys(each.run for each in self._rounds.values())]
        while self._joining:
            if isinstance(new := self._joining.popleft(), Scout):
                key = new_key()
                self._scouting[key] = Scouting(key, new, self._mark_every)
            else:
                runs.append(new)
        runs = [run for run in runs if run.is_counting]
        self._scouting = {k: each for k, each in self._scouting.items() if each.scout.is_counting}
        self.runs = [*runs, *(each.scout for each in self._scouting.values())]
        self._rounds = rounds_of(runs, self._rounds, self._mark_every)

    def _describe(self) -> Logs:
        """The exposures' topic, for whose partitions the group's own topics are made ready."""
        self._offset_finder.forget()
        log_id, end_offsets = self._offset_finder.describe(self._topic)
        if len(end_offsets.ends) != self._prepared_for:
            self._group.prepare(len(end_offsets.ends))
            self._prepared_for = len(end_offsets.ends)
        return Logs([self._topic], {0: log_id}, end_offsets, {})

    def _hear(self, heard: list[Replies]) -> None:
        answers: dict[str, list[Answer]] = defaultdict(list)
        for replies in heard:
            for error in replies.errors:
                if rounds := self._rounds.get(error.key):
                    rounds.note_error(error, time.time())
            for answer in replies.answers:
                answers[answer.key].append(answer)
            for routed in replies.routed:
                if rounds := self._rounds.get(routed.key):
                    rounds.note_outlook(routed.mark, routed.partition, routed.outlook)
                    answers.setdefault(routed.key, [])
            for bundle in replies.sightings:
                if scouting := self._scouting.get(bundle.key):
                    scouting.hear(bundle, time.time())
        # Without answers a run can only find that it is late, which many need not do so often.
        now = time.monotonic()
        if of_all := now - self._concluded_at >= len(self._rounds) * _SECONDS_A_SILENT_RUN:
            self._concluded_at = now
        for key, rounds in self._rounds.items():
            if of_all or key in answers:
                rounds.run.update(partial(self._conclude, rounds, answers[key]))

    def _conclude(self, rounds: Rounds, answers: list[Answer]) -> None:
        try:
            for answer in answers:
                rounds.hear(answer)
            rounds.conclude(time.time(), self.retry.problem or self._rival())
        except InputError as error:  # Such as a summary of another version.
            rounds.abandon(str(error), time.time())

    def _mark(self) -> bool:
        """Give each run that is due its next mark. The broker is never asked under a run's lock."""
        self._update_runs()
        now = time.time()
        due = [rounds for rounds in self._rounds.values() if rounds.is_due(now)]
        scouting = [each for each in self._scouting.values() if each.is_due(now)]
        if not (due or scouting):
            return False
        exposures = self._describe()
        # By the clock, so that answers to the process before this one are not mistaken.
        self._number = max(self._number + 1, time.time_ns())
        for rounds in (rounds for rounds in due if rounds.is_current):
            if not isinstance(rounds, RoutedRounds):
                self._mark_one(rounds, exposures, now)
                continue
            try:
                self._mark_routed(rounds, exposures, now)
            except Unavailable as problem:  # It holds no other run, nor this one's stopgap.
                self._shuffle_prepared_for = 0
                rounds.run.update(partial(rounds.abandon, str(problem), now))
        for each in scouting:
            each.mark(self._number, exposures, self._offset_finder, now)
        return True

    def _mark_routed(self, rounds: RoutedRounds, exposures: Logs, now: float) -> None:
        partitions = max(self._prepared_for, max(rounds.sharding.shards, default=0) + 1)
        if partitions > self._shuffle_prepared_for:
            self._group.prepare_shuffle(partitions)
            self._shuffle_prepared_for = partitions
        log_id, end_offsets = self._offset_finder.describe(self._group.shuffle)
        rounds.shuffle = Position(log_id, end_offsets.ends)
        sources = rounds.run.contract.sources.items()
        topics = [self._sources.get(name) or source.topic or "" for name, source in sources]
        logs = self._offset_finder.with_sources(exposures, topics, rounds.unreadable(now))
        self._mark_one(rounds, logs, now)

    def _mark_one(self, rounds: Rounds, logs: Logs, now: float) -> None:
        finder, run = self._offset_finder, rounds.run
        if rounds.lacks_starts(logs):
            run.update(partial(rounds.begin, logs, finder.starts(logs, run.stored.history_from)))
        if after := run.update(partial(rounds.cut_after, logs, now)):
            run.update(partial(rounds.mark, self._number, after, logs.end_offsets, now))

    def _send(self) -> None:
        self._update_runs()
        asked = (each.ask for each in self._scouting.values())
        asks = tuple(filter(None, [*(rounds.ask() for rounds in self._rounds.values()), *asked]))
        shards = (shard for ask in asks if ask.routing for shard in ask.routing.shards)
        partitions = max(self._prepared_for, max(shards, default=0) + 1)
        sent = self._outbox.send(Assignment(topic=self._topic, partitions=partitions, asks=asks))
        self._sent_at = time.monotonic()
        if self._next_offset not in (None, sent.start):
            if not self._rival():
                log.warning("Another monitor seems to use the group %s", self._group.name)
            self._rival_at = self._sent_at
        self._next_offset = sent.stop

    def _rival(self) -> str | None:
        if time.monotonic() - self._rival_at > _RIVAL_SECONDS:
            return None
        return (
            f"another monitor uses the group {self._group.name}, and each undoes the other's work"
        )
