"""Many experiments in one monitor on the real broker: a backlog, idling, and a stop's delay."""

import json
import multiprocessing
import os
import re
import time
from itertools import count, cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
from confluent_kafka import Producer

from benchmarks.clients import cores
from benchmarks.consumers import PARTITIONS
from benchmarks.kafka import filled_topic, own_broker, producer, watching
from benchmarks.workload import CONTRACT, contract, copies, events, metric, row, show
from monitor.sources.kafka.settings import CLIENTS
from tests.parts.kafka import Broker
from tests.parts.monitor import Monitor
from tests.parts.process import eventually

EVENTS, MANY, RATE = 200_000, 100, 1000
SPLIT_TARGET, ALL_TARGET, STOP_TARGET_SECONDS = 3, 70_000, 1
STOPS, _WATCHED_SECONDS = 20, 10


def name(number: int) -> str:
    return f"benchmark{number or ''}"


def splitting(experiments: int, services: int = MANY) -> list[str]:
    """Each takes its own part of the services."""
    texts = copies(CONTRACT, experiments)
    own = ([f"s{at}" for at in range(first, services, experiments)] for first in range(experiments))
    return [f"{text}events.where.service = {each}\n" for text, each in zip(texts, own, strict=True)]


def counting_all(experiments: int) -> list[str]:
    """Each has margins of its own."""
    texts = []
    for number in range(experiments):
        wider = 1 + number / 100
        rate, mean = metric("error", "rate", 0.25 * wider), metric("latency_ms", "mean", wider / 20)
        p95 = metric("p95", "quantile", wider / 10, ', field = "latency_ms", quantile = 0.95')
        texts.append(copies(contract(rate, mean, p95), number + 1)[-1])
    return texts


def of_services(services: int = MANY) -> pa.Table:
    users = events(EVENTS, text_ids=False)["user_id"].to_numpy()
    return events(EVENTS).append_column("service", pa.array(f"s{at}" for at in users % services))


def catch_up(monitor: Monitor, experiments: int) -> None:
    for number in (experiments - 1, 0):
        eventually(lambda: monitor.wait_for(name(number), seconds=0), 600, every=0.25)  # noqa: B023


def backlog(broker: Broker, topic: str, contracts: list[str], client: str) -> tuple[float, float]:
    """The process's seconds until it has caught up and stored every run, and its peak in MB."""
    with watching(broker, topic, contracts, client) as monitor:
        catch_up(monitor, len(contracts))
        status = Path(f"/proc/{monitor.process.pid}/status").read_text()
        before = sum(os.times()[2:4])
        assert monitor.stop() == 0
        return sum(os.times()[2:4]) - before, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def compare(broker: Broker, topic: str, client: str, cases: dict[str, list[str]]) -> float:
    """A row for each case, beside the first. Gives the last one's seconds of counting."""
    first, empty = None, broker.create_topic()
    for about, contracts in cases.items():
        start, _ = backlog(broker, empty, contracts, client)
        whole, megabytes = backlog(broker, topic, contracts, client)
        own = np.array([whole - start, whole, megabytes])
        first = own if first is None else first
        cells = (each for pair in zip(own, own / first, strict=True) for each in pair)
        forms = ["{:.2f} s", "{:.1f}x"] * 2 + ["{:.0f} MB", "{:.1f}x"]
        row(f"{client}: {about}", *map(str.format, forms, cells))
    return whole - start


def backlogs(broker: Broker) -> None:
    topic = filled_topic(broker, of_services())
    row(f"{EVENTS:,} events, in CPU-seconds", "counting", "", "with start", "", "peak memory")
    for client in CLIENTS:
        cases = {
            "1 takes them all": [CONTRACT],
            "10 split them": splitting(10),
            f"{MANY} split them": splitting(MANY),
            "5 each count them all": counting_all(5),
            "50 each count them all": counting_all(50),
        }
        show("  which is", EVENTS, compare(broker, topic, client, cases))
    print(
        f"The target for {MANY} that split them is {SPLIT_TARGET}x, and for 50 that count them all"
        f" {ALL_TARGET // 1000}k."
    )
    topic = filled_topic(broker, of_services(10 * MANY))
    cases = {f"{n:,} split them": splitting(n, 10 * MANY) for n in (MANY, 10 * MANY)}
    compare(broker, topic, "kafka-python", cases)


