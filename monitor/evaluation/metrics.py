"""Every metric's result, with the families of claims adjusted, and what stands against a pass."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from monitor.contract import Contract, Metric
from monitor.decide import words
from monitor.decide.report import Reason, Status
from monitor.evaluation import claims, methods
from monitor.evaluation.claims import Looks, Question
from monitor.evaluation.measures import Measured
from monitor.evaluation.report import MetricResult
from monitor.evaluation.stats.multiplicity import benjamini_hochberg, holm
from monitor.stats.interval import Interval


@dataclass
class Findings:
    results: dict[str, MetricResult] = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)
    reasons: list[Reason] = field(default_factory=list)  # Against promotion.
    certain: list[Reason] = field(default_factory=list)  # Stops that no missing pair could undo.
    notes: list[Reason] = field(default_factory=list)


def judge_metrics(contract: Contract, measures: dict[str, Measured], looks: Looks) -> Findings:
    findings = Findings()
    for name, found in measures.items():
        metric = contract.metrics[name]
        result = _without_figures(metric, found, contract)
        if found.pairs and not np.isnan(found.pairs.levels).any():
            question = findings.questions[name] = Question.of(name, found.pairs, contract, looks)
            result = _with_figures(result, question, contract)
            findings.reasons += question.reasons
            findings.notes += question.notes
        if lacking := _lacking(name, metric, result, found):
            blocks = metric.decides and not (
                metric.optional and not found.pairs and not found.unreadable
            )
            (findings.reasons if blocks else findings.notes).append(lacking)
            if blocks and result.status in ("safe", "unproven", "proven"):
                result = replace(result, status="undecided")
        if metric.max_events is not None:
            result = _count_events(name, metric, found, result, contract, findings)
            if not looks.final:
                message = f"{name} has a max_events, which can pass only when every item is in."
                findings.reasons.append(Reason(code="undecided", metric=name, message=message))
        findings.results[name] = result
    return findings


def screened(harm: float, adjusted_p: float, alpha: float) -> Status:
    return "undecided" if adjusted_p > alpha else "worse" if harm > 0 else "better"


def _without_figures(metric: Metric, found: Measured, contract: Contract) -> MetricResult:
    weight = contract.paired.weight
    weighing = f"items weighted by {weight}" if weight else "every item weighing the same"
    return MetricResult(
        kind=metric.kind,
        role=metric.role,
        better=metric.better,
        claim=metric.claim,
        status="no_data",
        estimand=f"{words.quantity(metric)}, {weighing}",
        method=contract.paired.method,
        pairs=found.used.size,
        missing=found.missing,
        margin=metric.margin,
        limit=metric.limit,
        max_events=metric.max_events,
    )


def _with_figures(result: MetricResult, question: Question, contract: Contract) -> MetricResult:
    alpha = contract.alpha
    if question.metric.role == "guardrail":
        status = claims.judge_guardrail(question, contract)
    else:
        status = claims.judge_claim(question, alpha) if question.claim else "undecided"
    baseline, candidate = (question.level(side, alpha) for side in (0, 1))
    if question.method == "fixed":
        baseline, candidate = Interval(baseline.estimate), Interval(candidate.estimate)
    return replace(
        result,
        status=status,
        claim=question.claim,
        method=methods.name_of(question.pairs, question.method),
        baseline=baseline,
        candidate=candidate,
        difference=question.effects.difference(alpha),
        relative=question.effects.relative(alpha),
        relative_margin=question.relative,
        boundary=question.boundary,
    )


def _lacking(name: str, metric: Metric, result: MetricResult, found: Measured) -> Reason | None:
    tolerated = metric.missing_tolerance * (result.missing + result.pairs)
    if found.unreadable and (result.missing > tolerated or not result.pairs):
        message = (
            f"{name} cannot be read in {found.unreadable:,} of the pairs. The first is"
            f" {found.example}. Write plain numbers, in the metric's range."
        )
        return Reason(code="unreadable_values", metric=name, message=message)
    if result.status == "no_data":
        message = f"{name} has no value in any pair. To accept that, set metrics.{name}.optional."
        return Reason(code="no_data", metric=name, message=message)
    if result.missing > tolerated:
        message = (
            f"{name} has no value in {result.missing:,} of {result.missing + result.pairs:,} pairs."
            f" To accept that, set `missing` or `missing_tolerance` in metrics.{name}."
        )
        return Reason(code="missing_values", metric=name, message=message)
    return None


def _count_events(
    name: str,
    metric: Metric,
    found: Measured,
    result: MetricResult,
    contract: Contract,
    findings: Findings,
) -> MetricResult:
    regressions = contract.paired.max_events_of == "regressions"
    count = claims.failing_events(metric, found, regressions=regressions)
    if shared := claims.failing_events(metric, found, regressions=False) - count:
        message = (
            f"{name} also fails under both systems in {shared:,} of the pairs. To count those,"
            ' set paired.max_events_of = "failures".'
        )
        findings.notes.append(Reason(code="shared_failures", metric=name, message=message))
    if count <= (metric.max_events or 0):
        return replace(result, failing_events=count)
    verb = "regressed" if regressions else "failed"
    message = f"{name} {verb} in {count:,} of the pairs, and max_events is {metric.max_events}."
    findings.certain.append(Reason(code="limit", metric=name, message=message))
    return replace(result, failing_events=count, status="breached")


def add_p_values(findings: Findings, alpha: float) -> None:
    """They decide no verdict, and take long to find, so only a report has them.

    A metric without a p-value stays in its family: the family was declared beforehand.
    """
    results = findings.results
    for name, question in findings.questions.items():
        results[name] = replace(results[name], p=question.p())
    for role, adjust in (("secondary", holm), ("exploratory", benjamini_hochberg)):
        family = {name: result for name, result in results.items() if result.role == role}
        p_values = [1.0 if result.p is None else result.p for result in family.values()]
        for (name, result), p in zip(family.items(), adjust(p_values), strict=True):
            if result.p is None:
                continue
            if role == "exploratory":
                harm = result.difference.estimate * (1 if result.better == "lower" else -1)
                status = screened(harm, p, alpha)
            else:
                status = "undecided" if result.status == "proven" and p > alpha else result.status
            results[name] = replace(result, status=status, adjusted_p=p)
