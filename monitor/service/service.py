"""The running monitor: its experiments, the current run of each, and what people ask of them."""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from monitor.contract import Contract, Run
from monitor.errors import Conflict, InputError, Refusal
from monitor.rollout.machine import AcceptGaps, Command, Follow, SetOverride, SetShare, Stop
from monitor.rollout.status import Status, Timing
from monitor.rollout.turns import patience
from monitor.service.autostart import AutoStart
from monitor.service.catalog import Catalog
from monitor.service.contracts import ContractFiles
from monitor.service.experiments import Experiments
from monitor.service.readers import Counting, Poller, Readers
from monitor.service.run import Closed, Host, LiveRun
from monitor.service.scout import Scout
from monitor.service.store.database import Store
from monitor.service.webhook import WebhookSender
from monitor.sources.source import Origin

log = logging.getLogger(__name__)

STUCK_SECONDS = 300
_PIECES_A_TICK = 4
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_LONGEST_LABEL = 200


class Service:
    """Safe to call from any thread. Reading waits for nothing, and a change only for its own run.

    Stored runs are served at once. The first `tick` loads them, and begins to count.
    """

    def __init__(
        self,
        store: Store,
        origin: Origin,
        contract_texts: Sequence[str],
        timing: Timing,
        webhooks: Mapping[str | None, str] | None = None,
        counting: Counting | None = None,
        files: ContractFiles | None = None,
    ) -> None:
        """`files` hold further contracts, and are read again when they change."""
        self.store, self.timing = store, timing
        self._host = Host(store, timing, webhooks or ())
        self.webhook_sender = WebhookSender(store, webhooks, self._host.fail) if webhooks else None
        self.counting = counting or Readers(origin)
        self._experiments = Experiments(self._host, origin, self.counting)
        self._catalog = Catalog(self._experiments, contract_texts, files)
        self._autostart = AutoStart(self._experiments)
        self._started = False
        self._unloaded = [run for run in self._runs() if not run.is_loaded]
        if self.webhook_sender:
            self.webhook_sender.thread.start()

    @property
    def failure(self) -> Exception | None:
        return self._host.failure

    @property
    def contract_errors(self) -> list[InputError]:
        return self._catalog.errors

    def statuses(self) -> list[Status]:
        experiments = sorted(self._experiments.all().items())
        return [each.run.status for _, each in experiments if not each.retired]

    def status(self, name: str, *, even_retired: bool = False) -> Status:
        return self._experiments.find(name, even_retired).run.status

    def status_of_run(self, name: str, run_id: str | None) -> Status | None:
        run = self.find_run(name, run_id)
        return run.status if run else None

    def current(self, name: str) -> LiveRun:
        return self._experiments.find(name).run

    def find_run(self, name: str, run_id: str | None) -> LiveRun | None:
        """The current run or an earlier one. To change it, find it inside `changing`."""
        current = self.current(name)
        if current.stored.run.id == run_id:
            return current
        saved = self.store.run(name, run_id)
        return LiveRun(self._host, current.lock, *saved) if saved else None

    def contract(self, name: str) -> Contract:
        """That of the next run."""
        return self._experiments.find(name).contract

    def first_needed(self) -> float:
        """The least offset that any run may still read, in a log of one partition."""
        positions = (run.resumes_at for run in self._runs())
        offsets = (min(at.offsets.values(), default=0) for at in positions if at)
        return min(offsets, default=math.inf)

    def is_stuck(self) -> bool:
        """Whether a reader that a run needs has hung or died, which only a restart can mend."""
        return any(
            time.monotonic() - each.heartbeat > STUCK_SECONDS
            for each in self.counting.pollers
            if each.thread.ident and any(run.is_counting for run in each.runs)
        )

    def is_unwatched(self, status: Status) -> bool:
        """Whether the run is finished, and yet users are on a canary that has not passed."""
        return self._autostart.is_unwatched(status, time.time())

    def is_blind(self, status: Status) -> bool:
        """Whether the next canary would go unnoticed, because the log cannot be read."""
        return self._autostart.is_blind(status, time.time())

    def changing(self, name: str) -> AbstractContextManager[LiveRun]:
        """The experiment's current run, which no other thread changes meanwhile."""
        return self._experiments.changing(name)

    def command(self, name: str, command: Command, run_id: str | None = None) -> Status:
        """`run_id`, if it is given, must be that of the current run. "-" is an unnamed one."""
        with self._experiments.changing(name, even_retired=True) as run:
            self._experiments.find(name, even_retired=_only_lowers(command))
            if run_id not in (None, (current := run.stored.run.id) or "-"):
                raise Conflict(f"{name}: the current run is {current or 'unnamed'}, not {run_id}")
            status = run.command(command)
        log.info("%s: %s", name, _describe(command))
        return status

    def is_news(self, name: str, follow: Follow) -> bool:
        """Whether the run has yet to hear this of its clients. It waits for no lock."""
        status = self.status(name, even_retired=True)
        if status.finished or not status.decisions.assumed:
            return False
        recalls = follow.was_told_zero and status.at(time.time()).state.may_be_recalled
        return recalls or not status.decisions.followed

    def follow(self, name: str, follow: Follow) -> None:
        with self._experiments.changing(name, even_retired=True) as run:
            run.command(follow)

    def start(
        self,
        name: str,
        run_id: str,
        control: str | None = None,
        canary: str | None = None,
        share: float | None = None,
        candidate: str | None = None,
    ) -> LiveRun:
        """Finish the current run and begin another. To repeat this changes nothing."""
        with self.changing(name):
            experiment, now = self._experiments.find(name), time.time()
            run = Run(run_id, now, control and control.strip(), canary and canary.strip())
            _check(run, experiment.contract, candidate)
            if same := self.find_run(name, run_id):
                if same.status.finished:
                    raise Conflict(f"{name}: run {run_id} is finished. A retry needs a new id")
                if (same.stored.run.control, same.stored.run.canary) != (run.control, run.canary):
                    raise Conflict(f"{name}: run {run_id} was started with other labels")
                return same
            return self._experiments.replace_run(experiment, run, share, candidate)

    def add(self, name: str, text: str) -> Status:
        return self._catalog.add(name, text)

    def retire(self, name: str) -> Status:
        return self._catalog.retire(name)

    def tick(self) -> None:
        """What is due whether or not messages come. Call it a few times a second."""
        if self._host.closed:
            raise Closed("the monitor is shutting down")
        runs = sum(not run.status.finished for run in self._runs())
        self._host.patience = patience(runs, self.timing.max_lag)
        if not self._started:
            self._started = True
            while self._unloaded:
                self._experiments.resume(self._unloaded.pop(0))
            self.counting.start()
        for experiment in self._experiments.all().values():
            if not experiment.run.lock.is_held:  # Whoever holds it will settle the run.
                experiment.run.settle()
        self._catalog.poll()
        now, scouts = time.time(), list[Scout]()
        for name, experiment in self._experiments.all().items():
            if experiment.run.is_sound and not experiment.run.lock.is_held:
                with (
                    self._experiments.changing(name, even_retired=True) as run,
                    run.failing_alone(),
                ):
                    self._catalog.retire_if_gone(name)
                    scouts += filter(None, [self._autostart.tend(experiment, now)])
        if scouts:
            self.counting.join(*scouts)
        self.store.tidy(_PIECES_A_TICK)

    def close(self) -> None:
        """Take a last checkpoint of each run, unless the service has failed."""
        pollers, sender = self.counting.pollers, self.webhook_sender
        helpers: list[Poller | WebhookSender] = [*pollers, sender] if sender else [*pollers]
        for helper in helpers:
            helper.ending.set()
        try:
            for experiment in self._experiments.all().values():
                if not self._host.closed:
                    experiment.run.settle(checkpoint=True)
        finally:
            self._host.closed = True
            deadline = time.monotonic() + 1  # A reader that is stuck has nothing to lose.
            for thread in (helper.thread for helper in helpers if helper.thread.ident):
                thread.join(max(0, deadline - time.monotonic()))

    def _runs(self) -> list[LiveRun]:
        return [each.run for each in self._experiments.all().values()]


