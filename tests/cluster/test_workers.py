"""A decider and its workers, on the real broker."""

import hashlib
import io
import itertools
import json
import signal
import time

import fastavro
from kafka import TopicPartition

from studies.churn import MISHAPS, churn, verified
from tests.cluster.crew import PATIENCE, Crew
from tests.durability import shop
from tests.durability.forked import ForkedMonitor
from tests.parts.kafka import PASSWORD, USERNAME
from tests.parts.process import eventually
from tests.parts.stand_in import stand_in
from tests.parts.traffic import LONG_AGO, NAME, contract, events
from tests.sources.test_otlp import pairs, protobuf, traces

BETTER = 0.02  # Than the control's errors, so that no look stops the canary by chance.
UNSAFE = '[metrics.unsafe]\nkind = "rate"\nbetter = "lower"\nmax_events = 0'
BOUGHT = """[sources.orders]
[metrics.bought]
source = "orders"
kind = "rate"
better = "higher"
per_user = "any"
window = "10s"
margin = { absolute = 0.1 }"""


def codes(report):
    return [reason["code"] for reason in report["reasons"]]


def verdict(wanted):
    return lambda report: report["verdict"] == wanted


def held_for(code, words):
    def check(report):
        said = [each["message"] for each in report["reasons"] if each["code"] == code]
        return report["verdict"] == "continue" and any(words in message for message in said)

    return check


def safe(batch):
    return [event | {"unsafe": False} for event in batch]


def as_span(event):
    ended = str(int(event["ts"] * 1e9))
    return {
        "spanId": hashlib.sha256(event["event_id"].encode()).hexdigest()[:16],
        "startTimeUnixNano": ended,
        "endTimeUnixNano": ended,
        "attributes": pairs({name: event[name] for name in ("user_id", "arm", "error")}),
    }


def test_workers_that_come_and_go_give_the_report_of_one_process(broker, tmp_path):
    assert churn(broker, tmp_path, MISHAPS, partitions=3)["records_verified"] == 3


def test_a_missing_shard_holds_a_promotion_and_hides_no_max_events(broker, tmp_path):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, safe(events(4000, BETTER)))
    with Crew(broker, tmp_path, topic, [contract(more=UNSAFE)], "--max-lag", "3s") as crew:
        _, frozen = (crew.hire(session_timeout="10m") for _ in range(2))
        (present,), (missing,) = crew.settle(2)
        crew.until(NAME, verdict("promote"))
        frozen.signal(signal.SIGSTOP)
        crew.until(NAME, held_for("lag", f"no worker has answered for partition {missing}."))
        assert (
            f'canary_lagging{{experiment="{NAME}"}} 1.0' in crew.decider.http.get("/metrics").text
        )

        failing = [event | {"unsafe": True} for event in events(20, first=4000)]
        broker.produce(topic, failing, partition=lambda _: present)
        assert codes(crew.until(NAME, verdict("stop"))) == ["limit"]
        frozen.signal(signal.SIGCONT)
        assert sum(crew.caught_up(NAME)["events"].values()) == 4020
        assert verified(crew, NAME) == 2


def test_a_ramp_climbs_on_told_shares_and_stops_after_partitions_are_added(broker, tmp_path):
    """Over TLS with a password, and through the other client."""
    topic, terms = broker.create_topic(partitions=2), "automatic = true\n[assignment]\nsettle = 0"
    environment = {
        "MONITOR_KAFKA_CLIENT": "confluent-kafka",
        "MONITOR_KAFKA_USERNAME": USERNAME,
        "MONITOR_KAFKA_PASSWORD": PASSWORD,
        "MONITOR_KAFKA_CA_FILE": str(broker.certificate),
    }
    contracts = [contract(shares="[0.2, 0.5]", rollout=terms)]

    def serve(share, first):
        broker.produce(
            topic, events(5000, BETTER, share=share, first=first, start=time.time(), step=0)
        )

    serve(0, 0)
    with Crew(broker, tmp_path, topic, contracts, environment=environment) as crew:
        crew.hire()
        crew.decider.http.post(
            f"/v1/experiments/{NAME}/start", json={"run": "v2"}
        ).raise_for_status()
        assert crew.caught_up(NAME)["history_events"] == 5000
        serve(0.2, 5000)
        crew.until(NAME, lambda report: report["published_share"] == 0.5)
        serve(0.5, 10_000)
        crew.caught_up(NAME)
        report = crew.until(NAME, verdict("promote"))
        stages = {stage["share"]: sum(stage["events"].values()) for stage in report["stages"]}
        assert stages == {0.2: 5000, 0.5: 5000}

        with broker.admin() as admin:
            admin.create_partitions({topic: 3})
        harmful = events(2000, 0.9, first=15_000, start=time.time(), step=0)
        broker.produce(topic, [event | {"share": 0.5} for event in harmful])
        report = crew.caught_up(NAME)
        assert (codes(report), sum(report["events"].values())) == (["breach"], 12_000)


