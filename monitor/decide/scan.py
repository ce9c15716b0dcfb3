"""The scan for harm that began recently, or that lies in one slice, route or pod.

Each segment of the timeline is held against the control in each window, with a part of alpha.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from monitor.arrays import ARMS, CANARY, CONTROL, Floats, Mask, Rows
from monitor.contract import Margin
from monitor.decide.estimates import Estimates
from monitor.snapshot.timeline import ALL, COLD, MATURE, WARMING, YOUNG, Channel, Channels
from monitor.snapshot.windows import ANY_AGE, WARM, Ages, Selection, means, rough_z
from monitor.stats.boundary import STANDARD, harm_mixture, least_z, window_z
from monitor.stats.comparison import Level
from monitor.stats.families import Family
from monitor.stats.hosts import host_z

# A guardrail's alpha is shared in these proportions. What a run has no use for goes to the rest.
_WHOLE, _RECENT, _SLICES, _PODS, _WARM_UP, _BUSIEST = 6.0, 1.5, 1.5, 0.5, 0.5, 0.2
# The part of the whole rollout's alpha that goes to ranks.
_ON_RANKS = {"mean": 0.3, "quantile": 0.85}
# What would be proven at so many times alpha holds a promotion.
_SUSPICIOUS = 10.0
# Comparisons get a true test only if their rough z is this high, and only so many of them.
_WORTH_A_TEST, _MAX_TESTS = 1.6, 48
# The lower bars of `_confirmed`: a part of the contract's alpha for the whole rollout, and a z for
# a recent window. The control's longer past begins so many windows earlier.
_CONFIRMED_ALPHA, _CONFIRMED_Z, _LONGER = 0.4, 3.8, 4

_ALL = np.array([ALL])


class Alphas(Struct, frozen=True):
    """One guardrail's alpha for harm, by test."""

    totals: float  # The whole rollout, by users' totals.
    ranks: float  # The whole rollout, by ranks.
    recent: float
    slices: float
    pods: float
    warm_up: float
    busiest: float

    @staticmethod
    def of(estimates: Estimates, alpha: float) -> "Alphas":
        context, metric, channels = estimates.context, estimates.metric, estimates.channels
        if channels is None or metric.method == "exact":
            return Alphas(alpha, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        contract, timed = context.contract, context.time is not None
        sliced = contract.slices.fields or contract.events.route or context.has_anonymous
        # Without times, rows may be sorted by their values, and a rank among earlier rows misleads.
        on_ranks = _ON_RANKS[metric.kind] if channels.rank and timed else 0.0
        if metric.kind == "mean" and estimates.stats.history.level is not None:
            on_ranks /= 3  # Ranks make no use of history.
        parts = [
            _WHOLE * (1 - on_ranks),
            _WHOLE * on_ranks,
            _RECENT * (timed and not metric.per_user),
            _SLICES * bool(contract.slices.stop and sliced),
            _PODS * bool(contract.slices.stop and contract.events.host and not metric.per_user),
            _WARM_UP * bool(timed and contract.rollout.warmup_seconds),
            _BUSIEST * (contract.slices.stop and estimates.hides_busiest),
        ]
        return Alphas(*(alpha * part / sum(parts) for part in parts))


class Hit(Struct, frozen=True):
    """A comparison in which the canary looks worse, with its test."""

    segment: int
    window: int
    channel: Channel
    rows: tuple[Selection, Selection]  # By arm.
    z: float
    needed: Level
    suspicious: bool

    @property
    def proven(self) -> bool:
        return self.z > self.needed.z


class Scan:
    """Of one guardrail. While harm is `fading`, only the events of mature hosts count."""

    def __init__(
        self, estimates: Estimates, channels: Channels, margin: Margin, alphas: Alphas, fading: bool
    ) -> None:
        self._estimates, self.channels, self._margin = estimates, channels, margin
        self._metric, self._context = estimates.metric, estimates.context
        self._windows, self._alphas, self._fading = self._context.windows, alphas, fading
        self._ages = (MATURE, MATURE) if fading else WARM
        self._anonymous = (
            channels.anonymous if alphas.slices and self._context.has_anonymous else None
        )

    @cached_property
    def hits(self) -> list[Hit]:
        """Among the events of hosts that have warmed up."""
        windows, alphas, channels = self._windows, self._alphas, self.channels
        slices = windows.segments("route", "slice") if alphas.slices else _ALL[:0]
        pods = windows.segments("host") if alphas.pods else _ALL[:0]
        if len(pods):
            pods = pods[windows.totals(self._ages)[pods, CANARY, 0].any(axis=1)]
        segments = np.concatenate([_ALL, slices, pods])
        references = np.concatenate([_ALL, slices, _ALL.repeat(len(pods))])
        each_slice = alphas.slices / max(len(slices) + bool(self._anonymous), 1) * self._by_window
        table = np.empty((len(segments), len(windows)))
        table[0], table[1:] = alphas.recent * self._onsets, each_slice
        if len(pods):
            each_pod = alphas.pods / len(pods) * self._by_window
            table[-len(pods) :] = each_pod * windows.host_windows(pods, CANARY, self._ages)
        found: list[Hit] = []
        if channels.rank and alphas.ranks:
            part = 1.0 if self._metric.quantile else 0.5
            ranked = part * table
            ranked[0, 0] += alphas.ranks
            found += self._test(channels.rank, segments, references, ranked, self._ages)
            table *= 1 - part
        if self._metric.quantile is None:
            table[0, 0] += alphas.totals * self._fading  # Users' totals do not know hosts' ages.
            found += self._test(channels.value, segments, references, table, self._ages)
        if self._anonymous:
            found += self._test(self._anonymous, _ALL, _ALL, each_slice[None], self._ages)
        return found

    def cold_hits(self) -> list[Hit]:
        """Among the events of the other hosts."""
        ages = (COLD, YOUNG if self._fading else WARMING)
        main = self.channels.rank if self._metric.quantile else self.channels.value
        channels = list(filter(None, [main, self._anonymous])) if self._alphas.warm_up else []
        alphas = self._alphas.warm_up / max(len(channels), 1) * self._by_window[None]
        return [hit for each in channels for hit in self._test(each, _ALL, _ALL, alphas, ages)]

    def _test(
        self, channel: Channel, segments: Rows, references: Rows, alphas: Floats, ages: Ages
    ) -> Iterator[Hit]:
        """`alphas` are by segment and window. `references` are the control's segments."""
        windows, ranks = self._windows, channel == self.channels.rank
        totals = windows.totals_for(segments, ages)
        found = means(totals, channel)
        levels, harms = found[:, CONTROL].take(references, 0), found[:, CANARY].take(segments, 0)
        harms = harms - levels if ranks or self._metric.harm > 0 else levels - harms
        margin = self._margin
        margins = 0.0 if ranks else np.maximum(margin.at(0), (margin.relative or 0) * abs(levels))
        at, window = ((alphas > 0) & (harms > margins)).nonzero()
        if not len(at):
            return
        family = Family.RATE if ranks or self._metric.kind == "rate" else Family.SIGNED
        totals = totals[..., channel]
        own, usual = totals[segments[at], CANARY, window], totals[references[at], CONTROL, window]
        rough = rough_z(own, usual, Channel(0, 1), family)
        # Ranks vary less than a rate.
        promise = rough / (np.where(window > 0, 2, 1) * (0.6 if ranks else 1))
        picked = (-promise).argsort()[:_MAX_TESTS]
        if not len(picked := picked[promise[picked] > _WORTH_A_TEST]):
            return
        at, window = at[picked], window[picked]
        least = self._least_z(alphas[at, window], segments[at] == ALL)
        if family is Family.RATE and not (ranks or self._metric.per_user):
            worth = rough[picked] > least - 1e-3  # No true z is above the rough one.
            at, window, least = at[worth], window[worth], least[worth]
        if not len(at):
            return
        control = windows.rows(references[at], CONTROL, window, ages)
        canary = windows.rows(segments[at], CANARY, window, ages)
        test = self._estimates.test(control, canary, channel, least)
        for number in np.flatnonzero(test.widespread & (test.z > least)).tolist():
            cell = int(at[number]), int(window[number])
            segment, start, z = int(segments[cell[0]]), cell[1], float(test.z[number])
            scale = 0.0 if ranks else margin.at(float(levels[cell]))
            bar = _Bar(start, scale, float(test.deviation[number]), float(test.error[number]))
            needed = bar.level(float(alphas[cell]))
            suspected = bar.level(min(_SUSPICIOUS * needed.alpha, 0.25)).z
            if segment == ALL and ages == self._ages and z < needed.z:
                needed = self._confirmed(channel, bar, z, needed)
            if z > min(suspected, needed.z):
                error = self._host_error(
                    channel, float(levels[cell]), segment != references[cell[0]]
                )
                error *= host_z(needed.alpha) / needed.z
                z = 1 / math.hypot(1 / z, error / float(harms[cell]))
                rows = control.only([number]), canary.only([number])
                yield Hit(segment, start, channel, rows, z, needed, z > suspected)

    def _least_z(self, alphas: Floats, overall: Mask) -> Floats:
        """No bar for a hit is lower, so that most need not be worked out."""
        suspected = np.minimum(_SUSPICIOUS * alphas, 0.25)
        confirmed = overall * self._context.contract.alpha * _CONFIRMED_ALPHA
        least = np.maximum(least_z(np.maximum(suspected, confirmed)), _WORTH_A_TEST)
        return np.where(overall, np.minimum(least, _CONFIRMED_Z), least)

    def _confirmed(self, channel: Channel, bar: "_Bar", z: float, needed: Level) -> Level:
        """A lower bar, if a broader comparison has cleared the full one.

        The broader one adds the events of hosts that were warming up. For a recent window it adds
        the control's longer past, and for a quantile it compares the typical value. So it proves
        sooner that something differs, but not that it is harm. The narrow test is left with that
        question alone, and has few chances to get it wrong.
        """
        if bar.window:
            lower, windows = (
                needed._replace(z=self._context.shared_z(_CONFIRMED_Z)),
                (max(bar.window - _LONGER, 0), bar.window),
            )
        else:
            lower, windows = bar.level(self._context.contract.alpha * _CONFIRMED_ALPHA), (0, 0)
            channel = self.channels.value if self._metric.quantile else channel
        if z < lower.z or not (bar.window or self._alphas.warm_up or self._metric.quantile):
            return needed
        ages = self._ages if self._fading else ANY_AGE
        rows = [self._windows.rows(_ALL, arm, np.array([windows[arm]]), ages) for arm in ARMS]
        broad = self._estimates.test(rows[CONTROL], rows[CANARY], channel)
        full = needed if bar.window else bar.level(max(needed.alpha, self._alphas.totals))
        return lower if broad.widespread[0] and broad.z[0] > full.z else needed

    def _host_error(self, channel: Channel, level: float, one_pod: bool) -> float:
        """The standard error that the differences between the control's hosts give a difference."""
        relative = channel == self.channels.rank or self._estimates.family is not Family.SIGNED
        control = self._windows.host_spread(channel, CONTROL, relative=relative)
        if not control.variance:
            return 0.0
        canary = self._windows.host_spread(channel, CANARY, relative=relative).concentration
        variance = control.variance * (control.concentration + (1.0 if one_pod else canary or 1.0))
        return math.sqrt(variance) * (abs(level) if relative else 1.0)

    @cached_property
    def _onsets(self) -> Floats:
        """The part of an alpha for recent harm that each window gets."""
        if self._context.time is None or self._metric.per_user:
            return np.zeros(len(self._windows))
        return self._context.onsets

    @cached_property
    def _by_window(self) -> Floats:
        """The same for harm that is as likely to have been there from the start."""
        weights = self._onsets / 2
        weights[0] += 0.5
        return weights


class _Bar(Struct, frozen=True):
    """What sets the critical value of one comparison. `margin` is 0 where it has other units."""

    window: int
    margin: float
    deviation: float
    error: float

    def level(self, alpha: float) -> Level:
        if self.window or not self.error:
            return Level(alpha, window_z(alpha))
        if not self.margin:
            return Level(alpha, STANDARD.critical(self.deviation / self.error, alpha))
        mixture = harm_mixture(self.deviation / self.margin)
        return Level(alpha, mixture.critical(self.margin / self.error, alpha))
