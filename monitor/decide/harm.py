"""Whether a guardrail is breached: harm is proven, and its estimate is past the margin.

Two tests look for it. One takes the whole rollout, with each user's totals. The other is the scan.
"""

import math

from msgspec.structs import replace

from monitor.arrays import ARMS, CANARY, CONTROL
from monitor.contract import Margin
from monitor.decide import evidence, proof, warmup
from monitor.decide.estimates import Estimates
from monitor.decide.evidence import Proof
from monitor.decide.report import Reason
from monitor.decide.scan import Alphas, Hit, Scan
from monitor.snapshot.timeline import ABSENT, ALL
from monitor.snapshot.windows import POD_MARGINS, WARM
from monitor.stats.comparison import Comparison, Level
from monitor.stats.families import Family
from monitor.stats.means import compare_means

_CLEARER = 5.0  # The gain in z² for which the story names a time or a place.
_GROSS_Z = 3.0  # Of the bound that must be past what a cold start explains.


class HarmTests:
    """Of one guardrail. While harm is `fading`, only the scan can leave out young hosts."""

    def __init__(self, estimates: Estimates, margin: Margin, alpha: float, *, fading: bool) -> None:
        self._estimates, self._margin, self._fading = estimates, margin, fading
        self._metric, self._context = estimates.metric, estimates.context
        self._windows, self.alphas = self._context.windows, Alphas.of(estimates, alpha)
        self._scan = None
        if estimates.channels and len(self._windows) and self._metric.method != "exact":
            self._scan = Scan(estimates, estimates.channels, margin, self.alphas, fading)

    def breach(self) -> Reason | None:
        found = self._by_totals()
        if self._scan and not found:
            found = self._best([hit for hit in self._scan.hits if hit.proven]) or self._gross()
        found = found or self._among_busiest()
        return evidence.breach(self._estimates, self._margin, found) if found else None

    def suspicion(self) -> Reason | None:
        """Harm that is not proven, but too likely to promote over."""
        found = (
            self._best([hit for hit in self._scan.hits if hit.suspicious]) if self._scan else None
        )
        return evidence.suspicion(self._estimates, found) if found else None

    def _by_totals(self) -> Proof | None:
        metric, view, alpha = self._metric, self._estimates.for_harm, self.alphas.totals
        if (self._fading and self._scan) or not proof.past_margin(metric, view, self._margin):
            return None
        stage, start = self._context.judged, self._context.start
        if metric.quantile and stage:  # Its histograms are by stage, and each starts afresh.
            alpha, start = alpha / self._context.stages, stage.clock.start
        level = proof.harm_level(view, self._margin, alpha)
        if not proof.proven_worse(metric, view, level):
            return None
        if not self._scan or metric.per_user:
            return Proof(view, level, start)
        # Totals know nothing of time. The timeline shows bursts, and when and where the harm is.
        channel = (metric.quantile and self._scan.channels.rank) or self._scan.channels.value
        rows = [self._windows.whole(arm, WARM) for arm in ARMS]
        test = self._estimates.test(rows[CONTROL], rows[CANARY], channel)
        level = Level(alpha, level.z * math.sqrt(test.burstiness[0]))
        if not (test.lasting[0] and proof.proven_worse(metric, view, level)):
            return None
        least = max(level.z**2, float(test.z[0]) ** 2 + _CLEARER)
        clearer = [
            hit if hit.proven else replace(hit, needed=level)
            for hit in self._scan.hits
            if hit.channel == channel and hit.z**2 > least and (hit.proven or hit.segment == ALL)
        ]
        return self._best(clearer) or Proof(view, level, start)

    def _among_busiest(self) -> Proof | None:
        stage = self._context.judged
        if not (stage and self.alphas.busiest) or self._fading:
            return None
        view, alpha = self._estimates.busiest, self.alphas.busiest / self._context.stages
        if not proof.past_margin(self._metric, view, self._margin):
            return None
        level = proof.harm_level(view, self._margin, alpha)
        place = self._context.contract.events.user[0], evidence.BUSIEST
        proven = proof.proven_worse(self._metric, view, level)
        return Proof(view, level, stage.clock.start, place) if proven else None

    def _best(self, hits: list[Hit]) -> Proof | None:
        """The clearest of those whose estimate is past its margin."""
        for hit in sorted(hits, key=_clarity, reverse=True):
            pod = self._windows.timeline.segments[hit.segment].kind == "host"
            view, margin = self._compare(hit), self._margin.times(POD_MARGINS if pod else 1)
            if proof.past_margin(self._metric, view, margin):
                return self._proof(hit, view)
        return None

    def _gross(self) -> Proof | None:
        """Harm on hosts that are warming up, which that cannot explain."""
        assert self._scan
        harm, proven = self._metric.harm, [hit for hit in self._scan.cold_hits() if hit.proven]
        for hit in sorted(proven, key=_clarity, reverse=True):
            view = self._compare(hit)
            usual = control = view.control.estimate
            if (
                hit.channel != self._scan.channels.anonymous
            ):  # A short window's may be low by chance.
                usual = harm * max(harm * control, harm * self._estimates.declared.control.estimate)
            explained = warmup.explained(self._context.contract, self._metric, usual)
            explained += abs(usual - control)
            level = Level(hit.needed.alpha, self._context.shared_z(_GROSS_Z))
            least = harm * view.bound(-harm, level).absolute
            if least > explained and harm * view.estimate.absolute > warmup.GROSS * explained:
                return replace(self._proof(hit, view), cold=True)
        return None

    def _compare(self, hit: Hit) -> Comparison:
        assert self._scan
        if hit.channel != self._scan.channels.anonymous:
            return self._estimates.of_rows(*hit.rows)
        arms = self._windows.sample(hit.rows[CONTROL].beside(hit.rows[CANARY]), hit.channel)
        return compare_means(Family.RATE, *arms.moments())

    def _proof(self, hit: Hit, view: Comparison) -> Proof:
        assert self._scan
        segment = self._windows.timeline.segments[hit.segment]
        place = (segment.field, segment.value) if hit.segment != ALL else None
        if hit.channel == self._scan.channels.anonymous:
            place = self._context.contract.events.user[0], ABSENT
        least = abs(view.estimate.absolute) * max(1 - hit.needed.z / hit.z, 0.0)
        if hit.channel == self._scan.channels.rank:  # That is the shift that the ranks rule out.
            least = self._margin.at(view.control.estimate) / 2
        start = max(float(self._windows.starts[hit.window]), self._context.start)
        return Proof(view, hit.needed, start, place, least)


def _clarity(hit: Hit) -> float:
    return hit.z**2 - _CLEARER * ((hit.segment != ALL) + (hit.window > 0))
