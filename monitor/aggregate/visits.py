"""Events that count, each placed with a user's row, a share and an arm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from monitor.aggregate.storage.grouped import Grouped
from monitor.arrays import Codes, Floats, Keys, Mask, Rows
from monitor.events.columns import Column

_LONGEST_LABEL = 80

# A metric's readings are one row of values, and for some kinds a second: a ratio's denominators,
# or a quantile's ranks. A value of NaN is missing; one of minus infinity is not measured.
Readings = tuple[Floats, ...]


@dataclass(frozen=True)
class Visits:
    user: Keys
    row: Rows
    time: Floats
    voted: Floats  # The same, or the majority's time where that disagrees.
    share: Floats
    arm: Codes  # What the scheme assigns; failing a scheme, what was served.
    served: Codes
    settled: Mask  # Not just after a change of share that routers may not have heard of.
    anonymous: Mask  # With no user, so that `user` and `row` are those of a pool of such events.
    host: Rows
    readings: dict[str, Readings]
    count: Floats | None = None  # As in `Events`.
    batched: Mask | None = None  # Likewise.
    disordered: bool = False  # Whether they are in the log's own order, and that is not by time.

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, picked: slice | Rows) -> "Visits":
        return Visits(
            self.user[picked],
            self.row[picked],
            self.time[picked],
            self.voted[picked],
            self.share[picked],
            self.arm[picked],
            self.served[picked],
            self.settled[picked],
            self.anonymous[picked],
            self.host[picked],
            {name: tuple(part[picked] for part in parts) for name, parts in self.readings.items()},
            None if self.count is None else self.count[picked],
            None if self.batched is None else self.batched[picked],
            self.disordered,
        )

    @cached_property
    def by_user(self) -> Grouped:
        return Grouped(self.row)

    @cached_property
    def happened(self) -> Floats:
        """An event may come late, but not before it has happened."""
        return np.minimum(self.time, self.voted)

    def where(self, mask: Mask) -> "Visits":
        return self if mask.all() else self[np.flatnonzero(mask)]

    def by_share(self) -> list[tuple[float, "Visits"]]:
        """The visits of each share, in the order in which the shares first occur."""
        parts, rest = [], self
        while len(rest):
            same = rest.share == rest.share[0]
            parts.append((float(rest.share[0]), part := rest.where(same)))
            if part is rest:
                break
            rest = rest.where(~same)
        return parts


def encode_labels(labels: Column, absent: str) -> tuple[list[str], Rows]:
    """The distinct labels in the order in which they first occur, and each event's place there."""
    encoded = labels.fill_null(absent).dictionary_encode()
    values = pc.utf8_slice_codeunits(encoded.dictionary, 0, _LONGEST_LABEL).to_pylist()
    return values, encoded.indices.to_numpy().astype(np.intp)
