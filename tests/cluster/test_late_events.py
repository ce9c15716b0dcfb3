"""Events that come late or twice, at the start of a rollout and around a late canary's arrival."""

import json

import numpy as np
import pytest

from monitor.aggregate import arrival
from monitor.engine import Engine
from monitor.rollout.audit import Began
from monitor.service.records import record_look
from monitor.service.verify import verify
from monitor.sources.source import EndOffsets, Messages, Origin, Position, Reading
from tests.cluster.test_repartition import Cluster
from tests.parts.traffic import LONG_AGO, contract, events


class Whole:
    """All partitions in one reading."""

    def __init__(self, log):
        self.log = log

    def read(self, paused):
        ends = {part: len(messages) for part, messages in self.log.items()}
        parts = np.repeat(np.array([*ends], np.int32), [*ends.values()])
        offsets = np.concatenate([np.arange(end) for end in ends.values()])
        values = [message for messages in self.log.values() for message in messages]
        messages = Messages(values, parts, offsets, np.zeros(len(values)))
        return Reading(messages, Position("log", ends), EndOffsets(ends, 0.0))

    def close(self):
        pass


def untidy(seed, share, alone, late=0.03):
    """The control serves `alone` users first. Some events are up to 90 s late, and some repeat."""
    rng, first = np.random.default_rng(seed), 10_000 * seed
    batch = events(alone, share=0, first=first)
    batch += events(1500, share=share, first=first + alone, start=LONG_AGO + alone / 10)
    for event in batch:
        event["ts"] -= rng.uniform(5, 90) * (rng.random() < late)
    return [event for event in batch for _ in range(1 + (rng.random() < 0.02))]


def counted(store, batch, share, cuts=(), partitions=6):
    cluster = Cluster(store, contract(shares=f"[{share}]"))
    cluster.log = {part: [] for part in range(partitions)}
    for rows in np.split(np.arange(len(batch)), cuts):
        for event in map(batch.__getitem__, rows):
            cluster.log[int(event["user_id"][5:]) % partitions].append(json.dumps(event).encode())
        cluster.settle()
    return cluster


def in_one_process(cluster, batch):
    engine = Engine(cluster.run.contract, merged=True)
    engine.ingest({name: [event[name] for event in batch] for name in batch[0]})
    return engine.look()


def counts(report):
    return report.users, report.events, report.history_events, report.rejected


def differences(cluster):
    run = cluster.run
    record = record_look(run.stored, run.runner.report, run.runner.journal, "verdict", 0.0)
    return verify(record, None, Origin("", lambda _: Whole(cluster.log)), None).differences


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("share", [0.5, 0.05])
def test_an_event_that_is_dated_before_the_first_is_no_sign_of_a_late_canary(store, seed, share):
    cluster = counted(store, batch := untidy(seed, share, alone=0), share)
    assert counts(cluster.run.runner.report) == counts(in_one_process(cluster, batch))
    assert cluster.run.runner.report.rejected.keys() == {"duplicate"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("share", "cuts"), [(0.5, ()), (0.5, (600, 1025)), (0.05, (900,))])
def test_a_late_canary_is_counted_from_when_it_came_and_its_record_agrees(store, seed, share, cuts):
    cluster = counted(store, batch := untidy(seed, share, alone=1000), share, cuts)
    ours, theirs = cluster.run.runner.report, in_one_process(cluster, batch)
    assert ours.history_events == theirs.history_events == 0
    outside = theirs.rejected["outside_rollout"]
    assert ours.rejected["outside_rollout"] == pytest.approx(outside, abs=6)  # One a shard.
    assert outside >= 990
    assert differences(cluster) == []


def test_the_record_agrees_where_one_process_would_put_the_start_elsewhere(store):
    """The canary's first event is late, and shards cannot tell which events it followed."""
    batch = untidy(0, 0.5, alone=1000, late=0)
    batch[990] |= {"arm": "canary", "ts": batch[990]["ts"] - 30}
    cluster = counted(store, batch, 0.5)
    assert counts(cluster.run.runner.report) != counts(in_one_process(cluster, batch))
    assert differences(cluster) == []


def test_the_record_of_a_run_that_was_idle_for_long_agrees(store, monkeypatch):
    monkeypatch.setattr(arrival, "_MOST_IDLE_USERS", 300)
    cluster = counted(store, untidy(0, 0.5, alone=2000), 0.5, range(200, 2001, 200))
    assert cluster.run.runner.report.verdict == "promote"
    assert sum(isinstance(step, Began) for step in cluster.run.runner.journal.steps) == 1
    assert differences(cluster) == []
