"""A group of workers as Kafka sees it: its topics, and the clients that reach them."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition, errors
from kafka.net.compat import KafkaNetClient

from monitor.cluster.deadline import BoundedClient, BoundedSource, Overdue
from monitor.cluster.parcels import Unwrapper, wrap
from monitor.errors import InputError
from monitor.sources.kafka import check_topic, kafka_topic
from monitor.sources.kafka.kafka_python import explain, make_client
from monitor.sources.kafka.settings import read_settings
from monitor.sources.source import Origin, Position, Unavailable

_LONGEST_NAME = 200
_SEND_SECONDS = 30
_RETRY_MS = 20  # Taking up a transactional id always takes a few tries.
_END = Position(since=1e12)  # No message is dated so late.
_TEN_MINUTES = "600000"
_KEPT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_FLEETING = {"cleanup.policy": "delete", "retention.ms": _TEN_MINUTES, "segment.ms": _TEN_MINUTES}

T = TypeVar("T")


class Group:
    """Whatever here fails to reach Kafka raises `Unavailable`, and may be tried again."""

    def __init__(self, servers: str, name: str, environment: Mapping[str, str]) -> None:
        check_topic("the workers' group names topics", name)
        if len(name) > _LONGEST_NAME:
            raise InputError(f"the workers' group has a name of over {_LONGEST_NAME} characters")
        self.name, self.settings = name, read_settings(servers, environment)
        self.marks, self.summaries, self.state, self.shuffle = (
            f"{name}.{topic}" for topic in ("marks", "summaries", "state", "shuffle")
        )
        self._servers, self._environment = servers, environment

    def origin(self, topic: str, partitions: Collection[int], wait_seconds: float) -> Origin:
        reach = self._servers, topic, self._environment
        origin = kafka_topic(*reach, partitions=partitions, wait_seconds=wait_seconds)
        return replace(origin, open=partial(BoundedSource, origin.open))

    def client(self, kind: Any, **more: Any) -> Any:
        return BoundedClient(partial(make_client, kind, self.settings, **more))

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            raise
        except Exception as error:  # TLS and sockets raise errors of their own through the client.
            cause = explain(self.settings, error) or type(error).__name__
            raise Unavailable(f"cannot {what}: {cause}") from None

    def prepare(self, partitions: int) -> None:
        """Create the topics that are missing, for events in so many partitions."""
        wanted = {self.marks: (1, _FLEETING), self.summaries: (1, _FLEETING)}
        wanted[self.state] = partitions, _KEPT | {"segment.ms": _TEN_MINUTES}
        self._create(f"the topics of {self.name}", wanted)

    def prepare_shuffle(self, partitions: int) -> None:
        """Only once a run needs it, so that other runs need no right to it."""
        self._create(f"the topic {self.shuffle}", {self.shuffle: (partitions, _FLEETING)})

    def _create(self, what: str, wanted: Mapping[str, tuple[int, dict[str, str]]]) -> None:
        with self.trying(f"create {what}"), closing(self.client(KafkaAdminClient)) as admin:
            for topic in admin.describe_topics(list(wanted)):
                count, configs = wanted[name := topic["name"]]
                if topic["error_code"]:
                    with suppress(errors.TopicAlreadyExistsError):
                        admin.create_topics({name: {"num_partitions": count, "configs": configs}})
                elif len(topic["partitions"]) < count:
                    admin.create_partitions({name: count})
            admin.wait_for_topics(list(wanted))


class Trimmer:
    """Deletes old messages of the state topic."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._admin: Any = None

    def delete(self, partition: int, below: int) -> None:
        group = self._group
        try:
            with group.trying(f"delete old checkpoints from {group.state}"):
                self._admin = self._admin or group.client(KafkaAdminClient)
                self._admin.delete_records({TopicPartition(group.state, partition): below})
        except Unavailable:
            self.close()
            raise

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            with suppress(errors.KafkaError, OSError, RuntimeError, Overdue):
                admin.close()


class _Network(KafkaNetClient):  # type: ignore[misc]
    def await_ready(self, node_id: object, timeout_ms: float = 30_000) -> bool:
        """If this raises, the producer forgets the request that it had for a lost coordinator.

        It then waits for the answer, and after a commit it does so for ever. Told False, it finds
        the new coordinator and sends the request there.
        """
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            time.sleep(5 * _RETRY_MS / 1000)  # For some seconds, brokers name the lost one still.
            return False


class _Producer(KafkaProducer):  # type: ignore[misc]
    DEFAULT_CONFIG = KafkaProducer.DEFAULT_CONFIG | {"kafka_client": _Network}

    def flush(self, timeout: float | None = None) -> None:
        """Only `close` calls this, and must not fail on a message that was never sent."""


class Outbox:
    """Sends to one topic. It connects when it is first used, and again after a failure."""

    def __init__(
        self, group: Group, topic: str, partition: int = 0, transactional_id: str | None = None
    ) -> None:
        self._group, self._topic, self._partition = group, topic, partition
        self._transactional_id = transactional_id
        self._producer: Any = None

    @contextmanager
    def producing(self) -> Iterator[Any]:
        try:
            with self._group.trying(f"write to {self._topic}"):
                self._producer = self._producer or self._group.client(
                    _Producer,
                    allow_auto_create_topics=False,
                    delivery_timeout_ms=_SEND_SECONDS * 1000,
                    max_block_ms=_SEND_SECONDS * 1000,
                    metrics_enabled=False,
                    retry_backoff_ms=_RETRY_MS,
                    transactional_id=self._transactional_id,
                    # Outside a transaction, a repeat does no harm.
                    enable_idempotence=bool(self._transactional_id),
                    max_in_flight_requests_per_connection=1,
                )
                yield self._producer
        except Unavailable:
            self.close()
            raise

    def send(self, value: object) -> range:
        """Returns once the broker has it, with the offsets from its first message to its last."""
        offsets = self.send_each({self._partition: value})
        return range(offsets[0], offsets[-1] + 1)

    def send_each(self, values: Mapping[int, object]) -> list[int]:
        """Each to its partition."""
        with self.producing() as producer:
            sent = [
                producer.send(self._topic, part, partition=partition)
                for partition, value in values.items()
                for part in wrap(value)
            ]
            return [future.get(2 * _SEND_SECONDS).offset for future in sent]

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            with suppress(errors.KafkaError, OSError, RuntimeError, Overdue):
                producer.close(0)


class Inbox(Generic[T]):
    """Reads one partition's parcels: by default, those sent after the first `read` has returned."""

    def __init__(
        self,
        group: Group,
        topic: str,
        kind: type[T],
        wait_seconds: float,
        partition: int = 0,
        position: Position = _END,
    ) -> None:
        self.offset = 0
        self.at_end = False
        self._partition = partition
        self._source = group.origin(topic, {partition}, wait_seconds).open(position)
        self._unwrapper = Unwrapper(kind, topic)

    def read(self) -> list[tuple[int, T]]:
        """Each with the offset at which it began."""
        reading = self._source.read(())
        self.offset = reading.position.offsets[self._partition]
        self.at_end = not reading.end_offsets.remaining(reading.position)
        messages = reading.messages
        return list(
            filter(None, map(self._unwrapper.take, messages.values, messages.offsets.tolist()))
        )

    def close(self) -> None:
        self._source.close()
