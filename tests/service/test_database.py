import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from monitor import Contract, Run
from monitor.aggregate.storage import table
from monitor.decide.record import Record
from monitor.engine import Engine
from monitor.rollout.state import Decisions
from monitor.rollout.stored import StoredRun
from monitor.service.store import blobs, connection, database
from monitor.service.store.database import Store, StoreError
from monitor.sources.source import Position
from tests.durability.agreement import roughly
from tests.parts.traffic import NAME, contract

TEXT = contract(more="[events]\nremember_ids = 3000")
CONTRACT = Contract.parse(TEXT)
RUN = StoredRun(experiment=NAME, run=Run("v1"), contract_text=TEXT, origin="", position=Position())
REPORT = Engine(CONTRACT).look()


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def visit(experiment, users, seed=0):
    random = np.random.default_rng(seed)
    experiment.ingest(
        {
            "user_id": users,
            "event_id": random.integers(1 << 40, size=len(users)),
            "arm": np.where(users % 2, "canary", "control"),
            "error": random.random(len(users)) < 0.1,
        }
    )
    return experiment


def populated(users):
    return visit(Engine(CONTRACT, RUN.run), np.arange(users))


def restored(store):
    return Engine.restore(CONTRACT, RUN.run, store.changes(RUN))


def record(number):
    return Record.of(CONTRACT, mode="live", decision="continue", seed=number)


def weight(changes):
    return sum(array.nbytes for array in changes.values())


def test_what_was_saved_comes_back_with_its_unbounded_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "PIECE_BYTES", 1000)
    experiment, later = populated(2000), replace(RUN, position=Position("log", {3: 2**40}))
    with closing(Store(tmp_path)) as store:
        store.save(RUN, REPORT, experiment)
        store.save(later, REPORT, visit(experiment, np.arange(5), 1), records=[record(1)])
    with closing(Store(tmp_path)) as store:
        stored, report = store.newest_run(NAME)
        assert (stored, store.records(NAME, "v1", 10)) == (later, [record(1)])
        assert report.metrics["error"].absolute.upper == math.inf
        assert restored(store).look().to_dict() == roughly(experiment.look().to_dict())


def test_no_checkpoint_writes_it_all_and_any_can_be_the_last(store, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 4)  # As many blocks as a hundred times the users have.
    monkeypatch.setattr(blobs, "_LEAST_BYTES", 1)
    experiment, random = populated(10_000), np.random.default_rng(0)
    store.save(RUN, REPORT, experiment)
    lengths = []
    for step in range(1, 60):
        visit(experiment, random.integers(10_000 + 20 * step, size=800), step)
        changed, whole = experiment.weigh()
        store.save(RUN, REPORT, experiment)
        saved = list(store.changes(RUN))
        assert weight(saved[-1]) < 3 * changed < whole / 3
        assert sum(map(weight, saved)) < 5 * whole
        lengths.append(len(saved))
        if step % 7 == 0:
            again = Engine.restore(CONTRACT, RUN.run, saved).changes(everything=True)
            for name, array in experiment.changes(everything=True).items():
                assert name == "facts" or again[name].tobytes() == array.tobytes(), name
    assert np.count_nonzero(np.diff(lengths) <= 0) >= 2, "old checkpoints were dropped"


def test_an_expired_state_goes_bit_by_bit_and_its_records_stay(store, monkeypatch):
    monkeypatch.setattr(blobs, "PIECE_BYTES", 10_000)
    store.save(RUN, REPORT, populated(2000), records=[record(1)])
    store.save(RUN, REPORT)
    assert list(store.changes(RUN))
    store.save(replace(RUN, decisions=Decisions(finished_at=1.0)), REPORT)
    assert list(store.changes(RUN)) == []
    ((before,),) = store._query("SELECT count(*) FROM pieces")
    store.tidy(4)
    assert store._query("SELECT count(*) FROM pieces") == [(before - 4,)]
    store.tidy(before)
    assert store._query("SELECT count(*) FROM pieces") == [(0,)]
    assert store.records(NAME, "v1", 10) == [record(1)]


def test_a_run_keeps_its_newest_records(store, monkeypatch):
    monkeypatch.setattr(database, "MAX_RECORDS", 3)
    store.save(replace(RUN, run=Run("v0")), REPORT, records=[record(0)])
    store.save(RUN, REPORT, records=[record(number) for number in range(5)])
    assert [each.seed for each in store.records(NAME, "v1", 10)] == [2, 3, 4]
    assert store.records(NAME, "v0", 10) == [record(0)]


def test_a_full_disk_stores_nothing_of_a_checkpoint(store):
    store.save(RUN, REPORT, populated(5))
    store._query("PRAGMA max_page_count = 30")
    later = replace(RUN, position=Position("log", {0: 9}))
    with pytest.raises(StoreError, match="disk is full"):
        store.save(later, REPORT, populated(100_000), records=[record(1)], webhooks=[b"{}"])
    assert (store.newest_run(NAME)[0], store.webhooks()) == (RUN, [])
    assert (restored(store).look().users.control, store.records(NAME, "v1", 1)) == (3, [])


def test_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "monitor.sqlite")) as sql:
        sql.execute(f"PRAGMA user_version = {connection.FORMAT + 1}")
    with pytest.raises(StoreError, match="Upgrade"):
        Store(tmp_path)


def everything(folder):
    with closing(Store(folder)) as store:
        stored, _ = store.newest_run(NAME)
        state = [{name: a.tobytes() for name, a in each.items()} for each in store.changes(RUN)]
        return stored, state, store.records(NAME, "v1", 9), store.contracts(), store.webhooks()


@pytest.fixture
def file(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.add_contract(NAME, TEXT)
        store.save(RUN, REPORT, populated(300), records=[record(1)], webhooks=[b"{}"])
    return tmp_path / "monitor.sqlite"


def test_a_flipped_byte_is_named_or_changes_nothing(file):
    sound, content = everything(file.parent), file.read_bytes()
    used, noticed = np.flatnonzero(np.frombuffer(content, np.uint8)), 0
    for at in np.random.default_rng(0).choice(used, 300, replace=False).tolist():
        file.write_bytes(content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :])
        try:
            assert everything(file.parent) == sound, at
        except StoreError:
            noticed += 1
    assert noticed > 200


@pytest.mark.parametrize("part", [0, 0.001, 0.5, 0.99])
def test_a_file_that_was_cut_short_is_named_and_left_alone(file, part):
    torn = file.read_bytes()[: int(file.stat().st_size * part)]
    file.write_bytes(torn)
    with pytest.raises(StoreError, match="damaged"):
        everything(file.parent)
    assert file.read_bytes() == torn


def test_a_lost_checkpoint_is_named(file):
    with closing(sqlite3.connect(file)) as sql, sql:
        sql.execute("DELETE FROM pieces")
    with pytest.raises(StoreError, match="damaged"):
        everything(file.parent)


def test_another_kind_of_file_is_left_alone(tmp_path):
    (tmp_path / "monitor.sqlite").write_text("my notes\n" * 100)
    with pytest.raises(StoreError, match="damaged"):
        Store(tmp_path)
    assert (tmp_path / "monitor.sqlite").read_text() == "my notes\n" * 100
