"""One source's outcomes, each counted with the exposure that it belongs to.

An outcome counts as soon as it arrives, with the best match so far. The latest ones are also kept,
and matched again when an earlier exposure turns up, so the order of arrival changes nothing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from monitor.aggregate.cohort import Cohort, stored_names
from monitor.aggregate.joins.exposures import Exposures
from monitor.aggregate.metrics.failures import Failures
from monitor.aggregate.metrics.values import Values
from monitor.aggregate.storage.grouped import distinct
from monitor.aggregate.storage.table import StateStore
from monitor.arrays import Mask, Rows
from monitor.contract import Contract
from monitor.events.batch import Events
from monitor.snapshot.clock import Clock

Entries = dict[str, NDArray[Any]]

_MATCH = {
    "row": np.int64,
    "stage": np.int8,
    "arm": np.int8,
    "opened": np.float64,
    "named": np.bool_,
}
_SKEW = 300.0  # How much earlier than the request that it names an outcome's clock may put it.


class _State(Struct):
    events: int = 0
    matched: int = 0
    newest: float = -np.inf
    clock: Clock = Clock()


class Outcomes:
    def __init__(
        self,
        store: StateStore,
        contract: Contract,
        source: str | None,
        *,
        cohort: Cohort,
        exposures: Exposures,
        values: Mapping[str, Values],
        failures: Mapping[tuple[str, int], Failures],
    ) -> None:
        """A `source` of None is the exposures' own events, for their metrics with a window."""
        self._cohort, self._exposures, self._values = cohort, exposures, values
        self._metrics = {
            key: metric
            for key, metric in contract.metrics.items()
            if metric.joined and metric.source == source
        }
        self._failures = {
            at: each for at, each in failures.items() if source and at[0] in self._metrics
        }
        self._stored = stored_names(contract)
        self._capacity = (contract.sources[source] if source else contract.events).remember_ids
        name = f"outcomes{[None, *contract.sources].index(source)}"
        self._kept = store.table(name, user=np.uint64, request=np.uint64, time=np.float64, **_MATCH)
        self._columns = ["user", "request", "time", *_MATCH]
        for key, metric in self._metrics.items():
            parts = {"value": np.float64} | ({"base": np.float64} if metric.denominator else {})
            for part, kind in (parts | ({"scorer": np.int8} if metric.scorer else {})).items():
                self._columns.append(f"{self._stored[key]}/{part}")
                self._kept.declare(self._columns[-1], kind)
        self.state = store.state(name, _State)

    def add(self, events: Events) -> None:
        """Add outcomes that count, after the exposures that came with them."""
        if not len(events):
            return
        requests = np.zeros(len(events), np.uint64) if events.request is None else events.request
        entries: Entries = {"user": events.user, "request": requests}
        entries["time"] = np.nan_to_num(events.time, nan=np.inf)
        entries |= {column: np.zeros(len(events), kind) for column, kind in _MATCH.items()}
        for key, metric in self._metrics.items():
            stored = self._stored[key]
            entries[f"{stored}/value"] = events.values[key]
            if metric.denominator:
                entries[f"{stored}/base"] = events.denominators[key]
            if metric.scorer:
                entries[f"{stored}/scorer"] = self._values[key].versions(
                    events.labels[metric.scorer]
                )
        entries = self._matched(entries)
        self._count(entries, 1)
        for (key, arm), failures in self._failures.items():
            failures.offer(events, np.flatnonzero(self._failing(key, arm, entries)))

        self._kept.write_round(self.state.events, len(events), self._capacity, entries)
        self.state.events += len(events)
        self.state.newest = float(entries["time"].max(initial=self.state.newest))
        self.state.clock += Clock.of(events.time)

    def revise(self, since: float) -> None:
        """Match again the outcomes that exposures from that time on may concern."""
        if self.state.newest < since - _SKEW or not self._kept.size:
            return
        kept = self._kept
        at = np.flatnonzero(kept["time"][: kept.size] >= since - _SKEW)
        awaited = (kept["request"].take(at) > 0) & ~kept["named"].take(at)
        at = at[awaited | (kept["time"].take(at) >= since)]
        old = {column: kept[column].take(at) for column in self._columns}
        new = self._matched(old)
        changed = np.flatnonzero(np.any([old[column] != new[column] for column in _MATCH], axis=0))
        if len(changed):
            self._count(_pick(old, changed), -1)
            self._count(_pick(new, changed), 1)
            self._write(at.take(changed), _pick(new, changed))

    def _write(self, at: Rows, entries: Entries) -> None:
        self._kept.mark(at)
        for column, values in entries.items():
            self._kept[column][at] = values

    def _matched(self, entries: Entries) -> Entries:
        """A match by the request's id is final. Failing one, the user's latest exposure serves."""
        rows, stages, named = (entries[column].copy() for column in ("row", "stage", "named"))
        unnamed = np.flatnonzero(~named)
        rows[unnamed], stages[unnamed] = self._exposures.by_request(entries["request"][unnamed])
        named[unnamed] = stages[unnamed] > 0
        rest = np.flatnonzero(~named & np.isfinite(entries["time"]))
        rows[rest], stages[rest] = self._exposures.by_user(
            entries["user"][rest], entries["time"][rest]
        )
        arms, opened = np.zeros(len(rows), np.int8), np.zeros(len(rows))
        for number, stage in enumerate(self._cohort.stages, 1):
            at = np.flatnonzero(stages == number)
            arms[at] = stage.cells["arm"].take(rows[at])
            opened[at] = self._exposures.first(stage, rows[at])
        return entries | {
            "row": rows,
            "stage": stages,
            "arm": arms,
            "opened": opened,
            "named": named,
        }

    def _failing(self, key: str, arm: int, entries: Entries) -> Mask:
        failing = self._failures[key, arm].failing(entries[f"{self._stored[key]}/value"])
        failing &= entries["arm"] == arm + 1
        return failing

    def _count(self, entries: Entries, sign: int) -> None:
        entries = _pick(entries, np.flatnonzero(entries["stage"]))
        self.state.matched += sign * len(entries["row"])
        for (key, arm), failures in self._failures.items():
            failures.tally(sign * int(np.count_nonzero(self._failing(key, arm, entries))))
        stages = {
            number: self._cohort.stages[number - 1]
            for number in np.unique(entries["stage"]).tolist()
        }
        self._cohort.will_amend(distinct(entries["row"]), {*stages.values()}, [*self._metrics])
        for key, metric in self._metrics.items():
            stored = self._stored[key]
            raw = entries[f"{stored}/value"]
            self._values[key].count(raw, entries["arm"] - 1, entries.get(f"{stored}/scorer"), sign)
            values = self._values[key].filled(raw)
            counts = np.isfinite(values)
            if metric.window is not None:
                counts &= entries["time"] < entries["opened"] + metric.window
            for number, stage in stages.items():
                at = np.flatnonzero(counts & (entries["stage"] == number))
                rows, readings = entries["row"].take(at), [values.take(at)]
                if metric.denominator:
                    readings.append(entries[f"{stored}/base"].take(at))
                if key in self._cohort.quantiles:
                    self._cohort.quantiles[key].amend(stage, rows, readings[0], sign)
                    readings.append(np.zeros(len(at)))
                self._cohort.totals[key].amend(stage, rows, tuple(readings), sign)


def _pick(entries: Entries, at: Rows) -> Entries:
    return {column: values.take(at) for column, values in entries.items()}
