"""The decider's side of a scout: routers read the log for it, and reply with their sightings."""

import logging

from monitor.cluster.bundles import Backlog, Bundle, decode_events
from monitor.cluster.cuts import MAX_STEP_A_PARTITION, Cut, Logs, OffsetFinder
from monitor.cluster.messages import Ask, Mark, Routing
from monitor.cluster.rounds import MAX_PATIENCE, MIN_PATIENCE
from monitor.engine import Engine
from monitor.rollout.watermark import Watermark
from monitor.service.scout import Scout, sightings
from monitor.sources.source import by_partition

log = logging.getLogger(__name__)


class Scouting:
    """Nothing is stored. A mark is repeated, from what has come so far, until all of it has.

    The scout sees nothing while a partition is missing, since the canary may be only there.
    """

    def __init__(self, key: str, scout: Scout, mark_every: float) -> None:
        self.scout = scout
        self.ask: Ask | None = None
        self._key, self._every = key, mark_every
        self._no_events = sightings(Engine(scout.contract).read({}))
        self._log: str | None = None
        self._backlogs: dict[int, Backlog] = {}
        self._cut = Cut({}, 0)
        self._has_caught_up = False
        self._asked_at, self._patience = 0.0, MIN_PATIENCE

    @property
    def _missing(self) -> list[int]:
        return [part for part, at in self._cut.offsets.items() if self._backlogs[part].read < at]

    def is_due(self, now: float) -> bool:
        if self._missing:
            return abs(now - self._asked_at) >= self._patience
        return not self._cut.caught_up_at or now // self._every != self._asked_at // self._every

    def mark(self, number: int, logs: Logs, finder: OffsetFinder, now: float) -> None:
        self._follow(logs, finder)
        since = {part: backlog.read for part, backlog in self._backlogs.items()}
        if not (missing := self._missing):
            self.scout.read_at = now
            self._has_caught_up |= self._cut.caught_up_at is not None
            after = Cut(since, self._cut.time_ms)
            self._cut = finder.stride(logs, after, MAX_STEP_A_PARTITION * len(since))
            self._patience = MIN_PATIENCE
        elif self._patience < MAX_PATIENCE:
            self._patience = min(2 * self._patience, MAX_PATIENCE)
            if self._patience == MAX_PATIENCE:
                log.warning(
                    "%s: a new canary goes unnoticed until a worker answers for partition %d",
                    self.scout.contract.name,
                    min(missing),
                )
        self._asked_at, stored = now, self.scout.stored
        self.ask = Ask(
            key=self._key,
            contract_text=stored.contract_text,
            run=stored.run,
            log=logs.ids[0],
            starts={},
            lane="" if self._has_caught_up else f"since {stored.history_from}",
            marks=(Mark(number=number, cut=self._cut.offsets, norms=b"", since=since),),
            routing=Routing(
                shards=(), topics={0: (logs.topics[0], logs.ids[0])}, partitions=tuple(since)
            ),
            scouting=True,
        )

    def hear(self, bundle: Bundle, now: float) -> None:
        events = decode_events(bundle.events, self._no_events)[0] if bundle.events else None
        rows = dict(by_partition(events.partition)) if events else {}
        for part, (first, end) in bundle.spans.items():
            if (backlog := self._backlogs.get(part)) and first <= backlog.read:
                own = (events or self._no_events)[rows.get(part, slice(0))]
                backlog.add(own, own.time, end)
        if self._missing:
            return
        watermark = Watermark()
        for part, offset in self._cut.offsets.items():
            for own, _ in self._backlogs[part].take(offset):
                watermark.hold(own)
        if merged := watermark.flush():
            self.scout.see(merged, now)

    def _follow(self, logs: Logs, finder: OffsetFinder) -> None:
        """Keep to the topic as it now is: it may be new, cut back, or have more partitions."""
        if self._log != logs.ids[0]:
            position = self.scout.stored.position
            resumes = self._log is None and position.log == logs.ids[0]
            since = self.scout.stored.history_from
            starts = position.offsets if resumes else finder.starts(logs, since)
            self._backlogs = {part: Backlog(at) for part, at in starts.items()}
            self._log, self._cut = logs.ids[0], Cut({}, 0)
        before, ends = self._backlogs, logs.end_offsets.ends
        self._backlogs = {part: before.get(part) or Backlog(0) for part in ends}
        for part, end in ends.items():
            if self._backlogs[part].read > end:
                self._backlogs[part] = Backlog(end)
        offsets = {
            part: min(at, ends[part]) for part, at in self._cut.offsets.items() if part in ends
        }
        self._cut = self._cut._replace(offsets=offsets)
