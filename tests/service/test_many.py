"""Many experiments on one log: each counts what it would alone, and only harm hurries a look."""

import itertools
import json
import time
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.engine import Engine
from monitor.rollout.machine import Finish
from monitor.rollout.status import Timing
from monitor.service import readers
from monitor.service.service import Service
from monitor.service.store.database import Store
from monitor.service.verify import verify
from monitor.sources.source import EndOffsets, Messages, Origin, Position, Reading
from studies import turns
from tests.parts import traffic

RUNS, PARTITIONS = 12, 3


class Topic:
    """In memory. Each reading has a few messages of one partition."""

    def __init__(self, at_once=97):
        self.lanes, self.at_once = [[] for _ in range(PARTITIONS)], at_once
        self.origin = Origin("a topic", lambda position: Cursor(self, position))

    def write(self, messages):
        for number, message in enumerate(messages):
            value = message if isinstance(message, bytes) else json.dumps(message).encode()
            self.lanes[number % PARTITIONS].append(value)


class Cursor:
    def __init__(self, topic, position):
        self.topic, self.offsets = topic, dict.fromkeys(range(PARTITIONS), 0) | position.offsets

    def read(self, paused):
        ends = {part: len(lane) for part, lane in enumerate(self.topic.lanes)}
        part = max(ends, key=lambda part: ends[part] - self.offsets[part])
        first = self.offsets[part]
        values = self.topic.lanes[part][first : first + self.topic.at_once]
        size, now = len(values), time.time()
        self.offsets = self.offsets | {part: first + size}
        places = np.full(size, part, np.int32), np.arange(size) + first
        messages = Messages(values, *places, np.full(size, now))
        return Reading(messages, Position("log", self.offsets), EndOffsets(ends, now))

    def close(self):
        pass


class Stepped(readers.Readers):
    def start(self):
        self.sources = {}

    def step(self):
        for reader in self.pollers:
            if reader not in self.sources:
                self.sources[reader] = reader.origin.open(reader.position)
                reader.ending.wait = lambda seconds: None
            reader._step(self.sources[reader])

    def catch_up(self):
        self.step()
        while any(
            reader.position.offsets != dict(enumerate(map(len, source.topic.lanes)))
            for reader, source in self.sources.items()
            if reader.runs
        ):
            self.step()


def contracts(more=""):
    where = '[events]\nwhere = {{ service = "svc-{:02}" }}'
    return [traffic.contract(f"svc-{n:02}", more=more) + where.format(n) for n in range(RUNS)]


def of(number, count, errors=0.05, first=0):
    sent = traffic.events(count, errors, first=first, start=traffic.LONG_AGO + first / 10)
    return [event | {"service": f"svc-{number:02}"} for event in sent]


def mixed(*parts):
    return sorted((event for part in parts for event in part), key=lambda event: event["ts"])


@pytest.fixture
def opened(tmp_path):
    """Opens a service on the same state each time. The last one is left as a crash leaves it."""
    stores = []

    def open_service(topic, texts, **timing):
        for store in stores:
            store.close()
        stores[:] = [Store(tmp_path)]
        service = Service(
            stores[0], topic.origin, texts, Timing(**timing), counting=Stepped(topic.origin)
        )
        service.tick()
        return service

    yield open_service
    stores[0].close()


@pytest.fixture
def looks(monkeypatch):
    counted, look = Counter(), Engine.look
    monkeypatch.setattr(Engine, "look", lambda e: (counted.update([e.contract.name]), look(e))[1])
    return counted


@pytest.fixture
def clock(monkeypatch):
    """The wall clock, which barely moves until it is moved."""
    now, calls = [1_800_000_000.0], itertools.count()
    monkeypatch.setattr(time, "time", lambda: now[0] + next(calls) / 1e6)
    return now


