"""The decider's side of a run, with shards in the same process and a clock that the test moves."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.cluster.cuts import Logs
from monitor.cluster.rounds import MIN_PATIENCE, Rounds
from monitor.cluster.shard import Shard
from monitor.contract import Contract, Run
from monitor.engine import Engine
from monitor.rollout.schedule import Pacer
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
    margin = { relative = 0.1 }
    [metrics.unsafe]
    kind = "rate"
    better = "lower"
    max_events = 0"""
)


def logs(end, now):
    return Logs(["events"], {0: "log"}, EndOffsets({0: end, 1: end}, now), {})


class Stage:
    """Two partitions of 1,000 messages, each with ten a second."""

    def __init__(self, store, unsafe_from=1000, clock=lambda times: times):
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
            columns |= {"ms": np.arange(1, 1001), "unsafe": np.arange(1000) >= unsafe_from}
            columns["ts"] = clock(np.array(columns["ts"]))
            columns["error"] = np.zeros(1000)
            read = shard.engine.read(columns, positions=range(1000))
            shard.backlog.add(read, np.zeros(1000), 1000)

    def mark(self, offset):
        """As the decider does, with the log's ends at that offset."""
        assert self.rounds.is_due(self.now)
        self._number += 1
        after = self.rounds.cut_after(logs(offset, self.now), self.now)
        self.rounds.mark(self._number, after, logs(offset, self.now).end_offsets, self.now)

    def answer(self, *partitions):
        for shard in (self.shards[part] for part in partitions):
            shard.ask = self.rounds.ask()
            while answer := shard.work():
                self.rounds.hear(answer)
        self.rounds.conclude(self.now, None)

    def settle(self, offset):
        """Until it has caught up. Gives the messages below each cut that was looked at."""
        self.now += 1
        looks = {}
        while self.rounds.run.progress.caught_up_at != self.now:
            self.mark(offset)
            self.answer(0, 1)
            looks[sum(self.looked_at.values())] = None
        return list(looks)

    def open_round(self, offset):
        """One that is to take the next look."""
        self.now += 1
        self.mark(offset)
        self.answer(0, 1)
        self.mark(offset)

    @property
    def looked_at(self):
        return self.rounds.run.ingestor.read.offsets


@pytest.fixture
def stage(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield Stage(store)


def test_a_backlog_is_looked_at_where_one_process_looks(stage):
    times = np.sort([event["ts"] for event in events(1000)] * 2)
    assert stage.settle(1000) == [0, *Pacer().cuts(times), 2000]


def test_wrong_clocks_hide_no_stretch_of_a_backlog(store):
    def clock(times):
        times[5::50] += 1e8
        times[30::50] -= 1e8
        return times

    looks = np.array(Stage(store, clock=clock).settle(1000))
    assert (np.diff(looks) <= 0.04 * looks[:-1] + 30).all()


def test_a_stopped_run_takes_a_backlog_in_one_step(stage):
    stage.rounds.run.runner.stop("by hand")
    stage.rounds.run.runner.look()
    assert stage.settle(1000) == [0, 2000]


def test_when_the_norms_move_the_same_cut_is_asked_for_again(stage):
    stage.settle(0)
    stage.open_round(500)
    (first,) = stage.rounds.ask().marks
    stage.answer(0, 1)
    stage.mark(600)
    (second,) = stage.rounds.ask().marks
    assert (stage.looked_at, second.cut) == ({0: 0, 1: 0}, first.cut)
    assert second.norms != first.norms


def test_a_slow_shard_is_waited_for_and_no_look_is_lost_meanwhile(stage):
    stage.settle(500)
    stage.open_round(600)
    for offset in (700, 800):
        stage.answer(0)
        assert not stage.rounds.is_due(stage.now)
        stage.now += MIN_PATIENCE
        stage.mark(offset)
    stage.answer(0)
    assert stage.rounds.run.progress.problem == "no worker has answered for partition 1"
    assert stage.looked_at == {0: 500, 1: 500}

    stage.answer(1)
    assert stage.rounds.run.progress.problem is None
    looks = {sum(stage.looked_at.values()), *stage.settle(800)}
    assert sorted(looks - {1000})[:4] == [1040, 1100, 1160, 1220]


def test_what_waits_for_a_slow_shard_can_pass_a_max_events(store):
    stage = Stage(store, unsafe_from=900)
    stage.settle(500)
    stage.open_round(1000)
    stage.answer(0)
    stage.now += MIN_PATIENCE
    stage.mark(1000)
    stage.answer(0)
    runner = stage.rounds.run.runner
    assert [reason.code for reason in runner.report.reasons] == ["limit"]
    assert (stage.shards[0].place.offset, runner.journal.steps[-2].ahead["0"]) == (520, 1000)


def test_a_shard_that_is_past_the_mark_is_never_merged_at_another_cut(stage):
    stage.settle(500)
    ahead = stage.shards[1]
    stage.open_round(501)
    (mark,) = stage.rounds.ask().marks
    ahead.ask = replace(ahead.ask, marks=(replace(mark, number=0, cut={1: 800}),))
    ahead.work()  # For a decider that has since been restarted.
    stage.answer(0, 1)
    assert stage.looked_at == {0: 500, 1: 500}
    stage.settle(502)
    assert stage.looked_at == {0: 502, 1: 800}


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
