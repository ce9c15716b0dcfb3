"""A deadline for each wait on Kafka, since a client's own time-outs do not cover them all.

Whoever misses one gets an error like any other: it drops the client, and begins again from its
stored state or its last position. A worker has one counting thread, so a call that never returned
would hold up every run.
"""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from monitor.sources.kafka.topic import MAX_MESSAGES
from monitor.sources.source import Position, Reading, Source, Unavailable

DEADLINE_SECONDS = 40.0  # Longer than the clients' own time-outs, whose errors say more.

T = TypeVar("T")


class Overdue(Exception):
    """The call is still running, and its client is of no further use."""


def bounded(call: Callable[[], T], if_late: Callable[[], None] = lambda: None) -> T:
    """Raises `Overdue` at the deadline. If the call ever ends after that, `if_late` follows it."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="Kafka call", daemon=True).start()
    if not wait([outcome], DEADLINE_SECONDS).done:
        outcome.add_done_callback(lambda _: if_late())
        raise Overdue(f"Kafka's client has not answered in {DEADLINE_SECONDS:g} seconds")
    return outcome.result()


class BoundedClient:
    """Stands for a client of kafka-python, which may be closed while another thread waits in it."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._client = bounded(make)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._client, name)
        return lambda *given, **named: bounded(partial(method, *given, **named))


class BoundedSource:
    """It is opened again if a read hangs, or if a partition keeps back messages that it has."""

    def __init__(self, open_at: Callable[[Position], Source], position: Position) -> None:
        self._open_at, self._position = open_at, position
        self._source: Source | None = None
        self._silences: dict[int, float] = {}  # Seconds that were spent waiting, by partition.

    def read(self, paused: Collection[int]) -> Reading:
        if silent := [part for part, spent in self._silences.items() if spent > DEADLINE_SECONDS]:
            self.close()
            raise Unavailable(f"partition {min(silent)} has messages, and Kafka sends none of them")
        source = self._source = self._source or self._open_at(self._position)
        began = time.monotonic()
        try:
            reading = bounded(partial(source.read, paused), if_late=source.close)
        except Overdue as error:
            self._source, self._silences = None, {}
            raise Unavailable(str(error)) from None
        # A full reading may only have had no room for the other partitions.
        spent = time.monotonic() - began if len(reading.messages.values) < MAX_MESSAGES else 0.0
        ends, before = reading.end_offsets.ends, self._position.offsets
        self._silences = {
            part: self._silences.get(part, 0.0) + spent
            for part, at in reading.position.offsets.items()
            if part not in paused and before.get(part) == at < ends.get(part, 0)
        }
        self._position = reading.position
        return reading

    def close(self) -> None:
        source, self._source, self._silences = self._source, None, {}
        if source:
            with suppress(Overdue):
                bounded(source.close)
