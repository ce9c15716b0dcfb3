"""When each user was first exposed in each stage, and the exposure that an outcome belongs to."""

from typing import NamedTuple

import numpy as np

from monitor.aggregate.cohort import Cohort
from monitor.aggregate.stage import Stage
from monitor.aggregate.storage.grouped import distinct
from monitor.aggregate.storage.recent_ids import RecentIds
from monitor.aggregate.storage.table import StateStore, Table
from monitor.aggregate.visits import Visits
from monitor.arrays import Codes, Floats, Keys, Rows
from monitor.contract import Contract


class Match(NamedTuple):
    """By outcome. A stage is 1 plus its place among the cohort's, and 0 where there is no match."""

    row: Rows
    stage: Codes


class Exposures:
    def __init__(self, store: StateStore, contract: Contract, cohort: Cohort) -> None:
        self._store, self._cohort = store, cohort
        self._sticky = contract.assignment.scheme != "per_request"
        self._requests = None
        if any(source.request for source in contract.sources.values()):
            remember = contract.events.remember_ids
            self._requests = RecentIds(store, "requests", remember, cell=np.int64)

    def add(self, visits: Visits, ids: Keys) -> dict[Stage, Rows]:
        """Note exposures that the cohort has. Returns the users whose first one is now earlier."""
        opened, cells = {}, np.zeros(len(visits), np.int64)
        for share, part in visits.by_share():
            if share:
                stage = self._cohort.stage(share)
                cells[visits.share == share] = part.row << 8 | self._cohort.stages.index(stage) + 1
                timed = np.abs(part.time) > 0  # As for a `Clock`.
                opened[stage] = self._open(
                    stage, part.where(timed & ~(part.anonymous & self._sticky))
                )
        if self._requests:
            named = (ids > 0) & (cells > 0)
            self._requests.admit(ids[named], cell=cells[named])
        return opened

    def first(self, stage: Stage, rows: Rows) -> Floats:
        """Infinite for a user with no timed exposure in the stage."""
        table = self._table(stage)
        return np.where(table["seen"].take(rows), table["first"].take(rows), np.inf)

    def by_request(self, requests: Keys) -> Match:
        cells = np.zeros(len(requests), np.int64)
        if self._requests and requests.any():
            cells[requests > 0] = self._requests.recall(requests[requests > 0], "cell")
        return Match(cells >> 8, (cells & 0xFF).astype(np.int8))

    def by_user(self, users: Keys, times: Floats) -> Match:
        """The stage that each user had most lately entered by that time."""
        rows = self._cohort.users.find(users)
        known = (rows >= 0) & (users > 0) & self._sticky
        rows = np.maximum(rows, 0)
        stages, latest = np.zeros(len(rows), np.int8), np.full(len(rows), -np.inf)
        numbered = enumerate(self._cohort.stages, 1)
        for number, stage in sorted(numbered, key=lambda pair: pair[1].share):
            first = self.first(stage, rows)
            later = known & (first <= times) & (first >= latest)
            stages[later], latest[later] = number, first[later]
        return Match(rows * (stages > 0), stages)

    def _open(self, stage: Stage, visits: Visits) -> Rows:
        table = self._table(stage)
        earlier = np.flatnonzero(visits.time < self.first(stage, visits.row))
        rows = visits.row.take(earlier)
        table.mark(rows)
        table["seen"][rows], table["first"][rows] = True, np.inf
        np.minimum.at(table["first"], rows, visits.time.take(earlier))
        return distinct(rows)

    def _table(self, stage: Stage) -> Table:
        table = self._store.table(f"{stage.name}/first", seen=np.bool_, first=np.float64)
        table.reserve(max(len(self._cohort.users), 1))
        return table
