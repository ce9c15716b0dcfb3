"""`python -m studies.churn`: workers come and go, and must give the report of one process."""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from monitor.assignment import bucket
from tests.cluster.crew import PATIENCE, Crew
from tests.durability.agreement import roughly
from tests.durability.forked import ForkedMonitor
from tests.parts.command import monitor as command
from tests.parts.kafka import Broker
from tests.parts.process import eventually
from tests.parts.traffic import LONG_AGO

MISHAPS = ("kill", "add", "freeze", "restart_decider", "add_partition", "remove")
LEADERS = {  # These need a replicated broker. Each names a topic.
    "kill_leader": "{topic}",
    "kill_state_leader": "{group}.state",
    "kill_transaction_leader": "__transaction_state",
    "kill_group_leader": "__consumer_offsets",
}
_COMMON = """
assignment = { scheme = "sha256", salt = "shop" }
slices.fields = ["region"]
metrics.latency_ms = { kind = "mean", better = "lower", margin = { relative = 0.1 } }
metrics.p95 = { field = "latency_ms", kind = "quantile", quantile = 0.95, better = "lower", \
margin = { relative = 0.2 } }
"""
# No verdict ever falls in the first, so all of its report must agree. The second is stopped.
UNDECIDED = f"""name = "undecided"{_COMMON}
rollout = {{ shares = [0.2, 0.5], min_users = 10_000_000 }}
metrics.error = {{ kind = "rate", better = "lower", margin = {{ absolute = 0.02 }} }}
"""
SPOILT = f"""name = "spoilt"{_COMMON}
rollout = {{ shares = [0.2, 0.5], min_users = 100, min_duration = 0 }}
metrics.crash = {{ kind = "rate", better = "lower", margin = {{ absolute = 0.02 }} }}
"""
# Its orders are in a topic with other partitions and no key, so it is repartitioned throughout.
JOINED = f"""name = "joined"{_COMMON}
rollout = {{ shares = [0.2, 0.5], min_users = 10_000_000 }}
sources.orders = {{ user = "customer_id" }}
metrics.bought = {{ source = "orders", kind = "rate", better = "higher", per_user = "any", \
window = "10s", delay = "2s", margin = {{ absolute = 0.2 }} }}
metrics.basket = {{ source = "orders", field = "amount", kind = "mean", better = "higher", \
role = "exploratory" }}
"""


def orders(events):
    """Of every fifth event's user, a second later, and one repeat."""
    made = [
        {"event_id": n, "customer_id": each["user_id"], "ts": each["ts"] + 1, "amount": n % 97}
        for each in events[:-4:5]
        for n in [each["event_id"]]
    ]
    return [json.dumps(order).encode() for order in [*made, made[-1]]]


