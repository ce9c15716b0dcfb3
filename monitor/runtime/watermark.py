"""Holds events back until every partition has been read as far, and lets them go in time order."""

import math
from collections import defaultdict

import numpy as np
from scipy.ndimage import median_filter

from monitor.arrays import Floats
from monitor.events.batch import Events, Rejection
from monitor.sources.source import Position, Survey

MOST_WAITING = 200_000
_NEIGHBOURS = 31  # A clock is wild if most of this many neighbouring events disagree with it.


class Watermark:
    """Works through a log from one survey of its ends, the goal, to the next.

    A partition that has reached the goal holds no one back, and what lies beyond the goal waits
    for the next. So the events let go are always those up to a moment of event time or, when the
    goal is reached, those written before a moment of the wall clock, however the clocks differ.

    Each partition's events go in the order of their offsets, so that one offset tells what went.
    """

    def __init__(self, most_waiting: int = MOST_WAITING) -> None:
        self.caught_up_at: float | None = None  # All that was written before this has been let go.
        self._most_waiting = most_waiting
        self._lanes: dict[int, _Lane] = defaultdict(_Lane)
        self._goal: Survey | None = None
        self._behind: list[int] = []

    def __len__(self) -> int:
        return sum(len(lane) for lane in self._lanes.values())

    def hold(self, events: Events) -> None:
        """Take events that are grouped by partition, and in order within each."""
        starts = np.flatnonzero(np.diff(events.partition, prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(events)], strict=False):
            self._lanes[int(events.partition[start])].hold(events[start:end], self._most_waiting)

    def release(self, read: Position, survey: Survey) -> Events | None:
        """What may go, now that the log has been read up to `read`."""
        if self._goal and (self._goal.estimated or _has_receded(survey, self._goal)):
            self._goal = None
        if self._goal and not self._goal.remaining(read):
            self.caught_up_at, reached, self._goal = self._goal.at, self._goal.ends, None
        else:
            reached = {}
        if not survey.remaining(read):
            self.caught_up_at, self._goal = survey.at, survey
        goal = self._goal = self._goal or survey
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
        batches = [lane.events for lane in self._lanes.values() if lane.events]
        return Events.concat(batches) if batches else None

    def position(self, read: Position) -> Position:
        """Where to read from to get again all that has not been let go."""
        waiting = {
            part: int(lane.events.position[0]) for part, lane in self._lanes.items() if lane.events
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
        taken = [self._lanes[part].take(count) for part, count in sorted(counts.items()) if count]
        if len(taken) < 2:
            return taken[0][0] if taken else None
        order = np.concatenate([ranks for _, ranks in taken]).argsort(kind="stable")
        return Events.concat([events for events, _ in taken])[order]


def _has_receded(survey: Survey, goal: Survey) -> bool:
    """As the ends of a source do when it goes away."""
    return any(survey.ends.get(part, 0) < end for part, end in goal.ends.items())


class _Lane:
    """One partition's waiting events, each ranked by a time that never falls.

    In a partition that is in time order the ranks are the events' own times. Otherwise they are
    the same times, smoothed and sorted, so that a wild clock neither blocks nor hurries the rest.
    """

    def __init__(self) -> None:
        self.events: Events | None = None
        self.frontier = -math.inf  # How far in event time the partition has been read.
        self._ranks: Floats = np.empty(0)
        self._recent: Floats = np.empty(0)

    def __len__(self) -> int:
        return self._ranks.size

    def hold(self, events: Events, most_waiting: int) -> None:
        # Events of other experiments may go by other clocks: they follow the one before them.
        timed = (events.rejection == Rejection.NONE) & np.isfinite(events.time)
        times = events.time[timed]
        if (times[1:] < times[:-1]).any():
            times = median_filter(times, _NEIGHBOURS, mode="nearest")
        ranks = np.append(self.frontier, times)[timed.cumsum()]
        self._ranks = np.sort(np.concatenate([self._ranks, ranks]), kind="stable")
        self.events = Events.concat([self.events, events]) if self.events else events

        self._recent = np.append(self._recent, events.time[timed])[-_NEIGHBOURS:]
        if self._recent.size:
            self.frontier = float(np.sort(self._recent)[(self._recent.size - 1) // 2])
        if len(self) > most_waiting:  # Times that run backwards must not fill the memory.
            self.frontier = max(self.frontier, float(self._ranks[-most_waiting - 1]))

    def below(self, offset: int) -> int:
        return int(self.events.position.searchsorted(offset)) if self.events else 0

    def until(self, time: float) -> int:
        return int(self._ranks.searchsorted(time, "right"))

    def take(self, count: int) -> tuple[Events, Floats]:
        assert self.events
        taken = self.events[:count], self._ranks[:count]
        self.events = self.events[count:] if count < len(self) else None
        self._ranks = self._ranks[count:]
        return taken