@pytest.mark.parametrize("together", [1, 5])
def test_each_counts_its_own_through_crashes_and_its_record_holds(opened, monkeypatch, together):
    monkeypatch.setattr(readers, "_FEW_EVENTS", 300)
    monkeypatch.setattr(readers, "_GATHERED_MESSAGES_A_RUN", 3)
    topic, sizes = Topic(at_once=150 // together), [600, 300, 40, 1, 0]
    sent = mixed(*(of(n, size, 0.05 if n else 0.5) for n, size in enumerate(sizes)))
    batches = [sent[at : at + together] for at in range(0, len(sent), together)]
    topic.write(batch if together > 1 else batch[0] for batch in batches)
    topic.write([b'{"service": "svc-01", "cut', b"a line of no service"])
    for _ in range(2):
        service = opened(topic, contracts(), checkpoint_every=0)
        for _ in range(3):
            service.counting.step()
    service = opened(topic, contracts())
    service.counting.catch_up()

    for number, size in enumerate(sizes):
        status = service.status(name := f"svc-{number:02}")
        report, broken = status.report, int(number == 1)
        assert report.events.control + report.events.canary == size
        assert +Counter(report.rejected) == +Counter(
            filtered=len(sent) + 2 - size - broken, not_json=broken
        )
        assert (report.verdict == "stop") == (number == 0)
        service.command(name, Finish())
        for record in service.store.records(name, None, 9):
            assert not verify(record, None, topic.origin, None).differences


def test_a_backlog_costs_a_harmless_run_few_looks_and_harm_is_found_early(opened, looks):
    topic = Topic(at_once=2000)
    later = of(0, 500, 0.6, first=1000), of(0, 1500, first=1500)
    topic.write(mixed(of(0, 1000), *later, *(of(n, 1000, first=n * 5) for n in (1, 2, 3))))
    service = opened(topic, contracts())
    looks.clear()
    service.counting.catch_up()
    stopped = service.status("svc-00").report
    assert stopped.verdict == "stop"
    assert stopped.decided.events.control + stopped.decided.events.canary < 1200
    assert [looks[f"svc-{n:02}"] <= 3 for n in range(1, RUNS)] == [True] * (RUNS - 1)


def test_brief_harm_in_one_place_stops_a_run_among_many_where_it_would_alone(opened):
    places = ["in a slice", "in a route", "on a host", "without a user", "among repeats"]
    texts, sent = [], []
    for number, place in enumerate(places):
        text = turns.contract(0.5, f"svc-{number}").split("ms = ")[0]
        texts.append(text.replace("events = {", f"events = {{ where.service = 's{number}',"))
        own = turns.traffic(f"errors {place}", 0.5, seed=number, count=3000)
        sent.append([event | {"service": f"s{number}"} for event in own])
    topic = Topic(at_once=5000)
    topic.write(mixed(*sent))

    def stops(prefix, others):
        service = opened(topic, [text.replace("svc", prefix) for text in texts] + others)
        service.counting.catch_up()
        reports = [service.status(f"{prefix}-{number}").report for number in range(len(places))]
        assert [report.verdict for report in reports] == ["stop"] * len(places)
        return [(report.decided, report.reasons[0].message) for report in reports]

    assert stops("few", []) == stops("many", contracts())


def test_a_run_that_the_screen_cannot_vouch_for_stops_where_it_would_alone():
    text = turns.contract(0.5).split("ms = ")[0].replace("shares =", "max_cost = 1e9, shares =")
    events = turns.traffic("errors in a slice", 0.5, seed=0, count=3000)
    (alone, looks), (among, fewer) = (turns.watch(text, events, each, 700) for each in (0.0, 3.0))
    assert alone is not None
    assert among == alone
    assert fewer < looks / 4


def test_a_reader_reads_to_the_end_offsets_before_it_counts_and_rests(opened):
    topic = Topic(at_once=50)
    topic.write(of(0, 600))
    service = opened(topic, contracts())
    service.counting.step()
    events = service.status("svc-00").report.events
    assert events.control + events.canary == 600


def burst(count, **fields):
    return [event | {"arm": "canary"} | fields for event in of(0, count, first=5000)]


@pytest.mark.parametrize(
    ("more", "harm"),
    [
        ("", of(0, 200, 0.9, first=5000)),
        ("limit = 0.06", burst(1000)),  # Which keeps it from being promoted.
        ("max_events = 0", burst(1, error=True)),
        (
            "missing = 1",
            [e | {"error": None} if e["arm"] == "canary" else e for e in of(0, 200, first=5000)],
        ),
    ],
    ids=["errors", "split", "max_events", "missing"],
)
def test_harm_gets_its_look_at_once(opened, clock, more, harm):
    topic = Topic(at_once=2000)
    sound = of(0, 600)
    topic.write([event | {"error": False} for event in sound] if "max" in more else sound)
    service = opened(topic, contracts(more))
    service.counting.catch_up()
    assert service.status("svc-00").report.verdict != "stop"
    topic.write(harm)
    service.counting.catch_up()
    assert service.status("svc-00").report.verdict == "stop"


def test_ordinary_events_wait_for_their_turn_and_count_as_lag_until_then(opened, clock, looks):
    topic = Topic()
    topic.write(of(0, 600))
    service = opened(topic, contracts())
    service.counting.catch_up()
    looks.clear()
    topic.write(of(0, 9, first=600))
    service.counting.catch_up()
    service.tick()
    assert (looks, service.status("svc-00").progress.lag_messages) == ({}, 9)

    for _ in range(4):
        clock[0] += 0.5
        topic.write([{"service": "another"}])
        service.counting.catch_up()
    status = service.status("svc-00")
    assert (looks["svc-00"], status.progress.lag_messages) == (1, 0)
    assert looks.total() < RUNS / 2  # Idle runs have a turn every 7 seconds.
    assert status.report.events.control + status.report.events.canary == 609

    clock[0] += 1
    service.counting.step()
    assert service.status("svc-05").report.rejected == {"filtered": 613}


def test_finished_experiments_and_runs_at_nearby_checkpoints_share_readers(opened, clock):
    topic = Topic()
    service = opened(topic, contracts())
    service.counting.catch_up()
    for number, status in enumerate(service.statuses()):
        position = Position("log", {0: number, 1: RUNS - number, 2: 0})
        service.store.save(replace(status.stored, position=position), status.report)
    topic.write(of(RUNS - 1, 90))
    service = opened(topic, contracts())
    assert len(service.counting.pollers) == 4
    service.counting.catch_up()
    events = service.statuses()[-1].report.events
    assert events.control + events.canary == 90 - RUNS

    for status in service.statuses():
        service.command(status.contract.name, Finish())
    clock[0] += 3600
    service = opened(topic, contracts())
    assert [len(reader.runs) for reader in service.counting.pollers] == [RUNS]
