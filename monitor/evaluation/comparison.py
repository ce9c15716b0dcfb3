"""From paired results to a verdict, its reasons and its record."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Floats, Mask, Rows
from monitor.contract import Contract
from monitor.decide import words
from monitor.decide.record import Trial
from monitor.decide.report import Reason, Verdict
from monitor.errors import InputError
from monitor.evaluation import methods, outcomes, repeats, where
from monitor.evaluation.claims import Looks, Question
from monitor.evaluation.measures import Measured, policies, treated
from monitor.evaluation.metrics import Findings, add_p_values, judge_metrics
from monitor.evaluation.pairing import Pairing
from monitor.evaluation.recording import record, variation
from monitor.evaluation.report import Comparison, Spread
from monitor.evaluation.sides import SIDES, STATUS
from monitor.evaluation.stats import correction
from monitor.evaluation.stats.jackknife import degrees_of_freedom
from monitor.events.numbers import read_numbers
from monitor.sources.files.rows import listed

_STOP_CODES = ("breach", "limit", "futility", "budget")
_FEW_UNITS = 30
_NO_PEEKING = (
    " Adding items and comparing again would raise the error rate. To go on until the answer is"
    " known, use `monitor sequential` on new items."
)


@dataclass(frozen=True)
class Evidence:
    contract: Contract
    score: str
    pairing: Pairing
    measures: dict[str, Measured]
    among: int = 1  # The candidates that share the contract's alpha. `contract` has this one's.

    def treated(self, *wanted: str) -> Mask:
        """On each side, the pairs whose state has one of these meanings."""
        meanings = policies(self.contract.paired, self.contract.metrics[self.score])
        return treated(self.pairing, meanings, *wanted)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reasons: tuple[Reason, ...]
    findings: Findings
    settled: bool  # Whether there is a verdict, or only failed results stand in its way.


def decide(evidence: Evidence, looks: Looks) -> Decision:
    contract, blocking = evidence.contract, evidence.treated("block")
    findings = judge_metrics(contract, evidence.measures, looks)
    blocked = [_blocked(evidence, blocking)] if blocking.any() else []
    settled = _verdict(findings, [], contract.alpha)[0] != "continue"
    for spent, budget, what in _budgets(evidence, findings):
        over = spent > budget * (1 + 1e-9)
        if over or (spent >= budget * (1 - 1e-9) and not settled and not blocked):
            message = f"The budget is {'exceeded' if over else 'spent'}: {what}."
            findings.certain.append(Reason(code="budget", message=message))
    verdict, reasons = _verdict(findings, blocked, contract.alpha)
    if (
        verdict == "continue"
        and reasons[0].code == "undecided"
        and contract.paired.method != "sequence"
    ):
        reasons = (replace(reasons[0], message=reasons[0].message + _NO_PEEKING), *reasons[1:])
    return Decision(verdict, reasons, findings, settled or verdict != "continue")


def comparison(
    evidence: Evidence, looks: Looks, history: tuple[Trial, ...] | None, provenance: dict[str, Any]
) -> Comparison:
    """`history` is None without a ledger. `provenance` goes into the record as it is."""
    contract, score, pairing = evidence.contract, evidence.score, evidence.pairing
    paired, measures, decision = contract.paired, evidence.measures, decide(evidence, looks)
    add_p_values(findings := decision.findings, contract.alpha)
    if score not in findings.questions:
        example = _example(evidence, pairing.states != outcomes.VALID)
        raise InputError(f"no pair has a {score!r} on both sides.{example}")
    question, result = findings.questions[score], findings.results[score]
    pairs = question.pairs
    regressed = {
        name: where.regressions(pairing, name, metric, measures[name], paired.show)
        for name, metric in contract.metrics.items()
        if name == score or metric.max_events is not None
    }
    ordered = sorted(
        regressed.items(), key=lambda each: contract.metrics[each[0]].max_events is None
    )
    strata = {
        name: where.strata(pairing, measures[name], each, contract)
        for name, each in findings.questions.items()
        if name == score or each.metric.decides
    }
    warnings = [
        w for name in strata for w in where.warnings(findings.questions[name], strata[name])
    ]
    warnings += _baseline_failures(evidence)
    found: dict[str, Any] = {
        "verdict": decision.verdict,
        "reasons": (*decision.reasons, *(warnings if decision.verdict == "promote" else ())),
        "notes": (*findings.notes, *_notes(evidence, question, history)),
        "systems": dict(zip(SIDES, map(str, pairing.sides.labels), strict=True)),
        "invalid": {side: _counted(pairing.states[at]) for at, side in enumerate(SIDES)},
        "metrics": findings.results,
        "strata": strata.pop(score),
        "other_strata": tuple(part for parts in strata.values() for part in parts),
    }
    own = np.where(evidence.treated("valid", "fail"), measures[score].values, np.nan)
    return Comparison(
        **found,
        name=contract.name,
        metric=score,
        baseline=result.baseline.estimate,
        candidate=result.candidate.estimate,
        difference=result.difference,
        method=result.method,
        confidence=1 - contract.alpha,
        variation=variation(question, paired),
        seed=paired.seed,
        iterations=question.iterations,
        planned=pairing.item.size,
        valid=int((pairing.states == outcomes.VALID).all(axis=0).sum()),
        pairs=result.pairs,
        items=pairs.items,
        clusters=pairs.units if paired.cluster else None,
        effective_items=pairs.effective_items,
        reruns=pairing.reruns,
        unplanned=pairing.unplanned,
        totals={side: repeats.total(own[at], pairing.item) for at, side in enumerate(SIDES)},
        runs=_spreads(own, pairing, *pairing.runs),
        raters=_spreads(own, pairing, *pairing.raters),
        mcnemar=None if looks.streaming else methods.mcnemar(pairs),
        disagreement=None if pairing.spare.any() else where.disagreement(pairs),
        sensitivity=()
        if looks.streaming  # Other methods do not allow for the looks.
        else tuple(
            methods.sensitivity(pairs, question.method, question.effects, paired, contract.alpha)
        ),
        regressed={name: count for name, (count, _) in ordered},
        regressions=tuple(each for _, (_, worst) in ordered for each in worst),
        record=record(contract, question, pairing, history, provenance, **found),
    )


def _spreads(own: Floats, pairing: Pairing, codes: Rows, labels: list[str]) -> dict[str, Spread]:
    return {
        side: repeats.spread(own[at], pairing.item, pairing.names, codes, labels)
        for at, side in enumerate(SIDES)
        if len(labels) > 1
    }


def _budgets(evidence: Evidence, findings: Findings) -> Iterator[tuple[float, float, str]]:
    """What is spent of each budget, the budget, and both in words. An unknown cost holds."""
    rollout, pairing = evidence.contract.rollout, evidence.pairing
    if rollout.max_users:
        items = np.unique(pairing.item).size
        yield items, rollout.max_users, f"{items:,} items, and max_users is {rollout.max_users:,}"
    if rollout.max_cost:
        costs = read_numbers(pairing.sides.tables[1].columns[rollout.cost])
        known = np.isfinite(costs) & (costs >= 0)
        unknown = (pairing.gather(1, known.astype(np.float64)) == 0) & (
            pairing.states[1] == outcomes.VALID
        )
        if unknown.any():
            example = pairing.cite(1, int(np.argmax(unknown)), rollout.cost)
            message = f"max_cost cannot be checked, since a cost is not a number: {example}."
            findings.reasons.append(Reason(code="unreadable_values", message=message))
        spent = math.fsum(costs[known])
        sizes = (words.number(size) for size in (spent, rollout.max_cost))
        yield spent, rollout.max_cost, "the candidate cost {}, and max_cost is {}".format(*sizes)


def _verdict(
    findings: Findings, blocked: list[Reason], alpha: float
) -> tuple[Verdict, tuple[Reason, ...]]:
    """While pairs are missing, only what they could not change may stop."""
    stops = [reason for reason in findings.reasons if reason.code in _STOP_CODES]
    holds = [reason for reason in findings.reasons if reason.code not in _STOP_CODES]
    if findings.certain or (stops and not blocked):
        return "stop", (*findings.certain, *stops, *blocked, *holds)
    if blocked or holds:
        early = (
            Reason(code="undecided", metric=r.metric, message=f"So far, {r.message}") for r in stops
        )
        return "continue", (*blocked, *early, *holds)
    if not any(question.metric.decides for question in findings.questions.values()):
        message = "No guardrail or primary claim has a value, so nothing is shown."
        return "continue", (Reason(code="no_data", message=message),)
    proven = [
        Reason(code="proven", metric=name, message=f"{name} is {q.wanted()}: {q.figures(alpha)}.")
        for name, q in findings.questions.items()
        if q.metric.role == "primary"
    ]
    if any(result.role == "guardrail" for result in findings.results.values()):
        proven.append(Reason(code="safe", message="Every guardrail passes."))
    return "promote", tuple(proven)


def _counted(states: Rows) -> dict[str, int]:
    counts = np.bincount(states, minlength=len(outcomes.STATES)).tolist()
    return {
        state: n for state, n in zip(outcomes.STATES, counts, strict=True) if n and state != "valid"
    }


def _blocked(evidence: Evidence, blocking: Mask) -> Reason:
    """Where most failures are the baseline's, failing them would favour the candidate."""
    planned, states = evidence.pairing.item.size, list(_counted(evidence.pairing.states[blocking]))
    policy = "fail" if blocking[1].sum() >= blocking[0].sum() else "set_apart"
    return Reason(
        code="missing_pairs",
        message=(
            f"{int(blocking.any(axis=0).sum()):,} of {planned:,} planned pairs lack a result."
            f"{_example(evidence, blocking)} Run them again, or say under [paired.invalid] whether"
            f' {" and ".join(states)} should "fail" or be "set_apart", as in --invalid'
            f" {states[0]}={policy}."
        ),
    )


