"""What a stage must have had before it is left, and the budgets that end a rollout."""

import math
from collections.abc import Iterator

import numpy as np

from monitor.arrays import ARMS, CANARY
from monitor.contract.values import Duration
from monitor.decide.clocks import spent_seconds, watched_seconds
from monitor.decide.context import Context
from monitor.decide.quality import fields_seen
from monitor.decide.report import Reason
from monitor.decide.split import STARTUP_SILENCES, allowed_lag
from monitor.decide.words import number, percent
from monitor.snapshot.stages import StageCounts

_REJECTED_FOR = {
    "no_user": "events.user and events.arm",
    "not_json": "events.format, which a text log needs",
    "not_in_format": "events.format",
    "other_arm": "events.control and events.canary",
    "outside_rollout": "that the router serves this run's share, and that the clocks are right",
}
_MISSING_NATS = 30.0  # An idle run may look for months, so chance must never give as many.
_IDLE = Reason(
    code="idle", message="Only the control is serving. The rollout begins when a canary appears."
)


def check_progress(context: Context) -> Iterator[Reason]:
    rollout, stage = context.contract.rollout, context.judged
    if stage is None and context.live is None:
        yield _IDLE if _is_idle(context) else _no_data(context)
    elif not (stage and context.live and (context.live.compared or context.last)):
        yield not_compared(context)
    else:
        unit = "requests" if context.per_request else "users"
        if (users := context.units(stage, CANARY)) < rollout.min_users:
            yield Reason(
                code="min_users",
                message=f"The canary has had {users:,.0f} {unit} in this stage, and must have"
                f" at least {rollout.min_users:,}.",
            )
        yield from _check_duration(context, stage)
        if rollout.max_cost and users and not context.snapshot.log.costed_events:
            yield Reason(
                code="no_events",
                message=f'No canary event has had a "{rollout.cost}", so the budget for cost'
                f" cannot be kept.{fields_seen(context)} Name the field in rollout.cost.",
            )


def _check_duration(context: Context, stage: StageCounts) -> Iterator[Reason]:
    """Only a rollout without any times is excused."""
    least = context.contract.rollout.min_duration
    lag = max(allowed_lag(context, stage, arm) for arm in ARMS)
    if math.isfinite(lasted := watched_seconds(context, stage.clock.start, stage.end)):
        lasted = max(0.0, lasted - lag)
        if lasted < least:
            message = f"This stage has lasted {Duration(lasted)}, and must last at least {least}."
            yield Reason(code="min_duration", message=message)
    elif least and (context.time is not None or math.isfinite(context.start)):
        yield Reason(
            code="min_duration",
            message=f"This stage must last at least {least}, and its events' times disagree too"
            " much to tell how long it has. Check the clocks, and start a new run.",
        )


def check_arrival(context: Context) -> Reason | None:
    """Until a canary appears, a split without one is no fault. An announced one must come soon."""
    log, health = context.snapshot.log, context.contract.health
    others = log.rejected.get("other_arm")
    splitting = context.live.compared if context.live else others and log.history_events
    if not (log.sightings and splitting) or log.sightings.are_enough:
        unused = log.sightings and not (log.sightings.announced or log.sightings.are_enough)
        return _IDLE if unused and context.judged and not context.live else None
    allowed = Duration(STARTUP_SILENCES * health.silence_tolerance)
    if log.sightings.announced and (context.time is None or spent_seconds(context) >= allowed):
        return None
    if others:
        message = (
            f"No canary has appeared, but {others:,} events name neither arm. Check events.canary."
        )
    elif log.sightings.announced:
        message = f"The canary has not appeared yet. It has {allowed} to start."
    else:
        return _missing_users(context, allowed) or _IDLE
    return Reason(code="no_canary", message=message)


def _missing_users(context: Context, allowed: Duration) -> Reason | None:
    """Under a hashing scheme, a canary that never logs takes its users out of the log."""
    stage, since = context.live, context.snapshot.log.assigned_at
    if stage is None or not math.isfinite(since):
        return None
    users = int(np.count_nonzero(stage.control_seen > since))
    if users * -math.log1p(-stage.fraction) < _MISSING_NATS:
        return None
    missing = watched_seconds(context, since, stage.end)
    return Reason(
        code="silent_canary" if missing >= allowed else "no_canary",
        message=f"For {Duration(round(missing))}, the log has had none of the"
        f" {percent(stage.share)} of users who are assigned to the canary, while at least"
        f" {users:,} others came. Check that the canary is up and logging.",
    )


def not_compared(context: Context) -> Reason:
    return Reason(
        code="not_compared",
        message=f"The share is {context.share or 0:g}, so nothing is compared, and the canary was"
        " not proven before. To judge it, split the traffic again.",
    )


def check_budgets(context: Context) -> Reason | None:
    rollout, cost = context.contract.rollout, context.snapshot.log.cost
    spent = spent_seconds(context)
    for key, budget, used, spelled in (
        ("max_users", rollout.max_users, context.users, f"{context.users:,} users"),
        ("max_duration", rollout.max_duration, spent, Duration(spent)),
        ("max_cost", rollout.max_cost, cost, f"a cost of {number(cost)}"),
    ):
        if budget is not None and used >= budget:
            return Reason(
                code="budget",
                message=f"The rollout has used up its budget, after {spelled}, and the canary is"
                f" not proven. That is no sign of harm: raise rollout.{key}, or widen the margins,"
                " and run again.",
            )
    return None


def _is_idle(context: Context) -> bool:
    """Whether the log is all at share 0, and nothing says that it should be otherwise."""
    log = context.snapshot.log
    expected = not log.sightings or log.sightings.announced or context.contract.rollout.automatic
    return bool(log.history_events) and not (expected or log.rejected.get("other_arm"))


def _no_data(context: Context) -> Reason:
    rejected, history = context.snapshot.log.rejected, context.snapshot.log.history_events
    message = "No event of the rollout has been seen yet."
    if history:
        message += f" {history:,} from before it are kept as history."
    elif rejected:
        # On a shared topic most events are filtered, whatever is wrong with the rest.
        why = max(rejected, key=lambda each: (each != "filtered", rejected[each]))
        hint = f" Check {_REJECTED_FOR[why]}." if why in _REJECTED_FOR else ""
        message += f" {rejected[why]:,} were rejected as {why}.{hint}{fields_seen(context)}"
    return Reason(code="no_data", message=message)
