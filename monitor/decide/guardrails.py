"""A guardrail's finding: breached, safe, or why neither."""

from functools import partial

from monitor.decide import limits, proof, safety
from monitor.decide.estimates import Estimates
from monitor.decide.harm import HarmTests
from monitor.decide.loss import LOSS_SHARE
from monitor.decide.proof import Finding
from monitor.decide.report import Reason
from monitor.decide.split import SPLIT_SHARE
from monitor.stats.boundary import OPEN

_LIMIT_SHARE = 0.2  # Of a guardrail's alpha, when it has both a margin and a limit.


def stop_alphas(estimates: Estimates) -> tuple[float, float]:
    """For the margin and for the limit. Any guardrail can stop, so they share alpha."""
    contract, metric = estimates.context.contract, estimates.metric
    tested = sum(
        each.role == "guardrail" and (each.margin is not None or each.limit is not None)
        for each in contract.metrics.values()
    )
    alpha = contract.alpha * (1 - SPLIT_SHARE - LOSS_SHARE) / max(tested, 1)
    if metric.method == "exact":  # Each stage starts afresh.
        alpha /= estimates.context.stages
    if metric.margin is None or metric.limit is None:
        return alpha, alpha
    return alpha * (1 - _LIMIT_SHARE), alpha * _LIMIT_SHARE


class Guardrail:
    """Its `stops` are known at once. The proof of safety waits until the `finding` is asked for."""

    def __init__(self, estimates: Estimates, *, fading: bool) -> None:
        self._estimates, metric, failures = estimates, estimates.metric, estimates.stats.failures
        for_margin, self._for_limit = stop_alphas(estimates)
        found: list[Reason | None] = []
        if metric.max_events is not None and failures:
            found.append(limits.check_max_events(estimates.key, failures.count, metric.max_events))
        self._tests = None
        if metric.margin:
            self._tests = HarmTests(estimates, metric.margin, for_margin, fading=fading)
            found.append(self._tests.breach())
        if metric.limit is not None:
            found.append(limits.check_limit(estimates, metric.limit, self._for_limit))
        self.stops = [each for each in found if each and each.code != "shared_limit"]
        self._holds = [each for each in found if each and each.code == "shared_limit"]

    def finding(self) -> Finding:
        estimates, tests = self._estimates, self._tests
        metric, view = estimates.metric, estimates.declared
        alpha = estimates.context.contract.alpha  # All must pass to promote, so it is not split.
        if tests:
            least = proof.harm_level(view, metric.margin, tests.alphas.totals)
            most = proof.safety_level(view, metric.margin, alpha)
        else:
            least, most = (proof.level(OPEN, view, None, each) for each in (self._for_limit, alpha))
        finding = Finding("undecided", (least, most), [*self.stops], [*self._holds])
        if finding.stops:
            finding.status = "breached"
        elif not finding.holds:
            if metric.max_events is not None:
                finding.holds += filter(None, [limits.max_events_blocker(estimates)])
            finding.holds += filter(None, [tests.suspicion() if tests else None])
            _weigh_safety(finding, estimates)
        return finding


def _weigh_safety(finding: Finding, estimates: Estimates) -> None:
    metric, key = estimates.metric, estimates.key
    blockers = _blockers(estimates, at_stage=False)
    if not blockers:
        finding.status = "undecided" if finding.holds else "safe"
    elif metric.require == "no_breach":
        finding.status = "unproven"
        finding.holds += filter(None, [safety.warming_up(estimates)])
        message = f'{key} may pass without proof, by require = "no_breach". {blockers[0].message}'
        finding.notes.append(Reason(code="unproven", metric=key, message=message))
    else:
        finding.holds += blockers if estimates.context.last else _blockers(estimates, at_stage=True)


def _blockers(estimates: Estimates, *, at_stage: bool) -> list[Reason]:
    metric, alpha = estimates.metric, estimates.context.contract.alpha
    found: list[Reason | None] = []
    if metric.margin and at_stage:
        found.append(safety.stage_blocker(estimates, metric.margin))
    elif metric.margin:
        found.append(
            safety.blocker(estimates, metric.margin, partial(proof.safety_level, alpha=alpha))
        )
    if metric.limit is not None:
        found.append(limits.limit_blocker(estimates, metric.limit, None if at_stage else alpha))
    return list(filter(None, found))
