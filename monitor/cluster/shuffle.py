"""The receiving end of repartitioning: shards whose events come through the shuffle topic."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from monitor.cluster.bundles import NO_OFFSETS, Backlog, Bundle, decode_events
from monitor.cluster.lane import Guard
from monitor.cluster.messages import Ask, Mark
from monitor.cluster.parcels import Unwrapper
from monitor.cluster.shard import Checkpoint, Shard
from monitor.rollout.audit import Offsets, spans
from monitor.rollout.watermark import Watermark
from monitor.sources.source import SOURCE_STRIDE, Origin, Position, Source, by_partition


class RoutedShard(Shard):
    """Some users' events from every partition of the run's topics, merged by time at each mark."""

    def __init__(self, ask: Ask, partition: int, saved: Sequence[Checkpoint] = ()) -> None:
        super().__init__(ask, partition, saved)
        self._backlogs: dict[int, Backlog] = {}
        self._no_events = self.engine.read({})

    @property
    def is_hungry(self) -> bool:
        """A shard that is behind where the routers begin answers at once, and so says where."""
        mark = self._next_mark()
        return bool(mark and self._lacks(mark.cut) and not self._lacks(mark.since))

    def receive(self, bundle: Bundle) -> None:
        self._note_gaps(bundle.gaps, bundle.rewound)
        self.engine.saw_fields(bundle.fields)
        events, written = self._no_events, np.empty(0)
        if bundle.events:
            events, written = decode_events(bundle.events, self._no_events)
        rows = dict(by_partition(events.partition))
        for part, (first, end) in bundle.spans.items():
            if first <= (backlog := self._backlog(part)).read:
                own, steps = rows.get(part, slice(0)), bundle.filtered.get(part)
                filtered = steps.offsets() if steps else NO_OFFSETS
                backlog.add(events[own], written[own], end, filtered)

    def _is_asked(self, mark: Mark) -> bool:
        return True

    def _outlook(self, mark: Mark) -> None:
        """That comes from the routers."""

    def _count(self, mark: Mark) -> None:
        if self._lacks(mark.cut):
            return
        self.engine.adopt(mark.norms)
        watermark, offsets = Watermark(), dict(self.place.offsets)
        for part, offset in mark.cut.items():
            for events, written in self._backlog(part).take(offset):
                watermark.hold(events)
                self._note_written(events, written)
            if (filtered := self._backlog(part).take_filtered(offset)).size:
                self._add_filtered(filtered.size)
                self._widen({str(part): int(filtered[0])}, {str(part): int(filtered[-1]) + 1})
            offsets[part] = max(offset, self._place_in(part))
        self.place = replace(self.place, offsets=offsets)
        if merged := watermark.flush():
            merged = dataclasses.replace(merged, partition=merged.partition % SOURCE_STRIDE)
            self._add(merged)
            self._widen(*spans(self.engine.contract, merged))

    def _widen(self, firsts: Offsets, ends: Offsets) -> None:
        place = self.place
        firsts = {name: min(at, place.firsts.get(name, at)) for name, at in firsts.items()}
        ends = {name: max(at, place.ends.get(name, at)) for name, at in ends.items()}
        self.place = replace(place, firsts=place.firsts | firsts, ends=place.ends | ends)

    def _lacks(self, offsets: dict[int, int]) -> bool:
        return any(self._backlog(part).read < offset for part, offset in offsets.items())

    def _backlog(self, part: int) -> Backlog:
        if part not in self._backlogs:
            self._backlogs[part] = Backlog(self._place_in(part))
        return self._backlogs[part]

    def _place_in(self, part: int) -> int:
        return self.place.offsets.get(part, self.ask.starts.get(part, 0))


class ShuffleReader:
    """For one set of shards. It begins where the shuffle topic ended when their marks were made."""

    def __init__(self, shards: Sequence[RoutedShard], origin: Origin) -> None:
        self.shards, self._origin = shards, origin
        self._shards = {(shard.partition, shard.key): shard for shard in shards}
        self._unwrappers = {shard.partition: Unwrapper(Bundle, origin.name) for shard in shards}
        self._source: Source | None = None

    @property
    def is_hungry(self) -> bool:
        return any(shard.is_hungry for shard in self.shards)

    def read(self, guard: Guard) -> None:
        """Raises `Unavailable`, and may be called again. What the topic loses is sent again."""
        if self._source is None:
            marks = [mark for shard in self.shards for mark in shard.ask.marks]
            offsets = {
                part: min(mark.shuffle.offsets.get(part, 0) for mark in marks)
                for part in self._unwrappers
            }
            self._source = self._origin.open(Position(marks[0].shuffle.log, offsets))
        messages = self._source.read(()).messages
        for part, value in zip(messages.partitions.tolist(), messages.values, strict=True):
            found = self._unwrappers[part].take(value, 0)
            if found and (shard := self._shards.get((part, found[1].key))):
                with guard([shard]):
                    shard.receive(found[1])

    def close(self) -> None:
        if self._source:
            self._source.close()
