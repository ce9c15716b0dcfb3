"""Says at which of a run's looks it might be stopped, for a small part of what they would cost.

Its tests are the scan's, with lower bars and with no allowance for bursts, hosts or warm-up. It
decides nothing: a false alarm only costs a look. It is no proof, so `studies/turns.py` checks it.
"""

import math
from functools import cached_property

import numpy as np

from monitor.arrays import CANARY, NO_ARM, Rows
from monitor.contract import Contract, Metric, Run
from monitor.decide.report import MetricReport, Report
from monitor.events.batch import Events, Rejection
from monitor.rollout.signals import Signaller
from monitor.rollout.windows import Scores, Windows
from monitor.snapshot.timeline import ALL, TICK

_WINDOWS, _SEGMENTS = 0.1, 0.2  # The parts of alpha that set their bars. The scan gives them less.
_WITH_HISTORY = 0.7  # Of the bar for the whole run, whose test history makes sharper.
_NEAR = 0.6  # Of the way from a margin or a limit to an interval that is past it.
_MAX_LATE = 0.05  # Of the events. Its windows go by their order, and the scan's by their times.
_AT_ONCE, _CELLS_AT_ONCE = 1 << 14, 1000  # Events; and looks times segments.
_UNCOUNTED = (
    Rejection.FILTERED,
    Rejection.DUPLICATE,
    Rejection.OTHER_ARM,
    Rejection.OUTSIDE_ROLLOUT,
)
_DOUBT: Scores = {("", "doubt"): math.inf}
_COUNTS = ~np.isin(np.arange(len(Rejection)), _UNCOUNTED)


