"""Whole record batches give what kafka-python gives record by record."""

import random
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from kafka import IsolationLevel, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.util import calc_crc32c

from monitor.sources.kafka.batches import Corrupt, alone
from monitor.sources.kafka.client import MESSAGE_BYTES
from monitor.sources.kafka.records import unpack
from monitor.sources.kafka.whole_batches import PartitionBatches, batches_in

PART = TopicPartition("events", 2)
NOW = 1_900_000_000_000
ABORT, COMMIT = b"\0\0\0\0", b"\0\0\0\1"


def some_bytes(rng):
    """Of the sizes around which a length takes one more byte."""
    size = rng.choice([None, 0, 1, 50, 57, 63, 64, 120, 8185, 8192] * 9 + [1_100_000])
    return None if size is None else (rng.randbytes(7) * (size // 7 + 1))[:size]


def built(records, base, last, codec=0, producer=-1, flags=0):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 30)
    for record in records:
        builder.append(*record)
    if not records:
        builder._first_timestamp = builder._max_timestamp = -1
    batch = builder.build()
    struct.pack_into(">q", batch, 0, base)
    struct.pack_into(">i", batch, 12, base % 1000)  # The leader's epoch.
    struct.pack_into(">i", batch, 23, last)
    batch[22] |= flags
    struct.pack_into(">I", batch, 17, calc_crc32c(batch[21:]))
    return bytes(batch), base + last + 1


def modern(rng, base, producer=-1):
    """With gaps and a lost end, as compaction leaves them. Gives the next offset too."""
    steps, records = sorted(rng.sample(range(rng.choice([9, 20_000])), rng.randrange(9))), []
    for step in steps:
        headers = [("trace", rng.choice([None, b"\xff" * 200]))] * rng.randrange(3)
        stamp = rng.choice([NOW, NOW + 70, NOW - 10**9, -1])
        records.append((step, stamp, some_bytes(rng), some_bytes(rng), headers))
    last, codec = max(steps, default=0) + rng.randrange(3), rng.choice([0, 0, 0, 1, 2, 3, 4])
    times = rng.choice([0, DefaultRecordBatchBuilder.TIMESTAMP_TYPE_MASK])
    return built(records, base, last, codec, producer, times)


def marker(base, producer, key):
    records = [(0, NOW, key, bytes(6), [])] if key else []
    return built(records, base, 0, 0, producer, DefaultRecordBatchBuilder.CONTROL_MASK)


def legacy(rng, base):
    builder, count = LegacyRecordBatchBuilder(0, rng.randrange(3), 1 << 30), rng.randrange(1, 4)
    for step in range(count):
        builder.append(base + step, NOW, some_bytes(rng), some_bytes(rng))
    return bytes(builder.build()), base + count


def some_log(rng, end):
    """With the transactions of two producers among the rest. Gives its end and those aborted."""
    log, aborted, begun = b"", [], {}
    for _ in range(rng.randrange(1, 16)):
        producer = rng.choice([-1, 0, 7])
        if producer < 0:
            batch, end = rng.choice([modern, modern, legacy])(rng, end)
        elif producer in begun and rng.random() < 0.7:
            first, key = begun.pop(producer), rng.choice([ABORT, COMMIT])
            aborted += [SimpleNamespace(first_offset=first, producer_id=producer)] * (key == ABORT)
            batch, end = marker(end, producer, key)
        else:
            begun.setdefault(producer, end)
            batch, end = modern(rng, end, producer)
        log += batch
    log += batch[: rng.randrange(20)]  # A response may end inside a batch.
    return log, end, aborted


def taken(log, most=9):
    return PartitionBatches(0, PART, MemoryRecords(log)).take(most)


@pytest.mark.parametrize("seed", range(40))
def test_batches_of_every_kind_give_the_librarys_own_records(seed):
    rng = random.Random(seed)
    log, end, aborted = some_log(rng, 2**40)
    offsets = [record.offset for batch in MemoryRecords(log) for record in batch]
    start = rng.choice([2**40, *offsets[:6]])
    committed = {"isolation_level": IsolationLevel.READ_COMMITTED, "aborted_transactions": aborted}

    by_record = Fetcher.PartitionRecords(start, PART, MemoryRecords(log), **committed)
    expected = by_record.take()
    whole, found, at = PartitionBatches(start, PART, MemoryRecords(log), **committed), [], start
    while whole:
        messages = unpack({2: batches_in(whole.take(rng.choice([1, 5, 100])))}, {2: at})
        stamps = np.nan_to_num(messages.written * 1000, nan=-1).round()
        found += zip(messages.offsets, stamps, messages.values, strict=True)
        at = whole.next_fetch_offset
        assert len(found) == sum(record.offset < at for record in expected)

    assert found == [(r.offset, max(r.timestamp or -1, -1), r.value or b"") for r in expected]
    assert at == by_record.next_fetch_offset == end
    *_, last = MemoryRecords(log)
    assert whole.leader_epoch == (by_record.leader_epoch if last.magic == 2 else -1)


def test_a_marker_that_compaction_has_emptied_is_passed():
    log = marker(0, 7, None)[0] + built([(0, NOW, None, b"next", [])], 1, 0, producer=7)[0]
    assert unpack({0: batches_in(taken(log))}, {0: 0}).values == [b"next"]


def test_highly_compressed_batches_are_unpacked_a_few_at_a_time():
    record = (0, NOW, None, bytes(10 * MESSAGE_BYTES), [])
    some = taken(b"".join(built([record], base, 0, codec=4)[0] for base in range(50)), most=30)
    assert (len(batches_in(some)), len(some)) == (3, 30)  # The library stops at that length.


@pytest.mark.parametrize("kind", [modern, legacy])
def test_a_wrong_checksum_is_refused(kind):
    batch = bytearray(kind(random.Random(1), 0)[0])
    batch[-1] ^= 1
    with pytest.raises(Corrupt, match="fails its checksum"):
        taken(batch)


@pytest.mark.parametrize("length", [-(2**31), -12, 0, 30])
def test_a_wrong_length_is_refused(length):
    batch = bytearray(built([(0, NOW, None, b"a", [])], 0, 0)[0])
    struct.pack_into(">i", batch, 8, length)  # The checksum does not cover it.
    with pytest.raises(Corrupt):
        taken(batch)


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
    assert good[0] == b"\x0e\0\0\0\1\2a\0"
    bad = change.get("records", good[0]), change.get("size", 1), *good[2:]
    with pytest.raises(Corrupt):
        unpack({0: [bad, *[good] * 3]}, {0: 0})