def test_batches_of_many_users_are_repartitioned_and_a_missing_source_hides_no_harm(
    broker, tmp_path
):
    def send(batch):
        """As OpenTelemetry's collector does: many users' spans in a message, dealt out in turn."""
        spans = list(map(as_span, batch))
        messages = [protobuf(traces(*spans[at : at + 100])) for at in range(0, len(spans), 100)]
        turns = itertools.cycle(range(3))
        broker.produce(topic, messages, partition=lambda _: next(turns))

    topic, once = broker.create_topic(partitions=3), events(2000, BETTER)
    again = [event | {"event_id": f"again-{number}"} for number, event in enumerate(once)]
    send(once + again + again[:300])
    contracts, sources = (
        [contract(), contract("joined", more=BOUGHT)],
        {"orders": f"{topic}-orders"},
    )
    with Crew(broker, tmp_path, topic, contracts, sources=sources) as crew:
        crew.hire()
        report = crew.until(NAME, verdict("promote"))
        assert [sum(report[part].values()) for part in ("users", "events")] == [2000, 4000]
        assert report["rejected"] == {"duplicate": 300}
        report = crew.until("joined", held_for("silent_source", "orders could not be read"))
        assert "does not exist" in report["source"]["problem"]

        send(events(1000, 0.9, first=2000, start=LONG_AGO + 200))
        for name in (NAME, "joined"):
            assert codes(crew.until(name, verdict("stop"))) == ["breach"]
        assert verified(crew, NAME) == 2


def test_avro_waits_for_its_registry_and_what_retention_took_is_a_gap(broker, tmp_path):
    fields = {"user_id": "string", "arm": "string", "error": "boolean"}
    schema = {"type": "record", "name": "Event"}
    schema["fields"] = [{"name": name, "type": kind} for name, kind in fields.items()]

    def framed(event):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, event)
        return b"\0\0\0\0\1" + body.getvalue()

    topic = broker.create_topic()
    broker.produce(topic, map(framed, events(4000, BETTER)))
    with stand_in() as registry, Crew(broker, tmp_path, topic, [contract()]) as crew:
        crew.until(NAME, held_for("lag", "no worker has answered for partition 0."))
        with broker.admin() as admin:
            admin.delete_records({TopicPartition(topic, 0): 100})
        registry.answer = 503, b""
        crew.hire("--schema-registry", registry.url)
        crew.until(NAME, held_for("lag", "answered 503"))
        registry.answer = 200, json.dumps({"schema": json.dumps(schema)}).encode()
        report = crew.caught_up(NAME)
        assert held_for("gap", "lost offsets 0 to 99")(report)
        assert sum(report["events"].values()) == 3900

        path = f"/v1/experiments/{NAME}/accept-gap"
        crew.decider.http.post(path, json={"reason": "known"}).raise_for_status()
        broker.produce(topic, map(framed, events(10, first=4000)))
        eventually(lambda: crew.caught_up(NAME)["verdict"] == "promote", PATIENCE)


def test_brief_harm_in_a_backlog_stops_where_one_process_stops(broker, tmp_path):
    """Another service wrote first and most, and Kafka has stamped all with one moment."""
    ours = events(6000, BETTER)
    ours[600:800] = events(200, 0.6, first=600, start=LONG_AGO + 60)
    log = [*events(6000, first=6000), *(event | {"app": "shop"} for event in ours)]
    topic, orders = broker.create_topic(partitions=3), broker.create_topic()
    with broker.producer() as producer:
        stamp = int(time.time() * 1000)
        for number, event in enumerate(log):
            producer.send(topic, json.dumps(event).encode(), None, None, number % 3, stamp)
    where = '[events]\nwhere.app = "shop"\n'
    contracts = [contract(more=where), contract("repartitioned", more=where + BOUGHT)]
    with (
        Crew(broker, tmp_path, topic, contracts, sources={"orders": orders}) as crew,
        ForkedMonitor(tmp_path / "one", contracts[:1], crew.log[:4]) as one,
    ):
        crew.hire()
        alone = one.wait_for(NAME, "stop", 6000, PATIENCE)
        assert 600 < sum(alone["decided"]["events"].values()) < 900
        for name in (NAME, "repartitioned"):
            report = crew.caught_up(name)
            assert (codes(report), report["decided"]) == (["breach"], alone["decided"])


