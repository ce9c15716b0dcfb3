"""Arrays that grow, know which rows changed, and can be saved and restored."""

import json
import mmap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from monitor.aggregate.storage.grouped import Grouped
from monitor.arrays import Floats, Rows

Changes = dict[str, NDArray[Any]]
State = TypeVar("State", bound=msgspec.Struct)

# A table's blocks of rows belong to the stripes in turn. Stored state relies on both numbers.
STRIPES, _BLOCK = 512, 256
_METADATA, _ROWS, _SIZE, _ERA = "facts", "_rows", "_size", "era"
_MAPPED_FROM, _HUGE_FROM = 1 << 18, 1 << 24  # Bytes.
_KINDS = np.uint8, np.uint16, np.uint32, np.float32, np.float64  # From the narrowest.


class Table:
    """Columns that share their rows. A row that was never written is zero and takes no memory.

    A column of numbers that is written by `put` or `add` need not be declared. It has the narrowest
    type that holds all its values exactly, so most counts take one byte.

    >>> table, rows = Table(), np.arange(2)
    >>> _ = table.append(2)
    >>> for values in ([3.0, 255.0], [3.0, 256.0], [0.1, 256.0]):
    ...     table.put("n", rows, np.array(values))
    ...     print(table["n"].dtype, table.read("n", rows).tolist())
    uint8 [3.0, 255.0]
    uint16 [3.0, 256.0]
    float64 [0.1, 256.0]
    """

    def __init__(self) -> None:
        self.size = 0  # One past the last row written.
        self._columns: dict[str, NDArray[Any]] = {}
        self._changed = np.zeros(0, np.bool_)
        self._appended: int | None = None  # All rows from here on have changed too.

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        """The column itself. Whoever writes to it must `mark` the rows."""
        return self._columns[name]

    @property
    def columns(self) -> set[str]:
        return set(self._columns)

    def declare(self, name: str, kind: DTypeLike) -> None:
        if name not in self._columns:
            self._columns[name] = _zeros(len(self._changed), np.dtype(kind))

    def reserve(self, rows: int) -> None:
        """Make rows up to `rows` readable and writable."""
        if rows > len(self._changed):
            capacity = max(3 * rows, 256)  # Rows that are never written cost nothing.
            self._changed = self._grown(self._changed, capacity)
            for name, column in self._columns.items():
                self._columns[name] = self._grown(column, capacity)

    def mark(self, rows: Rows) -> None:
        if len(rows):
            self._changed[rows] = True
            self.size = max(self.size, int(rows.max()) + 1)

    def read(self, name: str, rows: Rows) -> Floats:
        if name not in self._columns:
            return np.zeros(len(rows))
        return self._columns[name].take(rows).astype(np.float64, copy=False)

    def put(self, name: str, rows: Rows | slice, values: NDArray[Any]) -> None:
        """The caller must `mark` the rows."""
        self.declare(name, _KINDS[0])
        if (kind := self._columns[name].dtype) != np.float64:
            with np.errstate(invalid="ignore", over="ignore"):
                for wider in (kind, *_KINDS):
                    narrowed = values.astype(wider)
                    if not np.count_nonzero(narrowed != values) and np.can_cast(kind, wider):
                        break
            values = narrowed
            self._widen(name, values.dtype)
        self._columns[name][rows] = values

    def add(self, by_row: Grouped, amounts: Mapping[str, Floats | float]) -> None:
        """Add each event's amounts to its row of these columns."""
        rows = by_row.distinct
        for name, each in amounts.items():
            self.put(name, rows, self.read(name, rows) + by_row.sums(each))
        self.mark(rows)

    def write_round(
        self, written: int, count: int, capacity: int, columns: Mapping[str, Any]
    ) -> None:
        """Write `count` rows of a ring buffer that has had `written`."""
        self.reserve(min(written + count, capacity))
        done = 0
        while done < count:
            start = (written + done) % capacity
            rows = slice(start, min(start + count - done, capacity))
            part = slice(done, done := done + rows.stop - start)
            self._changed[rows], self.size = True, max(self.size, rows.stop)
            for name, values in columns.items():
                self._columns[name][rows] = values[part]

    def replace(self, name: str, values: NDArray[Any]) -> None:
        """Make this column one of these values, and of their type."""
        self.drop(name)
        self.declare(name, np.dtype((values.dtype, values.shape[1:])))
        self._columns[name][: len(values)] = values

    def drop(self, name: str) -> None:
        self._columns.pop(name, None)

    def detach(self) -> None:
        """Move to copies of the columns, so that the views taken so far stay as they are."""
        for name, column in self._columns.items():
            self._columns[name] = self._grown(column, len(column))

    def append(self, count: int) -> slice:
        added = slice(self.size, self.size + count)
        self.reserve(added.stop)
        self._appended = self.size if self._appended is None else self._appended
        self.size = added.stop
        return added

    def clear(self) -> None:
        """Forget all rows of a table that is only appended to."""
        self.size = self._appended = 0

    def weigh(self) -> tuple[int, int]:
        """The bytes of the changed rows, and of all."""
        width = sum(column.strides[0] for column in self._columns.values())
        old = self.size if self._appended is None else self._appended
        changed = int(np.count_nonzero(self._changed[:old])) + self.size - old
        return width * changed, width * self.size

    def changes(self, stripes: range) -> Changes:
        old, self._appended = self.size if self._appended is None else self._appended, None
        changed = np.ones(self.size, np.bool_)
        changed[:old] = self._changed[:old]
        self._changed[self._changed[: self.size].nonzero()] = False
        for turn in range(0, self.size, STRIPES * _BLOCK):
            changed[turn + stripes.start * _BLOCK : turn + stripes.stop * _BLOCK] = True
        rows = changed.nonzero()[0]
        parts: Changes = {_SIZE: np.array([self.size])}
        if len(rows):
            parts |= {name: column.take(rows, axis=0) for name, column in self._columns.items()}
            if len(rows) < self.size:
                parts[_ROWS] = rows.astype(np.uint32)
        return parts

    def apply(self, parts: Changes) -> None:
        size = int(parts.pop(_SIZE)[0])
        self.reserve(size)
        self.size = size
        rows = parts.pop(_ROWS, slice(size))
        for name, values in parts.items():
            self.declare(name, np.dtype((values.dtype, values.shape[1:])))
            self._widen(name, np.promote_types(self._columns[name].dtype, values.dtype))
            self._columns[name][rows] = values

    def _widen(self, name: str, kind: np.dtype[Any]) -> None:
        if (column := self._columns[name]).dtype != kind:
            self._columns[name] = _zeros(len(column), kind)
            self._columns[name][: self.size] = column[: self.size]

    def _grown(self, column: NDArray[Any], capacity: int) -> NDArray[Any]:
        grown = _zeros(capacity, np.dtype((column.dtype, column.shape[1:])))
        if column[: self.size].any():
            grown[: self.size] = column[: self.size]
        return grown


