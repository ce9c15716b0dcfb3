"""Messages on their way to Kafka: bounded in memory, and dropped only with a count."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

from kafka import KafkaProducer
from kafka.errors import BrokerResponseError, MessageSizeTooLargeError

log = logging.getLogger("monitor.client")

Message = tuple[bytes | None, bytes]  # Its key and its value.

_OVERHEAD_BYTES = 130  # Python's own, for a tuple and two strings of bytes.
_BATCH = 2_000
_LINGER_SECONDS = 0.02
_RETRY_SECONDS = 1
# An idempotent producer that loses its broker can ask for a new id without end, and meanwhile
# expires nothing. Repeats do no harm here, so it is not worth that.
_DEFAULTS = {"max_block_ms": 5_000, "metrics_enabled": False, "enable_idempotence": False}


class _Producer(KafkaProducer):  # type: ignore[misc]
    """kafka-python closes a producer at exit and when it is collected. At exit that comes before
    our last messages, and in a forked child it would act on the parent's connections.
    """

    def close(self, *_: object, **__: object) -> None:
        pass

    def shut(self) -> None:
        super().close(timeout=0)


class Outbox:
    """A message stays here until the broker has it, so an outage loses only what does not fit.

    A retry may repeat a message. The monitor drops repeats by their id.
    """

    def __init__(self, topic: str, settings: Mapping[str, Any], max_bytes: int) -> None:
        if unknown := sorted(settings.keys() - KafkaProducer.DEFAULT_CONFIG.keys()):
            raise ValueError(f"not settings of kafka-python's producer: {', '.join(unknown)}")
        self._topic, self._max_bytes = topic, max_bytes
        self._settings = {**_DEFAULTS, **settings}
        self._producer: _Producer | None = None
        self._messages: deque[Message] = deque()
        self._bytes = 0
        self._dropped: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="monitor-outbox", daemon=True).start()

    @property
    def dropped(self) -> dict[str, int]:
        with self._changed:
            return dict(self._dropped)

    def put(self, message: Message) -> None:
        size = _size(message)
        with self._changed:
            if self._closed.is_set():
                self.drop("closed")
            elif self._bytes + size > self._max_bytes:
                self.drop("full")
            else:
                self._messages.append(message)
                self._bytes += size
                if len(self._messages) == 1:
                    self._changed.notify_all()

    def drop(self, reason: str, count: int = 1) -> None:
        with self._changed:
            first = reason not in self._dropped
            self._dropped[reason] += count
        if first:
            log.warning("Dropping outcomes (%s); Client.dropped counts them.", reason)

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._messages, timeout)

    def close(self, timeout: float) -> None:
        self.flush(timeout)
        with self._changed:
            self._closed.set()
            if self._messages:
                self.drop("closed", len(self._messages))
                self._messages.clear()
            self._changed.notify_all()

    def _run(self) -> None:
        failing = False
        while batch := self._next_batch():
            try:
                self._send(batch)
                failing = False
            except Exception as error:  # Whatever it was, this thread must go on.
                if not failing:
                    log.warning(
                        "Cannot send outcomes to %s, and will retry: %r", self._topic, error
                    )
                failing = True
                self._disconnect()
                self._closed.wait(_RETRY_SECONDS)
        self._disconnect()

    def _next_batch(self) -> list[Message]:
        with self._changed:
            self._changed.wait_for(lambda: self._messages or self._closed.is_set())
        if len(self._messages) < _BATCH:
            self._closed.wait(_LINGER_SECONDS)
        with self._changed:
            return list(islice(self._messages, _BATCH))

    def _send(self, batch: list[Message]) -> None:
        producer = self._producer = self._producer or _Producer(**self._settings)
        receipts, refused = [], 0
        for key, value in batch:
            try:
                receipts.append(producer.send(self._topic, value, key))
            except MessageSizeTooLargeError:
                refused += 1
        producer.flush(producer.config["delivery_timeout_ms"] / 1000 + _RETRY_SECONDS)
        for error in (receipt.exception for receipt in receipts if receipt.failed()):
            if not isinstance(error, BrokerResponseError) or error.retriable:
                raise error
            refused += 1
        with self._changed:
            if refused:
                self.drop("refused", refused)
            if not self._closed.is_set():
                self._bytes -= sum(_size(self._messages.popleft()) for _ in batch)
            self._changed.notify_all()

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            try:
                producer.shut()
            except Exception:
                log.debug("The producer did not close cleanly.", exc_info=True)


def _size(message: Message) -> int:
    key, value = message
    return len(key or b"") + len(value) + _OVERHEAD_BYTES
