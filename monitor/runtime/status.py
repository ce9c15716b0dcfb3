"""What the service says of a run: its last look, judged against the wall clock when asked.

Nothing here needs the reader to be alive, so one that is stuck cannot leave `promote` standing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from monitor.contract import Contract
from monitor.contract.values import Duration
from monitor.decide.report import Reason, Report, Verdict
from monitor.store.run import StoredRun

HOLD_CODES = ("lag", "stale", "gap", "shards", "next_stage", "finished")
_LASTING = ("gap", "shards")  # These holds are noted beside a stop too.
_SAME_SHARE = 1e-6  # Events' shares are rounded to this.


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    stale_after: float = 300
    max_lag: float = 10
    checkpoint_every: float = 5
    history: float = 3600


@dataclass(frozen=True)
class Progress:
    """How this process is getting on with a run's source."""

    caught_up_at: float | None = None
    lag_messages: int = 0
    problem: str | None = None
    slowest: str | None = None  # The source of outcomes that the rest wait for.


@dataclass(frozen=True)
class Status:
    contract: Contract
    stored: StoredRun
    report: Report
    progress: Progress
    timing: Timing

    @property
    def finished(self) -> bool:
        return self.stored.finished_at is not None

    def at(self, now: float) -> "Served":
        lagging = self._older(self.progress.caught_up_at, now - self.timing.max_lag)
        stale = self._older(self.stored.written_at, now - self.timing.stale_after)
        holds, report = self._holds(now, lagging, stale), self.report
        if self.stored.accepted or self.stored.trials:
            report = replace(report, notes=(*report.notes, *self._notes()))
        if report.verdict == "stop":
            report = replace(
                report, notes=(*report.notes, *(h for h in holds if h.code in _LASTING))
            )
            report = replace(report, reasons=(*self._later_harm(), *report.reasons))
        elif report.verdict == "continue":
            report = replace(report, reasons=(*report.reasons, *holds))
        elif holds:
            report = replace(report, verdict="continue", reasons=holds, decided=None)
        override = self.stored.override
        return Served(
            self, report, override.verdict if override else report.verdict, lagging, stale
        )

    def _older(self, moment: float | None, than: float) -> bool:
        return not self.finished and (moment is None or moment < than)

    def _holds(self, now: float, lagging: bool, stale: bool) -> tuple[Reason, ...]:
        stored, report = self.stored, self.report
        remedy = "Start a new run, or accept the loss with `monitor accept-gap`."
        holds = [("gap", f"{gap} {remedy}") for gap in stored.gaps]
        if stored.sharding and stored.sharding.refusal:
            holds.append(("shards", stored.sharding.refusal))
        elif lagging:
            holds.append(("lag", self._lag(now)))
        if stale:
            holds.append(("stale", self._staleness(now)))
        if self.finished and not stored.promoted:
            holds.append(("finished", "The run was finished before it was promoted."))
        elif report.verdict == "advance" and not same_share(stored.told_share, report.share):
            share = f"{(stored.told_share or 0) * 100:g}%"
            holds.append(("next_stage", f"The share is now {share}: waiting for its events."))
        return tuple(Reason(code=code, message=message) for code, message in holds)

    def _later_harm(self) -> Iterator[Reason]:
        for name in self.stored.breached_later:
            message = f"{name} called for a stop after the first was overridden, which ended that."
            metric = name if name in self.contract.metrics else None
            yield Reason(code="breach" if metric else name, metric=metric, message=message)

    def _notes(self) -> Iterator[Reason]:
        for each in self.stored.accepted:
            message = f"{' '.join(each.gaps)} Accepted: {each.reason}"
            yield Reason(code="gap_accepted", message=message)
        if trials := self.stored.trials:
            message = (
                f"This is try {len(trials) + 1} of this candidate, and the last ended in"
                f" {trials[-1].decision}. The error rates hold for each try, and add up over them."
            )
            yield Reason(code="retry", message=message)

    def _lag(self, now: float) -> str:
        progress = self.progress
        since = "since the monitor started"
        if progress.caught_up_at is not None:
            since = f"for {Duration(now - progress.caught_up_at)}"
        cause = progress.problem or f"{progress.lag_messages:,} messages are known to be left"
        if progress.slowest and not progress.problem:
            cause += f", and the source {progress.slowest} is furthest behind"
        return f"Reading has not caught up {since}: {cause}."

    def _staleness(self, now: float) -> str:
        if self.stored.written_at is None:
            return "No message has counted for this run yet."
        return (
            f"The newest message was produced {Duration(now - self.stored.written_at)} ago;"
            f" --stale-after accepts {Duration(self.timing.stale_after)}."
        )


@dataclass(frozen=True)
class Served:
    """A status at one moment. `action` is the verdict, unless a person has overridden it."""

    status: Status
    report: Report
    action: Verdict
    lagging: bool
    stale: bool

    @property
    def shadow(self) -> bool:
        return self.status.contract.rollout.shadow


def same_share(told: float | None, seen: float | None) -> bool:
    """Whether the share that was `seen` is the one that we were `told`, if we were told any."""
    return told is None or (seen is not None and math.isclose(told, seen, abs_tol=_SAME_SHARE))
