"""What a shard tells its decider besides its sums: the times by which only the whole can judge."""

from typing import NamedTuple

from msgspec import Struct

from monitor.arrays import Floats
from monitor.snapshot.clock import Clock


class Ballot(NamedTuple):
    """A shard's evidence of when the log began and where it is now."""

    firsts: tuple[float, ...]  # The times of its first events, in the log's order.
    lasts: tuple[float, ...]
    peak: float  # The latest time that has had a majority in the shard.


class Alone(NamedTuple):
    """What the control served in one stage of a shard that waited for the canary."""

    share: float
    start: float
    seen: list[float]  # When its users were last seen. A long wait keeps only the latest.


class Wait(NamedTuple):
    """It ended with one of the canary's first events in a shard."""

    until: float  # The log's time just before that event.
    dated: float  # The event's own.
    stages: tuple[Alone, ...]


class Absence(Struct, frozen=True):
    """If the canary came late: until when it was absent, and what the shards then forgot."""

    absent_until: float | None = None
    sightings: int = 0
    rejected: dict[str, int] = {}


class Flow(Struct, frozen=True):
    """The outcomes of one source."""

    events: int = 0
    matched: int = 0
    clock: Clock = Clock()

    def __add__(self, other: "Flow") -> "Flow":
        return Flow(
            self.events + other.events, self.matched + other.matched, self.clock + other.clock
        )


class ShardTimes(Struct, frozen=True, eq=False):
    ballot: Ballot | None = None
    flows: dict[str | None, Flow] = {}  # By source. None: the exposures' own windows.
    # By canary and share: when its first `min_users` users came. Only where a delay needs it.
    entered: dict[int, dict[float, Floats]] = {}
    waits: tuple[Wait, ...] = ()
