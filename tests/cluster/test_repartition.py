"""A decider, routers and shards in one process, on lists for topics and a clock that is moved."""

import json
from contextlib import nullcontext

import numpy as np
import pytest

from monitor.cluster.bundles import Bundle
from monitor.cluster.cuts import Logs
from monitor.cluster.lane import Lane
from monitor.cluster.routed import RoutedRounds, rounds_of
from monitor.cluster.router import Router
from monitor.cluster.shard import Shard
from monitor.cluster.shuffle import RoutedShard
from monitor.contract import Contract, Run
from monitor.engine import Engine
from monitor.rollout.status import Timing
from monitor.rollout.stored import Sharding, StoredRun
from monitor.service.run import FairLock, Host, LiveRun
from monitor.service.store.blobs import seal, unseal
from monitor.sources.decode import Decoder
from monitor.sources.source import SOURCE_STRIDE, EndOffsets, Messages, Origin, Position, Reading
from tests.parts.traffic import LONG_AGO, NAME, contract, events

JUDGED = """[sources.judge]
request = "about"
[metrics.score]
source = "judge"
kind = "mean"
better = "higher"
margin = { relative = 0.5 }"""


class Listed:
    """All that is left of one partition."""

    def __init__(self, log, position):
        ((self.part, self.offset),), self.log = position.offsets.items(), log

    def read(self, paused):
        first, self.offset = self.offset, len(self.log)
        offsets = np.arange(first, self.offset)
        parts = np.full(len(offsets), self.part, np.int32)
        messages = Messages(self.log[first:], parts, offsets, np.zeros(len(offsets)))
        return Reading(messages, Position("log", {self.part: self.offset}), EndOffsets({}, 0.0))

    def close(self):
        pass


