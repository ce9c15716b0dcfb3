"""Values as they are stored: MessagePack in LZ4 frames, whose checksums show damage."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import lz4.frame
import msgspec
import numpy as np

from monitor.state.table import Changes

PIECE_BYTES = 4 << 20  # Small enough to delete at once. SQLite takes no value over 1 GB.

T = TypeVar("T")


class _Array(msgspec.Struct, array_like=True):
    kind: str
    shape: tuple[int, ...]
    content: memoryview


def seal(value: object) -> bytes:
    """Unlike JSON, MessagePack can write an unbounded interval."""
    return _compress(msgspec.msgpack.encode(value))


def unseal(blob: bytes, kind: type[T]) -> T:
    """Raises ValueError for damage, as does `unpack`."""
    return msgspec.msgpack.decode(_expand(blob), type=kind)


def pack(changes: Changes) -> Iterator[bytes]:
    arrays = {
        name: _Array(array.dtype.str, array.shape, array.reshape(-1).view(np.uint8).data)
        for name, array in changes.items()
    }
    packed = memoryview(msgspec.msgpack.encode(arrays))
    for start in range(0, len(packed), PIECE_BYTES):
        yield _compress(packed[start : start + PIECE_BYTES])


def unpack(pieces: Iterable[bytes]) -> Changes:
    arrays = msgspec.msgpack.decode(b"".join(map(_expand, pieces)), type=dict[str, _Array])
    return {
        name: np.frombuffer(array.content, array.kind).reshape(array.shape)
        for name, array in arrays.items()
    }


def _compress(content: bytes | memoryview) -> bytes:
    blob: bytes = lz4.frame.compress(content, content_checksum=True)
    return blob


def _expand(blob: bytes) -> bytes:
    try:
        content: bytes = lz4.frame.decompress(blob)
    except (RuntimeError, TypeError):
        raise ValueError("a checksum does not match") from None
    return content
