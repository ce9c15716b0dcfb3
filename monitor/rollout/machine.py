"""The rollout state machine: every rule about the share, overrides, shadow mode and endings.

It has no clock, disk or network. Looks, ticks and commands come in as causes, and whatever must
happen outside goes out as effects.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, assert_never

from msgspec.structs import replace

from monitor.contract.sections import SharedRollout
from monitor.decide.report import STOP_CODES, Moment, Reason, Report, Verdict
from monitor.errors import Conflict
from monitor.rollout.state import (
    ABANDONED_SECONDS,
    MAX_GAPS,
    Acceptance,
    Override,
    OverrideVerdict,
    RolloutState,
)
from monitor.stats.interval import Interval

Occasion = Literal["verdict", "override", "gap", "accept-gap", "finish"]
_HARM_CODES = ("breach", "limit")


@dataclass(frozen=True)
class Tick:
    """The time, and what is wrong with the source. The automatic ramp climbs only at a tick."""

    now: float
    source_holds: tuple[Reason, ...] = ()
    starting: bool = False  # Just after a start, lag is expected and is no news.


@dataclass(frozen=True)
class Lost:
    """The source has lost messages. Each gap is a sentence."""

    gaps: tuple[str, ...]


@dataclass(frozen=True)
class Stop:
    reason: str
    by: str | None = None  # The name of the caller's token, if it has one.
    canary: str | None = None  # One of several. By default, all.


@dataclass(frozen=True)
class SetOverride:
    verdict: OverrideVerdict | None  # None takes the override back.
    reason: str = ""
    by: str | None = None


@dataclass(frozen=True)
class SetShare:
    share: float
    by_person: bool = True  # Otherwise by a gate, or by the start of the run.


@dataclass(frozen=True)
class AcceptGaps:
    reason: str
    by: str | None = None


@dataclass(frozen=True)
class Finish:
    passed: bool = False  # Whether a gate has let the canary through, as in shadow mode.


@dataclass(frozen=True)
class Close:
    """The controller has ended its rollout, so its next attempt need not meet this run's stop."""


@dataclass(frozen=True)
class Drive:
    """A controller is rolling this canary out at this moment."""


@dataclass(frozen=True)
class Follow:
    """A client assigns users by the published share."""

    was_told_zero: bool = False  # In the last answer that it got, perhaps from an earlier state.


Command = Stop | SetOverride | SetShare | AcceptGaps | Finish | Close | Drive | Follow
Cause = Report | Tick | Lost | Command


@dataclass(frozen=True)
class StopEngine:
    """Make the stop final in the engine, so that later looks repeat it."""

    reason: str
    canary: str | None = None


@dataclass(frozen=True)
class TellEngine:
    """Tell the engine the share, for the events that carry none."""

    share: float


@dataclass(frozen=True)
class WriteRecord:
    occasion: Occasion


@dataclass(frozen=True)
class Notify:
    """Tell people of a change. `state` is from before the ramp's step, which an `advance` ends."""

    previous: Verdict
    state: RolloutState
    dropped: tuple[str, ...] = ()  # If the change is that these of several canaries are stopped.


Effect = StopEngine | TellEngine | WriteRecord | Notify
Outcome = tuple[RolloutState, list[Effect]]


def transition(state: RolloutState, cause: Cause) -> Outcome:
    """The next state, and what must be done about it. Raises `Conflict` for a forbidden command."""
    _refuse_misfit(state, cause)
    if isinstance(cause, Stop) and cause.canary is not None and not _ends_all(state, cause.canary):
        return _drop(state, cause.canary, cause.reason)
    if state.finished:
        return _after_finish(state, cause)
    after, effects = _in_progress(state, cause)
    if after.report.by_canary:
        after, news = _follow_canaries(state, after)
        effects += news
    share = _intended_share(after)
    if share == 0 and after.report.share is not None:
        after = _with(after, expects_zero=True)
    elif after.rolled_back_elsewhere and not after.finished:
        share = 0.0
    told = after.decisions.told_share
    awaits_ramp = after.plan.automatic and told is None
    if share == 0 and after.decisions.assumed and not awaits_ramp:
        after = _with(after, assumed=False)
    # Where no one tells us the share, nothing says that routers follow ours.
    if told is not None and (told, share) != _shares(state):
        effects.append(TellEngine(share))
    return _with(after, published_share=share), effects


