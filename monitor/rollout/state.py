"""The state of a rollout: what is served, and why. Only `machine.transition` changes it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
from msgspec.structs import replace

from monitor.contract import Rollout
from monitor.decide.report import Reason, Report, Verdict

HOLD_CODES = (
    "lag",
    "stale",
    "gap",
    "next_stage",
    "untold_share",
    "paused",
    "old_events",
    "blind",
    "lost_state",
    "clock",
    "finished",
    "abandoned",
)
MAX_GAPS = 20
MAX_BLIND_SECONDS = 900  # After this long, an automatic ramp withdraws an unpromoted canary.
RECALL_SECONDS = 300  # For so long a new state listens to what clients remember.
ABANDONED_SECONDS = 120  # How long a controller has to confirm a stop for a broken split.
_SPLIT_CODES = ("sample_ratio", "crossover", "silent_canary", "event_volume")
_NOTED_BESIDE_A_STOP = ("gap",)
_SHARE_PRECISION = 1e-6  # Events' shares are rounded to this.
_MAX_CLOCK_ERROR = 86_400  # Seconds. A log in any time zone is nearer to UTC than this.

OverrideVerdict = Literal["continue", "advance", "promote"]


class Override(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A person's last word. It is recorded beside the verdict, which it does not change."""

    verdict: OverrideVerdict
    reason: str
    at: float
    of_stop: bool  # Whether the run had stopped by then.
    share: float | None = None  # That of the stage seen in the events by then.
    breached: tuple[str, ...] = ()  # The metrics and checks whose alarms it excuses.
    accepted_harm: dict[str, float] | None = None  # The worst that those alarms could then mean.
    by: str | None = None  # The name of the person's token, if it has one.


