"""What is stored of a run, beside its engine's state. A new field needs a default."""

import msgspec

from monitor.contract import Run
from monitor.decide.record import Trial
from monitor.rollout.audit import Journal
from monitor.rollout.schedule import Pacer
from monitor.rollout.state import Decisions
from monitor.rollout.trail import Trail
from monitor.rollout.zones import Period, ZoneShift
from monitor.sources.source import Position


class Sharding(msgspec.Struct, frozen=True, kw_only=True):
    """Of a run that workers count."""

    key: str  # Names its state among theirs. No other run has it, whatever its name and id.
    starts: dict[int, int] = {}  # Where it begins in each partition, once that is known.
    routed: bool = False  # Whether its events are repartitioned.
    shards: tuple[int, ...] = ()  # If so, the partitions that they go to, once those are known.
    logs: dict[int, str] = {}  # By source, the id of its topic.
    stopgap: "Sharding | None" = None  # The shards that watch the run while these catch up.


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
    written_by: tuple[int, float] | None = None  # As in the position at which it began.
    history_read: bool = False
    written_at: float | None = None  # Of the newest message that counted.
    zone_shift: ZoneShift | None = None
    unproven: tuple[Period, ...] = ()  # When earlier runs served a canary that did not pass.
    journal: Journal = Journal()
    trail: Trail = ()

    decisions: Decisions = Decisions()
    failed: bool = False  # Whether it was changed while its engine was out of action.
    stored_at: float = 0.0
