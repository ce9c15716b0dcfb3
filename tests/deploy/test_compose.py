import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.tools import DEPLOY, run
from tests.parts.monitor import Monitor

FOLDER = DEPLOY / "compose"


def configuration(token):
    words = ["--env-file", os.devnull, "-f", FOLDER / "compose.yaml", "config", "--format=json"]
    return json.loads(run("docker-compose", *words, MONITOR_TOKEN=token))


def test_ports_are_on_loopback_and_mounted_files_exist():
    services = configuration("a-token")["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    mounts = [mount for service in services for mount in service.get("volumes", [])]

    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 4
    assert [Path(m["source"]).is_file() for m in mounts if m["type"] == "bind"] == [True] * 7


def test_there_is_no_default_token():
    with pytest.raises(AssertionError, match="MONITOR_TOKEN"):
        configuration("")


def test_prometheus_and_alertmanager_accept_their_settings(tmp_path):
    shutil.copy(FOLDER / "prometheus.yml", tmp_path)
    shutil.copy(DEPLOY / "prometheus/alerts.yml", tmp_path)
    routes = ["config", "routes", "test", f"--config.file={FOLDER / 'alertmanager.yml'}"]

    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
    assert run("amtool", *routes, "severity=page").strip() == "pager"
    assert run("amtool", *routes, "severity=warning").strip() == "chat"


@pytest.mark.long
def test_the_demo_traffic_has_its_bad_release_stopped(broker, tmp_path):
    topic, contract = broker.create_topic(partitions=3), (FOLDER / "checkout.toml").read_text()
    contract = "alpha = 0.001\n" + contract  # The traffic is not seeded.
    with Monitor(tmp_path, [contract], ["--kafka", broker.address, "--topic", topic]) as monitor:
        command = [sys.executable, FOLDER / "traffic.py", monitor.url, broker.address, topic]
        with subprocess.Popen(command, env=monitor.environment) as traffic:
            try:
                report = monitor.wait_for("checkout", "stop", seconds=60)
            finally:
                traffic.kill()

    assert report["run"].startswith("bad-")
    assert [(each["code"], each["metric"]) for each in report["reasons"]] == [("breach", "errors")]
