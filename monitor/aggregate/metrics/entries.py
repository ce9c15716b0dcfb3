"""Each user's own histogram in one stage, as a linked list of entries."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.aggregate.storage.grouped import Grouped, run_starts
from monitor.aggregate.storage.index import Index
from monitor.aggregate.storage.table import StateStore
from monitor.arrays import Rows, scramble

# Up to this many, each change to a user's histogram gets an entry. That is quicker and smaller
# than looking for the entry of its bin, as the later ones do.
_LISTED = 64
# An entry's low bits are its kind. The rest are its bin, or for a shared one its row among those.
_KIND_BITS, _KIND_MASK = 3, 0b111
ADDED, REMOVED, LEFT_OUT, TAKEN_BACK, _SHARED, ADDED_AND_LEFT_OUT = range(6)
_COUNTS = np.array([1, -1, 0, 0, 0, 1], np.int32)  # By kind.
_EXCLUDED = np.array([0, 0, 1, -1, 0, 1], np.int32)

_Counts = NDArray[np.int32]


class Tallies(NamedTuple):
    """By entry. Several may be of one user and bin, and then they add up."""

    rows: Rows
    bins: Rows
    counts: _Counts
    excluded: _Counts  # How many of the user's values in the bin are not eligible.


class Entries:
    """A link is an entry's number plus 1, or 0 at the end of a list."""

    def __init__(self, store: StateStore, metric: str, stage: str) -> None:
        self._users, name = store.table(stage), f"all/{metric}/{stage}/histogram"
        self._newest, self._listed = f"{metric}/newest", f"{metric}/listed"
        self._users.declare(self._newest, np.uint32)
        self._users.declare(self._listed, np.uint8)
        self._entries = store.table(f"{name}/entries", code=np.uint16, previous=np.uint32)
        tallies = store.table(f"{name}/shared", bin=np.uint32, count=np.int32, excluded=np.int32)
        self._shared = Index(tallies)  # By row and bin.

    def add(self, by_user: Grouped, bins: Rows, kinds: Rows | int) -> None:
        """Note a change of one of these kinds for each value."""
        self._users.mark(users := by_user.distinct)
        rows, codes = by_user.ordered, (bins << _KIND_BITS | kinds).take(by_user.order)
        lengths = self._users[self._listed].take(users) + by_user.counts
        self._users[self._listed][users] = np.minimum(lengths, _LISTED)
        if (busy := lengths > _LISTED).any():
            sharing = (new := busy.repeat(by_user.counts)).nonzero()[0]
            firsts, shared = self._share(_tallies(rows.take(sharing), codes.take(sharing)))
            new, firsts = ~new, sharing.take(firsts)
            new[firsts], codes[firsts] = True, shared
            rows, codes = rows.compress(new), codes.compress(new)
        self._append(rows, codes)

    def load(self, rows: Rows, bins: Rows, counts: _Counts, excluded: _Counts) -> None:
        """As `add`, with so many values in each bin."""
        one = (counts == 1) & (excluded >= 0) & (excluded <= 1)
        kinds = np.where(excluded[one], ADDED_AND_LEFT_OUT, ADDED)
        self.add(Grouped(rows[one]), bins[one], kinds)
        firsts, codes = self._share(
            Tallies(rows := rows[~one], bins[~one], counts[~one], excluded[~one])
        )
        order = np.argsort(rows := rows[firsts])
        self._append(rows[order], codes[order])
        self._users.mark(rows)

    def of(self, users: Rows) -> tuple[Rows, Tallies]:
        """All entries of these users, and each one's owner as a place in `users`."""
        places, links = np.arange(len(users)), self._users[self._newest].take(users).astype(np.intp)
        owners, found = [places[:0]], [links[:0]]
        while True:
            if len(going := links.nonzero()[0]) < len(links):
                places, links = places.take(going), links.take(going)
            if not len(links):
                break
            owners.append(places)
            found.append(entries := links - 1)
            links = self._entries["previous"].take(entries)
        places = np.concatenate(owners)
        codes = self._entries["code"].take(np.concatenate(found)).astype(np.intp)
        tallies = _tallies(users.take(places), codes)
        if len(at := (codes & _KIND_MASK == _SHARED).nonzero()[0]):
            table, shared = self._shared.table, tallies.bins.take(at)
            tallies.bins[at] = table["bin"].take(shared)
            tallies.counts[at] = table["count"].take(shared)
            tallies.excluded[at] = table["excluded"].take(shared)
        return places, tallies

    def _share(self, tallies: Tallies) -> tuple[Rows, Rows]:
        """Add to each user's one tally for a bin. Returns who began one, and its entry's code."""
        pairs = tallies.rows << 32 | tallies.bins
        places, firsts = self._shared.add(scramble(pairs.view(np.uint64)))
        table, new = self._shared.table, places.take(firsts)
        table["bin"][new] = tallies.bins.take(firsts)
        table.mark(places)
        np.add.at(table["count"], places, tallies.counts)
        np.add.at(table["excluded"], places, tallies.excluded)
        return firsts, new << _KIND_BITS | _SHARED

    def _append(self, rows: Rows, codes: Rows) -> None:
        """`rows` are in order."""
        table, newest = self._entries, self._users[self._newest]
        added = table.append(len(rows))
        links = np.arange(added.start + 1, added.stop + 1)
        table.put("code", added, codes)
        table["previous"][added] = np.where(run_starts(rows), newest.take(rows), links - 1)
        newest[rows] = links  # The last write stays.


def _tallies(rows: Rows, codes: Rows) -> Tallies:
    kinds = codes & _KIND_MASK
    return Tallies(rows, codes >> _KIND_BITS, _COUNTS.take(kinds), _EXCLUDED.take(kinds))