def _baseline_failures(evidence: Evidence) -> Iterator[Reason]:
    """Failures that count against the baseline alone may be all of a candidate's gain."""
    baseline, candidate = evidence.treated("fail").sum(axis=1)
    if baseline > candidate:
        message = (
            f"{baseline:,} of the baseline's results count as failed, against {candidate:,} of the"
            " candidate's, and that favours the candidate. If the evaluation was at fault, run"
            " them again or set them apart."
        )
        yield Reason(code="baseline_failures", message=message)


def _example(evidence: Evidence, invalid: Mask) -> str:
    if not invalid.any():
        return ""
    contract, pairing = evidence.contract, evidence.pairing
    (pair, side), metric = np.argwhere(invalid.T)[0], contract.metrics[evidence.score]
    state, row, table = (
        pairing.states[side, pair],
        pairing.rows[side, pair],
        pairing.sides.tables[side],
    )
    column = {
        outcomes.OTHER: contract.paired.status or STATUS,
        outcomes.UNREADABLE_SCORE: metric.field,
    }.get(state)
    if state == outcomes.ERROR:
        column = outcomes.error_column(table, row, contract)
    text = f" The first is {pairing.cite(side, pair, column, outcomes.STATES[state])}."
    if state == outcomes.UNREADABLE_SCORE and not metric.bounds:
        (written,) = read_numbers(table.columns[metric.field][row : row + 1])
        if np.isfinite(written):
            text += f" If {written:g} is a score and not a failure's code, say --valid={written:g}."
    return text


