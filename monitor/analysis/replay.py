"""A saved log, put through the looks that a live run would have made, and its decision record."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from monitor.contract import Contract
from monitor.decide.record import Input, Record
from monitor.decide.recording import record_of
from monitor.decide.report import Report
from monitor.errors import InputError
from monitor.events.batch import Events
from monitor.rollout.runner import Runner
from monitor.sources.files import Dialect, Log, Progress
from monitor.sources.period import ALL_TIME, Period

if TYPE_CHECKING:  # They bring an HTTP client, which is slow to import.
    from monitor.sources.prometheus.saved import SavedCounters
    from monitor.sources.prometheus.server import Store


def replay(
    contract: Contract,
    log: "Log | SavedCounters",
    progress: Progress,
    period: Period = ALL_TIME,
    runner: Runner | None = None,
) -> Report:
    """The report at the log's end. It says when its verdict fell."""
    runner = runner or Runner.new(contract)
    with closing(log.events(progress, "Replaying")) as batches:
        for events in _within(period, batches) if period and isinstance(log, Log) else batches:
            if runner.report.verdict == "stop":  # It is final, so only the totals can still change.
                runner.add(events)
            else:
                for _ in runner.count(events, every=runner.trail is not None):
                    pass
    runner.engine.saw_fields(log.fields.seen if isinstance(log, Log) else log.fields_seen)
    return runner.look()


def _within(period: Period, batches: Iterable[Events]) -> Iterator[Events]:
    found = False
    for events in batches:
        if kept := events[period.holds(events.time)]:
            found = found or bool(np.isfinite(kept.time).any())
            yield kept
    if not found:
        raise InputError("no event has a time between --from and --to")


_OUTCOMES = "sources."


def name_inputs(
    contract: Path, files: Sequence[Path], outcomes: Mapping[str, Sequence[Path]]
) -> tuple[Input, ...]:
    """The files of a replay that is to have a record."""
    roles = [("contract", contract), *(("events", path) for path in files)]
    roles += [(_OUTCOMES + name, path) for name, paths in outcomes.items() for path in paths]
    for _, path in roles:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: a record needs files that can be read again, not a pipe")
    return tuple(Input.of(role, path) for role, path in roles)


def record_replay(
    contract: Contract,
    report: Report,
    inputs: tuple[Input, ...],
    dialect: Dialect,
    period: Period = ALL_TIME,
) -> Record:
    settings = dataclasses.asdict(dialect) | (dataclasses.asdict(period) if period else {})
    return record_of(contract, report, inputs=inputs, settings=settings)


def replay_again(record: Record, folder: Path, store: "Store | None" = None) -> Record:
    """A replay of counters needs their `store`."""
    from monitor.sources.prometheus.saved import SavedCounters

    paths: dict[str, list[Path]] = defaultdict(list)
    for each in record.inputs:
        paths[each.role].append(each.find(folder))
    try:
        dialect = msgspec.convert(record.settings, Dialect)
        period = msgspec.convert(record.settings, Period)
    except msgspec.ValidationError as error:
        raise InputError(f"the record's settings are damaged: {error}") from None
    if len(paths["contract"]) != 1:
        raise InputError("the record does not name one contract")
    contract, files = Contract.load(paths.pop("contract")[0]), paths.pop("events", [])
    outcomes = {role.removeprefix(_OUTCOMES): each for role, each in paths.items()}
    if not (store or files or contract.prometheus):
        raise InputError("the record names no log")
    log = (
        SavedCounters(store, contract, period) if store else Log(contract, files, dialect, outcomes)
    )
    report = replay(contract, log, lambda step, done: None, period=period)
    return record_replay(contract, report, record.inputs, dialect, period)