class Cluster:
    def __init__(self, store, text):
        names = {"experiment": NAME, "run": Run(), "contract_text": text, "origin": ""}
        stored = StoredRun(**names, position=Position(), sharding=Sharding(key="run"))
        engine = Engine(Contract.parse(text), merged=True)
        self.run = LiveRun(Host(store, Timing()), FairLock(), stored, engine.look(), engine)
        self.log = {0: [], 1: [], 2: []}
        self.rounds, self.shards, self.now, self.can_shuffle = {}, {}, 100.0, True

    def send(self, batch, partition):
        for number, event in enumerate(batch):
            self.log.setdefault(partition(number), []).append(json.dumps(event).encode())

    def settle(self):
        """The report once the run has caught up, or after many rounds."""
        began = self.now
        for _ in range(300):
            self.now += 5
            self.rounds = rounds_of([self.run], self.rounds, 0.5)
            for rounds in self.rounds.values():
                usable = self.can_shuffle or not isinstance(rounds, RoutedRounds)
                if usable and rounds.is_due(self.now) and self._mark(rounds):
                    self._answer(rounds)
            if (self.run.progress.caught_up_at or 0) > began:
                break
        return self.run.runner.report

    def _mark(self, rounds):
        ends = {part: len(messages) for part, messages in self.log.items()}
        ids = {part // SOURCE_STRIDE: "log" for part in ends}
        logs = Logs(["events", "outcomes"], ids, EndOffsets(ends, self.now), {})
        if rounds.lacks_starts(logs):
            rounds.begin(logs, dict.fromkeys(ends, 0))
        if after := rounds.cut_after(logs, self.now):
            rounds.mark(int(self.now), after, logs.end_offsets, self.now)
        return after

    def _answer(self, rounds):
        ask = rounds.ask()
        kind, parts = (RoutedShard, ask.routing.shards) if ask.routing else (Shard, self.log)
        for part in parts:
            if (ask.key, part) not in self.shards:
                self.shards[ask.key, part] = kind(ask, part)
            self.shards[ask.key, part].ask = ask
        for part in self.log:
            if not ask.routing:
                self._read(self.shards[ask.key, part], part)
                continue
            (router := Router(ask, [part])).follow(ask)
            self._read(router.taps[part], part)
            for shard, bundle in [*router.bundles().items()] * 2:  # As from a worker that woke.
                self.shards[ask.key, shard].receive(unseal(seal(bundle), Bundle))
            for each in router.outlooks():
                rounds.note_outlook(each.mark, each.partition, each.outlook)
        for part in parts:
            rounds.hear(self.shards[ask.key, part].work())
        rounds.conclude(self.now, None)

    def _read(self, taker, part):
        origin = Origin("a list", lambda position: Listed(self.log[part], position))
        if taker.is_hungry:
            Lane([taker], origin, "log", Decoder).read(lambda _: nullcontext())


def twice(batch):
    """Each user's event and another, neither with an id by which a repeat could be dropped."""
    return [event | {"event_id": None} for event in batch for _ in range(2)]


def totals(report):
    return tuple(each.control + each.canary for each in (report.users, report.events))


def test_each_event_counts_once_though_it_is_sent_twice_and_shards_lose_their_state(store):
    cluster = Cluster(store, contract())
    cluster.send(twice(events(500)), lambda number: number % 3)
    assert totals(cluster.settle()) == (500, 1000)
    key = cluster.run.stored.sharding.key
    saved = cluster.shards[key, 1].checkpoint()
    cluster.send(twice(events(100, first=500, start=LONG_AGO + 50)), lambda number: number % 3)
    assert totals(cluster.settle()) == (600, 1200)

    cluster.shards[key, 1] = RoutedShard(cluster.shards[key, 1].ask, 1, [saved])
    del cluster.shards[key, 2]
    cluster.rounds = {}  # The decider restarts too, and a partition is added.
    cluster.send(twice(events(100, first=600, start=LONG_AGO + 60)), lambda number: number % 4)
    assert totals(cluster.settle()) == (700, 1400)
    assert cluster.run.stored.sharding == Sharding(
        key=key, starts={0: 0, 1: 0, 2: 0}, routed=True, shards=(0, 1, 2)
    )


@pytest.mark.parametrize(("errors", "verdict"), [(0.5, "stop"), (0.0, "continue")])
def test_while_repartitioning_cannot_work_harm_stops_and_nothing_passes(store, errors, verdict):
    cluster = Cluster(store, contract())
    cluster.can_shuffle = False
    cluster.send(twice(events(3000, errors)), lambda number: number % 3)
    assert cluster.settle().verdict == verdict
    assert cluster.run.progress.caught_up_at is None

    cluster.can_shuffle = True
    report = cluster.settle()
    assert totals(report) == (3000, 6000)
    assert report.verdict == verdict.replace("continue", "promote")


def test_a_partition_that_lacks_the_canary_stops_nothing(store):
    cluster, batch = Cluster(store, contract()), twice(events(3000))
    cluster.can_shuffle = False
    cluster.send(batch, lambda n: 0 if batch[n]["arm"] == "control" else 1 + n % 2)
    assert cluster.settle().verdict == "continue"


@pytest.mark.parametrize("routed", [False, True])
def test_a_late_canary_is_counted_from_when_it_came(store, routed):
    cluster, each = Cluster(store, contract()), 1 + routed
    alone, split = events(1500, share=0), events(3000, 0.02, first=1500, start=LONG_AGO + 150)
    cluster.send(twice(alone[:1000]), lambda number: number * each // 2 % 3)
    assert [reason.code for reason in cluster.settle().reasons] == ["idle"]
    cluster.send(twice(alone[1000:] + split), lambda number: number * each // 2 % 3)
    report = cluster.settle()
    assert (report.verdict, cluster.run.stored.sharding.routed) == ("promote", routed)
    before = next(at for at, event in enumerate(split) if event["arm"] == "canary")
    assert report.rejected == {"outside_rollout": 2 * (1500 + before)}
    assert totals(report) == (3000 - before, 2 * (3000 - before))


@pytest.mark.parametrize("routed", [False, True])
def test_what_a_filter_leaves_out_is_counted_once(store, routed):
    cluster, batch = Cluster(store, contract(more='[events]\nwhere.app = "shop"')), events(600)
    batch = twice(each | {"app": "shop" if n % 4 == 1 else "blog"} for n, each in enumerate(batch))
    for half in (batch[:600], batch[600:]):
        cluster.send(half, lambda number: number * (1 + routed) // 2 % 3)
        report = cluster.settle()
    assert cluster.run.stored.sharding.routed == routed
    assert (totals(report), report.rejected) == ((150, 300), {"filtered": 900})
    journal = cluster.run.runner.journal
    assert (journal.firsts, journal.offsets) == (dict.fromkeys("012", 0), dict.fromkeys("012", 400))


def test_outcomes_that_name_only_a_request_meet_it(store):
    cluster, batch = Cluster(store, contract(more=JUDGED)), events(600)
    cluster.send(batch, lambda number: number % 3)
    scores = [{"about": each["event_id"], "ts": each["ts"], "score": 1} for each in batch]
    cluster.send(scores, lambda number: SOURCE_STRIDE + number % 2)
    judge = cluster.settle().sources["judge"]
    assert (judge.events, judge.unmatched) == (600, 0)
