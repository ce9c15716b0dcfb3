"""Keeps a minority of wrong clocks from moving a run's time. It needs events in the log's order."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from monitor.aggregate.storage.table import StateStore
from monitor.arrays import NO_ARM, Codes, Floats
from monitor.snapshot.clock import Clock
from monitor.snapshot.shard import Ballot
from monitor.snapshot.snapshot import Snapshot

_BLOCK = 16  # Events that cast one vote: the median of their times.
_TOLERANCE_SECONDS = 60.0
_TOLERANCE_STEPS = 6  # In a sparse log, the tolerance is so many of the usual steps between votes.
# A log shipper sends one host's lines together. So a jump in time is believed only after more
# votes than so many seconds of the log usually hold.
_CHUNK_SECONDS, _MOST_VOTES = 15.0, 256
_HALF_HOUR, _DAY = 1800.0, 86_400.0
_FEW_VOTES = 64  # So many are counted one by one, where some of them are in doubt.
_POLLED = 3 * _BLOCK  # Events, of all shards together, that vote on the log's start and on its end.
_MOST_JUMPS = 32
_FALLS_IN_A_ROW = 8  # By chance, a twentieth of the clocks cause so many once in 10^10 times.


class _State(Struct):
    unvoted: list[float] = []
    now: float = math.inf
    peak: float = -math.inf  # The latest time that has had a majority.
    steps: list[float] = []  # The last few, from one accepted vote to the next.
    support: int = 0  # Votes since the last jump.
    lead: int = 0  # By how many votes the other clocks are ahead of those that agree with `now`.
    led_from: float = 0.0  # The time that they gave when they took the lead.
    ahead: int = 0  # About how many events were outvoted, and dated later than the majority.
    firsts: list[float] = []
    lasts: list[float] = []
    jumps: list[tuple[float, float]] = []  # The latest moves of the majority's time: from, and to.


class _ArmsState(Struct):
    time: float = -math.inf  # Of the last event.
    arm: int = NO_ARM
    falls: dict[int, int] = {}  # By arm: how often in a row the time fell as the log turned to it.
    apart: float = 0.0


class ArmClocks:
    """Finds an arm whose events are dated well before the others'. Batch size changes nothing.

    Its clocks are slow, the others' are fast, or its log is delayed: the log cannot tell which.
    """

    def __init__(self, store: StateStore) -> None:
        self._state = store.state("clocks/arms", _ArmsState)

    @property
    def apart(self) -> float:
        """The most seconds by which an arm has been behind. 0 if none has."""
        return self._state.apart

    def compare(self, times: Floats, served: Codes) -> None:
        state = self._state
        time, arm, state.time, state.arm = state.time, state.arm, float(times[-1]), int(served[-1])
        drops = times[:-1] - times[1:]
        if not state.falls and drops.max(initial=time - times[0]) <= _TOLERANCE_SECONDS:
            return
        drops, turns = np.append(time - times[0], drops), served != np.append(arm, served[:-1])
        for each in np.unique(served[turns & (served != NO_ARM)]).tolist():
            own = drops[turns & (served == each)]
            count = np.arange(1, len(own) + 1)
            broken = np.where(own > _TOLERANCE_SECONDS, -state.falls.pop(each, 0), count)
            in_a_row = count - np.maximum.accumulate(broken)
            state.apart = float(own[in_a_row >= _FALLS_IN_A_ROW].max(initial=state.apart))
            if in_a_row[-1]:
                state.falls[each] = int(in_a_row[-1])


class MajorityClock:
    """The log's time is what most of its recent events say. Batch size changes nothing."""

    def __init__(self, store: StateStore) -> None:
        self.state = store.state("clocks", _State)
        self.is_of_a_shard = False  # Its votes are then few and far apart.
        self.arms = ArmClocks(store)

    @property
    def ballot(self) -> Ballot:
        return Ballot(tuple(self.state.firsts), tuple(self.state.lasts), self.state.peak)

    def recall(self, clock: Clock) -> None:
        """Take up a log whose events so far never voted. Else it would seem to begin only now."""
        state, weight = self.state, 1
        if clock.surely_past > -math.inf:  # The times that it has kept stand for all the rest.
            weight = _POLLED // len(clock.latest)
            state.now, state.peak = clock.end, clock.surely_past
            state.steps = [clock.end - clock.surely_past]
        state.firsts = [-time for time in reversed(clock.earliest) for _ in range(weight)]
        state.lasts = [time for time in clock.latest for _ in range(weight)]

    def vote(self, times: Floats, served: Codes | None = None) -> Floats:
        """Each event's own time if the majority agrees with it, and else the majority's."""
        state = self.state
        at = np.flatnonzero(np.abs(times - np.rint(times / _DAY) * _DAY) > 0)  # A date is no clock.
        own, waiting = times.take(at), len(state.unvoted)
        if served is not None and len(own):
            self.arms.compare(own, served if len(own) == len(times) else served.take(at))
        state.firsts += own[: _POLLED - len(state.firsts)].tolist()
        before = state.lasts
        state.lasts = (state.lasts + own[-_POLLED:].tolist())[-_POLLED:]
        line = np.concatenate([state.unvoted, own])
        whole = len(line) // _BLOCK * _BLOCK
        state.unvoted = line[whole:].tolist()
        votes = np.sort(line[:whole].reshape(-1, _BLOCK))[:, _BLOCK // 2]
        now, tolerance, peak = self._standings(votes).repeat(_BLOCK, axis=1)[:, waiting : len(line)]
        outvoted, majority = np.abs(own - now) > tolerance, np.maximum(now, peak)
        ahead = own > majority + tolerance
        if self.is_of_a_shard:
            near = _neighbours_times(before, own)
            stray = (near != own) & ~outvoted
            outvoted, ahead = outvoted | stray, ahead | (stray & (own > near))
            majority = np.where(stray, near, majority)
        if not outvoted.any():
            return times
        state.ahead += int(np.count_nonzero(ahead))
        voted = times.copy()
        voted[at[outvoted]] = majority[outvoted]
        return voted

    def _standings(self, votes: Floats) -> Floats:
        """Count these votes. Each part of `_standing`, before the first and after each."""
        state = self.state
        nows = np.append(state.now, votes)
        steps = np.append(state.steps, np.abs(nows[1:] - nows[:-1]))
        if state.support < 3 or steps.max(initial=0.0) > _TOLERANCE_SECONDS / _TOLERANCE_STEPS:
            if len(votes) <= _FEW_VOTES:
                return np.array([self._standing(), *map(self._count, votes.tolist())]).T
            first, second = map(self._standings, np.array_split(votes, 2))
            return np.hstack([first, second[:, 1:]])
        # In a busy log whose clocks agree, `_count` accepts each vote under the least tolerance.
        peaks = np.maximum.accumulate(np.append(state.peak, votes))
        state.support, state.lead = state.support + len(votes), max(state.lead - len(votes), 0)
        state.now, state.peak, state.steps = float(nows[-1]), float(peaks[-1]), steps[-5:].tolist()
        return np.array([nows, np.full(len(nows), _TOLERANCE_SECONDS), peaks])

    def _step(self) -> float:
        steps = self.state.steps
        return sorted(steps)[(len(steps) - 1) // 2] if steps else 0.0

    def _standing(self) -> tuple[float, float, float]:
        state = self.state
        if state.support < 2:
            return 0.0, math.inf, state.peak
        return state.now, max(_TOLERANCE_SECONDS, _TOLERANCE_STEPS * self._step()), state.peak

    def _count(self, vote: float) -> tuple[float, float, float]:
        state, step = self.state, abs(vote - self.state.now)
        if step <= _TOLERANCE_SECONDS or step <= _TOLERANCE_STEPS * self._step():
            state.support, state.lead = state.support + 1, max(state.lead - 1, 0)
        elif self._wins(vote):
            if state.support > 1 and vote > state.peak:  # The log had paused: no clock was wrong.
                state.ahead -= (state.lead + 1) * _BLOCK
            if math.isfinite(step) and (state.steps or step > _HALF_HOUR):
                state.jumps = [*state.jumps[1 - _MOST_JUMPS :], (state.now, vote)]
            state.support, state.lead = 1, 0
        else:
            return self._standing()
        if math.isfinite(step):
            state.steps = [*state.steps[-4:], step]
        state.now = vote
        if state.support > 3 and vote > state.peak:
            state.peak = vote
        return self._standing()

    def _wins(self, vote: float) -> bool:
        state = self.state
        if not state.lead:
            state.led_from = vote
        state.lead += 1
        needed = min(_CHUNK_SECONDS / max(self._step(), 1e-9), state.support / 4, _MOST_VOTES)
        lasting = vote - state.led_from > _TOLERANCE_SECONDS
        return state.support < 2 or (state.lead > 1 and (lasting or state.lead >= needed))


def _neighbours_times(before: list[float], own: Floats) -> Floats:
    """Each time, or the median of its neighbours' where it is far from that.

    >>> _neighbours_times([1.0, 2.0], np.array([3.0, 904, 5, 6, 7, 700])).tolist()
    [3.0, 5.0, 5.0, 6.0, 7.0, 700.0]
    """
    line = np.concatenate([before, own])
    if np.diff(line).min(initial=0.0) >= -_TOLERANCE_SECONDS:
        return own
    padded = np.concatenate([np.full(2, np.median(line[:3])), line, line[-1:].repeat(2)])
    near = np.sort(np.lib.stride_tricks.sliding_window_view(padded, 5))[len(before) :, 2]
    tolerance = max(_TOLERANCE_SECONDS, _TOLERANCE_STEPS * float(np.median(np.abs(np.diff(line)))))
    return np.where(np.abs(own - near) > tolerance, near, own)


def outvote(shards: Sequence[Snapshot]) -> list[Snapshot]:
    """The shards' snapshots, less the times that lie outside the log by the vote of them all.

    A shard with few events has no majority yet, or a wide tolerance, and lets wrong clocks pass.
    """
    ballots = [each.times.ballot for each in shards if each.times.ballot]
    ballots = [ballot for ballot in ballots if ballot.firsts]
    if sum(len(ballot.firsts) for ballot in ballots) < _BLOCK:
        return list(shards)
    each = math.ceil(_POLLED / len(ballots))
    # One busy shard's own majority counts too, since the others may be idle.
    own = [float(np.median(ballot.firsts)) for ballot in ballots if len(ballot.firsts) == _POLLED]
    start = min(
        -_reach([-time for ballot in ballots for time in ballot.firsts[:each]]),
        min(own, default=math.inf) - _TOLERANCE_SECONDS,
    )
    end = max(
        _reach([time for ballot in ballots for time in ballot.lasts[-each:]]),
        max(ballot.peak for ballot in ballots) + _TOLERANCE_SECONDS,
    )
    return [_within(shard, start, end) for shard in shards]


def _reach(times: list[float]) -> float:
    """How far the latest of these can lie, going by their earlier half."""
    quartile, median = np.quantile(times, [0.25, 0.5], method="lower").tolist()
    return float(median + max(_TOLERANCE_SECONDS, _TOLERANCE_STEPS * (median - quartile)))


def _within(shard: Snapshot, start: float, end: float) -> Snapshot:
    def trimmed(clock: Clock) -> Clock:
        earliest = tuple(time for time in clock.earliest if start <= -time <= end)
        latest = tuple(time for time in clock.latest if start <= time <= end)
        return Clock() + Clock(earliest, latest)

    stages = {
        share: replace(stage, clock=trimmed(stage.clock), canary_clock=trimmed(stage.canary_clock))
        for share, stage in shard.stages.items()
    }
    canaries = tuple(
        replace(each, clocks={share: trimmed(clock) for share, clock in each.clocks.items()})
        for each in shard.canaries
    )
    ahead = sum(time > end for stage in shard.stages.values() for time in stage.clock.latest)
    log = replace(shard.log, rolled_back=trimmed(shard.log.rolled_back))
    log = replace(log, dated_ahead=log.dated_ahead + ahead)
    return replace(shard, stages=stages, canaries=canaries, log=log)


class _LogTimeState(Struct):
    waiting: list[float] = []  # The times of the block that is not yet whole.
    median: float = -math.inf
    last: float = -math.inf
    is_disordered: bool = False


class LogTime:
    """Gives each block of events the median time of the one before. Batch size changes nothing.

    Shares settle by this time. By its own clock an arm that is ahead would settle first, and for
    that while it would have all the settled users, which proves the split broken.
    """

    def __init__(self, store: StateStore) -> None:
        self._state = store.state("log time", _LogTimeState)

    @property
    def is_disordered(self) -> bool:
        """Whether any event so far has followed a later one."""
        return self._state.is_disordered

    def of(self, times: Floats) -> Floats | None:
        """For each event, a time that says nothing of its arm. None while the log is in order."""
        state, at = self._state, np.flatnonzero(np.abs(times) > 0)
        own, waiting, first = times.take(at), len(state.waiting), 0
        if not len(own):
            return None
        line = np.concatenate([state.waiting, own])
        whole = len(line) // _BLOCK * _BLOCK
        medians = np.append(state.median, np.sort(line[:whole].reshape(-1, _BLOCK))[:, _BLOCK // 2])
        falls = own < np.append(state.last, own[:-1])
        state.waiting, state.median = line[whole:].tolist(), float(medians[-1])
        state.last = float(own[-1])
        if not state.is_disordered:
            if not falls.any():
                return None
            state.is_disordered, first = True, int(falls.argmax())
        log_times = times.copy()
        log_times[at[first:]] = medians.repeat(_BLOCK)[waiting + first : len(line)]
        return log_times
