"""What only all shards together can tell: when the canary came, the time, and closed windows."""

import itertools

import numpy as np
import pytest

from monitor import Contract
from monitor.aggregate import arrival
from monitor.aggregate.arrival import LateCanary
from monitor.engine import Engine
from monitor.events.batch import Events
from tests.experiment.logs import (
    LENIENT,
    START,
    codes,
    contract,
    in_canary,
    joined,
    log,
    only,
    without,
)
from tests.experiment.test_invariance import assert_alike

ORDERS = """[metrics.bought]
source = "orders"
kind = "rate"
better = "higher"
per_user = "any"
window = "5m"
margin = { absolute = 0.2 }
[metrics.fraud]
source = "orders"
kind = "rate"
better = "lower"
max_events = 0
delay = "10m"
"""


class Both:
    """One process, and shards that are counted anew when their decider says so."""

    def __init__(self, terms, count):
        self.one, self.decider = Engine(terms, merged=True), Engine(terms, merged=True)
        self.shards = [Engine(terms, merged=True) for _ in range(count)]

    def look(self, exposures, orders=None):
        """Each one's report after these events."""
        events = self.one.read(exposures)
        self.shards[0].saw_fields(exposures)
        if orders:
            events = Events.concat([events, self.one.read(orders, "orders")])
            events = events[events.time.argsort(kind="stable")]
            self.shards[0].saw_fields(orders)
        self.one.add(events)
        try:
            self._count(events)
        except LateCanary:
            self.shards = [Engine(self.one.contract, merged=True) for _ in self.shards]
            self._count(events)
        return self.decider.look(), self.one.look()

    def _count(self, events):
        for number, shard in enumerate(self.shards):
            shard.adopt(self.decider.norms)
            shard.add(events[events.user % len(self.shards) == number])
        summaries = ([each.summarise(self.decider.norms) for each in self.shards] for _ in range(5))
        assert any(map(self.decider.merge, summaries))


def control_alone(users, seconds):
    events = without(log(users, seconds=seconds), "share")
    return events | {"arm": np.full(users, "control")}


def test_an_idle_service_is_idle_in_spite_of_stray_requests():
    both, events = Both(contract(), 8), control_alone(6000, 600)
    events["arm"][[2000, 4000]] = "canary"
    for part in (slice(3000), slice(3000, None)):
        ours, theirs = both.look(only(events, part))
        assert codes(ours.reasons) == codes(theirs.reasons) == ["idle"]
        assert (ours.events, ours.rejected) == (theirs.events, theirs.rejected)


def test_idle_shards_forget_their_users(monkeypatch):
    monkeypatch.setattr(arrival, "_MOST_IDLE_USERS", 1000)
    both, events = Both(contract(), 2), control_alone(6000, 600)
    for first in range(0, 6000, 600):
        ours, _ = both.look(only(events, slice(first, first + 600)))
        assert (ours.verdict, ours.users.control <= 1000) == ("continue", True)
    assert both.look(log(3000, factor=3.0, first=10**5, start=601))[0].verdict == "stop"


@pytest.mark.parametrize(
    ("cuts", "factor", "verdict"),
    [([], 1.0, "promote"), ([1000, 1510], 2.0, "stop"), ([1501, 1520, 1600], 1.0, "promote")],
)
def test_a_canary_that_starts_150_seconds_late_is_judged_as_in_one_process(cuts, factor, verdict):
    """Its first users reach only some shards, and no shard has seen enough to miss it."""
    both = Both(contract(shares=(0.05,)), 12)
    late = log(12_000, 0.05, factor=factor, first=10**5, start=150.1, seconds=1200)
    events = joined(control_alone(1500, 150), without(late, "share"))
    for rows in np.split(np.arange(13_500), cuts):
        ours, theirs = both.look(only(events, rows))
        assert (ours.verdict, codes(ours.reasons)) == (theirs.verdict, codes(theirs.reasons))
        assert (ours.events, ours.rejected) == (theirs.events, theirs.rejected)
    assert ours.verdict == verdict
    assert ours.rejected["outside_rollout"] >= 1500


def test_a_late_canary_is_waited_for_where_no_share_is_declared():
    both = Both(Contract.parse(f'name = "test"\n[metrics.value]\n{LENIENT}'), 4)
    late = without(log(first=10**5, start=1501), "share")
    ours, theirs = both.look(joined(control_alone(5000, 1500), late))
    assert ours.rejected == theirs.rejected
    assert ours.rejected["outside_rollout"] >= 5000


@pytest.mark.parametrize(("skew", "arms"), [(180, "control"), (3600, "both"), (-3600, "both")])
def test_a_wrong_clock_that_no_shard_can_outvote_alone_changes_nothing(skew, arms):
    both, events = Both(contract(top='rollout.min_duration = "1h"'), 32), log(1200, seconds=120)
    wrong = np.random.default_rng(1).random(1200) < 0.05
    events["ts"] += skew * (wrong & (~in_canary(events) | (arms == "both")))
    ours, theirs = both.look(events)
    for report in (ours, theirs):
        assert set(codes(report.reasons)) - {"warmup", "undecided"} == {"min_duration"}
    assert ours.time == pytest.approx(START + 120, abs=1)


@pytest.mark.parametrize(("seconds", "code"), [(1000, "min_duration"), (11_000, "budget")])
def test_a_stage_whose_start_is_outvoted_never_passes_and_still_spends_its_budget(seconds, code):
    """A date without a time of day casts no vote."""
    both = Both(contract(top='rollout.min_duration = "1h"\nrollout.max_duration = "3h"'), 2)
    midnight = -(START % 86_400)
    dated = log(200, start=midnight, seconds=0)
    ours, _ = both.look(joined(dated, log(first=200, start=midnight + 900, seconds=seconds)))
    assert (ours.stages[0].started_at, code in codes(ours.reasons)) == (None, True)


def test_one_busy_shard_keeps_time_though_the_others_are_idle():
    both, later = Both(contract(), 8), log(8000, first=10**5, start=3600, seconds=3600)
    both.look(log())
    ours, theirs = both.look(only(later, both.one.read(later).user % 8 == 0))
    assert ours.time == theirs.time > START + 7100


def test_windows_delays_and_silences_are_those_of_one_process():
    terms = contract(LENIENT + ORDERS, 'sources.orders.max_silence = "5m"', shares=(0.2, 0.5))
    both, seen = Both(terms, 5), []
    for number, share in enumerate((0.2, 0.2, 0.2, 0.5, 0.5, 0.5, 0.5)):
        events = log(1500, share, first=1000 * number, start=400 * number, seconds=399, seed=number)
        events["arm"] = np.where(events["user_id"] % 10 < share * 10, "canary", "control")
        buyers = only(events, slice(0, 1500 * (number < 6), 3))
        orders = {"user_id": buyers["user_id"], "ts": buyers["ts"] + 0.1}
        ours, theirs = both.look(events, orders | {"fraud": np.zeros(len(buyers["ts"]))})
        assert_alike(ours, theirs)
        seen.append(ours.verdict)
    assert [verdict for verdict, _ in itertools.groupby(seen)] == [
        *("continue", "advance", "continue", "promote", "continue")
    ]
    assert "silent_source" in codes(ours.reasons)
