"""Leaving out the reports of looks that decide nothing changes nothing that lasts."""

import pytest

from monitor.rollout import schedule
from monitor.rollout.runner import Runner
from tests.experiment.varied import FAULTS, varied


def decisions(runner):
    state = runner.engine._state
    return state.decisions, state.standings


def stored(runner):
    return {name: part.tobytes() for name, part in runner.engine.changes(everything=True).items()}


@pytest.mark.parametrize("seed", range(len(FAULTS)))
def test_the_same_verdicts_fall_at_the_same_looks_and_leave_the_same_state(seed, monkeypatch):
    contract, columns = varied(seed)
    full, sparing = Runner.new(contract), Runner.new(contract)
    monkeypatch.setattr(schedule, "MAX_EVENTS_BETWEEN_LOOKS", 600)
    monkeypatch.setattr(schedule, "GROWTH", 1.0)
    expected, looks, before = [], 0, decisions(full)
    for report in full.count(full.engine.read(columns)):
        looks += 1
        if decisions(full) != before or report.verdict == "stop":
            expected.append(report.to_json())
        before = decisions(full)

    found = [each.to_json() for each in sparing.count(sparing.engine.read(columns), every=False)]
    if contract.canaries == 1:
        assert len(found) == len(expected)
    assert [each for each in found if each in expected] == expected
    assert len(found) < looks
    assert sparing.look().to_json() == full.look().to_json()
    assert decisions(sparing) == decisions(full)
    assert sparing.state.decisions == full.state.decisions
    assert [each.dropped for each in sparing.effects] == [each.dropped for each in full.effects]
    assert sparing.pacer == full.pacer
    assert stored(sparing) == stored(full)
