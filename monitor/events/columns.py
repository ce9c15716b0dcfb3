"""Any table that a caller may hold, as Arrow columns looked up by field name."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitor.arrays import Rows
from monitor.errors import InputError

Column = Any  # A pyarrow.Array of a scalar type; pyarrow has no stubs.
T = TypeVar("T")

_ARROW = (pa.Array, pa.ChunkedArray)
_TRUTH = (bool, np.bool_)
_USUAL = (list, np.ndarray, *_ARROW)


class Columns:
    """A mapping of names to lists or arrays, or a pandas, polars or Arrow table."""

    def __init__(self, table: Any) -> None:
        self._found: dict[str, Column | None] = {}
        self._read: dict[Hashable, Any] = {}
        self._raw: dict[str, Any]
        if isinstance(table, Columns):
            self._raw, self._found, self._read = table._raw, table._found, table._read
        elif isinstance(table, Mapping):
            self._raw = dict(table)
        elif hasattr(table, "columns"):
            names = getattr(table, "column_names", table.columns)
            self._raw = {name: table[name] for name in names}
        else:
            raise InputError(
                "events come in columns: pass a mapping of field names to lists or arrays, or a"
                f" pandas, polars or Arrow table, not a {type(table).__name__}"
            )
        lengths = {name: _length(name, column) for name, column in self._raw.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"columns must be equally long, and these have {lengths} rows")
        self.size = next(iter(lengths.values()), 0)

    def only(self, names: Iterable[str]) -> "Columns":
        """These columns alone. Whatever one such part converts or reads, all parts share."""
        part = Columns(self)
        part._raw = {name: self._raw[name] for name in names}
        return part

    def take(self, fields: Iterable[str], rows: Rows) -> "Columns":
        """A table of its own, with some rows of these fields."""
        found, picked = ((name, self.get(name)) for name in fields), pa.array(rows)
        taken = {name: column.take(picked) for name, column in found if column is not None}
        return Columns(taken or {"": pa.nulls(len(rows))})

    def replacing(self, field: str, column: Column) -> "Columns":
        """A table of its own, with another column under that name."""
        return Columns({**self._raw, field: column})

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self._raw]

    def has(self, field: str) -> bool:
        return self.get(field) is not None

    def get(self, field: str) -> Column | None:
        """The column of that name, else what "a.b" reaches inside `a`. None if it has no value."""
        if field not in self._found:
            if (raw := _find(self._raw, field)) is None:
                return None  # Not remembered: another part of the table may have it.
            column = as_arrow(raw)
            self._found[field] = None if column.null_count == len(column) else column
        return self._found[field]

    def read(self, column: Column, reader: Callable[[Column], NDArray[Any]]) -> NDArray[Any]:
        """A copy of `reader(column)`, which for a column that `get` gave is worked out once."""
        if not any(column is found for found in self._found.values()):
            return reader(column)
        return self.shared((id(column), reader), lambda: reader(column)).copy()

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave when any part of this table first asked for this key."""
        if key not in self._read:
            self._read[key] = make()
        made: T = self._read[key]
        return made


def as_arrow(raw: Any) -> Column:
    """One flat Arrow array, with nulls for None and NaN. Values of mixed types become text."""
    if isinstance(raw, np.ndarray) and (text := _ascii(raw)) is not None:
        return text
    if hasattr(raw, "to_arrow"):
        raw = raw.to_arrow()
    if not isinstance(raw, _ARROW):
        try:
            raw = pa.array(raw, from_pandas=True)
        except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
            return _as_text(raw)
    if isinstance(raw, pa.ChunkedArray):
        raw = raw.chunk(0) if raw.num_chunks == 1 else raw.combine_chunks()  # That would copy.
    if _is_plain(kind := raw.type):
        return raw
    try:
        if pa.types.is_dictionary(kind):
            return as_arrow(raw.dictionary).take(raw.indices)
        return raw.cast(pa.string())
    except pa.ArrowException:
        return _as_text(raw.to_pylist())


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_primitive(kind) or pa.types.is_null(kind))


def _ascii(raw: NDArray[Any]) -> Column | None:
    """NumPy's text, if it is all ASCII. Narrowed to bytes first, it converts four times as fast."""
    if raw.dtype.kind != "U" or type(raw) is not np.ndarray or raw.ndim != 1 or not raw.nbytes:
        return None
    points = np.ascontiguousarray(raw).view(np.uint32)
    if points.max() > 127:
        return None
    return pa.array(points.astype(np.uint8).view(f"S{raw.itemsize // 4}")).view(pa.string())


def _as_text(values: Any) -> Column:
    spelled = [value if type(value) is str else _spell(value) for value in values]
    try:
        return pa.array(spelled, pa.string())
    except UnicodeError:
        escaped = [each and each.encode(errors="backslashreplace") for each in spelled]
        return pa.array(escaped, pa.string())


def _spell(value: object) -> str | None:
    if isinstance(value, float):
        return None if value != value else str(int(value) if value.is_integer() else value)
    if isinstance(value, _TRUTH):
        return "true" if value else "false"
    return None if value is None else str(value)


def _length(name: object, column: Any) -> int:
    usual = isinstance(column, _USUAL)  # The other tests are slow.
    if not usual and (isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__")):
        raise InputError(f'column "{name}" must be a list or an array, with one value an event')
    return len(column)


def _find(raw: Mapping[str, Any], field: str) -> Any:
    if field in raw:
        return raw[field]
    for name, column in raw.items() if "." in field else ():
        if field.startswith(f"{name}."):
            return _inside(column, field[len(name) + 1 :])
    return None


def _inside(column: Any, field: str) -> Any:
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    if isinstance(column, _ARROW):
        if pa.types.is_struct(column.type):
            members = {
                member.name: pc.struct_field(column, [member.name]) for member in column.type
            }
            return _find(members, field)
        column = column.to_pylist()
    return [_reach(value, field) for value in column]


def _reach(value: object, field: str) -> object:
    if not isinstance(value, Mapping):
        return None
    outer, dot, inner = field.partition(".")
    return value[field] if field in value else _reach(value.get(outer), inner) if dot else None
