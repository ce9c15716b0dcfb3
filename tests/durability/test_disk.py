"""`monitor run` as a process, when its state cannot be written, read or had."""

import pytest

from tests.durability.forked import ForkedMonitor
from tests.parts import traffic
from tests.parts.traffic import NAME, contract


@pytest.fixture
def monitor(tmp_path):
    traffic.append(file := tmp_path / "events.jsonl", traffic.events(1000, 0.5))
    with ForkedMonitor(tmp_path, [contract()], ["--follow", file, "--checkpoint-every", 0]) as made:
        made.wait_for(NAME, "stop", 1000)
        yield made
    assert "Traceback" not in made.log


def test_a_disk_that_fills_ends_it_and_loses_nothing(monitor):
    monitor.kill()
    traffic.append(monitor.folder / "events.jsonl", traffic.events(20_000, first=1000))
    monitor.spawn(most_bytes=(monitor.folder / "state" / "monitor.sqlite").stat().st_size + 50_000)
    assert monitor.exit_code() == 2
    assert "Make room on the disk" in monitor.log.splitlines()[-1]
    monitor.start()
    assert monitor.report(NAME)["verdict"] == "stop"
    assert monitor.wait_for(NAME, "stop", 21_000)["rejected"] == {}


def test_a_second_process_is_refused_and_the_first_goes_on(monitor, tmp_path):
    second = ForkedMonitor(tmp_path / "second", [], [])
    second.arguments = [*monitor.arguments[:-1], second.address]
    second.spawn()
    assert (second.exit_code(), "another monitor is using" in second.log) == (2, True)
    traffic.append(tmp_path / "events.jsonl", traffic.events(5, first=1000))
    monitor.wait_for(NAME, "stop", 1005)


@pytest.mark.parametrize("how", ["torn", "garbled"])
def test_a_damaged_file_is_named_and_left_for_its_backup(monitor, how):
    monitor.child.terminate()  # A kill might leave a journal, which would be rolled into the file.
    assert monitor.exit_code() == 0
    file = monitor.folder / "state" / "monitor.sqlite"
    backup = file.read_bytes()
    damaged = backup[:-20_000] if how == "torn" else backup.replace(b"all/users", b"all/usurs")
    file.write_bytes(damaged)
    monitor.spawn()
    assert monitor.exit_code() == 2
    assert "the state is damaged" in monitor.log.splitlines()[-1]
    assert file.read_bytes() == damaged
    file.write_bytes(backup)
    monitor.start()
    monitor.wait_for(NAME, "stop", 1000)
