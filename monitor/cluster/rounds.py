"""The decider's side of one run: a mark goes out, the shards answer, and the run is looked at."""

import logging
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from monitor.aggregate.arrival import LateCanary
from monitor.cluster.cuts import Cut, Logs, Offsets, between
from monitor.cluster.messages import Answer, Ask, Horizon, Mark, Outlook, ShardError
from monitor.cluster.outlook import events_ahead, next_look
from monitor.engine import Engine
from monitor.errors import Unkeyed
from monitor.rollout.audit import AuditLog
from monitor.rollout.machine import Lost
from monitor.rollout.schedule import GRID_SECONDS, MAX_EVENTS_BETWEEN_LOOKS, Pacer
from monitor.rollout.status import Progress
from monitor.rollout.stored import Sharding
from monitor.rollout.watermark import MAX_WAITING
from monitor.service.run import LiveRun
from monitor.sources.source import SOURCE_STRIDE, EndOffsets, Position

log = logging.getLogger(__name__)

MIN_PATIENCE, MAX_PATIENCE = 1.0, 10.0  # Seconds.
_PARTITIONS_NAMED = 20


@dataclass
class Round:
    mark: Mark
    cut: Cut
    opened_at: float
    shards: frozenset[int]
    goal: Cut  # Where its horizon lies.
    is_paced: bool  # Whether the run must be looked at on the way there.
    answers: dict[int, Answer] = field(default_factory=dict)
    outlooks: dict[int, Outlook] = field(default_factory=dict)
    heard: int = 0  # So many of the answers had come by `heard_at`.
    heard_at: float = 0.0

    @property
    def absent(self) -> frozenset[int]:
        """One router's missing outlook holds up every shard."""
        lacks_outlook = self.mark.horizon and self.mark.cut.keys() - self.outlooks.keys()
        return self.shards - self.answers.keys() or (self.shards if lacks_outlook else frozenset())

    @property
    def counted(self) -> int:
        """The run's own events below the cut."""
        return sum(each.place.events - each.place.filtered for each in self.answers.values())


def new_key() -> str:
    return uuid.uuid4().hex


