"""Clients that hang, or keep silent."""

import itertools
import threading
from types import SimpleNamespace

import pytest

from monitor.cluster import deadline
from monitor.sources.source import EndOffsets, Messages, Position, Reading, Unavailable


class Slow:
    """Partition 0 moves on with each read. Partition 1 ends at `end`, and never moves."""

    def __init__(self, position, end):
        self.began_at, self.offsets, self.end = position.offsets, position.offsets, end
        self.awake, self.closed = threading.Event(), threading.Event()
        self.awake.set()

    def read(self, paused):
        self.awake.wait()
        self.offsets = self.offsets | {0: self.offsets[0] + 1}
        ends = EndOffsets({0: 1000, 1: self.end}, 0.0)
        return Reading(Messages(), Position("log", self.offsets), ends)

    def close(self):
        self.closed.set()


def opened(end):
    clients = []

    def open_at(position):
        clients.append(Slow(position, end))
        return clients[-1]

    return deadline.BoundedSource(open_at, Position("log", {0: 0, 1: 5})), clients


@pytest.fixture(autouse=True)
def each_read_takes_five_seconds(monkeypatch):
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=itertools.count(0, 5).__next__))


def test_a_read_that_hangs_is_left_behind_and_nothing_is_skipped(monkeypatch):
    source, clients = opened(end=5)
    source.read(())
    clients[0].awake.clear()
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="has not answered"):  # noqa: PT012
        patch.setattr(deadline, "DEADLINE_SECONDS", 0.01)
        source.read(())
    assert source.read(()).position.offsets == {0: 2, 1: 5}
    assert not clients[0].closed.is_set()  # librdkafka must not be closed during a call.
    clients[0].awake.set()
    assert clients[0].closed.wait(10)


def test_a_partition_that_keeps_its_messages_back_gets_a_new_client():
    source, clients = opened(end=6)
    with pytest.raises(Unavailable, match="partition 1 has messages"):
        [source.read(()) for _ in range(15)]
    source.read(())
    assert (clients[0].closed.is_set(), clients[1].began_at) == (True, clients[0].offsets)


@pytest.mark.parametrize(("end", "paused"), [(5, ()), (6, [1])])
def test_an_idle_or_paused_partition_may_be_silent(end, paused):
    source, clients = opened(end)
    for _ in range(15):
        source.read(paused)
    assert len(clients) == 1
