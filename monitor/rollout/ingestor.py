"""Turns a source's messages into one run's events: drops those seen before, and orders the rest."""

import dataclasses
import math
from bisect import bisect_left

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from monitor.arrays import CONTROL, Floats, Mask
from monitor.contract import Contract
from monitor.engine import Engine
from monitor.events.batch import Events, Rejection
from monitor.events.times import DateOrder
from monitor.rollout.routing import Filtered, Route, Routed
from monitor.rollout.routing import by_event as by_event
from monitor.rollout.runner import Runner
from monitor.rollout.status import Progress
from monitor.rollout.stored import StoredRun
from monitor.rollout.turns import Turns
from monitor.rollout.watermark import Watermark
from monitor.rollout.zones import ZoneFinder, ZoneShift, beside_the_rest
from monitor.sources.decode import Decoded
from monitor.sources.source import SOURCE_STRIDE, Messages, Position, Reading

# What a source marks: the message never became an event, so it has no time.
_NO_EVENT = [
    Rejection.NOT_JSON,
    Rejection.EMPTY,
    Rejection.TOO_LARGE,
    Rejection.BAD_SCHEMA,
    Rejection.UNDECODABLE,
    Rejection.NOT_CSV,
    Rejection.NOT_IN_FORMAT,
]
CLOCK_SLACK = 1.0  # Seconds, by which a time of writing may lag the monitor's own clock.
_FALSE_STAMP_AGE = 86_400.0  # A stamp from so many seconds before a start is not believed.


