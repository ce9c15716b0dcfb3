"""Two arms of a snapshot that has several canaries, as a snapshot of a run with one."""

import numpy as np
from msgspec.structs import replace

from monitor.arrays import CONTROL
from monitor.snapshot.exclusions import Births
from monitor.snapshot.histogram import Histogram
from monitor.snapshot.snapshot import Sightings, Snapshot
from monitor.snapshot.stages import StageCounts


def pair(whole: Snapshot, canary: int, against: int = CONTROL) -> Snapshot:
    """`against` takes the control's place. Another canary does so only for estimates."""
    arms, own, used = [against, canary], whole.canaries[canary - 1], whole.parameters
    stages = {
        share: _stage(replace(stage, canary_clock=own.clocks[share]), arms)
        for share, stage in whole.stages.items()
    }
    metrics = {
        key: replace(
            stats,
            arms=tuple(stats.arms[arm] for arm in arms),
            gaps=tuple(stats.gaps[arm] for arm in arms),
            failures=own.failures.get(key),
            histogram=stats.histogram and _histogram(stats.histogram, arms),
            firsts={share: each[arms] for share, each in stats.firsts.items()},
        )
        for key, stats in whole.metrics.items()
    }
    others = sum(
        int(stage.census(arm).events)
        for stage in whole.stages.values()
        for arm in range(len(whole.users))
        if arm not in arms
    )
    log = replace(whole.log, cost=own.cost, costed_events=own.costed_events, in_other_arms=others)
    if log.sightings and log.sightings.are_enough and not whole.users[canary]:
        log = replace(log, sightings=Sightings(0, announced=True))  # The others have appeared.
    crossed = sum(stage.census(arm).crossed_users for stage in stages.values() for arm in (0, 1))
    exclusions = replace(used.exclusions, births=_births(used.exclusions.births, arms))
    return replace(
        whole,
        parameters=replace(used, exclusions=exclusions),
        users=whole.users[arms],
        distinct_users=int(whole.users[arms].sum()) - own.moved_users,
        crossed_users=min(whole.crossed_users, int(crossed)),
        stages=stages,
        metrics=metrics,
        timeline=whole.timeline.of_arms(against, canary),
        births=_births(whole.births, arms),
        log=log,
        waited=own.waited,
        canaries=(),
    )


def _stage(stage: StageCounts, arms: list[int]) -> StageCounts:
    return replace(
        stage,
        counts=stage.counts[arms],
        busiest=tuple(stage.busiest[arm] for arm in arms),
        users=tuple(stage.users[arm] for arm in arms),
        lags=stage.lags and tuple(stage.lags[arm] for arm in arms),
    )


def _histogram(whole: Histogram, arms: list[int]) -> Histogram:
    return replace(
        whole,
        by_bin={share: each.take(arms, axis=2) for share, each in whole.by_bin.items()},
        tails={share: each.take(arms, axis=2) for share, each in whole.tails.items()},
        totals={share: each.take(arms, axis=1) for share, each in whole.totals.items()},
        arms=tuple(arms),
    )


def _births(births: Births, arms: list[int]) -> Births:
    found = {host: tuple(born[arm] for arm in arms) for host, born in births.items()}
    return {host: born for host, born in found.items() if min(born) < np.inf}
