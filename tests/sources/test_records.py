"""Whole record batches give what kafka-python gives record by record."""

import random
import struct

import numpy as np
import pytest
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.util import calc_crc32c

from monitor.sources.kafka.records import Corrupt, alone, unpack
from monitor.sources.kafka.whole_batches import PartitionBatches, batches_in

PART = TopicPartition("events", 2)
NOW = 1_900_000_000_000


def some_bytes(rng):
    """Of the sizes around which a length takes one more byte."""
    size = rng.choice([None, 0, 1, 50, 57, 63, 64, 120, 8185, 8192] * 9 + [1_100_000])
    return None if size is None else (rng.randbytes(7) * (size // 7 + 1))[:size]


def modern(rng, base):
    """With gaps and a lost end, as compaction leaves them. Gives the next offset too."""
    codec = rng.choice([0, 0, 0, 1, 2, 3, 4])
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    steps = sorted(rng.sample(range(rng.choice([9, 20_000])), rng.randrange(9)))
    for step in steps:
        headers = [("trace", rng.choice([None, b"\xff" * 200]))] * rng.randrange(3)
        stamp = rng.choice([NOW, NOW + 70, NOW - 10**9, -1])
        builder.append(step, stamp, some_bytes(rng), some_bytes(rng), headers)
    if not steps:
        builder._first_timestamp = builder._max_timestamp = -1
    batch, last = builder.build(), max(steps, default=0) + rng.randrange(3)
    struct.pack_into(">q", batch, 0, base)
    struct.pack_into(">i", batch, 23, last)
    batch[22] |= rng.choice([0, builder.TIMESTAMP_TYPE_MASK])
    struct.pack_into(">I", batch, 17, calc_crc32c(batch[21:]))
    return bytes(batch), base + last + 1


def legacy(rng, base):
    builder = LegacyRecordBatchBuilder(rng.randrange(2), 0, 1 << 30)
    builder.append(base, NOW, some_bytes(rng), some_bytes(rng))
    return bytes(builder.build()), base + 1


@pytest.mark.parametrize("seed", range(25))
def test_batches_of_every_kind_give_the_librarys_own_records(seed):
    rng, log, end = random.Random(seed), b"", 2**40
    for _ in range(rng.randrange(1, 8)):
        batch, end = rng.choice([modern, modern, modern, legacy])(rng, end)
        log += batch
    log += batch[: rng.randrange(len(batch))]  # A response may end inside a batch.
    offsets = [record.offset for batch in MemoryRecords(log) for record in batch]
    start = rng.choice([2**40, *offsets[:6]])

    by_record = Fetcher.PartitionRecords(start, PART, MemoryRecords(log))
    expected = by_record.take()
    whole, batches = PartitionBatches(start, PART, MemoryRecords(log)), []
    while whole:
        batches += batches_in(whole.take(rng.choice([1, 5, 100])))
    messages = unpack({2: batches}, {2: start})

    assert messages.values == [record.value or b"" for record in expected]
    assert messages.offsets.tolist() == [record.offset for record in expected]
    stamps = np.array([record.timestamp or -1 for record in expected])
    np.testing.assert_array_equal(messages.written, np.where(stamps < 0, np.nan, stamps / 1000))
    assert whole.next_fetch_offset == by_record.next_fetch_offset == end


def test_a_wrong_checksum_is_refused():
    batch = bytearray(modern(random.Random(1), 0)[0])
    batch[-1] ^= 1
    with pytest.raises(CorruptRecordError, match="crc"):
        PartitionBatches(0, PART, MemoryRecords(batch)).take(9)


@pytest.mark.parametrize(
    "change",
    [
        {"size": 2},
        {"size": 0},
        {"size": -1},
        {"size": 2**31 - 1},
        {"records": b"\x0f\0\0\0\1\2a\0"},  # A negative length.
        {"records": b"\x0e\0\0\0\1\4a\0"},  # The value runs over its record.
        {"records": b"\x0e\0\0\0\x10\2a\0"},  # And so does the key.
        {"records": b"\x20\0" + b"\xff" * 15},  # A number without end.
    ],
)
def test_records_that_do_not_fit_their_lengths_are_refused(change):
    good = alone(b"a", 0, NOW)
    assert good.records == b"\x0e\0\0\0\1\2a\0"
    with pytest.raises(Corrupt):
        unpack({0: [good._replace(**change), *[good] * 3]}, {0: 0})
