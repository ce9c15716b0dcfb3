"""Keeps wrong clocks from stopping a run or hurrying it."""

from monitor.arrays import CANARY
from monitor.contract.values import Duration
from monitor.decide.context import Context
from monitor.decide.report import Reason
from monitor.decide.split import NEAR_SECONDS, Alarm, silent_seconds

_HOUR, _HOUR_SLACK = 3600.0, 300.0  # Seconds. A jump is measured between votes, and so roughly.


def watched_seconds(context: Context, start: float, end: float) -> float:
    """The time between these, less its longest jump: a change of clocks, or a pause in the log.

    Only one is left out, so that a log which comes in bursts still gets on.
    """
    return end - start - _longest(context.snapshot.log.jumps, start, end)


def spent_seconds(context: Context) -> float:
    """The rollout's time, less a change to or from summer time. A pause uses up a budget."""
    jumps = context.snapshot.log.jumps
    hours = tuple(jump for jump in jumps if abs(abs(jump[1] - jump[0]) - _HOUR) <= _HOUR_SLACK)
    return context.elapsed - _longest(hours, context.start, context.start + context.elapsed)


def _longest(jumps: tuple[tuple[float, float], ...], start: float, end: float) -> float:
    """A jump back adds time only if the start moved with it."""
    spans = (sorted(jump) for jump in jumps if jump[1] > jump[0] or jump[1] < start + NEAR_SECONDS)
    return max([0.0, *(min(late, end) - max(early, start) for early, late in spans)])


def excuse_by_clocks(context: Context, alarms: list[Alarm]) -> list[Alarm]:
    """An arm that is behind seems to lack its latest users, so then a broken split only holds.

    A canary that is silent for longer than that explains is still stopped.
    """
    apart, stage = context.snapshot.log.arms_apart, context.live
    if stage and stage.lag(CANARY) > NEAR_SECONDS:  # This shows from the canary's first event.
        apart = max(apart, stage.lag(CANARY))
    if not apart:
        return alarms
    silence = silent_seconds(context, stage) if stage else 0.0
    standing = ["missing_values"]
    if silence >= apart + context.contract.health.silence_tolerance:
        standing.append("silent_canary")
    kept = [alarm for alarm in alarms if alarm[0].code in standing]
    if len(kept) == len(alarms):
        return alarms
    message = (
        f"One arm's events are dated up to {Duration(round(apart))} before those around them, so"
        " the split cannot be checked. Harm still stops the run. Check that arm's clocks and its"
        " log's delay, and start a new run."
    )
    return [*kept, (Reason(code="clock", message=message), False)]
