"""Health of the split: sample ratio, crossover and a silent canary. Each can stop, or hold."""

import math
from collections.abc import Iterator

from monitor.arrays import ARMS, CANARY, CONTROL
from monitor.contract.values import Duration
from monitor.decide.context import Context
from monitor.decide.report import Reason
from monitor.decide.words import percent
from monitor.snapshot.stages import StageCounts
from monitor.stats.proportion import proven_outside

SPLIT_SHARE = 0.02  # Of alpha.
STARTUP_SILENCES = 3  # A canary may take so many times `silence_tolerance` to start.
NEAR_SECONDS = 60.0  # Clocks that differ by no more than this agree.
_ON_TIME_SECONDS = 1.0
# Replica counts and cookies seldom hit a share exactly, so only a miss of this much of it stops.
_GROSS_MISMATCH = 0.1
_BATCH_SECONDS = 15  # SDKs send every 5 seconds, and a collector may batch for 10 more.
# A live canary logs an event for each nat of silence. Events with old dates show that it is alive,
# with its clock set back, only if they come at least once in so many.
_STALE_NATS = 3.0

Alarm = tuple[Reason, bool]  # And whether it stops.


def check_split(context: Context) -> Iterator[Alarm]:
    contract = context.contract
    alpha = contract.alpha * SPLIT_SHARE / context.stages
    other_arms = context.snapshot.log.rejected.get("other_arm", 0)
    for stage in context.snapshot.stages.values():
        if not stage.compared:
            continue
        found = [_crossover(context, stage, alpha / 4)]
        if (stage is context.live or not stage.inferred) and not contract.prometheus:
            found.append(_sample_ratio(context, stage, alpha / 2, other_arms))
        if stage is context.live:
            found.append(_silence(context, stage, alpha / 4))
        for reason, gross in filter(None, found):
            # After promotion, a split that looks broken is most likely the move to share 1.
            excused = context.promoted and reason.code != "silent_canary"
            yield reason, gross and not excused and getattr(contract.health, reason.code) == "stop"


def _sample_ratio(
    context: Context, stage: StageCounts, alpha: float, other_arms: int
) -> Alarm | None:
    contract, share = context.contract, stage.fraction
    unit, counts = "users", [stage.census(arm).settled_users for arm in ARMS]
    if contract.assignment.scheme == "per_request":
        unit, counts = (
            "events",
            [
                stage.census(arm).settled_events + stage.census(arm).settled_anonymous
                for arm in ARMS
            ],
        )

    absent = min(context.start + late_start(context), stage.end) - stage.clock.start
    absent = max(0.0, absent)
    usual = max(lag_between_arms(context), _BATCH_SECONDS * stage.batched)

    def misses(
        tolerance: float, least: float = share, most: float = share, lag: float = usual
    ) -> bool:
        """Either arm may lack its last `lag` seconds."""
        least, most = (
            each + side * tolerance * min(each, 1 - each) for side, each in ((-1, least), (1, most))
        )
        arrived = _left(stage.end - max(stage.clock.start, stage.unsettled_until), lag)
        least = _lacking(least, _left(stage.end - stage.clock.start, absent))
        least, most = _lacking(least, arrived), 1 - _lacking(1 - most, arrived)
        return proven_outside(counts[CANARY], sum(counts), least, most, alpha)

    if not misses(tolerance := contract.health.share_tolerance):
        return None
    widest = _fraction_beside(context, stage, other_arms)
    doubt = tolerance + min((widest - share) / min(share, 1 - share) / 4, _GROSS_MISMATCH)
    if not misses(doubt, widest, widest):
        return None
    declared = contract.rollout.declares_shares
    hint = "Check the router, and that no pod's log is missing or late"
    if not misses(doubt, share, widest):
        hint = (
            f"{other_arms:,} events name another arm: if it is a canary of this rollout, list them"
            " all in events.canaries"
        )
    elif stage.batched and stage.inferred:
        hint = "Batches do not show the share, so if it was raised, say so with `monitor share`"
    elif not declared:
        hint = "If that is the plan, state it in rollout.shares"
    elif other_arms and not counts[CANARY]:
        hint = f"{other_arms:,} events named neither arm, so check events.canary"
    elif other_arms and not counts[CONTROL]:
        hint = f"{other_arms:,} events named neither arm, so check events.control"
    planned = percent(stage.share)
    if stage.canaries > 1:
        planned += f", which is {percent(share)} of it and the control"
    reason = Reason(
        code="sample_ratio",
        message=f"The canary has {counts[CANARY]:,.0f} of {sum(counts):,.0f} {unit}"
        f" ({percent(counts[CANARY] / sum(counts))}) at a share of {planned}. Chance"
        f" cannot explain that. {hint}. If the split is only rough, set health.share_tolerance.",
    )
    # A writer that is behind leaves no sign until its first event comes, so a stop allows for one.
    lag = max(contract.health.silence_tolerance, usual)
    gross = misses(max(tolerance, _GROSS_MISMATCH), share, widest, lag)
    mislabelled = other_arms and not counts[CONTROL]  # That is no fault of the canary's.
    return reason, gross and declared and not (stage.inferred or mislabelled)


