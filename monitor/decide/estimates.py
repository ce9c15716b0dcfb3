"""One metric's part of a snapshot, read as comparisons of the two arms."""

from functools import cache, cached_property
from itertools import accumulate

import numpy as np

from monitor.arrays import ARMS, CANARY, CONTROL, Floats
from monitor.decide import counters
from monitor.decide.context import Context
from monitor.snapshot.outages import PERIOD
from monitor.snapshot.stages import StageCounts
from monitor.snapshot.timeline import Channel
from monitor.snapshot.weightings import (
    ACTIVITY_LEVELS,
    CORRELATIONS,
    DECLARED,
    FOR_HARM,
    PER_REQUEST,
    WHOLE,
    Weightings,
)
from monitor.snapshot.windows import Selection
from monitor.stats import groups
from monitor.stats.bounded import compare_bounded
from monitor.stats.comparison import Comparison, Unknown
from monitor.stats.families import Family
from monitor.stats.groups import Sample
from monitor.stats.hosts import widen
from monitor.stats.means import compare_means, compare_ratios
from monitor.stats.quantile import compare_quantiles
from monitor.stats.summary import ONE, Moments, Summary, X, adjusted_moments

NOTHING = Comparison(Unknown(), Unknown())

_BUSIEST = 0.05  # The share of users that the busiest are at least.
_MAX_SESSION = 20.0  # Events.


