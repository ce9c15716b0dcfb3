"""Has kafka-python hand over whole record batches. Its own unpacking is nine tenths of its cost.

This is all that we use of the library's insides, and why its version is pinned. To the library,
each batch looks like one record at the batch's last offset. So it still checks checksums, leaves
out aborted transactions and their markers, and keeps positions and leader epochs.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from monitor.sources.kafka.records import RecordBatch, alone


def hand_over_batches(consumer: Any) -> None:
    """From now on, what its `poll` gives for a partition is for `batches_in`."""
    consumer._fetcher.PartitionRecords = PartitionBatches


def batches_in(polled: Iterable[RecordBatch | None]) -> Iterator[RecordBatch]:
    return filter(None, polled)


class PartitionBatches(Fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, fetch_offset: int, part: Any, records: Any, **more: Any) -> None:
        super().__init__(fetch_offset, part, _Fetched(records), **more)

    def take(self, most: int) -> list[RecordBatch | None]:
        """A place for each record, since the library counts them: a batch, and then blanks."""
        taken: list[RecordBatch | None] = []
        for record in self.record_iterator:
            if type(batch := record.value) is not RecordBatch:
                batch = alone(record.value, record.offset, record.timestamp)
            taken.append(batch)
            taken += [None] * (min(batch.size, most) - 1)
            if len(taken) >= most:
                break
        return taken


class _Fetched:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if type(batch) is DefaultRecordBatch and not batch.is_control_batch:
            batch.__class__ = _Whole
        return batch


class _Whole(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        super().__iter__()  # Decompresses.
        own_times = self.timestamp_type == self.CREATE_TIME
        time_ms = self.first_timestamp if own_times else self.max_timestamp
        records = self._buffer[self._pos :] if self._pos else self._buffer
        batch = RecordBatch(records, self.records_count, self.base_offset, time_ms, own_times)
        yield DefaultRecord(len(records), self.last_offset, time_ms, 0, None, batch, ())