class Rounds:
    """No clock, thread or network. Whatever changes the run must be called in its `update`.

    A cut lies where the last round's outlooks put the next look. Without them it stays where it is,
    and the round only fetches them. No shard ever counts past a look that has yet to be taken.

    A round stays open until every shard has answered its mark, however long that takes. Once its
    answers stop coming, the others read ahead, which can only pass a `max_events`.

    When the shards' state is of no more use, the run gets a sharding with another key, so that it
    is counted anew. These rounds then end.
    """

    def __init__(self, run: LiveRun, sharding: Sharding, mark_every: float) -> None:
        self.run, self._sharding = run, sharding
        self.reach: Cut | None = None  # No shard is known to be, or was asked to go, beyond it.
        self._every = mark_every
        self._open: Round | None = None
        self._ahead: Mark | None = None
        self._last: Round | None = None  # That all have answered.
        self._asked_at = 0.0
        self._patience = MIN_PATIENCE
        self._hurried = True  # Whether the next round should open at once.
        self._unfit = False  # Whether the last answers showed that the norms have moved.
        self._newest: dict[int, Answer] = {}
        self._errors: dict[int, tuple[str, float]] = {}  # Each with when it came.
        self._unweighed = False  # Whether there are answers that `forewarn_of` has not had.
        self._merged: tuple[Offsets, bytes] | None = None
        read = run.ingestor.read.offsets
        self._position = read | {p: max(at, read.get(p, 0)) for p, at in sharding.starts.items()}
        self._ends: Offsets = {}
        self._problem: str | None = None  # With the answers since the last merge.

    @property
    def sharding(self) -> Sharding:
        stored = self._stored
        return stored if stored and self.is_current else self._sharding

    @property
    def is_current(self) -> bool:
        return self._stored is not None and self._stored.key == self._sharding.key

    @property
    def _stored(self) -> Sharding | None:
        return self.run.stored.sharding

    @property
    def _engine(self) -> Engine:
        return self.run.runner.engine

    def is_due(self, now: float) -> bool:
        """Whether to ask where the log ends. Runs that have caught up are due together."""
        if self._open:
            is_repeated = self._ahead and not self._ahead.forewarns
            # A repeat has every shard answer again, so slow workers get ever fewer of them.
            waited = self._asked_at - self._open.opened_at if is_repeated else 0.0
            silence = min(abs(now - self._asked_at), abs(now - self._open.heard_at))
            return silence >= min(max(2 * waited, self._patience), MAX_PATIENCE)
        return self._hurried or now // self._every != self._asked_at // self._every

    @property
    def repeats(self) -> bool:
        """Whether the next mark is at the last one's cut, lest new messages move the norms."""
        return self._unfit or self._open is not None

    def lacks_starts(self, logs: Logs) -> bool:
        return not self.sharding.starts or bool(logs.ids.keys() - {0, *self.sharding.logs})

    def begin(self, logs: Logs, starts: Offsets) -> None:
        """Where the run begins in the topics that it has not seen before."""
        sharding, read = self.sharding, self.run.ingestor.read
        known = {part // SOURCE_STRIDE for part in sharding.starts}
        starts = {part: at for part, at in starts.items() if part // SOURCE_STRIDE not in known}
        ids = {number: each for number, each in logs.ids.items() if number} | sharding.logs
        self._save(replace(sharding, starts=sharding.starts | starts, logs=ids))
        self._position = self._position | starts
        self.run.ingestor.read = Position(read.log or logs.ids[0], read.offsets | starts)

    def cut_after(self, logs: Logs, now: float) -> Cut | None:
        """The cut that the next must not lie before, or None if no mark is to be made now."""
        if not self._follows(logs):
            return None
        if len(self._ends) != len(self.sharding.starts):
            self._repartition("Partitions were added, so users have moved")
        reach = self.reach or Cut(self._position)
        offsets = dict.fromkeys(self._ends, 0) | reach.offsets
        return reach._replace(offsets=offsets) if self.is_current else None

    def mark(self, number: int, after: Cut, ends: EndOffsets, now: float) -> None:
        """The ends must have been found before this call, so that their shares are in the norms."""
        if self._open:
            self._ahead = self._repeat(self._open, number, ends)
        else:
            self.reach = after if self._unfit else self._next_cut(after, ends)
            self._open, self._ahead = self._round(number, self.reach, ends, now), None
        self._asked_at, self._unfit = now, False

    def _next_cut(self, after: Cut, ends: EndOffsets) -> Cut:
        if not between(after.offsets, ends.ends):
            return Cut(after.offsets, caught_up_at=ends.at)
        last = self._last
        if not (last and last.mark.horizon and last.mark.cut == after.offsets):
            return Cut(after.offsets)
        pacer = Pacer(last.counted, last.counted) if last.is_paced else None
        offsets = next_look(last.outlooks, last.goal.offsets, pacer, self.run.contract.canaries)
        return last.goal if offsets == last.goal.offsets else Cut(offsets)

    def _round(self, number: int, cut: Cut, ends: EndOffsets, now: float) -> Round:
        """A stop is final, so no look is needed after one, nor where the run has been before."""
        ahead = {part: max(at, ends.ends.get(part, 0)) for part, at in cut.offsets.items()}
        goal, is_paced = Cut(ahead, caught_up_at=ends.at), self.run.runner.report.verdict != "stop"
        passed = {p: min(max(at, self._passed(p)), ahead[p]) for p, at in cut.offsets.items()}
        if passed != cut.offsets:
            goal, is_paced = Cut(passed), False
        events = MAX_EVENTS_BETWEEN_LOOKS
        if is_paced:
            events = events_ahead(
                self._last.counted if self._last else 0, self.run.contract.canaries
            )
        horizon = Horizon(ends=goal.offsets, events=events, grid=max(GRID_SECONDS, self._every))
        mark = Mark(
            number=number,
            cut=cut.offsets,
            norms=(norms := self._engine.norms),
            is_merged=self._merged == (cut.offsets, norms),
            horizon=horizon if cut.caught_up_at is None else None,
        )
        return Round(mark, cut, now, frozenset(cut.offsets), goal, is_paced)

    def _passed(self, part: int) -> int:
        """The offset below which no look can be taken any more."""
        return 0

    def _repeat(self, current: Round, number: int, ends: EndOffsets) -> Mark:
        mark = replace(current.mark, number=number)
        if not (current.answers and self.run.runner.may_forewarn):
            return mark
        horizon = Horizon(ends=ends.ends, events=MAX_WAITING, grid=GRID_SECONDS)
        norms = self._engine.norms
        return replace(mark, norms=norms, is_merged=False, horizon=horizon, forewarns=True)

    def ask(self) -> Ask | None:
        stored, log_id = self.run.stored, self.run.ingestor.read.log
        if log_id is None:
            return None
        lane = "" if stored.history_read else f"since {stored.history_from}"
        return Ask(
            key=self.sharding.key,
            contract_text=stored.contract_text,
            run=stored.run,
            log=log_id,
            starts=self.sharding.starts,
            lane=self.sharding.key if self.sharding.stopgap else lane,
            marks=tuple(filter(None, [self._open.mark, self._ahead])) if self._open else (),
        )

    def hear(self, answer: Answer) -> None:
        part, offset = answer.partition, answer.place.offset
        if self.reach and offset > self.reach.offsets.get(part, offset):
            self.reach = self.reach._replace(offsets=self.reach.offsets | {part: offset})
        if not self._open or answer.mark < self._open.mark.number:
            return
        if answer.summary:
            self._newest[part], self._unweighed = answer, True
        self._check_rewound(answer)
        mark, answers = self._open.mark, self._open.answers
        if (answer.mark, offset) == (mark.number, mark.cut.get(part)):
            answers[part] = answer
            self.note_outlook(answer.mark, part, answer.outlook)
        elif part in mark.cut and part not in answers:  # That shard cannot go back to the mark.
            self._open, self._hurried = None, True

    def note_outlook(self, mark: int, part: int, outlook: Outlook | None) -> None:
        if (
            outlook
            and self._open
            and self._open.mark.number == mark
            and part in self._open.mark.cut
        ):
            self._open.outlooks[part] = outlook

    def note_error(self, error: ShardError, now: float) -> None:
        self._errors[error.partition] = error.problem, now

    def abandon(self, problem: str, now: float) -> None:
        """Give up the answers so far, and ask again in the usual time."""
        self._open, self._hurried, self._newest, self._problem = None, False, {}, problem
        self._asked_at = now

    def conclude(self, now: float, problem: str | None) -> None:
        """Look, if the answers allow it, and say how the run is getting on."""
        caught_up_at, missing = None, frozenset[int]()
        if self.is_current and (current := self._open):
            waited = abs(now - current.opened_at)
            if len(current.answers) > current.heard:
                current.heard, current.heard_at = len(current.answers), now
            if absent := current.absent:
                missing = absent if waited >= self._patience else missing
            else:
                self._open, self._last = None, current
                self._patience = min(max(2 * waited, MIN_PATIENCE), MAX_PATIENCE)
                places = (answer.place for answer in current.answers.values())
                if any(each.foreseen and each.foreseen[1] > each.offset for each in places):
                    self._forewarn()  # Or the look could stop for messages that no record names.
                if self._finish(current):
                    caught_up_at = current.cut.caught_up_at
        if missing:
            self._forewarn()
        problem = problem or (self._describe(missing, now) if missing else self._problem)
        self._publish(caught_up_at, problem)

    def _publish(self, caught_up_at: float | None, problem: str | None) -> None:
        left = between(dict.fromkeys(self._ends, 0) | self._position, self._ends)
        if self.sharding.stopgap and not problem:
            problem = "the run is being repartitioned and counted anew"
        self.run.progress = Progress(caught_up_at or self.run.progress.caught_up_at, left, problem)

    def _finish(self, done: Round) -> bool:
        """Whether the run has now been looked at there."""
        runner, ingestor, mark = self.run.runner, self.run.ingestor, done.mark
        self._hurried = done.cut.caught_up_at is None
        answers = [done.answers[part] for part in sorted(done.answers)]
        if is_new := self._merged != (mark.cut, mark.norms):
            if not self._merge([answer.summary for answer in answers]):
                return False
            self._merged, self._unweighed, self._problem = (mark.cut, mark.norms), False, None
        places = [answer.place for answer in answers]
        self._lose(gap for place in places for gap in place.gaps)
        written = filter(None, (place.written_at for place in places))
        self._position = self._position | mark.cut
        ingestor.read = Position(ingestor.read.log, self._position)
        ingestor.written_at = max(written, default=ingestor.written_at)
        ingestor.history_read |= done.cut.caught_up_at is not None
        if is_new:
            self._look_at(done)
        elif runner.has_news:
            runner.look()
        return True

    def _merge(self, summaries: list[bytes]) -> bool:
        try:
            fits = self._engine.merge(summaries)
        except Unkeyed:
            self._repartition("The topic is not keyed by user")
            return False
        except LateCanary:
            self._save(replace(self.sharding, key=new_key(), starts=self._position))
            return False
        if not fits:
            self._hurried = self._unfit = True
        return fits

    def _look_at(self, done: Round) -> None:
        ingestor = self.run.ingestor
        ingestor.read = Position(ingestor.read.log, self._position)
        self._audit.began(self.run.runner.engine.absence)
        self._audit.counted(*_spans(done.answers.values()))
        self.run.runner.look()

    def _follows(self, logs: Logs) -> bool:
        """Whether these are the topics that the shards have counted."""
        self._ends = logs.end_offsets.ends
        known = {0: self.run.ingestor.read.log, **self.sharding.logs}
        for number, log_id in logs.ids.items():
            if known[number] != log_id:
                topic = logs.topics[number]
                self._start_over(f"{topic} was deleted and created again, so messages may be lost.")
                return False
        return True

    def _check_rewound(self, answer: Answer) -> None:
        if answer.place.rewound and self.is_current:
            self._start_over("Kafka has lost messages that were counted, so counting began anew.")

    def _repartition(self, why: str) -> None:
        """The shards so far stay as a stopgap, and nothing passes until the new have caught up."""
        old = self.sharding
        log.warning("%s: %s. It is repartitioned, and counted anew", self.run.contract.name, why)
        self._save(Sharding(key=new_key(), starts=old.starts, routed=True, stopgap=old))
        self.run.progress = Progress()

    def _start_over(self, why: str) -> None:
        """Count what the topics hold now."""
        log.warning("%s: %s", self.run.contract.name, why)
        self.run.stored = replace(self.run.stored, sharding=Sharding(key=new_key()))
        self.run.ingestor.read, self.run.ingestor.history_read = Position(), False
        self.run.progress = Progress()
        self.run.runner.apply(Lost((why,)))

    def _save(self, sharding: Sharding) -> None:
        self.run.stored = replace(self.run.stored, sharding=sharding)

    def _lose(self, gaps: Iterable[str]) -> None:
        decisions = self.run.runner.state.decisions
        known = {*decisions.gaps, *(gap for each in decisions.accepted for gap in each.gaps)}
        self.run.runner.apply(Lost(tuple(dict.fromkeys(gap for gap in gaps if gap not in known))))

    def _forewarn(self) -> None:
        unweighed, self._unweighed, runner = self._unweighed, False, self.run.runner
        if unweighed and runner.may_forewarn:
            answers = self._newest.values()
            if runner.engine.forewarn_of([answer.summary for answer in answers]):
                self._audit.forewarned(*_spans(answers, foreseen=True))
                runner.look()

    @property
    def _audit(self) -> AuditLog:
        assert self.run.runner.audit
        return self.run.runner.audit

    def _describe(self, missing: frozenset[int], now: float) -> str:
        named = ", ".join(map(str, sorted(missing)[:_PARTITIONS_NAMED]))
        if len(missing) > _PARTITIONS_NAMED:
            named += f" and {len(missing) - _PARTITIONS_NAMED} more"
        errors = (self._errors[part] for part in sorted(missing & self._errors.keys()))
        cause = next((f" ({said})" for said, at in errors if now - at < MAX_PATIENCE), "")
        return f"no worker has answered for partition{'s' * (len(missing) > 1)} {named}{cause}"


def _spans(
    answers: Collection[Answer], foreseen: bool = False
) -> tuple[dict[str, int], dict[str, int]]:
    """As a journal has them."""
    firsts: dict[str, int] = {}
    ends: dict[str, int] = {}
    for answer in answers:
        place = answer.place
        spans = [(name, (first, place.ends[name])) for name, first in place.firsts.items()]
        own = filter(None, [place.span, place.foreseen if foreseen else None])
        for name, (first, end) in [*spans, *((str(answer.partition), span) for span in own)]:
            firsts[name], ends[name] = (
                min(first, firsts.get(name, first)),
                max(end, ends.get(name, 0)),
            )
    return firsts, ends
