import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor import Contract
from monitor.analysis import plan as planning
from monitor.analysis.pool import pool
from monitor.analysis.ramps import propose
from monitor.analysis.simulated import START, Scenario, Traffic, rollout
from tests.parts.command import monitor

CONTRACT = """
name = "x"
assignment.scheme = "sha256"
rollout = { shares = [0.1, 0.5], min_users = 50, min_duration = 0 }
metrics.error = { kind = "rate", better = "lower", margin = { relative = 0.5 } }
"""


def traffic(seed, errors_times=1, users=10_000):
    scenario, random = Scenario("", "stop", errors_times), np.random.default_rng(seed)
    return Traffic(scenario, "x", random, users=users, events_per_second=400)


def planned(sample, runs=4):
    with pool(sample, 1) as run:
        return planning.plan(sample, run, lambda step, done: None, runs=runs, seed=0)


def real_rollouts(errors_times):
    """The last reports of rollouts on fresh traffic, with the real scheme and pacing."""
    return [
        list(rollout(Contract.parse(CONTRACT), traffic(seed, errors_times), step_seconds=1))[-1]
        for seed in range(1, 22)
    ]


def near(forecast, actual):
    """Times to a verdict vary by a factor of 2 or so, and the median of 21 by a quarter of that."""
    return 1 / 1.6 < forecast / np.median(actual) < 1.6


def test_forecasts_agree_with_simulated_rollouts(sample_of, monkeypatch):
    monkeypatch.setattr(planning, "HARMS", (4,))
    good, bad = real_rollouts(1), real_rollouts(3)
    seconds = [report.time - START for report in good]

    found = planned(sample_of(CONTRACT, traffic(0).serve(300, 0)), runs=100)
    assert not found.warnings
    assert near(found.seconds, seconds)
    for number, stage in enumerate(found.stages):
        users = [r.stages[number].users.canary for r in good if r.verdict == "promote"]
        assert near(stage.users.canary, users)
    assert near(found.harms[0].canary_events, [report.events.canary for report in bad])

    # From a log that ends before the first stage would, a guess within a factor of 3.
    guessed = planned(sample_of(CONTRACT, traffic(0).serve(np.median(seconds) / 5, 0)), runs=12)
    assert guessed.stages[-1].extrapolated
    assert 1 / 3 < guessed.seconds / np.median(seconds) < 3


@pytest.mark.parametrize(
    ("metric", "users", "code", "words"),
    [
        ('latency_ms = { kind = "mean", margin.relative = 0.01', 200, "unprovable_margin", "never"),
        ('latency_ms = { kind = "mean", limit = 100', 5_000, "unprovable_limit", "already"),
        ('fine = { kind = "rate", margin.relative = 0.5', 5_000, "unprovable_margin", "absolute"),
        ('error = { kind = "rate", margin.absolute = 0.5', 200, "min_users", "never reach"),
    ],
)
def test_what_can_never_be_proven_is_warned_of(sample_of, monkeypatch, metric, users, code, words):
    monkeypatch.setattr(planning, "HARMS", ())
    columns = traffic(0, users=users).serve(40, 0)
    columns["fine"] = np.zeros(len(columns["ts"]))
    found = planned(sample_of(f'name = "x"\nmetrics.{metric}, better = "lower" }}', columns))
    assert any(warning.code == code and words in warning.message for warning in found.warnings)
    assert found.promoted == 0
    assert found.stages[0].users is None


def test_a_hold_that_no_bound_explains_is_not_forecast_away(sample_of, monkeypatch):
    monkeypatch.setattr(planning, "HARMS", ())
    columns = traffic(0).serve(100, 0)
    columns["error"] = np.where(columns["event_id"] % 10, columns["error"], np.inf)  # Unreadable.
    found = planned(sample_of(CONTRACT.replace("relative = 0.5", "relative = 2"), columns))
    assert (found.seconds, [warning.code for warning in found.warnings]) == (None, ["held"])


def test_the_command_warns_of_a_budget_that_is_too_small(tmp_path):
    short = CONTRACT.replace("min_users", 'max_duration = "2s", min_users')
    (contract := tmp_path / "contract.toml").write_text(short)
    pq.write_table(pa.table(traffic(0).serve(60, 0)), path := tmp_path / "log.parquet")
    command = ["plan", contract, path, "--runs", 4, "--jobs", 1]
    found = json.loads(monitor(*command, "--json").out)
    assert [warning["code"] for warning in found["warnings"]] == ["unprovable_margin", "budget"]
    assert "rollout.max_duration" in monitor(*command).out


def test_more_time_buys_a_ramp_that_exposes_fewer_users(sample_of, monkeypatch):
    contract = CONTRACT.replace("min_duration = 0", 'min_duration = "60s"')
    sample = sample_of(contract, traffic(0, users=10**6).serve(100, 0))
    seen = []
    monkeypatch.setattr(planning, "propose", lambda *given: seen.append(given[1]))
    monkeypatch.setattr(planning, "HARMS", ())
    planned(sample)
    hurried, usual, patient = (propose(sample, seen[0], (2, 4, 10), s) for s in (5, None, 3600))
    assert (hurried.fits, hurried.proposed.shares) == (False, (0.5,))
    assert usual.proposed.seconds <= usual.current.seconds == usual.within_seconds
    assert (patient.proposed.shares[0], patient.proposed.shares[-1]) == (0.01, 0.5)
    assert patient.proposed.seconds <= 3600
    assert patient.proposed.exposed < usual.proposed.exposed <= usual.current.exposed
    assert usual.current.exposed < hurried.proposed.exposed


def test_the_command_shows_the_proposed_ramp(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "HARMS", (4,))
    (contract := tmp_path / "contract.toml").write_text(CONTRACT)
    pq.write_table(pa.table(traffic(0).serve(30, 0)), path := tmp_path / "log.parquet")
    command = ["plan", contract, path, "--runs", 4, "--jobs", 1, "--within"]
    ramp = json.loads(monitor(*command, "1h", "--json").out)["ramp"]
    assert (ramp["within_seconds"], ramp["current"]["shares"]) == (3600, [0.1, 0.5])
    assert f"shares = {ramp['proposed']['shares']}" in monitor(*command, "1h").out
    assert "--within: 'soon' is not a duration" in monitor(*command, "soon").err
