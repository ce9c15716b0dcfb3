"""The fields that a log has, held against those that its contract reads."""

from collections.abc import Iterator, Sequence

from monitor.contract import Contract, Fields
from monitor.errors import InputError
from monitor.sources.files.rows import Rows, listed

_DEFAULTS = Fields()
_MOST_NAMES = 1_000  # They are kept only for messages.


class Inventory:
    """A log that is not yet `split` needs no arm or share."""

    def __init__(self, contract: Contract, *, split: bool) -> None:
        self._contract, self._split = contract, split
        self._found: set[str] = set()
        self.seen: list[str] = []
        self.sparse = False

    def note(self, rows: Rows) -> None:
        self._found.update(rows.columns)
        self.seen = list(dict.fromkeys([*self.seen, *rows.fields_seen]))[:_MOST_NAMES]
        self.sparse |= rows.sparse

    def check(self) -> None:
        """Refuse a log that lacks a field without which a verdict would mean nothing."""
        lacking = [
            f"{' or '.join(map(repr, names))} ({key})"
            for key, names in self._needs()
            if self._found.isdisjoint(names)
        ]
        if lacking and self.seen:
            raise InputError(
                f"the log lacks what the contract reads: {'; '.join(lacking)}. {self._listed()}"
            )

    def warnings(self) -> Iterator[str]:
        events = self._contract.events
        may_lack = {*events.user, events.arm, events.time, events.id, events.share}
        for field in self._contract.fields:
            if self.seen and field not in self._found | may_lack:
                yield f"no event has {field!r}. {self._listed()}"

    def _needs(self) -> Iterator[tuple[str, Sequence[str]]]:
        """The contract's keys, each with the fields of which the log must have one."""
        contract, events = self._contract, self._contract.events
        yield "events.user", events.user
        for key in ("time", "id", *(("arm", "share") if self._split else ())):
            named = getattr(events, key) != getattr(_DEFAULTS, key)
            if named or (key == "arm" and contract.assignment.splitter("") is None):
                yield f"events.{key}", [getattr(events, key)]
        for name, metric in contract.metrics.items():
            # JSON may well leave out, in every event, a field whose absence has a meaning.
            tested = metric.when is not None and metric.when.present is not None
            if not (metric.optional or (self.sparse and (tested or metric.missing != "skip"))):
                yield f"metrics.{name}.field", [metric.field]
                if metric.denominator:
                    yield f"metrics.{name}.denominator", [metric.denominator]

    def _listed(self) -> str:
        return f"The fields seen are {listed(self.seen)}."