def traffic(part, parts, size):
    """History, and then a ramp, with returning users, repeats and rubbish.

    But for its crashes the canary is the better, so that no look stops it by chance.
    """
    draws, events = np.random.default_rng(part), []
    for number in range(part * size, (part + 1) * size):
        share = (0, 0.2, 0.5, 0.5)[4 * number // (parts * size)]
        user = int(draws.integers(parts * size // 4))
        canary = bucket("shop", f"user-{user}") < share
        events.append(
            {
                "event_id": number,
                "user_id": f"user-{user}",
                "arm": "canary" if canary else "control",
                "share": share,
                "ts": LONG_AGO + number / 50,
                "region": "nsew"[user % 4],
                "error": draws.random() < (0.02 if canary else 0.03),
                "crash": draws.random() < (0.3 if canary and share == 0.5 else 0.03),
                "latency_ms": draws.lognormal(5 + user % 7 / 10 - canary / 20, 0.3),
            }
        )
    return [*events, b"not JSON", *events[-3:]]


def churn(broker, folder, mishaps, size=2000, seed=0, partitions=6, keyed=True):
    """Gives counts of what happened. Any disagreement fails an assertion."""
    topic, chance = broker.create_topic(partitions=partitions), random.Random(seed)
    contracts, parts = [UNDECIDED, SPOILT, JOINED], len(mishaps) + 1
    outcomes, compared = broker.create_topic(partitions=2), ("undecided", "joined")

    def serve(part):
        anywhere = None if keyed else lambda _: chance.randrange(partitions)
        broker.produce(topic, events := traffic(part, parts, size), partition=anywhere)
        broker.produce(outcomes, orders(events), partition=lambda _: chance.randrange(2))

    with Crew(
        broker, folder, topic, contracts, "--checkpoint-every", "1s", sources={"orders": outcomes}
    ) as crew:
        for _ in range(3):
            crew.hire()
        serve(0)
        crew.settle(partitions)
        for part, mishap in enumerate(mishaps, 1):
            if mishap not in LEADERS:
                serve(part)
            time.sleep(chance.uniform(0, 0.4))  # So that it strikes at any point of a round.
            _strike(broker, topic, crew, mishap, chance.choice(crew.workers), partial(serve, part))
            crew.caught_up(*compared)
        ours = {name: crew.caught_up(name) for name in (*compared, "spoilt")}
        with ForkedMonitor(folder / "one", contracts, crew.log) as one:
            theirs = {"spoilt": one.wait_for("spoilt", None, _events(ours["spoilt"]), PATIENCE)}
            for name, repeats in zip(compared, (3, 4), strict=True):
                theirs[name] = eventually(partial(_final, one, name, parts, repeats), PATIENCE)
                assert ours[name] | {"source": None} == roughly(theirs[name] | {"source": None})
        assert ours["joined"]["metrics"]["bought"]["canary"] > 0
        assert ours["undecided"]["history_events"] + _events(ours["undecided"]) >= parts * size
        assert ours["undecided"]["slices"]
        assert ours["spoilt"]["verdict"] == theirs["spoilt"]["verdict"] == "stop"
        records = verified(crew, "spoilt") + verified(crew, "joined")
    return Counter(mishaps) + Counter(events=parts * size, records_verified=records)


def _strike(broker, topic, crew, mishap, worker, serve):
    if mishap == "add":
        crew.hire()
    elif mishap == "restart_decider":
        crew.decider.kill()
        crew.decider.start()
    elif mishap == "restart_broker":
        broker.stop()
        broker.start()
    elif mishap in LEADERS:  # Counting must go on while it is away.
        node = broker.kill_leader(LEADERS[mishap].format(topic=topic, group=crew.group))
        serve()
        crew.caught_up("undecided", "joined")
        node.start()
    elif mishap == "add_partition":
        with broker.admin() as admin:
            (described,) = admin.describe_topics([topic])
            admin.create_partitions({topic: len(described["partitions"]) + 1})
    elif mishap == "freeze":  # It wakes with state that is out of date, and no longer its own.
        worker.signal(signal.SIGSTOP)
        crew.caught_up("undecided")
        worker.signal(signal.SIGCONT)
    else:
        crew.workers.remove(worker)
        if mishap == "kill":
            worker.kill()
        else:
            assert worker.end() == 0
        if len(crew.workers) < 3:
            crew.hire()


def _events(report):
    return sum(report["events"].values())


def _final(monitor, name, parts, repeats):
    report = monitor.report(name)
    return report["rejected"] == {"duplicate": repeats * parts, "not_json": parts} and report


def verified(crew, name):
    """Finish the run, and have one process recompute its last verdict and its end."""
    http = crew.decider.http
    http.post(f"/v1/experiments/{name}/finish").raise_for_status()
    records = http.get(f"/v1/experiments/{name}/records").json()["records"][-2:]
    for record in records:
        (file := crew.decider.folder / "record.json").write_text(json.dumps(record))
        done = command("verify", file, *crew.log)
        assert done.code == 0, done
    return len(records)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mishaps", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unkeyed", action="store_true", help="Deal the events out at random.")
    given = parser.parse_args()
    # More are taken away than added, or the workers would grow in number without end.
    kinds, weights = [*MISHAPS, "restart_broker"], [10, 3, 3, 3, 0.5, 3, 1]
    drawn = random.Random(given.seed).choices(kinds, weights, k=given.mishaps)
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch) / "broker") as server:
        counts = churn(server, Path(scratch), drawn, seed=given.seed, keyed=not given.unkeyed)
    for what, count in counts.items():
        print(f"{count:>9,} {what.replace('_', ' ')}")
    print("The whole report is that of one process, to 1e-9.")
