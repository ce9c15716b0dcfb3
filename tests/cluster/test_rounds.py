"""The decider's side of a run, with shards in the same process and a clock that the test moves."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.cluster.cuts import Cut, Logs
from monitor.cluster.rounds import MIN_PATIENCE, Rounds
from monitor.cluster.shard import Shard
from monitor.contract import Contract, Run
from monitor.engine import Engine
from monitor.rollout.status import Timing
from monitor.rollout.stored import Sharding, StoredRun
from monitor.service.run import FairLock, Host, LiveRun
from monitor.service.store.database import Store
from monitor.sources.source import EndOffsets, Position
from tests.parts.traffic import NAME, contract, events

TEXT = contract(
    more="""[metrics.ms]
    kind = "quantile"
    quantile = 0.5
    better = "lower"
    margin = { relative = 0.1 }"""
)


def logs(end, now):
    return Logs(["events"], {0: "log"}, EndOffsets({0: end, 1: end}, now), {})


class Stage:
    """Two partitions of 1,000 messages."""

    def __init__(self, store):
        names = {"experiment": NAME, "run": Run(), "contract_text": TEXT, "origin": ""}
        stored = StoredRun(**names, position=Position(), sharding=Sharding(key="run"))
        engine = Engine(Contract.parse(TEXT), merged=True)
        run = LiveRun(Host(store, Timing()), FairLock(), stored, engine.look(), engine)
        self.rounds = Rounds(run, stored.sharding, 0.5)
        self.rounds.begin(logs(0, 0.0), {0: 0, 1: 0})
        self.now, self._number = 100.0, 0
        self.shards = [Shard(self.rounds.ask(), part) for part in (0, 1)]
        for shard in self.shards:
            log = events(1000, first=1000 * shard.partition)
            columns = {name: [event[name] for event in log] for name in log[0]}
            read = shard.engine.read(columns | {"ms": np.arange(1, 1001)}, positions=range(1000))
            shard.backlog.add(read, np.zeros(1000), 1000)

    def mark(self, offset):
        """As the decider does, with the log's ends at that offset."""
        assert self.rounds.is_due(self.now)
        self._number += 1
        after = self.rounds.cut_after(logs(offset, self.now), self.now)
        ends = {part: max(offset, at) for part, at in after.offsets.items()}
        cut = after if self.rounds.repeats else Cut(ends, 0, self.now)
        self.rounds.mark(self._number, cut, self.now)

    def answer(self, *partitions):
        for shard in (self.shards[part] for part in partitions):
            shard.ask = self.rounds.ask()
            while answer := shard.work():
                self.rounds.hear(answer)
        self.rounds.conclude(self.now, None)

    def settle(self, offset):
        """One look, while the log goes on growing."""
        self.now += 1
        for more in range(4):
            self.mark(offset + more)
            self.answer(0, 1)
            if not self.rounds.repeats:
                return more
        raise AssertionError("the norms never settled")

    @property
    def looked_at(self):
        return self.rounds.run.ingestor.read.offsets


@pytest.fixture
def stage(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield Stage(store)


def test_when_the_norms_move_the_same_cut_is_asked_for_again(stage):
    assert stage.settle(500) > 0
    assert stage.looked_at == {0: 500, 1: 500}
    assert stage.rounds.run.runner.report.events.canary > 400


def test_a_slow_shard_is_waited_for_while_the_other_goes_ahead(stage):
    stage.settle(500)
    stage.now += 1
    stage.mark(501)
    asked_at = stage.now
    for offset in (600, 700):
        stage.answer(0)
        assert not stage.rounds.is_due(stage.now)
        stage.now += MIN_PATIENCE
        stage.mark(offset)
    stage.answer(0)
    progress = stage.rounds.run.progress
    assert progress.problem == "no worker has answered for partition 1"
    assert (stage.shards[0].place.offset, stage.looked_at) == (700, {0: 500, 1: 500})

    stage.answer(1)
    progress = stage.rounds.run.progress
    assert (stage.looked_at, progress.caught_up_at) == ({0: 501, 1: 501}, asked_at)
    assert progress.problem is None


def test_a_shard_that_is_past_the_mark_is_never_merged_at_another_cut(stage):
    stage.settle(500)
    ahead = stage.shards[1]
    stage.now += 1
    stage.mark(501)
    (mark,) = stage.rounds.ask().marks
    ahead.ask = replace(ahead.ask, marks=(replace(mark, number=0, cut={1: 800}),))
    ahead.work()  # For a decider that has since been restarted.
    stage.answer(0, 1)
    assert stage.looked_at == {0: 500, 1: 500}
    stage.settle(502)
    assert stage.looked_at == {0: 502, 1: 800}


def test_marks_do_not_run_ahead_while_no_worker_answers(stage):
    for offset in (100, 900):
        stage.mark(offset)
        stage.now += MIN_PATIENCE
    assert [mark.cut for mark in stage.rounds.ask().marks] == [{0: 100, 1: 100}] * 2


def test_a_slow_worker_gets_ever_fewer_repeats_and_answers_a_mark_and_its_repeat_once(stage):
    asked = []
    for second in range(30):
        if stage.rounds.is_due(stage.now):
            stage.mark(100)
            asked.append(second)
        stage.now += 1
    assert asked == [0, 1, 3, 9, 19, 29]
    shard = stage.shards[0]
    shard.ask = stage.rounds.ask()
    assert (shard.work().mark, shard.work()) == (1, None)
    stage.now += 10
    stage.mark(100)  # That answer was lost.
    shard.ask = stage.rounds.ask()
    assert shard.work().mark == 7


def test_no_shard_is_sent_ahead_while_answers_are_still_coming(stage):
    """As when a worker starts. To go ahead would skip the first look."""
    stage.mark(100)
    stage.now += 5 * MIN_PATIENCE
    stage.answer(0)
    assert not stage.rounds.is_due(stage.now)
    assert stage.rounds.is_due(stage.now + MIN_PATIENCE)
