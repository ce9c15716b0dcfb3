"""Numbers and dates as a locale spells them, rewritten as the core reads them.

One value cannot say whether 1,234 is over a thousand or 01/02/2030 is in January. The rest of the
file usually can; when it cannot, the user is asked.
"""

import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.errors import InputError
from monitor.events.columns import Column
from monitor.events.numbers import read_numbers
from monitor.events.text import matches
from monitor.events.times import DateOrder, consensus
from monitor.sources.files.rows import Rows, holds

_GAPS = "'\u2019\u00a0\u202f "
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # The decimal mark, and that of thousands.
_EITHER_MARK = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_MARKED = rf"^[^:]*[.,{_GAPS}][^:]*$"  # Nothing else can be respelled: no time of day, for one.
_SERIAL_1970, _SERIAL_2000, _SERIAL_2100 = 25_569, 36_526, 73_051  # A spreadsheet's day numbers.


@dataclass(frozen=True)
class Dialect:
    """What a person says of their files. What is None is found in each file."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is not known: try cp1252") from None
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError("--separator is one ASCII character, such as ':' or ' '")
        if self.decimal not in (None, *_MARKS):
            raise InputError("--decimal is point or comma")
        if self.dates not in (None, "dmy", "mdy", "days", "seconds"):
            raise InputError("--dates is dmy, mdy, days or seconds")


class Numbers:
    """Reads one CSV file's decimal commas and marks of thousands."""

    def __init__(self, fields: Iterable[str], decimal: str | None, separator: str) -> None:
        self._fields, self._decimal = list(fields), decimal
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        self._suspect = decimal == "comma" or separator == ";"
        self._votes: Counter[str] = Counter()

    def respell(self, rows: Rows) -> Rows:
        columns = {field: rows.columns[field] for field in self._fields if field in rows.columns}
        written = [_all_text(column) for column in columns.values()]
        if not self._suspect and not any(map(_has_marks, columns.values(), written)):
            self._votes["point"] += sum(text.count(b".") for text in written)
            return rows
        self._suspect = True
        columns = {f: each for f, each in columns.items() if matches(each, _MARKED).true_count}
        either = {field: matches(column, _EITHER_MARK) for field, column in columns.items()}
        for field, column in columns.items():
            marked = matches(column, "[.,]")
            for mark, (decimal, thousands) in _MARKS.items():
                sure = pc.and_not(matches(column, _number(decimal, thousands)), either[field])
                self._votes[mark] += pc.and_(sure, marked).true_count
                columns[field] = pc.if_else(sure, _as_plain(column, mark), columns[field])
        for field, doubtful in either.items():
            if doubtful.true_count:
                chosen = self._decimal or consensus(self._votes)
                if chosen is None:
                    raise _ambiguous(rows, field, doubtful, "--decimal point or --decimal comma")
                columns[field] = pc.if_else(
                    doubtful, _as_plain(columns[field], chosen), columns[field]
                )
        return replace(rows, columns=rows.columns | columns)


class Dates:
    """Reads one file's dates as a stream's are read, and asks its user about what is in doubt."""

    def __init__(self, field: str, order: str | None) -> None:
        self._field, self._order = field, order
        self._dates = DateOrder(order if order in ("dmy", "mdy") else None)
        self._first = True

    def respell(self, rows: Rows) -> Rows:
        column = rows.columns.get(self._field)
        if column is None or column.type not in (pa.string(), pa.large_string()):
            return rows
        column = column.cast(pa.string())
        if self._order == "days":
            seconds = np.round((read_numbers(column) - _SERIAL_1970) * 86_400, 3)
            return replace(rows, columns=rows.columns | {self._field: pa.array(seconds)})
        if self._order == "seconds" and (np.abs(numbers := read_numbers(column)) < 1e9).all():
            moments = pa.array(np.round(numbers * 1e6).astype(np.int64), pa.timestamp("us"))
            return replace(rows, columns=rows.columns | {self._field: moments})
        if self._first and self._order != "seconds":
            self._first, days = False, read_numbers(column[:: max(1, len(column) // 100)])
            days = days[~np.isnan(days)]
            if days.size and ((days >= _SERIAL_2000) & (days < _SERIAL_2100)).all():
                options = "--dates days for a spreadsheet's day numbers, or --dates seconds"
                raise _ambiguous(rows, self._field, matches(column, r"\d"), options)
        column, doubtful = self._dates.respell(column)
        if doubtful is not None:
            raise _ambiguous(rows, self._field, doubtful, "--dates dmy or --dates mdy")
        return replace(rows, columns=rows.columns | {self._field: column})


def _number(decimal: str, thousands: str) -> str:
    """Thousands are never marked before an exponent: 1.234E+03 has a decimal point."""
    grouped, part = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+", rf"(?:[{decimal}]\d+)?"
    return rf"^\s*[-+]?(?:{grouped}{part}|\d+{part}(?:[eE][-+]?\d+)?)\s*$"


def _as_plain(column: Column, mark: str) -> Column:
    decimal, thousands = _MARKS[mark]
    text = _all_text(column)
    for sign in thousands + _GAPS:
        if holds(text, sign.encode()):
            column = pc.replace_substring(column, sign, "")
    return column if decimal == "." else pc.replace_substring(column, decimal, ".")


def _all_text(column: Column) -> bytes:
    text = column.buffers()[2]
    return b"" if text is None else bytes(text)


def _has_marks(column: Column, text: bytes) -> bool:
    """Whether any value needs respelling. Searching the bytes first is far quicker."""
    if text.isascii() and not any(mark in text for mark in (b",", b"'", b" ")):
        return False
    return bool(matches(column, rf"\d[,{_GAPS}]\d").true_count)


def _ambiguous(rows: Rows, field: str, doubtful: Column, options: str) -> InputError:
    at = pc.index(doubtful, True).as_py()
    return InputError(
        f"line {rows.positions[at]}: {rows.columns[field][at].as_py()[:40]!r} in {field!r} can be"
        f" read in two ways, and the values around it do not settle which. Give {options}"
    )
