"""`--receive`, for `monitor run` and for `monitor init`."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.remote import read_token
from monitor.errors import InputError

if TYPE_CHECKING:
    from monitor.service.web.access import Access
    from monitor.service.web.receiver import Receiver

Receive = Annotated[bool, typer.Option("--receive", help="Receive OTLP and JSON events over HTTP.")]
_UNITS = {"mb": 10**6, "gb": 10**9, "tb": 10**12, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}


def read_size(written: str) -> int:
    """
    >>> read_size("1.5 GB"), read_size("2MiB")
    (1500000000, 2097152)
    """
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mgt]i?b)", written.strip().lower())
    if not found or (size := int(float(found[1]) * _UNITS[found[2]])) < _UNITS["mb"]:
        raise InputError(f"--receive-limit takes a size from 1MB up, such as 2GB, not {written!r}")
    return size


@contextmanager
def receiver_for(
    senders: "Access | None", state: Path, limit: int, needed: Callable[[], float]
) -> Iterator["Receiver | None"]:
    """Without `senders`, nothing is received."""
    from monitor.service.web.receiver import Receiver
    from monitor.sources.spool import Spool

    if senders is None:
        yield None
        return
    with closing(Spool(state, limit, needed)) as spool:
        yield Receiver(spool.append, senders)


def receive_sample(listen: str, seconds: float) -> list[bytes]:
    """What arrives in so many seconds from the first message, or until Ctrl-C. None is kept."""
    from monitor.analysis.drafting.survey import MOST_BYTES
    from monitor.service.web.access import read_access
    from monitor.service.web.receiver import Receiver, senders
    from monitor.service.web.server import listen_on, receiver_only, serving
    from monitor.sources.bodies import REFUSED

    messages: list[bytes] = []
    begun, enough, size = threading.Event(), threading.Event(), 0

    def keep(message: bytes) -> None:
        nonlocal size
        if not (enough.is_set() or message.startswith(REFUSED)):
            messages.append(message)
            begun.set()
        if (size := size + len(message)) > MOST_BYTES:
            enough.set()

    receiver = Receiver(keep, senders(read_access(read_token(), (), os.environ), os.environ))
    with listen_on(listen) as listener, serving(receiver_only(receiver), listener):
        host, port = listener.getsockname()[:2]
        typer.echo(
            f"Waiting for events at http://{host}:{port}/v1/traces, /v1/logs and /v1/events."
            " Ctrl-C drafts from what has come.",
            err=True,
        )
        with suppress(KeyboardInterrupt):
            begun.wait()
            until = time.strftime("%H:%M:%S", time.localtime(time.time() + seconds))
            typer.echo(f"Events are coming. Listening until {until}.", err=True)
            enough.wait(seconds)
    if not messages:
        raise InputError("no events came: check the senders' address and token")
    return messages
