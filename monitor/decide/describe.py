"""The descriptive parts of a report."""

import math
from collections.abc import Iterator

from monitor.arrays import CANARY, CONTROL
from monitor.contract.values import Duration
from monitor.decide import counters, words
from monitor.decide.context import Context
from monitor.decide.estimates import Estimates
from monitor.decide.limits import limit_level
from monitor.decide.proof import Finding
from monitor.decide.report import (
    Counts,
    Example,
    Levels,
    MetricReport,
    Reason,
    SourceReport,
    StageReport,
)
from monitor.snapshot.snapshot import Snapshot
from monitor.snapshot.stages import StageCounts
from monitor.snapshot.weightings import DECLARED, PER_REQUEST
from monitor.stats.comparison import Comparison, Level
from monitor.stats.interval import Interval


def intervals(view: Comparison, lower: Level, upper: Level) -> tuple[Interval, Interval]:
    """The absolute and the relative effect."""
    absolute, relative = zip(
        view.estimate, view.bound(-1, lower), view.bound(1, upper), strict=True
    )
    return Interval(*absolute), Interval(*relative)


def describe_metric(estimates: Estimates, finding: Finding) -> MetricReport:
    metric, stats, view, plain = (
        estimates.metric,
        estimates.stats,
        estimates.declared,
        estimates.own(),
    )
    absolute, relative = intervals(view, *finding.levels[:: metric.harm])
    own = limit_level(estimates, plain, estimates.context.contract.alpha)
    raw, per_request = estimates.raw(DECLARED), estimates.raw(PER_REQUEST)
    failures = stats.failures
    examples = (
        sorted((each[1:] for each in failures.sample), key=lambda each: each[1:])
        if failures
        else []
    )
    return MetricReport(
        kind=metric.kind,
        role=metric.role,
        better=metric.better,
        status=finding.status,
        estimand=words.estimand(metric, estimates.plan.cap),
        control=view.control.estimate,
        canary=view.canary.estimate,
        relative=relative,
        absolute=absolute,
        margin=metric.margin,
        limit=metric.limit,
        raw=Levels(control=raw[CONTROL], canary=raw[CANARY]),
        per_request=Levels(control=per_request[CONTROL], canary=per_request[CANARY]),
        canary_per_request=Interval(
            plain.canary.estimate, plain.canary_bound(-1, own), plain.canary_bound(1, own)
        ),
        missing=Counts(
            control=stats.gaps[CONTROL].missing,
            canary=stats.gaps[CANARY].missing,
        ),
        failing_events=failures.count if failures else None,
        examples=tuple(
            Example(id=id, partition=partition, position=position)
            for id, partition, position in examples
        ),
    )


def describe_stage(context: Context, stage: StageCounts) -> StageReport:
    control, canary, timed = stage.census(CONTROL), stage.census(CANARY), math.isfinite(stage.end)
    return StageReport(
        share=stage.share,
        users=Counts(
            control=int(context.units(stage, CONTROL)), canary=int(context.units(stage, CANARY))
        ),
        events=Counts(control=int(control.events), canary=int(canary.events)),
        started_at=stage.clock.start if math.isfinite(stage.clock.start) else None,
        ended_at=stage.end if timed else None,
    )


def describe_sources(snapshot: Snapshot) -> dict[str, SourceReport]:
    return {
        name: SourceReport(
            events=source.events,
            unmatched=source.events - source.matched,
            time=source.end if math.isfinite(source.end) else None,
        )
        for name, source in snapshot.sources.items()
    }


def caveats(context: Context, all_estimates: list[Estimates], *, fading: bool) -> Iterator[Reason]:
    contract, stage = context.contract, context.live
    if contract.prometheus:
        yield counters.CAVEAT
    elif contract.assignment.scheme == "per_request":
        message = "Assignment is not stable: requests are split, so a user may meet both versions."
        yield Reason(code="per_request", message=message)
    if stage and stage.inferred and stage.batched:
        yield Reason(
            code="guessed_share",
            message="Events that come in batches do not show the share, so the run stays at"
            f" {words.percent(stage.share)} until it is told. At each step run `monitor share`, or"
            " use a gate, rollout.automatic or rollout.schedule.",
        )
    elif stage and stage.inferred:
        yield Reason(
            code="guessed_share",
            message=f"Events carry no share; {words.percent(stage.share)} is the one of"
            " rollout.shares that recent users fit. Log it, or give rollout.schedule, and the"
            " split is checked in full.",
        )
    if stage and context.time is None:
        yield Reason(
            code="no_times",
            message=f'Events have no "{contract.events.time}", so durations and late harm are not'
            " checked. If they have a time, name it in events.time.",
        )
    events, ahead = context.moment.events, context.snapshot.log.dated_ahead
    if ahead > 100 and ahead > 0.005 * (events.control + events.canary):
        yield Reason(
            code="clocks_disagree",
            message=f"{ahead:,} events were dated over a minute later than those around them. They"
            " count, but time goes by the other clocks. Unless the log had paused, check the"
            " hosts' clocks.",
        )
    if fading:
        yield Reason(
            code="fading",
            message="The canary's hosts start out worse and then improve, so harm is judged on"
            f" hosts that have been up for {Duration(3 * contract.rollout.warmup_seconds)}. If that"
            " is usual for this service, raise rollout.warmup.",
        )
    for host in context.snapshot.parameters.exclusions.sick_hosts:
        yield Reason(
            code="sick_host",
            message=f'The control\'s host "{host}" was far worse than its others, so its events'
            " decide nothing. The figures for the whole rollout still include them.",
        )
    if stage and contract.events.host and len(context.windows.segments("host")) < 3:
        yield Reason(
            code="few_hosts",
            message=f'Too few hosts are named in "{contract.events.host}" to tell an odd host from'
            " the version, so this compares these hosts.",
        )
    for estimates in all_estimates:
        view, variance = estimates.declared, sum(estimates.host_variances)
        if variance > (view.error / (abs(view.level) or 1.0)) ** 2:
            yield Reason(
                code="hosts_differ",
                metric=estimates.key,
                message=f"Hosts differ in {estimates.key} by more than its sampling error, and its"
                " bounds allow for that. More canary hosts would narrow them; traffic will not.",
            )
