"""Holds events back until every partition has been read as far, and lets them go in time order."""

import math
from collections import defaultdict, deque

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.events.batch import Events, Rejection
from monitor.sources.source import EndOffsets, Position, by_partition

MAX_WAITING = 200_000
_NEIGHBOURS = 31  # A clock is wild if most of this many neighbouring events disagree with it.


class Watermark:
    """Works through a log from one set of its end offsets, the goal, to the next.

    A partition that has reached the goal holds no one back, and what lies beyond the goal waits
    for the next. So the events let go are always those up to a moment of event time or, when the
    goal is reached, those written before a moment of the wall clock, however the clocks differ.

    Each partition's events go in the order of their offsets, so that one offset tells what went.
    For the same reason, the events of one message go together and stay together.
    """

    def __init__(self, most_waiting: int = MAX_WAITING) -> None:
        self.caught_up_at: float | None = None  # All that was written before this has been let go.
        self._most_waiting = most_waiting
        self._lanes: dict[int, _Lane] = defaultdict(_Lane)
        self._goal: EndOffsets | None = None
        self._behind: list[int] = []

    def __len__(self) -> int:
        return sum(len(lane) for lane in self._lanes.values())

    def hold(self, events: Events) -> None:
        """Take events that are grouped by partition, and in order within each."""
        for part, rows in by_partition(events.partition):
            self._lanes[part].hold(events[rows], self._most_waiting)

    def release(self, read: Position, end_offsets: EndOffsets) -> Events | None:
        """What may go, now that the log has been read up to `read`."""
        if self._goal and (self._goal.estimated or _has_receded(end_offsets, self._goal)):
            self._goal = None
        if self._goal and not self._goal.remaining(read):
            self.caught_up_at, reached, self._goal = self._goal.at, self._goal.ends, None
        else:
            reached = {}
        if not end_offsets.remaining(read):
            self.caught_up_at, self._goal = end_offsets.at, end_offsets
        goal = self._goal = self._goal or end_offsets
        self._behind = [part for part, end in goal.ends.items() if read.offsets.get(part, 0) < end]
        mark = min((self._lanes[part].frontier for part in self._behind), default=math.inf)
        if not self._behind:
            self._goal = None
        if len(goal.ends) == 1:
            return self.flush()
        counts = {
            part: max(
                lane.below(reached.get(part, 0)),
                min(lane.below(goal.ends.get(part, 0)), lane.until(mark)),
            )
            for part, lane in self._lanes.items()
        }
        return self._take(counts)

    def flush(self) -> Events | None:
        return self._take({part: len(lane) for part, lane in self._lanes.items()})

    def waiting(self) -> Events | None:
        batches = [batch for lane in self._lanes.values() for batch in lane.batches]
        return Events.concat(batches) if batches else None

    def position(self, read: Position) -> Position:
        """Where to read from to get again all that has not been let go."""
        waiting = {
            part: int(lane.batches[0].position[0]) for part, lane in self._lanes.items() if lane
        }
        return Position(read.log, read.offsets | waiting, read.since)

    def needed(self) -> set[int]:
        """The partition that the others wait for."""
        return set(sorted(self._behind, key=lambda part: self._lanes[part].frontier)[:1])

    def leading(self) -> set[int]:
        """The partitions to pause: once the buffer is full, those with over their part of it."""
        if len(self) <= self._most_waiting:
            return set()
        part_of_it = self._most_waiting / len(self._lanes)
        return {
            part for part, lane in self._lanes.items() if len(lane) > part_of_it
        } - self.needed()

    def _take(self, counts: dict[int, int]) -> Events | None:
        offered = (self._lanes[part].take(count) for part, count in sorted(counts.items()) if count)
        if not (taken := [(batches, ranks) for batches, ranks in offered if batches]):
            return None
        events = Events.concat([batch for batches, _ in taken for batch in batches])
        if len(taken) == 1:
            return events
        return events[np.concatenate([ranks for _, ranks in taken]).argsort(kind="stable")]


def _has_receded(end_offsets: EndOffsets, goal: EndOffsets) -> bool:
    """As the ends of a source do when it goes away."""
    return any(end_offsets.ends.get(part, 0) < end for part, end in goal.ends.items())


def smoothed_times(events: Events, before: float) -> Floats:
    """Of one partition. An event with no time of use takes that of the one before it."""
    times = events.time[timed := _is_timed(events)]
    if (times[1:] < times[:-1]).any():
        from scipy.ndimage import median_filter  # Slow to import.

        times = median_filter(times, _NEIGHBOURS, mode="nearest")
    return times if timed.all() else np.append(before, times)[timed.cumsum()]


def _is_timed(events: Events) -> Mask:
    """Events of other experiments may go by other clocks."""
    timed: Mask = (events.rejection == Rejection.NONE) & np.isfinite(events.time)
    return timed


class _Lane:
    """One partition's waiting events, each ranked by a time that never falls.

    In a partition that is in time order the ranks are the events' own times. Otherwise they are
    the same times, smoothed and sorted, so that a wild clock neither blocks nor hurries the rest.
    """

    def __init__(self) -> None:
        self.batches: deque[Events] = deque()
        self.frontier = -math.inf  # How far in event time the partition has been read.
        self._ranks: Floats = np.empty(0)
        self._recent: Floats = np.empty(0)

    def __len__(self) -> int:
        return self._ranks.size

    def hold(self, events: Events, most_waiting: int) -> None:
        ranks = smoothed_times(events, self.frontier)
        self._ranks = np.sort(np.concatenate([self._ranks, ranks]), kind="stable")
        self.batches.append(events)

        own_times = events.time[_is_timed(events)][-_NEIGHBOURS:]
        self._recent = np.append(self._recent, own_times)[-_NEIGHBOURS:]
        if self._recent.size:
            self.frontier = float(np.sort(self._recent)[(self._recent.size - 1) // 2])
        if len(self) > most_waiting:  # Times that run backwards must not fill the memory.
            self.frontier = max(self.frontier, float(self._ranks[-most_waiting - 1]))

    def below(self, offset: int) -> int:
        return sum(int(batch.position.searchsorted(offset)) for batch in self.batches)

    def until(self, time: float) -> int:
        return int(self._ranks.searchsorted(time, "right"))

    def take(self, count: int) -> tuple[list[Events], Floats]:
        """The whole messages among the first `count` events. Each has its last event's rank."""
        taken = []
        while count:
            batch = self.batches.popleft()
            if len(batch) > count:
                count = int(batch.position.searchsorted(batch.position[count]))
                self.batches.appendleft(batch[count:])
                batch = batch[:count]
            taken += [batch] if count else []
            count -= len(batch)
        positions = np.concatenate([np.empty(0, np.int64), *(each.position for each in taken)])
        ranks, self._ranks = self._ranks[: positions.size], self._ranks[positions.size :]
        if (positions[1:] == positions[:-1]).any():
            ranks = ranks.take(positions.searchsorted(positions, "right") - 1)
        return taken, ranks
