"""Files read as one log of a contract's events."""

import io
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

from monitor.contract import Contract, Fields
from monitor.errors import InputError
from monitor.events.batch import Events
from monitor.experiment import Experiment
from monitor.sources.files import parquet
from monitor.sources.files.delimited import SEPARATORS, read_delimited, read_header
from monitor.sources.files.json_lines import read_json_lines
from monitor.sources.files.opening import opened
from monitor.sources.files.rows import Broken, Rows, listed
from monitor.sources.files.sorting import in_time_order
from monitor.sources.files.spelling import Dates, Dialect, Numbers

Progress = Callable[[str, float], None]  # Takes the name of a step and the fraction of it done.

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_DEFAULTS = Fields()
_MOST_FIELDS = 1_000  # Kept only to be named in messages.


class Log:
    """An event's `partition` is its file's place among `paths`, and its `position` is its line.

    Once the log has been read, `broken` counts by reason the lines that held no event, and
    `warnings` has what its reader should be told. A log that is not `split` needs no arm or share.
    """

    def __init__(
        self, contract: Contract, paths: Sequence[Path], dialect: Dialect, *, split: bool = True
    ) -> None:
        self._contract, self._paths, self._dialect, self._split = contract, paths, dialect, split
        self.broken: Counter[str] = Counter()
        self.fields_seen: list[str] = []
        self.warnings: list[str] = []
        files: dict[tuple[int, int], Path] = {}
        for path in paths:
            try:
                status = path.stat()
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
            if (file := (status.st_dev, status.st_ino)) in files:
                raise InputError(f"{path} is {files[file]} again, and would count twice")
            files[file] = path

    def events(self, progress: Progress, step: str) -> Generator[Events, None, None]:
        """Every event, in time order. `step` names what the caller does with them."""
        for events, done in in_time_order(self._checked(progress)):
            yield events
            progress(step, done)

    def _checked(self, progress: Progress) -> Iterator[Events]:
        reader = Experiment(self._contract)
        found: set[str] = set()
        sparse = False
        for number, path in enumerate(self._paths):
            dates = Dates(self._contract.events.time, self._dialect.dates)
            good, broken = 0, list[Broken]()
            with opened(path) as (stream, fraction_read):
                for rows in self._rows(path, stream):
                    found.update(rows.columns)
                    self.fields_seen = list(dict.fromkeys([*self.fields_seen, *rows.fields_seen]))[
                        :_MOST_FIELDS
                    ]
                    sparse |= rows.sparse
                    if not sparse and path is self._paths[-1]:
                        self._check_fields(found, sparse=False)
                    good += len(rows.positions)
                    broken = self._count(broken, rows.broken)
                    if size := len(rows.positions):
                        columns = dates.respell(rows).columns or {"": [None] * size}
                        yield reader.read(columns, partition=number, positions=rows.positions)
                    progress("Reading", (number + fraction_read()) / len(self._paths))
                if broken and not good:
                    raise InputError(f"no line holds an event. {_where(broken[0])}")
            self.warnings += [f"{path}: {_count_of(lines)} {_where(lines)}" for lines in broken]
        if self.fields_seen:
            self._check_fields(found, sparse=sparse)
            self._warn_of_fields(found)
        progress("Sorting", 0)

    def _rows(self, path: Path, stream: io.BufferedReader) -> Iterator[Rows]:
        fields, dialect = self._contract.fields, self._dialect
        start = stream.peek()
        if start.startswith(parquet.SIGNATURE):
            if isinstance(stream.raw, io.FileIO) and stream.seekable():
                yield from parquet.read_parquet(stream, fields)
            else:  # Parquet is read from its end.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(stream, copy)
                    yield from parquet.read_parquet(copy, fields)
            return
        opening = start.decode(dialect.encoding, "ignore").lstrip("\ufeff \t\r\n")
        if opening.startswith("{") or _JSON_SUFFIXES.intersection(
            map(str.lower, path.suffixes[-2:])
        ):
            # A line cut inside a character is one broken line, not a file in another encoding.
            lines = io.TextIOWrapper(stream, dialect.encoding, "surrogateescape")
            yield from read_json_lines(lines, fields)
            return
        text = io.TextIOWrapper(stream, dialect.encoding)
        header = read_header(text, fields, dialect.separator or SEPARATORS)
        numbers = Numbers(_numeric_fields(self._contract), dialect.decimal, header.separator)
        yield from map(numbers.respell, read_delimited(text, header))

    def _count(self, so_far: list[Broken], more: Sequence[Broken]) -> list[Broken]:
        """Count broken lines, and keep a file's first with the number of all."""
        for part in more:
            self.broken[part.reason] += part.lines
        if not (parts := [*so_far, *more]):
            return []
        first = parts[0]
        return [Broken(first.reason, first.line, first.detail, sum(part.lines for part in parts))]

    def _check_fields(self, found: set[str], *, sparse: bool) -> None:
        needs = _needs(self._contract, split=self._split, sparse=sparse)
        if lacking := [(key, names) for key, names in needs if found.isdisjoint(names)]:
            named = "; ".join(f"{' or '.join(map(repr, names))} ({key})" for key, names in lacking)
            raise InputError(f"the log lacks what the contract reads: {named}. {self._seen()}")

    def _warn_of_fields(self, found: set[str]) -> None:
        events = self._contract.events
        quiet = {*events.user, events.arm, events.time, events.id, events.share}
        for field in self._contract.fields:
            if field not in found and field not in quiet:
                self.warnings.append(f"no event has {field!r}. {self._seen()}")

    def _seen(self) -> str:
        return f"The fields seen are {listed(self.fields_seen)}."


def _needs(contract: Contract, *, split: bool, sparse: bool) -> Iterator[tuple[str, Sequence[str]]]:
    """The contract's keys, each with the fields of which a log must have one.

    JSON, being `sparse`, may leave out a field whose absence means something.
    """
    events = contract.events
    yield "events.user", events.user
    if split and (contract.assignment.splitter("") is None or events.arm != _DEFAULTS.arm):
        yield "events.arm", [events.arm]
    for key in ("time", "id", "share") if split else ("time", "id"):
        if getattr(events, key) != getattr(_DEFAULTS, key):
            yield f"events.{key}", [getattr(events, key)]
    for name, metric in contract.metrics.items():
        absence_counts = metric.missing != "skip" or (
            metric.when and metric.when.present is not None
        )
        if not metric.optional and not (sparse and absence_counts):
            yield f"metrics.{name}.field", [metric.field]
            if metric.denominator:
                yield f"metrics.{name}.denominator", [metric.denominator]


def _numeric_fields(contract: Contract) -> list[str]:
    fields = [contract.events.share, contract.events.time, contract.rollout.cost]
    for metric in contract.metrics.values():
        by_words = metric.when and (metric.when.one_of or metric.when.not_one_of)
        fields += [] if by_words else [metric.field, metric.denominator or metric.field]
    return fields


def _count_of(broken: Broken) -> str:
    count = "1 broken line counts" if broken.lines == 1 else f"{broken.lines:,} broken lines count"
    return f"{count} as unreadable."


def _where(broken: Broken) -> str:
    return f"The first is line {broken.line}: {broken.detail}"
