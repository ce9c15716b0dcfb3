"""`monitor run`, and the commands that call it."""

import json
import socket
import sys
import threading

import pytest

from monitor.cli import main
from tests.parts import traffic
from tests.parts.monitor import TOKEN, Monitor
from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import NAME, contract


@pytest.fixture
def monitor(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        yield monitor


@pytest.fixture
def command(monitor, monkeypatch, capsys):
    monkeypatch.setenv("MONITOR_URL", monitor.url)
    monkeypatch.setenv("MONITOR_TOKEN", TOKEN)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["monitor", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return command


def test_a_release_from_start_to_finish(monitor, command):
    assert command("start", NAME, "--run", "v2", "--share", "0.5")[0] == 0
    assert command("wait", NAME, "--timeout", "0")[0] == 3
    assert command("wait", NAME, "--run", "v3", "--timeout", "0")[0] == 3
    later = threading.Timer(0.2, monitor.write, [4000], {"start": 4e9})
    later.start()
    assert command("wait", NAME, "--run", "v2", "--for", "promote", "--timeout", "30s")[0] == 0
    assert "PROMOTE" in command("status", NAME)[1]
    assert command("status")[1].startswith(f"{NAME} (run v2): promote, published share 50%")

    assert command("stop", NAME, "--reason", "Wrong [bold]currency")[0] == 0
    code, said = command("wait", NAME)
    assert (code, "Wrong [bold]currency" in said) == (1, True)
    assert command("override", NAME, "--verdict", "promote", "--reason", "It was right")[0] == 0
    assert command("wait", NAME)[0] == 0
    assert command("override", NAME, "--clear")[0] == 0
    assert command("finish", NAME)[0] == 0
    assert json.loads(command("status", NAME, "--json")[1])["verdict"] == "stop"
    assert command("wait", NAME, "--run", "-")[0] == 3  # Finished, so there is no use in waiting.


def test_a_finished_promotion_passes_only_whoever_names_its_run(monitor, command):
    monitor.write(4000)
    monitor.wait_for(NAME, "promote", 4000)
    assert command("finish", NAME)[0] == 0
    assert [command("wait", NAME, *run)[0] for run in ([], ["--run", "-"])] == [3, 0]


def test_contracts_are_added_shared_and_retired(tmp_path, command):
    (tmp_path / "suche.toml").write_text(contract("größe"), encoding="utf-8-sig")
    assert command("add", tmp_path / "suche.toml")[0] == 0
    assert "published share 25%" in command("share", "größe", "0.25")[1]
    assert "unbounded" in command("status", "größe")[1]
    assert command("retire", "größe")[0] == 0
    assert command("wait", "größe")[0] == 2


def test_mistakes_exit_2_with_their_cause(command, monkeypatch):
    for words, cause in [
        (["share", NAME, "25"], "write 0.25"),
        (["start", NAME, "--run", "a b"], "letters"),
        (["start", NAME, "--run", "a", "--canary", "Control"], "different labels"),
        (["override", NAME], "--clear"),
        (["wait", NAME, "--timeout", "soon"], "not a duration"),
        (["status", "--url", "file:///events.jsonl"], "http://"),
    ]:
        code, said = command(*words)
        assert (code, cause in said) == (2, True), said
    monkeypatch.delenv("MONITOR_TOKEN")
    assert command("stop", NAME) == (2, "error: a change needs the MONITOR_TOKEN\n")


def test_a_dead_monitor_passes_nothing(command):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert command("wait", NAME, "--url", url, "--timeout", "0")[0] == 3
        assert command("status", "--url", url)[0] == 2


def test_run_follows_a_file_that_comes_later_and_keeps_its_state_to_itself(tmp_path):
    file = tmp_path / "events.jsonl"
    with Monitor(tmp_path, [contract()], ["--follow", file]) as monitor:
        traffic.append(file, traffic.events(4000))
        monitor.wait_for(NAME, "promote", 4000)
        second = monitor.command(*monitor.arguments)
        assert (second.returncode, "another monitor" in second.stderr) == (2, True)
        both = monitor.command(*monitor.arguments, "--topic", "events")
        assert (both.returncode, "give either" in both.stderr) == (2, True)
        assert monitor.stop() == 0
        assert not any(word in monitor.log for word in (TOKEN, "user-", "Traceback"))