def _describe(command: Command) -> str:
    match command:
        case SetShare(share):
            return f"a person has set the share to {share:g}"
        case SetOverride(verdict):
            return f"the override is now {verdict or 'taken back'}"
        case Stop(canary=canary):
            return f"a person has stopped {f'the canary {canary}' if canary else 'the run'}"
        case AcceptGaps():
            return "its gaps are accepted"
    return "the run is finished"


def _only_lowers(command: Command) -> bool:
    return isinstance(command, Stop) or command == SetShare(0.0)


def _check(run: Run, contract: Contract, candidate: str | None) -> None:
    if not _RUN_ID.fullmatch(run.id or ""):
        raise Refusal(
            'a run\'s id is up to 100 letters, digits, ".", "_" and "-", and starts with a letter'
            " or a digit"
        )
    for label in (run.control, run.canary, candidate):
        if label is not None and not (0 < len(label) <= _LONGEST_LABEL and label.isprintable()):
            raise Refusal(f"a label or a candidate is 1 to {_LONGEST_LABEL} printable characters")
    if run.canary and contract.events.canaries:
        raise Refusal("this contract lists its canaries, so a run cannot set the canary's label")
    control, *canaries = run.arms(contract.events)
    if any(map(control.overlaps, canaries)):
        raise Refusal("the control and the canary must have different labels")
