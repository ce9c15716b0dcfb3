import csv
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from monitor.assignment import bucket
from monitor.client import Client
from tests.parts.process import eventually
from tests.parts.stand_in import stand_in

USERS = [f"user-{number}" for number in range(500)]


@pytest.fixture
def monitor():
    with stand_in() as server:
        yield server


def publish(monitor, share, **more):
    monitor.answer = 200, json.dumps({"share": share, "salt": "shop/v2", **more}).encode()


def polled_again(monitor):
    seen = len(monitor.paths)
    eventually(lambda: len(monitor.paths) > seen + 2, every=0.01)


def canaries(client):
    return {user for user in USERS if client.assign(user).is_canary}


def test_it_follows_the_published_share_and_labels(monitor):
    publish(monitor, 0.1, control="v1", canary="v2")
    with Client("shop", monitor.url, poll_seconds=0.01) as client:
        assert client.wait(60)
        early, served = canaries(client), client.assign("user-0")
        assert early == {user for user in USERS if bucket("shop/v2", user) < 0.1}
        assert {client.assign(user).label for user in USERS} == {"v1", "v2"}

        publish(monitor, 0.5)
        eventually(lambda: client.share == 0.5)
        assert canaries(client) > early
        assert served.share == 0.1

        publish(monitor, 0)
        eventually(lambda: not canaries(client))
    assert set(monitor.paths) == {"/v1/experiments/shop/share"}


@pytest.mark.parametrize(
    "answer",
    [
        (404, b'{"error": "no such experiment"}'),
        (500, b""),
        (200, b"<html>sign in</html>"),
        (200, b'{"share": 50, "salt": "s"}'),
        (200, b'{"share": NaN, "salt": "s"}'),
        (200, b'{"share": null, "salt": "s"}'),
        (200, b'{"share": 1, "salt": "s", "scheme": "unleash"}'),
    ],
)
def test_it_keeps_the_last_share_through_a_bad_answer_and_warns_once(monitor, answer, caplog):
    publish(monitor, 0.25)
    with Client("shop", monitor.url, poll_seconds=0.01) as client:
        assert client.wait(60)
        before = canaries(client)
        monitor.answer = answer
        eventually(lambda: caplog.text)
        polled_again(monitor)
        assert canaries(client) == before
        assert caplog.text.count("stays at 0.25") == 1

        publish(monitor, 0.5)
        eventually(lambda: client.share == 0.5)


def test_it_keeps_the_last_share_when_the_monitor_dies(caplog):
    with stand_in() as monitor:
        publish(monitor, 0.25)
        client = Client("shop", monitor.url, fallback_share=1, poll_seconds=0.01)
        assert client.wait(60)
    with client:
        eventually(lambda: "stays at 0.25" in caplog.text)
        assert client.share == 0.25


def test_a_monitor_that_never_answers_delays_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        started = time.monotonic()
        with Client("shop", f"http://127.0.0.1:{silent.getsockname()[1]}") as client:
            assert not canaries(client)
            assert not client.wait(0.05)
        assert time.monotonic() - started < 4  # Less than the one request's timeout.


def test_the_fallback_splits_as_the_routers_do(monitor):
    monitor.answer = 503, b""
    with (Path(__file__).parents[2] / "deploy/assignment/vectors.tsv").open(
        encoding="utf-8"
    ) as file:
        for row in csv.DictReader(file, delimiter="\t"):
            with Client(row["salt"], monitor.url, fallback_share=float(row["share"])) as client:
                assert client.assign(row["user"]).label == row["arm"]


def test_ids_are_read_as_the_monitor_reads_them(monitor):
    publish(monitor, 0.5)
    with Client("shop", monitor.url) as client:
        assert client.wait(60)
        for number in range(50):
            assert (
                client.assign(number) == client.assign(f"{number}") == client.assign(f" {number}\n")
            )
            assert client.assign(float(number)) == client.assign(number)


@pytest.mark.parametrize("user", [None, "", " ", "-", "\ud800", "undefined", "null", float("nan")])
@pytest.mark.parametrize(("share", "expected"), [(0.999999, False), (1, True)])
def test_no_user_gets_the_control_until_the_share_is_1(monitor, user, share, expected):
    with Client("shop", monitor.url, fallback_share=share) as client:
        assert bool(client.assign(user)) is expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monitor": "localhost:9747"}, "must be a URL"),
        ({"fallback_share": 5}, "write 0.05"),
        ({"topic": "requests"}, "both kafka and topic"),
        ({"kafka": "unused", "topic": "t", "producer": {"sasl_password": ""}}, "sasl_password"),
    ],
)
def test_bad_settings_fail_at_start_up(monitor, settings, message):
    with pytest.raises(ValueError, match=message):
        Client("shop", **{"monitor": monitor.url, **settings})


def test_importing_it_loads_nothing_heavy():
    code = "import sys, monitor.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "monitor.assignment" in loaded
    assert not {"numpy", "kafka", "monitor.contract"} & set(loaded)


def test_a_url_with_a_password_is_refused_without_repeating_it(monitor):
    with pytest.raises(ValueError, match="without a user or password") as refusal:
        Client("checkout", monitor.url.replace("//", "//team:hunter2@"))

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("share", "meanwhile"), [(0.5, 0), (1, 1)])
def test_only_a_promoted_canary_is_served_while_the_monitor_stays_away(monitor, share, meanwhile):
    publish(monitor, share)
    with Client("shop", monitor.url, poll_seconds=0.01, max_away_seconds=0.001) as client:
        assert client.wait(60)
        monitor.answer = 503, b""
        polled_again(monitor)
        assert client.share == meanwhile
        publish(monitor, share)
        eventually(lambda: client.share == share)
