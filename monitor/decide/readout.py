"""What a log that has ended shows. It gives no verdict, and nothing in it waits for more."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from monitor.arrays import ARMS, CANARY
from monitor.contract import Contract, Margin, Metric, Run
from monitor.decide import proof, quality
from monitor.decide.context import Context
from monitor.decide.describe import intervals
from monitor.decide.estimates import Estimates
from monitor.decide.look import evaluate
from monitor.decide.notebook import Displayed, Line
from monitor.decide.report import Counts, Levels, MetricReport, Reason, Value
from monitor.decide.several import Standings, evaluate_several, said_of
from monitor.decide.split import check_split
from monitor.decide.verdict import Decisions
from monitor.snapshot.pairs import pair
from monitor.snapshot.snapshot import Snapshot
from monitor.snapshot.stages import StageCounts
from monitor.stats import fixed
from monitor.stats.comparison import Comparison
from monitor.stats.interval import Interval

Outcome = Literal["no_data", "better", "worse", "within_margin", "unclear"]

_SUSPECT_SPLIT = 0.001  # The usual threshold for the p-value of a split.
_HARM = ("breach", "limit")


class MetricReadout(Value, frozen=True, kw_only=True):
    """Effects are canary minus control, adjusted for history and covariates."""

    kind: str
    better: str
    status: Outcome
    estimand: str
    control: float
    canary: float
    raw: Levels  # Not adjusted.
    relative: Interval  # These two hold if the end of the log was not chosen by its results.
    absolute: Interval
    p_value: float
    anytime_relative: Interval  # These two hold even if it was.
    anytime_absolute: Interval
    margin: Margin | None
    more_users: int | None  # In all arms, to settle what is unclear.


class Readout(Displayed, frozen=True, kw_only=True):
    experiment: str
    contract: str  # Its hash.
    confidence: float  # Of a metric's intervals, for all canaries at once.
    users: Counts
    split_p_value: float
    metrics: dict[str, MetricReadout]
    problems: tuple[Reason, ...]  # Why the figures cannot be trusted.
    notes: tuple[Reason, ...]
    rejected: dict[str, int]
    canaries: dict[str, "Readout"] = {}  # noqa: RUF012 - msgspec copies an empty default

    def headline(self) -> str:
        doubt = ", not to be trusted" * bool(self.problems)
        return f"{self.experiment}: {self.users.control + self.users.canary:,} users{doubt}"

    def lines(self) -> Iterator[Line]:
        for label, part in self.canaries.items() or [(None, self)]:
            for name, metric in part.metrics.items():
                more = {"p_value": metric.p_value, "more_users": metric.more_users}
                yield Line(label, name, metric, more)

    def sentences(self) -> Iterable[str]:
        yield from (problem.message for problem in self.problems)
        yield from self.explanations()
        yield from (note.message for note in self.notes)

    def explanations(self) -> Iterator[str]:
        if not math.isnan(self.split_p_value):
            yield f"The split's p-value is {self.split_p_value:.2g}."
        yield (
            f"These {100 * self.confidence:.4g}% intervals hold only if the test's end was not"
            " chosen by looking at its results."
        )
        if (count := len(self.canaries)) > 1:
            yield (
                f"A metric's intervals hold for the {count} canaries together, so a p-value counts"
                f" below {(1 - self.confidence) / count:.2g}."
            )
        if any(line.more["more_users"] for line in self.lines()):
            yield (
                f'"More users" would settle an unclear metric {fixed.POWER:.0%} of the time, if its'
                " true effect is the estimate."
            )


def read_out(
    contract: Contract, digest: str, run: Run, snapshot: Snapshot, decisions: Decisions
) -> Readout:
    """`decisions` are those of any earlier looks."""
    report, _ = evaluate(contract, digest, run, snapshot, decisions)
    context = Context.of(contract, snapshot, None, promoted=False)
    all_estimates = [Estimates(context, key) for key in contract.metrics]
    split, estimated = _split_p_value(context)

    problems = list(report.reasons)
    if context.judged:
        problems = [reason for reason, _ in check_split(context)]
        problems += [reason for reason in report.alarms if reason.code not in _HARM]
        problems += quality.check_log(context)
        problems += [each for e in all_estimates for each in quality.check_metric(e)]
    if split < _SUSPECT_SPLIT and not (estimated or contract.health.share_tolerance):
        message = "The arms' sizes do not fit rollout.shares. Check those, and that both log alike."
        problems.append(Reason(code="sample_ratio", message=message))
    firsts: dict[tuple[str, str | None], Reason] = {}
    for problem in problems:
        firsts.setdefault((problem.code, problem.metric), problem)

    # Only a look that was taken can have ended the test early.
    skipped = {"no_times", *(() if decisions.stop or decisions.promote else ["runs_high"])}
    notes = [reason for reason in report.alarms if reason.code in _HARM]
    notes += [note for note in report.notes if note.code not in skipped]
    return Readout(
        experiment=contract.name,
        contract=digest,
        confidence=1 - contract.alpha,
        users=report.users,
        split_p_value=split,
        metrics={
            each.key: _of_metric(each, report.metrics[each.key], contract.alpha, context.users)
            for each in all_estimates
        },
        problems=tuple(firsts.values()),
        notes=tuple(notes),
        rejected=report.rejected,
    )


def read_out_several(
    contract: Contract, digest: str, run: Run, snapshot: Snapshot, standings: Standings
) -> Readout:
    """The intervals of all canaries hold together. The figures on top are the leading one's."""
    report, _ = evaluate_several(contract, digest, run, snapshot, standings)
    named = zip(contract.events.names, standings.decisions, strict=True)
    canaries = {
        name: read_out(contract.for_one_canary, digest, run, pair(snapshot, arm), decisions)
        for arm, (name, decisions) in enumerate(named, CANARY)
    }
    return replace(
        canaries[str(report.canary)],
        confidence=1 - contract.alpha,
        users=Counts(control=report.users.control, canary=int(snapshot.users[CANARY:].sum())),
        split_p_value=_split_p_value(Context.of(contract, snapshot, None, promoted=False))[0],
        problems=tuple(said_of(name, p) for name, each in canaries.items() for p in each.problems),
        notes=tuple(said_of(name, n) for name, each in canaries.items() for n in each.notes),
        canaries=canaries,
    )


