"""The default client: kafka-python."""

import logging
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, OffsetSpec, TopicPartition, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from monitor.sources.kafka.client import FETCH_WAIT_MS, RECONNECT_MS, NoTopic, Truncated
from monitor.sources.kafka.records import unpack
from monitor.sources.kafka.settings import CLIENT_ID, REQUEST_SECONDS, Settings
from monitor.sources.kafka.tokens import Tokens
from monitor.sources.kafka.whole_batches import poll_batches, positions
from monitor.sources.source import Messages

_TIMED_OUT = (errors.KafkaTimeoutError, errors.RequestTimedOutError)
# To be put in time order, one fetch of every partition must wait in memory. So they share these
# bytes. A batch that is larger than its partition's part still comes, but alone.
_ALL_BYTES, _LEAST, _MOST = 4 << 20, 128 << 10, 1 << 20


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def token(self) -> str:
        return self._tokens.current().text

    def extensions(self) -> dict[str, str]:
        return self._tokens.extensions


def arguments(settings: Settings) -> dict[str, Any]:
    """For any of kafka-python's clients. They may hold a password: never log them."""
    given: dict[str, Any] = {
        "bootstrap_servers": list(settings.servers),
        "bootstrap_timeout_ms": int(settings.connect_seconds * 1000),
        "client_id": CLIENT_ID,
        "reconnect_backoff_max_ms": RECONNECT_MS,
        "security_protocol": settings.protocol,
    }
    if settings.tls:
        given["ssl_context"] = settings.tls.context()
    if isinstance(sasl := settings.sasl, Tokens):
        given |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": _Provider(sasl)}
    elif sasl:
        given["sasl_mechanism"] = sasl.mechanism
        given |= {"sasl_plain_username": sasl.username, "sasl_plain_password": sasl.password}
    return given


def make_client(kind: Any, settings: Settings, **more: Any) -> Any:
    def network(**given: Any) -> Any:
        # A client whose constructor fails would leave this and its thread behind.
        made = kind.DEFAULT_CONFIG["kafka_client"](**given)
        cleanup.callback(made.close)
        return made

    more["request_timeout_ms"] = int(REQUEST_SECONDS * 1000)
    with ExitStack() as cleanup:
        client = kind(**arguments(settings), **more, kafka_client=network)
        cleanup.pop_all()
    return client


def explain(settings: Settings, error: Exception) -> str:
    cause = _complaints.last if isinstance(error, errors.KafkaTimeoutError) else None
    return f"{error} ({settings.with_hint(cause)})" if cause else str(error)


class KafkaPython:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._open = ExitStack()
        self._offsets: dict[int, int] = {}
        self._consumer: Any = None
        self._admin: Any = None  # Has its own connections: a waiting fetch would delay its answers.

    def connect(self) -> None:
        _complaints.last = None
        self._settings.check_token()
        self._admin = self._make(KafkaAdminClient)

    def describe(self) -> tuple[str, set[int]]:
        (topic,) = self._admin.describe_topics([self._topic])
        if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            raise NoTopic
        if topic["error_code"]:
            raise errors.for_code(topic["error_code"])()
        partitions = {part["partition_index"] for part in topic["partitions"]}
        return topic.get("topic_id") or "", partitions

    def offsets(
        self, partitions: Collection[int], time_ms: int, *, committed: bool = True
    ) -> dict[int, int]:
        which = OffsetSpec(time_ms) if time_ms < 0 else time_ms
        found = self._admin.list_partition_offsets(
            dict.fromkeys(self._named(partitions), which),
            "read_committed" if committed else "read_uncommitted",
        )
        return {part.partition: answer.offset for part, answer in found.items()}

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer = self._make(
            KafkaConsumer,
            isolation_level="read_committed",
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            enable_auto_commit=False,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            max_partition_fetch_bytes=min(max(_ALL_BYTES // (len(offsets) or 1), _LEAST), _MOST),
            metrics_enabled=False,
        )
        self._offsets = dict(offsets)
        self._consumer.assign(self._named(offsets))
        for part in self._named(offsets):
            self._consumer.seek(part, offsets[part.partition])

    def fetch(
        self, paused: Collection[int], most: int, wait_seconds: float
    ) -> tuple[Messages, dict[int, int]]:
        consumer = self._consumer
        consumer.resume(*(part for part in consumer.paused() if part.partition not in paused))
        consumer.pause(*self._named(paused))
        try:
            batches = poll_batches(consumer, most, wait_seconds)
        except errors.LogTruncationError as error:
            raise Truncated(str(error)) from None
        messages = unpack(batches, self._offsets)
        self._offsets = self._offsets | positions(consumer)
        return messages, self._offsets

    def explain(self, error: Exception) -> str:
        return explain(self._settings, error)

    def close(self) -> None:
        self._consumer = self._admin = None
        with suppress(errors.KafkaError, OSError, RuntimeError):
            self._open.close()

    def _make(self, kind: Any, **more: Any) -> Any:
        client = make_client(kind, self._settings, **more)
        self._open.callback(client.close)
        return client

    def _named(self, partitions: Collection[int]) -> list[Any]:
        return [TopicPartition(self._topic, number) for number in sorted(partitions)]


class _Complaints(logging.Handler):
    """The client raises a time-out for a refused password or certificate, and only logs why."""

    last: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args if isinstance(record.args, tuple) else ():
            if isinstance(argument, Exception) and not isinstance(argument, _TIMED_OUT):
                self.last = str(argument)


_complaints = _Complaints(logging.WARNING)
logging.getLogger("kafka.net.manager").addHandler(_complaints)
