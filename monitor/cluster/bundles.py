"""Checked events on their way through the shuffle topic, from a router to a shard."""

import dataclasses
from collections import deque
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from monitor.arrays import Floats, Rows
from monitor.events.batch import Events
from monitor.events.columns import Column

NO_OFFSETS: Rows = np.empty(0, np.int64)


class Steps(msgspec.Struct, frozen=True, array_like=True):
    """Offsets in order, as a rule in a byte each.

    >>> steps = Steps.of(np.array([7000, 7001, 7001, 7004]))
    >>> len(steps.data), steps.offsets()
    (4, array([7000, 7001, 7001, 7004]))
    """

    first: int
    width: int
    data: bytes

    @classmethod
    def of(cls, offsets: Rows) -> "Steps":
        steps = np.diff(offsets, prepend=offsets[0])
        width = np.min_scalar_type(steps.max()).itemsize
        return cls(int(offsets[0]), width, steps.astype(f"<u{width}").tobytes())

    def offsets(self) -> Rows:
        steps = np.frombuffer(self.data, f"<u{self.width}")
        offsets: Rows = self.first + steps.cumsum(dtype=np.int64)
        return offsets


class Bundle(msgspec.Struct, frozen=True, kw_only=True):
    """One shard's part of some messages, even if that is nothing.

    Each event keeps its offset in the events' own topic. So a shard knows both what it has had
    before and what it has missed, and counts each event exactly once however often it is sent.
    """

    key: str
    spans: dict[int, tuple[int, int]]  # By partition: the first offset, and that after the last.
    events: bytes = b""  # In Arrow's format. Each partition's are in order.
    filtered: dict[int, Steps] = {}  # By partition, the offsets of what the filters left out.
    fields: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    rewound: bool = False


def encode_events(events: Events, written: Floats) -> bytes:
    if not len(events):
        return b""
    columns: dict[str, Column] = {"written": written}
    for name in (field.name for field in dataclasses.fields(Events)):
        if isinstance(part := getattr(events, name), dict):
            columns |= {f"{name}/{key}": column for key, column in part.items()}
        elif part is not None:
            columns[name] = part
    batch, sink = pa.record_batch(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())


def decode_events(data: bytes, like: Events) -> tuple[Events, Floats]:
    """`like` is any events of the same contract. Also gives when each was written."""
    batch = pa.ipc.open_stream(data).read_next_batch()
    batch.validate(full=True)

    def column(name: str, example: object) -> Column:
        if isinstance(example, dict):
            return {key: column(f"{name}/{key}", each) for key, each in example.items()}
        if name not in batch.schema.names:
            return None
        return batch[name] if isinstance(example, pa.Array) else np.array(batch[name])

    names = (field.name for field in dataclasses.fields(Events))
    events = Events(*(column(name, getattr(like, name)) for name in names))
    return events, column("written", None)


class Backlog:
    """One partition's events that have been read and wait for a mark, with their writing times.

    Of those that the run's filters leave out, only the offsets are kept.
    """

    def __init__(self, read: int) -> None:
        self.read, self.size = read, 0
        self._batches: deque[tuple[Events, Floats]] = deque()
        self._filtered: deque[Rows] = deque()

    def add(
        self, events: Events | None, written: Floats, read: int, filtered: Rows = NO_OFFSETS
    ) -> None:
        """The messages below `read`, from no later than the first that is lacking."""
        if events:
            new = slice(int(events.position.searchsorted(self.read)), None)
            if written[new].size:
                self._batches.append((events[new], written[new]))
                self.size += written[new].size
        if (filtered := filtered[filtered.searchsorted(self.read) :]).size:
            self._filtered.append(filtered)
            self.size += filtered.size
        self.read = max(self.read, read)

    @property
    def batches(self) -> Iterator[Events]:
        return (events for events, _ in self._batches)

    @property
    def span(self) -> tuple[int, int] | None:
        """The offset of the first message that waits, and that after the last."""
        offsets = [*(events.position for events in self.batches), *self._filtered]
        if not offsets:
            return None
        return int(min(each[0] for each in offsets)), int(max(each[-1] for each in offsets)) + 1

    def take(self, below: int) -> list[tuple[Events, Floats]]:
        taken = []
        while self._batches and (count := self._batches[0][0].position.searchsorted(below)):
            events, written = self._batches.popleft()
            if count < len(events):
                self._batches.appendleft((events[count:], written[count:]))
                events, written = events[:count], written[:count]
            taken.append((events, written))
            self.size -= len(events)
        return taken

    def take_filtered(self, below: int) -> Rows:
        taken = [NO_OFFSETS]
        while self._filtered and (count := int(self._filtered[0].searchsorted(below))):
            offsets = self._filtered.popleft()
            if count < offsets.size:
                self._filtered.appendleft(offsets[count:])
            taken.append(offsets[:count])
            self.size -= count
        return np.concatenate(taken)