class Estimates:
    """Each comparison is computed when it is first asked for."""

    def __init__(self, context: Context, key: str) -> None:
        self.context, self.key, self.stage = context, key, context.judged
        self.metric, self.stats = context.contract.metrics[key], context.snapshot.metrics[key]
        self.plan = Weightings.of(context.contract, self.metric)
        self.channels = context.windows.channels.get(key)
        self._known: dict[tuple[float, int, bool], Comparison] = {}
        self._read: dict[tuple[float, int], list[Summary]] = {}

    @cached_property
    def family(self) -> Family:
        """That of the per-user totals. For a quantile they hold ranks, which are like a rate."""
        counts = self.stats.counts
        if self.metric.kind in ("rate", "quantile"):
            return Family.RATE
        if counts.negatives:
            return Family.SIGNED
        sparse = self.metric.window is not None or 2 * counts.zeros >= counts.values
        return Family.SPARSE if sparse else Family.POSITIVE

    @property
    def declared(self) -> Comparison:
        """The whole rollout, as the contract defines the metric."""
        return self._view(None, DECLARED)

    @property
    def for_harm(self) -> Comparison:
        """The whole rollout's eligible events, where they are summarised; else the stage's."""
        if self.metric.method == "exact":
            return self.declared
        return self._view(None, FOR_HARM) if self.plan.for_harm else self.for_safety

    @property
    def for_safety(self) -> Comparison:
        """The judged stage's eligible events, as the contract defines the metric."""
        return self._view(self.stage, DECLARED) if self.stage else NOTHING

    def own(self, stage: StageCounts | None = None) -> Comparison:
        """Per request and not adjusted for history, for bounds on an arm's own value.

        Adjusting makes the canary's users like the control's, which is right only for a difference.
        """
        return self._view(stage, PER_REQUEST, adjusted=False)

    def raw(self, view: int) -> tuple[float, float]:
        """Each arm's value over the whole rollout, not adjusted for history."""
        if self.metric.quantile or (self.metric.method == "exact" and view == DECLARED):
            comparison = self._view(None, view)
            return comparison.control.estimate, comparison.canary.estimate
        control, canary = (summary.mean for summary in self._summaries(WHOLE, view))
        return control, canary

    def users_with_values(self, arm: int, stage: StageCounts | None = None) -> float:
        return self._summaries(stage.share if stage else WHOLE, DECLARED)[arm].rows

    @property
    def events_per_user(self) -> float:
        if self.metric.window is not None:
            return 1.0  # A closed window is one observation.
        return self.stats.counts.values / max(sum(map(self.users_with_values, ARMS)), 1)

    @property
    def hides_busiest(self) -> bool:
        """A mean or a ratio weighs its users nearly alike, however many events they have."""
        return self.plan.by_activity and self.metric.kind in ("mean", "ratio")

    @cached_property
    def busiest(self) -> Comparison:
        """The users with the most events in the judged stage. For a quantile, their ranks."""
        if self.stage is None or not self.plan.by_activity:
            return NOTHING
        arms = [sums.by_activity(self.stage.share) for sums in self.stats.arms]
        users = (arms[CONTROL][:, ONE, ONE] + arms[CANARY][:, ONE, ONE]).tolist()
        at_least = list(accumulate(reversed(users)))
        least = _BUSIEST * at_least[-1] - 1e-6
        if (cut := sum([count >= least for count in at_least]) - 1) < 2:
            return NOTHING
        summaries = []
        for levels, sums in zip(arms, self.stats.arms, strict=True):
            weights = _busier(levels.shape[1])  # An arm without users lacks history's terms.
            products = np.add.reduce(levels[cut:] * weights[: len(levels) - cut])
            summaries.append(
                Summary.of(products if products[ONE, ONE] > 0.5 else 0 * products, sums.shift)
            )
        return compare_means(self.family, *adjusted_moments(self.family, *summaries))

    def missing(self) -> Comparison:
        """The share of events without a value."""
        arms = (sums.missing(WHOLE).moments() for sums in self.stats.arms)
        return compare_means(Family.RATE, *arms)

    @property
    def in_outage(self) -> bool:
        outages = self.context.snapshot.parameters.exclusions.outages.get(self.key)
        return bool(outages and self.stage and self.stage.end // PERIOD in outages)

    def of_rows(self, control: Selection, canary: Selection) -> Comparison:
        """The metric in one selection of the timeline's rows for each arm."""
        assert self.channels
        windows, rows = self.context.windows, control.beside(canary)
        arms = windows.sample(rows, self.channels.value)
        if (quantile := self.metric.quantile) is None:
            sums = self.metric.per_user == "sum" and self.family is not Family.SIGNED
            return compare_means(
                Family.SPARSE if sums else self.family, *arms.moments(self.design_effect)
            )
        tails = [
            Moments(1 - quantile, quantile * (1 - quantile) / size, max(size, 1.0))
            if size > 0
            else Moments()
            for size in self.tail_sizes(arms).tolist()
        ]
        return compare_quantiles(quantile, windows.distributions(self.key, rows), tails)

    def tail_sizes(self, arms: Sample) -> Floats:
        """As many independent events as these are worth for a quantile, by how they clump."""
        clumping = groups.count_dispersion(arms.weights) - 1
        return arms.weight / (self.design_effect * (1 + CORRELATIONS["quantile"] * clumping))

    def test(
        self, control: Selection, canary: Selection, channel: Channel, least: Floats | float = -1.0
    ) -> groups.Test:
        """Of selections of the timeline's rows. z is positive where the canary is worse."""
        assert self.channels
        windows, ranks = self.context.windows, channel == self.channels.rank
        bounded = ranks or (self.metric.kind == "rate" and not self.metric.per_user)
        found = groups.compare(
            Family.RATE if bounded else Family.SIGNED,
            windows.sample(control, channel),
            windows.sample(canary, channel),
            ranks=ranks,
            bursts=windows.bursts,
            design_effect=self.design_effect,
            least=least,
        )
        return found if ranks else found._replace(z=self.metric.harm * found.z)

    @cached_property
    def design_effect(self) -> float:
        """By how much the variance is understated, since events with no user look independent."""
        if self.context.contract.prometheus and self.channels:
            return counters.design_effect(self.context, self.metric, self.channels.value)
        counts = [s.census(arm) for s in self.context.snapshot.stages.values() for arm in ARMS]
        anonymous, known = sum(c.anonymous for c in counts), sum(c.settled_events for c in counts)
        if not (anonymous and known) or self.metric.per_user:
            return 1.0
        session = min(sum(census.settled_squares for census in counts) / known, _MAX_SESSION)
        weight = min(known, self.plan.cap * sum(census.users for census in counts))
        return 1 + anonymous / (anonymous + weight) * CORRELATIONS[self.metric.kind] * (session - 1)

    @cached_property
    def host_variances(self) -> tuple[float, float]:
        """What its hosts add to the variance of each arm: relative, unless values have signs."""
        if not self.channels or self.metric.method == "exact":
            return 0.0, 0.0
        windows, channel = self.context.windows, self.channels.value
        relative = self.metric.quantile is None and self.family is not Family.SIGNED  # Else logs.
        control, canary = (windows.host_spread(channel, arm, relative=relative) for arm in ARMS)
        own = max(control.variance, canary.variance) * canary.concentration
        return control.variance * control.concentration, own

    def _summaries(self, scope: float, view: int) -> list[Summary]:
        if (scope, view) not in self._read:
            self._read[scope, view] = [sums.summary(scope, view) for sums in self.stats.arms]
        return self._read[scope, view]

    def _view(self, stage: StageCounts | None, view: int, *, adjusted: bool = True) -> Comparison:
        scope = stage.share if stage else WHOLE
        adjustable = self.stats.history.level is not None or bool(self.metric.covariates)
        key = scope, view, adjusted and adjustable
        if key not in self._known:
            if self.metric.method == "exact":
                self._known[key] = self._exact(stage or self.stage)
            else:
                found = (
                    self._of_quantiles(scope, view)
                    if self.metric.quantile
                    else self._of_means(*key)
                )
                relative = self.family is not Family.SIGNED and not found.level < 0
                self._known[key] = widen(found, self.host_variances, relative)
        return self._known[key]

    def _exact(self, stage: StageCounts | None) -> Comparison:
        if not (stage and self.metric.bounds):
            return NOTHING
        control, canary = self.stats.firsts[stage.share]
        return compare_bounded(control, canary, self.metric.bounds)

    def _of_means(self, scope: float, view: int, adjusted: bool) -> Comparison:
        control, canary = self._summaries(scope, view)
        arms = (control.moments(), canary.moments())
        if adjusted:
            arms = adjusted_moments(self.family, control, canary)
        for_safety = scope != WHOLE or (view == DECLARED and self.plan.for_harm)
        if self.context.contract.prometheus and self.family is Family.RATE and for_safety:
            arms = (
                counters.in_clumps(arms[CONTROL], control.weight),
                counters.in_clumps(arms[CANARY], canary.weight),
            )
        arms = self._inflated(arms[CONTROL]), self._inflated(arms[CANARY])
        if scope != WHOLE and view == DECLARED and arms[CANARY].mean > arms[CONTROL].mean:
            arms = arms[CONTROL], self._without_burst(arms[CANARY])
        if self.metric.denominator:
            return compare_ratios(self.family, arms, (control.rows, canary.rows))
        return compare_means(self.family, *arms)

    def _without_burst(self, canary: Moments) -> Moments:
        """A guardrail's rate of failures in the stage, less the rollout's only burst of them."""
        metric, windows = self.metric, self.context.windows
        failures = metric.kind == "rate" and metric.better == "lower" and not metric.per_user
        if not (failures and metric.role == "guardrail" and self.channels and self.stage):
            return canary
        found = windows.without_only_burst(self.channels.value, self.stage.clock.start)
        if found is None:
            return canary
        # The timeline's buckets do not begin with the stage, so take the more wary correction.
        factor = min(max(found[1] / found[0], found[1] / canary.mean), 1.0)
        return canary._replace(mean=factor * canary.mean, variance=factor * canary.variance)

    def _of_quantiles(self, scope: float, view: int) -> Comparison:
        histogram, quantile = self.stats.histogram, self.metric.quantile
        assert histogram
        assert quantile
        distributions, tails = [], []
        for arm, summary in zip(ARMS, self._summaries(scope, view), strict=True):
            found = histogram.distribution(arm, scope, view) if summary.users else None
            distributions.append(found)
            tail = found and histogram.tail(arm, scope, view, found.cut(quantile), summary.users)
            tails.append(self._inflated(tail) if tail else Moments())
        # A limit is held against the values as they are logged; a margin, against the unrounded.
        return compare_quantiles(
            quantile, distributions, tails, smooth=scope != WHOLE and view == DECLARED
        )

    def _inflated(self, arm: Moments) -> Moments:
        factor = self.design_effect
        return arm if factor == 1 else arm._replace(variance=factor * arm.variance)


@cache
def _busier(terms: int) -> Floats:
    """The weights of the products of so many terms, by level from the lowest of the busiest users.

    Within reason, busier users count for more: harm may fall on the very busiest alone.
    """
    weights = np.ones((ACTIVITY_LEVELS, terms))
    weights[1:2, X:], weights[2:, X:] = 2.0, 4.0
    return weights[:, :, None] * weights[:, None]
