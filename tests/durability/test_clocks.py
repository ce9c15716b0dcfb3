"""Late events and wild clocks, through the service."""

import pytest

from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import LONG_AGO, NAME, append, contract, events

WINDOW = """
[metrics.failed]
field = "error"
role = "exploratory"
kind = "rate"
better = "lower"
per_user = "any"
window = "8m"
"""


@pytest.mark.parametrize("wild", [0, LONG_AGO - 86_400 * 400, LONG_AGO + 100, 4e9])
def test_a_wild_or_late_time_moves_no_stage_window_or_budget(tmp_path, wild):
    patient = contract(rollout='max_duration = "1h"', more=WINDOW)
    sent = events(4000)  # They span 400 seconds.
    for at in (2000, 3999):
        sent[at] = {**sent[0], "event_id": at, "ts": wild}
    with ThreadedMonitor(tmp_path, patient.replace("duration = 0", 'duration = "10m"')) as monitor:
        append(monitor.file, sent)
        report = monitor.wait_for(NAME, "continue", 4000)
    (stage,) = report["stages"]
    assert stage["ended_at"] - stage["started_at"] == pytest.approx(400, abs=1)
    assert [reason["code"] for reason in report["reasons"]] == ["min_duration"]
    assert sent[0]["arm"] == "control"
    assert report["metrics"]["failed"]["canary"] is None, "no other user's window has closed"
