"""A thread that reads a source for the runs that are at the same place in it."""

import dataclasses
import logging
import threading
import time
from contextlib import AbstractContextManager, closing, suppress
from typing import Protocol

from monitor.runtime.watch import Watch
from monitor.sources.decode import Decoder
from monitor.sources.source import Origin, Position, Reading, Source, Unavailable
from monitor.store.database import StoreError

log = logging.getLogger(__name__)

REST_SECONDS = 0.1  # Once caught up, messages gather this long: looks and small batches are dear.
# With many metrics they gather longer, or looks would take a whole core.
_REST_SECONDS_A_METRIC, _LONGEST_REST_SECONDS = 0.003, 0.5
RETRY_SECONDS = 0.5
_FEW_MESSAGES = 2000


class Owner(Protocol):
    def deciding(self) -> AbstractContextManager[object]:
        """The lock under which a feed's runs and position are touched. Reading holds none."""

    def set_aside(self, watch: Watch, error: Exception) -> None:
        """Take back a run whose counting has failed."""


class Closed(Exception):
    """The service is ending, and changes nothing more."""


class Feed:
    def __init__(self, origin: Origin, position: Position, owner: Owner) -> None:
        self.position = position
        self.watches: list[Watch] = []
        self.at_end = False  # Or nearly.
        self.heartbeat = time.monotonic()
        self.origin, self._owner = origin, owner
        self._decoders: dict[str | None, Decoder] = {}
        self._undelivered: Reading | None = None  # While its schemas cannot be had.
        self._away: dict[str, str] = {}
        self._paused: set[int] = set()
        self._problem: str | None = None
        self._ending = threading.Event()
        self.thread = threading.Thread(target=self._run, name="feed", daemon=True)

    def join(self, watch: Watch) -> None:
        """Take on a run of the same origin, whose position this feed's covers."""
        self.watches.append(watch)
        self._decoders = {
            source: self.origin.decoder(
                field for each in self.watches for field in each.contract.fields_of(source)
            )
            for source in (None, *watch.contract.sources)
        }

    @property
    def is_open(self) -> bool:
        return bool(self.watches) and self.thread.is_alive()

    def leave(self, watch: Watch) -> None:
        self.watches.remove(watch)
        if not self.watches:
            self.end()

    def end(self) -> None:
        self._ending.set()

    def _run(self) -> None:
        try:
            with closing(self.origin.open(self.position)) as source:
                while not self._ending.is_set():
                    self.heartbeat = time.monotonic()
                    self._step(source)
        except (Closed, StoreError):
            pass  # The service knows, and is ending.
        except Exception as error:
            log.exception("Reading %s has failed", self.origin.name)
            with suppress(Closed):
                self._report(describe_bug(error))

    def _step(self, source: Source) -> None:
        try:
            reading = self._undelivered = self._undelivered or self._read(source)
            while not self._deliver(reading):
                pass
        except Unavailable as problem:
            if str(problem) != self._problem:
                log.warning("Cannot read %s, and will keep trying: %s", self.origin.name, problem)
            self._report(str(problem))
            self._ending.wait(RETRY_SECONDS)
            return
        if self._problem:
            log.info("Reading %s again", self.origin.name)
        self._problem = self._undelivered = None
        if self.at_end:
            metrics = sum(len(watch.contract.metrics) for watch in list(self.watches))
            rest = min(max(metrics * _REST_SECONDS_A_METRIC, REST_SECONDS), _LONGEST_REST_SECONDS)
            self._ending.wait(rest - (time.monotonic() - self.heartbeat))

    def _read(self, source: Source) -> Reading:
        reading = source.read(self._paused)
        for gap in reading.gaps:
            log.warning("%s", gap.message)
        for name, problem in reading.away.items() - self._away.items():
            log.warning("Cannot read the source %s, and will keep trying: %s", name, problem)
        for name in self._away.keys() - reading.away.keys():
            log.info("Reading the source %s again", name)
        self._away = reading.away
        return reading

    def _deliver(self, reading: Reading) -> bool:
        """False if a run has joined meanwhile, whose fields were not decoded."""
        decoders = self._decoders
        decoded = decoders[reading.source].tabulate(reading.messages.values)
        with self._owner.deciding():
            if self._ending.is_set():
                return True
            if decoders is not self._decoders:
                return False
            for watch in list(self.watches):
                try:
                    watch.tally.take(reading, decoded, time.time())
                except Exception as error:
                    self._owner.set_aside(watch, error)
                else:
                    watch.settle(time.time())
            self.position = reading.position
            self.at_end = reading.survey.remaining(reading.position) < _FEW_MESSAGES
            marks = [watch.tally.watermark for watch in self.watches]
            self._paused = {part for mark in marks for part in mark.leading()}
            self._paused -= {part for mark in marks for part in mark.needed()}
        return True

    def _report(self, problem: str) -> None:
        self._problem = problem
        with self._owner.deciding():
            self.at_end = False
            for watch in self.watches:
                watch.tally.progress = dataclasses.replace(watch.tally.progress, problem=problem)


def describe_bug(error: Exception) -> str:
    """For all to read, so without the error's own words, which might quote an event."""
    return f"an internal error ({type(error).__name__}) has ended it; the monitor's log says where"


def merge(feeds: list[Feed]) -> None:
    """Let runs that have caught up share one reader, so that the log is read and decoded once."""
    ready = [feed for feed in feeds if feed.at_end]
    for target in ready:
        for other in ready:
            alike = other is not target and other.origin.name == target.origin.name
            if alike and target.watches and target.position.covers(other.position):
                for watch in list(other.watches):
                    target.join(watch)
                    other.leave(watch)
