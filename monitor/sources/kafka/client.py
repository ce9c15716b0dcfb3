"""What reading a topic needs of a Kafka client. What a fault means is decided in `topic`."""

from collections.abc import Collection, Mapping
from typing import Protocol

from monitor.sources.source import Messages

EARLIEST, LATEST = -2, -1  # In place of a time, as in Kafka's own protocol.
FETCH_WAIT_MS = 100  # A fetch of idle partitions keeps the busy ones waiting this long.
RECONNECT_MS = 1000
MESSAGE_BYTES = 1000  # Where messages are larger than this, a fetch gives fewer than it may.


class NoTopic(Exception):
    """The topic does not exist."""


class Truncated(Exception):
    """A partition's new leader lacks messages that were read from the old one."""


class Client(Protocol):
    """Reads committed messages of one topic. It never creates it, and never skips an offset.

    Any call may raise anything, after which the client is closed before it is used again.
    """

    def connect(self) -> None: ...

    def describe(self) -> tuple[str, set[int]]:
        """The topic's id, spelt as a UUID or else empty, and its partitions. Raises `NoTopic`."""

    def offsets(
        self, partitions: Collection[int], time_ms: int, *, committed: bool = True
    ) -> dict[int, int]:
        """Of the first message at or after that time, and negative where there is none."""

    def assign(self, offsets: Mapping[int, int]) -> None:
        """Say where fetching starts, once for each connection."""

    def fetch(
        self, paused: Collection[int], most: int, wait_seconds: float
    ) -> tuple[Messages, dict[int, int]]:
        """The next messages, and each partition's offset after them. Raises `Truncated`.

        That is not always the last one's plus one: transactions leave offsets without a message.
        """

    def explain(self, error: Exception) -> str:
        """An error's cause, for an operator, and without any secret."""

    def close(self) -> None: ...
