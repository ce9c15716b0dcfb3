"""Where a rollout stands."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from monitor.arrays import ARMS, Floats
from monitor.contract import Contract
from monitor.decide.report import Counts, Moment
from monitor.snapshot.snapshot import Snapshot
from monitor.snapshot.stages import StageCounts
from monitor.snapshot.weightings import DECLARED, WHOLE
from monitor.snapshot.windows import Windows
from monitor.stats.boundary import onset_weights


@dataclass(frozen=True)
class Context:
    contract: Contract
    snapshot: Snapshot
    live: StageCounts | None  # The stage being served. None before the first, and back at share 0.
    judged: StageCounts | None  # The same, but at share 1 or 0 the newest stage with two arms.
    time: float | None
    start: float  # Of the rollout. Infinite without times.
    elapsed: float
    advanced: bool  # Whether the judged stage has had its `advance`.
    promoted: bool

    @staticmethod
    def of(
        contract: Contract, snapshot: Snapshot, advanced_at: float | None, promoted: bool
    ) -> "Context":
        stages, time = snapshot.stages.values(), snapshot.end
        live = _newest(stages, contract)
        judged = _newest([stage for stage in stages if stage.compared], contract)
        start = min((stage.clock.start for stage in stages), default=math.inf)
        if start == math.inf:  # The first times were outvoted, and a budget must still run out.
            start = snapshot.log.opened_at
        elapsed = max(time - start, 0.0)
        if snapshot.log.rolled_back.end > time + contract.assignment.settle:
            live, time = None, snapshot.log.rolled_back.end
        advanced = judged is not None and judged.share == advanced_at
        timed = time if math.isfinite(time) else None
        return Context(contract, snapshot, live, judged, timed, start, elapsed, advanced, promoted)

    @cached_property
    def windows(self) -> Windows:
        return self.snapshot.windows(self.contract)

    @cached_property
    def onsets(self) -> Floats:
        """By window: the part of an alpha that goes to harm which began with it."""
        return onset_weights(self.windows.starts - self.start, self.elapsed)

    @property
    def stages(self) -> int:
        """How many there are, or are to be."""
        return max(len(self.snapshot.stages), len(self.contract.rollout.compared_shares))

    @property
    def share(self) -> float | None:
        if self.live:
            return self.live.share
        return 0.0 if self.judged else None

    @property
    def last(self) -> bool:
        """Whether the next step is promotion."""
        last_share = round(self.contract.rollout.last_share, 6)
        return self.judged is not None and self.judged.share >= last_share

    @property
    def next_share(self) -> float | None:
        if self.live is None or not self.live.compared:
            return None
        return self.contract.rollout.next_share(self.live.share)

    @property
    def per_request(self) -> bool:
        return self.contract.assignment.scheme == "per_request"

    @property
    def has_anonymous(self) -> bool:
        return "no_user" in self.snapshot.log.incomplete

    @cached_property
    def users(self) -> int:
        """Distinct, in both arms; where windows decide, those whose windows have closed."""
        closed = (
            int(sum(arm.summary(WHOLE, DECLARED).rows for arm in self.snapshot.metrics[key].arms))
            for key, metric in self.contract.metrics.items()
            if metric.window is not None and metric.decides
        )
        return min([self.snapshot.distinct_users, *closed])

    @cached_property
    def moment(self) -> Moment:
        stages = self.snapshot.stages.values()
        users = map(int, self.snapshot.users)
        events = (int(sum(stage.census(arm).events for stage in stages)) for arm in ARMS)
        return Moment(
            time=self.time,
            share=self.share,
            users=Counts(control=next(users), canary=next(users)),
            events=Counts(control=next(events), canary=next(events)),
        )

    @property
    def all_events(self) -> int:
        """Of every arm, also those of the canaries that are not being judged."""
        events = self.moment.events
        return events.control + events.canary + self.snapshot.log.in_other_arms

    def shared_z(self, z: float) -> float:
        """A fixed bar for a stop, raised so that several canaries err about as often as one."""
        return math.sqrt(z * z + 2 * math.log(self.contract.canaries))

    def units(self, stage: StageCounts, arm: int) -> float:
        """What was randomised into an arm: its users, or under `per_request` its requests."""
        census = stage.census(arm)
        return census.users + census.anonymous * self.per_request


def _newest(stages: Iterable[StageCounts], contract: Contract) -> StageCounts | None:
    """The latest to begin, of the stages still served. Routers overlap for a while at a change."""
    stages = list(stages)
    recent = max((stage.end for stage in stages), default=0.0) - contract.assignment.settle
    served = [stage for stage in stages if stage.end >= recent and stage.counts.any()]
    return max(served, key=lambda stage: (stage.clock.start, stage.share), default=None)
