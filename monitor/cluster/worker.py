"""A worker: it counts the partitions that its group gives it, up to each mark, and answers."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from monitor.cluster.bundles import Bundle
from monitor.cluster.group import Group, Outbox, Trimmer
from monitor.cluster.holding import Holding, describe_fault
from monitor.cluster.lane import Lane, Taker
from monitor.cluster.member import Member
from monitor.cluster.messages import Answer, Ask, Assignment, Replies, Routed, ShardError
from monitor.cluster.router import Router, partitions_to_route
from monitor.cluster.shard import Shard
from monitor.cluster.shuffle import RoutedShard, ShuffleReader
from monitor.service.service import STUCK_SECONDS
from monitor.sources.decode import Decoder
from monitor.sources.retry import Retry
from monitor.sources.source import SOURCE_STRIDE

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.1
_LAST_SECONDS = 20  # For the last checkpoints. Without them the next owner reads a little again.
_REPLY_BYTES = 2 << 20  # Larger replies would take much memory, and keep the decider waiting.

_LaneName = tuple[str, str, str]  # A topic, its id, and an `Ask.lane`.


class Worker:
    def __init__(
        self,
        group: Group,
        decoder: Callable[[Iterable[str]], Decoder],
        checkpoint_every: float,
        session_timeout: float,
    ) -> None:
        self._group, self._decoder, self._checkpoint_every = group, decoder, checkpoint_every
        self._member = Member(group, session_timeout)
        self._outbox, self._trimmer = Outbox(group, group.summaries), Trimmer(group)
        self._holdings: dict[int, Holding] = {}
        self._routers: dict[str, Router] = {}  # By their run's key, as are their faults.
        self._router_faults: dict[str, str] = {}
        self._shuffle = Outbox(group, group.shuffle)
        self._lanes: dict[_LaneName, Lane | ShuffleReader] = {}
        self._takers: dict[_LaneName, list[Taker]] = {}
        self._answers: list[Answer] = []  # Not yet sent, as are the next.
        self._routed: list[Routed] = []
        self._sightings: list[Bundle] = []
        self._partition_retries: dict[int, Retry] = defaultdict(
            lambda: Retry("keep a partition's state")
        )
        self._lane_retries: dict[_LaneName, Retry] = defaultdict(lambda: Retry("read the events"))
        self._replying, self._trimming = (
            Retry("answer the decider"),
            Retry("delete old checkpoints"),
        )
        self._routing = Retry("repartition the events")
        self._errors_sent_at = self._heartbeat = time.monotonic()

    def is_stuck(self) -> bool:
        return time.monotonic() - self._heartbeat > STUCK_SECONDS

    def run(self, ending: threading.Event) -> None:
        """Until `ending` is set. Then it stores its state and leaves the group."""
        counting = threading.Thread(target=self._count, args=(ending,), name="count", daemon=True)
        threads = [counting, *self._member.threads]
        for thread in threads:
            thread.start()
        while not ending.wait(_WAIT_SECONDS):
            if not all(thread.is_alive() for thread in threads) and not ending.is_set():
                raise RuntimeError("a thread of the worker has ended; the log says why")
        counting.join(_LAST_SECONDS)
        self._member.leave()

    def _count(self, ending: threading.Event) -> None:
        while not ending.is_set():
            self._heartbeat = time.monotonic()
            self._member.news.clear()
            if not (self._member.assignment and self._step(self._member.assignment)):
                self._member.news.wait(_WAIT_SECONDS)
        for holding in list(self._holdings.values()):
            self._store(holding)

    def _step(self, assignment: Assignment) -> bool:
        """Whether there may be more to do at once."""
        busy = self._take_up(assignment)
        self._keep_routers(assignment)
        self._sort_into_lanes(assignment)
        for name, lane in self._lanes.items():
            if isinstance(lane, ShuffleReader):  # It comes last, and would wait for these.
                self._route()
            if lane.is_hungry and self._lane_retries[name].is_due:
                with self._lane_retries[name].attempt():
                    lane.read(self._guarding)
                    busy = True
        self._route()
        for shard in sorted(self._shards(), key=lambda each: each.key):
            answer = None
            with self._guarding([shard]):
                if answer := shard.work():
                    self._answers.append(answer)
                    busy = True
            if answer and sum(len(each.summary) for each in self._answers) >= _REPLY_BYTES:
                self._reply(assignment)
        self._reply(assignment)
        due = (each for each in self._holdings.values() if each.is_due(self._checkpoint_every))
        if oldest := min(due, key=lambda each: each.stored_at, default=None):
            self._store(oldest)
        return busy

    def _take_up(self, assignment: Assignment) -> bool:
        """Restores one new partition at most, so that the others go on answering meanwhile."""
        partitions = {part for part in self._member.partitions if part < assignment.partitions}
        for part in self._holdings.keys() - partitions:
            self._let_go(part)
        for holding in self._holdings.values():
            holding.follow(assignment.asks)
        wanted = sorted(partitions - self._holdings.keys())
        for part in (part for part in wanted if self._partition_retries[part].is_due):
            with self._partition_retries[part].attempt(), ExitStack() as cleanup:
                holding = Holding(self._group, part, self._trimmer)
                cleanup.callback(holding.close)
                holding.restore(assignment.asks)
                cleanup.pop_all()
                self._holdings[part] = holding
                offsets = sorted(shard.place.offset for shard in holding.shards.values())
                log.info("Took up partition %d, whose runs are at the offsets %s", part, offsets)
            return True
        return False

    def _keep_routers(self, assignment: Assignment) -> None:
        asks = {ask.key: ask for ask in assignment.asks if ask.routing}
        self._router_faults = {k: why for k, why in self._router_faults.items() if k in asks}
        before, self._routers = self._routers, {}
        for key in asks.keys() - self._router_faults.keys():
            own = partitions_to_route(asks[key], self._member.partitions, assignment.partitions)
            router = before.get(key)
            with self._guarding_router(key):
                if router and router.taps.keys() == own:
                    self._routers[key] = router
                elif own and asks[key].marks:  # Until then it would not know where to read.
                    self._routers[key] = Router(asks[key], own)
                if key in self._routers:
                    self._routers[key].follow(asks[key])

    def _route(self) -> None:
        for key, router in list(self._routers.items()) if self._routing.is_due else ():
            with self._guarding_router(key):
                if router.ask.scouting:
                    self._sightings += router.bundles().values()
                elif bundles := router.bundles():
                    with self._routing.attempt():
                        self._shuffle.send_each(bundles)
                    if self._routing.problem:
                        router.start_over()
                self._routed += router.outlooks()

    def _sort_into_lanes(self, assignment: Assignment) -> None:
        wanted: dict[_LaneName, list[Taker]] = defaultdict(list)
        routed = [shard for shard in self._shards() if isinstance(shard, RoutedShard)]
        for shard in (shard for shard in self._shards() if not shard.ask.routing):
            wanted[_lanes_of(shard.ask, assignment)[0]].append(shard)
        for _, router in sorted(self._routers.items()):
            names = _lanes_of(router.ask, assignment)
            for part, tap in router.taps.items():
                wanted[names[part // SOURCE_STRIDE]].append(tap)
        if routed:
            wanted[self._shuffle_lane] = [*routed]
        for name in [name for name in self._lanes if self._takers[name] != wanted.get(name)]:
            self._lanes.pop(name).close()
            self._lane_retries.pop(name, None)
        for name in wanted.keys() - self._lanes.keys():
            (topic, log_id, _), takers = name, wanted[name]
            origin = self._group.origin(topic, {each.partition for each in takers}, _WAIT_SECONDS)
            if name == self._shuffle_lane:
                self._lanes[name] = ShuffleReader(routed, origin)
            else:
                self._lanes[name] = Lane(takers, origin, log_id, self._decoder)
        self._takers, self._lanes = wanted, {name: self._lanes[name] for name in wanted}

    @property
    def _shuffle_lane(self) -> _LaneName:
        return self._group.shuffle, "", ""

    def _reply(self, assignment: Assignment) -> None:
        errors: tuple[ShardError, ...] = ()
        if time.monotonic() - self._errors_sent_at >= 1:
            self._errors_sent_at, errors = time.monotonic(), tuple(self._errors(assignment))
        # Sightings that cannot be sent are asked for again.
        seen, self._sightings = tuple(self._sightings), []
        if (self._answers or self._routed or errors or seen) and self._replying.is_due:
            answers, routed = tuple(self._answers), tuple(self._routed)
            replies = Replies(answers=answers, routed=routed, errors=errors, sightings=seen)
            with self._replying.attempt():
                self._outbox.send(replies)
                self._answers, self._routed = [], []
        # While none can be sent, only those that are still asked for are worth keeping.
        asked = {mark.number for ask in assignment.asks for mark in ask.marks}
        self._answers = [answer for answer in self._answers if answer.mark in asked]
        self._routed = [each for each in self._routed if each.mark in asked]

    def _errors(self, assignment: Assignment) -> Iterator[ShardError]:
        problems = {name: retry.problem for name, retry in self._lane_retries.items()}
        for ask in assignment.asks:
            names = _lanes_of(ask, assignment)
            failure = problems.get(names[0]) if 0 in names else None
            if ask.routing:
                failure = self._router_faults.get(ask.key) or failure or self._routing.problem
                failure = failure or problems.get(self._shuffle_lane)
            for source, name in names.items():
                if source and (problem := problems.get(name)):
                    yield ShardError(key=ask.key, partition=0, problem=problem, source=source)
            for part in self._member.partitions:
                faults = self._holdings[part].faults if part in self._holdings else {}
                if why := faults.get(ask.key) or self._partition_retries[part].problem or failure:
                    yield ShardError(key=ask.key, partition=part, problem=why)

    def _store(self, holding: Holding) -> None:
        with self._partition_retries[holding.partition].attempt(), ExitStack() as cleanup:
            cleanup.callback(self._let_go, holding.partition)
            holding.store()
            cleanup.pop_all()
            with self._trimming.attempt():
                holding.trim()

    def _let_go(self, partition: int) -> None:
        self._holdings.pop(partition).close()
        log.info("Let go of partition %d", partition)

    def _shards(self) -> Iterator[Shard]:
        for holding in self._holdings.values():
            yield from holding.shards.values()

    @contextmanager
    def _guarding(self, takers: Sequence[Taker]) -> Iterator[None]:
        """A bug ends these shards, or the router of these taps, and no others."""
        with self._guarding_router(takers[0].key):
            try:
                yield
            except Exception as error:
                if not isinstance(takers[0], Shard):
                    raise
                for shard in takers:
                    self._holdings[shard.partition].set_aside(shard.key, error)

    @contextmanager
    def _guarding_router(self, key: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.exception("Repartitioning has failed for a run")
            self._routers.pop(key, None)
            self._router_faults[key] = describe_fault(error)


def _lanes_of(ask: Ask, assignment: Assignment) -> dict[int, _LaneName]:
    """By source, with the exposures' at 0."""
    topics = ask.routing.topics if ask.routing else {0: (assignment.topic, ask.log)}
    return {number: (topic, log_id, ask.lane) for number, (topic, log_id) in topics.items()}
