"""Reads a worker's partitions once, for all the runs that are at about the same place in them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from monitor.cluster.bundles import NO_OFFSETS, Backlog
from monitor.engine import Engine
from monitor.events.times import DateOrder
from monitor.rollout.ingestor import _reject_earlier_release
from monitor.rollout.routing import Route, Routed, by_event
from monitor.rollout.watermark import MAX_WAITING
from monitor.sources.decode import Decoded, Decoder
from monitor.sources.source import Gap, Origin, Position, Reading, Source


class Taker(Protocol):
    """One run in one partition: a shard, or a router's tap."""

    key: str
    partition: int
    engine: Engine
    backlog: Backlog

    @property
    def source(self) -> str | None: ...

    @property
    def is_hungry(self) -> bool: ...

    def meet(self, gap: Gap) -> None: ...


Guard = Callable[[Sequence[Taker]], AbstractContextManager[None]]


class Lane:
    """For one set of takers, of one log. A taker that has too much waiting is passed over."""

    def __init__(
        self,
        takers: Sequence[Taker],
        origin: Origin,
        log: str,
        decoder: Callable[[Iterable[str]], Decoder],
    ) -> None:
        self.takers, self._origin, self._log = takers, origin, log
        self._of_run: dict[tuple[str, str | None], list[Taker]] = defaultdict(list)
        self._of_partition: dict[int, list[Taker]] = defaultdict(list)
        for taker in takers:
            self._of_run[taker.key, taker.source].append(taker)
            self._of_partition[taker.partition].append(taker)
        self._routes = {
            run: Route(each.engine.contract, each.engine.run, each.source, DateOrder())
            for run, (each, *_) in self._of_run.items()
        }
        self._decoder = decoder(field for each in self._routes.values() for field in each.fields)
        self._enough = MAX_WAITING // len(self._of_partition)
        self._source: Source | None = None
        self._offsets: dict[int, int] = {}
        self._undelivered: Reading | None = None  # While its schemas cannot be had.

    @property
    def is_hungry(self) -> bool:
        return any(taker.is_hungry for taker in self.takers)

    def read(self, guard: Guard) -> None:
        """Hand the next messages to the takers. Raises `Unavailable`, and may be called again."""
        reading = self._undelivered = self._undelivered or self._fetch()
        decoded = self._decoder.tabulate(reading.messages.values)
        reading = by_event(reading, decoded)
        before, self._offsets, self._undelivered = self._offsets, reading.position.offsets, None
        for run, takers in self._of_run.items():
            ready = [
                t for t in takers if before[t.partition] <= t.backlog.read and self._has_room(t)
            ]
            if ready:
                with guard(ready):
                    _deliver(reading, decoded, ready, self._routes[run])

    def close(self) -> None:
        if self._source:
            self._source.close()

    def _fetch(self) -> Reading:
        wanted = {
            part: min(taker.backlog.read for taker in [*filter(self._has_room, takers)] or takers)
            for part, takers in self._of_partition.items()
        }
        passed = (t for t in self.takers if t.backlog.read < self._offsets.get(t.partition, 0))
        if (
            not self._source
            or any(taker.is_hungry for taker in passed)
            or any(at > self._offsets[part] + self._enough for part, at in wanted.items())
        ):
            self.close()
            self._source, self._offsets = self._origin.open(Position(self._log, wanted)), wanted
        paused = [
            part
            for part, takers in self._of_partition.items()
            if not any(taker.is_hungry for taker in takers)
            and any(taker.backlog.size >= self._enough for taker in takers)
        ]
        return self._source.read(paused)

    def _has_room(self, taker: Taker) -> bool:
        return taker.is_hungry or taker.backlog.size < MAX_WAITING + self._enough


def _deliver(reading: Reading, decoded: Decoded, takers: Sequence[Taker], route: Route) -> None:
    """To takers of one run."""
    messages, events, own = reading.messages, None, None
    rows = np.empty(0, np.intp)
    if messages.values:
        routed = Routed(route, reading, decoded, messages.written)
        takers[0].engine.saw_fields(routed.fields_seen)
        own = None if route.source else routed.own  # Outcomes are counted by their source.
        rows = np.arange(len(messages.values)) if own is None else np.flatnonzero(own)
        events = routed.events(rows) if len(rows) else None
    written, places = messages.written.take(rows), dict(messages.partition_rows)
    if events:
        _reject_earlier_release(events, written, route.run.started_at)
    for taker in takers:
        read = reading.position.offsets[taker.partition]
        for gap in reading.gaps:
            # What was lost below the taker's own offset, it has read.
            if gap.partition is None or (
                gap.partition == taker.partition and (gap.rewinds or read > taker.backlog.read)
            ):
                taker.meet(gap)
        place = places.get(taker.partition, slice(0, 0))
        kept = slice(*rows.searchsorted([place.start, place.stop]).tolist())
        filtered = NO_OFFSETS if own is None else messages.offsets[place][~own[place]]
        taker.backlog.add(events and events[kept], written[kept], read, filtered)