class Acceptance(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A person's word that these gaps need not hold the run."""

    gaps: tuple[str, ...]
    reason: str
    at: float
    by: str | None = None


class Decisions(msgspec.Struct, frozen=True, kw_only=True):
    """The part of the state that the log cannot give again, so each change is stored at once.

    Times are the wall clock's. A new field needs a default.
    """

    began_at: float | None = None
    told_share: float | None = None  # By the ramp, a gate or a person. A stop leaves it as it is.
    published_share: float = 0.0
    paused: bool = False  # A person has sent the share to 0, and only a person raises it again.
    expects_zero: bool = False  # Whether this run can explain a share of 0 in its log.
    blind_since: float | None = None  # Since when the canary could not be watched.
    observing: bool = False  # A canary came by itself, so no share is assumed for it.
    assumed: bool = False  # A new state has published only its contract's word, and never 0.
    recalled: bool = False  # It is paused because a client remembers a 0 that this state does not.
    followed: bool = False  # Whether a client has taken the share, to assign users by it.
    override: Override | None = None
    announced: tuple[Verdict, Verdict] = ("continue", "continue")  # The verdict and the action.
    promoted: bool = False  # Whether `promote` was served, with no finding against it since.
    stopped_at: float | None = None
    stopped_by: str | None = None  # The name of the token, if a person stopped the run.
    later_alarms: tuple[Reason, ...] = ()  # Causes found after a stop, beside its first ones.
    gaps: tuple[str, ...] = ()  # Those not accepted.
    accepted: tuple[Acceptance, ...] = ()
    finished_at: float | None = None
    closed: bool = False  # Whether Flagger has said that its rollout is over.
    driven: bool = False  # Whether a controller moves the traffic, and calls while it rolls out.
    stop_confirmed: bool = False  # Whether it was still rolling out after the stop.
    dropped: tuple[str, ...] = ()  # Those of several canaries whose users are back in the control.
    winner: str | None = None  # The one of several that was promoted.

    def served_canaries(self, report: Report, plan: Rollout) -> list[str]:
        """Those of several that have the published share. At 1 that is never more than one."""
        running = [name for name in report.by_canary if name not in self.dropped]
        if report.by_canary and report.verdict == "stop" and not plan.shadow:
            return [str(report.canary)]  # A person who lifts the stop gets the last one back.
        if self.published_share == 1 and len(running) > 1:
            return [name for name in running if name == self.winner]
        return running


@dataclass(frozen=True)
class RolloutState:
    plan: Rollout
    report: Report  # The last look.
    decisions: Decisions
    now: float = 0.0  # The time of the last tick.
    source_holds: tuple[Reason, ...] = ()  # What was wrong with the source at the last tick.

    @property
    def finished(self) -> bool:
        return self.decisions.finished_at is not None

    @cached_property
    def served(self) -> Report:
        """The last look as it is served. Holds block `advance` and `promote`, never `stop`."""
        report, holds = self.report, tuple(self._holds())
        if self.abandoned:
            message = (
                "The traffic has left the planned split, and the controller has not called since."
                " Its rollout seems to have been aborted, replaced or promoted by hand."
            )
            hold = Reason(code="abandoned", message=message)
            return replace(report, verdict="continue", reasons=(hold,), decided=None)
        if report.verdict == "stop":
            notes = (*report.notes, *(h for h in holds if h.code in _NOTED_BESIDE_A_STOP))
            reasons = (*self.decisions.later_alarms, *report.reasons)
            return replace(report, reasons=reasons, notes=notes)
        if report.verdict == "continue":
            return replace(report, reasons=(*self._waits, *holds))
        return replace(report, verdict="continue", reasons=holds, decided=None) if holds else report

    @property
    def action(self) -> Verdict:
        """What gates and the ramp follow: the served verdict, unless a person has overridden it."""
        override = self.decisions.override
        return override.verdict if override else self.served.verdict

    @property
    def must_roll_back(self) -> bool:
        return self.action == "stop" and not self.plan.shadow

    @property
    def abandoned(self) -> bool:
        """Whether the stop may mean only that a controller has ended its rollout.

        Neither controller says when a person aborts, reverts or promotes. The split then breaks,
        which is a fault only if the controller turns out to be still rolling out.
        """
        decisions, report = self.decisions, self.report
        if report.verdict != "stop" or not decisions.driven or decisions.stop_confirmed:
            return False
        reasons = (*decisions.later_alarms, *report.reasons)
        return not decisions.override and all(each.code in _SPLIT_CODES for each in reasons)

    @property
    def rolled_back_elsewhere(self) -> bool:
        """Whether the log shows a rollback that this state knows nothing of.

        The state may be new, or restored from a backup that is older than a stop.
        """
        decisions = self.decisions
        explained = decisions.expects_zero or decisions.promoted or decisions.override
        planned = any(change.share == 0 for change in self.plan.schedule)
        return self.report.share == 0 and not (explained or planned)

    @property
    def is_untouched(self) -> bool:
        """Whether the run is in progress, and neither a stop nor a person has had a say in it."""
        decisions, stopped = self.decisions, self.report.verdict == "stop"
        return not (self.finished or stopped or decisions.paused or decisions.override)

    @property
    def may_be_recalled(self) -> bool:
        """Whether a client that was last told 0 must have had that from a state that is lost."""
        decisions = self.decisions
        is_new = self.now - (decisions.began_at or 0.0) < RECALL_SECONDS
        return decisions.assumed and is_new and self.is_untouched

    @property
    def _waits(self) -> tuple[Reason, ...]:
        """The last look's reasons. A service is not idle while users are sent to a canary."""
        decisions, reasons = self.decisions, self.report.reasons
        share = decisions.told_share or decisions.published_share * decisions.followed
        if not share or decisions.paused or self.finished or self.plan.shadow:
            return reasons
        message = (
            f"The canary was given a share of {share * 100:g}%, but only the control logs. Check"
            " that the canary is up and logging. If there is no release, set the share to 0 with"
            " `monitor share`."
        )
        unseen = Reason(code="no_canary", message=message)
        return tuple(unseen if reason.code == "idle" else reason for reason in reasons)

    @property
    def is_blind(self) -> bool:
        """Whether users may be on a canary of which nothing is being seen."""
        unseen = any(reason.code in ("no_data", "no_canary", "clock") for reason in self._waits)
        return unseen or bool(self.source_holds)

    @property
    def blind_too_long(self) -> bool:
        """Whether an automatic ramp must withdraw the canary until it can be watched again."""
        decisions, override = self.decisions, self.decisions.override
        if not self.plan.automatic or self.plan.shadow or decisions.blind_since is None:
            return False
        promoted = decisions.promoted or (override and override.verdict == "promote")
        return not promoted and self.now - decisions.blind_since >= MAX_BLIND_SECONDS

    def _holds(self) -> Iterator[Reason]:
        decisions = self.decisions
        for gap in decisions.gaps:
            message = f"{gap} Start a new run, or accept the loss with `monitor accept-gap`."
            yield Reason(code="gap", message=message)
        yield from self.source_holds
        if self.finished:
            if not decisions.promoted:
                yield Reason(
                    code="finished", message="The run was finished before it was promoted."
                )
        elif decisions.paused and decisions.recalled:
            message = (
                "This state is new, and a client was last told a share of 0, so the canary may have"
                " been stopped. To send users to it again, set the share with `monitor share`."
            )
            yield Reason(code="lost_state", message=message)
        elif decisions.paused:
            message = "A person has set the share to 0. To go on, raise it with `monitor share`."
            yield Reason(code="paused", message=message)
        elif self.rolled_back_elsewhere:
            message = (
                "The log shows the canary going back to a share of 0, so 0 is published. To send"
                " users to it again, set the share with `monitor share`."
            )
            yield Reason(code="paused", message=message)
        elif self.blind_too_long:
            message = (
                f"The canary could not be watched for {MAX_BLIND_SECONDS // 60} minutes, so 0 is"
                " published until it can."
            )
            yield Reason(code="blind", message=message)
        elif self.rests_on_old_events:
            message = (
                "The events that passed are dated over a day before this run began, so they"
                " come from another release or their clock is wrong. Start a new run with"
                " `monitor start`."
            )
            yield Reason(code="old_events", message=message)
        elif self._decided_at_another_share():
            seen = (self.report.decided or self.report).share
            yield _other_share(decisions.told_share or 0.0, seen or 0.0)

    @property
    def rests_on_old_events(self) -> bool:
        began_at, decided = self.decisions.began_at, self.report.decided
        if not self.plan.automatic or began_at is None or decided is None or decided.time is None:
            return False
        return decided.time < began_at - _MAX_CLOCK_ERROR

    def _decided_at_another_share(self) -> bool:
        told, report = self.decisions.told_share, self.report
        is_led = self.plan.automatic or told is not None
        if report.verdict == "promote" and is_led and not self.decisions.promoted:
            return (told or 0.0) < self.plan.last_share - _SHARE_PRECISION
        return report.verdict == "advance" and not same_share(told, report.share)


def _other_share(told: float, seen: float) -> Reason:
    if seen <= told + _SHARE_PRECISION:
        message = f"The share is now {told * 100:g}%: waiting for its events."
        return Reason(code="next_stage", message=message)
    message = (
        f"The events that passed were served at {seen * 100:g}%, but this run's"
        f" share is {told * 100:g}%, so they may come from another release. If they"
        " do, start a new run. Otherwise, set this run's share with `monitor"
        " share`."
    )
    return Reason(code="untold_share", message=message)


def by_whom(name: str | None) -> str:
    """The words that follow "Stopped" or "Overridden"."""
    return f" by {name}" if name else ""


def same_share(told: float | None, seen: float | None) -> bool:
    """Whether the share that was `seen` is the one that we were `told`, if we were told any."""
    return told is None or (seen is not None and math.isclose(told, seen, abs_tol=_SHARE_PRECISION))
