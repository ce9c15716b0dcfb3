"""A partition that a worker holds: its shards, and their checkpoints in the state topic."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing

from monitor.cluster.group import Group, Inbox, Outbox, Trimmer
from monitor.cluster.messages import Ask
from monitor.cluster.shard import Checkpoint, Shard
from monitor.cluster.shuffle import RoutedShard
from monitor.errors import InputError
from monitor.service.run import describe_bug
from monitor.sources.source import Position

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.1
# Each run's checkpoint costs some milliseconds however little it holds, so many are stored seldom.
_RUNS_AN_INTERVAL, _MAX_INTERVALS = 16, 6
_Links = list[tuple[int, Checkpoint]]  # Each after the offset at which it begins.


def describe_fault(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else describe_bug(error)


class Holding:
    """Each partition has one transactional id. To take it up fences whoever held it before.

    So a worker that wakes after its partitions have moved can store nothing, and a checkpoint of
    many messages is stored whole or not at all. After `Unavailable`, close the holding.
    """

    def __init__(self, group: Group, partition: int, trimmer: Trimmer) -> None:
        self.partition = partition
        self.shards: dict[str, Shard] = {}  # By their run's key, as are the next two.
        self.faults: dict[str, str] = {}  # Why a run has no shard.
        self._links: dict[str, dict[int, int]] = {}  # Where each needed checkpoint begins.
        self.stored_at = time.monotonic()
        self._group, self._trimmer = group, trimmer
        name = f"{group.state}-{partition}"
        self._outbox = Outbox(group, group.state, partition, transactional_id=name)
        self._end = self._trimmed = 0  # Of the state topic's partition, as far as is known.

    def restore(self, asks: Collection[Ask]) -> None:
        with self._outbox.producing() as producer:
            producer.init_transactions()
        asks = self._own(asks)
        chains = self._read({ask.key for ask in asks})
        for ask in asks:
            chain = chains.pop(ask.key, [])
            if chain and len(chain) != chain[-1][1].chain.end - chain[-1][1].chain.first:
                where = f"partition {self.partition} of {self._group.state}"
                log.warning(
                    "Checkpoints are missing from %s: counting its run again from the start", where
                )
                chain = []
            self._open(ask, chain)

    def follow(self, asks: Collection[Ask]) -> None:
        """Keep a shard for each of these runs, and for no other."""
        asks = self._own(asks)
        for key in self._links.keys() - {ask.key for ask in asks}:
            del self._links[key]
            self.shards.pop(key, None)
            self.faults.pop(key, None)
        for ask in asks:
            if ask.key not in self._links:
                self._open(ask, [])
            elif shard := self.shards.get(ask.key):
                shard.ask = ask

    def set_aside(self, key: str, error: Exception) -> None:
        """End one run's shard. Its checkpoints stay, for a restart."""
        log.error("Counting partition %d has failed for a run", self.partition, exc_info=error)
        self.shards.pop(key, None)
        self.faults[key] = describe_fault(error)

    def is_due(self, every: float) -> bool:
        intervals = min(max(len(self.shards) / _RUNS_AN_INTERVAL, 1), _MAX_INTERVALS)
        return time.monotonic() - self.stored_at >= every * intervals

    def store(self) -> None:
        """If any shard has changed, all are stored, so that none keeps old messages alive."""
        self.stored_at = time.monotonic()
        if not any(shard.has_changed for shard in self.shards.values()):
            return
        with self._outbox.producing() as producer:
            producer.begin_transaction()
            for key, shard in self.shards.items():
                sent = self._outbox.send(shard.checkpoint())
                links = self._links[key] | {shard.chain.end - 1: sent.start}
                self._links[key] = {n: at for n, at in links.items() if n >= shard.chain.first}
                self._end = sent.stop
            producer.commit_transaction()

    def trim(self) -> None:
        """Delete the checkpoints that no run needs."""
        needed = (offset for links in self._links.values() for offset in links.values())
        if (below := min(needed, default=self._end)) > self._trimmed:
            self._trimmer.delete(self.partition, below)
            self._trimmed = below

    def close(self) -> None:
        self._outbox.close()

    def _own(self, asks: Collection[Ask]) -> list[Ask]:
        return [ask for ask in asks if not ask.routing or self.partition in ask.routing.shards]

    def _open(self, ask: Ask, chain: _Links) -> None:
        self._links[ask.key] = {each.chain.end - 1: offset for offset, each in chain}
        try:
            kind = RoutedShard if ask.routing else Shard
            self.shards[ask.key] = kind(ask, self.partition, [each for _, each in chain])
        except Exception as error:
            self.set_aside(ask.key, error)

    def _read(self, keys: Collection[str]) -> dict[str, _Links]:
        """For each of these runs, what is left of its last chain."""
        chains: dict[str, _Links] = defaultdict(list)
        group = self._group
        inbox = Inbox(group, group.state, Checkpoint, _WAIT_SECONDS, self.partition, Position())
        with closing(inbox):
            while not inbox.at_end:
                for offset, last in inbox.read():
                    if last.key in keys:
                        needed = range(last.chain.first + 1, last.chain.end)
                        kept = [link for link in chains[last.key] if link[1].chain.end in needed]
                        chains[last.key] = [*kept, (offset, last)]
        self._end = inbox.offset
        return chains
