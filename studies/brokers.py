"""`python -m studies.brokers replicated|acls`: the workers' tests, on brokers as deployed."""

import argparse
import inspect
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from monitor.cluster.group import Group, Outbox
from studies.churn import LEADERS, churn
from tests.cluster import test_workers
from tests.cluster.crew import Crew
from tests.parts.kafka import PASSWORD, USERNAME, Broker
from tests.parts.process import eventually
from tests.parts.traffic import NAME, contract, events


class Replicated(Broker):
    """Three nodes. Each partition is on all, and a write needs two. It stands for the first."""

    def __init__(self, folder):
        super().__init__(folder / "1")
        self._nodes = [self, Broker(folder / "2"), Broker(folder / "3")]
        self._cleanup = ExitStack()
        voters = ",".join(f"{n}@{node.controller}" for n, node in enumerate(self._nodes, 1))
        for number, node in enumerate(self._nodes, 1):
            node.node_id = number
            node.more = f"""
                controller.quorum.voters={voters}
                default.replication.factor=3
                min.insync.replicas=2
                offsets.topic.replication.factor=3
                transaction.state.log.replication.factor=3
                transaction.state.log.min.isr=2
                ssl.keystore.location={self.folder / "broker.p12"}
            """

    @property
    def servers(self):
        return ",".join(node.address for node in self._nodes)

    def __enter__(self):
        for node in self._nodes:  # None is ready until it has a quorum.
            self._cleanup.callback(node.kill)
            node.start(wait=False)
        eventually(lambda: all("Kafka Server started" in node.log for node in self._nodes), 120)
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def kill_leader(self, topic):
        """Of the topic's first partition. Gives the node, once all its replicas were in step."""

        def leader():
            with self.admin() as admin:
                topics = admin.describe_topics()
            assert all(len(part["isr_nodes"]) == 3 for t in topics for part in t["partitions"])
            (parts,) = (each["partitions"] for each in topics if each["name"] == topic)
            return min(parts, key=lambda part: part["partition_index"])["leader_id"]

        node = self._nodes[eventually(leader, 120, every=1) - 1]
        node.kill()
        return node


class Guarded(Broker):
    """The decider and the workers each have only the rights that docs/scaling.md lists."""

    withheld = None  # The end of the name of a topic to which no one gets a right.

    def __init__(self, folder):
        super().__init__(folder)
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in (USERNAME, "decider", "worker"))
        self.more = f"""
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS
            listener.name.secure.plain.sasl.jaas.config=\
                org.apache.kafka.common.security.plain.PlainLoginModule required {users};
        """

    def admit(self, role, group, topics):
        marks, summaries, state, shuffle = (
            f"{group}.{name}" for name in ("marks", "summaries", "state", "shuffle")
        )
        rights = {
            "decider": {
                "DESCRIBE": [*topics, marks, summaries, state, shuffle],
                "WRITE": [marks],
                "READ": [summaries],
                "CREATE": [marks, summaries, state, shuffle],
                "ALTER": [state, shuffle],
            },
            "worker": {
                "READ": [*topics, marks, state, shuffle],
                "WRITE": [summaries, state, shuffle],
                "DELETE": [state],
            },
        }
        allowed = [
            (operation, ResourcePattern(ResourceType.TOPIC, topic))
            for operation, names in rights[role].items()
            for topic in names
            if not (self.withheld and topic.endswith(self.withheld))
        ]
        if role == "worker":
            ids = ResourceType.TRANSACTIONAL_ID, f"{state}-", ACLResourcePatternType.PREFIXED
            allowed += [("READ", ResourcePattern(ResourceType.GROUP, group))]
            allowed += [("WRITE", ResourcePattern(*ids))]
        acls = [
            ACL(f"User:{role}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)
            for operation, resource in allowed
        ]
        with self.admin() as admin:
            assert not admin.create_acls(acls)["failed"]
        return {
            "MONITOR_KAFKA_USERNAME": role,
            "MONITOR_KAFKA_PASSWORD": PASSWORD,
            "MONITOR_KAFKA_CA_FILE": str(self.certificate),
        }


def leaders_are_killed(broker, folder):
    """Of the events, the state, the transactions and the group. Events come while each is away."""
    churn(broker, folder, list(LEADERS))


def a_commit_outlives_its_coordinator(broker, _):
    group = Group(broker.servers, f"group-{uuid.uuid4().hex[:8]}", {})
    group.prepare(1)
    with closing(Outbox(group, group.state, 0, group.state)) as outbox, outbox.producing() as own:
        own.init_transactions()
        own.begin_transaction()
        outbox.send("a checkpoint")
        node = broker.kill_leader(LEADERS["kill_transaction_leader"])
        try:
            own.commit_transaction()
        finally:
            node.start()


def harm_stops_without_the_right_to_repartition(broker, folder):
    broker.withheld, topic = ".shuffle", broker.create_topic(partitions=2)
    for part in (0, 1):
        again = [event | {"event_id": None} for event in events(2000, 0.5)]
        broker.produce(topic, again, partition=lambda _, part=part: part)
    with Crew(broker, folder, topic, [contract()], "--max-lag", "1s") as crew:
        crew.hire()
        report = crew.until(NAME, test_workers.verdict("stop"))
        assert ".shuffle" in report["source"]["problem"], report["source"]


SETUPS = {
    "replicated": (Replicated, a_commit_outlives_its_coordinator, leaders_are_killed),
    "acls": (Guarded, harm_stops_without_the_right_to_repartition),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", choices=SETUPS)
    parser.add_argument("--only", default="", help="Words in the names of the tests to run.")
    given = parser.parse_args()
    kind, *own = SETUPS[given.setup]
    found = inspect.getmembers(test_workers, inspect.isfunction)
    tests = [*(test for name, test in found if name.startswith("test_")), *own]
    with tempfile.TemporaryDirectory() as scratch, kind(Path(scratch) / "kafka") as server:
        for number, test in enumerate(each for each in tests if given.only in each.__name__):
            began = time.monotonic()
            test(server, Path(scratch) / str(number))
            print(f"passed in {time.monotonic() - began:3.0f} s: {test.__name__}", flush=True)