def late_start(context: Context) -> float:
    """The seconds by which one of several canaries began after the rollout, if that is allowed.

    A rollout begins with its first canary, and pods never start all at once.
    """
    if context.contract.canaries == 1 or context.time is None:
        return 0.0
    began = (stage.canary_clock.start for stage in context.snapshot.stages.values())
    late = min([context.time, *began]) - context.start
    allowed = STARTUP_SILENCES * context.contract.health.silence_tolerance
    return late if _ON_TIME_SECONDS < late <= allowed else 0.0


def allowed_lag(context: Context, stage: StageCounts, arm: int) -> float:
    """An arm's last seconds, whose events are yet to come since its log or clock is behind.

    A long lag could hide a broken split, so nothing is allowed for it, and it holds with `clock`.
    """
    longest = min(NEAR_SECONDS, context.contract.health.silence_tolerance)
    return lag if (lag := stage.lag(arm)) <= longest else 0.0


def lag_between_arms(context: Context) -> float:
    """Either arm may lack so many seconds, since shares settle by when events arrive."""
    gaps = [0.0]
    for stage in context.snapshot.stages.values():
        if stage.lags:
            gaps.append(allowed_lag(context, stage, CANARY) - allowed_lag(context, stage, CONTROL))
            gaps.append(stage.lags[CANARY].mean_delay - stage.lags[CONTROL].mean_delay)
    return min(max(map(abs, gaps)), context.contract.health.silence_tolerance)


def _left(seconds: float, lacking: float) -> float:
    """The part of so many seconds that is not `lacking`. Without times, it is all."""
    return 1 - lacking / max(lacking, seconds) if lacking and math.isfinite(seconds) else 1.0


def _lacking(share: float, arrived: float) -> float:
    """The share that an arm seems to have when only a part of its events has `arrived`."""
    return share * arrived / (share * arrived + 1 - share) if share > 0 else share


def _fraction_beside(context: Context, stage: StageCounts, other_arms: int) -> float:
    """The canary's `fraction`, if the events of unnamed arms were of users taken from the control.

    They may as well be of another experiment, which takes none. So either split is sound.
    """
    events = context.moment.events
    if not (other_arms and events.control and events.canary):
        return stage.fraction
    control = stage.control_share - stage.share * other_arms / events.canary
    return stage.share / (stage.share + control) if control > 0 else stage.fraction


def _crossover(context: Context, stage: StageCounts, alpha: float) -> Alarm | None:
    arms = [stage.census(arm) for arm in ARMS]
    crossed = sum(arm.crossed_users for arm in arms)
    smaller = min(arms, key=lambda arm: arm.users)
    observed = context.contract.assignment.scheme == "observed" or stage.inferred
    users = smaller.repeat_users if observed else smaller.settled_users
    tolerance = context.contract.health.crossover_tolerance
    if crossed <= tolerance * users or not proven_outside(crossed, users, 0.0, tolerance, alpha):
        return None
    what, among = "both arms", " who were seen twice"
    cause = (
        "A router that splits requests, not users, is the likely cause: make it sticky, or set"
        ' assignment.scheme = "per_request"'
    )
    if not observed:
        what, among = "the wrong arm", ""
        cause += ". Otherwise check assignment.salt"
    return Reason(
        code="crossover",
        message=f"At a share of {percent(stage.share)}, {crossed:,.0f} users were served {what},"
        f" beside {users:,.0f} users of the smaller arm{among}. {cause}."
        f" To accept more than {percent(tolerance)}, raise health.crossover_tolerance.",
    ), True


def silent_seconds(context: Context, stage: StageCounts) -> float:
    """A rollout may come back to a share, so what the canary logged at the others counts too."""
    heard = (each.canary_last for each in context.snapshot.stages.values())
    return max(0.0, stage.end - max(stage.clock.start, *heard))


def _silence(context: Context, stage: StageCounts, alpha: float) -> Alarm | None:
    """Counted in distinct users, who are assigned independently; one bot's events are not."""
    last, clock = stage.canary_last, stage.canary_clock
    users = stage.control_users_since(
        max(last + allowed_lag(context, stage, CANARY), clock.surely_past)
    )
    stale = sum(last < time <= stage.end for time in clock.latest)
    canary = stage.census(CANARY)
    seen = context.units(stage, CANARY) / max(sum(context.units(stage, arm) for arm in ARMS), 1)
    share = 0.9 * min(max(seen, stage.fraction / 2), stage.fraction)
    if not context.contract.rollout.declares_shares:  # An even split was only assumed.
        share = min(share, seen / 2)
    # A silence may begin at each canary event, and they share alpha in a summable series.
    chances = 5 * (1 + canary.events) ** 1.25
    if users * -math.log1p(-share) < math.log(chances / alpha) + _STALE_NATS * stale:
        return None
    silence = silent_seconds(context, stage)
    stops = silence >= context.contract.health.silence_tolerance
    advice = "raise health.silence_tolerance" if stops else "this passes when its events come"
    return Reason(
        code="silent_canary",
        message=f"The canary has logged nothing for {Duration(min(silence, context.elapsed))},"
        f" while {users:,} control users came. Check that it is up and logging."
        f" If its log only lags, {advice}.",
    ), stops
