"""Runs that share a worker's reader."""

import json
from contextlib import nullcontext

import numpy as np
from msgspec.structs import replace

from monitor.cluster import lane as lanes
from monitor.cluster.messages import Ask, Mark
from monitor.cluster.shard import Shard
from monitor.contract import Run
from monitor.sources.decode import Decoder
from monitor.sources.source import EndOffsets, Messages, Origin, Position, Reading
from tests.parts.traffic import LONG_AGO, contract, events

LOG = [json.dumps(event | {"event_id": None}).encode() for event in events(1000)]


class Listed:
    """One partition, 50 messages at a time."""

    def __init__(self, position):
        self.offset = position.offsets[0]

    def read(self, paused):
        offsets = np.arange(self.offset, self.offset + 50)
        values, self.offset = LOG[self.offset : self.offset + 50], self.offset + 50
        messages = Messages(values, np.zeros(50, np.int32), offsets, LONG_AGO - 7200 + offsets)
        return Reading(messages, Position("log", {0: self.offset}), EndOffsets({0: len(LOG)}, 0.0))

    def close(self):
        pass


def shard_from(key, start, run=None, more=""):
    where = {"log": "log", "starts": {0: start}, "lane": "", "marks": ()}
    return Shard(Ask(key=key, contract_text=contract(more=more), run=run or Run(), **where), 0)


def answer(lane, shard, cut):
    """The offset that the shard answers from, and the events that it has counted."""
    shard.ask = replace(shard.ask, marks=(Mark(number=cut, cut={0: cut}, norms=b""),))
    while not (given := shard.work()):
        lane.read(lambda _: nullcontext())
    counted = shard.engine.look().events
    return given.place.offset, counted.control + counted.canary


def test_a_run_that_is_not_asked_neither_fills_the_memory_nor_loses_an_event(monkeypatch):
    monkeypatch.setattr(lanes, "MAX_WAITING", 100)
    opened, busy, idle = [], shard_from("busy", 130), shard_from("idle", 0)
    origin = Origin("a list", lambda position: opened.append(position) or Listed(position))
    lane = lanes.Lane([busy, idle], origin, "log", Decoder)

    assert answer(lane, busy, 777) == (777, 647)
    assert idle.backlog.size == 200
    assert answer(lane, idle, 123) == (123, 123)
    assert answer(lane, idle, 900) == (900, 900)
    assert answer(lane, busy, 890) == (890, 760)
    assert [position.offsets[0] for position in opened] == [0, 200]


def test_a_shard_that_is_past_a_mark_answers_from_where_it_is():
    shard = shard_from("run", 0)
    lane = lanes.Lane([shard], Origin("a list", Listed), "log", Decoder)
    answer(lane, shard, 300)
    assert answer(lane, shard, 200) == (300, 300)


def test_a_mark_may_fall_among_the_messages_that_a_filter_leaves_out():
    arms, both = ("control", "canary"), [json.loads(line)["arm"] for line in LOG]
    shards = [shard_from(arm, 30, more=f'[events]\nwhere.arm = "{arm}"') for arm in arms]
    lane = lanes.Lane(shards, Origin("a list", Listed), "log", Decoder)
    for cut in (31, 77, 78, 300):
        for arm, shard in zip(arms, shards, strict=True):
            own = both[30:cut].count(arm)
            assert answer(lane, shard, cut) == (cut, own)
            assert shard.engine.look().rejected.get("filtered", 0) == cut - 30 - own
            assert shard.place.span == (30, cut)


def test_what_was_written_before_a_start_is_no_evidence_though_it_is_dated_after_it():
    shard = shard_from("run", 0, Run("v2", started_at=LONG_AGO - 7200 + 200))
    lane = lanes.Lane([shard], Origin("a list", Listed), "log", Decoder)
    assert answer(lane, shard, 300) == (300, 100)
