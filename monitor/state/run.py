"""Everything that is known of one run."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.arrays import CANARY, CONTROL, Floats, Mask, Rows
from monitor.contract import Contract, Run
from monitor.events.batch import Events
from monitor.events.text import read_keys
from monitor.state.cohort import Cohort, stored_names
from monitor.state.failures import Failures
from monitor.state.hosts import Hosts
from monitor.state.intake import Admitted, Intake
from monitor.state.slices import Slices
from monitor.state.table import Shelf
from monitor.state.visits import Readings, Visits

# Events are folded this many at a time: enough to spread NumPy's overhead, and few enough to
# stay in the processor's cache.
_STEP = 1 << 15


class Gaps(NamedTuple):
    """Of one metric in one arm: events that should have had a value, and those that had none."""

    expected: int
    missing: int  # The unreadable included.
    unreadable: int


class RunState:
    def __init__(self, shelf: Shelf, contract: Contract, run: Run) -> None:
        self.contract = contract
        self.cohort = Cohort(shelf, "all", contract, sliced=False)
        self.intake = Intake(shelf, contract, run, self.cohort.users)
        self.slices = Slices(shelf, contract)
        self.hosts = Hosts(shelf, contract) if contract.events.host else None
        self._stored = stored_names(contract)
        ids = contract.events.id not in contract.events.user
        self.failures = {
            key: Failures(shelf, f"failures/{stored}", contract.metrics[key], ids=ids)
            for key, stored in self._stored.items()
            if Failures.defined(contract.metrics[key])
        }
        self.facts = shelf.facts("run", history_events=0, cost=0.0, costed=0, fields=[])
        self._gaps = shelf.facts("gaps", **{s: [[0] * 3, [0] * 3] for s in self._stored.values()})
        self._waiting: list[Events] = []
        self._waiting_events = 0

    def gaps(self, metric: str, arm: int) -> Gaps:
        return Gaps(*self._gaps[self._stored[metric]][arm])

    def add(self, events: Events) -> None:
        self._waiting.append(events)
        self._waiting_events += len(events)
        if self._waiting_events >= _STEP or len(self._waiting) >= 1024:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._waiting_events = self._waiting, [], 0
        if events := Events.concat(waiting) if waiting else None:
            step = -(-len(events) // max(len(events) // _STEP, 1))
            for start in range(0, len(events), step):
                self._fold(events if step == len(events) else events[start : start + step])

    def refresh(self) -> None:
        """Count all that was added, and make the summaries fit to be read."""
        self.flush()
        self.cohort.refresh()
        for slice in self.slices:
            slice.cohort.refresh()

    def forewarn(self, events: Events) -> bool:
        passed = False
        for key, failures in self.failures.items():
            if (most := self.contract.metrics[key].max_events) is None:
                continue
            if (failing := failures.failing(events.values[key])).any():
                self.flush()
                failures.foresee(self.intake.count_by_canary(events[failing]))
                passed |= failures.count > most
        return passed

    def _fold(self, events: Events) -> None:
        admitted = self.intake.admit(events)
        self._note_canary(events, admitted.by_canary)
        live = admitted.visits.share > 0
        self.facts["history_events"] += len(live) - int(np.count_nonzero(live))
        readings = {key: self._readings(key, events, admitted, live) for key in self._stored}
        visits = replace(admitted.visits, readings=readings)
        for share in admitted.guessed_shares:
            if share:
                self.cohort.guessed(share)
        self.cohort.add(visits)
        if events.labels:
            compared = live & (visits.share < 1)
            self._break_down(
                events, np.arange(len(events))[admitted.at][compared], visits.where(compared)
            )

    def _note_canary(self, events: Events, by_canary: Mask) -> None:
        for key, failures in self.failures.items():
            if len(rows := np.flatnonzero(by_canary & failures.failing(events.values[key]))):
                failures.add(events, rows)
        if events.cost is not None:
            costs = events.cost[by_canary & np.isfinite(events.cost)]
            self.facts["cost"] += float(costs.sum())
            self.facts["costed"] += len(costs)

    def _readings(self, key: str, events: Events, admitted: Admitted, live: Mask) -> Readings:
        metric, values = self.contract.metrics[key], events.values[key][admitted.at]
        gaps, arms = self._gaps[self._stored[key]], admitted.visits.arm
        kinds, known = [live], np.isfinite(values)
        if not known.all():
            absent = ~known & ~np.isneginf(values)
            kinds = [live & (known | absent), live & absent, live & np.isposinf(values)]
            values = np.where(
                absent, np.nan if metric.missing == "skip" else metric.missing, values
            )
            if metric.per_user:  # Whoever was exposed counts, with 0 for what they did not do.
                values = np.where(np.isfinite(values), values, 0.0)
        for kind, mask in enumerate(kinds):
            in_canary = int(np.count_nonzero(mask & (arms == CANARY)))
            gaps[CANARY][kind] += in_canary
            gaps[CONTROL][kind] += int(np.count_nonzero(mask)) - in_canary
        denominators: list[Floats] = []
        if key in events.denominators:
            denominators.append(events.denominators[key][admitted.at])
        return (values, *denominators)

    def _break_down(self, events: Events, at: Rows, visits: Visits) -> None:
        if not len(visits):
            return
        now = max(stage.end for stage in self.cohort.stages)
        for field in self.contract.slices.fields:
            self.slices.add(field, events.labels[field].take(at), visits, now)
        if self.hosts is not None:
            hosts = read_keys(events.labels[self.contract.events.host or ""].take(at))
            for share, part in visits.by_share():
                self.hosts.add(self.cohort.stage(share), part, hosts[visits.share == share])
