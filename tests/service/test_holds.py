"""Doubt never promotes, and never hides a stop."""

import json
import os
import shutil
import threading
import time
from contextlib import closing

import pytest

from monitor.client import Client
from monitor.rollout.status import Timing
from monitor.service import service
from monitor.service.store.database import Store
from monitor.sources.source import Origin
from tests.parts import command, traffic
from tests.parts.process import eventually
from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import NAME, contract


def codes(report):
    return {reason["code"] for reason in report["reasons"]}


class Obstacle:
    """Between the service and its source. Once `action` is set, it runs before each read."""

    action = None

    def wrap(self, origin):
        def open_source(position):
            source = origin.open(position)
            read = source.read
            source.read = lambda paused: (self.action and self.action(), read(paused))[1]
            return source

        return Origin(origin.name, open_source)


@pytest.mark.parametrize(("errors", "verdict"), [(0.05, "continue"), (0.5, "stop")])
def test_an_old_file_does_not_promote_until_traffic_resumes(tmp_path, errors, verdict):
    monitor = ThreadedMonitor(tmp_path)
    monitor.write(4000, errors)
    os.utime(monitor.file, (0, time.time() - 3600))
    with monitor:
        report = monitor.wait_for(NAME, verdict, 4000)
        assert report["source"]["stale"]
        assert codes(report) == ({"stale"} if verdict == "continue" else {"breach"})
        monitor.write(1, first=4000)
        monitor.wait_for(NAME, "promote" if verdict == "continue" else "stop", 4001)


def test_traffic_of_other_experiments_keeps_nothing_fresh(tmp_path):
    with ThreadedMonitor(tmp_path, timing=Timing(stale_after=1)) as monitor:
        monitor.write(4000)
        monitor.wait_for(NAME, events=4000)

        def stale():
            monitor.write(1, labels=("blue", "green"))
            return codes(monitor.report(NAME)) == {"stale"}

        eventually(stale)


def test_a_stuck_reader_holds_a_promotion_and_blocks_no_stop(tmp_path, monkeypatch):
    obstacle, freed = Obstacle(), threading.Event()
    with ThreadedMonitor(tmp_path, timing=Timing(max_lag=0.5), wrap=obstacle.wrap) as monitor:
        monitor.write(4000)
        monitor.wait_for(NAME, "promote")
        obstacle.action = freed.wait
        eventually(lambda: codes(monitor.report(NAME)) == {"lag"})
        assert monitor.http.get("/healthz").status_code == 200
        monkeypatch.setattr(service, "STUCK_SECONDS", 0.2)
        eventually(lambda: monitor.http.get("/healthz").status_code == 503)
        assert monitor.change("stop", reason="Enough").json()["verdict"] == "stop"
        freed.set()


@pytest.mark.parametrize(("errors", "verdict"), [(0.05, "continue"), (0.5, "stop")])
def test_a_dead_reader_holds_a_promotion_and_hides_no_stop(tmp_path, errors, verdict):
    obstacle = Obstacle()
    with ThreadedMonitor(tmp_path, timing=Timing(max_lag=0.5), wrap=obstacle.wrap) as monitor:
        monitor.write(4000, errors)
        assert monitor.wait_for(NAME, events=4000)["verdict"] != "continue"
        obstacle.action = lambda: 1 / 0
        eventually(lambda: monitor.report(NAME)["source"]["problem"])
        eventually(lambda: monitor.report(NAME)["source"]["lagging"])
        report = monitor.report(NAME)
        assert (report["verdict"], "ZeroDiv" in report["source"]["problem"]) == (verdict, True)


def test_a_failure_in_one_run_spares_the_others_and_loses_nothing(tmp_path):
    with ThreadedMonitor(tmp_path, contract(), contract("other")) as monitor:
        monitor.write(500)
        monitor.wait_for(NAME, events=500)
        monitor.service.current(NAME).runner.engine.look = lambda: 1 / 0
        monitor.write(3500, first=500)
        monitor.wait_for("other", "promote", 4000)
        eventually(lambda: "lag" in codes(monitor.report(NAME)))
        monitor.restart()
        assert monitor.wait_for(NAME, "promote", 4000)["rejected"] == {}


