"""A partition's checkpoints, on the real broker."""

import threading
import uuid
from contextlib import ExitStack, closing

import numpy as np
import pytest
from kafka import KafkaProducer, OffsetSpec, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from msgspec.structs import replace

from monitor.cluster import deadline, parcels
from monitor.cluster.group import Group, Outbox, Trimmer
from monitor.cluster.holding import Holding
from monitor.cluster.messages import Ask, Mark
from monitor.contract import Run
from monitor.sources.source import Unavailable
from tests.parts.traffic import contract

ASK = Ask(key="a", contract_text=contract(), run=Run(), log="", starts={0: 0}, lane="", marks=())


@pytest.fixture
def group(broker):
    group = Group(broker.address, f"group-{uuid.uuid4().hex[:8]}", {})
    group.prepare(1)
    return group


@pytest.fixture
def take_up(group):
    def take_up(*asks):
        holding = cleanup.enter_context(closing(Holding(group, 0, trimmer)))
        holding.restore(asks or [ASK])
        return holding

    with ExitStack() as cleanup:
        trimmer = cleanup.enter_context(closing(Trimmer(group)))
        yield take_up


def count(holding, more, key="a"):
    """So many new users, one event each."""
    shard = holding.shards[key]
    users = np.arange(shard.backlog.read, end := shard.backlog.read + more)
    columns = {
        "user_id": users,
        "arm": np.where(users % 2, "canary", "control"),
        "error": users % 7 < 1,
    }
    shard.ask = replace(shard.ask, marks=(Mark(number=end, cut={0: end}, norms=b""),))
    shard.backlog.add(shard.engine.read(columns, positions=users), np.zeros(more), end)
    assert shard.work().place.offset == end


def counted(holding, key="a"):
    shard = holding.shards[key]
    users = shard.engine.look().users
    assert users.control + users.canary == shard.place.offset
    return shard.place.offset


def kept(broker, group):
    """The state topic's first offset, and its end."""
    with broker.admin() as admin:
        partition = TopicPartition(group.state, 0)
        return [
            admin.list_partition_offsets({partition: which})[partition].offset
            for which in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        ]


def test_a_former_owner_can_store_nothing(take_up):
    zombie = take_up()
    count(zombie, 200_000)  # A checkpoint of several messages.
    zombie.store()
    count(zombie, 5)
    heir = take_up()
    assert counted(heir) == 200_000
    count(heir, 7)
    heir.store()
    with pytest.raises(Unavailable, match=r"Fenced|Epoch"):
        zombie.store()
    assert counted(take_up()) == 200_007


def test_a_checkpoint_that_is_cut_short_is_not_restored(take_up, monkeypatch):
    asks = ASK, replace(ASK, key="b")
    holding = take_up(*asks)
    count(holding, 10)
    holding.store()
    count(holding, 10)

    def die():
        raise KeyboardInterrupt

    monkeypatch.setattr(holding.shards["b"], "checkpoint", die)  # After that of "a" is sent.
    with pytest.raises(KeyboardInterrupt):
        holding.store()
    assert counted(take_up(*asks)) == 10


def test_a_commit_is_sent_again_if_its_coordinator_cannot_be_reached(take_up, monkeypatch):
    def refuse_once(*_):
        patch.undo()
        raise errors.KafkaConnectionError

    def commit(producer):
        patch.setattr(KafkaNetClient, "await_ready", refuse_once)
        real_commit(producer)

    holding, real_commit, patch = take_up(), KafkaProducer.commit_transaction, pytest.MonkeyPatch()
    monkeypatch.setattr(KafkaProducer, "commit_transaction", commit)
    count(holding, 10)
    holding.store()
    assert counted(take_up()) == 10


def test_a_commit_that_hangs_is_given_up_for_the_last_checkpoint(take_up, monkeypatch):
    def hang(_):
        ending.wait()

    holding, ending = take_up(), threading.Event()
    count(holding, 10)
    holding.store()
    count(holding, 5)
    with monkeypatch.context() as patch:
        patch.setattr(KafkaProducer, "commit_transaction", hang)
        patch.setattr(deadline, "DEADLINE_SECONDS", 0.3)
        with pytest.raises(Unavailable, match="has not answered"):
            holding.store()
    ending.set()
    assert counted(take_up()) == 10


def test_checkpoints_are_deleted_once_no_run_needs_them(broker, group, take_up):
    holding = take_up()
    for more in (20_000, *[1500] * 25):
        count(holding, more)
        holding.store()
        holding.trim()
    assert kept(broker, group)[0] > 0
    heir = take_up()
    assert counted(heir) == 57_500
    assert heir.shards["a"].chain.end - heir.shards["a"].chain.first > 1
    heir.follow([])
    heir.trim()
    first, end = kept(broker, group)
    assert first == end


def test_a_run_whose_checkpoints_were_deleted_is_counted_anew(broker, group, take_up):
    holding = take_up()
    for more in (20_000, 10):
        count(holding, more)
        holding.store()
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(group.state, 0): 1})
    assert counted(take_up()) == 0


def test_state_of_a_later_version_is_left_alone(group, take_up, monkeypatch):
    with monkeypatch.context() as patch, closing(Outbox(group, group.state)) as outbox:
        patch.setattr(parcels, "VERSION", parcels.VERSION + 1)
        outbox.send("anything")
    with pytest.raises(Unavailable, match="later version"):
        take_up()
