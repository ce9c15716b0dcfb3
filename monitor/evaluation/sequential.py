"""The sequential gate: takes results as they come, and says when the answer is known.

A `max_events` passes only when every item is in, and so does `require = "no_breach"` unless its
margin is proven. Each system's result for an item may come on its own.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from monitor.contract import Contract, Metric
from monitor.contract.values import Label, Names
from monitor.decide.report import Reason, Verdict
from monitor.errors import InputError
from monitor.evaluation.claims import Looks
from monitor.evaluation.comparison import Decision, Evidence, comparison, decide
from monitor.evaluation.gate import Settings, gather, plain_options
from monitor.evaluation.harnesses.results import Row
from monitor.evaluation.report import Comparison
from monitor.evaluation.sides import SIDES, read_manifest
from monitor.evaluation.table import Source, as_columns, is_path
from monitor.evaluation.terms import terms
from monitor.events.columns import Columns
from monitor.events.numbers import read_numbers
from monitor.sources.files import Dialect
from monitor.sources.files.rows import listed

FIXED_LOOKS = 8  # For a contract with an interval that is no sequence.
_UNSUPPORTED = ("repeat", "cluster", "weight", "rater", "label", "where", "exclude", "confirmation")
_ATTEMPT = "\0attempt"  # A column of our own, under a name that no result has.
_NOT_YET: Any = object()


class Sequential:
    """Evaluate the items in the order that this gives, and add each result. It ends by itself.

    >>> gate = Sequential(range(500))
    >>> for item in gate:
    ...     gate.add(item, baseline=item % 2, candidate=1)
    >>> gate.verdict, gate.used < 50
    ('promote', True)

    Results may arrive in any order, but one counts only when all before it are in. So slow items
    cannot be left out. `items` is a list of ids or a manifest, and `options` are keys of
    `[paired]`. With no contract, the claim is that a score from 0 to 1 is better.
    """

    def __init__(
        self,
        items: Source,
        contract: Contract | str | Path | None = None,
        *,
        score: str | None = None,
        better: str | None = None,
        max_items: int | None = None,
        max_cost: float | None = None,
        **options: Any,
    ) -> None:
        given = contract if isinstance(contract, Contract | None) else Contract.load(contract)
        in_force, self._score = terms(given, score, better, plain_options(options))
        self._undeclared = given is None or self._score not in given.metrics
        ids = _ids(items, in_force)
        self._contract = _for_streaming(
            in_force, self._score, self._undeclared, max_items, max_cost
        )
        seed = self._contract.paired.seed
        names = sorted(ids, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
        self._names = names[: self._contract.rollout.max_users]
        self._places = {name: place for place, name in enumerate(names)}
        self.order: list[Any] = [ids[name] for name in self._names]
        fixed = not all(map(_has_sequence, self._contract.metrics.values()))
        self._count = FIXED_LOOKS if fixed else 1
        self._sizes = set(look_sizes(len(self._names), fixed=fixed))
        self._attempts: list[tuple[list[Row], list[Row]]] = [([], []) for _ in names]
        self._spent = self._sent = 0.0  # The cost of the results that count, and of all.
        self._furthest = 0  # The latest place in the order that has a result.
        self._whole = 0  # How many items, from the start of the order, have both results.
        self._last: tuple[Evidence, Looks, Decision] | None = None
        self.used = 0  # The items that the verdict rests on.

    @property
    def verdict(self) -> Verdict:
        return self._last[2].verdict if self._last else "continue"

    @property
    def done(self) -> bool:
        """Whether more items would change nothing. Failed results may still hold the verdict."""
        return bool(self._last and (self._last[2].settled or self._last[1].final))

    @property
    def waiting_for(self) -> Any:
        """The first item in the order that lacks a result, or None when the gate is done."""
        return None if self.done else next(iter(self.order[self._whole :]), None)

    @property
    def failed(self) -> list[Any]:
        """The items whose failed results hold the verdict. Send them again."""
        if self._last is None or self.verdict != "continue":
            return []
        evidence = self._last[0]
        rows = evidence.pairing.rows[0, evidence.treated("block").any(axis=0)]
        names = evidence.pairing.sides.tables[0].columns["item"].take(rows).to_pylist()
        return [self.order[place] for place in sorted(self._places[name] for name in names)]

    @property
    def within_budget(self) -> bool:
        """Whether the budget covers all that was sent, even results that came too late to count."""
        most = (self._contract.rollout.max_cost or math.inf) * (1 - 1e-9)
        return self._sent < most and self._furthest < len(self.order)

    def __iter__(self) -> Iterator[Any]:
        """The items that lack a result, in order, until the gate is done."""
        for item, attempts in zip(self.order, self._attempts, strict=False):
            if self.done:
                return
            if not all(attempts):
                yield item

    def add(self, item: Any, baseline: Any = _NOT_YET, candidate: Any = _NOT_YET) -> None:
        """Take one system's result on an item, or both: a score, or a mapping of fields.

        A result that failed can be sent again. The first valid one stands, and a verdict is final.
        """
        if (place := self._places.get(name := _name(item))) is None:
            raise InputError(f"item {name[:80]!r} is not among the planned items")
        results = {s: r for s, r in enumerate((baseline, candidate)) if r is not _NOT_YET}
        if not results:
            raise InputError(
                f"item {name[:80]!r} has no baseline and no candidate: give its result"
            )
        rows = {side: self._row(name, result) for side, result in results.items()}
        if self.verdict != "continue":
            return
        for side, row in rows.items():
            attempts = self._attempts[place][side]
            attempts.append(row | {"item": name, _ATTEMPT: len(attempts)})
        self._sent += self._cost([rows[1]] if 1 in rows else [])
        self._furthest = max(self._furthest, place)
        if place < self.used:
            self._look(self.used)
        while not self.done and self._whole < len(self.order) and all(self._attempts[self._whole]):
            self._whole += 1
            if self._spend(self._attempts[self._whole - 1][1]) or self._whole in self._sizes:
                self._look(self._whole)

    def report(self) -> Comparison:
        """The comparison at the latest look."""
        waiting = f"The next item in the order is {self.waiting_for!r}, and later ones wait for it."
        if self._last is None:
            raise InputError(f"there are too few results for a first look. {waiting}")
        evidence, looks, _ = self._last
        found = comparison(evidence, looks, None, {})
        message = (
            f"This rests on the first {self.used:,} of {len(self.order):,} items, in random order."
        )
        progress = Reason(
            code="sequential", message=message if self.done else f"{message} {waiting}"
        )
        return replace(found, reasons=(*found.reasons, progress))

    def _row(self, name: str, result: Any) -> Row:
        field = self._contract.metrics[self._score].field
        row = dict(result) if isinstance(result, Mapping) else {field: result}
        if self._undeclared and 1 < (value := _number(row, field)) < math.inf:
            raise InputError(
                f"item {name[:80]!r} has a score of {value:g}. For scores that are not from 0 to 1,"
                ' give a contract, with kind = "mean" and their `range`'
            )
        return row

    def _spend(self, attempts: list[Row]) -> bool:
        """Count an item's cost. True if that reaches the budget."""
        self._spent += self._cost(attempts)
        return self._spent >= (self._contract.rollout.max_cost or math.inf) * (1 - 1e-9)

    def _cost(self, rows: list[Row]) -> float:
        rollout = self._contract.rollout
        costs = (_number(row, rollout.cost) for row in rows if rollout.max_cost)
        return sum(cost for cost in costs if 0 < cost < math.inf)

    def _look(self, size: int) -> None:
        contract = self._contract
        fields = [field for metric in contract.metrics.values() for field in metric.fields]
        fields += [contract.rollout.cost, *contract.paired.strata, *contract.paired.show]
        fields += filter(
            None, [contract.paired.status, contract.paired.error, contract.paired.scorer]
        )
        tables = []
        for side in range(len(SIDES)):
            columns = as_columns([row for both in self._attempts[:size] for row in both[side]])
            found, blank = Columns(columns), [None] * len(columns["item"])
            tables.append(columns | {field: blank for field in fields if not found.has(field)})
        evidence = gather(tables, contract, None, Settings(self._score, None, {}, Dialect()))
        spent = self._spent >= (contract.rollout.max_cost or math.inf) * (1 - 1e-9)
        looks = Looks(self._count, final=size == len(self._names) or spent, streaming=True)
        self._last, self.used = (evidence, looks, decide(evidence, looks)), size


