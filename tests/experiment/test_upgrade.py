"""Engines that version 0.1.0 stored keep their counts, and the upgrade itself decides nothing.

The archive holds, for each engine, its contract, its state and the report that 0.1.0 gave. Each had
counted an hour of `traffic`. In "odd-host" one canary pod of four was slow, and in "late-harm" the
canary was slow for the last five minutes. "decider" had merged the two shards of a harmless canary.
"live-decider" had merged ten minutes of two shards that took their events in time order, as workers
do, under a `min_duration` of two hours and a `max_duration` of three.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from monitor import Contract, Run
from monitor.engine import Engine
from tests.durability.formats import unpack
from tests.experiment.logs import START, codes, log
from tests.experiment.test_invariance import assert_alike
from tests.experiment.test_shards import Sharded


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    unpack(Path(__file__).with_name("state-1.tar.xz"), folder := tmp_path_factory.mktemp("stored"))

    def open_engine(name):
        contract = Contract.load(folder / f"{name}.toml")
        with np.load(folder / f"{name}.npz") as state:
            saved = [dict(state)]
        before = json.loads((folder / f"{name}.json").read_text())
        return Engine.restore(contract, Run(), saved), before, saved

    return open_engine


def traffic(users=1500, **more):
    events = log(users, **more)
    ids = events["user_id"]
    return events | {"failed": ids % 17 == 0, "region": ids % 2, "pod": ids // 2 % 4}


def later(factor):
    return traffic(3000, factor=factor, first=10**5, start=3600, seed=1)


def counts(report):
    metrics = report["metrics"].values()
    levels = [round(each[arm], 6) for each in metrics for arm in ("control", "canary")]
    return report["users"], report["events"], levels


def slices(report):
    return {(each["value"], each["metric"]): each["users"] for each in report["slices"]}


@pytest.mark.parametrize("name", ["harmless", "odd-host", "late-harm"])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "promote"), (2, "stop")])
def test_a_run_keeps_its_counts_and_goes_on_to_a_verdict(stored, name, factor, verdict):
    engine, before, saved = stored(name)
    report = engine.look().to_dict()
    assert (counts(report), slices(report)) == (counts(before), slices(before))
    assert report["verdict"] == before["verdict"] == "continue"
    engine.ingest(later(factor))
    assert engine.look().verdict == verdict
    assert_alike(
        Engine.restore(engine.contract, Run(), [*saved, engine.changes()]).look(), engine.look()
    )


def test_a_harmless_run_keeps_its_proof(stored):
    report = stored("harmless")[0].look()
    assert {each.status for each in report.metrics.values()} == {"safe"}
    assert codes(report.reasons) == ["min_users"]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "promote"), (2, "stop")])
def test_a_decider_keeps_its_counts_and_its_shards_go_on(stored, factor, verdict):
    decider, before, _ = stored("decider")
    report = decider.look().to_dict()
    assert counts(report) == counts(before)
    assert {each["status"] for each in report["metrics"].values()} == {"undecided"}
    sharded = Sharded(decider.contract, 0)
    sharded.decider, sharded.shards = decider, [stored(f"shard-{at}")[0] for at in range(2)]
    report = sharded.look().to_dict()
    assert (counts(report), slices(report)) == (counts(before), slices(before))
    sharded.ingest(later(factor))
    assert sharded.look().verdict == verdict


@pytest.fixture
def live(stored):
    sharded = Sharded((decider := stored("live-decider")[0]).contract, 0)
    sharded.decider, sharded.shards = decider, [stored(f"live-shard-{at}")[0] for at in range(2)]
    assert sharded.look().stages[0].started_at == START
    return sharded


def test_the_stage_of_workers_keeps_its_start(live):
    live.ingest(log(3600, first=10**5, start=600))
    report = live.look()
    assert (report.stages[0].started_at, codes(report.reasons)) == (START, ["min_duration"])
    live.restart()
    live.ingest(log(3100, first=10**6, start=4200, seconds=3100))
    assert live.look().verdict == "promote"


def test_the_budget_of_workers_is_spent_from_the_start(live):
    live.ingest(log(600, factor=1.15, first=10**5, start=600, seconds=10_300))
    assert "budget" in codes(live.look().reasons)


def test_a_pause_during_the_upgrade_is_not_watched_time(live):
    live.ingest(log(6000, first=10**5, start=2000, seconds=6000))
    assert codes(live.look().reasons) == ["min_duration"]
