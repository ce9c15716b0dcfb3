"""With no one to look after it: contracts change, canaries come, and logs hold old lines."""

import json
import time
from unittest.mock import Mock

import pytest

from monitor.errors import InputError
from monitor.rollout.status import Timing
from monitor.service import contracts
from monitor.service.contracts import ContractFiles
from monitor.service.verify import _basis, rerun
from tests.parts import traffic
from tests.parts.process import eventually
from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import NAME, contract


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(contracts, "_POLL_SECONDS", 0)
    (folder := tmp_path / "contracts").mkdir()
    (folder / "other.toml").write_text(contract("other", more="[events]\nwhere.team = 'b'"))
    return folder


def watching(folder):
    monitor = ThreadedMonitor(folder.parent, files=ContractFiles([folder]))
    monitor.contracts = []
    return monitor


def names(monitor):
    return {status.report.experiment for status in monitor.service.statuses()}


def margin(monitor):
    return monitor.report(NAME)["metrics"]["error"]["margin"]["absolute"]


def test_a_folder_is_read_again_and_an_edit_waits_for_the_next_run(folder):
    with watching(folder) as monitor:
        (folder / "shop.toml").write_text(contract())
        eventually(lambda: names(monitor) == {NAME, "other"})
        (folder / "shop.toml").write_text(contract().replace("0.05", "0.06"))
        eventually(lambda: margin(monitor) == 0.06)  # No canary had come, so there was no release.
        monitor.write(100)
        monitor.wait_for(NAME, events=100)
        (folder / "shop.toml").write_text(contract().replace("0.05", "0.07"))
        eventually(lambda: monitor.service.contract(NAME).metrics["error"].margin.absolute == 0.07)
        assert margin(monitor) == 0.06
        monitor.change("start", run="v2").raise_for_status()
        assert margin(monitor) == 0.07


@pytest.mark.parametrize("text", ["name = ", contract(), f'webhook = "X"\n{contract("third")}'])
def test_a_bad_file_holds_only_itself(folder, text):
    (folder / "shop.toml").write_text(contract())
    with watching(folder) as monitor:
        (folder / "third.toml").write_text(text)
        eventually(lambda: len(monitor.service.contract_errors) == 1)
        monitor.restart()
        monitor.write(1000, 0.5)
        monitor.wait_for(NAME, "stop")
        assert "third" in str(monitor.service.contract_errors[0])
        (folder / "third.toml").unlink()
        eventually(lambda: not monitor.service.contract_errors)
        assert names(monitor) == {NAME, "other"}


def test_a_canary_is_watched_to_its_end_though_its_file_is_gone(folder, monkeypatch):
    (folder / "shop.toml").write_text(contract())
    with watching(folder) as monitor:
        monitor.write(100)
        monitor.wait_for(NAME, events=100)
        (folder / "shop.toml").unlink()
        monitor.restart()
        assert monitor.wait_for(NAME, "continue")["finished_at"] is None
        monitor.write(1000, 0.5, first=100)
        monitor.wait_for(NAME, "stop")
        monitor.restart()
        monitor.service.tick()
        gate = monitor.http.post("/v1/gates/argo", json={"experiment": NAME})
        assert gate.json()["verdict"] == "stop"
        monkeypatch.setattr("monitor.service.catalog._STOP_SHOWS_SECONDS", 0)
        eventually(lambda: names(monitor) == {"other"})
        assert monitor.share() == 0


def test_an_empty_folder_is_an_error(tmp_path):
    texts, (error,) = ContractFiles([tmp_path]).load()
    assert (texts, type(error), "holds no contract" in str(error)) == ([], InputError, True)


def test_the_next_canary_begins_a_run_by_itself_and_is_sent_no_users(tmp_path):
    now = time.time()
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.write(200, start=now - 400)
        monitor.wait_for(NAME, events=200)
        monitor.change("finish").raise_for_status()
        monitor.write(600, first=1000, start=now - 380)  # The finished canary lingers.
        monitor.write(300, first=2000, start=now - 320, step=1, share=0)
        scout = eventually(lambda: monitor.service._autostart.scouts.get(NAME))
        eventually(lambda: scout._controls >= 300)
        assert monitor.report(NAME)["finished_at"]
        monitor.write(100, first=3000, start=now - 15)
        eventually(lambda: (monitor.report(NAME)["run"] or "").startswith("auto~"))
        assert monitor.share() == 0
        monitor.write(1000, 0.5, first=4000, start=time.time())
        monitor.wait_for(NAME, "stop")


