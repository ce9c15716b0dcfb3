"""From a client's records to columns, with as few calls for each record as will do."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.sources.source import Messages

AT_ONCE = 500  # So many of a client's records stay in the processor's cache.


class Batch(NamedTuple):
    """Records of one partition, in order."""

    values: list[Any]  # Bytes, or None.
    offsets: NDArray[np.int64]
    written_ms: NDArray[np.int64]  # Negative: unknown.


def offsets_of(records: Sequence[Any], offset: Callable[[Any], int]) -> NDArray[np.int64]:
    """Offsets only rise, so the first and the last show whether any is missing between them.

    >>> offsets_of([4, 5, 6], int), offsets_of([4, 6, 7], int)
    (array([4, 5, 6]), array([4, 6, 7]))
    """
    if records and offset(records[-1]) - offset(records[0]) == len(records) - 1:
        return np.arange(len(records)) + offset(records[0])
    return np.fromiter(map(offset, records), np.int64, len(records))


def messages_of(batches: Mapping[int, Sequence[Batch]]) -> Messages:
    """Of each partition's batches, in order."""
    parts = [part for part in sorted(batches) for _ in batches[part]]
    ordered = [batch for part in sorted(batches) for batch in batches[part]]
    if not ordered:
        return Messages()
    values: list[bytes] = []
    for batch in ordered:
        values += batch.values if all(batch.values) else [value or b"" for value in batch.values]
    written_ms = np.concatenate([batch.written_ms for batch in ordered])
    return Messages(
        values,
        np.repeat(np.array(parts, np.int32), [len(batch.values) for batch in ordered]),
        np.concatenate([batch.offsets for batch in ordered]),
        np.where(written_ms < 0, np.nan, written_ms / 1000),
    )