def _in_progress(state: RolloutState, cause: Cause) -> Outcome:
    decisions = state.decisions
    match cause:
        case Report():
            has_stopped = cause.verdict == "stop" and state.report.verdict != "stop"
            state = dataclasses.replace(state, report=cause)
            return (_with(state, override=None), []) if has_stopped else _review(state)
        case Tick(now, source_holds, starting):
            was_withdrawn = state.blind_too_long
            state = dataclasses.replace(state, now=now, source_holds=source_holds)
            if state.report.verdict == "stop" and decisions.stopped_at is None:
                state = _with(state, stopped_at=now)  # Only now is the stop published.
            if state.abandoned and now - (decisions.stopped_at or now) >= ABANDONED_SECONDS:
                state, effects = _in_progress(state, Finish())
                return state, [*effects, Notify(state.served.verdict, state)]
            blind = state.plan.automatic and state.is_blind
            state = _with(state, blind_since=(decisions.blind_since or now) if blind else None)
            state, effects = _announce(state, starting)
            if state.blind_too_long != was_withdrawn and not effects and state.action != "stop":
                effects = [Notify(state.served.verdict, state)]
            return _climb(state), effects
        case Lost(gaps):
            gaps = (*decisions.gaps, *gaps)[:MAX_GAPS]
            return _with(state, gaps=gaps), [WriteRecord("gap")] if gaps != decisions.gaps else []
        case Stop(reason, by):
            return _stop(state, reason, by)
        case SetOverride(verdict, reason, by):
            paused = decisions.paused and verdict in (None, "continue")
            override = verdict and _override(state, verdict, reason, by)
            return _with(state, override=override, paused=paused), [WriteRecord("override")]
        case SetShare(share, by_person):
            return _set_share(state, share, by_person), []
        case AcceptGaps(reason, by):
            if not decisions.gaps:
                raise Conflict(f"{state.report.experiment}: the run has no gap to accept")
            acceptance = Acceptance(gaps=decisions.gaps, reason=reason, at=state.now, by=by)
            accepted = (*decisions.accepted, acceptance)
            return _with(state, gaps=(), accepted=accepted), [WriteRecord("accept-gap")]
        case Finish(passed):
            # Nothing watches a finished run, so only a canary that has passed keeps its share.
            share = decisions.published_share if passed or _is_proven(state) else 0.0
            state = _with(state, finished_at=state.now, published_share=share)
            return dataclasses.replace(state, source_holds=()), [WriteRecord("finish")]
        case Close():
            return _with(state, closed=True), []
        case Drive():
            return _drive(state), []
        case Follow(was_told_zero):
            if was_told_zero and state.may_be_recalled:
                state = _with(state, paused=True, recalled=True)
            return _with(state, followed=True), []
        case _:
            assert_never(cause)