def _split_p_value(context: Context) -> tuple[float, bool]:
    """And whether it rests on an estimate of how many users unnamed arms took from the control.

    They may have taken none, as another experiment's do. The reading that fits better counts.
    """
    events = context.moment.events
    others = context.snapshot.log.rejected.get("other_arm", 0)
    as_logged = _least_p_value(context, 0.0)
    with_others = _least_p_value(context, others / max(events.control + events.canary, 1))
    return (with_others, True) if with_others > as_logged else (as_logged, False)


def _least_p_value(context: Context, others: float) -> float:
    """Stages share users, so the least of their p-values is multiplied by their number.

    The control is given `others` more users for each that it and the first canary have.
    """
    found = []
    for stage in context.snapshot.stages.values():
        if stage.compared:
            control, *canaries = (context.units(stage, arm) for arm in range(len(stage.counts)))
            control += others * (control + canaries[0])
            found.append(fixed.split_p_value([control, *canaries], _shares(stage)))
    found = [each for each in found if not math.isnan(each)]
    return min(len(found) * min(found), 1.0) if found else math.nan


def _shares(stage: StageCounts) -> list[float]:
    """Of the arms that the stage has: all, or the control and one of several canaries."""
    if len(stage.counts) == len(ARMS):
        return [1 - stage.fraction, stage.fraction]
    return [stage.control_share, *[stage.share] * stage.canaries]


def _of_metric(
    estimates: Estimates, anytime: MetricReport, alpha: float, users: int
) -> MetricReadout:
    metric, view, level = estimates.metric, estimates.declared, fixed.level(alpha)
    absolute, relative = intervals(view, level, level)
    status = "no_data" if anytime.status == "no_data" else _outcome(metric, view, absolute, alpha)
    more = users * (_growth(metric, view, absolute, alpha) - 1) if status == "unclear" else math.nan
    return MetricReadout(
        kind=metric.kind,
        better=metric.better,
        status=status,
        estimand=anytime.estimand,
        control=anytime.control,
        canary=anytime.canary,
        raw=anytime.raw,
        relative=relative,
        absolute=absolute,
        p_value=fixed.p_value(view),
        anytime_relative=anytime.relative,
        anytime_absolute=anytime.absolute,
        margin=metric.margin,
        more_users=int(float(f"{more:.2g}")) if 1 <= more < 1e15 else None,
    )


def _sides(metric: Metric) -> tuple[int, ...]:
    """Those of harm on which the margin must hold: a guardrail does not mind a gain."""
    return (1,) if metric.role == "guardrail" or metric.claim == "non_inferior" else (1, -1)


def _outcome(metric: Metric, view: Comparison, absolute: Interval, alpha: float) -> Outcome:
    harm = absolute.toward(metric.harm)
    if math.isnan(harm.estimate):
        return "no_data"
    if harm.lower > 0 or harm.upper < 0:
        return "worse" if harm.lower > 0 else "better"
    margin, level = metric.margin or proof.NO_MARGIN, fixed.level(alpha)
    bounds = {side: proof.harm_bound(metric, view, margin, side, level) for side in _sides(metric)}
    within = all(side * bound.size < bound.margin for side, bound in bounds.items())
    return "within_margin" if within else "unclear"


def _growth(metric: Metric, view: Comparison, absolute: Interval, alpha: float) -> float:
    """Until the interval leaves out 0 or lies within the margin, whichever comes first."""
    harm = absolute.toward(metric.harm)
    margin = (metric.margin or proof.NO_MARGIN).at(view.control.estimate)

    def to_clear(side: int, edge: float) -> float:
        reach = abs((harm.upper if side > 0 else harm.lower) - harm.estimate)
        distance = side * (edge - harm.estimate)
        return fixed.growth_needed(reach, distance, alpha) if distance > 0 else math.inf

    inside = max(to_clear(side, side * margin) for side in _sides(metric))
    return min(to_clear(-1, 0.0), to_clear(1, 0.0), inside)