class Ingestor:
    """`take` a reading, and then `step` until it is all counted.

    `position` is true between any two steps, so a command or a checkpoint may come there.
    Undecodable messages wait in line too, so that it is true of them as well. All the events
    of an envelope have its offset, so no step or look ends among them.
    """

    def __init__(self, contract: Contract, stored: StoredRun) -> None:
        self.read = stored.position  # Ahead of `position` by the events that wait.
        if stored.written_by and not stored.history_read:
            self.read = replace(self.read, written_by=stored.written_by)
        self.watermark = Watermark()
        self.written_at, self.history_read = stored.written_at, stored.history_read
        self._contract, self._stored = contract, stored
        self.zone_shift, self._zones = stored.zone_shift, ZoneFinder()
        self._arm_zones = ZoneFinder(), ZoneFinder()
        self.turns = Turns(contract, stored.run)
        self._routes = {
            at: Route(contract, stored.run, at, DateOrder()) for at in (None, *contract.sources)
        }
        self._filtered = Filtered()
        self._ready: Events | None = None  # Released by the watermark, and not yet counted.
        self._ready_from: dict[int, int] | None = {}  # Their first offsets, once worked out.
        self._cuts: list[int] = []  # Where the schedule looks among them.
        self._pacer = stored.pacer  # As it will be after them.
        self._reached_end = False  # Whether the last reading took the run to the log's end.
        self._unseen_arms: tuple[bool, bool] = False, False  # The control, and the canaries.
        self._away_at = -math.inf  # When a source was last found to be away.

    @property
    def position(self) -> Position:
        """Where to read from to get again all that has not been counted."""
        position = self.watermark.position(self.read)
        if not self._ready:
            return position
        if self._ready_from is None:
            self._ready_from = _first_offsets(self._ready)
        return replace(position, offsets=position.offsets | self._ready_from)

    def order(
        self,
        engine: Engine,
        reading: Reading,
        decoded: Decoded,
        now: float,
        filtered: Filtered | None = None,
    ) -> Events | None:
        """The events that may be counted now that this has been read, in time order.

        Exposures that the contract's filters leave out go to `filtered`, if that is given.
        """
        # A run may be ahead of a reader that it shares with others.
        seen = self.read.offsets if self.read.log == reading.position.log else {}
        if reading.messages.values:
            each = by_event(reading, decoded)
            if events := self._events(engine, each, decoded, seen, now, filtered):
                self.watermark.hold(events)
        offsets = {
            part: max(at, seen.get(part, 0)) for part, at in reading.position.offsets.items()
        }
        self.read = Position(reading.position.log, offsets, reading.position.since)
        before = self.watermark.caught_up_at
        events = self.watermark.release(self.read, reading.end_offsets)
        self._reached_end = self.watermark.caught_up_at != before
        return events

    def take(self, runner: Runner, reading: Reading, decoded: Decoded, now: float) -> None:
        if any(gap.rewinds for gap in reading.gaps):
            self._line_up(runner, self.watermark.flush())
            while self.step(runner):
                pass
            self.rewind()
        if reading.away:
            self._away_at = reading.end_offsets.at
            runner.mark_away({*runner.engine.away, *reading.away})
        started, counted = self._stored.run.started_at is not None, runner.report.events
        if started and self.history_read and not self._contract.sources:
            self._unseen_arms = not counted.control, not counted.canary
        self._line_up(runner, self.order(runner.engine, reading, decoded, now, self._filtered))

    def is_idle_in(self, reading: Reading) -> bool:
        """Whether this reading can tell it nothing but that time has passed."""
        brings = reading.messages.values or reading.gaps or reading.away
        return self._reached_end and not (brings or len(self.watermark) or self.turns.unseen)

    def rewind(self) -> None:
        """After a gap from which offsets start anew."""
        self.watermark, self.read = Watermark(), Position()

    def step(self, runner: Runner) -> bool:
        """Count what has been taken, as far as the next look. True if more is left."""
        cut, only_to_decide = None, False
        if ready := self._ready:
            cut, only_to_decide = self.turns.next_look(len(ready), self._cuts, runner.state)
            if cut is None:
                events, self._ready, runner.pacer = ready, None, self._pacer
            else:
                events, self._ready, self._ready_from = ready[:cut], ready[cut:], None
                self._cuts = [at - cut for at in self._cuts[bisect_left(self._cuts, cut + 1) :]]
                runner.cuts(events, runner.pacer)
            runner.add(self.as_counted(events))
        if self._filtered:
            count, firsts, ends = self._filtered.release(self.position.offsets)
            if count:
                runner.add_filtered(count, firsts, ends)
                self.turns.filtered()
        if cut is not None and (not only_to_decide or runner.engine.would_decide()):
            self._look(runner)
        return bool(self._ready)

    def conclude(self, runner: Runner, reading: Reading, before: Progress) -> Progress:
        """Once a reading has been counted: look if that is due, and say how far behind we are."""
        caught_up_at = before.caught_up_at
        if caught_up := self._reached_end and (self.watermark.caught_up_at or 0.0) > self._away_at:
            runner.mark_away(())
        may_forewarn = reading.messages.values and runner.may_forewarn
        waiting = self.watermark.waiting() if may_forewarn else None
        is_due = self._reached_end and self.turns.is_due(runner.has_news, caught_up_at is None)
        if (waiting and runner.forewarn(waiting)) or is_due:
            self._look(runner)
        if caught_up and not runner.has_news:
            caught_up_at = self.watermark.caught_up_at
        self.history_read |= self._reached_end
        names = [None, *self._contract.sources]
        problems = (
            f"the source {name} cannot be read: {why}" for name, why in reading.away.items()
        )
        return Progress(
            caught_up_at,
            reading.end_offsets.remaining(self.read) + len(self.watermark) + self.turns.unseen,
            "; ".join(problems) or None,
            slowest=names[min(self.watermark.needed(), default=0) // SOURCE_STRIDE],
        )

    def as_counted(self, events: Events) -> Events:
        """With each partition numbered as in its own source."""
        if not self._contract.sources:
            return events
        return dataclasses.replace(events, partition=events.partition % SOURCE_STRIDE)

    def _line_up(self, runner: Runner, events: Events | None) -> None:
        self._ready, self._ready_from = events, None
        if events:
            self._pacer = replace(runner.pacer)
            self._cuts = _between_messages(events, runner.cuts(events, self._pacer))
            self.turns.take(events, self._cuts, runner.state)

    def _look(self, runner: Runner) -> None:
        runner.look()
        self.turns.looked(at_end=not self._ready)

    def _events(
        self,
        engine: Engine,
        reading: Reading,
        decoded: Decoded,
        seen: dict[int, int],
        now: float,
        filtered: Filtered | None,
    ) -> Events | None:
        messages, source, stored = reading.messages, reading.source, self._stored
        stand_ins = messages.written if messages.stamped else self._times_of_lines(messages)
        routed = Routed(self._routes[source], reading, decoded, stand_ins)
        engine.saw_fields(routed.fields_seen)

        new = np.ones(len(messages.offsets), np.bool_)
        for part, at in messages.partition_rows:
            new[at][: messages.offsets[at].searchsorted(seen.get(part, 0))] = False
        # Outcomes are counted by their source, and counters by their requests.
        by_row = filtered is not None and source is None and not self._contract.prometheus
        own = routed.own if by_row else None
        rows = np.flatnonzero(new if own is None else new & own)
        events = routed.events(rows) if len(rows) else None

        if events:
            _reject_earlier_release(events, messages.written.take(rows), stored.run.started_at)
        if events and self.zone_shift is None and any(self._unseen_arms):
            self._find_zone(messages.written.take(rows), events, seen)
        if events and self.zone_shift:
            self.zone_shift.apply(events.time, events.partition, events.position)
        if not messages.stamped and stored.history_from is not None:
            new &= ~self._old_lines(routed, messages, stored.history_from)
            if events and not (kept := new.take(rows)).all():
                events, rows = events[kept], rows[kept]

        if events and source is None:  # Late outcomes are no sign that traffic goes on.
            written = messages.written.take(rows[events.rejection == Rejection.NONE])
            self.written_at = newest_written(written, self.written_at, now)
        if filtered is not None and own is not None:
            filtered.hold(messages, new & ~own, events)
        return events

    def _old_lines(self, routed: Routed, messages: Messages, history_from: float) -> Mask:
        """A file cannot be entered at a time, so these are passed over."""
        times = routed.times()
        if self.zone_shift:
            self.zone_shift.apply(times, messages.partitions, messages.offsets)
        old = times < history_from
        if routed.faults is not None and not self.history_read:
            old |= np.isin(routed.faults, _NO_EVENT)
        return old

    def _find_zone(self, written: Floats, events: Events, seen: dict[int, int]) -> None:
        started_at = self._stored.run.started_at or 0.0
        fresh = (events.rejection == Rejection.NONE) & (written >= started_at)
        delays, arms = (written - events.time)[fresh], events.served[fresh]
        if all(self._unseen_arms) and (seconds := self._zones.find(delays)):
            self.zone_shift = ZoneShift(seconds, dict(seen))
            return
        # One version alone may log local times, as when the release changes the base image.
        early = events.time[fresh] < started_at
        both = early & (arms == CONTROL), early & (arms > CONTROL)
        for unseen, finder, own in zip(self._unseen_arms, self._arm_zones, both, strict=True):
            if unseen and own.any() and (seconds := finder.find(beside_the_rest(delays, own))):
                self.zone_shift = ZoneShift(seconds, dict(seen), only_before=started_at)

    def _times_of_lines(self, messages: Messages) -> Floats | None:
        """A started run must tell history from the rest, even in lines that carry no time."""
        started_at = self._stored.run.started_at
        if started_at is None:
            return None
        if self.history_read:
            return np.maximum(messages.written, started_at)
        return np.full(len(messages.values), math.nextafter(started_at, 0))


def _reject_earlier_release(events: Events, written: Floats, started_at: float | None) -> None:
    """What was in the log before a start is no evidence of that run, whatever its date."""
    if started_at is not None:
        early = (written <= started_at - CLOCK_SLACK) & (written > started_at - _FALSE_STAMP_AGE)
        early &= (events.time >= started_at) & (events.rejection != Rejection.FILTERED)
        events.rejection[early] = Rejection.OUTSIDE_ROLLOUT


def _first_offsets(events: Events) -> dict[int, int]:
    """By partition. It is asked after each look at a backlog, so it must not sort."""
    parts = pa.array(events.partition).dictionary_encode()
    firsts = np.full(len(parts.dictionary), np.iinfo(np.int64).max)
    np.minimum.at(firsts, parts.indices.to_numpy(), events.position)
    return dict(zip(parts.dictionary.to_pylist(), firsts.tolist(), strict=True))


def _between_messages(events: Events, cuts: list[int]) -> list[int]:
    """Each cut, moved on to the end of its message, since only there does an offset name it."""
    inside = (np.diff(events.position) == 0) & (np.diff(events.partition) == 0) if cuts else None
    if inside is None or not inside.any():
        return cuts
    edges = np.flatnonzero(np.r_[True, ~inside, True])
    return sorted({*edges.take(edges.searchsorted(cuts)).tolist()})


def newest_written(written: Floats, before: float | None, now: float) -> float | None:
    """Only a broker of the oldest format gives no time; a clock ahead of ours counts as now."""
    if not written.size:
        return before
    newest = float(np.fmin(written, now).max())
    return max(before or newest, newest)
