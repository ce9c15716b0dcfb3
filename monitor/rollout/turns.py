"""When a live run looks, if so many share the process that they must take turns.

A few runs take every look of the schedule, and one whenever they have caught up. Among many, a run
leaves out a look of the schedule only if its `Screen` vouches that it could not stop there, or
if the engine says that it would decide nothing. Having caught up, it looks at once if an alarm is
new or has grown, and otherwise at its turn.

A checkpoint then waits for `--checkpoint-every` times twice the `patience` in seconds, if that is
longer.
"""

import math
import zlib
from itertools import compress

import numpy as np

from monitor.contract import Contract, Run
from monitor.events.batch import Events
from monitor.rollout.screen import Screen
from monitor.rollout.state import RolloutState
from monitor.rollout.windows import Scores

FEW_RUNS = 8
_SECONDS_A_RUN = 0.03  # So all runs together take about 33 routine looks a second.
_LEAST_EVENTS = 5000  # In a backlog a routine look comes after so many, and at doublings.
_MAX_SCREENED = 250_000  # From here on the schedule's looks cost no more than the screen.
_WORTH_SCREENING = 16  # Events. Fewer can wait for more, or for the run's turn.
_GROWTH = 0.25  # Of a z. An alarm may stand for long, as under a rough split, and stop nothing.
_IDLE_TURNS = 20  # For so long a report's count of filtered events may be out of date.


def patience(runs: int, max_lag: float) -> float:
    """The seconds for which a look that nothing calls for may wait.

    >>> patience(8, 10), patience(100, 10), patience(100, 3)
    (0.0, 3.0, 1.0)
    """
    return min(runs * _SECONDS_A_RUN, max_lag / 3) if runs > FEW_RUNS else 0.0


class Turns:
    """It has no clock: its owner keeps `now` and `patience` up to date."""

    def __init__(self, contract: Contract, run: Run) -> None:
        self.now, self.patience = 0.0, 0.0
        self.unseen = 0  # Events whose look has been put off.
        self._is_alarmed = False  # Whether the events that it has taken call for a look at once.
        self._screen = Screen(contract, run)
        self._one_may_stop = any(each.max_events is not None for each in contract.metrics.values())
        self._unscreened: list[Events] = []
        self._alarms: set[int] | None = None  # So many events from the end. None: at every cut.
        self._scores: Scores = {}  # Of the last events that were screened.
        self._scores_seen: Scores = {}  # As they were at the last look.
        self._phase = zlib.crc32(contract.name.encode()) / 2**32  # Or all would look at once.
        self._looked_at = -math.inf
        self._filtered_at: float | None = None  # The last time, if that was since the last look.

    def take(self, events: Events, cuts: list[int], state: RolloutState) -> None:
        """Screen the next events, among which the schedule looks at `cuts`."""
        report, screen = state.report, self._screen
        self._alarms = None
        if not self.patience or state.action == "stop":
            return
        if screen.is_blind:
            self._is_alarmed = True
            return
        is_long = report.events.control + report.events.canary >= _MAX_SCREENED
        if is_long and cuts:
            events, cuts, self._unscreened = events[cuts[-1] :], [], []
        standing = cuts[:1] if self._is_alarmed or self._scores else []
        waiting, size = sum(map(len, self._unscreened)), len(events)
        self._unscreened.append(events)
        if waiting + size < _WORTH_SCREENING and not (cuts or self._one_may_stop):
            return
        events, self._unscreened = Events.concat(self._unscreened), []
        ends = sorted({*cuts, size})
        alarms = screen.alarms(events, waiting + np.array(ends), report)
        if not is_long:
            self._alarms = {size - end for end in (*compress(ends, alarms), *standing)}
        self._scores, seen = alarms[-1], self._scores_seen
        self._is_alarmed |= any(
            score >= seen.get(name, -math.inf) + _GROWTH for name, score in self._scores.items()
        )

    def next_look(self, left: int, cuts: list[int], state: RolloutState) -> tuple[int | None, bool]:
        """After how many of the `left` events to look: at one of the `cuts`, or at none.

        And whether that look is needed only if it would decide something.
        """
        report, alarms = state.report, self._alarms
        if self.patience and state.action == "stop":
            alarms = set()
        elif cuts and alarms is not None and not self._screen.vouches(report, self.unseen + left):
            alarms = None
        counted = report.events.control + report.events.canary
        routine = min(max(counted, _LEAST_EVENTS), _MAX_SCREENED) - self.unseen
        for cut in cuts:
            if not self.patience or cut >= routine or left - cut in (alarms or ()):
                return cut, False
            if alarms is None:
                self.unseen += cut
                return cut, True
        self.unseen += left if self.patience else 0
        return None, False

    def filtered(self) -> None:
        self._filtered_at = self.now

    def looked(self, *, at_end: bool) -> None:
        """`at_end` says that no event which it has taken is left."""
        self.unseen, self._looked_at, self._filtered_at = 0, self.now, None
        if at_end:
            self._is_alarmed, self._scores_seen = False, self._scores

    def is_due(self, has_news: bool, is_first: bool) -> bool:
        """Whether to look, having caught up."""
        if has_news:
            return is_first or self._is_alarmed or self.has_come(self._looked_at)
        self.unseen = 0  # A command has looked.
        if self._filtered_at is None:
            return False
        is_quiet = self.now - self._filtered_at >= self.patience
        return is_first or self.has_come(
            self._looked_at, self.patience * (1 if is_quiet else _IDLE_TURNS)
        )

    def has_come(self, since: float, every: float | None = None) -> bool:
        """Whether it has had a turn since then. By default, turns are `patience` apart."""
        every = self.patience if every is None else every
        if not every:
            return True
        return (self.now / every + self._phase) // 1 != (since / every + self._phase) // 1
