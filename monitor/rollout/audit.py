"""A run's audit log: all that shaped it besides its events, so that it can be recomputed."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from monitor.arrays import Rows
from monitor.contract import Contract
from monitor.decide.report import Report, Verdict
from monitor.events.batch import Events
from monitor.snapshot.shard import Absence
from monitor.sources.source import SOURCE_STRIDE

Offsets = dict[str, int]  # By partition, as "3", or "orders/3" in a source of outcomes.


class Step(msgspec.Struct, frozen=True, kw_only=True, tag_field="step"):
    """It happened when the messages below `offsets` had been counted, and no others."""

    offsets: Offsets


class Looked(Step, frozen=True, kw_only=True, tag="looked"):
    """A look at which a verdict fell that later looks remember."""

    verdict: Verdict
    share: float | None
    away: tuple[str, ...] = ()


class Told(Step, frozen=True, kw_only=True, tag="told"):
    share: float
    at: float


class Stopped(Step, frozen=True, kw_only=True, tag="stopped", omit_defaults=True):
    message: str
    canary: str | None = None  # One of several.


class Forewarned(Step, frozen=True, kw_only=True, tag="forewarned"):
    """The messages that waited for a lagging partition, up to `ahead`, passed a `max_events`."""

    ahead: Offsets


class Began(Step, frozen=True, kw_only=True, tag="began"):
    """Shards began to count here. One process might put a late canary's start elsewhere."""

    absence: Absence


class Journal(msgspec.Struct, frozen=True, kw_only=True):
    firsts: Offsets = {}
    offsets: Offsets = {}
    away: tuple[str, ...] = ()  # The sources that could not be read.
    steps: tuple[Looked | Told | Stopped | Forewarned | Began, ...] = ()
    first_method: int | None = None  # The method that began the run, if it was upgraded since.


class VerdictChange(NamedTuple):
    """A look that changed the verdict, and the journal just before it."""

    report: Report
    journal: Journal


class AuditLog:
    """A runner tells it what it does. Each partition's events must come in order of position."""

    def __init__(self, journal: Journal, last: Report) -> None:
        self.journal = journal
        self.changes: list[VerdictChange] = []  # For the caller to take away.
        self._verdict, self._stopped = _verdict(last), last.stopped_canaries
        self._lasting = _lasting(last)

    def counted(self, firsts: Offsets, ends: Offsets) -> None:
        journal = self.journal
        self.journal = replace(
            journal, firsts=firsts | journal.firsts, offsets=journal.offsets | ends
        )

    def filtered(self, firsts: Offsets, ends: Offsets) -> None:
        """As `counted`, for messages that may lie on either side of those counted so far."""
        known = self.journal
        firsts = {lane: min(at, known.firsts.get(lane, at)) for lane, at in firsts.items()}
        ends = {lane: max(at, known.offsets.get(lane, at)) for lane, at in ends.items()}
        self.journal = replace(known, firsts=known.firsts | firsts, offsets=known.offsets | ends)

    def looked(self, report: Report) -> None:
        verdict, stopped = _verdict(report), report.stopped_canaries
        changed = (verdict, stopped) != (self._verdict, self._stopped)
        fallen = _lasting(report) - self._lasting
        if not (changed or fallen):
            return
        self._verdict, self._stopped, self._lasting = verdict, stopped, self._lasting | fallen
        if changed:
            self.changes.append(VerdictChange(report, self.journal))
        looks = [step for step in self.journal.steps if isinstance(step, Looked)]
        known = bool(looks) and (looks[-1].verdict, looks[-1].share) == verdict
        if fallen or (report.decided and not known):
            self._note(Looked, verdict=verdict[0], share=verdict[1], away=self.journal.away)

    def told(self, share: float, at: float) -> None:
        told = [step for step in self.journal.steps if isinstance(step, Told)]
        if not told or told[-1].share != share or at < told[-1].at:
            self._note(Told, share=share, at=at)

    def began(self, absence: Absence) -> None:
        """An idle run begins anew again and again, and of those in a row only the last matters."""
        steps = self.journal.steps
        if [step.absence for step in steps if isinstance(step, Began)][-1:] != [absence]:
            if steps and isinstance(steps[-1], Began):
                self.journal = replace(self.journal, steps=steps[:-1])
            self._note(Began, absence=absence)

    def marked_away(self, sources: tuple[str, ...]) -> None:
        self.journal = replace(self.journal, away=sources)

    def stopped(self, message: str, canary: str | None = None) -> None:
        if self._verdict[0] != "stop":
            self._note(Stopped, message=message, canary=canary)

    def forewarned(self, firsts: Offsets, ahead: Offsets) -> None:
        self.counted(firsts, {})
        self._note(Forewarned, ahead=ahead)

    def _note(self, kind: type[Looked | Told | Stopped | Forewarned | Began], **what: Any) -> None:
        step = kind(offsets=self.journal.offsets, **what)
        self.journal = replace(self.journal, steps=(*self.journal.steps, step))


def lanes(contract: Contract, events: Events) -> tuple[Rows, list[str]]:
    """The names of the partitions that occur, and before that each event's place among them."""
    sources = ["", *(f"{name}/" for name in contract.sources)]
    numbers = events.partition.astype(np.intp)
    if contract.sources:
        numbers = numbers % SOURCE_STRIDE * len(sources) + events.source
    occurs = np.bincount(numbers) > 0
    used = np.flatnonzero(occurs).tolist()
    names = [f"{sources[lane % len(sources)]}{lane // len(sources)}" for lane in used]
    return (occurs.cumsum() - 1).take(numbers), names


def spans(contract: Contract, events: Events) -> tuple[Offsets, Offsets]:
    """By partition: the first event's position, and the one after the last's."""
    places, names = lanes(contract, events)
    firsts, ends = np.full(len(names), np.iinfo(np.int64).max), np.zeros(len(names), np.int64)
    np.minimum.at(firsts, places, events.position)
    np.maximum.at(ends, places, events.position + 1)
    return dict(zip(names, firsts.tolist(), strict=True)), dict(
        zip(names, ends.tolist(), strict=True)
    )


def _lasting(report: Report) -> set[tuple[str, str, float | None]]:
    """The verdicts on several canaries that later looks remember."""
    return {(name, *_verdict(each)) for name, each in report.by_canary.items() if each.decided}


def _verdict(report: Report) -> tuple[str, float | None]:
    """An `advance` at another share is another verdict."""
    return report.verdict, report.decided.share if report.decided else None
