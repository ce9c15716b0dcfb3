"""The client that an application holds for one experiment."""

import atexit
import copy
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from multiprocessing.util import Finalize, register_after_fork
from time import monotonic
from typing import Any, Self
from urllib.parse import quote, urlsplit

import msgspec

from monitor.assignment.sha256 import cutoff
from monitor.client import background
from monitor.client.follower import Follower
from monitor.client.http_sink import HttpSink
from monitor.client.outbox import Outbox, Sink
from monitor.client.published import Arm, Published
from monitor.ids import id_text

_CHECK_SECONDS = 1
_EVERYONE = cutoff(1.0)

_open_clients: set["Client"] = set()
_inherited: list[object] = []  # A parent's connections, which a child must not even finalise.


class Client:
    """Make one at start-up and share it between threads. It carries on in a forked child.

    Under uWSGI, set `lazy-apps` and `enable-threads`: its own way of forking can hang any program
    that has threads.

    `assign` and `record` never wait for the network and never raise. Until the monitor first
    answers, users are split at `fallback_share` under `fallback_salt` (the experiment's name).
    From then on the last answer holds while the monitor is away. After `max_away_seconds` of that,
    a share below 1 goes to 0 unless the canary is promoted, since nothing watches it.

    `kafka` is the bootstrap servers, and `producer` holds further settings of kafka-python's
    producer, such as TLS and SASL. Or `events` is the URL of a monitor's /v1/events, which takes
    `token`. With neither, the client only assigns. Outcomes that cannot be sent are retried, and
    up to `buffer_bytes` of them wait.

    The share comes as a stream. Without one, as behind a proxy that buffers answers, the client
    asks every `poll_seconds`. Problems are logged on the logger `monitor.client`.
    """

    def __init__(
        self,
        experiment: str,
        monitor: str,
        *,
        kafka: str | None = None,
        topic: str | None = None,
        producer: Mapping[str, Any] | None = None,
        events: str | None = None,
        token: str | None = None,
        fallback_share: float = 0.0,
        fallback_salt: str | None = None,
        poll_seconds: float = 1.0,
        max_away_seconds: float = 900.0,
        buffer_bytes: int = 32 << 20,
    ) -> None:
        if not monitor.startswith(("http://", "https://")):
            raise ValueError('`monitor` must be a URL, such as "http://canary-monitor:9747"')
        if "@" in urlsplit(monitor).netloc:  # It would not be sent, and would be logged.
            raise ValueError(
                "`monitor` must be a URL without a user or password: reading the share"
                " needs no login"
            )
        if not 0 <= fallback_share <= 1:
            raise ValueError("fallback_share is a fraction: for 5%, write 0.05")
        if not poll_seconds > 0:
            raise ValueError("poll_seconds must be above 0")
        if not max_away_seconds > 0:
            raise ValueError("max_away_seconds must be above 0; for no limit, write math.inf")
        if (kafka is None) != (topic is None):
            raise ValueError("to send outcomes, give both kafka and topic")
        if kafka is not None and events is not None:
            raise ValueError("outcomes go to one place: give kafka or events, not both")
        if token is not None and events is None:
            raise ValueError("token is for sending outcomes over HTTP: give events too")
        self._new_sink: Callable[[], Sink] | None = None
        if events is not None:
            self._new_sink = partial(HttpSink, events, token)
        elif topic is not None:
            from monitor.client.kafka_sink import KafkaSink

            settings = {**(producer or {}), "bootstrap_servers": kafka}
            self._new_sink = partial(KafkaSink, topic, settings)
        url = f"{monitor.rstrip('/')}/v1/experiments/{quote(experiment, safe='')}/share"
        fallback = Published(fallback_share, experiment if fallback_salt is None else fallback_salt)
        self._follower = Follower(url, fallback, poll_seconds, max_away_seconds)
        self._buffer_bytes, self._check_at = buffer_bytes, 0.0
        self._process = os.getpid()
        self._start(forked=False)
        _open_clients.add(self)

    @property
    def share(self) -> float:
        self._notice_fork()
        return self._follower.split.canary.share

    @property
    def dropped(self) -> dict[str, int]:
        """This process's outcomes that were given up, by reason.

        The reasons are `full` (the buffer), `not_json`, `closed` (the client), and `refused`: the
        event is invalid or too large, which over HTTP is 512 KiB.
        """
        self._notice_fork()
        return self._outbox.dropped if self._outbox else {}

    def assign(self, user: object) -> Arm:
        """A user's arm. A request with no user gets the control, until the share is 1."""
        if monotonic() > self._check_at:  # Even if the threads are stuck or gone.
            self._check_at = monotonic() + _CHECK_SECONDS
            self._notice_fork()
            self._follower.withdraw_if_unwatched()
        split = self._follower.split
        try:
            if text := id_text(user):
                digest = sha256((split.prefix + text).encode()).digest()
                if digest < split.cutoff:
                    return split.canary
                for start, end, other in split.others:
                    if start <= digest < end:
                        return other
                return split.control
        except Exception:  # An id that cannot be written as UTF-8 is no id.
            pass
        return split.canary if split.cutoff == _EVERYONE else split.control

    def record(self, user: object, arm: Arm, /, **outcomes: object) -> None:
        """Queue one event, keyed by user, with its arm, share, time and id filled in."""
        self._notice_fork()
        if self._outbox is None:
            return
        try:
            text, fields = id_text(user), arm.fields
            outcomes[fields.user] = text
            outcomes[fields.arm] = arm.label
            outcomes[fields.share] = arm.share
            outcomes.setdefault(fields.time, time.time())
            outcomes.setdefault(fields.id, os.urandom(12).hex())
            self._outbox.put((text.encode() if text else None, _encode(outcomes)))
        except Exception:
            self._outbox.drop("not_json")

    def wait(self, timeout: float) -> bool:
        """Wait, at start-up, for the monitor's first answer. False if the fallback still holds."""
        self._notice_fork()
        return background.wait_until(lambda: self._follower.answered, timeout)

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until no outcome is queued. False if some still are."""
        self._notice_fork()
        return self._outbox is None or self._outbox.flush(timeout)

    def close(self, timeout: float = 5.0) -> None:
        """Send what is queued, for at most `timeout` seconds, and end the threads. Runs at exit."""
        self._notice_fork()
        _open_clients.discard(self)
        self._follower.closed = True
        if self._outbox:
            self._outbox.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, *, forked: bool) -> None:
        self._outbox: Outbox | None = None
        if self._new_sink:
            self._outbox = Outbox(self._new_sink(), self._buffer_bytes, forked=forked)
        self._follower.start(forked=forked)

    def _notice_fork(self) -> None:
        """Threads do not survive a fork, and what the parent has queued is the parent's to send.

        Calls check this too, since a server such as uWSGI forks without telling Python, and since
        gevent may be loaded and yet never patch.
        """
        if self._process == (process := os.getpid()) or self not in _open_clients:
            return
        self._process = process
        parents, self._follower = self._follower, copy.copy(self._follower)
        parents.closed = True
        if self._outbox:
            self._outbox.abandon()
            _inherited.append(self._outbox)
        self._start(forked=True)


def _plain(value: Any) -> object:
    return value.item()  # NumPy's scalars.


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def _restart_in_child() -> None:
    for client in list(_open_clients):
        client._notice_fork()


@atexit.register
def _close_all() -> None:
    for client in list(_open_clients):
        client.close()
    background.finish_requests()


def _close_with_worker(_: object = None) -> None:
    """A `multiprocessing` worker ends without running `atexit`."""
    Finalize(None, _close_all, exitpriority=0)


_close_with_worker()
register_after_fork(_close_all, _close_with_worker)
background.after_each_fork(_restart_in_child)
