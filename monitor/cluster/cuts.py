"""Cuts of the log, and what the broker can tell of them: ends, starts and strides."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from monitor.cluster.deadline import BoundedClient, Overdue
from monitor.cluster.group import Group
from monitor.sources.kafka.client import EARLIEST, LATEST, NoTopic
from monitor.sources.kafka.kafka_python import KafkaPython
from monitor.sources.retry import RETRY_SECONDS
from monitor.sources.source import SOURCE_STRIDE, EndOffsets, Unavailable

MAX_STEP_A_PARTITION = 50_000

Offsets = dict[int, int]


class Cut(NamedTuple):
    offsets: Offsets
    time_ms: int = 0  # Of a stride: the messages below it are stamped before this, as a rule.
    caught_up_at: float | None = None  # If known: all that was written before it lies below them.


def between(start: Mapping[int, int], end: Mapping[int, int]) -> int:
    return sum(max(0, offset - start[part]) for part, offset in end.items())


def next_cut(after: Cut, step: int, end_offsets: EndOffsets, find: Callable[[int], Offsets]) -> Cut:
    """The log's ends if they are near, or else a moment `step` to twice that many messages on.

    It goes by Kafka's timestamps, which will do for a scout and not for a run's looks. `find` gives
    the offsets of a time, and negative ones where no message is so late.

    >>> def find(time_ms):
    ...     return {0: time_ms, 1: 3 * time_ms}
    >>> next_cut(Cut({0: 0, 1: 0}, 0), 500, EndOffsets({0: 8000, 1: 24_000}, 8.0), find)
    Cut(offsets={0: 250, 1: 750}, time_ms=250, caught_up_at=None)
    """
    start = after.offsets
    ends = {part: max(offset, end_offsets.ends[part]) for part, offset in start.items()}
    early, cut = after.time_ms, Cut(ends, int(end_offsets.at * 1000), end_offsets.at)
    while between(start, cut.offsets) > 2 * step and cut.time_ms - early > 1:
        found = find(middle := (early + cut.time_ms) // 2)
        offsets = {
            part: end if found[part] < 0 else min(max(found[part], start[part]), end)
            for part, end in ends.items()
        }
        if between(start, offsets) < step:
            early = middle
        else:
            cut = Cut(offsets, middle, end_offsets.at if offsets == ends else None)
    return cut


@dataclass(frozen=True)
class Logs:
    """A run's topics at one moment. Sources and partitions are numbered as in a `JoinedSource`."""

    topics: Sequence[str]
    ids: dict[int, str]  # Of those that can be read.
    end_offsets: EndOffsets
    away: dict[int, str]  # Why the others cannot.


class OffsetFinder:
    """Asks the broker about topics, and reads none of their messages.

    Runs that are marked together ask much the same, so answers are kept until `forget`.
    """

    def __init__(self, group: Group) -> None:
        self._group = group
        self._clients: dict[str, BoundedClient] = {}
        self._failures: dict[str, tuple[str, float]] = {}  # Of sources: why, and until when.
        self.describe, self._find = cache(self._describe), cache(self._ask_offsets)

    def forget(self) -> None:
        self.describe.cache_clear()
        self._find.cache_clear()

    def _describe(self, topic: str) -> tuple[str, EndOffsets]:
        """The topic's id, and its ends."""
        with self._asking(topic) as client:
            now = time.time()
            log, partitions = client.describe()
            return log, EndOffsets(client.offsets(partitions, LATEST), now)

    def with_sources(self, exposures: Logs, topics: Sequence[str], away: Mapping[int, str]) -> Logs:
        """A source that is away is left out, so that the rest can still stop a canary."""
        ids, ends, away = dict(exposures.ids), dict(exposures.end_offsets.ends), dict(away)
        for number, topic in enumerate(topics, 1):
            why, until = self._failures.get(topic, ("", 0.0))
            if (began := time.monotonic()) < until:
                away[number] = why
            if number in away:
                continue
            try:
                ids[number], own = self.describe(topic)
            except Unavailable as problem:
                # A topic that is slow to fail is seldom asked, since all runs wait meanwhile.
                away[number], now = str(problem), time.monotonic()
                self._failures[topic] = str(problem), now + RETRY_SECONDS + 10 * (now - began)
            else:
                ends |= {number * SOURCE_STRIDE + part: end for part, end in own.ends.items()}
        end_offsets = EndOffsets(ends, exposures.end_offsets.at)
        return Logs([*exposures.topics, *topics], ids, end_offsets, away)

    def starts(self, logs: Logs, since: float | None) -> Offsets:
        found = self._offsets(logs, EARLIEST if since is None else max(0, int(since * 1000)))
        return {part: at if at >= 0 else logs.end_offsets.ends[part] for part, at in found.items()}

    def stride(self, logs: Logs, after: Cut, step: int) -> Cut:
        return next_cut(after, step, logs.end_offsets, partial(self._offsets, logs))

    def close(self) -> None:
        for topic in list(self._clients):
            self._drop(topic)

    def _drop(self, topic: str) -> None:
        if client := self._clients.pop(topic, None):
            with suppress(Overdue):
                client.close()

    def _offsets(self, logs: Logs, time_ms: int) -> Offsets:
        found: Offsets = {}
        for number in logs.ids:
            first = number * SOURCE_STRIDE
            own = (
                part - first for part in logs.end_offsets.ends if part // SOURCE_STRIDE == number
            )
            offsets = self._find(logs.topics[number], tuple(own), time_ms)
            found |= {first + part: at for part, at in offsets.items()}
        return found

    def _ask_offsets(self, topic: str, partitions: tuple[int, ...], time_ms: int) -> Offsets:
        with self._asking(topic) as client:
            return dict(client.offsets(partitions, time_ms))

    @contextmanager
    def _asking(self, topic: str) -> Iterator[BoundedClient]:
        try:
            with self._group.trying(f"find the ends of {topic}"):
                if topic not in self._clients:
                    self._clients[topic] = BoundedClient(
                        partial(KafkaPython, self._group.settings, topic)
                    )
                    self._clients[topic].connect()
                try:
                    yield self._clients[topic]
                except NoTopic:
                    raise Unavailable(f"the topic {topic} does not exist") from None
        except Unavailable:
            self._drop(topic)
            raise
