"""Values as they are stored: MessagePack in LZ4 frames, whose checksums show damage."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

import lz4.frame
import msgspec
import numpy as np

from monitor.state.table import Changes

PIECE_BYTES = 1 << 20  # Small enough to stay in the processor's cache, and to delete at once.

T = TypeVar("T")
_Layout = dict[str, tuple[str, tuple[int, ...]]]  # Each array's type and shape.


def seal(value: object) -> bytes:
    """Unlike JSON, MessagePack can write an unbounded interval."""
    return _compress(msgspec.msgpack.encode(value))


def unseal(blob: bytes, kind: type[T]) -> T:
    """Raises ValueError for damage, as does `unpack`."""
    return msgspec.msgpack.decode(_expand(blob), type=kind)


def pack(changes: Changes) -> Iterator[bytes]:
    """The arrays' layout, and then their bytes. No copy of the whole is ever made."""
    yield seal({name: (array.dtype.str, array.shape) for name, array in changes.items()})
    piece, filled = np.empty(PIECE_BYTES, np.uint8), 0
    for array in changes.values():
        rest = array.reshape(-1).view(np.uint8)
        while rest.size:
            count = min(rest.size, PIECE_BYTES - filled)
            piece[filled : filled + count], rest = rest[:count], rest[count:]
            filled = (filled + count) % PIECE_BYTES
            if not filled:
                yield _compress(piece.data)
    if filled:
        yield _compress(piece[:filled].data)


def unpack(pieces: Iterable[bytes]) -> Changes:
    pieces = iter(pieces)
    layout, content = unseal(next(pieces, b""), _Layout), b"".join(map(_expand, pieces))
    changes, used = {}, 0
    for name, (kind, shape) in layout.items():
        changes[name] = np.frombuffer(content, kind, math.prod(shape), used).reshape(shape)
        used += changes[name].nbytes
    return changes


def _compress(content: bytes | memoryview) -> bytes:
    blob: bytes = lz4.frame.compress(content, content_checksum=True)
    return blob


def _expand(blob: bytes) -> bytes:
    try:
        content: bytes = lz4.frame.decompress(blob)
    except (RuntimeError, TypeError):
        raise ValueError("a checksum does not match") from None
    return content
