"""Follows the published share: by a stream where there is one, and by polling meanwhile."""

import logging
import math
import random
import time
from itertools import chain, islice

from msgspec.structs import replace

from monitor.client import background
from monitor.client.published import REPEAT_SECONDS, Published, Split, fetch, stream

log = logging.getLogger("monitor.client")

_LATE_SECONDS = 2
_MAX_STREAM_PAUSE_SECONDS = 60
_LOOK_SECONDS = 0.25


class Follower:
    """One process's view of the share. Another of these takes over in a forked child."""

    def __init__(
        self, url: str, fallback: Published, poll_seconds: float, max_away_seconds: float
    ) -> None:
        self.split = Split.of(fallback)
        self.answered = self.closed = False
        self._url, self._poll_seconds, self._max_away_seconds = url, poll_seconds, max_away_seconds
        self._published, self._heard_at = fallback, time.monotonic()
        self._streaming_until = -math.inf
        self._failing = False

    def start(self, *, forked: bool) -> None:
        self._streaming_until = -math.inf
        background.start("monitor-poll", self._poll, forked=forked)
        background.start("monitor-stream", self._stream, forked=forked)

    def withdraw_if_unwatched(self) -> None:
        published = self._published
        unproven = 0 < self.split.canary.share < 1 and not published.promoted
        away = time.monotonic() - self._heard_at >= self._max_away_seconds
        if unproven and away and not self._is_streaming():
            self.split = Split.of(replace(published, share=0.0, canaries=()))
            log.warning(
                "The monitor is still unreachable, so the canary's share is 0 until it is back"
            )

    @property
    def _last(self) -> Published | None:
        return self._published if self.answered else None

    def _is_streaming(self) -> bool:
        return time.monotonic() < self._streaming_until

    def _accept(self, published: Published) -> None:
        self._published, self._heard_at = published, time.monotonic()
        self.split, self.answered, self._failing = Split.of(published), True, False

    def _poll(self) -> None:
        while not self.closed:
            if not self._is_streaming():
                self._ask()
            background.wait_until(lambda: self.closed, self._poll_seconds, _LOOK_SECONDS)

    def _ask(self) -> None:
        heard_at = self._heard_at
        try:
            with background.request():
                published = fetch(self._url, self._last)
        except Exception as error:
            if not self._failing:
                share = self.split.canary.share
                log.warning(
                    "Cannot get the share from %s, so it stays at %g: %s", self._url, share, error
                )
            self._failing = True
            self.withdraw_if_unwatched()
        else:
            if heard_at == self._heard_at:  # Otherwise the stream has told of something newer.
                self._accept(published)

    def _stream(self) -> None:
        pause = 1.0
        while True:
            background.wait_until(lambda: self.closed or not self._failing, math.inf, _LOOK_SECONDS)
            if self.closed:
                return
            try:
                answers = stream(self._url, self._last)
                with background.request():
                    first = list(islice(answers, 1))
                for published in chain(first, answers):
                    if self.closed:
                        return
                    self._streaming_until = time.monotonic() + REPEAT_SECONDS + _LATE_SECONDS
                    self._accept(published)
                    pause = 1.0
            except Exception as error:  # Polling goes on, and warns if it fails too.
                log.debug("No stream from %s: %s", self._url, error)
            if self._is_streaming():
                self._heard_at, self._streaming_until = time.monotonic(), -math.inf
            background.wait_until(lambda: self.closed, pause * random.uniform(1, 2), _LOOK_SECONDS)
            pause = min(2 * pause, _MAX_STREAM_PAUSE_SECONDS)
