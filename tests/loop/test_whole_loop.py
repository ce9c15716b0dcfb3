"""An application with the client, Kafka, the monitor, Prometheus, Alertmanager and a receiver."""

import json
import random
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import yaml

from monitor.client import Client
from tests.deploy.tools import DEPLOY
from tests.parts.monitor import Monitor
from tests.parts.process import eventually
from tests.parts.prometheus import Alertmanager, Prometheus
from tests.parts.stand_in import stand_in

CONTRACT = """
name = "checkout"
alpha = 0.0001  # Timing differs from run to run, so the test must not be wrong by chance.
assignment.scheme = "sha256"
rollout = { shares = [0.01, 0.1, 0.5], min_users = 30, min_duration = "1s", automatic = true }
metrics.error = { kind = "rate", better = "lower", margin = { relative = 0.5, absolute = 0.05 } }
"""


class Shop:
    """Serves up to 2,500 requests a second, also while releases begin and end."""

    def __init__(self, client):
        self.client, self.open = client, True
        self.error_rates = {}  # By the version's label.
        self.served = []  # Each request's user and arm.

    def serve(self):
        rng = random.Random(6)
        while self.open:
            for user in rng.choices(range(10_000), k=50):
                arm = self.client.assign(user)
                error = rng.random() < self.error_rates.get(arm.label, 0.02)
                self.client.record(user, arm, error=error)
                self.served.append((user, arm))
            time.sleep(0.02)


@contextmanager
def shop_with(client):
    shop = Shop(client)
    thread = threading.Thread(target=shop.serve)
    thread.start()
    try:
        yield shop
    finally:
        shop.open = False
        thread.join()


def shares_of(shop, label):
    return {arm.share for _, arm in shop.served if arm.label == label}


def routing_to(receiver):
    """The compose file's routes, with the pager sending to `receiver`."""
    settings = yaml.safe_load((DEPLOY / "compose/alertmanager.yml").read_text())
    settings["route"]["group_interval"] = "1s"
    settings["receivers"][0]["webhook_configs"] = [{"url": receiver.url}]
    return settings


def pages(receiver, status):
    alerts = [alert for post in receiver.posted for alert in post["alerts"]]
    return {
        (alert["labels"]["alertname"], alert["labels"]["experiment"])
        for alert in alerts
        if alert["status"] == status
    }


def check_dashboard(prometheus):
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert len(queries) > 20
    for query in queries:
        query = query.replace("$experiment", "checkout").replace("$metric", "error")
        assert prometheus.query(query.replace("$__rate_interval", "1m")), query
    return True


def test_three_releases_under_one_contract(broker, tmp_path):
    topic = broker.create_topic(partitions=3)
    with ExitStack() as parts:
        start = parts.enter_context
        receiver = start(stand_in())
        source = ["--kafka", broker.address, "--topic", topic]
        monitor = start(Monitor(tmp_path / "monitor", [CONTRACT], source))
        alerts = start(Alertmanager(tmp_path / "alerts", routing_to(receiver)))
        rules = [DEPLOY / "prometheus/alerts.yml"]
        prometheus = start(
            Prometheus(tmp_path / "series", [monitor.address], rules, alerts.address)
        )
        client = start(
            Client("checkout", monitor.url, kafka=broker.address, topic=topic, poll_seconds=0.2)
        )
        shop = start(shop_with(client))

        def release(run, control, canary):
            body = {"run": run, "control": control, "canary": canary}
            return monitor.http.post("/v1/experiments/checkout/start", json=body).json()

        # A bad release is rolled back at 1%, and someone is paged.
        shop.error_rates["v2"] = 0.6
        release("first", "v1", "v2")
        report = monitor.wait_for("checkout", "stop")
        assert [reason["code"] for reason in report["reasons"]] == ["breach"]
        eventually(lambda: client.share == 0)
        assert shares_of(shop, "v2") == {0.01}
        eventually(lambda: pages(receiver, "firing"))
        eventually(lambda: check_dashboard(prometheus), every=0.5)

        # A good one climbs to 100%, and no user goes back.
        begun = len(shop.served)
        release("second", "v1", "v3")
        monitor.wait_for("checkout", "promote", seconds=90)
        eventually(lambda: shop.served[-5_000][1].share == 1)
        shares, arms = {}, defaultdict(list)
        for user, arm in shop.served[begun:]:
            shares[arm.share] = True
            arms[user].append(arm.is_canary)
        assert [share for share in shares if share] == [0.01, 0.1, 0.5, 1]
        assert all(seen == sorted(seen) for seen in arms.values())
        assert sum(len(set(seen)) == 2 for seen in arms.values()) > 1_000
        eventually(lambda: pages(receiver, "resolved"))

        # The next inherits nothing, though the shop is still at 100% as it begins.
        assert release("third", "v3", "v4")["verdict"] == "continue"
        eventually(lambda: len(shares_of(shop, "v4") - {1}) > 1, 90)
        assert {0.01, 0.1} <= shares_of(shop, "v4"), monitor.report("checkout")["reasons"]

        assert pages(receiver, "firing") == {("CanaryBreach", "checkout")}
        assert client.dropped == {}
