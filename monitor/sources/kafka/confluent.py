"""The other client: confluent-kafka, which wraps librdkafka.

The library looks up a consumer group named `canary-monitor`, which is never joined and needs no
ACL. Without a CA file it trusts the system's certificates, where librdkafka finds them.
"""

import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec
from numpy.typing import NDArray

from monitor.sources.kafka.client import (
    FETCH_WAIT_MS,
    MESSAGE_BYTES,
    RECONNECT_MS,
    NoTopic,
    Truncated,
)
from monitor.sources.kafka.settings import CLIENT_ID, REQUEST_SECONDS, Settings
from monitor.sources.kafka.tokens import Tokens
from monitor.sources.source import Messages

_AT_ONCE = 1000  # So many of the client's messages stay in the processor's cache.
CONSUMER = {
    "group.id": CLIENT_ID,  # The library insists on one. It is never joined or committed to.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "check.crcs": True,
    "fetch.wait.max.ms": FETCH_WAIT_MS,
    # What is fetched far ahead has left the processor's cache by the time it is read.
    "queued.min.messages": 20_000,
    "max.partition.fetch.bytes": 1 << 18,
    "fetch.queue.backoff.ms": 10,  # By default, fetching rests a second whenever it is ahead.
}


def configuration(settings: Settings) -> dict[str, Any]:
    """For any of confluent-kafka's clients. It may hold a password: never log it."""
    given: dict[str, Any] = {
        "bootstrap.servers": ",".join(settings.servers),
        "client.id": CLIENT_ID,
        "reconnect.backoff.max.ms": RECONNECT_MS,
        "security.protocol": settings.protocol,
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "log_level": 0,  # The source says what is wrong, and says it once.
    }
    if tls := settings.tls:
        given["ssl.ca.location"] = tls.ca_file
        if tls.cert_file:
            given["ssl.certificate.location"] = tls.cert_file
            given["ssl.key.location"] = tls.key_file or tls.cert_file
            given["ssl.key.password"] = tls.key_password
    if isinstance(sasl := settings.sasl, Tokens):
        given |= {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": partial(_token, sasl)}
    elif sasl:
        given["sasl.mechanism"] = sasl.mechanism
        given |= {"sasl.username": sasl.username, "sasl.password": sasl.password}
    return {name: value for name, value in given.items() if value is not None}


def _token(tokens: Tokens, _: str | None) -> tuple[str, float, str, dict[str, str]]:
    token = tokens.current()
    return token.text, token.expires_at, CLIENT_ID, tokens.extensions


class Confluent:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._consumer: Any = None
        self._admin: Any = None
        self._offsets: dict[int, int] = {}
        self._fetching: set[int] = set()
        self._complaint: str | None = None

    def connect(self) -> None:
        self._complaint = None
        self._settings.check_token()
        self._admin = AdminClient({**configuration(self._settings), "error_cb": self._complain})

    def describe(self) -> tuple[str, set[int]]:
        self._admin.poll(0)  # Or its errors would pile up.
        seconds = self._settings.connect_seconds if self._consumer is None else REQUEST_SECONDS
        asked = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=seconds)
        try:
            topic = asked[self._topic].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise NoTopic from None
            raise
        high = topic.topic_id.get_most_significant_bits() % 2**64
        number = high << 64 | topic.topic_id.get_least_significant_bits() % 2**64
        return str(uuid.UUID(int=number)) if number else "", {part.id for part in topic.partitions}

    def offsets(
        self, partitions: Collection[int], time_ms: int, *, committed: bool = True
    ) -> dict[int, int]:
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        asked = self._admin.list_offsets(
            {TopicPartition(self._topic, part): OffsetSpec(time_ms) for part in sorted(partitions)},
            isolation_level=level,
            request_timeout=REQUEST_SECONDS,
        )
        return {part.partition: answer.result().offset for part, answer in asked.items()}

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer = Consumer(configuration(self._settings) | CONSUMER)
        self._offsets, self._fetching = dict(offsets), set()

    def fetch(
        self, paused: Collection[int], most: int, wait_seconds: float
    ) -> tuple[Messages, dict[int, int]]:
        self._fetch_only(self._offsets.keys() - paused)
        columns = _Columns()
        for fetched in self._consume(most, wait_seconds):
            columns.add(fetched)
        for part in self._consumer.position(self._named(self._fetching)):
            self._offsets[part.partition] = max(self._offsets[part.partition], part.offset)
        return columns.messages(), dict(self._offsets)

    def explain(self, error: Exception) -> str:
        if not isinstance(error, KafkaException):
            return str(error)
        said: str = error.args[0].str()
        if self._admin is not None:
            self._admin.poll(0)
        if error.args[0].code() != KafkaError._TIMED_OUT:
            return said
        silence = "no broker answers: check --kafka and MONITOR_KAFKA_SECURITY_PROTOCOL"
        return f"{said} ({self._settings.with_hint(self._complaint or silence)})"

    def close(self) -> None:
        consumer, self._consumer, self._admin = self._consumer, None, None
        if consumer is not None:
            with suppress(KafkaException, RuntimeError):
                consumer.close()

    def _consume(self, most: int, wait_seconds: float) -> Iterator[list[Message]]:
        """Only the first message is waited for: given time, the client would use all of it."""
        yield self._consumer.consume(1, wait_seconds)
        room = most * MESSAGE_BYTES
        for left in range(most - 1, 0, -_AT_ONCE):
            yield (fetched := self._consumer.consume(min(left, _AT_ONCE), 0))
            room -= sum(map(len, fetched))
            if len(fetched) < _AT_ONCE or room <= 0:
                return

    def _fetch_only(self, partitions: set[int]) -> None:
        """Not `pause`, which forgets the offset of a partition that has yet to give a message."""
        if leaving := self._fetching - partitions:
            self._consumer.incremental_unassign(self._named(leaving))
        if coming := partitions - self._fetching:
            self._consumer.incremental_assign(self._named(coming))
        self._fetching = partitions

    def _named(self, partitions: Collection[int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, part, self._offsets[part]) for part in partitions]

    def _complain(self, error: KafkaError) -> None:
        """A request only times out. Why no broker answers is told here."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            # Without its timing, so that the same fault reads the same each time.
            self._complaint = error.str().partition(" (after ")[0]


def _without_errors(fetched: list[Message]) -> list[Message]:
    for error in filter(None, map(Message.error, fetched)):
        if "log truncation" in error.str():  # Its code is that of any offset that is gone.
            raise Truncated(error.str())
        if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # The group is not needed.
            raise KafkaException(error)
    return [message for message in fetched if not message.error()]


class _Columns:
    """Takes messages apart with as few calls for each as will do."""

    def __init__(self) -> None:
        self._values: list[Any] = []  # Bytes, or None.
        self._written_ms: list[NDArray[np.int64]] = []
        # Of messages at consecutive offsets: the partition, first row, first offset and length.
        self._runs: list[tuple[int, int, int, int]] = []

    def add(self, fetched: list[Message]) -> None:
        stamps = np.fromiter([each.timestamp()[1] for each in fetched], np.int64, len(fetched))
        # librdkafka gives an error no time.
        if (stamps < 0).any() and len(sound := _without_errors(fetched)) < len(fetched):
            self.add(sound)
            return
        row = len(self._values)
        for part, group in groupby(fetched, Message.partition):
            own = list(group)
            if own[-1].offset() - (first := own[0].offset()) == len(own) - 1:  # Offsets only rise.
                self._runs.append((part, row, first, len(own)))
            else:
                self._runs += [(part, at, each.offset(), 1) for at, each in enumerate(own, row)]
            row += len(own)
        self._values += map(Message.value, fetched)
        self._written_ms.append(stamps)

    def messages(self) -> Messages:
        if not self._runs:
            return Messages()
        self._runs.sort()
        values: list[bytes] = []
        for _, row, _, size in self._runs:
            values += self._values[row : row + size]
        parts, rows, offsets, sizes = np.array(self._runs).T
        steps = np.arange(len(values)) - (sizes.cumsum() - sizes).repeat(sizes)
        written_ms = np.concatenate(self._written_ms).take(rows.repeat(sizes) + steps)
        return Messages(
            values if all(values) else [value or b"" for value in values],
            parts.astype(np.int32).repeat(sizes),
            offsets.repeat(sizes) + steps,
            np.where(written_ms < 0, np.nan, written_ms / 1000),
        )
