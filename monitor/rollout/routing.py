"""Gives each run its own events of a reading. What runs would work out alike is done once."""

import dataclasses
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from monitor.arrays import Codes, Floats, Mask, Rows
from monitor.contract import Contract, Run
from monitor.events.batch import Events, Rejection
from monitor.events.columns import Columns
from monitor.events.conditions import select
from monitor.events.read import read_events
from monitor.events.times import DateOrder, read_seconds
from monitor.rollout.audit import Offsets
from monitor.sources.broken_lines import BY_TEXT, BrokenLines
from monitor.sources.decode import Decoded
from monitor.sources.source import Messages, Reading, by_partition
from monitor.sources.text.parse import parse_messages

_ROWS_A_CALL = 3000  # To read any events at all costs as much as to read so many more.
_JUDGING = ("role", "claim", "margin", "limit", "require")
_MAYBE_ANOTHERS = [Rejection[fault.upper()] for fault in BY_TEXT]


class Route:
    """How one run reads one of its sources."""

    def __init__(self, contract: Contract, run: Run, source: str | None, dates: DateOrder) -> None:
        self.source, self.run, self.dates = source, run, dates
        self.names, self.fields = contract.names_in(source), tuple(contract.fields_of(source))
        everything = replace(contract.events, where=None, exclude=None)
        self.unfiltered = replace(contract, name="any", about={}, webhook=None, events=everything)
        # Runs for which this is the same make the same event of a message.
        self.reads_like = repr((_as_read(self.unfiltered), source, run.arms(contract.events)))


class Routed:
    """A reading as one run sees it: a row for each event, undecodable ones too."""

    def __init__(
        self, route: Route, reading: Reading, decoded: Decoded, times: Floats | None
    ) -> None:
        """`times` stand in where an event has none."""
        self._route, self._messages, self._times = route, reading.messages, times
        if form := route.names.format:
            parse = partial(parse_messages, decoded, self._messages.values, form, route.fields)
            decoded = decoded.table.shared((repr(form), route.fields), parse)
        self._decoded = decoded
        table = decoded.table.only(route.fields)
        self._table = route.dates.resolve(table, route.names.time, self._messages.written)

    @property
    def fields_seen(self) -> list[str]:
        keys = filter(str.isprintable, self._decoded.keys)
        return [*keys, *filter(self._table.has, self._route.fields)]

    @cached_property
    def own(self) -> Mask | None:
        """The rows that pass the run's filters. None stands for all of them."""
        names = self._route.names
        own = select(names.where, names.exclude, self._table)
        if own is not None and self.faults is not None:
            own = np.where(self.faults == Rejection.NONE, own, self.faults != Rejection.FILTERED)
        return own

    @cached_property
    def faults(self) -> Codes | None:
        """Why each row is no event, if any is none."""
        if not self._decoded.faults:
            return None
        faults, doubtful, lines = self._decoded.table.shared("faults", self._find_faults)
        if (where := self._route.names.where) and len(doubtful):
            faults = faults.copy()
            faults[doubtful[~lines.may_match(where)]] = Rejection.FILTERED
        return faults

    def times(self) -> Floats:
        """Of all rows, as `events` would give them."""
        table = self._table
        stamps = table.get(self._route.names.time)
        times = np.full(table.size, np.nan) if stamps is None else table.read(stamps, read_seconds)
        if self._times is not None:
            np.copyto(times, self._times, where=np.isnan(times))
        times[np.isinf(times)] = np.nan
        if self.faults is not None:
            times[self.faults != Rejection.NONE] = np.nan
        return times

    def events(self, rows: Rows) -> Events:
        """Of these rows, which are in order. The caller may change them."""
        events = self._read_or_take(rows)
        if self.own is not None:
            events.rejection[~self.own.take(rows)] = Rejection.FILTERED
        if self.faults is not None:
            broken = np.flatnonzero(faults := self.faults.take(rows))
            events.rejection[broken], events.time[broken] = faults.take(broken), np.nan
        return dataclasses.replace(events, batched=self._decoded.batched.take(rows))

    def _read_or_take(self, rows: Rows) -> Events:
        """Runs read their own rows, until that has cost as much as reading all rows once."""
        route, table = self._route, self._table
        is_common = self._times is None or self._times is self._messages.written
        key = route.reads_like, self._times is None
        shared = table.shared(key, _Shared) if is_common else _Shared()
        # Such a user is named after the event's place in its envelope.
        needs_all = route.names.one_row_per_user and self._decoded.envelopes
        if shared.rows_read < table.size and not needs_all:
            shared.rows_read += len(rows) + _ROWS_A_CALL
            if len(rows) == table.size:
                return self._read(table, slice(None))
            return self._read(table.take(route.fields, rows), rows)
        shared.events = shared.events or self._read(table, slice(None))
        return shared.events[rows]

    def _read(self, table: Columns, rows: Rows | slice) -> Events:
        return read_events(
            self._route.unfiltered,
            self._route.run,
            table,
            source=self._route.source,
            times=None if self._times is None else self._times[rows],
            partition=self._messages.partitions[rows],
            positions=self._messages.offsets[rows],
        )

    def _find_faults(self) -> tuple[Codes, Rows, BrokenLines]:
        """Each row's fault; and the rows that may be another service's, with their lines."""
        found, faults = self._decoded.faults, np.zeros(self._table.size, np.int8)
        faults[list(found)] = [Rejection[fault.upper()] for fault in found.values()]
        doubtful = np.flatnonzero(np.isin(faults, _MAYBE_ANOTHERS))
        lines = [self._messages.values[row] for row in doubtful.tolist()]
        return faults, doubtful, BrokenLines(lines)


