"""The record batches in what a broker sends of one partition.

The format: https://kafka.apache.org/documentation/#recordbatch. Many producers put only a few
messages in each batch, so no object is made for one.
"""

import gzip
import struct
from collections.abc import Callable, Iterable, Iterator

import lz4.frame
import zstandard
from crc32c import crc32c
from kafka.codec import snappy_decode
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.legacy_records import LegacyRecordBatch

# Its records, decompressed; their number; its base offset; its time in milliseconds, negative if
# unknown; and whether each record adds to that time, which it does not if the broker has set it.
RecordBatch = tuple[bytes, int, int, int, bool]

_START = struct.Struct(">qiibI")  # Base offset, length, leader epoch, format and checksum.
_CHECKED = struct.Struct(">hiqqq6xi")  # Attributes, last offset, two times, producer and records.
_BEFORE_LENGTH_COUNTS = 12
_CODEC, _BROKERS_TIME, _TRANSACTIONAL, _MARKER = 0x07, 0x08, 0x10, 0x20


class Corrupt(Exception):
    """What the broker has sent is not in Kafka's format."""


def committed_batches(
    log: bytes, aborted: Iterable[tuple[int, int]]
) -> Iterator[tuple[RecordBatch | None, int, int]]:
    """Each whole batch, the offset after it, and its leader epoch. None if it has no messages.

    `aborted` has the first offset and the producer of each aborted transaction.
    """
    coming, aborting = sorted(aborted, reverse=True), set()
    codecs, at = _codecs(), 0
    while at + _START.size <= len(log):
        base, length, epoch, version, checksum = _START.unpack_from(log, at)
        start, at = at, at + _BEFORE_LENGTH_COUNTS + length
        if at > len(log):  # A response may end inside a batch.
            return
        if version < 2 and length > 0:
            yield from _of_old_format(log[start:at], version)
            continue
        body = log[start + _START.size : max(at, 0)]
        if version != 2 or len(body) < _CHECKED.size or crc32c(body) != checksum:
            raise Corrupt(f"the batch at offset {base} fails its checksum")
        flags, last, first_ms, latest_ms, producer, count = _CHECKED.unpack_from(body)
        end = base + last + 1
        while coming and coming[-1][0] < end:
            aborting.add(coming.pop()[1])
        if flags & _MARKER:
            # Compaction may have emptied it.
            if producer in aborting and any(r.abort for r in DefaultRecordBatch(log[start:at])):
                aborting.remove(producer)
            yield None, end, epoch
        elif not count or (flags & _TRANSACTIONAL and producer in aborting):
            yield None, end, epoch
        else:
            records = body[_CHECKED.size :]
            if codec := flags & _CODEC:
                if codec not in codecs:
                    raise Corrupt(f"the batch at offset {base} has an unknown compression")
                records = codecs[codec](records)
            own_times = not flags & _BROKERS_TIME
            time_ms = first_ms if own_times else latest_ms
            yield (records, count, base, time_ms, own_times), end, epoch


def alone(value: bytes | None, offset: int, time_ms: int | None) -> RecordBatch:
    """A batch of this one message."""
    record = b"\0\0\0\1" + _varint(len(value or b"")) + (value or b"") + b"\0"
    return _varint(len(record)) + record, 1, offset, -1 if time_ms is None else time_ms, False


def _codecs() -> dict[int, Callable[[bytes], bytes]]:
    """On small batches, kafka-python's own gzip and zstd take several times as long."""
    context = zstandard.ZstdDecompressor()

    def zstd(packed: bytes) -> bytes:
        return context.decompressobj(read_across_frames=True).decompress(packed)

    return {1: gzip.decompress, 2: snappy_decode, 3: lz4.frame.decompress, 4: zstd}


def _of_old_format(whole: bytes, version: int) -> Iterator[tuple[RecordBatch, int, int]]:
    """As it was before Kafka 0.11."""
    batch = LegacyRecordBatch(whole, version)
    if not batch.validate_crc():
        raise Corrupt(f"the batch at offset {batch.base_offset} fails its checksum")
    for record in batch:
        if not record.validate_crc():
            raise Corrupt(f"the message at offset {record.offset} fails its checksum")
        yield alone(record.value, record.offset, record.timestamp), record.offset + 1, -1


def _varint(natural: int) -> bytes:
    bits = natural << 1
    groups = [bits >> shift & 127 for shift in range(0, bits.bit_length() or 1, 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
