"""One look: from a snapshot to a report. It is a pure function."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from monitor.arrays import ARMS
from monitor.contract import Contract, Run
from monitor.decide import proof, quality
from monitor.decide.claims import judge_claim
from monitor.decide.clocks import excuse_by_clocks
from monitor.decide.context import Context
from monitor.decide.covariates import note_unused
from monitor.decide.describe import caveats, describe_metric, describe_sources, describe_stage
from monitor.decide.estimates import Estimates
from monitor.decide.guardrails import Guardrail
from monitor.decide.limits import max_events_blocker
from monitor.decide.loss import check_losses
from monitor.decide.progress import check_arrival, check_budgets, check_progress, not_compared
from monitor.decide.proof import Finding
from monitor.decide.report import Reason, Report, Status
from monitor.decide.selection import note_runs_high
from monitor.decide.shortfall import check_shortfall
from monitor.decide.slices import Screened, screen
from monitor.decide.split import Alarm, check_split
from monitor.decide.verdict import Decisions, decide
from monitor.decide.warmup import is_fading
from monitor.snapshot.snapshot import Snapshot
from monitor.stats.boundary import OPEN

_STOPPED_AS: dict[str, Status] = {"breach": "breached", "limit": "breached", "futility": "lost"}


def evaluate(
    contract: Contract, digest: str, run: Run, snapshot: Snapshot, decisions: Decisions
) -> tuple[Report, Decisions]:
    """The report, and the decisions that last. `digest` is the contract's hash."""
    return Look(contract, snapshot, decisions).report(digest, run)


class Look:
    """The tests that can stop are made at once, and all others when they are first needed."""

    def __init__(self, contract: Contract, snapshot: Snapshot, decisions: Decisions) -> None:
        promoted = decisions.promote is not None
        self.context = context = Context.of(contract, snapshot, decisions.advanced_at, promoted)
        self._decisions = decisions
        self._estimates = {key: Estimates(context, key) for key in contract.metrics}
        self._deciding = [each for each in self._estimates.values() if each.metric.decides]
        guarded = [each for each in self._deciding if each.metric.role == "guardrail"]
        self._fading = is_fading(context, guarded)
        self._guardrails = {each.key: Guardrail(each, fading=self._fading) for each in guarded}
        self._findings: dict[str, Finding] = {}
        self._absent = check_arrival(context)
        self._alarms = self._check_traffic()
        self._stops = [
            reason
            for each in self._deciding
            for reason in (self._guardrails.get(each.key) or self._finding(each.key)).stops
        ]
        self._stops += [reason for reason, stopping in self._alarms if stopping]

    @property
    def decides(self) -> bool:
        """Whether its `report` would stop, or be the first to advance from here or to promote."""
        context = self.context
        if self._stops or self._decisions.stop:
            return True
        if context.promoted or self._absent:
            return False
        if check_budgets(context):
            return True
        if context.advanced and not context.last:
            return False
        return not any(chain(self._waits(), self._health()))  # One hold is enough to know.

    def report(self, digest: str, run: Run) -> tuple[Report, Decisions]:
        context, all_estimates = self.context, list(self._estimates.values())
        contract, snapshot = context.contract, context.snapshot
        findings = {key: self._finding(key) for key in self._estimates}
        waits = list(dict.fromkeys(self._waits()))
        if waits and context.judged and context.live is not context.judged:
            waits = [not_compared(context)]  # Waiting will not help.
        verdict, decision, decisions = decide(
            self._decisions,
            context,
            stops=self._stops,
            health=list({(each.code, each.metric): each for each in self._health()}.values()),
            waits=waits,
            budget=None if self._absent else check_budgets(context),
        )
        for reason in decision.reasons if verdict == "stop" else ():
            if reason.metric and reason.code in _STOPPED_AS:
                findings[reason.metric].status = _STOPPED_AS[reason.code]

        notes = self._screened.notes + [
            note for finding in findings.values() for note in finding.notes
        ]
        notes += caveats(context, all_estimates, fading=self._fading)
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
            slices=tuple(self._screened.slices),
            sources=describe_sources(snapshot),
            alarms=tuple(reason for reason in self._stops if reason.code != "futility"),
        ), decisions

    def _check_traffic(self) -> list[Alarm]:
        context, absent = self.context, self._absent
        if absent:
            stops = context.contract.health.silent_canary == "stop"
            return [(absent, stops)] if absent.code == "silent_canary" else []
        alarms = list(check_split(context))
        if not any(stops or reason.code == "silent_canary" for reason, stops in alarms):
            armless = any(any(quality.check_armless(each)) for each in self._deciding)
            alarms += check_losses(context, armless=armless)
        return excuse_by_clocks(context, alarms)

    def _health(self) -> Iterator[Reason]:
        context = self.context
        if self._absent:
            yield from (self._absent, *quality.check_log(context))
            return
        yield from (reason for reason, stopping in self._alarms if not stopping)
        yield from check_shortfall(context)
        yield from quality.check_log(context)
        for estimates in self._deciding if context.judged else ():
            yield from quality.check_metric(estimates)

    def _waits(self) -> Iterator[Reason]:
        if not self._absent:
            yield from check_progress(self.context)
            for estimates in self._deciding if self.context.judged else ():
                yield from self._finding(estimates.key).holds

    @cached_property
    def _screened(self) -> Screened:
        return screen(self.context, list(self._estimates.values()))

    def _finding(self, key: str) -> Finding:
        if key not in self._findings:
            estimates = self._estimates[key]
            if key in self._guardrails:
                finding = self._guardrails[key].finding()
            elif estimates.metric.role == "exploratory":
                alpha = self.context.contract.alpha
                level = proof.level(OPEN, estimates.declared, estimates.metric.margin, alpha)
                finding = Finding(self._screened.statuses[key], (level, level))
            else:
                finding = judge_claim(estimates)
            self._findings[key] = _given_the_data(estimates, finding)
        return self._findings[key]


def _given_the_data(estimates: Estimates, finding: Finding) -> Finding:
    key, metric = estimates.key, estimates.metric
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
