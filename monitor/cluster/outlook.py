"""Where a run is next looked at. Workers say what lies ahead, and the schedule picks the place.

Only the run's own events and their own times have a say, as in one process. Kafka's timestamps and
counts of messages would mislead: an hour may be written in a moment, or be mostly another run's.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping

import numpy as np

from monitor.cluster.bundles import Backlog
from monitor.cluster.messages import Horizon, Outlook
from monitor.events.batch import Events, Rejection
from monitor.rollout.schedule import (
    GROWTH,
    MAX_EVENTS_BETWEEN_LOOKS,
    Pacer,
    events_to_next_look,
)
from monitor.rollout.watermark import smoothed_times

_LEAST_AHEAD = 64  # Events.
_CONTEXT = 4  # So many times the events that are wanted are ranked, to outvote wrong clocks.


def events_ahead(counted: int, canaries: int) -> int:
    """Enough for the next look, even if one partition should hold them all."""
    growth = 2 * GROWTH * math.sqrt(canaries)
    return events_to_next_look(counted, growth, _LEAST_AHEAD, MAX_EVENTS_BETWEEN_LOOKS)


def must_read(backlog: Backlog, part: int, cut: int, horizon: Horizon | None) -> bool:
    """Whether this partition has yet to be read to the cut, or far enough beyond it."""
    if backlog.read < cut:
        return True
    if not horizon or backlog.read >= (end := horizon.ends.get(part, 0)):
        return False
    if backlog.size >= max(horizon.events, MAX_EVENTS_BETWEEN_LOOKS):
        return False
    return all(own < horizon.events for _, _, own in _waiting(backlog, cut, end))


def outlook_of(backlog: Backlog, part: int, cut: int, horizon: Horizon) -> Outlook:
    end = horizon.ends.get(part, 0)
    last, batches, enough = max(cut, min(backlog.read, end)), [], False
    for events, rows, own in _waiting(backlog, cut, end):
        if enough:
            last = int(events.position[rows.start])
            break
        batches.append(events[rows])
        enough = own >= _CONTEXT * horizon.events
    if not batches:
        return Outlook([], [], [last])
    events = Events.concat(batches)
    offsets, ranks = events.position, np.sort(smoothed_times(events, -math.inf), kind="stable")
    # A cut cannot divide a message, so its events all have the rank of its last.
    ranks = ranks.take(offsets.searchsorted(offsets, "right") - 1)
    ticks = np.floor(ranks / horizon.grid) * horizon.grid
    firsts = np.flatnonzero(np.r_[True, ticks[1:] != ticks[:-1]])
    counts = np.add.reduceat(events.rejection != Rejection.FILTERED, firsts, dtype=np.int64)
    told = int(counts.cumsum().searchsorted(horizon.events)) + 1
    edges = [*offsets.take(firsts[: told + 1]).tolist(), last]
    return Outlook(ticks.take(firsts[:told]).tolist(), counts[:told].tolist(), edges[: told + 1])


def next_look(
    outlooks: Mapping[int, Outlook], ends: Mapping[int, int], pacer: Pacer | None, canaries: int
) -> dict[int, int]:
    """The offsets of one moment of event time: where the pacer looks, or as far as is known.

    >>> outlooks = {0: Outlook([5, 7], [3, 3], [0, 30, 60]), 1: Outlook([6], [3], [10, 40])}
    >>> next_look(outlooks, {0: 60, 1: 40}, Pacer(events=100, events_at_look=100), 1)
    {0: 30, 1: 40}
    >>> next_look(outlooks, {0: 60, 1: 40}, None, 1)
    {0: 60, 1: 40}
    """
    short = (each for part, each in outlooks.items() if each.offsets[-1] < ends[part])
    until = min((each.ticks[-1] if each.ticks else -math.inf for each in short), default=math.inf)
    if pacer:
        every = np.concatenate([each.ticks for each in outlooks.values()])
        ticks, places = np.unique(every, return_inverse=True)
        counts = np.bincount(places, np.concatenate([each.counts for each in outlooks.values()]))
        times = ticks.repeat(np.minimum(counts, MAX_EVENTS_BETWEEN_LOOKS).astype(np.intp))
        if cuts := pacer.cuts(times[times <= until], canaries):
            until = times[cuts[0] - 1]
    return {part: each.offsets[bisect_right(each.ticks, until)] for part, each in outlooks.items()}


def _waiting(backlog: Backlog, first: int, end: int) -> Iterator[tuple[Events, slice, int]]:
    """Each batch, its rows between these offsets, and the run's own events in all rows so far."""
    own = 0
    for events in backlog.batches:
        start, stop = events.position.searchsorted((first, end)).tolist()
        if start < stop:
            own += int(np.count_nonzero(events.rejection[start:stop] != Rejection.FILTERED))
            yield events, slice(start, stop), own
