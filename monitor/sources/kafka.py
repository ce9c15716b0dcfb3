"""A Kafka topic, read through kafka-python without a consumer group."""

import logging
import re
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import KafkaAdminClient, KafkaConsumer, OffsetSpec, TopicPartition, errors

from monitor.errors import InputError
from monitor.sources.kafka_settings import client_settings
from monitor.sources.source import Gap, Messages, Origin, Position, Reading, Survey, Unavailable

POLL_MS = 250
MOST_MESSAGES = 10_000
_FETCH_WAIT_MS = 100  # A fetch of idle partitions keeps the busy ones waiting this long.
_SURVEY_SECONDS = 1.0  # While the last survey's ends are still ahead.
_TIMED_OUT = (errors.KafkaTimeoutError, errors.RequestTimedOutError)
_TIMEOUTS = {
    "bootstrap_timeout_ms": 5000,
    "request_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 1000,
}


def check_topic(setting: str, topic: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise InputError(f'{setting}: a topic\'s name has letters, digits, ".", "_" and "-"')


def kafka_topic(
    servers: str, topic: str, environment: Mapping[str, str], poll_ms: int = POLL_MS
) -> Origin:
    check_topic("--topic", topic)
    settings = {**client_settings(servers, environment), **_TIMEOUTS, "client_id": "canary-monitor"}
    return Origin(f"the topic {topic}", partial(KafkaSource, settings, topic, poll_ms))


class KafkaSource:
    """A position's `log` is the topic's id, which a topic of the same name does not inherit.

    Whatever goes wrong or changes, the clients are closed, and connecting again finds out what is
    left to read. After an error in unpacking records, a consumer is of no further use anyway.
    """

    def __init__(
        self, settings: Mapping[str, Any], topic: str, poll_ms: int, position: Position
    ) -> None:
        self._poll_ms = poll_ms
        self._settings, self._topic, self._position = settings, topic, position
        self._clients = ExitStack()
        self._consumer: Any = None
        self._admin: Any = None  # Has its own connections: a waiting fetch would delay a survey.
        self._survey = Survey({}, 0.0)
        self._gaps: list[Gap] = []

    def read(self, paused: Collection[int]) -> Reading:
        try:
            messages = self._poll(paused) if self._consumer else self._connect()
        except Exception as error:  # Codecs and TLS raise errors of their own through the client.
            self.close()
            if isinstance(error, errors.LogTruncationError):
                self._gaps.append(Gap(f"A new leader of {self._topic} lacks some of its messages."))
            raise Unavailable(self._explain(error)) from None
        gaps, self._gaps = tuple(self._gaps), []
        return Reading(messages, self._position, self._survey, gaps)

    def close(self) -> None:
        self._consumer = self._admin = None
        with suppress(errors.KafkaError, OSError, RuntimeError):
            self._clients.close()

    def _poll(self, paused: Collection[int]) -> Messages:
        consumer, assigned = self._consumer, self._partitions(self._position.offsets)
        consumer.resume(*(part for part in consumer.paused() if part.partition not in paused))
        consumer.pause(*self._partitions(paused))
        fetched = consumer.poll(self._poll_ms)
        # Not the last offset plus one: transactions leave offsets that hold no message.
        offsets = {part.partition: consumer.position(part, timeout_ms=0) for part in assigned}
        position = Position(self._position.log, offsets)
        if not self._survey.remaining(position) or time.time() - self._survey.at > _SURVEY_SECONDS:
            if self._describe() != (position.log, set(offsets)):
                self.close()
                return self._connect()
            self._survey = self._take_survey(offsets)
        self._position = position
        return _messages(fetched)

    def _connect(self) -> Messages:
        _complaints.last = None
        self._admin = self._client(KafkaAdminClient)
        log, partitions = self._describe()
        self._survey = self._take_survey(partitions)
        self._position = Position(log, self._resume(log, partitions))
        consumer = self._client(
            KafkaConsumer,
            isolation_level="read_committed",
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            enable_auto_commit=False,
            max_poll_records=MOST_MESSAGES,
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            metrics_enabled=False,
        )
        consumer.assign(self._partitions(partitions))
        for partition in self._partitions(partitions):
            consumer.seek(partition, self._position.offsets[partition.partition])
        self._consumer = consumer
        return Messages()

    def _resume(self, log: str, partitions: Collection[int]) -> dict[int, int]:
        """Where to go on in each partition, noting whatever is no longer there."""
        stored = self._position
        if stored.log is None and stored.since is not None:
            found = self._offsets(partitions, max(0, int(stored.since * 1000)))
            return {part: at if at >= 0 else self._survey.ends[part] for part, at in found.items()}
        starts = self._offsets(partitions, OffsetSpec.EARLIEST)
        if stored.log != log:
            if stored.log is not None:
                message = f"{self._topic} was deleted and created again, so messages may be lost."
                self._gaps.append(Gap(message, rewinds=True))
            return starts
        ends = self._offsets(partitions, OffsetSpec.LATEST, "read_uncommitted")
        offsets = {}
        for part in sorted(partitions):
            wanted = stored.offsets.get(part, 0)
            offsets[part] = found_at = min(max(wanted, starts[part]), ends[part])
            where = f"Partition {part} of {self._topic}"
            if found_at > wanted:
                message = f"{where} lost offsets {wanted} to {found_at - 1} before they were read."
                self._gaps.append(Gap(message))
            elif found_at < wanted:
                message = f"{where} was cut back from offset {wanted} to {found_at}."
                self._gaps.append(Gap(message, rewinds=True))
        return offsets

    def _client(self, kind: Any, **settings: Any) -> Any:
        def network(**arguments: Any) -> Any:
            # A client whose constructor fails would leave this and its thread behind.
            made = kind.DEFAULT_CONFIG["kafka_client"](**arguments)
            cleanup.callback(made.close)
            return made

        with ExitStack() as cleanup:
            client = kind(**self._settings, **settings, kafka_client=network)
            cleanup.pop_all()
        self._clients.callback(client.close)
        return client

    def _describe(self) -> tuple[str, set[int]]:
        (topic,) = self._admin.describe_topics([self._topic])
        if topic["error_code"]:
            raise errors.for_code(topic["error_code"])()
        return topic.get("topic_id") or "", {
            part["partition_index"] for part in topic["partitions"]
        }

    def _take_survey(self, partitions: Collection[int]) -> Survey:
        now = time.time()
        return Survey(self._offsets(partitions, OffsetSpec.LATEST), now)

    def _offsets(
        self, partitions: Collection[int], which: int, isolation: str = "read_committed"
    ) -> dict[int, int]:
        wanted = dict.fromkeys(self._partitions(partitions), which)
        found = self._admin.list_partition_offsets(wanted, isolation)
        return {part.partition: answer.offset for part, answer in found.items()}

    def _partitions(self, numbers: Collection[int]) -> list[Any]:
        return [TopicPartition(self._topic, number) for number in sorted(numbers)]

    def _explain(self, error: Exception) -> str:
        if isinstance(error, errors.UnknownTopicOrPartitionError):
            return f"the topic {self._topic} does not exist"
        cause = _complaints.last if isinstance(error, errors.KafkaTimeoutError) else None
        if cause and "disconnected" in cause and "sasl_mechanism" in self._settings:
            # The broker hangs up on a refused password, and the client may notice that first.
            cause += ". Authentication may have failed: check the user name and the password"
        return f"{error} ({cause})" if cause else str(error) or type(error).__name__


def _messages(fetched: Mapping[Any, list[Any]]) -> Messages:
    partitions = sorted(fetched)
    records = list(chain.from_iterable(fetched[part] for part in partitions))
    stamps = np.fromiter(map(attrgetter("timestamp"), records), np.float64, len(records))
    return Messages(
        values=[record.value or b"" for record in records],
        partitions=np.repeat(
            np.array([part.partition for part in partitions], np.int32),
            [len(fetched[part]) for part in partitions],
        ),
        offsets=np.fromiter(map(attrgetter("offset"), records), np.int64, len(records)),
        written=np.where(stamps < 0, np.nan, stamps / 1000),
    )


class _Complaints(logging.Handler):
    """The client raises a time-out for a refused password or certificate, and only logs why."""

    last: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        arguments = record.args if isinstance(record.args, tuple) else ()
        for argument in arguments:
            if isinstance(argument, Exception) and not isinstance(argument, _TIMED_OUT):
                self.last = str(argument)


_complaints = _Complaints(logging.WARNING)
logging.getLogger("kafka.net.manager").addHandler(_complaints)
