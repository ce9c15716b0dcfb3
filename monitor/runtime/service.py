"""The running monitor: its contracts, the current run of each, and the threads that feed them."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from monitor.contract import Contract, Run
from monitor.decide.report import Report
from monitor.errors import InputError
from monitor.runtime.delegate import Delegate
from monitor.runtime.feed import Closed, Feed, Owner, describe_bug, merge
from monitor.runtime.records import earlier_trials, name_candidate
from monitor.runtime.status import Progress, Status, Timing
from monitor.runtime.watch import Surroundings, Watch
from monitor.runtime.webhook import Courier
from monitor.sources.source import Origin, Position
from monitor.store.database import Saved, Store
from monitor.store.run import StoredRun

log = logging.getLogger(__name__)

MOST_EXPERIMENTS = 500
STUCK_SECONDS = 300
_PIECES_A_TICK = 4


class Refusal(InputError):
    """A request that was turned down before it changed anything."""


class Unknown(Refusal):
    """There is no such experiment or run."""


class Conflict(Refusal):
    """The run's state forbids the change."""


class Service:
    """Anyone may read statuses at any time. All else happens inside `with service.deciding()`.

    A failure there, such as a full disk, closes the service: what is in memory may be half
    changed, so it is neither stored nor published, and a restart goes on from the last checkpoint.
    Stored runs are loaded when it is first entered.
    """

    def __init__(
        self,
        store: Store,
        origin: Origin,
        contract_texts: Sequence[str],
        timing: Timing,
        webhook_url: str | None = None,
        delegate: Callable[[Owner], Delegate] | None = None,
    ) -> None:
        self.store, self.timing = store, timing
        self.failure: Exception | None = None
        self.courier = Courier(store, webhook_url, self._fail) if webhook_url else None
        self.feeds: list[Feed] = []
        self._origin, self._delegate = origin, delegate(self) if delegate else None
        self._around = Surroundings(store, timing, self.publish, webhooks=bool(webhook_url))
        self._contracts: dict[str, tuple[Contract, str]] = {}
        self._statuses: dict[str, Status] = {}
        self._watches: dict[str, Watch] = {}
        self._unloaded: list[tuple[Contract, StoredRun, Report]] = []
        self._lock, self._closed = threading.RLock(), False

        given = [(Contract.parse(text), text) for text in contract_texts]
        self._given = [contract.name for contract, _ in given]
        if twice := [name for name in self._given if self._given.count(name) > 1]:
            raise InputError(f'two contracts are named "{twice[0]}": give each its own name')
        added = [text for name, text in store.contracts().items() if name not in self._given]
        contracts = given + [(Contract.parse(text), text) for text in added]
        newest = [self._newest_run(contract) for contract, _ in contracts]
        with self.deciding():
            for (contract, text), saved in zip(contracts, newest, strict=True):
                self._serve(contract, text, saved)
        if self.courier:
            self.courier.thread.start()

    def statuses(self) -> list[Status]:
        return [status for _, status in sorted(self._statuses.copy().items())]

    def status(self, name: str) -> Status:
        if (status := self._statuses.get(name)) is None:
            raise Unknown(f"there is no experiment named {name[:100]!r}")
        return status

    def status_of_run(self, name: str, run_id: str | None) -> Status | None:
        """Of the current run or an earlier one."""
        if (current := self.status(name)).stored.run.id == run_id:
            return current
        saved = self.store.run(name, run_id)
        return self.frozen(saved) if saved else None

    def frozen(self, saved: Saved) -> Status:
        stored, report = saved
        return Status(Contract.parse(stored.contract_text), stored, report, Progress(), self.timing)

    def publish(self, status: Status) -> None:
        self._statuses[status.contract.name] = status

    def is_stuck(self) -> bool:
        """Whether a reader has hung or died, which only a restart can mend."""
        return any(time.monotonic() - each.heartbeat > STUCK_SECONDS for each in self._readers())

    @contextmanager
    def deciding(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise Closed("the monitor is ending")
            try:
                while self._unloaded:
                    self._feed(Watch(self._around, *self._unloaded.pop(0), time.time()))
                yield
            except Refusal:
                raise
            except Exception as error:
                self._fail(error)
                raise

    def tick(self) -> None:
        """What is due whether or not messages come. Call it a few times a second."""
        with self.deciding():
            if self._delegate and not self._delegate.thread.ident:
                self._delegate.thread.start()
            merge(self.feeds)
            self.feeds = [feed for feed in self.feeds if feed.watches]
        for name in list(self._watches):
            with self.deciding():
                if watch := self._watches.get(name):
                    watch.settle(time.time())
        self.store.tidy(_PIECES_A_TICK)

    def close(self) -> None:
        """Take a last checkpoint, unless the service has failed."""
        try:
            with self._lock:
                closed, self._closed = self._closed, True
                for watch in [] if closed else self._watches.values():
                    watch.settle(time.time(), checkpoint=True)
        finally:
            helpers: list[Feed | Delegate | Courier] = [
                *self._readers(),
                *filter(None, [self.courier]),
            ]
            for helper in helpers:
                helper.end()
            deadline = time.monotonic() + 1  # A reader that is stuck has nothing to lose.
            for thread in (helper.thread for helper in helpers if helper.thread.ident):
                thread.join(max(0, deadline - time.monotonic()))

    def watch(self, name: str, run_id: str | None = None) -> Watch:
        """The run in progress, which must be `run_id` if that is given."""
        current = self.status(name).stored.run.id
        if run_id not in (None, current):
            raise Conflict(f"{name}: the current run is {current or 'unnamed'}, not {run_id}")
        if name not in self._watches:
            raise Conflict(f"{name}: the run is finished. `monitor start` begins another")
        return self._watches[name]

    def begin(
        self,
        name: str,
        run: Run,
        share: float | None = None,
        history_from: float | None = None,
        candidate: str | None = None,
    ) -> None:
        contract, text = self._contracts[name]
        candidate = name_candidate(contract, run, candidate)
        if share is None and contract.rollout.automatic:
            share = contract.rollout.compared_shares[0]
        stored = StoredRun(
            experiment=name,
            run=run,
            contract_text=text,
            origin=self._origin.of(contract).name,
            position=Position(since=history_from),
            sharding=self._delegate.sharding() if self._delegate else None,
            candidate=candidate,
            trials=earlier_trials(self.store, name, candidate),
            history_from=history_from,
            told_share=share,
        )
        self._feed(Watch(self._around, contract, stored, None, time.time()))

    def finish(self, name: str) -> None:
        if watch := self._watches.pop(name, None):
            self._unfeed(watch)
            watch.settle(time.time(), occasion="finish")
            log.info("%s: run %s is finished", name, watch.stored.run.id or "-")

    def set_aside(self, watch: Watch, error: Exception) -> None:
        """Serve a run from its last checkpoint and read no more for it, so that others go on."""
        name = watch.contract.name
        log.error("%s: counting has failed, so its verdict is held", name, exc_info=error)
        self._unfeed(watch)
        saved = self.store.newest_run(name)
        assert saved
        watch = self._watches[name] = Watch(self._around, watch.contract, *saved, time.time())
        watch.tally.progress = Progress(problem=describe_bug(error))

    def contract(self, name: str) -> Contract:
        """That of the next run. A finished run may have had another."""
        self.status(name)
        return self._contracts[name][0]

    def add(self, contract: Contract, text: str) -> None:
        name = contract.name
        if name in self._contracts and self.contract(name).digest == contract.digest:
            return
        if name in self._given and name in self._contracts:
            raise Conflict(f"{name} was given to `monitor run`: change that file, and restart")
        if name not in self._contracts and len(self._contracts) >= MOST_EXPERIMENTS:
            raise Conflict(f"a monitor serves at most {MOST_EXPERIMENTS} experiments: retire one")
        saved = self._newest_run(contract)
        self.store.add_contract(name, text)
        self._serve(contract, text, saved)

    def retire(self, name: str) -> None:
        self.finish(name)
        self.store.remove_contract(name)
        del self._contracts[name], self._statuses[name]

    def _newest_run(self, contract: Contract) -> Saved | None:
        try:
            if self._delegate:
                self._delegate.check(contract)
            origin = self._origin.of(contract)
        except InputError as error:
            raise Refusal(str(error)) from None
        saved = self.store.newest_run(contract.name)
        if saved and saved[0].finished_at is None:
            stored, report = saved
            remedy = "Finish that run first (`monitor finish`), or give another --state"
            if report.contract != contract.digest:
                raise Conflict(
                    f"{contract.name}: the contract has changed since its run began, and a"
                    f" run keeps its contract. {remedy}"
                )
            if stored.origin != origin.name:
                raise Conflict(f"{contract.name}: its run reads {stored.origin}. {remedy}")
        return saved

    def _serve(self, contract: Contract, text: str, saved: Saved | None) -> None:
        self._contracts[contract.name] = contract, text
        if saved is None:
            self.begin(contract.name, Run())
        elif saved[0].finished_at is None:
            # A large state takes a while to load, and its verdict can be served meanwhile.
            self.publish(Status(contract, *saved, Progress(), self.timing))
            self._unloaded.append((contract, *saved))
        else:
            self.publish(self.frozen(saved))

    def _feed(self, watch: Watch) -> None:
        """A run that is elsewhere in the log gets a reader of its own, and delays no other."""
        self._watches[watch.contract.name] = watch
        if self._delegate:
            self._delegate.join(watch)
            return
        origin, position = self._origin.of(watch.contract), watch.tally.read
        alike = (feed for feed in self.feeds if feed.is_open and feed.origin.name == origin.name)
        if feed := next((feed for feed in alike if feed.position == position), None):
            feed.join(watch)
            return
        feed = Feed(origin, position, self)
        feed.join(watch)
        self.feeds = [*self.feeds, feed]
        feed.thread.start()

    def _readers(self) -> Sequence[Feed | Delegate]:
        return [self._delegate] if self._delegate else self.feeds

    def _unfeed(self, watch: Watch) -> None:
        if self._delegate:
            self._delegate.leave(watch)
        for feed in self.feeds:
            if watch in feed.watches:
                feed.leave(watch)

    def _fail(self, error: Exception) -> None:
        if not self._closed:
            self._closed, self.failure = True, error
            if not isinstance(error, InputError):
                log.error("The monitor has failed, and ends", exc_info=error)
