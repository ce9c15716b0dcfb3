"""Whose a broken line is, where services share a log. In doubt it is everyone's.

A canary that fails may well fail to finish its line, so a line must not be lost on a guess.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.arrays import Mask, Rows
from monitor.contract.condition import Condition, Filter
from monitor.events.columns import Column, as_arrow
from monitor.events.conditions import evaluate

BY_TEXT = ("not_json", "not_in_format", "empty")  # Any other fault counts for every run.
# A number that ends the line may have lost digits.
_VALUE = rb'\s*:\s*("(?:[^"\\]|\\.)*"|[\w.+-]+(?=\s*[,}]))'
_JSON_EVENT = re.compile(rb'[^[{]*\{\s*"(?!resource(?:Spans|Logs))')


class BrokenLines:
    """Lines that hold no event. Runs may share this, so that each field is searched for once."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._lines = lines
        self._fields: dict[str, tuple[Rows, Column]] = {}

    def may_match(self, where: Filter | None) -> Mask:
        """The lines that may be those of this filter's events.

        Fields that can still be read decide. Without them, a JSON event may be anyone's. Any other
        text, such as a stack trace, counts if it has one of the filter's values.

        >>> lines = [b'{"app":"a","x', b'{"app":"b","from":"a', b'{"x":1,"ap', b"a died", b"Oops"]
        >>> BrokenLines(lines).may_match(Filter.read({"app": "a"})).tolist()
        [True, False, True, True, False]
        """
        found = np.full(len(self._lines), where is None)
        for clause in where or ():
            legible, met = np.array([self._test(*each) for each in clause]).swapaxes(0, 1)
            unknown = self._are_events | self._mention([test for _, test in clause])
            found |= np.where(legible.any(axis=0), (met | ~legible).all(axis=0), unknown)
        return found

    def _test(self, field: str, test: Condition) -> tuple[Mask, Mask]:
        """The lines in which the field can be read, and those in which it meets the test."""
        if field not in self._fields:
            self._fields[field] = self._find(field)
        rows, values = self._fields[field]
        legible, met = np.zeros((2, len(self._lines)), np.bool_)
        legible[rows] = True
        met[rows[evaluate(test, values, len(rows)) == 1]] = True
        return legible, met

    def _find(self, field: str) -> tuple[Rows, Column]:
        """Every value of the field, as two lines that ran together have two, and their lines."""
        # Of "a.b", a key of that name or a "b" that is directly inside "a".
        key = rb'(?:\.|"\s*:\s*\{[^{}]*?")'.join(map(re.escape, field.encode().split(b".")))
        pattern, rows, values = re.compile(b'"%b"%b' % (key, _VALUE)), [], []
        for row, line in enumerate(self._lines):
            for written in pattern.findall(line):
                with suppress(ValueError):
                    values.append(json.loads(written))
                    rows.append(row)
        return np.array(rows, np.intp), as_arrow(values)

    def _mention(self, tests: list[Condition]) -> Mask:
        """All lines, if the values could be written in several ways."""
        words = [label.lower() for test in tests for label in test.one_of or ()]
        if not words or not all(re.fullmatch(r"[\w.-]+", word, re.ASCII) for word in words):
            return np.ones(len(self._lines), np.bool_)
        named = [np.asarray(pc.match_substring(self._lowered, word)) for word in words]
        mentioning: Mask = np.logical_or.reduce(named)
        return mentioning

    @cached_property
    def _are_events(self) -> Mask:
        return np.array([bool(_JSON_EVENT.match(line)) for line in self._lines], np.bool_)

    @cached_property
    def _lowered(self) -> Column:
        return pa.array([line.lower() for line in self._lines], pa.large_binary())
