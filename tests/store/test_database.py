import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from monitor import Contract, Experiment, Run
from monitor.sources.source import Position
from monitor.store import database
from monitor.store.database import Store, StoreError
from monitor.store.run import StoredRun
from tests.parts.traffic import NAME, contract

RUN = StoredRun(
    experiment=NAME, run=Run("v1"), contract_text=contract(), origin="", position=Position()
)
REPORT = Experiment(Contract.parse(contract())).look()


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def rows(count):
    return {"users/key": np.arange(count)}


def sizes(store):
    return [len(changes["users/key"]) for changes in store.changes(RUN)]


def test_what_was_saved_comes_back_in_order_with_its_unbounded_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_PIECE_BYTES", 1000)
    later = replace(RUN, position=Position("log", {3: 2**40}))
    with closing(Store(tmp_path)) as store:
        store.save(RUN, REPORT, rows(2000), whole=True)
        store.save(later, REPORT, rows(2))
    with closing(Store(tmp_path)) as store:
        stored, report = store.newest_run(NAME)
        assert (stored, sizes(store)) == (later, [2000, 2])
        assert report.metrics["error"].absolute.upper == math.inf


def test_changes_are_compacted_once_they_outweigh_the_whole(store):
    for _ in range(30):
        whole = store.wants_whole(RUN)
        store.save(RUN, REPORT, rows(200_000 if whole else 100_000), whole=whole)
        assert sizes(store)[0] == 200_000
        assert len(sizes(store)) <= 7


def test_a_full_disk_stores_nothing_of_a_checkpoint(store):
    store.save(RUN, REPORT, rows(5), whole=True)
    store._sql.execute("PRAGMA max_page_count = 50")
    later = replace(RUN, position=Position("log", {0: 9}))
    with pytest.raises(StoreError, match="disk is full"):
        store.save(later, REPORT, rows(100_000), whole=True, webhooks=[b"{}"])
    assert (store.newest_run(NAME)[0], sizes(store), store.webhooks()) == (RUN, [5], [])


def test_a_second_process_is_refused(store, tmp_path):
    with pytest.raises(StoreError, match="another monitor"):
        Store(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "monitor.sqlite")) as sql:
        sql.execute(f"PRAGMA user_version = {database.FORMAT + 1}")
    with pytest.raises(StoreError, match="Upgrade"):
        Store(tmp_path)


def test_a_flipped_byte_is_noticed(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.save(RUN, REPORT, {"users/key": np.full(100, ord("u"), np.uint8)}, whole=True)
    file = tmp_path / "monitor.sqlite"
    file.write_bytes(file.read_bytes().replace(b"u" * 100, b"v" + b"u" * 99))
    with closing(Store(tmp_path)) as store, pytest.raises(StoreError, match="damaged"):
        sizes(store)


def test_another_kind_of_file_is_left_alone(tmp_path):
    (tmp_path / "monitor.sqlite").write_text("my notes\n" * 100)
    with pytest.raises(StoreError, match="damaged"):
        Store(tmp_path)
    assert (tmp_path / "monitor.sqlite").read_text() == "my notes\n" * 100
