"""Checked events in time order, however many there are. Ties keep their order.

A merge sort. The first pages wait in memory and the rest on disk, of which memory holds only the
events being sorted, or a few pages of each sorted stretch.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from monitor.arrays import Floats
from monitor.errors import InputError
from monitor.events.batch import Events, Rejection

HELD_BYTES = 128 << 20  # Of pages that wait in memory.
SORTED_BYTES = 32 << 20  # Of events that are sorted at once, in twice as much memory.
PAGE_BYTES = 512 << 10
MAX_MERGED = 64  # Stretches at once. More of them take further passes.
_KEY = "\0 sort key"  # It travels among the values, under a name that no metric can have.


class _Page(NamedTuple):
    earliest: float
    place: int  # Its offset in the file, or below 0 its key among those in memory.


_Stretch = list[_Page]  # Events in time order.


def in_time_order(batches: Iterable[Events]) -> Iterator[tuple[Events, float]]:
    """Set all of `batches` aside, then yield them sorted, each with the fraction done."""
    try:
        with ExitStack() as files:
            spool = _Spool(files.enter_context(tempfile.TemporaryFile()), HELD_BYTES)
            spool.write(_sorted_in_parts(_keyed(filter(len, batches))))
            while len(spool.stretches) > MAX_MERGED:
                shorter, spool = spool, _Spool(files.enter_context(tempfile.TemporaryFile()))
                for first in range(0, len(shorter.stretches), MAX_MERGED):
                    spool.write(shorter.merge(shorter.stretches[first : first + MAX_MERGED]))
                shorter.file.close()
            done = 0
            for events in spool.merge(spool.stretches):
                done += len(events)
                values = {name: each for name, each in events.values.items() if name != _KEY}
                yield replace(events, values=values), done / spool.events
    except OSError as error:
        raise InputError(
            f"could not sort the log in {tempfile.gettempdir()} ({error}): set TMPDIR to a folder"
            " with more room"
        ) from None


class _Spool:
    """Pickled pages, in a file that has no name: nobody else opens it, and a kill leaves none."""

    def __init__(self, file: IO[bytes], room: int = 0) -> None:
        self.file, self.events, self._room = file, 0, room
        self._in_memory: dict[int, Events] = {}
        self.stretches: list[_Stretch] = []

    def write(self, batches: Iterable[Events]) -> None:
        """Each batch is sorted. One that begins before the last has ended opens a stretch."""
        latest = np.inf
        for events in batches:
            times, rows = _times(events), _page_rows(events)
            if not self.stretches or times[0] < latest:
                self.stretches.append([])
            self._room -= events.nbytes
            for start in range(0, len(events), rows):
                place = self._put(events[start : start + rows])
                self.stretches[-1].append(_Page(float(times[start]), place))
            latest = times[-1]
            self.events += len(events)

    def merge(self, stretches: Sequence[_Stretch]) -> Iterator[Events]:
        """Read pages by their earliest times. What precedes the next unread page is complete."""
        pages = sorted(
            (page.earliest, number, order, page.place)
            for number, stretch in enumerate(stretches)
            for order, page in enumerate(stretch)
        )
        held: list[list[Events]] = [[] for _ in stretches]
        step = max(len(stretches) // 2, 8)
        for first in range(0, len(pages), step):
            for _, number, _, place in pages[first : first + step]:
                held[number].append(self._take(place))
            end, last = pages[first + step][:2] if first + step < len(pages) else (np.inf, np.inf)
            ready: list[Events] = []
            for number, own in enumerate(held):
                if own:  # Only its latest page can reach past the end.
                    cut = _times(own[-1]).searchsorted(end, "right" if number <= last else "left")
                    ready += [*own[:-1], own[-1][:cut]]
                    own[:] = filter(len, [own[-1][cut:]])
            if ready := list(filter(len, ready)):
                yield _sorted(Events.concat(ready))

    def _put(self, page: Events) -> int:
        if self._room >= 0:
            self._in_memory[place := ~len(self._in_memory)] = page
        else:
            place = self.file.tell()
            pickle.dump(page.mapped(_compact), self.file, protocol=5)
        return place

    def _take(self, place: int) -> Events:
        """Once only, so that counting can use the memory that the page had."""
        if place < 0:
            return self._in_memory.pop(place)
        self.file.seek(place)
        page: Events = pickle.load(self.file)
        return page


def _keyed(batches: Iterable[Events]) -> Iterator[Events]:
    """An event with no time follows the one before it in its file, as it does in a live run.

    Each batch is of one file. Before a file's first time, such an event goes with that time. Where
    none is in sight, a rejected event goes first, and any other last.
    """
    latest: dict[tuple[int, int], float] = {}
    for events in batches:
        file, keys = (int(events.source[0]), int(events.partition[0])), events.time
        if not (timed := np.isfinite(keys)).all():
            times = keys[timed]
            before = latest.get(file, times[0] if times.size else np.nan)
            keys = np.append(before, times)[timed.cumsum()]
        if np.isnan(keys[-1]):
            keys = np.where(events.rejection == Rejection.NONE, np.inf, -np.inf)
        else:
            latest[file] = keys[-1]
        yield replace(events, values={**events.values, _KEY: keys})


def _sorted_in_parts(batches: Iterable[Events]) -> Iterator[Events]:
    """Sorted batches. Those that come in order pass straight through."""
    held: list[Events] = []
    size, latest = 0, -np.inf
    for events in batches:
        times = _times(events)
        if not held and times[0] >= latest and _rising(times):
            latest = times[-1]
            yield events
            continue
        held.append(events)
        if (size := size + events.nbytes) >= SORTED_BYTES:
            size, latest = 0, max(_times(each).max() for each in held)
            yield from _drain(held)
    if held:
        yield from _drain(held)


def _drain(held: list[Events]) -> Iterator[Events]:
    events = Events.concat(held)
    held.clear()
    order, rows = _times(events).argsort(kind="stable"), _page_rows(events)
    for start in range(0, len(events), rows):
        yield events[order[start : start + rows]]


def _sorted(events: Events) -> Events:
    times = _times(events)
    return events if _rising(times) else events[times.argsort(kind="stable")]


def _times(events: Events) -> Floats:
    return events.values[_KEY]


def _rising(times: Floats) -> bool:
    return bool((times[1:] >= times[:-1]).all())


def _page_rows(events: Events) -> int:
    return len(events) * PAGE_BYTES // events.nbytes + 1


def _compact(column: object) -> object:
    """A slice of an Arrow column would be pickled with all the rest of it."""
    return column if isinstance(column, np.ndarray) else pa.concat_arrays([column])
