"""A made-up shop that releases a bad version and a good one by turns, for ever.

Usage: python traffic.py MONITOR_URL KAFKA TOPIC, with MONITOR_TOKEN set.
"""

import itertools
import json
import os
import random
import sys
import time
from urllib.request import Request, urlopen

from monitor.client import Client

USERS = 100_000
REQUESTS_A_SECOND = 500
ERROR_RATE = 0.02
SECONDS_BETWEEN_RELEASES = 60


def call(url: str, body: dict[str, str] | None = None) -> dict[str, object]:
    headers = {
        "Authorization": f"Bearer {os.environ['MONITOR_TOKEN']}",
        "Content-Type": "application/json",
    }
    while True:
        try:
            request = Request(url, json.dumps(body).encode() if body else None, headers)
            with urlopen(request, timeout=10) as answer:
                return json.load(answer)
        except OSError as error:
            print(f"Waiting for the monitor: {error}", flush=True)
            time.sleep(2)


def serve(client: Client, canary_error_rate: float, seconds: int) -> None:
    for _ in range(seconds * 10):
        for user in random.choices(range(USERS), k=REQUESTS_A_SECOND // 10):
            arm = client.assign(user)
            failed = random.random() < (canary_error_rate if arm.is_canary else ERROR_RATE)
            client.record(user, arm, error=failed, latency_ms=random.lognormvariate(4.5, 0.4))
        time.sleep(0.1)


def main(monitor: str, kafka: str, topic: str) -> None:
    experiment = f"{monitor}/v1/experiments/checkout"
    with Client("checkout", monitor, kafka=kafka, topic=topic) as client:
        for kind, error_rate in itertools.cycle([("bad", 8 * ERROR_RATE), ("good", ERROR_RATE)]):
            run = f"{kind}-{time.time():.0f}"
            call(f"{experiment}/start", {"run": run})
            while (action := call(experiment)["action"]) not in ("stop", "promote"):
                serve(client, error_rate, seconds=1)
            print(f"{run}: {action}", flush=True)
            serve(client, error_rate, SECONDS_BETWEEN_RELEASES)


if __name__ == "__main__":
    main(*sys.argv[1:])
