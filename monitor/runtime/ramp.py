"""What follows from a verdict for the share and for an override. Nothing here has any effect."""

from typing import Literal

from msgspec.structs import replace

from monitor.contract import Rollout
from monitor.decide.report import STOP_CODES
from monitor.runtime.status import Served, Status, same_share
from monitor.store.run import Override, StoredRun


def next_share(rollout: Rollout, share: float) -> float:
    """The stage after that of `share`; after the last, everyone.

    >>> [next_share(Rollout(shares=(0.01, 0.5)), share) for share in (0, 0.01, 0.5)]
    [0.01, 0.5, 1.0]
    """
    later = (s for s in rollout.compared_shares if s > share and not same_share(s, share))
    return next(later, 1.0)


def tell(stored: StoredRun, share: float) -> StoredRun:
    """Move to another stage, where an override of `advance` no longer holds."""
    moved = stored.told_share not in (None, share)
    return replace(_leave_stage(stored) if moved else stored, told_share=share)


def overriding(
    status: Status, verdict: Literal["continue", "advance", "promote"], reason: str, now: float
) -> Override:
    """A person's word, with what they could see when they gave it."""
    return Override(
        verdict=verdict,
        reason=reason,
        at=now,
        of_stop=status.stored.stopped_at is not None,
        share=status.report.share,
        breached=_breached(status),
    )


def review(status: Status, now: float) -> StoredRun:
    """An override ends at harm that its author had not seen, or with the stage that it was for."""
    stored, report, override = status.stored, status.report, status.stored.override
    if report.verdict == "stop" and stored.stopped_at is None:
        return replace(stored, stopped_at=now, override=None)
    if override is None:
        return stored
    # A stop keeps its first reasons, so later harm shows only in the alarms.
    if unseen := tuple(name for name in _breached(status) if name not in override.breached):
        return replace(stored, override=None, breached_later=(*stored.breached_later, *unseen))
    if stored.told_share is None and report.share != override.share:
        return _leave_stage(stored)
    return stored


def climb(served: Served, now: float) -> StoredRun:
    """Take the automatic ramp's step, if one is due, and say which share to publish."""
    stored, rollout = served.status.stored, served.status.contract.rollout
    action = "continue" if served.shadow else served.action
    if rollout.automatic and action in ("advance", "promote"):
        share = 1.0 if action == "promote" else next_share(rollout, stored.told_share or 0.0)
        stored = tell(stored, share)
    # Data that goes stale after a promotion does not take it back; a later finding does.
    promoted = served.status.report.verdict == "promote" and (
        stored.promoted or served.report.verdict == "promote"
    )
    share = _planned_share(rollout, now) if stored.told_share is None else stored.told_share
    return replace(stored, promoted=promoted, published_share=0.0 if action == "stop" else share)


def _breached(status: Status) -> tuple[str, ...]:
    """The metrics, and the checks of the split, that have called for a stop."""
    report = status.report
    stops = (*report.alarms, *(report.reasons if report.verdict == "stop" else ()))
    now = (reason.metric or reason.code for reason in stops if reason.code in STOP_CODES)
    return tuple(dict.fromkeys((*status.stored.breached_later, *now)))


def _leave_stage(stored: StoredRun) -> StoredRun:
    override = stored.override
    if override and override.verdict == "advance":
        override = replace(override, verdict="continue") if override.of_stop else None
    return replace(stored, override=override)


def _planned_share(rollout: Rollout, now: float) -> float:
    if rollout.schedule:
        past = [(change.at, change.share) for change in rollout.schedule if change.at <= now]
        return max(past)[1] if past else 0.0
    declared = [share for share in rollout.shares if share > 0]
    return declared[0] if len(declared) == 1 else 0.0
