"""Health of the log: what must be sound before anything is let through. These only hold."""

import math
from collections import Counter
from collections.abc import Iterator

from monitor.arrays import ARMS, CANARY, CONTROL
from monitor.contract import Margin
from monitor.contract.values import Duration
from monitor.decide import proof
from monitor.decide.context import Context
from monitor.decide.covariates import check_balance
from monitor.decide.estimates import Estimates
from monitor.decide.report import Reason
from monitor.decide.words import number, percent
from monitor.events.batch import ORDINARY
from monitor.snapshot.snapshot import MAX_USERS
from monitor.snapshot.stages import Census
from monitor.stats.boundary import OPEN
from monitor.stats.comparison import Comparison
from monitor.stats.families import Family
from monitor.stats.means import compare_means
from monitor.stats.summary import Moments

_HOLD_SHARE = 0.1  # Of alpha, for each side of each test. A wrong hold costs only time.


def fields_seen(context: Context) -> str:
    seen = context.snapshot.log.fields
    return f" Fields seen: {', '.join(seen)}." if seen else ""


def check_log(context: Context) -> Iterator[Reason]:
    health, snapshot = context.contract.health, context.snapshot
    flawed = Counter(snapshot.log.rejected) + Counter(snapshot.log.incomplete)
    bad = {why: count for why, count in sorted(flawed.items()) if why not in ORDINARY}
    if health.arm_optional:
        bad.pop("no_arm", None)
    if turned_away := bad.pop("too_many_users", 0):
        yield Reason(
            code="too_many_users",
            message=f"A run holds at most {MAX_USERS:,} users, and {turned_away:,} events of later"
            " ones were not counted. Take a sample of users with events.where, in a new run.",
        )
    events = context.moment.events
    counted = context.all_events + sum(s.events for s in snapshot.sources.values())
    rejected = sum(snapshot.log.rejected.get(why, 0) for why in bad)
    total = rejected + (counted or snapshot.log.history_events)
    if sum(bad.values()) > health.unreadable_tolerance * total:
        causes = ", ".join(f"{count:,} {why}" for why, count in bad.items())
        yield Reason(
            code="unreadable",
            message=f"{percent(sum(bad.values()) / total)} of events are unreadable ({causes})."
            f" At most {percent(health.unreadable_tolerance)} may be. Fix the log or the contract's"
            " [events], or raise health.unreadable_tolerance.",
        )
    if (others := flawed["other_arm"]) and events.canary and not events.control:
        yield Reason(
            code="no_events",
            message=f"No event has had the control's label, and {others:,} named neither arm."
            " Check events.control.",
        )
    if not context.per_request:
        if events.control + events.canary and not snapshot.distinct_users:
            yield Reason(
                code="no_events",
                message=f'No event has had a "{context.contract.events.user[0]}", so users cannot'
                f" be told apart.{fields_seen(context)} Name the field in events.user. If"
                " each row is another user, set events.one_row_per_user = true. If requests are"
                ' split and not users, set assignment.scheme = "per_request".',
            )
        yield from _check_volume(context)
    for source in context.contract.sources:
        yield from _check_source(context, source)


def _check_source(context: Context, source: str) -> Iterator[Reason]:
    """Where no event means "none happened", a dead producer would look like good news."""
    metrics = [m for m in context.contract.metrics_of(source).values() if m.decides]
    by_absence = any(metric.per_user or metric.max_events is not None for metric in metrics)
    if context.snapshot.sources[source].away:
        message = f"The source {source} could not be read, and has not been caught up with since."
        yield Reason(code="silent_source", message=message)
    elif by_absence and (silent := context.snapshot.sources[source].silence):
        yield Reason(
            code="silent_source",
            message=f"Exposures have gone on for {Duration(round(silent))} since the last event of"
            f" {source}. Check its producer; if such pauses are normal, write the longest in"
            f" sources.{source}.max_silence.",
        )


def lacks_events(estimates: Estimates) -> bool:
    """Whether either arm has yet to show a value, of its own or by the contract's `missing`."""
    metric, gaps = estimates.metric, estimates.stats.gaps
    stated = metric.missing != "skip"
    values = [gap.expected - (0 if stated else gap.missing) for gap in gaps]
    # Where a user with no event counts as 0, one arm may rightly have none.
    sparse = metric.per_user or (metric.source and metric.max_events is not None and stated)
    return not (any(values) if sparse else all(values))


