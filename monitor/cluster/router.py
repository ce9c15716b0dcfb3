"""Repartitions one run: reads a worker's partitions, and sends each event to its user's shard."""

import dataclasses
import zlib
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Floats, Rows, scramble
from monitor.cluster.bundles import Backlog, Bundle, Steps, encode_events
from monitor.cluster.messages import Ask, Horizon, Routed
from monitor.cluster.outlook import must_read, outlook_of
from monitor.cluster.shard import parse_contract
from monitor.contract import Contract
from monitor.engine import Engine
from monitor.events.batch import Events
from monitor.service.scout import sightings
from monitor.snapshot.snapshot import MAX_FIELDS
from monitor.sources.source import SOURCE_STRIDE, Gap

_AT_ONCE = 100_000  # Events that are sent before the mark is reached.


def choose_shards(contract: Contract, key: str, partitions: int) -> tuple[int, ...]:
    """All the partitions; or one, if the events that must meet need not have the same user."""
    fields = contract.events, *contract.sources.values()
    by_request = any(source.request for source in contract.sources.values())
    if by_request or any(each.one_row_per_user for each in fields):
        return (zlib.crc32(key.encode()) % partitions,)
    return tuple(range(partitions))


def shard_of(events: Events, shards: int) -> Rows:
    """An event with no user goes by its id, so that its repeats meet it."""
    keys = np.where(events.user > 0, events.user, events.id)
    keys = np.where(keys > 0, keys, events.position.view(np.uint64))
    # Scrambled again, since a shard's index and samples rely on the keys' own bits being even.
    return (scramble(keys) % np.uint64(shards)).astype(np.intp)


def partitions_to_route(ask: Ask, held: Collection[int], partitions: int) -> set[int]:
    """Of all the run's topics. A source's are dealt out from another place, to spread the load."""
    assert ask.routing
    return {
        part
        for part in ask.routing.partitions
        if sum(divmod(part, SOURCE_STRIDE)) % partitions in held
    }


class _Parser(Engine):
    """Checks events, and keeps the names of their fields for the shards."""

    fields: tuple[str, ...] = ()

    def saw_fields(self, names: Iterable[str]) -> None:
        self.fields = tuple(sorted({*self.fields, *names})[:MAX_FIELDS])


class Tap:
    """One partition as a router reads it."""

    def __init__(self, key: str, engine: Engine, partition: int) -> None:
        number, self.partition = divmod(partition, SOURCE_STRIDE)
        self._among_all = partition
        self.key, self.engine, self.source = key, engine, [None, *engine.contract.sources][number]
        self.backlog, self.sent, self.goal = Backlog(0), 0, 0
        self.horizon: Horizon | None = None  # Until its outlook has been given.
        self.gaps: list[Gap] = []

    @property
    def is_hungry(self) -> bool:
        return must_read(self.backlog, self._among_all, self.goal, self.horizon)

    def meet(self, gap: Gap) -> None:
        self.gaps.append(gap)


class Router:
    """It stores nothing: each mark says from where the shards need the events."""

    def __init__(self, ask: Ask, partitions: Collection[int]) -> None:
        self.ask, self._mark = ask, 0
        self._parser = _Parser(parse_contract(ask.contract_text), ask.run)
        self.taps = {part: Tap(ask.key, self._parser, part) for part in partitions}

    def follow(self, ask: Ask) -> None:
        self.ask = ask
        for mark in (mark for mark in ask.marks if mark.number != self._mark):
            self._mark = mark.number
            for part, tap in self.taps.items():
                since = mark.since.get(part, tap.sent)
                if since != tap.sent:
                    tap.backlog, tap.sent, tap.gaps = Backlog(since), since, []
                tap.goal, tap.horizon = mark.cut.get(part, since), mark.horizon

    def start_over(self) -> None:
        """After bundles could not be sent."""
        self._mark = 0

    def outlooks(self) -> Iterator[Routed]:
        """Once for each mark, of each partition that has been sent and read far enough."""
        for part, tap in self.taps.items():
            if tap.horizon and tap.sent >= tap.goal and not tap.is_hungry:
                outlook, tap.horizon = outlook_of(tap.backlog, part, tap.goal, tap.horizon), None
                yield Routed(key=self.ask.key, partition=part, mark=self._mark, outlook=outlook)

    def bundles(self) -> dict[int, Bundle]:
        """What is due, by shard, or at 0 for a scout. Once it is taken, it counts as sent."""
        assert self.ask.routing
        taps = {part: tap for part, tap in self.taps.items() if tap.sent < tap.goal}
        gaps = [gap for tap in taps.values() for gap in tap.gaps]
        rewound = any(gap.rewinds for gap in gaps)
        spans = {part: (tap.sent, min(tap.goal, tap.backlog.read)) for part, tap in taps.items()}
        spans = {part: (first, end) for part, (first, end) in spans.items() if first < end}
        waiting = sum(taps[part].backlog.size for part in spans)
        whole = all(tap.backlog.read >= tap.goal for tap in taps.values())
        if not (rewound or (spans and (whole or waiting >= _AT_ONCE))):
            return {}
        batches: list[tuple[Events, Floats]] = []
        shards = self.ask.routing.shards or (0,)
        filtered: dict[int, dict[int, Steps]] = {shard: {} for shard in shards}
        for part, (_, end) in spans.items():
            taps[part].sent = end
            if (offsets := taps[part].backlog.take_filtered(end)).size:
                filtered[shards[part % len(shards)]][part] = Steps.of(offsets)
            for events, written in taps[part].backlog.take(end):
                numbered = np.full(len(events), part, np.int32)
                batches.append((dataclasses.replace(events, partition=numbered), written))
        for tap in taps.values():
            tap.gaps = []
        said = tuple(gap.message for gap in gaps)
        about = Bundle(key=self.ask.key, spans=spans, fields=self._parser.fields, gaps=said)
        if self.ask.scouting:
            return {0: Bundle(key=about.key, spans=spans, events=_sighted(batches))}
        return {
            shard: replace(about, events=events, filtered=filtered[shard], rewound=rewound)
            for shard, events in zip(shards, _dealt(batches, len(shards)), strict=True)
        }


def _sighted(batches: list[tuple[Events, Floats]]) -> bytes:
    if not batches:
        return b""
    seen = Events.concat([sightings(events) for events, _ in batches])
    return encode_events(seen, seen.time)


def _dealt(batches: list[tuple[Events, Floats]], shards: int) -> list[bytes]:
    if not batches:
        return [b""] * shards
    events = Events.concat([events for events, _ in batches])
    written = np.concatenate([written for _, written in batches])
    homes = shard_of(events, shards)
    parts = np.split(homes.argsort(kind="stable"), np.bincount(homes, minlength=shards).cumsum())
    return [encode_events(events[rows], written[rows]) for rows in parts[:-1]]