@dataclass
class _Shared:
    rows_read: int = 0
    events: Events | None = None


class Filtered:
    """Counts the rows that a run's filters leave out, without making events of them.

    They are let go as the run's position passes them, so that a checkpoint or a record holds
    exactly those below its offsets.
    """

    def __init__(self) -> None:
        self._lanes: dict[int, deque[_Stretch]] = defaultdict(deque)

    def __bool__(self) -> bool:
        return any(self._lanes.values())

    def hold(self, messages: Messages, filtered: Mask, own: Events | None) -> None:
        """`own` are the events that were kept of the same messages."""
        kept = {part: own.position[at] for part, at in by_partition(own.partition)} if own else {}
        for part, rows in messages.partition_rows:
            offsets, left_out = messages.offsets[rows], filtered[rows]
            if left_out.any():
                first, last = offsets[left_out.argmax()], offsets[-1 - left_out[::-1].argmax()]
                # The position can only rest at one of the run's own events, or past all rows.
                stops = kept.get(part, offsets[:0])
                stops = np.append(stops[: stops.searchsorted(last, "right")], last + 1)
                below = offsets.searchsorted(stops)
                counts = below - np.flatnonzero(~left_out).searchsorted(below)  # Those are fewer.
                self._lanes[part].append(_Stretch(int(first), stops, counts))

    def release(self, below: dict[int, int]) -> tuple[int, Offsets, Offsets]:
        """How many lie below these offsets, and by partition where they begin and end."""
        count, firsts, ends = 0, Offsets(), Offsets()
        for part, lane in self._lanes.items():
            while lane and (passed := lane[0].stops.searchsorted(below.get(part, 0), "right")):
                stretch = lane[0]
                if (released := int(stretch.counts[passed - 1])) > stretch.released:
                    count, stretch.released = count + released - stretch.released, released
                    firsts.setdefault(str(part), stretch.first)
                    ends[str(part)] = int(stretch.stops[passed - 1])
                if passed < len(stretch.stops):
                    break
                lane.popleft()
        return count, firsts, ends


@dataclass
class _Stretch:
    first: int
    stops: Rows  # Offsets.
    counts: Rows  # Of the filtered rows below each stop.
    released: int = 0


def by_event(reading: Reading, decoded: Decoded) -> Reading:
    """With each envelope repeated, so that the messages match the rows of `decoded`."""
    if not decoded.envelopes:
        return reading

    def repeat() -> Messages:
        messages, owners = reading.messages, decoded.owners
        return dataclasses.replace(
            messages,
            values=[messages.values[owner] for owner in owners.tolist()],
            partitions=messages.partitions.take(owners),
            offsets=messages.offsets.take(owners),
            written=messages.written.take(owners),
        )

    return dataclasses.replace(reading, messages=decoded.table.shared("messages", repeat))


def _as_read(contract: Contract) -> list[object]:
    """The contract, less the terms that only judge events."""
    metrics = [(name, *_without(each, _JUDGING)) for name, each in contract.metrics.items()]
    return [*_without(contract, ("alpha", "health", "metrics")), metrics]


def _without(terms: Struct, names: tuple[str, ...]) -> list[object]:
    return [value for name, value in asdict(terms).items() if name not in names]