def test_a_stop_that_cannot_be_stored_is_not_published(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.wait_for(NAME)
        monitor.service.store._query("PRAGMA query_only = ON")
        monitor.write(2000, 0.5)
        assert "cannot be kept" in str(eventually(lambda: monitor.failure))
        assert monitor.service.status(NAME).report.verdict == "continue"
        monitor.restart()
        monitor.wait_for(NAME, "stop", 2000)


@pytest.mark.parametrize(("errors", "verdict"), [(0.05, "continue"), (0.5, "stop")])
def test_while_the_state_loads_a_stop_is_served_and_a_promotion_held(
    tmp_path, monkeypatch, errors, verdict
):
    loaded, changes = threading.Event(), Store.changes
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.write(4000, errors)
        before = monitor.wait_for(NAME, events=4000)
        monkeypatch.setattr(Store, "changes", lambda *given: loaded.wait(60) and changes(*given))
        monitor.restart()
        report = monitor.report(NAME)
        loaded.set()
        assert (report["verdict"], report["users"]) == (verdict, before["users"])
        monitor.wait_for(NAME, before["verdict"], 4000)


def test_a_gap_holds_across_restarts(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.write(100)
        monitor.wait_for(NAME, events=100)
        monitor.kill()
        monitor.file.unlink()
        monitor.write(4000, first=100)
        for _ in range(2):
            monitor.restart()
            assert codes(monitor.wait_for(NAME, "continue", 4100)) == {"gap"}


def test_bad_messages_are_counted_and_too_many_hold(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.file.write_text("<html>\n" * 200)
        monitor.write(4000)
        report = monitor.wait_for(NAME, "continue", 4000)
        assert report["rejected"] == {"not_json": 200}
        unreadable = f'canary_unreadable_events_total{{experiment="{NAME}"}} 200.0'
        assert unreadable in monitor.http.get("/metrics").text


def test_a_misspelt_field_is_named_beside_those_seen(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        sent = traffic.events(1000)
        traffic.append(monitor.file, [{"failed": event.pop("error"), **event} for event in sent])
        report = monitor.wait_for(NAME, "continue", 1000)
        assert any("failed" in reason["message"] for reason in report["reasons"])


def test_an_edited_contract_applies_from_the_next_run(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.contracts = [contract(shares="[0.4]")]
        monitor.restart()
        monitor.write(4000)
        assert monitor.wait_for(NAME, "promote", 4000)["published_share"] == 0.5
        assert monitor.change("start", run="v2").json()["published_share"] == 0.4


@pytest.mark.parametrize(
    ("late", "errors", "verdict", "code"),
    [(5 * 3600, 0.5, "stop", "breach"), (5 * 3600, 0.01, "continue", "clock")],
)
def test_a_log_in_local_time_can_stop_a_canary_and_cannot_pass_one(
    tmp_path, late, errors, verdict, code
):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("start", run="v2", share=0.5)
        monitor.wait_for(NAME)
        monitor.write(2000, errors, start=time.time() - late, step=0)
        monitor.wait_for(NAME, verdict, 2000)
        monitor.restart()
        assert codes(monitor.wait_for(NAME, verdict, 2000)) == {code}
        record = monitor.http.get(f"/v1/experiments/{NAME}/records").json()["records"][-1]
    (file := tmp_path / "record.json").write_text(json.dumps(record))
    assert command.monitor("verify", file, "--follow", monitor.file).code == 0


def test_a_stop_is_not_dated_before_the_events_that_caused_it(tmp_path):
    """Or the rest of them, read a moment later, would seem to come after the rollback."""
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("start", run="v2", share=0.5)
        monitor.wait_for(NAME)
        with monitor.service.current(NAME).lock:  # No tick comes between the events and their look.
            monitor.write(1000, 0.5, start=(served_at := time.time()), step=0)
        monitor.wait_for(NAME, "stop", 1000)
        monitor.write(1000, 0.5, first=1000, start=served_at, step=0)
        assert monitor.wait_for(NAME, "stop", 2000)["rejected"] == {}


@pytest.mark.parametrize(
    ("arm", "errors", "verdict", "code"),
    [("canary", 0.5, "stop", "breach"), ("control", 0.01, "continue", "clock")],
)
def test_one_version_alone_may_log_local_times(tmp_path, arm, errors, verdict, code):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("start", run="v2", share=0.5)
        monitor.wait_for(NAME)
        events = traffic.events(2000, errors, start=time.time(), step=0)
        traffic.append(
            monitor.file, (e | {"ts": e["ts"] - 5 * 3600 * (e["arm"] == arm)} for e in events)
        )
        assert codes(monitor.wait_for(NAME, verdict, 2000)) == {code}


def test_events_of_the_last_release_that_come_late_are_not_taken_for_local_times(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("start", run="v2", share=0.5)
        monitor.wait_for(NAME)
        monitor.write(2000, 0.5, start=time.time() - 2 * 3600 - 1900, step=1)
        written = time.time()
        eventually(lambda: monitor.report(NAME)["source"]["caught_up_at"] > written)
        assert monitor.report(NAME)["events"] == {"control": 0, "canary": 0}


def test_a_client_tells_a_new_state_of_the_stop_that_it_has_lost(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("stop", reason="It corrupts data").raise_for_status()
        with closing(Client(NAME, monitor.url, poll_seconds=0.05)) as client:
            assert client.wait(5)
            monitor.kill()
            shutil.rmtree(tmp_path / "state")
            monitor.start()
            eventually(lambda: "lost_state" in codes(monitor.report(NAME)))
            assert (client.share, monitor.share()) == (0, 0)
            monitor.change("share", share=0.5).raise_for_status()
            eventually(lambda: client.share == 0.5)
