"""The decider's side of a run that is repartitioned, and what watches it until it has caught up."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from monitor.cluster.cuts import Cut, Logs, Offsets
from monitor.cluster.messages import Answer, Ask, Routing, ShardError
from monitor.cluster.rounds import MAX_PATIENCE, Round, Rounds
from monitor.cluster.router import choose_shards
from monitor.engine import Engine
from monitor.errors import InputError
from monitor.rollout.stored import Sharding
from monitor.service.run import LiveRun
from monitor.sources.source import SOURCE_STRIDE, EndOffsets, Position

# Seconds after which a round is asked for again. The most is half of what the shuffle topic keeps.
_LEAST_RESEND, _MOST_RESEND = 20.0, 300.0
_SPLIT_CHECKS = ("sample_ratio", "crossover", "silent_canary", "event_volume")


class RoutedRounds(Rounds):
    """Each mark says from where the routers must send: the least that any shard has counted.

    So a shard that was restored, or has lost its state, is sent again what it lacks. The run is
    looked at only when all shards are at one cut, and that is nowhere before the last look's.
    """

    def __init__(self, run: LiveRun, sharding: Sharding, mark_every: float) -> None:
        super().__init__(run, sharding, mark_every)
        self.shuffle = Position()  # That topic's ends, which the decider sets before each mark.
        self._logs: Logs | None = None
        self._since: Offsets = {}
        self._furthest: Offsets = {}  # That any shard has counted.
        self._resend = _LEAST_RESEND
        self._unfit = True  # So the first mark only asks where the shards are.
        self._unreadable: dict[int, tuple[str, float]] = {}  # By source, what workers have said.

    def unreadable(self, now: float) -> dict[int, str]:
        """The sources that workers have lately failed to read. Each is then tried again."""
        return {n: why for n, (why, at) in self._unreadable.items() if now - at < MAX_PATIENCE}

    def cut_after(self, logs: Logs, now: float) -> Cut | None:
        if not self._follows(logs):
            return None
        if not self.sharding.shards:
            partitions = sum(part < SOURCE_STRIDE for part in logs.end_offsets.ends)
            shards = choose_shards(self.run.contract, self.sharding.key, partitions)
            self._save(replace(self.sharding, shards=shards))
        self._logs, starts, reach = logs, self.sharding.starts, self.reach
        since = {part: self._since.get(part, starts.get(part, 0)) for part in self._ends}
        if current := self._open:
            overdue = abs(now - current.opened_at) >= self._resend
            if not overdue and current.mark.cut.keys() <= since.keys():
                self._asked_at = now
                return None
            self._open, self._resend = None, min(self._resend * (1 + overdue), _MOST_RESEND)
        return reach if reach and reach.offsets == since else Cut(since)

    def _round(self, number: int, cut: Cut, ends: EndOffsets, now: float) -> Round:
        opened, starts = super()._round(number, cut, ends, now), self.sharding.starts
        since = {part: self._since.get(part, starts.get(part, 0)) for part in cut.offsets}
        opened.mark = replace(opened.mark, since=since, shuffle=self.shuffle)
        opened.shards = frozenset(self.sharding.shards)
        return opened

    def _passed(self, part: int) -> int:
        return max(self._furthest.get(part, 0), self.run.ingestor.read.offsets.get(part, 0))

    def ask(self) -> Ask | None:
        """Until the topics have been seen it names no partition, but shards keep their state."""
        if not (ask := super().ask()):
            return None
        logs = self._logs
        routing = Routing(
            shards=self.sharding.shards,
            topics={n: (logs.topics[n], id_) for n, id_ in logs.ids.items()} if logs else {},
            partitions=tuple(self._ends),
        )
        return replace(ask, routing=routing)

    def hear(self, answer: Answer) -> None:
        if self._open and answer.mark == self._open.mark.number:
            self._open.answers[answer.partition] = answer
            self._check_rewound(answer)

    def note_error(self, error: ShardError, now: float) -> None:
        if error.source:
            self._unreadable[error.source] = error.problem, now
        else:  # One router holds up every shard.
            self._errors |= dict.fromkeys(self.sharding.shards, (error.problem, now))

    def _repartition(self, why: str) -> None:
        raise InputError("the workers disagree about which shard a user is in")

    def _finish(self, done: Round) -> bool:
        cut, starts = done.mark.cut, self.sharding.starts
        places = [answer.place for answer in done.answers.values()]
        reached = {
            part: {place.offsets.get(part, starts.get(part, 0)) for place in places} for part in cut
        }
        self._since |= {part: min(offsets) for part, offsets in reached.items()}
        self._furthest |= {part: max(offsets) for part, offsets in reached.items()}
        self._resend = _LEAST_RESEND
        looked_at = self.run.ingestor.read.offsets
        if any(reached[part] != {at} or at < looked_at.get(part, 0) for part, at in cut.items()):
            self._hurried = True
            return False
        assert self._logs
        names, read = [None, *self.run.contract.sources], {part // SOURCE_STRIDE for part in cut}
        away = {name for number, name in enumerate(names) if name and number not in read}
        still = () if done.cut.caught_up_at else self._engine.away
        self.run.runner.mark_away({*away, *still})
        if fits := super()._finish(done):
            self._save(replace(self.sharding, stopgap=None))
            self._problem = _describe_away(names, self._logs.away)
        return fits


def _describe_away(names: list[str | None], away: Mapping[int, str]) -> str | None:
    said = (f"the source {names[number]} cannot be read: {why}" for number, why in away.items())
    return "; ".join(said) or None


class Stopgap(Rounds):
    """Keeps a run stoppable while it is counted anew, by the shards that it had before.

    They can no longer be added, since they share users. But any one of them holds each of its users
    once, so it is a sound if smaller experiment. The busiest is looked at on the side, and the run
    sees it only if it calls for a stop. All of them count toward a `max_events`.
    """

    def __init__(self, run: LiveRun, sharding: Sharding, mark_every: float) -> None:
        super().__init__(run, sharding, mark_every)
        # One partition may have more of one arm's hosts, so its split says nothing.
        health = replace(run.contract.health, **dict.fromkeys(_SPLIT_CHECKS, "hold"))
        self._side = Engine(replace(run.contract, health=health), run.stored.run, merged=True)
        self._needed_from: float | None = None

    @property
    def _stored(self) -> Sharding | None:
        return self.run.stored.sharding and self.run.stored.sharding.stopgap

    @property
    def _engine(self) -> Engine:
        return self._side

    def is_due(self, now: float) -> bool:
        """Most runs have caught up before they would count as lagging."""
        self._needed_from = self._needed_from or now + self.run.status.timing.max_lag
        return now >= self._needed_from and super().is_due(now)

    def mark(self, number: int, after: Cut, ends: EndOffsets, now: float) -> None:
        if not self.repeats:
            self._side.tell_as(self.run.runner.engine)
        super().mark(number, after, ends, now)

    def _save(self, sharding: Sharding) -> None:
        assert self.run.stored.sharding
        whole = replace(self.run.stored.sharding, stopgap=sharding)
        self.run.stored = replace(self.run.stored, sharding=whole)

    def _repartition(self, why: str) -> None:
        """That has been done."""

    def _publish(self, caught_up_at: float | None, problem: str | None) -> None:
        """The run has not caught up."""

    def _finish(self, done: Round) -> bool:
        self._hurried, runner = done.cut.caught_up_at is None, self.run.runner
        self._forewarn()
        counts = {
            part: at - self.sharding.starts.get(part, 0) for part, at in done.mark.cut.items()
        }
        summary = [done.answers[max(counts, key=counts.__getitem__)].summary]
        if not self._merge(summary):
            return False
        self._position = self._position | done.mark.cut
        stops = runner.report.verdict != "stop" and self._side.look().verdict == "stop"
        if stops and runner.engine.merge(summary):
            self._look_at(done)
        return False


def rounds_of(
    runs: Iterable[LiveRun], before: Mapping[str, Rounds], mark_every: float
) -> dict[str, Rounds]:
    """By key, for each sharding that these runs now have. Those from `before` are kept."""
    found: dict[str, Rounds] = {}
    for run in runs:
        own = run.stored.sharding
        assert own
        kind = RoutedRounds if own.routed or run.contract.sources else Rounds
        found[own.key] = before.get(own.key) or kind(run, own, mark_every)
        if old := own.stopgap:
            same = before.get(old.key)
            found[old.key] = same if isinstance(same, Stopgap) else Stopgap(run, old, mark_every)
    return found
