"""One look: from a snapshot to a report. It is a pure function."""

from monitor.arrays import ARMS
from monitor.contract import Contract, Run
from monitor.decide import proof, quality
from monitor.decide.claims import judge_claim
from monitor.decide.clocks import excuse_by_clocks
from monitor.decide.context import Context
from monitor.decide.covariates import note_unused
from monitor.decide.describe import caveats, describe_metric, describe_sources, describe_stage
from monitor.decide.estimates import Estimates
from monitor.decide.guardrails import judge_guardrail
from monitor.decide.limits import max_events_blocker
from monitor.decide.loss import check_losses
from monitor.decide.progress import check_arrival, check_budgets, check_progress, not_compared
from monitor.decide.proof import Finding
from monitor.decide.report import Reason, Report, Status
from monitor.decide.selection import note_runs_high
from monitor.decide.shortfall import check_shortfall
from monitor.decide.slices import screen
from monitor.decide.split import check_split
from monitor.decide.verdict import Decisions, decide
from monitor.decide.warmup import is_fading
from monitor.snapshot.snapshot import Snapshot
from monitor.stats.boundary import OPEN

_STOPPED_AS: dict[str, Status] = {"breach": "breached", "limit": "breached", "futility": "lost"}


def evaluate(
    contract: Contract, digest: str, run: Run, snapshot: Snapshot, decisions: Decisions
) -> tuple[Report, Decisions]:
    """The report, and the decisions that last. `digest` is the contract's hash."""
    context = Context.of(contract, snapshot, decisions.advanced_at, decisions.promote is not None)
    all_estimates = [Estimates(context, key) for key in contract.metrics]
    screened, slices, notes = screen(context, all_estimates)
    fading = is_fading(context, [each for each in all_estimates if each.metric.role == "guardrail"])
    findings = {each.key: _judge(each, screened, fading) for each in all_estimates}

    absent = check_arrival(context)
    alarms = [] if absent else list(check_split(context))
    explained = absent or any(stops or reason.code == "silent_canary" for reason, stops in alarms)
    if not explained:
        armless = any(list(quality.check_armless(e)) for e in all_estimates if e.metric.decides)
        alarms += check_losses(context, armless=armless)
    alarms = excuse_by_clocks(context, alarms)
    if absent and absent.code == "silent_canary":
        alarms = [(absent, contract.health.silent_canary == "stop")]
    stops = [reason for finding in findings.values() for reason in finding.stops]
    stops += [reason for reason, stopping in alarms if stopping]
    health = [reason for reason, stopping in alarms if not stopping]
    health += [*check_shortfall(context), *quality.check_log(context)]
    waits = list(check_progress(context))
    if context.judged:
        for estimates in all_estimates:
            health += quality.check_metric(estimates) if estimates.metric.decides else ()
            waits += findings[estimates.key].holds
    if waits and context.judged and context.live is not context.judged:
        waits = [not_compared(context)]  # Waiting will not help.
    if absent:
        health, waits = [absent, *quality.check_log(context)], []
    verdict, decision, decisions = decide(
        decisions,
        context,
        stops=stops,
        health=list({(each.code, each.metric): each for each in health}.values()),
        waits=list(dict.fromkeys(waits)),
        budget=None if absent else check_budgets(context),
    )
    for reason in decision.reasons if verdict == "stop" else ():
        if reason.metric and reason.code in _STOPPED_AS:
            findings[reason.metric].status = _STOPPED_AS[reason.code]

    notes += [note for finding in findings.values() for note in finding.notes]
    notes += caveats(context, all_estimates, fading=fading)
    notes += [note for estimates in all_estimates for note in note_unused(estimates)]
    notes += note_runs_high(contract, decision.reasons)
    stages = sorted(snapshot.stages.values(), key=lambda stage: stage.share)
    return Report(
        experiment=contract.name,
        run=run.id,
        contract=digest,
        verdict=verdict,
        share=context.share,
        next_share=context.next_share,
        reasons=decision.reasons,
        notes=tuple(notes),
        time=context.time,
        decided=None if verdict == "continue" else decision.moment,
        users=context.moment.users,
        events=context.moment.events,
        history_events=snapshot.log.history_events,
        crossed_users=snapshot.crossed_users,
        rejected=dict(sorted(snapshot.log.rejected.items())),
        incomplete=dict(sorted(snapshot.log.incomplete.items())),
        metrics={each.key: describe_metric(each, findings[each.key]) for each in all_estimates},
        stages=tuple(describe_stage(context, stage) for stage in stages),
        slices=tuple(slices),
        sources=describe_sources(snapshot),
        alarms=tuple(reason for reason in stops if reason.code != "futility"),
    ), decisions


def _judge(estimates: Estimates, screened: dict[str, Status], fading: bool) -> Finding:
    key, metric = estimates.key, estimates.metric
    if metric.role == "guardrail":
        finding = judge_guardrail(estimates, fading=fading)
    elif metric.role == "exploratory":
        level = proof.level(
            OPEN, estimates.declared, metric.margin, estimates.context.contract.alpha
        )
        finding = Finding(screened[key], (level, level))
    else:
        finding = judge_claim(estimates)
    if not finding.stops and quality.lacks_events(estimates):
        # `quality` says what is wrong, unless the contract accepts it.
        empty = Finding("no_data", finding.levels)
        if metric.source and metric.max_events is not None and metric.missing != "skip":
            # No flag so far is what a good canary shows too, so it waits as that one does.
            empty.holds = list(filter(None, [max_events_blocker(estimates)]))
        return empty
    closed = all(estimates.users_with_values(arm, estimates.stage) for arm in ARMS)
    if finding.holds and metric.window and not closed:
        message = f"No window of {key} has closed in this stage; each lasts {metric.window}."
        finding.holds = [Reason(code="open_windows", metric=key, message=message)]
    return finding