def _after_finish(state: RolloutState, cause: Cause) -> Outcome:
    """A person can still stop a finished run, clear its alert and set its share."""
    name, before = state.report.experiment, state
    match cause:
        case Tick(now):
            return dataclasses.replace(state, now=now), []
        case Report() | Lost() | Finish() | Follow():
            return state, []
        case Close():
            return _with(state, closed=True), []
        case Drive():
            state, effects = _drive(state), list[Effect]()
        case SetShare(share):
            _refuse_if_stopped(state, share)
            if share > state.decisions.published_share and not _is_proven(state):
                raise Conflict(
                    f"{name}: the run was finished before it was promoted, so nothing would watch"
                    " that canary. `monitor start` begins another"
                )
            return _with(state, published_share=share), []
        case Stop(reason, by):
            state, effects = _stop(state, reason, by)
            state = _with(state, published_share=0.0)
        case SetOverride(verdict, reason, by):
            if state.report.verdict != "stop" or verdict not in (None, "continue"):
                raise Conflict(
                    f"{name}: the run is finished, so only its stop can be overridden, and only to"
                    " continue. `monitor start` begins another"
                )
            state = _with(state, override=verdict and _override(state, verdict, reason, by))
            state = _with(state, published_share=0.0) if state.must_roll_back else state
            effects = [WriteRecord("override")]
        case AcceptGaps():
            raise Conflict(f"{name}: the run is finished. `monitor start` begins another")
        case _:
            assert_never(cause)
    if state.action != before.action:
        effects.append(Notify(before.served.verdict, state))
    return state, effects


def _is_proven(state: RolloutState) -> bool:
    return state.decisions.promoted or state.action == "promote"


def _intended_share(state: RolloutState) -> float:
    decisions, plan = state.decisions, state.plan
    if state.finished:
        return decisions.published_share
    if state.must_roll_back or decisions.paused or state.blind_too_long:
        return 0.0
    if state.abandoned and not plan.shadow:
        return 0.0
    if decisions.told_share is not None:
        return decisions.told_share
    if plan.schedule:
        past = [(change.at, change.share) for change in plan.schedule if change.at <= state.now]
        return max(past)[1] if past else 0.0
    declared = [share for share in plan.shares if share > 0]
    return declared[0] if len(declared) == 1 and not decisions.observing else 0.0


def _climb(state: RolloutState) -> RolloutState:
    """Take the automatic ramp's step, if one is due."""
    decisions, plan, action = state.decisions, state.plan, state.action
    # Data that goes stale after a promotion does not take it back; a later finding does.
    promoted = state.report.verdict == "promote" and (
        decisions.promoted or state.served.verdict == "promote"
    )
    state = _with(state, promoted=promoted)
    if plan.automatic and not plan.shadow and action in ("advance", "promote"):
        following = plan.next_share(round(decisions.told_share or 0.0, 6))
        return _move_to(state, 1.0 if action == "promote" else following)
    return state


def _set_share(state: RolloutState, share: float, by_person: bool) -> RolloutState:
    decisions, plan = state.decisions, state.plan
    _refuse_if_stopped(state, share)
    if plan.automatic and not plan.shadow and decisions.promoted and 0 < share < 1:
        raise Conflict(
            f"{state.report.experiment} is promoted, and the ramp keeps it at 1. Its share can only"
            " be set to 0, or `monitor stop` ends it"
        )
    if by_person:
        expects_zero = decisions.expects_zero or state.report.share == 0
        state = _with(state, paused=share == 0, expects_zero=expects_zero, blind_since=None)
        state = _with(state, assumed=False, recalled=False)
        if share == 0:
            state = _end_override(state, "advance", "promote")
    return _move_to(state, share)


def _refuse_if_stopped(state: RolloutState, share: float) -> None:
    if share > 0 and state.must_roll_back:
        name = state.report.experiment
        raise Conflict(f"{name} is stopped, so its share is 0. `monitor override` lifts that")


def _move_to(state: RolloutState, share: float) -> RolloutState:
    """An override of `advance` holds for one stage."""
    if state.decisions.told_share not in (None, share):
        state = _end_override(state, "advance")
    return _with(state, told_share=share)


