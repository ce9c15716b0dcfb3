"""Kafka's record batches, unpacked into columns with no object for each record but its value.

The format: https://kafka.apache.org/documentation/#recordbatch. A record is its length, a byte of
attributes, its time, its offset, its key, its value and its headers. Numbers are zigzag varints.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from monitor.sources.kafka.batches import Corrupt, RecordBatch
from monitor.sources.source import Messages

Numbers = NDArray[np.int64]
_VARINT_BITS = 70
_MISFIT = "the records of a batch do not fit their own lengths"


def unpack(batches: Mapping[int, Sequence[RecordBatch]], wanted: Mapping[int, int]) -> Messages:
    """Each partition's messages from its `wanted` offset, which may lie inside a batch.

    >>> from monitor.sources.kafka.batches import alone
    >>> unpack({3: [alone(b"old", 6, 1000), alone(b"new", 7, 2000)]}, {3: 7}).values
    [b'new']
    """
    parts = sorted(batches)
    if not (rows := [batch for part in parts for batch in batches[part]]):
        return Messages()
    records, *numbers = zip(*rows, strict=True)
    sizes, bases, times, own_times = (np.fromiter(each, np.int64, len(rows)) for each in numbers)
    data = b"".join(records)
    try:
        edges = _edges(data, int(sizes.sum()))
        if sizes.min() < 0 or (edges[sizes.cumsum()] != np.cumsum([*map(len, records)])).any():
            raise Corrupt(_MISFIT)
        delays, steps, starts, ends = _fields(np.frombuffer(data, np.uint8), edges)
    except (IndexError, OverflowError):
        raise Corrupt(_MISFIT) from None
    offsets = bases.repeat(sizes) + steps
    written_ms = times.repeat(sizes) + delays * own_times.repeat(sizes)
    owners = np.arange(len(parts)).repeat([len(batches[part]) for part in parts]).repeat(sizes)
    new = offsets >= np.take([wanted[part] for part in parts], owners)
    kept = slice(None) if new.all() else new
    return Messages(
        _slices(data, starts[kept], ends[kept]),
        np.array(parts, np.int32).take(owners[kept]),
        offsets[kept],
        np.where(written_ms < 0, np.nan, written_ms / 1000)[kept],
    )


def _edges(data: bytes, count: int) -> Numbers:
    """Where each record starts, and the last one ends. Only this must go record by record."""
    edges, at = [0], 0
    for _ in range(count):
        if (low := data[at]) < 128:
            at += _SHORT[low]
        elif (high := data[at + 1]) < 128:
            at += _LOW[low] + _HIGH[high]
        else:
            length, size = low & 127, 1
            while data[at + size - 1] >= 128 and size < 5:
                length, size = length | (data[at + size] & 127) << 7 * size, size + 1
            at += size + (length >> 1)
        edges.append(at)
    return np.fromiter(edges, np.int64, len(edges))


# The bytes of a record with its length, by the bytes of that length. Quicker than shifting.
_SHORT = [1 + (byte >> 1) for byte in range(128)]
_LOW = [2 + ((byte & 127) >> 1) for byte in range(256)]
_HIGH = [byte << 6 for byte in range(128)]


def _fields(data: NDArray[np.uint8], edges: Numbers) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Each record's time and offset within its batch, and where its value starts and ends."""
    lengths, at = _varints(data, edges[:-1])
    fits = at + lengths == edges[1:]
    delays, at = _varints(data, at + 1)
    steps, at = _varints(data, at)
    key_bytes, at = _varints(data, at)
    value_bytes, starts = _varints(data, at + np.maximum(key_bytes, 0))
    fits &= (key_bytes < lengths) & (value_bytes < edges[1:] - starts) & (starts < edges[1:])
    if not fits.all():
        raise Corrupt(_MISFIT)
    return delays, steps, starts, starts + np.maximum(value_bytes, 0)


def _varints(data: NDArray[np.uint8], at: Numbers) -> tuple[Numbers, Numbers]:
    """The number at each of these places, and the place after it."""
    byte = data.take(at)
    bits, at = (byte & 127).astype(np.uint64), at + 1
    for shift in range(7, _VARINT_BITS + 1, 7):
        if not (more := byte >= 128).any():
            return (bits >> 1 ^ -(bits & 1)).view(np.int64), at
        byte = data.take(at, mode="clip") * more
        bits |= (byte & 127).astype(np.uint64) << shift
        at += more
    raise Corrupt(_MISFIT)


def _slices(data: bytes, starts: Numbers, ends: Numbers) -> list[bytes]:
    """Arrow cuts them twice as fast as Python. What lies between them is null to it."""
    if not starts.size:
        return []
    edges, valid = np.stack([starts, ends], axis=1), b"\x55" * (starts.size // 4 + 1)
    buffers = list(map(pa.py_buffer, (valid, edges, data)))
    pieces = pa.Array.from_buffers(pa.large_binary(), edges.size - 1, buffers)
    values: list[bytes] = pieces.to_numpy(zero_copy_only=False)[::2].tolist()
    return values
