"""Conditions and filters, evaluated on columns."""

import operator
from collections import defaultdict
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from monitor.arrays import Floats, Mask
from monitor.contract import Condition, Filter
from monitor.events.batch import MISSING, UNREADABLE
from monitor.events.columns import Column, Columns
from monitor.events.numbers import BETWEEN_ATTEMPTS, read_numbers
from monitor.events.text import map_labels, matches, read_text, without_point


def evaluate_field(condition: Condition, field: str, columns: Columns) -> Floats:
    """As `evaluate`, and 0 for the events that do not match the condition's `only_where`."""
    outcome = evaluate(condition, columns.get(field), columns.size)
    if condition.only_where:
        outcome[~_matches(condition.only_where, columns)] = 0
    return outcome


def evaluate(condition: Condition, column: Column | None, size: int) -> Floats:
    """1 where the condition holds and 0 where not; absent or unreadable where the value is."""
    if condition.any_attempt and column is not None and pa.types.is_string(column.type):
        return _on_attempts(replace(condition, any_attempt=False), column)
    if condition.either:
        outcomes = np.array([evaluate(choice, column, size) for choice in condition.either])
        either: Floats = np.where((outcomes == 1).any(axis=0), 1.0, outcomes.max(axis=0))
        return either
    outcome = np.full(size, MISSING) if column is None else _on_values(condition, column)
    if condition.present is None:
        return outcome
    absent = np.isnan(outcome)
    return np.where(absent, 0.0, outcome) if condition.present else absent.astype(np.float64)


def select(where: Filter | None, exclude: Filter | None, columns: Columns) -> Mask | None:
    """The events that match `where` and not `exclude`. None stands for all of them."""
    if where is None and exclude is None:
        return None
    kept = np.ones(columns.size, np.bool_) if where is None else _matches(where, columns)
    return kept if exclude is None else kept & ~_matches(exclude, columns)


def _matches(clauses: Filter, columns: Columns) -> Mask:
    matched = np.zeros(columns.size, np.bool_)
    for clause in clauses:
        tests = [_holds(test, field, columns) for field, test in clause]
        matched |= np.logical_and.reduce(tests)
    return matched


def _holds(test: Condition, field: str, columns: Columns) -> Mask:
    """Runs that filter one table by words share the work of finding its distinct values."""
    column = columns.get(field)
    if column is None or test.only_where or not test.by_words:
        held: Mask = evaluate_field(test, field, columns) == 1
        return held
    return columns.shared((id(column), _Labels), lambda: _Labels(column)).meeting(test)


class _Labels:
    """A column's distinct values, and which of them each row has."""

    def __init__(self, column: Column) -> None:
        encoded = column.dictionary_encode(null_encoding="encode")
        self._distinct, self._codes = encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)

    def meeting(self, test: Condition) -> Mask:
        if test.one_of is None or test != Condition(one_of=test.one_of):
            held: Mask = evaluate(test, self._distinct, len(self._distinct)) == 1
        else:
            held = np.zeros(len(self._distinct), np.bool_)
            held[[code for label in test.one_of for code in self._by_spelling[label.lower()]]] = (
                True
            )
        rows: Mask = held.take(self._codes)
        return rows

    @cached_property
    def _by_spelling(self) -> dict[str, list[int]]:
        codes = defaultdict(list)
        for code, text in enumerate(read_text(self._distinct).to_pylist()):
            for spelling in () if text is None else _spellings(text.lower()):
                codes[spelling].append(code)
        return codes


def _spellings(text: str) -> tuple[str, str]:
    """A value's label, and that label as a whole number."""
    last = BETWEEN_ATTEMPTS.split(text)[-1]
    label = last if last.isdigit() and text[0].isdigit() else text
    return label, without_point(label)


def _on_attempts(condition: Condition, column: Column) -> Floats:
    """Whether the condition holds of any of the attempts that a proxy logs as "502, 200"."""
    encoded = column.fill_null("").dictionary_encode()
    split = pc.split_pattern_regex(encoded.dictionary, BETWEEN_ATTEMPTS.pattern)
    attempts, firsts = split.flatten(), split.offsets.to_numpy()[:-1]
    each = evaluate(condition, attempts, len(attempts))
    held = np.logical_or.reduceat(each == 1, firsts)
    rows = encoded.indices.to_numpy()
    outcomes: Floats = np.where(held, 1.0, np.fmax.reduceat(each, firsts))[rows]
    return outcomes


def _on_values(condition: Condition, column: Column) -> Floats:
    edges = [
        (compare, edge)
        for compare, edge in (
            (operator.ge, condition.at_least),
            (operator.le, condition.at_most),
            (operator.gt, condition.above),
            (operator.lt, condition.below),
        )
        if edge is not None
    ]
    if not edges:
        return _on_text(condition, column)
    # After a retry, the last attempt's status is the one that the user got.
    numbers = read_numbers(column, attempts=operator.itemgetter(-1))
    held = np.logical_and.reduce([compare(numbers, edge) for compare, edge in edges])
    if condition.by_words:
        held &= _on_text(condition, column) == 1
    return np.where(np.isfinite(numbers), held, np.where(np.isnan(numbers), MISSING, UNREADABLE))


def _on_text(condition: Condition, column: Column) -> Floats:
    wanted = None if condition.one_of is None else {label.lower() for label in condition.one_of}
    unwanted = {label.lower() for label in condition.not_one_of or ()}
    prefix = (condition.starts_with or "").lower()
    unwanted_prefixes = tuple(label.lower() for label in condition.not_starts_with or ())

    def holds(text: str) -> bool:
        label, _ = spellings = _spellings(text)
        return (
            (wanted is None or not wanted.isdisjoint(spellings))
            and unwanted.isdisjoint(spellings)
            and label.startswith(prefix)
            and not label.startswith(unwanted_prefixes)
        )

    if condition.matches is None:
        return map_labels(column, holds, MISSING)
    text = read_text(column)
    found = matches(text, condition.matches, ignore_case=True).to_numpy(zero_copy_only=False)
    outcomes = np.where(text.is_valid().to_numpy(zero_copy_only=False), 0.0, MISSING)
    outcomes[found] = map_labels(text.filter(found), holds, MISSING)
    return outcomes
