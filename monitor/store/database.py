"""One SQLite file. A checkpoint is one transaction of changed rows, position and verdict."""

import fcntl
import io
import sqlite3
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.decide.report import Report
from monitor.errors import InputError
from monitor.store.run import StoredRun

FORMAT = 1
MOST_WEBHOOKS = 1000
_PIECE_BYTES = 32 << 20  # SQLite takes no value over 1 GB.
_LEAST_BYTES_TO_COMPACT = 4 << 20
_MOST_CHECKPOINTS = 500
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE contracts (name TEXT PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, experiment TEXT NOT NULL, id TEXT NOT NULL,
        run BLOB NOT NULL, report BLOB NOT NULL, UNIQUE (experiment, id));
    CREATE TABLE changes (
        run INTEGER NOT NULL REFERENCES runs, checkpoint INTEGER NOT NULL, piece INTEGER NOT NULL,
        arrays BLOB NOT NULL, PRIMARY KEY (run, checkpoint, piece));
    CREATE TABLE webhooks (number INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_NUMBER = "(SELECT number FROM runs WHERE experiment = ? AND id = ?)"

Changes = Mapping[str, NDArray[Any]]
Saved = tuple[StoredRun, Report]


class StoreError(InputError):
    """The state cannot be read or written. What was stored before is unharmed."""


class Store:
    """Safe to call from any thread. One process at a time can hold a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mutex = threading.RLock()
        with self._errors():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("a")
        try:
            self._open()
        except StoreError:
            self._lock.close()
            raise

    def _open(self) -> None:
        with self._errors():
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError(
                    f"{self._folder}: another monitor is using this state. End it, or give this"
                    " one another --state"
                ) from None
            self._sql = sqlite3.connect(self._folder / "monitor.sqlite", check_same_thread=False)
            (version,) = self._sql.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise StoreError(
                    f"{self._folder}: this state has format {version}, and this monitor reads up"
                    f" to {FORMAT}. Upgrade the monitor"
                )
            self._sql.execute("PRAGMA journal_mode = WAL")
            self._sql.execute("PRAGMA synchronous = FULL")
            self._sql.execute(f"PRAGMA journal_size_limit = {_PIECE_BYTES}")
            if version == 0:
                self._sql.executescript(_SCHEMA)

    def close(self) -> None:
        with self._mutex, self._lock, self._errors():
            self._sql.close()

    def save(
        self,
        stored: StoredRun,
        report: Report,
        changes: Changes | None = None,
        *,
        whole: bool = False,
        webhooks: Sequence[bytes] = (),
    ) -> None:
        """Store all or nothing. `whole` changes replace all before; with None, by nothing."""
        key = _key(stored)
        # MessagePack, since JSON has no way to write an unbounded interval.
        encoded = msgspec.msgpack.encode(stored), msgspec.msgpack.encode(report)
        with self._transaction() as sql:
            sql.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (experiment, id)"
                " DO UPDATE SET run = excluded.run, report = excluded.report",
                (*key, *encoded),
            )
            if whole:
                sql.execute(f"DELETE FROM changes WHERE run = {_NUMBER}", key)
            if changes is not None:
                packed, checkpoint = _pack(changes), len(self._sizes(stored))
                for start in range(0, len(packed), _PIECE_BYTES):
                    piece = checkpoint, start // _PIECE_BYTES, packed[start : start + _PIECE_BYTES]
                    sql.execute(f"INSERT INTO changes VALUES ({_NUMBER}, ?, ?, ?)", (*key, *piece))
            for body in webhooks:
                newest = sql.execute("INSERT INTO webhooks VALUES (NULL, ?)", (body,)).lastrowid
                sql.execute("DELETE FROM webhooks WHERE number <= ? - ?", (newest, MOST_WEBHOOKS))

    def wants_whole(self, stored: StoredRun) -> bool:
        """Whether to compact: the changes now outweigh the whole state that they build on."""
        sizes = self._sizes(stored)
        if not 0 < len(sizes) < _MOST_CHECKPOINTS:
            return True
        return sum(sizes[1:]) > max(2 * sizes[0], _LEAST_BYTES_TO_COMPACT)

    def changes(self, stored: StoredRun) -> Iterator[dict[str, NDArray[Any]]]:
        """The whole state, and then each later set of changes."""
        query = (
            f"SELECT arrays FROM changes WHERE run = {_NUMBER} AND checkpoint = ? ORDER BY piece"
        )
        for checkpoint in range(len(self._sizes(stored))):
            pieces = self._query(query, *_key(stored), checkpoint)
            with self._errors(), np.load(io.BytesIO(b"".join(row[0] for row in pieces))) as arrays:
                unpacked = dict(arrays)
            yield unpacked

    def run(self, experiment: str, run_id: str | None) -> Saved | None:
        return next(iter(self._runs("AND id = ?", experiment, run_id or "")), None)

    def newest_run(self, experiment: str) -> Saved | None:
        return next(iter(self._runs("ORDER BY number DESC LIMIT 1", experiment)), None)

    def runs(self, experiment: str, most: int) -> list[Saved]:
        """The newest runs, oldest first."""
        return self._runs("ORDER BY number DESC LIMIT ?", experiment, most)[::-1]

    def contracts(self) -> dict[str, str]:
        """The text of each contract that was added to the running service, by name."""
        return dict(self._query("SELECT name, text FROM contracts"))

    def add_contract(self, name: str, text: str) -> None:
        self._query("INSERT OR REPLACE INTO contracts VALUES (?, ?)", name, text)

    def remove_contract(self, name: str) -> None:
        self._query("DELETE FROM contracts WHERE name = ?", name)

    def webhooks(self) -> list[tuple[int, bytes]]:
        """Those not yet delivered, oldest first, each with its number."""
        return self._query("SELECT number, body FROM webhooks ORDER BY number")

    def remove_webhook(self, number: int) -> None:
        self._query("DELETE FROM webhooks WHERE number = ?", number)

    def _runs(self, clause: str, *arguments: object) -> list[Saved]:
        rows = self._query(
            f"SELECT run, report FROM runs WHERE experiment = ? {clause}", *arguments
        )
        decode = msgspec.msgpack.decode
        with self._errors():
            return [(decode(run, type=StoredRun), decode(last, type=Report)) for run, last in rows]

    def _sizes(self, stored: StoredRun) -> list[int]:
        rows = self._query(
            f"SELECT sum(length(arrays)) FROM changes WHERE run = {_NUMBER}"
            " GROUP BY checkpoint ORDER BY checkpoint",
            *_key(stored),
        )
        return [size for (size,) in rows]

    def _query(self, query: str, *arguments: object) -> list[Any]:
        with self._transaction() as sql:
            return sql.execute(query, arguments).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._mutex, self._errors():
            if self._sql.in_transaction:
                yield self._sql
            else:
                with self._sql:
                    yield self._sql

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"{self._folder}: the state cannot be kept here: {cause}") from None
        except (sqlite3.DatabaseError, zipfile.BadZipFile, ValueError, EOFError) as error:
            raise StoreError(
                f"{self._folder}: the state is damaged ({error}). Restore it from a backup, or"
                " give another --state to read the log anew"
            ) from None


def _key(stored: StoredRun) -> tuple[str, str]:
    return stored.experiment, stored.run.id or ""


def _pack(changes: Changes) -> memoryview:
    """NumPy's own archive, whose checksums show damage that SQLite would not."""
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **changes)
    return packed.getbuffer()