class StateStore:
    """All of a run's state: tables, and a few small structs. Whatever is not here is derived."""

    def __init__(self, saved: Iterable[Mapping[str, NDArray[Any]]] = ()) -> None:
        self.tables: dict[str, Table] = {}
        self.metadata: dict[str, Any] = {}  # A struct, or until it is opened its JSON values.
        self.migrated = False  # If so, the next changes must hold everything.
        for changes in saved:
            self._apply(changes)

    def table(self, name: str, **columns: DTypeLike) -> Table:
        table = self.tables[name] = self.tables.get(name) or Table()
        for column, kind in columns.items():
            table.declare(column, kind)
        return table

    def state(self, name: str, kind: type[State]) -> State:
        """A mutable struct that is saved as it stands. Each of its fields needs a default."""
        state = msgspec.convert(self.metadata.get(name, {}), kind, str_keys=True)
        self.metadata[name] = state
        return state

    def clear(self, but: tuple[str, ...]) -> None:
        """Forget all tables and structs, but for those whose names begin like these."""
        era = self.metadata.get(_ERA, 0) + 1
        self.tables = {name: each for name, each in self.tables.items() if name.startswith(but)}
        self.metadata = {name: each for name, each in self.metadata.items() if name.startswith(but)}
        self.metadata[_ERA], self.migrated = era, True

    def weigh(self) -> tuple[int, int]:
        weights = [table.weigh() for table in self.tables.values()]
        return sum(changed for changed, _ in weights), sum(whole for _, whole in weights)

    def changes(self, stripes: range) -> Changes:
        stripes, self.migrated = range(STRIPES) if self.migrated else stripes, False
        text = json.dumps(msgspec.to_builtins(self.metadata))  # Unlike msgspec, it keeps infinity.
        changes: Changes = {_METADATA: np.frombuffer(text.encode(), np.uint8)}
        for name, table in self.tables.items():
            changes |= {f"{name}:{key}": part for key, part in table.changes(stripes).items()}
        return changes

    def _apply(self, changes: Mapping[str, NDArray[Any]]) -> None:
        metadata = json.loads(changes[_METADATA].tobytes())
        if self.metadata and _version(metadata) != _version(self.metadata):
            self.tables = {}  # The first checkpoint after a migration or `clear` holds everything.
        self.metadata = metadata
        by_table: dict[str, Changes] = {}
        for key, part in changes.items():
            name, colon, column = key.rpartition(":")
            if colon:
                by_table.setdefault(name, {})[column] = part
        for name, parts in by_table.items():
            self.table(name).apply(parts)


def _version(metadata: dict[str, Any]) -> object:
    return metadata.get("experiment", {}).get("version"), metadata.get(_ERA)


def _zeros(rows: int, kind: np.dtype[Any]) -> NDArray[Any]:
    """Fresh pages cost nothing until written, where `numpy.zeros` may clear used ones."""
    if rows * kind.itemsize < _MAPPED_FROM:
        return np.zeros(rows, kind)
    pages = mmap.mmap(-1, rows * kind.itemsize, access=mmap.ACCESS_COPY)
    if len(pages) >= _HUGE_FROM:
        with suppress(AttributeError, OSError):  # Only Linux has them, and may have them off.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, kind)
