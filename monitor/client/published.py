"""What the monitor publishes for an experiment, and how to fetch it."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from monitor.assignment.sha256 import cutoff
from monitor.request import opened, send

EVENT_STREAM = "text/event-stream"
# A header by which a monitor learns that its share is followed, and of a stop that it has lost.
LAST_SHARE = "Canary-Last-Share"
REPEAT_SECONDS = 20  # A stream repeats the share at least this often.
_TIMEOUT_SECONDS = 5
_MAX_BYTES = 1 << 16


class Fields(msgspec.Struct, frozen=True):
    """The contract's names for the fields that the client fills in."""

    user: str = "user_id"
    arm: str = "arm"
    time: str = "ts"
    id: str = "event_id"
    share: str = "share"


class Range(msgspec.Struct, frozen=True):
    """One of several canaries has the users whose bucket is from `start` up to `end`."""

    label: str
    start: Annotated[float, msgspec.Meta(ge=0, le=1)]
    end: Annotated[float, msgspec.Meta(ge=0, le=1)]


class Published(msgspec.Struct, frozen=True):
    share: Annotated[float, msgspec.Meta(ge=0, le=1)]
    salt: str
    scheme: str = "sha256"
    control: str = "control"
    canary: str = "canary"
    fields: Fields = Fields()
    promoted: bool = False
    canaries: tuple[Range, ...] = ()  # If there are several, they replace `share` and `canary`, ...
    each: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # ... and this is the share to log.


class Arm(msgspec.Struct, frozen=True):
    """What a request is served, and at which share. It is true for any canary.

    It outlives a change of share, so that a slow request is recorded as it was served.
    """

    is_canary: bool
    label: str
    share: float
    fields: Fields

    def __bool__(self) -> bool:
        return self.is_canary


class Split(msgspec.Struct, frozen=True):
    """A published share, laid out so that assigning a user is one hash and one comparison."""

    prefix: str
    cutoff: bytes
    control: Arm
    canary: Arm
    others: tuple[tuple[bytes, bytes, Arm], ...] = ()  # The canaries that do not begin at 0.

    @staticmethod
    def of(published: Published) -> "Split":
        share, fields = published.each if published.canaries else published.share, published.fields
        return Split(
            f"{published.salt}:",
            cutoff(published.share),
            Arm(False, published.control, share, fields),
            Arm(True, published.canary, share, fields),
            tuple(
                (cutoff(each.start), cutoff(each.end), Arm(True, each.label, share, fields))
                for each in published.canaries
                if 0 < each.start < each.end
            ),
        )


def fetch(url: str, last: Published | None = None) -> Published:
    status, body = send("GET", url, None, _telling(last), _TIMEOUT_SECONDS, _MAX_BYTES)
    if status != 200:
        raise ValueError(f"the answer has status {status}")
    return _read(body)


def stream(url: str, last: Published | None = None) -> Iterator[Published]:
    """The share now and at each change. Nothing, if the server offers no stream."""
    timeout = REPEAT_SECONDS + _TIMEOUT_SECONDS
    with opened("GET", url, None, _telling(last) | {"Accept": EVENT_STREAM}, timeout) as answer:
        if answer.status == 200 and answer.headers.get_content_type() == EVENT_STREAM:
            while line := answer.readline(_MAX_BYTES):
                if line.startswith(b"data:"):
                    yield _read(line.removeprefix(b"data:"))


def _telling(last: Published | None) -> dict[str, str]:
    return {LAST_SHARE: f"{last.each or last.share:g}" if last else "none"}


def _read(body: bytes) -> Published:
    published = msgspec.json.decode(body, type=Published)
    if published.scheme not in ("sha256", "observed"):
        raise ValueError(
            f'under scheme = "{published.scheme}" something else assigns users;'
            ' for this client to do it, write scheme = "sha256" in the contract'
        )
    return published
