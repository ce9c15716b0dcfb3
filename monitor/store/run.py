"""What is stored of a run, beside its experiment's state. A new field needs a default."""

from typing import Literal

import msgspec

from monitor.contract import Run
from monitor.decide.record import Trial
from monitor.decide.report import Verdict
from monitor.pacing import Pacer
from monitor.sources.source import Position
from monitor.store.journal import Journal
from monitor.trail import Trail


class Override(msgspec.Struct, frozen=True, kw_only=True):
    """A person's last word. It is recorded beside the verdict, which it does not change."""

    verdict: Literal["continue", "advance", "promote"]
    reason: str
    at: float
    of_stop: bool  # Whether the run had stopped by then.
    share: float | None = None  # That of the stage seen in the events by then.
    breached: tuple[str, ...] = ()  # The metrics and checks that had called for a stop by then.


class Acceptance(msgspec.Struct, frozen=True, kw_only=True):
    """A person's word that these gaps need not hold the run."""

    gaps: tuple[str, ...]
    reason: str
    at: float


class Sharding(msgspec.Struct, frozen=True, kw_only=True):
    """Of a run that workers count."""

    key: str  # Names its state among theirs. No other run has it, whatever its name and id.
    starts: dict[int, int] = {}  # Where it begins in each partition, once that is known.
    refusal: str | None = None  # Why its shards can never again be merged.


class StoredRun(msgspec.Struct, frozen=True, kw_only=True):
    """Times are the wall clock's."""

    experiment: str
    run: Run
    contract_text: str
    origin: str
    candidate: str | None = None
    trials: tuple[Trial, ...] = ()  # Its earlier runs.

    position: Position  # Of the first messages that the state does not hold.
    sharding: Sharding | None = None
    pacer: Pacer = msgspec.field(default_factory=Pacer)
    history_from: float | None = None
    history_read: bool = False
    written_at: float | None = None  # Of the newest message that counted.
    gaps: tuple[str, ...] = ()  # Those not accepted.
    accepted: tuple[Acceptance, ...] = ()
    journal: Journal = Journal()
    trail: Trail = ()

    told_share: float | None = None  # By the ramp, a gate or a person. A stop leaves it be.
    published_share: float = 0.0
    override: Override | None = None
    announced: tuple[Verdict, Verdict] = ("continue", "continue")  # The verdict and the action.
    promoted: bool = False  # Whether `promote` was served, with no finding against it since.
    stopped_at: float | None = None
    breached_later: tuple[str, ...] = ()  # Those whose call ended an override of the stop.
    finished_at: float | None = None
    closed: bool = False  # Whether Flagger has said that its rollout is over.
    stored_at: float = 0.0
