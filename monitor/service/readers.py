"""The threads that read a source for the service's runs. Runs at the same place share one."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Protocol

from monitor.contract import Contract
from monitor.rollout.stored import Sharding
from monitor.rollout.turns import FEW_RUNS
from monitor.service.run import Closed, LiveRun, describe_bug
from monitor.service.scout import Scout
from monitor.service.store.database import StoreError
from monitor.sources.decode import Decoder
from monitor.sources.retry import RETRY_SECONDS, Retry
from monitor.sources.source import EndOffsets, Messages, Origin, Position, Reading, Source

log = logging.getLogger(__name__)

REST_SECONDS = 0.1  # Once caught up, messages gather this long: looks and small batches are dear.
# With many metrics they gather longer, or looks would take a whole core.
_REST_SECONDS_A_METRIC, _LONGEST_REST_SECONDS = 0.003, 0.5
_FEW_EVENTS = 2000
_GATHERED_MESSAGES_A_RUN = 5000  # To decode so many costs what a reading costs each run.
_GATHERED_BYTES = 32 << 20
_NEAR_MESSAGES = 500_000


Follower = LiveRun | Scout


class Poller:
    """A thread that repeats a step for some runs, and tells them why when it cannot."""

    def __init__(self, job: str) -> None:
        self.runs: Sequence[Follower] = ()
        self.heartbeat = time.monotonic()
        self.ending = threading.Event()
        self.retry = Retry(job)
        self.thread = threading.Thread(target=self._guard, name=job, daemon=True)

    def run(self) -> None:
        """Opens what it needs, and calls `repeat`."""
        raise NotImplementedError

    def repeat(self, step: Callable[[], None]) -> None:
        while not self.ending.is_set():
            self.heartbeat = time.monotonic()
            with self.retry.attempt():
                step()
            if self.retry.problem:
                self._report(self.retry.problem)
                self.ending.wait(RETRY_SECONDS)

    def _guard(self) -> None:
        try:
            self.run()
        except (Closed, StoreError):
            pass  # The service knows, and is ending.
        except Exception as error:
            log.exception("An internal error has ended the attempts to %s", self.thread.name)
            self.ending.set()
            with suppress(Closed, StoreError):
                self._report(describe_bug(error))

    def _report(self, problem: str) -> None:
        for run in self.runs:
            run.report_problem(problem)


class Counting(Protocol):
    """Whoever counts the service's runs: its own readers, or workers in other processes.

    A run that has stopped counting, because it is finished or has failed, is dropped unasked.
    """

    @property
    def pollers(self) -> Sequence[Poller]: ...

    def check(self, contract: Contract) -> None:
        """Raises `InputError` for a contract that it cannot count."""

    def sharding(self) -> Sharding | None:
        """For a new run."""

    def join(self, *runs: Follower) -> None: ...

    def start(self) -> None:
        """Called once, when the stored runs have joined."""


class Readers:
    """A run that is elsewhere in the log gets a reader of its own, and delays no other."""

    def __init__(self, origin: Origin) -> None:
        self.pollers: list[Reader] = []
        # Guards which runs each reader has, and its position. It is never held while counting.
        self.lock = threading.Lock()
        self._origin, self._started = origin, False

    def check(self, contract: Contract) -> None:
        pass

    def sharding(self) -> None:
        return None

    def join(self, *runs: Follower) -> None:
        with self.lock:
            new = []
            for run in runs:
                origin, position = self._origin.of(run.contract), run.ingestor.read
                readers = self._reading(origin)
                reader = next((r for r in readers if r.position == position), None)
                if reader is None and len(readers) >= FEW_RUNS // 2:
                    # After a crash, each of many runs is at a checkpoint of its own.
                    reader = next((r for r in readers if r.go_back_to(position)), None)
                if reader is None:
                    new.append(reader := Reader(self, origin, position))
                    self.pollers = [*self.pollers, reader]
                reader.take_on([run])
            for reader in new if self._started else ():
                reader.thread.start()

    def start(self) -> None:
        with self.lock:
            self._started = True
            for reader in self.pollers:
                reader.thread.start()

    def release(self, reader: "Reader") -> None:
        """Between two readings: end a reader that has no run left, or whose runs another can take.

        So runs that have caught up come to share a reader, and the log is read and decoded once.
        """
        with self.lock:
            reader.runs = [run for run in reader.runs if run.is_counting]
            for other in self._reading(reader.origin) if reader.at_end else ():
                if other is not reader and other.at_end and other.position.covers(reader.position):
                    other.take_on(reader.runs)
                    reader.runs = ()
                    break
            if not reader.runs:
                reader.ending.set()
                self.pollers = [each for each in self.pollers if each is not reader]

    def _reading(self, origin: Origin) -> list["Reader"]:
        return [r for r in self.pollers if r.origin.name == origin.name and not r.ending.is_set()]


class Reader(Poller):
    def __init__(self, readers: Readers, origin: Origin, position: Position) -> None:
        super().__init__(f"read {origin.name}")
        self.origin, self.position = origin, position
        self.at_end = False  # Or nearly.
        self._readers = readers
        self._decoders: dict[str | None, Decoder] = {}
        self._undelivered: list[Reading] = []  # As while their schemas cannot be had.
        self._away: dict[str, str] = {}
        self._paused: set[int] = set()
        self._end_offsets: EndOffsets | None = None  # Of the last reading.

    def take_on(self, runs: Sequence[Follower]) -> None:
        """Runs of the same origin, whose positions this reader's covers."""
        self.runs = [*self.runs, *runs]
        self._decoders = {}

    def go_back_to(self, position: Position) -> bool:
        """Begin early enough to cover this position too, if it is near and nothing is read yet."""
        own = self.position
        if self.thread.ident or own.log is None or own.log != position.log:
            return False
        if own.offsets.keys() != position.offsets.keys() or own.written_by != position.written_by:
            return False
        pairs = {part: (at, position.offsets[part]) for part, at in own.offsets.items()}
        if sum(abs(a - b) for a, b in pairs.values()) > _NEAR_MESSAGES:
            return False
        self.position = Position(
            own.log, {part: min(pair) for part, pair in pairs.items()}, own.since, own.written_by
        )
        return True

    def run(self) -> None:
        with closing(self.origin.open(self.position)) as source:
            self.repeat(lambda: self._step(source))

    def _step(self, source: Source) -> None:
        self._readers.release(self)
        if self.ending.is_set():
            return
        began = time.monotonic()
        try:
            reading, count = self._gather(source)
            while not self._deliver(reading):
                pass
        except Exception:
            self.at_end = False
            raise
        del self._undelivered[:count]
        if self.at_end:
            metrics = sum(len(run.contract.metrics) for run in self.runs)
            rest = min(max(metrics * _REST_SECONDS_A_METRIC, REST_SECONDS), _LONGEST_REST_SECONDS)
            self.ending.wait(rest - (time.monotonic() - began))

    def _gather(self, source: Source) -> tuple[Reading, int]:
        """The next reading, and of how many of the source's it is made.

        Each reading costs every run something. So for many runs it reads on, until it has plenty
        or has all that was in the log when it began: the runs can then count that at once.
        """
        readings, known, goal = self._undelivered, self._end_offsets, None
        if not readings:
            readings.append(self._read(source))
            may_gather = len(runs := self.runs) > FEW_RUNS and not (
                runs[0].contract.sources or self._paused
            )
            while may_gather and _has_room(readings, len(runs)):
                last, ends = readings[-1], readings[-1].end_offsets
                goal = goal or (None if ends == known or ends.estimated else ends)
                if goal and not goal.remaining(last.position):
                    if ends.remaining(last.position) < _FEW_EVENTS:
                        readings[-1] = replace(last, end_offsets=goal)
                    break
                readings.append(self._read(source))
        if len(readings) == 1 or any(reading.gaps for reading in readings):
            return readings[0], 1
        messages = Messages.concat([reading.messages for reading in readings])
        return replace(readings[-1], messages=messages), len(readings)

    def _read(self, source: Source) -> Reading:
        reading = source.read(self._paused)
        for gap in reading.gaps:
            log.warning("%s", gap.message)
        for name, problem in reading.away.items() - self._away.items():
            log.warning("Cannot read the source %s, and will keep trying: %s", name, problem)
        for name in self._away.keys() - reading.away.keys():
            log.info("Reading the source %s again", name)
        self._away, self._end_offsets = reading.away, reading.end_offsets
        return reading

    def _deliver(self, reading: Reading) -> bool:
        """False if a run has joined meanwhile, whose fields were not decoded."""
        with self._readers.lock:
            decoders = self._decoders
            if reading.source not in decoders:
                fields = (
                    name for run in self.runs for name in run.contract.fields_of(reading.source)
                )
                decoders[reading.source] = self.origin.decoder(fields)
        decoded = decoders[reading.source].tabulate(reading.messages.values)
        with self._readers.lock:
            if decoders is not self._decoders:
                return False
            # A run that joins from now on must be at this position or beyond.
            runs, self.position = self.runs, reading.position
            each = decoded.size / max(decoded.messages, 1) or 1  # Events in a message.
            self.at_end = reading.end_offsets.remaining(reading.position) * each < _FEW_EVENTS
        for run in runs:
            self.heartbeat = time.monotonic()
            run.take(reading, decoded)
        marks = [run.ingestor.watermark for run in runs]
        self._paused = {part for mark in marks for part in mark.leading()}
        self._paused -= {part for mark in marks for part in mark.needed()}
        return True


def _has_room(readings: Sequence[Reading], runs: int) -> bool:
    """Whether more may follow these readings, which together are still small."""
    last = readings[-1]
    if last.gaps or not last.messages.values:
        return False
    count = sum(len(reading.messages.values) for reading in readings)
    sample = last.messages.values[:: len(last.messages.values) // 16 + 1]
    fitting = _GATHERED_BYTES * len(sample) / (sum(map(len, sample)) + 1)
    return count < min(_GATHERED_MESSAGES_A_RUN * runs, fitting)
