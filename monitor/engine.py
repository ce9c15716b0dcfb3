"""Counts one run's events and evaluates them. It knows no clock, disk or network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from msgspec import UNSET, Struct, UnsetType, structs
from numpy.typing import ArrayLike, NDArray

from monitor.aggregate import migration
from monitor.aggregate.aggregator import Aggregator
from monitor.aggregate.merger import Merger
from monitor.aggregate.storage.table import STRIPES, Changes, StateStore
from monitor.arrays import CANARY
from monitor.contract import Contract, Run
from monitor.decide.context import Context
from monitor.decide.look import Look, evaluate
from monitor.decide.readout import Readout, read_out, read_out_several
from monitor.decide.report import Reason, Report
from monitor.decide.several import Standings, evaluate_several, may_decide
from monitor.decide.verdict import Decision, Decisions
from monitor.errors import InputError
from monitor.events.batch import Events, Rejection
from monitor.events.columns import Columns
from monitor.events.read import read_events
from monitor.snapshot.pairs import pair
from monitor.snapshot.shard import Absence
from monitor.snapshot.snapshot import Snapshot, decode_parameters, encode

STATE_VERSION = 3


class _State(Struct):
    version: int = STATE_VERSION
    contract: str = ""  # Its hash.
    offered: int = 0  # Events.
    merged: bool = False
    decisions: Decisions = Decisions()
    standings: Standings | UnsetType = UNSET  # In their place, with `events.canaries`.


class Engine:
    """Batch size changes no estimate, and a look may be taken at any time. Not thread-safe.

    Users hold an `Experiment`, which hides all that only runners, storage and workers need.
    """

    def __init__(self, contract: Contract, run: Run | None = None, *, merged: bool = False) -> None:
        """`merged` promises that all sources come merged by time, so that one clock serves all.

        Without it, a window closes only when the outcomes' own source has passed its end.
        """
        self._open(contract, run or Run(), StateStore(), merged)

    @classmethod
    def restore(
        cls, contract: Contract, run: Run, saved: Iterable[Mapping[str, NDArray[Any]]]
    ) -> Self:
        """Resume from one complete set of `changes` and the later ones, in order."""
        engine = cls.__new__(cls)
        engine._open(contract, run, StateStore(saved), merged=False)
        return engine

    def ingest(self, columns: Any, source: str | None = None) -> None:
        """Count events: a mapping of names to arrays or lists; a pandas, polars or Arrow table."""
        self.add(self.read(columns, source))

    def read(
        self,
        columns: Any,
        source: str | None = None,
        *,
        times: ArrayLike | None = None,
        partition: ArrayLike = 0,
        positions: ArrayLike | None = None,
    ) -> Events:
        """Check events without counting them. Bad ones are marked, and counted by `add`.

        `source` names one of the contract's sources of outcomes; by default events are exposures.
        `times` stand in where an event has none. `positions` say where events are in their
        source; by default they are numbered as they are added.
        """
        if source not in self._fields:
            raise InputError(f"the contract has no [sources.{source}]")
        table, used = Columns(columns), self._fields[source]
        self.saw_fields(name for name in table.names if name not in used or table.has(name))
        if positions is None:
            positions = np.arange(self._state.offered, self._state.offered + table.size)
        return read_events(
            self.contract,
            self.run,
            table,
            source=source,
            times=times,
            partition=partition,
            positions=positions,
        )

    def add(self, events: Events) -> None:
        self._state.offered += len(events)
        self._aggregator.add(events)

    def add_filtered(self, count: int) -> None:
        """Count exposures that the contract's filters left out, and that were not read further."""
        rejected, why = self._aggregator.intake.state.rejected, Rejection.FILTERED.label
        self._state.offered += count
        rejected[why] = rejected.get(why, 0) + count

    def saw_fields(self, names: Iterable[str]) -> None:
        """Note fields that events have, to be named when the contract's are not among them."""
        self._aggregator.saw_fields(names)

    def forewarn(self, events: Events) -> bool:
        """Show all events that wait behind a lagging partition. Counts none of them.

        True if they pass a `max_events`, which the next look will then stop for.
        """
        return self._aggregator.forewarn(events, self._running)

    @property
    def away(self) -> Sequence[str]:
        return tuple(self._aggregator.join.state.away) if self._aggregator.join else ()

    def mark_away(self, sources: Iterable[str]) -> None:
        """Say which sources cannot be read, or have not caught up since. Each holds the run."""
        if self._aggregator.join:
            self._aggregator.join.state.away = sorted(sources)

    def tell_share(self, share: float, at: float) -> None:
        """Log that the share changed at that time, for events that carry none."""
        if not 0 <= share <= 1:
            raise InputError(f"a share is a fraction between 0 and 1, not {share:g}")
        self._aggregator.flush()
        self._aggregator.intake.shares.tell(share, at)

    def tell_as(self, other: "Engine") -> None:
        """Take over the changes of share that another engine of this run was told."""
        self._aggregator.intake.shares.told = other._aggregator.intake.shares.told

    def stop(self, message: str, canary: str | None = None) -> None:
        """Stop by hand: all, or one of several. It is final, and an earlier stop stands."""
        state, whole = self._state, self.snapshot()

        def stopped(decisions: Decisions, snapshot: Snapshot) -> Decisions:
            now = Context.of(self.contract, snapshot, None, decisions.promote is not None).moment
            stop = decisions.stop or Decision((Reason(code="manual", message=message),), now)
            return structs.replace(decisions, stop=stop)

        if (standings := state.standings) is UNSET:
            state.decisions = stopped(state.decisions, whole)
            return
        named = zip(self.contract.events.names, standings.decisions, strict=True)
        decisions = tuple(
            stopped(each, pair(whole, arm)) if canary in (None, name) else each
            for arm, (name, each) in enumerate(named, CANARY)
        )
        last = standings.chosen if not all(each.stop for each in decisions) else standings.first
        state.standings = Standings(decisions, last)

    def snapshot(self) -> Snapshot:
        """Of all events so far. For the decider of shards, that is the last merge."""
        return self._merger.merged or self._aggregator.snapshot()

    def look(self) -> Report:
        """The verdict on all events so far. It uses event time only."""
        state = self._state
        seen = self.contract, state.contract, self.run, self.snapshot()
        if state.standings is UNSET:
            report, state.decisions = evaluate(*seen, state.decisions)
        else:
            report, state.standings = evaluate_several(*seen, state.standings)
            self._aggregator.follow(CANARY + state.standings.first)
        if report.verdict == "promote" and report.decided and report.decided.share:
            self._aggregator.intake.shares.promote(report.decided.share)
        return report

    def would_decide(self) -> bool:
        """False only if a `look` now would not stop, and would leave the decisions as they are.

        It makes every test that could decide, and costs less because it describes nothing. So it
        does not tell of a hold that comes or goes, or of an alarm of a canary that is stopped.
        """
        state, snapshot = self._state, self.snapshot()
        if state.standings is UNSET:
            decisions = state.decisions
            return bool(decisions.stop) or Look(self.contract, snapshot, decisions).decides
        return may_decide(self.contract, snapshot, state.standings)

    def readout(self) -> Readout:
        """What all events so far show, if the test has ended. It decides nothing."""
        state = self._state
        seen = self.contract, state.contract, self.run, self.snapshot()
        if state.standings is UNSET:
            return read_out(*seen, state.decisions)
        return read_out_several(*seen, state.standings)

    def adopt(self, norms: bytes) -> None:
        """As one shard of a run: count the events that follow under the decider's `norms`."""
        self._aggregator.adopt(decode_parameters(norms))

    def summarise(self, norms: bytes) -> bytes:
        """As one shard of a run: what its users add to the whole, under the decider's `norms`."""
        return encode(self._aggregator.snapshot(decode_parameters(norms)))

    @property
    def norms(self) -> bytes:
        """As the decider of shards: what they must agree on for their summaries to add."""
        return encode(self._merger.parameters)

    def merge(self, summaries: Sequence[bytes]) -> bool:
        """As the decider: from now on look at these summaries, one of each shard.

        False if they show that the `norms` have moved. Looks then stay with the last merge, and
        the shards must summarise again. Raises `Unkeyed` or `LateCanary` if they must count anew.
        """
        return self._merger.merge(summaries)

    @property
    def absence(self) -> Absence:
        """As the decider: what it has found of a late canary."""
        return self._merger.absence

    def begin_like_shards(self, absence: Absence) -> None:
        """To recompute the run of a decider: from here on, go by its `absence`."""
        self._aggregator.begin_like_shards(absence)

    def forewarn_of(self, summaries: Sequence[bytes]) -> bool:
        """As `forewarn`, for the summaries of only some shards."""
        return self._merger.forewarn(summaries, self._running)

    def changes(self, everything: bool = False, *, stripes: range = range(0)) -> Changes:
        """The state that changed since the last call, and these of its `STRIPES`, as copies.

        Calls in a row that have taken every stripe are together as good as one of `everything`.
        """
        self._aggregator.flush()
        return self._store.changes(range(STRIPES) if everything else stripes)

    def weigh(self) -> tuple[int, int]:
        """The bytes of state that changed since the last call of `changes`, and of all of it."""
        self._aggregator.flush()
        return self._store.weigh()

    def _open(self, contract: Contract, run: Run, store: StateStore, merged: bool) -> None:
        self.contract, self.run, self._store = contract, run, store
        self._fields = {name: contract.fields_of(name) for name in (None, *contract.sources)}
        digest = contract.digest
        new = {"version": STATE_VERSION, "contract": digest, "merged": merged}
        stored = store.metadata.setdefault("experiment", new)
        if stored["version"] > STATE_VERSION:
            raise InputError(f"the state of {contract.name} was stored by a later version: upgrade")
        if stored["contract"] != digest:
            raise InputError(
                f"the state of {contract.name} was built under another contract (hash"
                f" {stored['contract'][:12]}, now {digest[:12]}). Rules cannot change once"
                " data has been seen: restore that contract, or begin anew under another name"
            )
        if stored["version"] < STATE_VERSION:
            migration.migrate(store, contract, stored["version"])
            stored["version"] = STATE_VERSION
        self._state = store.state("experiment", _State)
        self._aggregator = Aggregator(store, contract, run, merged=self._state.merged)
        self._merger = Merger(store, self._aggregator)
        if contract.events.canaries:
            if self._state.standings is UNSET:
                self._state.standings = Standings((Decisions(),) * contract.canaries)
            self._aggregator.follow(CANARY + self._state.standings.first)

    @property
    def _running(self) -> list[int]:
        """The arms of the canaries whose failures can still change anything."""
        standings = self._state.standings
        return [CANARY] if standings is UNSET else [CANARY + at for at in standings.running]
