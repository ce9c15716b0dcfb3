"""The client in processes that fork, or that are monkey-patched before or after it is made."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.client.test_sending import read
from tests.parts.process import Server, eventually
from tests.parts.stand_in import stand_in
from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import NAME

APP = """
import os
if os.environ["PATCH"] == "early":
    from gevent import monkey
    monkey.patch_all()
from monitor.client import Client

client = Client("checkout", os.environ["URL"], kafka=os.environ["KAFKA"], topic=os.environ["TOPIC"])
assert client.wait(60)
client.record("preloaded", client.assign(None))

def app(request, respond):
    arm = client.assign(user := request["PATH_INFO"][1:])
    if user:
        client.record(user, arm)
        assert user == "last" or client.flush(30)
    respond("200 OK", [])
    return [str(arm.share).encode()]
"""


class Gunicorn(Server):
    def __init__(self, folder, **environment):
        super().__init__(folder)
        (folder / "shop.py").write_text(APP)
        self.environment = os.environ | environment
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def start(self):
        command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "--preload", "shop:app"]
        command += ["--bind", self.address, "--pythonpath", self.folder, "--no-control-socket"]
        self.launch(command, lambda: "Booting worker" in self.log, self.environment)


@pytest.mark.parametrize("patch", ["late", "early"])
def test_under_gunicorn_with_gevent_and_preload(broker, tmp_path, patch):
    topic = broker.create_topic()
    with ThreadedMonitor(tmp_path) as monitor:
        settings = {"PATCH": patch, "URL": monitor.url, "KAFKA": broker.address, "TOPIC": topic}
        with Gunicorn(tmp_path / "app", **settings) as app, app.http:
            assert app.http.get("/first").text == "0.5"
            monitor.change("share", share=0.2)
            eventually(lambda: app.http.get("/").text == "0.2", 15)
            app.http.get("/second").raise_for_status()
            app.http.get("/last").raise_for_status()
            app.http.close()
            assert app.stop() == 0

    # A slow send that the fork copies arrives twice. It keeps its id, and so counts once.
    sent = [(key, event["event_id"]) for key, event in read(broker, topic)]
    keys = sorted(key for key, _ in set(sent))
    assert keys == [b"first", b"last", b"preloaded", b"second"], app.log
    assert sum(key != b"preloaded" for key, _ in sent) == 3
    assert "Traceback" not in app.log


WORKERS = """
import logging, multiprocessing, os, random, sys, threading
# As in a server written in C, none of our hooks runs. A fork that did not even reset the
# interpreter's own lock would hang now and then, whatever we did.
os.register_at_fork = lambda **hooks: None
from monitor.client import Client

client = Client("checkout", sys.argv[1], events=sys.argv[1])
def serve(user):
    client.record(user, client.assign(user))

assert client.wait(60)
worker = multiprocessing.get_context("fork").Process(target=serve, args=["multiprocessing"])
worker.start()
worker.join()
if os.fork() == 0:
    serve("untold")
    os._exit(not client.flush(30))
assert os.wait()[1] == 0
"""


def test_workers_that_skip_pythons_hooks_lose_nothing():
    with stand_in() as monitor:
        monitor.answer = 200, json.dumps({"share": 0.5, "salt": NAME}).encode()
        subprocess.run([sys.executable, "-c", WORKERS, monitor.url], check=True, timeout=90)

    assert [event["user_id"] for event in monitor.posted] == ["multiprocessing", "untold"]


MIDWAY = """
import os, sys, threading, time
from monitor.client import Client, follower

held, fetch = threading.Lock(), follower.fetch
def slow_fetch(*arguments):
    with held:  # As the resolver and OpenSSL hold theirs.
        time.sleep(0.2)
    return fetch(*arguments)

follower.fetch = slow_fetch
client = Client("checkout", sys.argv[1])
while not held.locked():
    time.sleep(0.001)
if os.fork() == 0:
    os._exit(not held.acquire(timeout=5))
assert os.wait()[1] == 0
"""


def test_a_fork_copies_no_request_that_is_under_way():
    with stand_in() as monitor:
        subprocess.run([sys.executable, "-c", MIDWAY, monitor.url], check=True, timeout=90)