class Screen:
    def __init__(self, contract: Contract, run: Run) -> None:
        self._contract, self._started_at = contract, run.started_at or -math.inf
        self._metrics = {name: each for name, each in contract.metrics.items() if each.decides}
        # What stops these does not show in the events' own values.
        self.is_blind = bool(
            contract.canaries > 1
            or contract.prometheus
            or contract.rollout.max_cost
            or any(each.joined or each.delay for each in self._metrics.values())
        )
        self._is_partial = not all(_is_covered(contract, each) for each in self._metrics.values())
        self._alpha = contract.alpha / max(len(self._metrics), 1)
        self._windows = Windows()
        self._share: float | None = None
        self._canary_from = math.inf  # The time of its first event.
        self._latest, self._late = -math.inf, 0  # The last batch's time, and the late events.
        self._has_history = False
        announced = run.started_at is not None and not run.began_by_itself
        self._expects_canary = announced or bool(contract.rollout.schedule)

    def vouches(self, report: Report, unseen: int) -> bool:
        """Whether a look without an alarm can be left out. `unseen` events came after `report`."""
        counted, rollout = report.events.control + report.events.canary, self._contract.rollout
        users = report.users.control + report.users.canary + unseen
        return not (
            self._is_partial
            or self._signaller.has_crossover
            or self._signaller.has_too_many_hosts
            or report.crossed_users
            or self._windows.seen < counted / 2  # As after a restart.
            or self._late > _MAX_LATE * self._windows.seen
            or users >= (rollout.max_users or math.inf) / 2
            or self._latest - self._canary_from >= (rollout.max_duration or math.inf) / 2
            or any(_is_near(each, report.metrics[name]) for name, each in self._metrics.items())
        )

    def alarms(self, events: Events, ends: Rows, report: Report) -> list[Scores]:
        """For each of these rising `ends`, what in `events[:end]` calls for a look, if anything.

        It takes the events. The last end is their number.
        """
        served = _COUNTS.take(self._signaller.rejections(events)) & (events.share != 0)
        served &= ~(events.time < self._started_at)
        self._has_history |= bool(report.history_events) or bool((events.share == 0).any())
        armless = served & (events.served == NO_ARM)  # The engine may work out their arms.
        in_doubt = any(np.isfinite(events.values[key][armless]).any() for key in self._metrics)
        if not (served := served & ~armless).all():
            rows = np.flatnonzero(served)
            events, ends = events[rows], rows.searchsorted(ends)
        if not len(events):
            return [_DOUBT if in_doubt else {}] * len(ends)

        in_doubt |= self._follow_share(events, report)
        self._note_times(events)
        self._expects_canary |= bool(
            report.events.canary or (events.share > 0).any() or (events.served == CANARY).any()
        )
        is_split = self._expects_canary and 0 < (self._share or 0) < 1 and not in_doubt
        found: dict[int, Scores] = {}
        done, wanted = 0, np.unique(ends[ends > 0])
        while done < len(events):
            most = max(_CELLS_AT_ONCE // len(self._signaller.references), 1)
            own = wanted[wanted > done][:most]
            end = min(int(own[-1]), done + _AT_ONCE)
            part = events if end - done == len(events) else events[done:end]
            taken = self._take(part, own[own <= end] - done, is_split)
            found |= {done + at: scores for at, scores in taken.items()}
            done = end
        failing = np.flatnonzero(self._signaller.failing(events))
        found |= dict.fromkeys(ends.take(ends.searchsorted(failing, "right")).tolist(), _DOUBT)
        return [_DOUBT if in_doubt else found.get(end, {}) for end in ends.tolist()]

    @cached_property
    def _signaller(self) -> Signaller:
        return Signaller(self._contract)

    def _follow_share(self, events: Events, report: Report) -> bool:
        """Whether it has changed."""
        named = events.share[np.isfinite(events.share)]
        declared = (share for share in self._contract.rollout.shares if share > 0)
        share = float(named[-1]) if len(named) else report.share or next(declared, 0.5)
        if changed := self._share not in (None, share) or bool((named != share).any()):
            self._signaller.change_share()
            self._windows.forget_split()
        self._share = share
        return changed

    def _note_times(self, events: Events) -> None:
        if self._canary_from == math.inf:
            own = events.time[events.served == CANARY]
            self._canary_from = float(np.fmin.reduce(own, initial=math.inf))
        reached = np.fmax(np.fmax.accumulate(events.time), self._latest)
        self._late += int(np.count_nonzero(events.time < reached - TICK))
        self._latest = float(np.fmax.reduce(events.time, initial=-math.inf))

    def _take(self, events: Events, ends: Rows, is_split: bool) -> dict[int, Scores]:
        windows, warm_at = self._windows, self._canary_from + self._contract.rollout.warmup_seconds
        signals = self._signaller.read(events, self._share if is_split else None, warm_at)
        if not windows.warm_from and (warm := events.time >= warm_at).any():
            windows.warm_from = windows.seen + int(warm.argmax())
        whole = math.sqrt(-2 * math.log(self._alpha)) * (_WITH_HISTORY if self._has_history else 1)
        references = np.array(self._signaller.references)
        alphas = np.full(len(references), self._alpha * min(_WINDOWS, _SEGMENTS / len(references)))
        alphas[ALL] = self._alpha * _WINDOWS
        return windows.take(signals, ends, references, np.sqrt(-2 * np.log(alphas)), whole)


def _is_covered(contract: Contract, metric: Metric) -> bool:
    """Whether the series show all the ways in which this metric can stop a run."""
    is_futile_alike = metric.claim == "equivalent" or (metric.claim == "superior" and metric.margin)
    return not (
        metric.per_user
        or metric.denominator
        or metric.covariates
        or metric.method == "exact"
        or is_futile_alike
        or (metric.role == "primary" and contract.rollout.max_users)
    )


def _is_near(metric: Metric, seen: MetricReport) -> bool:
    """Whether it has come most of the way to a stop."""
    tolerated = metric.margin and metric.claim != "superior"
    margin = metric.margin.at(seen.control) if metric.margin and tolerated else 0.0
    tests = [(seen.absolute, margin)] if metric.margin or metric.claim else []
    if metric.limit is not None:
        tests.append((seen.canary_per_request, metric.limit * metric.harm))
    harms = ((interval.toward(metric.harm), line) for interval, line in tests)
    return any(harm.estimate - line > _NEAR * (harm.estimate - harm.lower) for harm, line in harms)