def _refuse_misfit(state: RolloutState, cause: Cause) -> None:
    """Commands that the run's canaries, or their number, rule out."""
    name, canaries = state.report.experiment, state.report.by_canary
    if isinstance(cause, Stop) and cause.canary not in (None, *canaries):
        known = f"they are {', '.join(canaries)}" if canaries else "it has only one"
        raise Conflict(f"{name} has no canary of that name: {known}")
    if not isinstance(state.plan, SharedRollout):
        return
    if isinstance(cause, SetShare) and (problem := state.plan.misfit(cause.share)):
        raise Conflict(f"{name}: {problem}")
    to_all = cause == SetShare(1.0) or (
        isinstance(cause, SetOverride) and cause.verdict == "promote"
    )
    running = state.decisions.served_canaries(state.report, state.plan)
    if to_all and len(running) > 1 and not state.decisions.winner:
        raise Conflict(
            f"{name}: only one of {', '.join(running)} can have all users. First stop the others,"
            " with `monitor stop --canary`"
        )


def _ends_all(state: RolloutState, canary: str) -> bool:
    """Whether the run is over without this canary. No runner-up takes a winner's place."""
    served = state.decisions.served_canaries(state.report, state.plan)
    return served == [canary] or canary == state.decisions.winner


def _drop(state: RolloutState, canary: str, reason: str) -> Outcome:
    """A person's stop of one canary, which acts at once as that of all does."""
    if canary in state.decisions.dropped:
        return state, []
    state = _with(state, dropped=(*state.decisions.dropped, canary))
    return state, [] if state.finished else [StopEngine(reason, canary)]


def _follow_canaries(before: RolloutState, state: RolloutState) -> Outcome:
    """A stopped canary is withdrawn while the others go on, and that is news."""
    report, decisions = state.report, state.decisions
    if report.verdict == "stop":
        return state, []
    if report.verdict == "promote":
        state = _with(state, winner=report.canary)
    if not state.plan.shadow:
        state = _with(
            state, dropped=tuple(dict.fromkeys(decisions.dropped + report.stopped_canaries))
        )
    news = tuple(
        name for name in report.stopped_canaries if name not in before.report.stopped_canaries
    )
    return state, [Notify(before.served.verdict, state, news)] if news else []


def _drive(state: RolloutState) -> RolloutState:
    return _with(state, driven=True, stop_confirmed=state.report.verdict == "stop")


def _stop(state: RolloutState, reason: str, by: str | None) -> Outcome:
    """A person's stop acts at once, without the engine, and in shadow mode too."""
    report, decisions = state.report, state.decisions
    paused = decisions.paused or state.plan.shadow
    state = _with(state, override=None, paused=paused, stop_confirmed=True)
    if report.verdict != "stop" or decisions.override:
        state = _with(state, stopped_by=by)
    reasons = (Reason(code="manual", message=reason),)
    if report.verdict == "stop" and decisions.override:
        earlier = (each for each in decisions.later_alarms if each.code != "manual")
        return _with(state, later_alarms=(*reasons, *earlier)), [WriteRecord("override")]
    if report.verdict == "stop":
        return state, []
    moment = Moment(time=report.time, share=report.share, users=report.users, events=report.events)
    report = replace(report, verdict="stop", reasons=reasons, decided=moment)
    state = _with(dataclasses.replace(state, report=report), stopped_at=state.now, promoted=False)
    return state, [StopEngine(reason)]


def _override(
    state: RolloutState, verdict: OverrideVerdict, reason: str, by: str | None
) -> Override:
    """A person's word, with the alarms that they could see when they gave it."""
    return Override(
        verdict=verdict,
        reason=reason,
        at=state.now,
        by=by,
        of_stop=state.decisions.stopped_at is not None,
        share=state.report.share,
        breached=tuple(dict.fromkeys(map(_subject, _alarms(state.report)))),
        accepted_harm=_worst_harm(state.report),
    )


def _end_override(state: RolloutState, *verdicts: OverrideVerdict) -> RolloutState:
    """If it is to one of `verdicts`. A stop that it lifted stays lifted."""
    override = state.decisions.override
    if override is None or override.verdict not in verdicts:
        return state
    return _with(
        state, override=replace(override, verdict="continue") if override.of_stop else None
    )