def _notes(
    evidence: Evidence, question: Question, history: tuple[Trial, ...] | None
) -> Iterator[Reason]:
    pairing, paired = evidence.pairing, evidence.contract.paired
    harnesses = [table.harness for table in pairing.sides.tables if table.harness]
    if harnesses and question.metric.field == "score":
        message = f"The score is {harnesses[0].name}'s {harnesses[0].score!r}."
        if harnesses[0].others:
            message += f" --score can also name {listed(harnesses[0].others)}."
        yield Reason(code="harness", message=message)
    for message in dict.fromkeys(note for harness in harnesses for note in harness.notes):
        yield Reason(code="harness", message=message)
    if pairing.spare.any():
        runs = (np.unique(pairing.runs[0][rows >= 0]).size for rows in pairing.rows)
        message = "Runs of each item: {} of the baseline and {} of the candidate.".format(*runs)
        yield Reason(code="unequal_repeats", message=message)
    if paired.combine != "mean":
        yield Reason(code="combine", message=f"{question.name} is each item's {paired.combine}.")
    if question.pairs.labels is not None:
        message = (
            f"{question.name} estimates what people would find, from their labels of"
            f" {correction.labelled_items(question.pairs):,} items, which must be a random sample."
            " The tables of pairs, strata and items show the judge's own scores."
        )
        yield Reason(code="corrected", message=message)
    if evidence.among > 1:
        message = f"This is one of {evidence.among} candidates, which share alpha equally."
        yield Reason(code="several", message=message)
    if apart := int(evidence.treated("set_apart").any(axis=0).sum()):
        message = f"Pairs set apart: {apart:,}. The result says nothing about them."
        yield Reason(code="set_apart", message=message)
    if pairing.sides.lookalikes and (pairing.states == outcomes.ABSENT).any():
        message = f"Rows of {listed(pairing.sides.lookalikes)} were ignored, as other systems'."
        yield Reason(code="other_systems", message=message)
    if pairing.unplanned:
        message = f"Pairs left out, since the manifest lacks them: {pairing.unplanned:,}."
        yield Reason(code="unplanned", message=message)
    if history:
        message = (
            f"This is trial {len(history) + 1} on these items, and the interval does not allow for"
            " picking the best: confirm the winner on new ones."
        )
        yield Reason(code="selection", message=message)
    sizes, interval = question.pairs.sums[2], question.effects.difference(0.5)
    if question.method in ("percentile", "nested") and (
        degrees_of_freedom(sizes) < _FEW_UNITS or interval.lower == interval.upper
    ):
        message = (
            "With few or unequal units, or few disagreements, a percentile interval is too narrow."
            ' The method "robust" is not.'
        )
        yield Reason(code="narrow", message=message)
