"""What a worker hears from outside: which partitions are its own, and what the decider asks."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from kafka import KafkaConsumer
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from monitor.runtime.feed import RETRY_SECONDS
from monitor.shards.group import Group, Inbox
from monitor.shards.messages import Agenda
from monitor.sources.kafka.kafka_python import make_client
from monitor.sources.source import Unavailable

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.25
_HEARTBEAT_MS = 1000  # A worker hears of a rebalance in the answer to one.
_METADATA_MS = 5000  # How soon added partitions are handed out.


class Member:
    """Two threads, so that counting and restoring never cost the worker its place in the group.

    The group only says who should count what. Nothing depends on its being right at any moment,
    since two workers that count one partition give the same answers, and only one can store.
    """

    def __init__(self, group: Group, session_timeout: float, ending: threading.Event) -> None:
        self.partitions: frozenset[int] = frozenset()
        self.agenda: Agenda | None = None
        self.news = threading.Event()
        self._group, self._session_ms, self._ending = group, int(session_timeout * 1000), ending
        self.threads = [
            threading.Thread(target=self._persist, args=(job,), name=name, daemon=True)
            for name, job in (("agenda", self._listen), ("member", self._belong))
        ]

    def _persist(self, job: Callable[[], None]) -> None:
        said = None
        while not self._ending.is_set():
            try:
                job()
            except Unavailable as problem:
                if said != (said := str(problem)):
                    log.warning("Waiting for the decider or for Kafka: %s", problem)
                self._ending.wait(RETRY_SECONDS)

    def _listen(self) -> None:
        with closing(Inbox(self._group, self._group.marks, Agenda, _WAIT_SECONDS)) as inbox:
            while not self._ending.is_set():
                if agendas := inbox.read():
                    self.agenda = agendas[-1][1]
                    self.news.set()

    def _belong(self) -> None:
        """The state topic has a partition for each of the events', and is what is handed out."""
        if self.agenda is None:  # The topic may not exist yet.
            self._ending.wait(0.05)
            return
        self._hold(set())  # After a failure, the group will give them to another.
        with self._group.trying(f"join the group {self._group.name}"):
            consumer = make_client(
                KafkaConsumer,
                self._group.settings,
                group_id=self._group.name,
                # Though it is eager, a worker drops nothing before it has the new assignment.
                partition_assignment_strategy=[StickyPartitionAssignor],
                session_timeout_ms=self._session_ms,
                heartbeat_interval_ms=min(self._session_ms // 10, _HEARTBEAT_MS),
                metadata_max_age_ms=_METADATA_MS,
                allow_auto_create_topics=False,
                enable_auto_commit=False,
                metrics_enabled=False,
            )
            with closing(consumer):
                consumer.subscribe([self._group.state])
                while not self._ending.is_set():
                    consumer.poll(_WAIT_SECONDS * 1000, 1)
                    consumer.pause(*(assigned := consumer.assignment()))
                    self._hold({part.partition for part in assigned})

    def _hold(self, partitions: set[int]) -> None:
        if partitions != self.partitions:
            self.partitions = frozenset(partitions)
            self.news.set()