def _review(state: RolloutState) -> Outcome:
    """Weigh a new look against the stop and the override that came before it."""
    decisions, report, override = state.decisions, state.report, state.decisions.override
    if override is None:
        return _reveal_harm(state)
    accepted = override.accepted_harm
    accepted = _worst_harm(report) if accepted is None else accepted
    alarms = _alarms(report)
    if unexcused := [a for a in alarms if not _is_excused(report, a, override.breached, accepted)]:
        unexcused = [replace(a, message=f"{a.message} This ended the override.") for a in unexcused]
        renewed = set(map(_subject, unexcused))
        earlier = [each for each in decisions.later_alarms if _subject(each) not in renewed]
        return _with(state, override=None, later_alarms=(*unexcused, *earlier)), []
    # An alarm that has cleared is excused no more: if it returns, that is new harm.
    breached = tuple(name for name in override.breached if name in map(_subject, alarms))
    state = _with(state, override=replace(override, breached=breached, accepted_harm=accepted))
    if decisions.told_share is None and report.share != override.share:
        state = _end_override(state, "advance")
    return state, []


def _reveal_harm(state: RolloutState) -> Outcome:
    """A stop that pages no one, such as that for a budget, must not hide a breach after it."""
    if state.report.verdict != "stop" or any(r.code in _HARM_CODES for r in state.served.reasons):
        return state, []
    harm = [alarm for alarm in state.report.alarms if alarm.code in _HARM_CODES]
    state = _with(state, later_alarms=(*harm, *state.decisions.later_alarms))
    is_news = harm and state.decisions.announced == ("stop", "stop")
    return state, [Notify("stop", state)] if is_news else []


def _alarms(report: Report) -> list[Reason]:
    return [alarm for alarm in report.alarms if alarm.code in STOP_CODES]


def _subject(alarm: Reason) -> str:
    return alarm.metric or alarm.code


def _is_excused(
    report: Report, alarm: Reason, breached: tuple[str, ...], accepted: dict[str, float]
) -> bool:
    """An override excuses an alarm until its harm is surely worse than it could have been then."""
    return _subject(alarm) in breached and all(
        not harm.lower > accepted.get(key, -math.inf) for key, harm in _harm(report, alarm)
    )


def _worst_harm(report: Report) -> dict[str, float]:
    """Where an interval has no far end, the estimate is what the person saw."""
    harms = (pair for alarm in _alarms(report) for pair in _harm(report, alarm))
    worst = {key: h.upper if math.isfinite(h.upper) else h.estimate for key, h in harms}
    return {key: float(value) for key, value in worst.items() if math.isfinite(value)}


def _harm(report: Report, alarm: Reason) -> Iterator[tuple[str, Interval]]:
    """The measures of an alarm's harm, each under a name, and turned so that more is worse."""
    if alarm.metric is None or alarm.code not in _HARM_CODES:
        return
    metric = report.metrics[alarm.metric]
    measures = {"effect": metric.absolute} if alarm.code == "breach" else {}
    if alarm.code == "limit" and metric.limit is not None:
        measures["level"] = metric.canary_per_request
    for name, each in measures.items():
        yield f"{alarm.metric} {name}", each.toward(1 if metric.better == "lower" else -1)
    if alarm.code == "limit" and (count := metric.failing_events) is not None:
        yield f"{alarm.metric} events", Interval(estimate=count, lower=count, upper=count)


def _announce(state: RolloutState, starting: bool) -> Outcome:
    said, saying = state.decisions.announced, (state.served.verdict, state.action)
    if said == saying or (starting and saying == ("continue", "continue")):
        return state, []
    routine = said == ("advance", "advance") and state.served.reasons[0].code == "next_stage"
    return _with(state, announced=saying), [] if routine else [Notify(said[0], state)]


def _shares(state: RolloutState) -> tuple[float | None, float]:
    return state.decisions.told_share, state.decisions.published_share


def _with(state: RolloutState, **changes: Any) -> RolloutState:
    return dataclasses.replace(state, decisions=replace(state.decisions, **changes))