def check_metric(estimates: Estimates) -> Iterator[Reason]:
    key, metric, contract = estimates.key, estimates.metric, estimates.context.contract
    gaps = estimates.stats.gaps
    expected, unreadable = sum(g.expected for g in gaps), sum(g.unreadable for g in gaps)
    garbled = unreadable > contract.health.unreadable_tolerance * expected
    if garbled and (metric.missing == "skip" or unreadable == expected):
        wanted = "a number"
        if metric.bounds and not metric.when:
            wanted = f"a number from {metric.bounds[0]:g} to {metric.bounds[1]:g}"
            wanted += " or a truth value; `when` makes a rate of other values" * (
                metric.kind == "rate"
            )
        yield Reason(
            code="unreadable",
            metric=key,
            message=f'{percent(unreadable / expected)} of the values of "{metric.field}" are not'
            f" {wanted}. Fix the log, or say what they mean in metrics.{key}.missing.",
        )
    if lacks_events(estimates):
        has_values = any(gap.expected > gap.missing for gap in gaps)
        fault = (
            f'has had no value of "{metric.field}" in {"one" if has_values else "either"} arm.'
            f"{fields_seen(estimates.context)} Fix metrics.{key}.field, or"
        )
        if has_values and not all(gap.expected for gap in gaps):
            fault = "has counted no event in one arm yet. If that arm will never have any,"
        if not metric.optional:
            message = f"{key} {fault} accept that with metrics.{key}.optional = true."
            yield Reason(code="no_events", metric=key, message=message)
        if not has_values:
            return
    if len(scorers := sorted(name for name, count in estimates.stats.scorers.items() if count)) > 1:
        yield Reason(
            code="mixed_scorers",
            metric=key,
            message=f"{key} was scored by several versions ({', '.join(scorers)}), which cannot be"
            f" compared. Keep to one with metrics.{key}.where, or start a new run.",
        )
    yield from check_armless(estimates)
    yield from check_balance(estimates)
    skips = metric.missing == "skip" and any(gap.missing for gap in gaps)
    skips |= metric.source is not None and not metric.per_user
    if skips:
        view = _missing_by_event(estimates) if metric.per_user else estimates.missing()
        if _proven_apart(view, Margin(absolute=metric.missing_tolerance), contract.alpha):
            canary, control = (percent(1 - arm.estimate) for arm in (view.canary, view.control))
            yield Reason(
                code="missing_values",
                metric=key,
                message=f"{key} has a value for {canary} of the canary's events and {control} of"
                f" the control's, which biases it. Say what a missing value means in"
                f" metrics.{key}.missing, or accept the gap with metrics.{key}.missing_tolerance.",
            )


def check_armless(estimates: Estimates) -> Iterator[Reason]:
    """Failures that have lost their arm may be the canary's, if history had fewer of them."""
    metric, failures, context = estimates.metric, estimates.stats.failures, estimates.context
    if not (metric.kind == "rate" and metric.margin and failures and failures.armless):
        return
    events, history = context.moment.events, context.snapshot.log.history_events
    usual = failures.armless_in_history * context.all_events / max(history, 1)
    excess = failures.armless - 2 * usual - 3 * math.sqrt(usual)
    room = metric.margin.at(estimates.declared.control.estimate) / 2
    if excess > room * events.canary:
        yield Reason(
            code="unreadable",
            metric=estimates.key,
            message=f"{failures.armless:,} events that count as {estimates.key} name no arm. If"
            " they are the canary's, it may be past its margin. Log their arm, or if neither"
            " version served them, leave them out with events.exclude.",
        )


def _missing_by_event(estimates: Estimates) -> Comparison:
    """Such a metric keeps no count by user, so its events count for no more than their users."""
    arms = []
    for arm in ARMS:
        gaps = estimates.stats.gaps[arm]
        users = min(float(estimates.context.snapshot.users[arm]), gaps.expected)
        rate = gaps.missing / max(gaps.expected, 1)
        arms.append(Moments(rate, rate * (1 - rate) / users, users) if users else Moments())
    return compare_means(Family.RATE, *arms)


def _check_volume(context: Context) -> Iterator[Reason]:
    tolerance = context.contract.health.volume_tolerance
    for stage in context.snapshot.stages.values():
        arms = [stage.census(arm) for arm in ARMS]
        if min(arm.settled_users for arm in arms) < 2 or not stage.compared:
            continue
        if stage.inferred and stage is not context.judged:
            continue
        view = compare_means(Family.POSITIVE, _volume(arms[CONTROL]), _volume(arms[CANARY]))
        alpha = context.contract.alpha / context.stages
        if _proven_apart(view, Margin(relative=tolerance), alpha):
            yield Reason(
                code="event_volume",
                message=f"At a share of {percent(stage.share)}, a canary user logs"
                f" {number(view.canary.estimate, digits=3)} events and a control user"
                f" {number(view.control.estimate, digits=3)}. A canary that crashes logs less, and"
                " one that retries logs more. If it is expected, raise health.volume_tolerance.",
            )


def _volume(arm: Census) -> Moments:
    users = arm.settled_users
    mean = arm.settled_events / users
    return Moments(mean, max(arm.settled_squares / users - mean * mean, 0.0) / (users - 1), users)


def _proven_apart(view: Comparison, tolerance: Margin, alpha: float) -> bool:
    effect, allowed = view.estimate.absolute, tolerance.at(view.control.estimate)
    if not abs(effect) > allowed:
        return False
    side = 1 if effect > 0 else -1
    confidence = proof.level(OPEN, view, None, alpha * _HOLD_SHARE)
    return side * view.bound(-side, confidence).absolute > allowed