def look_sizes(items: int, *, fixed: bool = False) -> list[int]:
    """The numbers of items at which the gate looks: at each 2% more, or only a few times.

    >>> look_sizes(500, fixed=True)
    [30, 44, 66, 99, 149, 223, 334, 500]
    """
    if fixed:
        return sorted({math.ceil(items / 1.5**step) for step in range(FIXED_LOOKS)})
    sizes = [1]
    while sizes[-1] < items:
        sizes.append(min(sizes[-1] + max(1, sizes[-1] // 50), items))
    return sizes


def _has_sequence(metric: Metric) -> bool:
    relative = metric.margin and metric.margin.relative
    return metric.bounds is not None and not relative and metric.limit is None


def _for_streaming(
    contract: Contract, score: str, undeclared: bool, max_items: int | None, max_cost: float | None
) -> Contract:
    paired, metrics = contract.paired, dict(contract.metrics)
    for key in _UNSUPPORTED:
        if getattr(paired, key):
            raise InputError(
                f"the sequential gate takes one result for each independent item: drop paired.{key}"
            )
    if (
        paired.combine != "mean"
        or paired.repeats > 1
        or paired.method not in ("robust", "sequence")
    ):
        raise InputError("the sequential gate has its own method: drop method, combine and repeats")
    if undeclared:
        metrics[score] = replace(metrics[score], kind="rate")
    budgets = {"max_users": max_items, "max_cost": max_cost}
    if not all(budget is None or budget > 0 for budget in budgets.values()):
        raise InputError("--max-items and --max-cost must be above 0")
    return replace(
        contract,
        metrics=metrics,
        rollout=replace(contract.rollout, **{k: v for k, v in budgets.items() if v is not None}),
        paired=replace(
            paired,
            system=None,
            item=Names(["item"]),
            method="sequence",
            attempt=_ATTEMPT,
            reruns="after_invalid",
        ),
    )


def _ids(items: Source, contract: Contract) -> dict[str, Any]:
    """Each id as it was given, by its text."""
    if is_path(items) or isinstance(items, Mapping) or hasattr(items, "columns"):
        table = read_manifest(items, contract.paired, Dialect())
        items = [
            name.replace("\x1f", " / ") for name in table.text(*contract.paired.item).to_pylist()
        ]
    ids: dict[str, Any] = {}
    for item in items:
        if (name := _name(item)) in ids:
            raise InputError(f"item {name[:80]!r} is listed twice")
        ids[name] = item
    if not ids:
        raise InputError("there are no items")
    return ids


def _name(item: Any) -> str:
    try:
        return str(Label.read(item.item() if hasattr(item, "item") else item))
    except ValueError:
        raise InputError(f"an item's id is text or a number, not {item!r:.80}") from None


def _number(row: Row, field: str) -> float:
    if isinstance(value := row.get(field), int | float) and abs(value) < 2**53:
        return float(value)
    column = Columns(as_columns([row])).get(field)
    return float(read_numbers(pa.nulls(1) if column is None else column)[0])


def add_line(gate: Sequential, line: bytes) -> None:
    """Add one line of JSON: an object with `item`, and `baseline`, `candidate` or both."""
    try:
        found = msgspec.json.decode(line, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a JSON object: {error}") from None
    if "item" not in found or found.keys() - {"item", *SIDES}:
        raise InputError(
            'write each result as {"item": ID, "baseline": SCORE, "candidate": SCORE}, not with'
            f" the keys {listed(list(found))}. Either system may come on a later line, or have an"
            ' object of fields, such as {"score": 0, "error": "timeout"}'
        )
    gate.add(**found)
