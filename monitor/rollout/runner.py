"""Drives one run, for the service, `replay`, `demo`, `calibrate` and `verify` alike."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from msgspec.structs import replace

from monitor.contract import Contract, Run
from monitor.decide.report import Report
from monitor.engine import Engine
from monitor.events.batch import Events, Rejection
from monitor.rollout.audit import AuditLog, Journal, Offsets, spans
from monitor.rollout.machine import Cause, Effect, StopEngine, TellEngine, Tick, transition
from monitor.rollout.schedule import Pacer
from monitor.rollout.state import Decisions, RolloutState
from monitor.rollout.trail import Trail, extended, with_curves


class Runner:
    """Gives events to the engine, looks on schedule, and gives each look to the state machine.

    It has no clock: the time comes with each `Tick`. Effects on the engine it carries out itself,
    and it leaves the others in `effects` for its owner. Not thread-safe.

    A run that is finished, or whose counting has failed, has no engine. It still takes commands.
    """

    def __init__(
        self,
        engine: Engine | None,
        state: RolloutState,
        *,
        pacer: Pacer | None = None,
        audit: AuditLog | None = None,
        trail: Trail | None = None,
    ) -> None:
        """An `audit` log and a `trail` of looks are kept only if they are given."""
        self.state, self.audit, self.trail = state, audit, trail
        self.pacer = replace(pacer) if pacer else Pacer()
        self.effects: list[Effect] = []
        self.has_news = True  # Whether anything has changed since the last look.
        self._engine = engine

    @classmethod
    def new(cls, contract: Contract, run: Run | None = None, *, merged: bool = True) -> Self:
        """For a log that is read after the fact, where no share follows from the verdicts."""
        engine = Engine(contract, run, merged=merged)
        return cls(engine, RolloutState(contract.rollout, engine.look(), Decisions()))

    @property
    def has_engine(self) -> bool:
        return self._engine is not None

    @property
    def engine(self) -> Engine:
        assert self._engine, "this run counts no more"
        return self._engine

    @property
    def report(self) -> Report:
        return self.state.report

    @property
    def journal(self) -> Journal:
        return self.audit.journal if self.audit else Journal()

    def count(self, events: Events, *, every: bool = True) -> Iterator[Report]:
        """Add events, and yield the report of each look that the schedule puts among them.

        Unless `every` one is wanted, a look that decides nothing gets no report. The audit log and
        the trail then lack it, and `report` is out of date until the next `look`.
        """
        start = 0
        for cut in self.cuts(events, self.pacer):
            self.add(events[start:cut])
            start = cut
            if every or self.engine.would_decide():
                yield self.look()
        self.add(events[start:])

    def cuts(self, events: Events, pacer: Pacer) -> list[int]:
        """Where the schedule looks. Other experiments' events have no say in it."""
        canaries, own = self.engine.contract.canaries, events.rejection != Rejection.FILTERED
        if own.all():
            return pacer.cuts(events.time, canaries)
        rows = np.flatnonzero(own)
        cuts: list[int] = rows[pacer.cuts(events.time.take(rows), canaries)].tolist()
        return cuts

    def add_filtered(self, count: int, firsts: Offsets, ends: Offsets) -> None:
        """Count messages that the contract's filters left out. They are no news."""
        if self.audit:
            self.audit.filtered(firsts, ends)
        self.engine.add_filtered(count)

    def add(self, events: Events) -> None:
        """Add events with no look."""
        if self.audit and len(events):
            self.audit.counted(*spans(self.engine.contract, events))
        self.engine.add(events)
        self.has_news = True

    def look(self) -> Report:
        report = self._engine.look() if self._engine else self.report
        self.has_news = False
        if self.audit:
            self.audit.looked(report)
        if self.trail is not None:
            self.trail = extended(self.trail, report)
            if engine := self._engine:
                self.trail = with_curves(self.trail, engine.contract, report, engine.snapshot)
        self.apply(report)
        return report

    def apply(self, cause: Cause) -> None:
        self.state, effects = transition(self.state, cause)
        for effect in effects:
            match effect:
                case StopEngine(reason, canary):
                    self.stop(reason, canary)
                    self.look()
                case TellEngine(share):
                    self.tell_share(share, self.state.now)
                case _:
                    self.effects.append(effect)

    def stop(self, reason: str, canary: str | None = None) -> None:
        if self._engine:
            self._engine.stop(reason, canary)
        if self.audit:
            self.audit.stopped(reason, canary)

    def tell_share(self, share: float, at: float) -> None:
        if self._engine:
            self._engine.tell_share(share, at)
            if self.audit:
                self.audit.told(share, at)

    def mark_away(self, sources: Iterable[str]) -> None:
        """Say which sources of outcomes cannot be read."""
        if (sources := set(sources)) != set(self.engine.away):
            self.engine.mark_away(sources)
            self.has_news = True
            if self.audit:
                self.audit.marked_away(tuple(self.engine.away))

    @property
    def may_forewarn(self) -> bool:
        metrics = self.engine.contract.metrics.values()
        return self.report.verdict != "stop" and any(m.max_events is not None for m in metrics)

    def forewarn(self, waiting: Events) -> bool:
        """Whether events that wait for a lagging partition already pass a `max_events`."""
        passed = self.engine.forewarn(waiting)
        if passed and self.audit:
            self.audit.forewarned(*spans(self.engine.contract, waiting))
        return passed


class SimulatedRamp:
    """A runner under an automatic ramp, whatever its contract says, for made-up traffic."""

    def __init__(self, contract: Contract) -> None:
        self.runner = runner = Runner.new(contract, merged=False)
        shares = contract.rollout.compared_shares
        plan = replace(contract.rollout, shares=shares, schedule=(), automatic=True, shadow=False)
        decisions = Decisions(told_share=shares[0], published_share=shares[0])
        runner.state = RolloutState(plan, runner.report, decisions)

    @property
    def share(self) -> float:
        """The share at which the next events are to be served."""
        return self.runner.state.decisions.published_share

    def step(self) -> None:
        """Act on the last look. Events carry their share, so the engine need not be told it."""
        self.runner.state, _ = transition(self.runner.state, Tick(0.0))
