"""Keeps the events that are not eligible out of the views that prove harm and safety.

An event is not eligible if its host was warming up, if it was not served by its user's arm, if a
sick host of the control served it, if it came from its arm's one busiest client, or if it fell in
an outage of both arms. That may come to light later, so a journal of the latest events is kept, and
is judged again whenever the grounds change.
"""

from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from monitor.aggregate.cohort import Cohort, Correction, stored_names
from monitor.aggregate.hosts import Hosts
from monitor.aggregate.storage.grouped import run_starts
from monitor.aggregate.storage.index import Index
from monitor.aggregate.storage.table import StateStore, Table
from monitor.aggregate.visits import Visits
from monitor.arrays import CONTROL, Codes, Floats, Keys, Mask, Rows, scramble
from monitor.contract import Contract
from monitor.snapshot.exclusions import Exclusions
from monitor.snapshot.outages import PERIOD, ControlLevels, is_watched
from monitor.snapshot.timeline import YOUNG

JOURNAL = 1 << 18  # Events. Earlier ones stay as they were last judged.


class _State(Struct):
    written: int = 0
    exclusions: Exclusions = Exclusions()  # The grounds on which the journal was last judged.


class Eligibility:
    def __init__(self, store: StateStore, contract: Contract, cohort: Cohort, hosts: Hosts) -> None:
        self._cohort, self._hosts = cohort, hosts
        stored = stored_names(contract)
        self._metrics = {key: stored[key] for key, t in cohort.totals.items() if t.plan.excludes}
        self._watched = {
            k: stored[k] for k, metric in contract.metrics.items() if is_watched(metric)
        }
        self._state = store.state("eligibility", _State)
        self._journal = store.table(
            "eligibility/journal",
            row=np.uint32,
            stage=np.uint8,
            served=np.int8,
            host=np.uint16,
            time=np.float64,
            weight=np.float32,
            in_levels=np.bool_,
        )
        self._readings: dict[str, list[str]] = {}
        for key, name in self._metrics.items():
            count = 2 if contract.metrics[key].kind in ("ratio", "quantile") else 1
            self._readings[key] = [f"{name}/{reading}" for reading in range(count)]
            for column in self._readings[key]:
                self._journal.declare(column, np.float64)
            self._journal.declare(f"{name}/excluded", np.bool_)
        sums = dict.fromkeys(self._watched.values(), np.dtype((np.float64, (3,))))
        self._levels = store.table("eligibility/levels", period=np.int64, **sums)
        self._periods = Index(self._levels)

    @property
    def exclusions(self) -> Exclusions:
        return self._state.exclusions

    @property
    def _counted(self) -> bool:
        return "count" in self._journal.columns

    def levels(self) -> ControlLevels:
        order = np.argsort(self._levels["period"][: self._levels.size])
        sums = {key: self._levels[name].take(order, axis=0) for key, name in self._watched.items()}
        return ControlLevels(self._levels["period"].take(order), sums)

    def add(self, visits: Visits, ages: Codes, weights: Floats) -> dict[str, Mask]:
        """Note visits that the cohort has placed. By metric: which of them are not eligible.

        That is on the grounds known so far, so `judge` must follow.
        """
        if not self._metrics:
            return {}
        stages, times = np.zeros(len(visits), np.uint8), visits.happened
        for number, stage in enumerate(self._cohort.stages[1:], 1):
            stages[visits.share == stage.share] = number
        sick = self._is_sick(visits.host, visits.served)
        out = (ages < YOUNG) | sick
        excluded = self._excluded(out, visits.row, visits.user, stages, visits.served, times)
        in_levels = (visits.served == CONTROL) & (visits.share < 1) & (np.abs(times) > 0) & ~sick
        columns: dict[str, NDArray[Any]] = {
            "row": visits.row,
            "stage": stages,
            "served": visits.served,
            "host": visits.host,
            "time": times,
            "weight": weights.astype(np.float32),
            "in_levels": in_levels,
        }
        if visits.count is not None:
            self._journal.declare("count", np.float64)
            columns["count"] = visits.count
        for key, name in self._metrics.items():
            columns |= dict(zip(self._readings[key], visits.readings[key], strict=True))
            columns[f"{name}/excluded"] = excluded[key]
        self._journal.write_round(self._state.written, len(visits), JOURNAL, columns)
        self._state.written += len(visits)
        self._count_levels(columns, in_levels.nonzero()[0], 1)
        return excluded

    def judge(self, exclusions: Exclusions) -> None:
        """Bring the eligible views in line with these grounds, and with the hosts' births."""
        state, journal, users = self._state, self._journal, self._cohort.users
        exclusions = structs.replace(exclusions, births=self._hosts.births)
        before, state.exclusions = state.exclusions, exclusions
        others = structs.replace(exclusions, clients=before.clients)
        if self._cohort.take_moved() or others != before:
            at = np.arange(journal.size)
        elif exclusions != before:  # Only these users' events are judged otherwise.
            pairs = (
                {(share, key) for share, keys in each.clients.items() for key in keys}
                for each in (exclusions, before)
            )
            changed = users.find(np.array([key for _, key in next(pairs) ^ next(pairs)], np.uint64))
            rows, found = journal["row"][: journal.size], np.zeros(journal.size, np.bool_)
            for row in changed[changed >= 0].tolist():
                found |= rows == row
            at = found.nonzero()[0]
        else:
            return
        rows, hosts = (journal[column].take(at).astype(np.intp) for column in ("row", "host"))
        stages, served, times = (journal[column].take(at) for column in ("stage", "served", "time"))
        sick = self._is_sick(hosts, served)
        leaving = at[sick & journal["in_levels"].take(at)]
        self._count_levels(journal, leaving, -1)
        journal["in_levels"][leaving] = False
        journal.mark(leaving)
        out, keys = (self._hosts.ages(hosts, served, times) < YOUNG) | sick, users.table["key"]
        corrections: list[Correction] = []
        for key, excluded in self._excluded(out, rows, keys[rows], stages, served, times).items():
            if (turned := excluded != journal[f"{self._metrics[key]}/excluded"].take(at)).any():
                corrections += self._correct(key, at[turned])
        self._cohort.exclude(corrections)

    def _excluded(
        self, out: Mask, rows: Rows, users: Keys, stages: NDArray[Any], served: Codes, times: Floats
    ) -> dict[str, Mask]:
        """By metric. `out` are the events that their hosts rule out."""
        for number, stage in enumerate(self._cohort.stages):
            if (here := stages == number).any():
                odd = stage.cells["arm"].take(rows) != served + 1
                for client in self.exclusions.clients.get(stage.share, ()):
                    odd |= users == np.uint64(client)
                out = out | here & odd
        outages = self.exclusions.outages
        return {
            key: out | np.isin(np.floor(times / PERIOD), outages[key]) if outages.get(key) else out
            for key in self._metrics
        }

    def _is_sick(self, hosts: Rows, served: Codes) -> Mask:
        if not self.exclusions.sick_hosts:
            return np.zeros(len(hosts), np.bool_)
        sick = np.array([name in self.exclusions.sick_hosts for name in self._hosts.names])
        found: Mask = sick.take(hosts) & (served == CONTROL)
        return found

    def _correct(self, key: str, at: Rows) -> list[Correction]:
        """Turn the judgement of these entries round."""
        journal = self._journal
        flags = journal[f"{self._metrics[key]}/excluded"]
        flags[at] ^= True
        journal.mark(at)
        at = at[np.isfinite(journal[self._readings[key][0]].take(at))]
        kinds, corrections = 2 * journal["stage"].take(at) + flags.take(at), []
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            part, stage = at[kinds == kind], self._cohort.stages[kind // 2]
            readings = tuple(journal[column].take(part) for column in self._readings[key])
            rows = journal["row"].take(part).astype(np.intp)
            counts = journal["count"].take(part) if self._counted else None
            corrections.append(
                Correction(key, stage, rows, readings, 1 if kind % 2 else -1, counts)
            )
        return corrections

    def _count_levels(self, journal: Table | dict[str, NDArray[Any]], at: Rows, sign: int) -> None:
        if not (self._watched and len(at)):
            return
        table = self._levels
        periods = np.floor(journal["time"].take(at) / PERIOD).astype(np.int64)
        starts = np.flatnonzero(run_starts(periods))  # Runs are long.
        rows, _ = self._periods.add(scramble(periods.take(starts).view(np.uint64)))
        table["period"][rows] = periods.take(starts)
        table.mark(rows)
        weights = journal["weight"].take(at).astype(np.float64)
        values = np.array([journal[self._readings[key][0]].take(at) for key in self._watched])
        known = np.isfinite(values)
        values, weights = np.where(known, values, 0.0), weights * known
        amounts = weights * values
        parts = weights, amounts, amounts * (values if self._counted else amounts)
        sums = sign * np.array([np.add.reduceat(each, starts, axis=1) for each in parts])
        for name, each in zip(self._watched.values(), sums.transpose(1, 2, 0), strict=True):
            np.add.at(table[name], rows, each)