def load(address: str, topic: str) -> None:
    """Harmless events of all services, each of a new user: a minute's at once, and then live."""
    templates = of_services().drop_columns(["event_id", "ts"]).to_pylist()
    sender, began = Producer({"bootstrap.servers": address}), time.time() - 60
    random = np.random.default_rng(0)
    for number, event in zip(count(), cycle(templates)):
        if number % 20 == 0:
            time.sleep(max(0, began + number / RATE - time.time()))
            sender.poll(0)
        own = {"ts": began + number / RATE, "user_id": f"u-{number}"}
        own["arm"] = "canary" if random.random() < 0.5 else "control"
        sender.produce(topic, json.dumps(event | own), own["user_id"])


def stop_delays(broker: Broker, topic: str, monitor: Monitor) -> list[float]:
    """From sending the first of the canary's errors until the report says `stop`."""
    sender, random, delays = producer(broker), np.random.default_rng(0), []
    for number in range(0, MANY, MANY // STOPS):
        if monitor.report(name(number))["verdict"] == "stop":
            continue
        time.sleep(random.uniform(0, 0.5))
        began = time.time()
        for user in range(400):
            arm = "canary" if user % 2 else "control"
            event = {"user_id": f"new-{user}", "arm": arm, "service": f"s{number}"}
            # Over 40 seconds, since one short burst stops nothing.
            event |= {"ts": began - 40 + user / 10, "error": bool(user % 2), "latency_ms": 100}
            sender.produce(topic, json.dumps(event), event["user_id"])
        assert not sender.flush(10)
        eventually(lambda: monitor.report(name(number))["verdict"] == "stop", every=0.05)  # noqa: B023
        delays.append(time.time() - began)
    return delays


def live(broker: Broker) -> None:
    topic, client = broker.create_topic(partitions=PARTITIONS), "kafka-python"
    spawn = multiprocessing.get_context("spawn")
    traffic = spawn.Process(target=load, args=(broker.address, topic), daemon=True)
    unmatched = [text.replace("['s", "['other") for text in splitting(MANY)]

    def show_cores(about: str, monitor: Monitor) -> None:
        row(about, f"{cores(monitor, _WATCHED_SECONDS):.3f}")

    row("The part of a core")
    try:
        with watching(broker, topic, unmatched, client) as monitor:
            catch_up(monitor, MANY)
            show_cores(f"{MANY} experiments, and no events", monitor)
            traffic.start()
            eventually(lambda: monitor.report(name(0))["rejected"], 120, every=1)
            show_cores(f"{MANY}, and {RATE:,} events a second of others", monitor)
            for number in range(MANY):
                monitor.http.post(f"/v1/experiments/{name(number)}/finish").raise_for_status()
            time.sleep(3)
            show_cores("  the same, finished", monitor)
        with watching(broker, topic, [CONTRACT], client) as monitor:
            catch_up(monitor, 1)
            show_cores("1 takes those events", monitor)
        with watching(broker, topic, splitting(MANY), client) as monitor:
            catch_up(monitor, MANY)
            show_cores(f"{MANY} split them", monitor)
            delays = stop_delays(broker, topic, monitor)
    finally:
        if traffic.is_alive():
            traffic.kill()
    median, worst = np.quantile(delays, [0.5, 1])
    print(
        f"{len(delays)} stops among them showed after {median:.2f} s at the median, and"
        f" {worst:.2f} s at worst. The target is {STOP_TARGET_SECONDS} s, on an idle machine."
    )


def main() -> None:
    with own_broker() as broker:
        backlogs(broker)
        live(broker)
