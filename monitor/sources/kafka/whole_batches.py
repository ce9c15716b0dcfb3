"""Has kafka-python hand over whole record batches. Its own unpacking is nine tenths of its cost.

This is all that we use of the library's insides, and why its version is pinned. It still fetches,
follows leaders and keeps positions.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from kafka.consumer.fetcher import Fetcher

from monitor.sources.kafka.batches import RecordBatch, committed_batches
from monitor.sources.kafka.client import MESSAGE_BYTES

Taken = list[list[RecordBatch] | None]


def poll_batches(consumer: Any, most: int, wait_seconds: float) -> dict[int, list[RecordBatch]]:
    """By partition. The last batch may go beyond the `most` messages."""
    fetcher = consumer._fetcher
    fetcher.PartitionRecords = PartitionBatches
    # While a spent one lies here, the early 3.0 versions never resume a half-read partition.
    fetcher._next_partition_records = fetcher._next_partition_records or None
    polled = consumer.poll(wait_seconds * 1000, most)
    return {part.partition: batches_in(taken) for part, taken in polled.items()}


def positions(consumer: Any) -> dict[int, int]:
    """Its own `position` gives one partition's, and goes through all of them to do so."""
    known = consumer._subscription.all_consumed_offsets()
    return {part.partition: position.offset for part, position in known.items()}


def batches_in(taken: Iterable[list[RecordBatch] | None]) -> list[RecordBatch]:
    return list(chain.from_iterable(filter(None, taken)))


class PartitionBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's part of a response."""

    next_fetch_offset: int
    leader_epoch: int

    def __init__(self, fetch_offset: int, part: Any, records: Any, **more: Any) -> None:
        super().__init__(fetch_offset, part, records, **more)
        aborted = [(each.first_offset, each.producer_id) for each in self.aborted_transactions]
        self._batches = committed_batches(bytes(records._buffer), aborted)
        self.bytes_read = records.size_in_bytes()  # If any, other partitions are fetched first.

    def take(self, most: int) -> Taken:
        """The batches, and then blanks, since the library counts messages by this list's length."""
        batches, count, size = [], 0, 0
        end, epoch = self.next_fetch_offset, self.leader_epoch
        for batch, end, epoch in self._batches:  # noqa: B007
            if batch:
                batches.append(batch)
                size += len(batch[0])
                count += batch[1]
                if count >= most or size >= most * MESSAGE_BYTES:
                    break
        else:
            self.drain()
        self.next_fetch_offset, self.leader_epoch = max(end, self.next_fetch_offset), epoch
        blanks = min(max(count, size // MESSAGE_BYTES), most) - 1
        return [batches, *[None] * blanks] if batches else []
