"""What the decider and the workers tell each other. A new field needs a default."""

import msgspec

from monitor.cluster.bundles import Bundle
from monitor.contract import Run
from monitor.sources.source import Position


class Horizon(msgspec.Struct, frozen=True, kw_only=True):
    """How far workers are to read beyond a cut. They count none of that."""

    ends: dict[int, int]  # No further than these offsets,
    events: int  # nor than so many of the run's own events in a partition.
    grid: float  # The seconds of event time in a tick.


class Outlook(msgspec.Struct, frozen=True, array_like=True):
    """The run's own events that follow a cut in one partition."""

    ticks: list[float]  # Their times, rounded down to the grid. They rise.
    counts: list[int]
    offsets: list[int]  # Where each tick begins, and then where the last ends.


class Mark(msgspec.Struct, frozen=True, kw_only=True):
    """A place in the log at which each shard of a run is to be summarised."""

    number: int
    cut: dict[int, int]  # By partition, the first offset that is left out.
    norms: bytes
    is_merged: bool = False  # Whether the decider has the summaries, and needs none.
    horizon: Horizon | None = None  # If outlooks are wanted.
    forewarns: bool = False  # Whether what is read beyond the cut counts toward a `max_events`.
    since: dict[int, int] = {}  # From where routers must send.
    shuffle: Position = Position()  # All that they send for this mark lies after it.


class Routing(msgspec.Struct, frozen=True, kw_only=True):
    """Of a run that is repartitioned. Its partitions are numbered as in a `JoinedSource`."""

    shards: tuple[int, ...]  # Partitions of the shuffle topic, and of the state topic.
    topics: dict[int, tuple[str, str]]  # By source, with the exposures' at 0: a name and an id.
    partitions: tuple[int, ...]


class Ask(msgspec.Struct, frozen=True, kw_only=True):
    """All that a worker needs to know of a run."""

    key: str
    contract_text: str
    run: Run
    log: str
    starts: dict[int, int]
    lane: str  # Runs of one lane are at about the same place in the log, and share a reader.
    marks: tuple[Mark, ...]  # To be answered in this order.
    routing: Routing | None = None
    scouting: bool = False  # It is no run and has no shards: routers reply with sightings.


class Assignment(msgspec.Struct, frozen=True, kw_only=True):
    """It replaces the one before. The state of a run that it does not name is deleted."""

    topic: str
    partitions: int  # The state topic, whose partitions are handed out, may have more.
    asks: tuple[Ask, ...]


class Place(msgspec.Struct, frozen=True, kw_only=True):
    """How far a shard has counted, and what it has met on the way."""

    offset: int
    span: tuple[int, int] | None = None  # Its first message's offset, and that after its last.
    foreseen: tuple[int, int] | None = None  # The same, of those last used to forewarn.
    written_at: float | None = None  # Of the newest message that counted.
    gaps: tuple[str, ...] = ()
    rewound: bool = False  # Whether offsets that it counted have been given out again.
    events: int = 0  # All that it has counted, whether or not they were of use.
    filtered: int = 0  # Those of them that the run's filters left out.
    # For a repartitioned run, in place of `offset` and `span`.
    offsets: dict[int, int] = {}
    firsts: dict[str, int] = {}
    ends: dict[str, int] = {}


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """A shard that is already past a mark answers from where it is."""

    key: str
    partition: int
    mark: int
    place: Place
    summary: bytes
    outlook: Outlook | None = None


class Routed(msgspec.Struct, frozen=True, kw_only=True):
    """A router has sent one partition's events up to a mark."""

    key: str
    partition: int
    mark: int
    outlook: Outlook


class ShardError(msgspec.Struct, frozen=True, kw_only=True):
    """Why a shard cannot answer."""

    key: str
    partition: int
    problem: str
    source: int = 0  # If it is only a source of outcomes that cannot be read, its number.


class Replies(msgspec.Struct, frozen=True, kw_only=True):
    answers: tuple[Answer, ...] = ()
    routed: tuple[Routed, ...] = ()
    errors: tuple[ShardError, ...] = ()
    sightings: tuple[Bundle, ...] = ()
