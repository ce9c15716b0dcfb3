"""Values of any size, as Kafka messages that a broker takes with its default settings."""

import logging
import os
from typing import Generic, TypeVar

import msgspec

from monitor.service.store.blobs import seal, unseal
from monitor.sources.source import Unavailable

log = logging.getLogger(__name__)

VERSION = 2
PART_BYTES = 900_000
_MAX_UNFINISHED = 1000  # A sender that dies may leave one.

T = TypeVar("T")


class _Versioned(msgspec.Struct, array_like=True):
    """How a message begins, in every version."""

    version: int


class _Part(_Versioned, array_like=True):
    parcel: bytes
    number: int
    of: int
    content: bytes


def wrap(value: object) -> list[bytes]:
    """The messages to send, in order, to one partition."""
    sealed, parcel = seal(value), os.urandom(8)
    starts = range(0, len(sealed), PART_BYTES)
    return [
        msgspec.msgpack.encode(
            _Part(VERSION, parcel, number, len(starts), sealed[start : start + PART_BYTES])
        )
        for number, start in enumerate(starts)
    ]


class Unwrapper(Generic[T]):
    """Takes one partition's messages in order. The parcels of several senders may be mixed.

    >>> unwrapper = Unwrapper(bytes, "a topic")
    >>> parts = wrap(os.urandom(2_000_000))
    >>> [unwrapper.take(part, at) for at, part in enumerate(parts[:2], 7)]
    [None, None]
    >>> offset, value = unwrapper.take(parts[2], 9)
    >>> offset, len(value)
    (7, 2000000)
    """

    def __init__(self, kind: type[T], topic: str) -> None:
        self._kind, self._topic = kind, topic
        self._unfinished: dict[bytes, tuple[int, list[bytes]]] = {}

    def take(self, message: bytes, offset: int) -> tuple[int, T] | None:
        """The offset at which a parcel began, and its value, once it is whole."""
        try:
            if msgspec.msgpack.decode(message, type=_Versioned).version > VERSION:
                raise Unavailable(f"{self._topic} was written by a later version: upgrade")
            return self._add(msgspec.msgpack.decode(message, type=_Part), offset)
        except (ValueError, RecursionError):
            log.warning(
                "Offset %d of %s is damaged, or was not written by a monitor: skipping it",
                offset,
                self._topic,
            )
            return None

    def _add(self, part: _Part, offset: int) -> tuple[int, T] | None:
        first, contents = self._unfinished.get(part.parcel, (offset, []))
        if part.number != len(contents):  # A repeat, or reading began in the middle.
            return None
        contents.append(part.content)
        if len(contents) == part.of:
            self._unfinished.pop(part.parcel, None)
            return first, unseal(b"".join(contents), self._kind)
        self._unfinished[part.parcel] = first, contents
        if len(self._unfinished) > _MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None
