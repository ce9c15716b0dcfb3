"""Which contracts are served: those of `monitor run`, which may change, and those added since."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Sequence

from monitor.contract import Contract
from monitor.decide.report import Report
from monitor.errors import Conflict, InputError, Refusal
from monitor.rollout.machine import Finish
from monitor.rollout.status import Status
from monitor.rollout.stored import StoredRun
from monitor.service.contracts import ContractFiles
from monitor.service.experiments import Experiments
from monitor.service.run import LiveRun
from monitor.service.store.database import Saved
from monitor.service.webhook import VARIABLE

log = logging.getLogger(__name__)

MAX_EXPERIMENTS = 500
_STOP_SHOWS_SECONDS = 1800  # So that gates and alerts see it, though its file is gone.

_Contracts = dict[str, tuple[Contract, str]]  # By name, each with its text.


class Catalog:
    """Adds, edits and retires experiments. A contract that cannot be used holds only its own."""

    def __init__(
        self, experiments: Experiments, texts: Sequence[str], files: ContractFiles | None
    ) -> None:
        self.errors: list[InputError] = []
        self._experiments, self._store = experiments, experiments.host.store
        self._files, self._texts = files, texts
        self._adding = threading.Lock()

        given = self._usable(*(files.load() if files else ([], [])))
        self._given = set(given)  # Also those whose files have gone, until they are retired.
        self._in_files = set(given)
        added = {
            name: (Contract.parse(text), text)
            for name, text in self._store.contracts().items()
            if name not in given
        }
        self._open(given | {name: each for name, each in added.items() if self._admits(each[0])})

    def add(self, name: str, text: str) -> Status:
        try:
            contract = Contract.parse(text)
        except InputError as error:
            raise Refusal(str(error)) from None
        if contract.name != name:
            raise Refusal(f"this contract is named {contract.name}, and the URL names another")
        with self._adding:
            known = self._experiments.all().get(name)
            if known and not known.retired and known.contract.digest == contract.digest:
                return known.run.status
            if known and known.retired:
                self._check_room()
            self._check_new(contract)
            if known is None:
                added = self._add_new(contract, text)
                self._store.add_contract(name, text)
                return added.status
            with self._experiments.changing(name, even_retired=True) as run:
                if name in self._given and not known.retired:
                    raise Conflict(f"{name} was given to `monitor run`: change that file")
                if not run.status.finished:
                    raise Conflict(
                        f"{name}: the contract has changed since its run began, and a run keeps its"
                        " contract. Finish that run first (`monitor finish`)"
                    )
                self._store.add_contract(name, text)
                known.contract, known.text, known.retired = contract, text, False
                self._given.discard(name)
                return run.status

    def retire(self, name: str) -> Status:
        """Clients can still ask for its share, since each keeps the last answer that it got."""
        with self._experiments.changing(name) as run:
            status = run.command(Finish())
            self._store.remove_contract(name)
            self._experiments.find(name).retired = True
            log.info("%s: it is retired, and is no longer watched", name)
            return status

    def poll(self) -> None:
        """Read the files again if they have changed."""
        if self._files and (loaded := self._files.poll()):
            self._reload(self._usable(*loaded))

    def retire_if_gone(self, name: str) -> None:
        """Retire an experiment whose file is gone, unless its canary is still on trial."""
        if name in self._given and name not in self._in_files and not self.errors:
            experiment = self._experiments.find(name, even_retired=True)
            run = experiment.run
            if not (experiment.retired or _is_on_trial(run.stored, run.runner.report)):
                self.retire(name)

    def _check_room(self) -> None:
        if sum(not each.retired for each in self._experiments.all().values()) >= MAX_EXPERIMENTS:
            raise Conflict(f"a monitor serves at most {MAX_EXPERIMENTS} experiments: retire one")

    def _usable(self, texts: list[str], unreadable: list[InputError]) -> _Contracts:
        self.errors = []
        for error in unreadable:
            self._note_error(error)
        given = [(Contract.parse(text), text) for text in (*self._texts, *texts)]
        names = Counter(contract.name for contract, _ in given)
        for name in (name for name, count in names.items() if count > 1):
            paths = self._files.paths_of[name] if self._files else []
            where = f" ({', '.join(map(str, paths))})" if paths else ""
            message = f'two contracts are named "{name}"{where}: give each its own name'
            self._note_error(InputError(message))
        return {c.name: (c, text) for c, text in given if names[c.name] == 1 and self._admits(c)}

    def _admits(self, contract: Contract) -> bool:
        try:
            self._check_new(contract)
        except Refusal as error:
            self._note_error(error)
            return False
        return True

    def _note_error(self, error: InputError) -> None:
        self.errors.append(error)
        log.error("A contract cannot be used, and the others are served without it: %s", error)

    def _open(self, usable: _Contracts) -> None:
        newest = {name: self._store.newest_run(name) for name in self._store.experiments()}
        retired = {}
        for name, saved in newest.items():
            if saved and name not in usable:
                own = Contract.parse(saved[0].contract_text), saved[0].contract_text
                if saved[0].decisions.finished_at is not None:
                    retired[name] = own
                elif self.errors or _is_on_trial(*saved):  # An error may be its file's.
                    usable[name] = own
                    self._given.add(name)
        if self.errors and not usable:
            raise self.errors[0]
        for name in usable:
            self._check_resumable(newest.get(name))
        for name, (contract, text) in (usable | retired).items():
            experiment = self._experiments.serve(contract, text, newest.get(name))
            experiment.retired = name in retired
            if experiment.run.contract.digest != contract.digest:
                log.warning("%s: its contract has changed, which applies from its next run", name)

    def _reload(self, usable: _Contracts) -> None:
        with self._adding:
            before, self._in_files = self._in_files, set(usable)
            self._given |= usable.keys()
            for name, (contract, text) in usable.items():
                known = self._experiments.all().get(name)
                if known is None:
                    try:
                        self._add_new(contract, text)
                    except Refusal as error:
                        self._note_error(error)
                elif text != known.text or name not in before:
                    with self._experiments.changing(name, even_retired=True):
                        known.contract, known.text, known.retired = contract, text, False
                    log.info("%s: its contract was read again, and applies from its next run", name)

    def _add_new(self, contract: Contract, text: str) -> LiveRun:
        self._check_room()
        saved = self._store.newest_run(contract.name)
        self._check_resumable(saved)
        experiment = self._experiments.serve(contract, text, saved)
        if saved:
            self._experiments.resume(experiment.run)
        return experiment.run

    def _check_new(self, contract: Contract) -> None:
        self._check_countable(contract)
        if contract.webhook and contract.webhook not in self._experiments.host.webhooks:
            raise Refusal(
                f"{contract.name} names the webhook {contract.webhook}, but the monitor was started"
                f" without {VARIABLE}_{contract.webhook}"
            )

    def _check_countable(self, contract: Contract) -> None:
        try:
            self._experiments.counting.check(contract)
            self._experiments.origin.of(contract)
        except InputError as error:
            raise Refusal(str(error)) from None

    def _check_resumable(self, saved: Saved | None) -> None:
        if saved and (stored := saved[0]).decisions.finished_at is None:
            contract = Contract.parse(stored.contract_text)
            self._check_countable(contract)
            if stored.origin != self._experiments.origin.of(contract).name:
                raise Conflict(
                    f"{contract.name}: its run reads {stored.origin}. Finish that run first"
                    " (`monitor finish`), or give another --state"
                )


def _is_on_trial(stored: StoredRun, report: Report) -> bool:
    """Whether users may be on a canary that is not promoted. After a stop, they may for a while."""
    decisions = stored.decisions
    if decisions.finished_at is not None or decisions.promoted:
        return False
    is_old_news = time.time() - (decisions.stopped_at or math.inf) >= _STOP_SHOWS_SECONDS
    rolled_back = report.verdict == "stop" and is_old_news and not decisions.override
    return not rolled_back and bool(report.events.canary or stored.run.started_at)
