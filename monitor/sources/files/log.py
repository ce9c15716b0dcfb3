"""Files read as one log of a contract's events."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Mask
from monitor.contract import Contract, Run
from monitor.contract.condition import Filter
from monitor.contract.decode import suggest
from monitor.errors import InputError
from monitor.events.batch import UNREADABLE, Events, Rejection
from monitor.events.columns import Columns
from monitor.events.read import read_events
from monitor.sources.broken_lines import BrokenLines
from monitor.sources.files.formats import read_rows
from monitor.sources.files.ids import respell_ids
from monitor.sources.files.inventory import Inventory
from monitor.sources.files.opening import opened
from monitor.sources.files.rows import Broken, Rows
from monitor.sources.files.sorting import in_time_order
from monitor.sources.files.spelling import Dates, Dialect

Progress = Callable[[str, float], None]  # Takes the name of a step and the fraction of it done.


class Log:
    """An event's `partition` is its file's place among its source's, and its `position` its line.

    `paths` hold the exposures, and `sources` the outcomes of each of the contract's sources.

    Once the log has been read, `broken` counts by reason the lines that held no event. They are
    among the events too, as rejected ones. And
    `warnings` has what its reader should be told. A log that is not `split` needs no arm or share.
    """

    def __init__(
        self,
        contract: Contract,
        paths: Sequence[Path],
        dialect: Dialect,
        sources: Mapping[str, Sequence[Path]] | None = None,
        *,
        split: bool = True,
    ) -> None:
        if contract.prometheus:
            raise InputError(f"{contract.name} reads counters: give --prometheus URL, not files")
        self._paths = {None: paths} | _each_source(contract, sources or {})
        for files in self._paths.values():
            _check_distinct(files)
        self._contract, self._dialect = contract, dialect
        self._fields_warned_of: set[tuple[str | None, str]] = set()
        self._fields = {source: Inventory(contract, source, split=split) for source in self._paths}
        self.fields = self._fields[None]
        self.broken: Counter[str] = Counter()
        self.warnings: list[str] = []

    def events(self, progress: Progress, step: str) -> Generator[Events, None, None]:
        """Every event, in time order. `step` names what the caller does with them."""
        for events, done in in_time_order(self._all_files(progress)):
            yield events
            progress(step, done)

    def _all_files(self, progress: Progress) -> Iterator[Events]:
        files, done = sum(map(len, self._paths.values())), 0
        for source, paths in self._paths.items():
            for number in range(len(paths)):
                for events, fraction in self._one_file(source, number):
                    yield events
                    progress("Reading", (done + fraction) / files)
                done += 1
            self._fields[source].check()
            self.warnings += self._fields[source].warnings()
        progress("Sorting", 0)

    def _one_file(self, source: str | None, number: int) -> Iterator[tuple[Events, float]]:
        """Its events, with the fraction of the file that has been read."""
        path, files = self._paths[source][number], len(self._paths[source])
        fields = self._fields[source]
        names = self._contract.names_in(source)
        dates, ids = Dates(names.time, self._dialect.dates), [*names.user, names.id]
        ids += filter(None, [source and self._contract.sources[source].request])
        good, broken, lost, last_broken, first_broken = 0, 0, 0, 0, ""
        with opened(path) as (stream, fraction_read):
            for rows in read_rows(stream, path, self._contract, source, self._dialect):
                fields.note(rows)
                if number == files - 1 and not fields.sparse:  # No need to read on to know.
                    fields.check()
                own = _may_match(rows.broken, names.where)
                for part in compress(rows.broken, own):
                    self.broken[part.reason] += part.lines
                    broken += part.lines * (part.line != last_broken)
                    lost, last_broken = lost + part.lines, part.line
                    first_broken = first_broken or f"The first is line {part.line}: {part.detail}"
                if not rows.sparse:  # JSON tells numbers from text, and is read as it is live.
                    rows = respell_ids(rows, ids)
                columns = dates.respell(rows).columns if len(rows.positions) else {}
                events = self._read(columns, rows.positions, source, number)
                self._warn_of_values(source, path, rows, events)
                good += len(events)
                if rows.broken:
                    events = Events.concat(
                        [events, self._rejected(rows.broken, own, source, number)]
                    )
                    events = events[events.position.argsort(kind="stable")]
                yield events, fraction_read()
            if broken and not good:
                raise InputError(f"no line holds an event. {first_broken}")
        if broken:
            lines = "1 broken line counts" if broken == 1 else f"{broken:,} broken lines count"
            weight = f"about {lost:,} unreadable events" if lost > broken else "unreadable"
            self.warnings.append(f"{path}: {lines} as {weight}. {first_broken}")

    def _read(
        self, columns: Mapping[str, Any], lines: NDArray[np.int64], source: str | None, file: int
    ) -> Events:
        table = Columns(columns or {"": [None] * len(lines)})
        return read_events(
            self._contract, Run(), table, source=source, times=None, partition=file, positions=lines
        )

    def _rejected(
        self, broken: Sequence[Broken], own: Mask, source: str | None, file: int
    ) -> Events:
        """An event for each broken line, so that it counts where it stands, as in a live run."""
        lines = np.concatenate([np.arange(part.lines) + part.line for part in broken])
        events = self._read({}, lines, source, file)
        reasons = np.where(
            own, [Rejection[part.reason.upper()] for part in broken], Rejection.FILTERED
        )
        events.rejection[:] = np.repeat(reasons, [part.lines for part in broken])
        return events

    def _warn_of_values(self, source: str | None, path: Path, rows: Rows, events: Events) -> None:
        """Show each field's first unreadable value. The report only counts them."""
        names, counted = self._contract.names_in(source), events.rejection == Rejection.NONE
        unreadable = {
            names.time: events.rejection == Rejection.BAD_TIME,
            names.share: events.rejection == Rejection.BAD_SHARE,
        }
        for name, metric in self._contract.metrics_of(source).items():
            if not metric.denominator:  # Else either field may be at fault.
                unreadable[metric.field] = counted & (events.values[name] == UNREADABLE)
        for field, mask in unreadable.items():
            if (
                field in rows.columns
                and (source, field) not in self._fields_warned_of
                and mask.any()
            ):
                self._fields_warned_of.add((source, field))
                at = int(np.argmax(mask))
                self.warnings.append(
                    f"{path}: line {rows.positions[at]}: {str(rows.columns[field][at])[:40]!r} is"
                    f" the first value of {field!r} that is unreadable or out of range"
                )


def _may_match(broken: Sequence[Broken], where: Filter | None) -> Mask:
    untold = np.array([part.text is None for part in broken], np.bool_)
    return untold | BrokenLines([part.text or b"" for part in broken]).may_match(where)


def _each_source(
    contract: Contract, given: Mapping[str, Sequence[Path]]
) -> dict[str | None, Sequence[Path]]:
    for name in sorted(given.keys() - contract.sources.keys()):
        hint = suggest(name, contract.sources) if contract.sources else "it has no sources"
        raise InputError(f"--source {name}: the contract has no [sources.{name}]: {hint}")
    if lacking := [name for name in contract.sources if not given.get(name)]:
        flags = " ".join(f"--source {name}=FILE" for name in lacking)
        raise InputError(f"the contract also reads {', '.join(lacking)}: give {flags}")
    return {name: given[name] for name in contract.sources}


def _check_distinct(paths: Sequence[Path]) -> None:
    files: dict[tuple[int, int], Path] = {}
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if (file := (status.st_dev, status.st_ino)) in files:
            raise InputError(f"{path} is {files[file]} again, so its events would count twice")
        files[file] = path
