import hashlib
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from monitor.cli import app
from monitor.contract import Contract
from tests.parts.command import monitor

COMMANDS = list(typer.main.get_group(app).commands)
CONTRACT = """
name = "checkout"
assignment.scheme = "sha256"
metrics.error = { kind = "rate", better = "lower", margin = { relative = 0.25 } }
"""


@pytest.fixture
def contract(tmp_path):
    (path := tmp_path / "contract.toml").write_text(CONTRACT)
    return path


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_an_example(command):
    done = monitor(*command.split(), "--help")
    assert done.code == 0
    assert f"monitor {command}" in done.out.partition("Example")[2]


def test_help_loads_nothing_heavy():
    script = f"""
import contextlib, sys
from monitor.cli import main
for command in {COMMANDS}:
    sys.argv = ["monitor", command, "--help"]
    with contextlib.suppress(SystemExit):
        main()
sys.exit(str({{"numpy", "pyarrow", "kafka", "starlette"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b"set()\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Usage"),
        (["asign"], "No such command"),
        (["replay", "only.toml"], "Missing argument"),
        (["replay", "absent.toml", "log.csv"], "absent.toml: No such file"),
        (["demo", "nothing"], "choose from errors, harmless"),
    ],
)
def test_bad_usage_exits_with_2(words, message):
    done = monitor(*words)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize(("error", "code"), [(ZeroDivisionError, 70), (KeyboardInterrupt, 130)])
def test_a_mishap_is_never_taken_for_a_verdict(monkeypatch, error, code):
    def fail(path):
        raise error

    monkeypatch.delenv("MONITOR_DEBUG", raising=False)
    monkeypatch.setattr(Contract, "load", fail)
    done = monitor("assign", "contract.toml", "--share", "0.5", "alice")
    assert done.code == code
    assert "Traceback" not in done.err


def test_a_closed_pipe_is_not_taken_for_a_stop(contract):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "monitor", "assign", contract, "--share", "0.5", "alice"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("run", "salt"), [([], "checkout"), (["--run", "r7"], "checkout/r7")])
def test_assign_follows_the_published_scheme(contract, run, salt):
    users = [f"üser {number}" for number in range(200)]
    hashes = [hashlib.sha256(f"{salt}:{user}".encode()).hexdigest()[:8] for user in users]
    arms = ["canary" if int(start, 16) < 0.3 * 2**32 else "control" for start in hashes]
    done = monitor("assign", contract, *run, "--share", 0.3, *users)
    assert done.out.splitlines() == [f"{u}\t{arm}" for u, arm in zip(users, arms, strict=True)]


def test_assign_refuses_what_it_cannot_know(contract):
    assert "write 0.05" in monitor("assign", contract, "--share", 5, "alice").err
    assert "not a user id" in monitor("assign", contract, "--share", 0.5, "-").err
    contract.write_text(CONTRACT.replace("sha256", "observed"))
    assert 'scheme = "sha256"' in monitor("assign", contract, "--share", 0.5, "alice").err


def test_a_command_does_not_import_pandas_for_arrow():
    script = """
import contextlib, importlib.util, sys
assert importlib.util.find_spec("pandas")
from monitor.cli import main
sys.argv = ["monitor", "replay", "absent.toml", "absent.csv"]
with contextlib.suppress(SystemExit):
    main()
print("pyarrow" in sys.modules, "pandas" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert done.stdout == b"True False\n"


def test_it_tells_its_version():
    assert monitor("--version").out.strip() == version("canary-monitor")