def test_a_topic_that_is_created_again_is_counted_anew(broker, tmp_path):
    topic = broker.create_topic(partitions=2)
    broker.produce(topic, events(2000, 0.3))
    with Crew(broker, tmp_path, topic, [contract()]) as crew:
        crew.hire()
        report = crew.caught_up(NAME)
        assert (report["verdict"], sum(report["events"].values())) == ("stop", 2000)

        with broker.admin() as admin:
            admin.delete_topics([topic])
        crew.until(NAME, lambda report: "does not exist" in str(report["source"]["problem"]))
        broker.create_topic(topic, 1)
        crew.until(NAME, lambda report: "created again" in str(report["notes"]))
        broker.produce(topic, events(50, first=1000))
        assert sum(crew.caught_up(NAME)["events"].values()) == 50
        crew.decider.http.post(
            f"/v1/experiments/{NAME}/start", json={"run": "v2"}
        ).raise_for_status()
        broker.produce(topic, events(100, start=time.time(), step=0))
        assert sum(crew.caught_up(NAME)["events"].values()) == 100


def test_the_next_canary_begins_a_run_and_one_that_outlasts_it_is_told_of(broker, tmp_path):
    """Each arm writes to a partition of its own, so that neither partition tells the story."""

    def serve(*given, **named):
        batch = events(*given, **named)
        broker.produce(topic, batch, partition=lambda event: int(event["arm"] == "canary"))

    def finish():
        crew.decider.http.post(f"/v1/experiments/{NAME}/finish").raise_for_status()

    def is_set(name):
        series = f'canary_{name}{{experiment="{NAME}"}} 1.0'
        return series in crew.decider.http.get("/metrics").text

    topic, now = broker.create_topic(partitions=2), time.time()
    serve(200, start=now - 400)
    contracts = [contract(more="[assignment]\nsettle = 0")]
    with Crew(broker, tmp_path, topic, contracts, "--max-lag", "2s") as crew:
        first = crew.hire()
        crew.caught_up(NAME)
        finish()
        serve(300, first=1000, start=now - 320, step=1, share=0)
        assert first.end() == 0
        serve(100, first=2000, start=now - 15)
        eventually(lambda: is_set("lagging"), PATIENCE)
        crew.hire()
        report = crew.until(NAME, lambda report: report["run"])
        assert (report["run"][:5], report["published_share"]) == ("auto~", 0)

        serve(1000, 0.5, first=3000, start=time.time(), step=0)
        crew.until(NAME, verdict("stop"))
        serve(100, first=4000, start=time.time(), step=0)
        assert sum(crew.caught_up(NAME)["events"].values()) == 1100  # A stop is still counted.
        finish()
        assert not is_set("unwatched")
        serve(200, first=5000, start=time.time(), step=0)
        eventually(lambda: is_set("unwatched"), PATIENCE)
        assert crew.decider.report(NAME)["run"] == report["run"]


def test_what_cannot_work_is_named(broker, tmp_path):
    topic = broker.create_topic()
    with Crew(broker, tmp_path, topic, [contract()]) as crew:
        refused = crew.decider.http.put("/v1/experiments/joined", content=shop.JOINED)
        assert (refused.status_code, "--source orders=TOPIC" in refused.text) == (400, True)
        with ForkedMonitor(tmp_path / "rival", [contract()], [*crew.log, "--workers", crew.group]):
            crew.until(NAME, held_for("lag", "another monitor uses the group"))
    folder = crew.decider.folder
    options = "--state", folder / "state", "--listen", "127.0.0.1:0"
    alone = crew.decider.command("run", folder / "contract-0.toml", *crew.log, *options)
    assert (alone.returncode, f"through the workers {crew.group}" in alone.stderr) == (2, True)
