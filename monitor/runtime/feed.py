"""A thread that reads a source for the runs that are at the same place in it."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from monitor.runtime.watch import Watch
from monitor.sources.decode import Decoder
from monitor.sources.source import Origin, Position, Reading, Source, Unavailable

log = logging.getLogger(__name__)

REST_SECONDS = 0.1  # Once caught up, messages gather this long: looks and small batches are dear.
RETRY_SECONDS = 0.5
_FEW_MESSAGES = 2000


class Feed:
    """Its runs and its position are touched only under `deciding`; reading holds no lock."""

    def __init__(
        self,
        origin: Origin,
        position: Position,
        deciding: Callable[[], AbstractContextManager[object]],
        fail: Callable[[Exception], None],
    ) -> None:
        self.position = position
        self.watches: list[Watch] = []
        self.at_end = False  # Or nearly.
        self.heartbeat = time.monotonic()
        self._origin, self._deciding, self._fail = origin, deciding, fail
        self._decoder = Decoder(())
        self._paused: set[int] = set()
        self._problem: str | None = None
        self._ending = threading.Event()
        self.thread = threading.Thread(target=self._run, name="feed", daemon=True)

    def join(self, watch: Watch) -> None:
        """Take on a run whose position this feed's covers."""
        self.watches.append(watch)
        self._decoder = Decoder(field for each in self.watches for field in each.contract.fields)

    def leave(self, watch: Watch) -> None:
        self.watches.remove(watch)
        if not self.watches:
            self.end()

    def end(self) -> None:
        self._ending.set()

    def _run(self) -> None:
        try:
            with closing(self._origin.open(self.position)) as source:
                while not self._ending.is_set():
                    self.heartbeat = time.monotonic()
                    self._step(source)
        except Exception as error:
            self._fail(error)

    def _step(self, source: Source) -> None:
        try:
            reading = source.read(self._paused)
        except Unavailable as problem:
            self._report(str(problem))
            self._ending.wait(RETRY_SECONDS)
            return
        if self._problem:
            log.info("Reading %s again", self._origin.name)
        self._problem = None
        self._deliver(reading)
        if self.at_end:
            self._ending.wait(REST_SECONDS - (time.monotonic() - self.heartbeat))

    def _deliver(self, reading: Reading) -> None:
        for gap in reading.gaps:
            log.warning("%s", gap.message)
        decoder = self._decoder
        decoded = decoder.decode(reading.messages.values)
        with self._deciding():
            if self._ending.is_set():
                return
            if decoder is not self._decoder:  # A run has joined meanwhile.
                decoded = self._decoder.decode(reading.messages.values)
            for watch in self.watches:
                watch.tally.take(reading, decoded, time.time())
                watch.settle(time.time())
            self.position = reading.position
            self.at_end = reading.survey.remaining(reading.position) < _FEW_MESSAGES
            marks = [watch.tally.watermark for watch in self.watches]
            self._paused = {part for mark in marks for part in mark.leading()}
            self._paused -= {part for mark in marks for part in mark.needed()}

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("Cannot read %s, and will keep trying: %s", self._origin.name, problem)
        self._problem = problem
        with self._deciding():
            self.at_end = False
            for watch in self.watches:
                watch.tally.progress = dataclasses.replace(watch.tally.progress, problem=problem)


def merge(feeds: list[Feed]) -> None:
    """Let runs that have caught up share one reader, so that the log is read and decoded once."""
    ready = [feed for feed in feeds if feed.at_end]
    for target in ready:
        for other in ready:
            if other is not target and target.watches and target.position.covers(other.position):
                for watch in list(other.watches):
                    target.join(watch)
                    other.leave(watch)
