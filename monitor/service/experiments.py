"""The experiments that are served, each with its current run, and how a run begins."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from monitor.contract import Contract, Run
from monitor.engine import Engine
from monitor.errors import Unknown
from monitor.rollout.ingestor import CLOCK_SLACK
from monitor.rollout.machine import Finish, SetShare
from monitor.rollout.state import Decisions
from monitor.rollout.status import Status
from monitor.rollout.stored import StoredRun
from monitor.rollout.zones import FURTHEST_ZONE, Period, zone_of
from monitor.service.readers import Counting
from monitor.service.records import earlier_trials, name_candidate
from monitor.service.run import Closed, FairLock, Host, LiveRun
from monitor.service.store.database import Saved
from monitor.sources.source import Origin, Position

log = logging.getLogger(__name__)

_MOST_PERIODS = 50


@dataclass
class Experiment:
    """It changes only under its run's lock, which each run hands on to the next."""

    contract: Contract  # That of the next run. The current one may have another.
    text: str
    run: LiveRun
    retired: bool = False


class Experiments:
    """Safe to call from any thread. None is ever removed: a retired one still serves its share."""

    def __init__(self, host: Host, origin: Origin, counting: Counting) -> None:
        self.host, self.origin, self.counting = host, origin, counting
        self._by_name: dict[str, Experiment] = {}

    def all(self) -> dict[str, Experiment]:
        """A copy, by name, with the retired ones."""
        return self._by_name.copy()

    def find(self, name: str, even_retired: bool = False) -> Experiment:
        experiment = self._by_name.get(name)
        if experiment is None or (experiment.retired and not even_retired):
            raise Unknown(f"there is no experiment named {name[:100]!r}")
        return experiment

    @contextmanager
    def changing(self, name: str, *, even_retired: bool = False) -> Iterator[LiveRun]:
        """The experiment's current run, which no other thread changes meanwhile."""
        with self.find(name, even_retired).run.lock:
            if self.host.closed:
                raise Closed("the monitor is shutting down")
            yield self.find(name, even_retired).run

    def serve(self, contract: Contract, text: str, saved: Saved | None) -> Experiment:
        """With its stored run, which has yet to `resume`, or else with a new one."""
        if saved:
            run = LiveRun(self.host, FairLock(), *saved)
        else:
            run = self._begin(contract, text, FairLock(), Run())
        experiment = self._by_name[contract.name] = Experiment(contract, text, run)
        return experiment

    def resume(self, run: LiveRun) -> None:
        with run.lock:
            run.load()
            if run.is_counting:
                self.counting.join(run)

    def replace_run(
        self,
        experiment: Experiment,
        run: Run,
        share: float | None = None,
        candidate: str | None = None,
        *,
        observing: bool = False,
    ) -> LiveRun:
        last, contract, history_from = experiment.run, experiment.contract, None
        ended = last.command(Finish())
        clean_from = _clean_from(ended)
        if run.started_at is not None:
            history_from = min(
                max(run.started_at - self.host.timing.history, clean_from), run.started_at
            )
        experiment.run = self._begin(
            contract,
            experiment.text,
            last.lock,
            run,
            share,
            history_from,
            candidate,
            observing,
            _unproven_periods(ended),
        )
        log.info("%s: run %s has started", contract.name, run.id)
        return experiment.run

    def _begin(
        self,
        contract: Contract,
        text: str,
        lock: FairLock,
        run: Run,
        share: float | None = None,
        history_from: float | None = None,
        candidate: str | None = None,
        observing: bool = False,
        unproven: tuple[Period, ...] = (),
    ) -> LiveRun:
        origin, position = self.origin.of(contract), Position(since=history_from)
        if origin.size and run.started_at is not None:
            written_by = origin.size(), run.started_at - CLOCK_SLACK
            position = Position(since=history_from, written_by=written_by)
        candidate = name_candidate(contract, run, candidate)
        if share is None and contract.rollout.automatic:
            share = contract.rollout.compared_shares[0]
        stored = StoredRun(
            experiment=contract.name,
            run=run,
            contract_text=text,
            origin=origin.name,
            position=position,
            written_by=position.written_by,
            sharding=self.counting.sharding(),
            candidate=candidate,
            trials=earlier_trials(self.host.store, contract.name, candidate),
            history_from=history_from,
            unproven=unproven,
            decisions=Decisions(began_at=time.time(), observing=observing, assumed=run.id is None),
        )
        engine = Engine(contract, run, merged=True)
        live = LiveRun(self.host, lock, stored, engine.look(), engine)
        live.command(*[] if share is None else [SetShare(share, by_person=False)])
        self.counting.join(live)
        return live


def _unproven_periods(last: Status) -> tuple[Period, ...]:
    """When the canaries of recent runs were served, if they did not pass.

    A run whose log was already a time zone behind adds none: what follows it is no backlog.
    """
    stored, decisions, report, now = last.stored, last.decisions, last.report, time.time()
    periods = list(stored.unproven)
    starts = [stage.started_at for stage in report.stages if report.events.canary]
    start = min(filter(None, [stored.run.started_at, *starts]), default=None)
    is_local = stored.zone_shift or zone_of((stored.written_at or 0.0) - (report.time or now))
    if start and not (decisions.promoted or is_local):
        stopped_at = decisions.stopped_at if last.at(now).state.must_roll_back else None
        end = stopped_at or decisions.finished_at or now
        periods.append((start, end + last.contract.assignment.settle))
    return tuple(each for each in periods[-_MOST_PERIODS:] if each[1] > now - FURTHEST_ZONE)


def _clean_from(last: Status) -> float:
    """When the last run's canary was gone, if its events could otherwise pass for history.

    An event that names its arm is left out by the engine. Under a hashed scheme it need not.
    """
    decisions, assignment = last.decisions, last.contract.assignment
    hashed = assignment.splitter(last.contract.salt(last.stored.run.id)) is not None
    state = last.at(time.time()).state
    if not hashed or not last.report.events.canary or state.action == "promote":
        return 0.0
    ended_at = decisions.finished_at or 0.0
    if state.must_roll_back and not decisions.later_alarms:
        ended_at = decisions.stopped_at or ended_at
    return ended_at + assignment.settle
