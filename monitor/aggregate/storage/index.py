"""A hash table from 64-bit keys to rows, that works on whole arrays at a time."""

import numpy as np

from monitor.aggregate.storage.table import Table
from monitor.arrays import Keys, Rows


class Index:
    """Gives each distinct key a row of `table`, and keeps the key in its column "key".

    Open addressing with double hashing. Keys must be well mixed.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        table.declare("key", np.uint64)
        self._slots = np.zeros(0, np.int32)  # A row plus 1; 0 is free.
        self._make_room(0)

    def __len__(self) -> int:
        return self.table.size

    def add(self, keys: Keys) -> tuple[Rows, Rows]:
        """Each key's row; and, in the order of their new rows, where new keys first occur."""
        self._make_room(len(keys))
        slots, wrap = self._slots, len(self._slots) - 1
        rows = np.empty(len(keys), np.intp)
        firsts = [np.zeros(0, np.intp)]
        waiting, probe = np.arange(len(keys)), _start(keys, wrap)
        while len(waiting):
            found = slots.take(probe)
            if len(free := np.flatnonzero(found == 0)):
                # Of several writes to one slot the last stays, so the earliest event claims it.
                wanted, claims = probe.take(free), -1 - free.astype(np.int32)
                slots[wanted[::-1]] = claims[::-1]
                won = free[slots.take(wanted) == claims]
                added = self.table.append(len(won))
                self.table["key"][added] = keys.take(won)
                slots[probe.take(won)] = np.arange(added.start + 1, added.stop + 1)
                found[free] = slots.take(wanted)
                firsts.append(waiting.take(won))
            rows[waiting] = found = found - 1
            missed = np.flatnonzero(self.table["key"].take(found) != keys)
            waiting, keys = waiting.take(missed), keys.take(missed)
            probe = (probe.take(missed) + _stride(keys)) & wrap
        return rows, np.concatenate(firsts)

    def find(self, keys: Keys) -> Rows:
        """Each key's row, or -1."""
        rows = np.full(len(keys), -1)
        wrap = len(self._slots) - 1
        waiting, probe = np.arange(len(keys) if len(self) else 0), _start(keys, wrap)
        while len(waiting):
            found = self._slots.take(probe) - 1
            same = (self.table["key"].take(found) == keys) & (found >= 0)
            rows[waiting[same]] = found[same]
            missed = np.flatnonzero(~same & (found >= 0))
            waiting, keys = waiting.take(missed), keys.take(missed)
            probe = (probe.take(missed) + _stride(keys)) & wrap
        return rows

    def clear(self) -> None:
        self.table.clear()
        self._slots[:] = 0

    def _make_room(self, more: int) -> None:
        needed = 5 * (len(self) + more) // 3
        if needed < len(self._slots):
            return
        # A small table grows fourfold: rehashing costs more there than memory does.
        bits = max(needed.bit_length() + (needed < 1 << 20), 10)
        slots = self._slots = np.zeros(1 << bits, np.int32)
        keys, wrap = self.table["key"][: len(self)], len(slots) - 1
        entries, probe = np.arange(1, len(keys) + 1, dtype=np.int32), _start(keys, wrap)
        while len(keys):
            free = slots.take(probe) == 0
            slots[probe[free]] = entries[free]
            missed = np.flatnonzero(slots.take(probe) != entries)
            entries, keys = entries.take(missed), keys.take(missed)
            probe = (probe.take(missed) + _stride(keys)) & wrap


def _start(keys: Keys, wrap: int) -> Rows:
    return keys.view(np.intp) & wrap


def _stride(keys: Keys) -> Rows:
    return (keys >> np.uint64(32)).view(np.intp) | 1
