"""Drops events whose id was seen lately."""

import numpy as np

from monitor.arrays import Keys, Mask
from monitor.state.index import Index
from monitor.state.table import Shelf


class Repeats:
    """Remembers at least the last `remember` ids, and at most twice as many.

    The window counts events, not seconds, so memory is bounded and no clock can move it.
    """

    def __init__(self, shelf: Shelf, remember: int) -> None:
        self._remember = remember
        self._facts = shelf.facts("repeats", offered=0)
        self._generations = [Index(shelf.table(f"repeats/{turn}")) for turn in range(2)]

    def admit(self, ids: Keys) -> Mask:
        """Which ids are new. All are remembered from now on."""
        new = np.zeros(len(ids), np.bool_)
        done = 0
        while done < len(ids):
            turn, used = divmod(self._facts["offered"], self._remember)
            current, previous = self._generations[turn % 2], self._generations[1 - turn % 2]
            if used == 0:
                current.clear()
            part = ids[done : done + self._remember - used]
            _, firsts = current.add(part)
            new[done + firsts] = ~previous.contains(part.take(firsts))
            done += len(part)
            self._facts["offered"] += len(part)
        return new

    def knows(self, ids: Keys) -> Mask:
        return self._generations[0].contains(ids) | self._generations[1].contains(ids)