def test_a_promotion_does_not_pass_the_next_release(tmp_path):
    now = time.time()
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.write(4000, start=now - 400, step=0.01)
        monitor.wait_for(NAME, "promote", 4000)
        eventually(lambda: monitor.service._autostart.scouts.get(NAME))
        alone = traffic.events(300, first=5000, start=now - 320, step=1, share=0)
        traffic.append(monitor.file, (event | {"share": 0} for event in alone))
        monitor.write(100, first=6000, start=now - 15)
        eventually(lambda: monitor.report(NAME)["run"])
        assert monitor.report(NAME)["verdict"] == "continue"


@pytest.mark.parametrize(
    ("rollout", "promoted"), [("", False), ("automatic = true", False), ("", True)]
)
def test_a_canary_that_outlasts_its_run_is_told_of_unless_it_passed(tmp_path, rollout, promoted):
    def unwatched():
        return f'canary_unwatched{{experiment="{NAME}"}} 1.0' in monitor.http.get("/metrics").text

    with ThreadedMonitor(tmp_path, contract(rollout=rollout)) as monitor:
        if promoted:
            monitor.change("override", verdict="promote", reason="Sure").raise_for_status()
        monitor.change("finish").raise_for_status()
        scout = eventually(lambda: monitor.service._autostart.scouts.get(NAME))
        monitor.write(200, start=time.time())  # Routers may take two minutes.
        eventually(lambda: scout._control_at > 0)
        assert not unwatched()
        monitor.write(200, first=1000, start=time.time() + 30, step=1)
        eventually(lambda: scout.sees_split(time.time()))
        assert unwatched() != promoted
        assert not scout.sees_split(time.time() + 121)


def test_an_old_rollout_in_the_log_gives_way_to_todays(tmp_path):
    monitor = ThreadedMonitor(tmp_path, contract(shares="[0.2, 0.5]", rollout="automatic = true"))
    traffic.append(monitor.file, (event | {"share": 0.5} for event in traffic.events(4000)))
    with monitor:
        eventually(lambda: monitor.report(NAME)["run"])
        assert (monitor.wait_for(NAME, "continue", 0)["published_share"]) == 0.2


def test_lines_from_before_a_start_are_no_evidence_whatever_their_dates(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.write(4000, start=time.time() + 7200)  # In local time, east of UTC.
        monitor.change("start", run="v2", share=0.5).raise_for_status()
        monitor.write(50, first=5000, start=time.time() + 7600)
        assert monitor.wait_for(NAME, events=50)["verdict"] == "continue"
        monitor.change("stop", reason="Enough").raise_for_status()
        (*_, record) = monitor.service.store.records(NAME, "v2", 10)
        again = rerun(monitor.service.contract(NAME), _basis(record), monitor._origin)
        assert again.events.control + again.events.canary == 50


def test_stray_lines_hold_only_the_service_that_they_name(tmp_path):
    terms = [contract(name, more=f"[events]\nwhere.app = '{name}'") for name in (NAME, "search")]
    with ThreadedMonitor(tmp_path, *terms) as monitor:
        for name in (NAME, "search"):
            traffic.append(monitor.file, (event | {"app": name} for event in traffic.events(200)))
        with monitor.file.open("a") as file:
            file.write(f"{json.dumps({'app': 'Search', 'arm': 'canary'})[:-3]}\nTraceback\n" * 50)
        eventually(lambda: monitor.report("search")["rejected"].get("not_json") == 50)
        eventually(lambda: monitor.report(NAME)["rejected"] == {"filtered": 300})


def test_a_log_that_cannot_be_read_between_two_runs_shows_as_lag(tmp_path, monkeypatch):
    def lagging():
        return f'canary_lagging{{experiment="{NAME}"}} 1.0' in monitor.http.get("/metrics").text

    with ThreadedMonitor(tmp_path, contract(), timing=Timing(max_lag=0.5)) as monitor:
        monitor.change("finish").raise_for_status()
        eventually(lambda: monitor.service._autostart.scouts.get(NAME))
        monkeypatch.setattr("monitor.sources.follow.FollowedFile._read", Mock(side_effect=OSError))
        eventually(lagging)
        monkeypatch.undo()
        eventually(lambda: not lagging())
