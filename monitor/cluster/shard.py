"""One run in one partition, as a worker counts it."""

import functools
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from monitor.arrays import Floats
from monitor.cluster.bundles import Backlog
from monitor.cluster.messages import Answer, Ask, Mark, Outlook, Place
from monitor.cluster.outlook import must_read, outlook_of
from monitor.contract import Contract
from monitor.engine import Engine
from monitor.events.batch import Events, Rejection
from monitor.rollout.ingestor import newest_written
from monitor.rollout.state import MAX_GAPS
from monitor.service.store.blobs import Chain, pack, unpack
from monitor.sources.source import Gap

parse_contract = functools.lru_cache(64)(Contract.parse)


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    """The last link of its `chain`. It is stored, so a new field needs a default."""

    key: str
    place: Place
    chain: Chain
    pieces: list[bytes]


class Shard:
    """Events wait until a mark says that they count. What waits is never stored."""

    source = None  # It reads the exposures' topic.

    def __init__(self, ask: Ask, partition: int, saved: Sequence[Checkpoint] = ()) -> None:
        self.ask, self.key, self.partition = ask, ask.key, partition
        contract = parse_contract(ask.contract_text)
        if saved:
            changes = (unpack(checkpoint.pieces) for checkpoint in saved)
            self.engine = Engine.restore(contract, ask.run, changes)
            self.place, self.chain = saved[-1].place, saved[-1].chain
        else:
            self.engine = Engine(contract, ask.run, merged=True)
            self.place, self.chain = Place(offset=ask.starts.get(partition, 0)), Chain()
        self.backlog = Backlog(self.place.offset)
        self._saved_place = self.place
        self._answered: set[int] = set()
        self._summary: tuple[Place, bytes, bytes] | None = None  # After its place and its norms.

    @property
    def is_hungry(self) -> bool:
        """Whether more must be read for the next answer."""
        mark = self._next_mark()
        part = self.partition
        return mark is not None and must_read(self.backlog, part, mark.cut[part], mark.horizon)

    @property
    def has_changed(self) -> bool:
        return self.place != self._saved_place

    def meet(self, gap: Gap) -> None:
        self._note_gaps([gap.message], gap.rewinds)

    def work(self) -> Answer | None:
        """Count what waits below the next mark, and answer it if that was all."""
        if (mark := self._next_mark()) is None:
            return None
        self._count(mark)
        if self.is_hungry and not self.place.rewound:
            return None
        if mark.forewarns:
            self._forewarn(mark)
        # A mark is repeated in case its answer was lost, and this one has yet to be sent.
        self._answered = {
            each.number
            for each in self.ask.marks
            if each.number in self._answered or replace(each, number=mark.number) == mark
        }
        return Answer(
            key=self.key,
            partition=self.partition,
            mark=mark.number,
            place=self.place,
            summary=b"" if mark.is_merged else self._summarise(mark.norms),
            outlook=self._outlook(mark),
        )

    def checkpoint(self) -> Checkpoint:
        """If it cannot be stored, the shard is of no further use."""
        stripes = self.chain.stripes(*self.engine.weigh())
        pieces = list(pack(self.engine.changes(stripes=stripes)))
        self.chain, self._saved_place = self.chain.after(stripes), self.place
        return Checkpoint(key=self.key, place=self.place, chain=self.chain, pieces=pieces)

    def _summarise(self, norms: bytes) -> bytes:
        if not self._summary or self._summary[:2] != (self.place, norms):
            self._summary = self.place, norms, self.engine.summarise(norms)
        return self._summary[2]

    def _outlook(self, mark: Mark) -> Outlook | None:
        if not mark.horizon or mark.forewarns:
            return None
        return outlook_of(self.backlog, self.partition, self.place.offset, mark.horizon)

    def _forewarn(self, mark: Mark) -> None:
        span, before = self.backlog.span, self.place.foreseen or (0, 0)
        if span and span[1] > before[1]:
            self.engine.adopt(mark.norms)
            if batches := list(self.backlog.batches):
                self.engine.forewarn(Events.concat(batches))
            self.place = replace(self.place, foreseen=span)

    def _next_mark(self) -> Mark | None:
        asked = filter(self._is_asked, self.ask.marks)
        return next((mark for mark in asked if mark.number not in self._answered), None)

    def _is_asked(self, mark: Mark) -> bool:
        return self.partition in mark.cut

    def _count(self, mark: Mark) -> None:
        if (below := min(mark.cut[self.partition], self.backlog.read)) <= self.place.offset:
            return
        self.engine.adopt(mark.norms)
        counted = [self.backlog.take_filtered(below)]
        self._add_filtered(counted[0].size)
        for events, written in self.backlog.take(below):
            self._add(events)
            self._note_written(events, written)
            counted.append(events.position)
        spans = [(int(each[0]), int(each[-1]) + 1) for each in counted if each.size]
        if spans := [*spans, *filter(None, [self.place.span])]:
            span = min(first for first, _ in spans), max(end for _, end in spans)
            self.place = replace(self.place, span=span)
        self.place = replace(self.place, offset=below)

    def _add(self, events: Events) -> None:
        self.engine.add(events)
        self._note_counted(len(events), int((events.rejection == Rejection.FILTERED).sum()))

    def _add_filtered(self, count: int) -> None:
        if count:
            self.engine.add_filtered(count)
            self._note_counted(count, count)

    def _note_counted(self, events: int, filtered: int) -> None:
        place = self.place
        self.place = replace(
            place, events=place.events + events, filtered=place.filtered + filtered
        )

    def _note_written(self, events: Events, written: Floats) -> None:
        """Late outcomes are no sign that traffic goes on."""
        written = written[(events.rejection == Rejection.NONE) & (events.source == 0)]
        newest = newest_written(written, self.place.written_at, time.time())
        self.place = replace(self.place, written_at=newest)

    def _note_gaps(self, gaps: Sequence[str], rewound: bool) -> None:
        gaps = tuple(dict.fromkeys([*self.place.gaps, *gaps]))[:MAX_GAPS]
        self.place = replace(self.place, gaps=gaps, rewound=self.place.rewound or rewound)
