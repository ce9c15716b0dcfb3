"""One run in progress. Whatever it publishes that must not be taken back, it has stored first."""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from monitor.contract import Contract
from monitor.decide.record import Record
from monitor.decide.report import Report
from monitor.runtime import ramp
from monitor.runtime.records import Occasion, record_turn
from monitor.runtime.status import Served, Status, Timing
from monitor.runtime.tally import Tally
from monitor.runtime.webhook import describe_change
from monitor.runtime.witness import Turn, Witness
from monitor.store.database import Store
from monitor.store.run import StoredRun

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surroundings:
    store: Store
    timing: Timing
    publish: Callable[[Status], None]
    webhooks: bool  # Whether anyone is there to be told of changes.


class Watch:
    """Not thread-safe. After changing `stored` or `tally`, call `settle`."""

    def __init__(
        self,
        around: Surroundings,
        contract: Contract,
        stored: StoredRun,
        report: Report | None,
        now: float,
    ) -> None:
        """With the `report` that was stored the run resumes, and with none it is new."""
        self._around, self.contract, self.stored = around, contract, stored
        if report is None:
            experiment = Witness(contract, run=stored.run, merged=True)
        else:
            experiment = Witness.restore(contract, stored.run, around.store.changes(stored))
        experiment.resume(stored.journal, report)
        self.witness = experiment
        # A resumed run does not look: it may have been stored between two points of the grid.
        self.tally = Tally(experiment, stored, report or experiment.look())
        self._saved = (stored, report) if report else None
        self._opened_at = now
        self.settle(now)

    def settle(
        self, now: float, *, checkpoint: bool = False, occasion: Occasion | None = None
    ) -> None:
        """Act on the last look, store what is due, and only then publish.

        An `occasion` gets a look and a record of its own. That of "finish" freezes the run: its
        report and its records stay, and the state behind them goes.
        """
        gaps, self.stored = self.stored.gaps, self.tally.note(self.stored)
        if occasion := occasion or ("gap" if gaps != self.stored.gaps else None):
            self.tally.look()
            self.stored = self.tally.note(self.stored)
        self.stored = ramp.review(self._status(), now)
        records = self._records(now, occasion)
        served = self._status().at(now)
        self.stored = ramp.climb(served, now)
        webhooks = self._announce(served, now)

        before, report = self._saved or (None, None)
        moved = before is None or _decisions(before) != _decisions(self.stored)
        if moved and self.stored.told_share is not None:
            # Where no one tells us the share, nothing says that routers follow ours.
            self.tally.experiment.tell_share(self.stored.published_share, now)
        self.stored = replace(self.stored, journal=self.witness.journal)
        if occasion == "finish":
            self.stored = replace(self.stored, finished_at=now)
        due = checkpoint or abs(now - self.stored.stored_at) >= self._around.timing.checkpoint_every
        if moved or records or (due and (before != self.stored or report is not self.tally.report)):
            self._save(now, records, webhooks)
        self._around.publish(self._status())

    def _records(self, now: float, occasion: Occasion | None) -> list[Record]:
        turns, self.witness.turns = self.witness.turns, []
        records = [record_turn(self.stored, turn, "verdict", now) for turn in turns]
        if occasion:
            turn = Turn(self.tally.report, self.witness.journal)
            records.append(record_turn(self.stored, turn, occasion, now))
        return records

    def _status(self) -> Status:
        tally = self.tally
        return Status(self.contract, self.stored, tally.report, tally.progress, self._around.timing)

    def _announce(self, served: Served, now: float) -> list[bytes]:
        said, saying = self.stored.announced, (served.report.verdict, served.action)
        resuming = self.tally.progress.caught_up_at is None and (
            now - self._opened_at < self._around.timing.max_lag
        )
        if said == saying or (resuming and saying == ("continue", "continue")):
            return []
        self.stored = replace(self.stored, announced=saying)
        if said == ("advance", "advance") and served.report.reasons[0].code == "next_stage":
            return []
        served = dataclasses.replace(served, status=self._status())
        codes = ", ".join(reason.code for reason in served.report.reasons)
        log.info("%s: verdict %s (%s), action %s", self.contract.name, saying[0], codes, saying[1])
        return [describe_change(served, said[0], now)] if self._around.webhooks else []

    def _save(self, now: float, records: list[Record], webhooks: list[bytes]) -> None:
        store, report = self._around.store, self.tally.report
        state = self.witness if self.stored.finished_at is None else None
        self.stored = replace(self.stored, stored_at=now)
        store.save(self.stored, report, state, records=records, webhooks=webhooks)
        self._saved = self.stored, report


def _decisions(stored: StoredRun) -> tuple[object, ...]:
    """What cannot be worked out again from the log, and so cannot wait for a checkpoint."""
    shares = stored.told_share, stored.published_share
    return *shares, stored.override, stored.announced, stored.promoted, stored.gaps, stored.sharding
