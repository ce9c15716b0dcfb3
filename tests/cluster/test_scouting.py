"""A scout that routers read for, in one process."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from monitor.cluster.bundles import Bundle
from monitor.cluster.cuts import Cut, Logs
from monitor.cluster.lane import Lane
from monitor.cluster.router import Router
from monitor.cluster.scouting import Scouting
from monitor.service.scout import Scout
from monitor.service.store.blobs import seal, unseal
from monitor.sources.decode import Decoder
from monitor.sources.source import EndOffsets, Origin
from tests.cluster.test_repartition import Cluster, Listed
from tests.parts.traffic import LONG_AGO, contract, events

NOW = LONG_AGO + 500
FINDER = SimpleNamespace(
    starts=lambda logs, _: dict.fromkeys(logs.end_offsets.ends, 0),
    stride=lambda logs, *_: Cut(logs.end_offsets.ends, 0, NOW),
)


class Watch:
    def __init__(self, store, more=""):
        run = Cluster(store, text := contract(more=more)).run
        self.scout, self.log = Scout(run.contract, text, run.status, "a topic", NOW), {}
        self.scouting = Scouting("scout", self.scout, 0.5)

    def send(self, batch, partition):
        self.log.setdefault(partition, []).extend(json.dumps(each).encode() for each in batch)

    def round(self, lost=(), topic_id="log"):
        """Gives what was sent. Each bundle comes twice, unless its partition is `lost`."""
        ends = EndOffsets({part: len(each) for part, each in self.log.items()}, NOW)
        self.scouting.mark(1, Logs(["events"], {0: topic_id}, ends, {}), FINDER, NOW)
        sent = []
        for part, messages in self.log.items():
            (router := Router(self.scouting.ask, [part])).follow(self.scouting.ask)
            origin = Origin("a list", lambda position, own=messages: Listed(own, position))
            Lane([router.taps[part]], origin, "log", Decoder).read(lambda _: nullcontext())
            sent += [] if part in lost else router.bundles().values()
        for bundle in sent * 2:
            self.scouting.hear(unseal(seal(bundle), Bundle), NOW)
        return sent


@pytest.mark.parametrize("lingers", [False, True])
def test_a_partition_that_is_late_is_waited_for(store, lingers):
    """Only the late one shows whether the last canary ever left."""
    watch = Watch(store)
    watch.send(events(300, share=0, step=1), 0)
    watch.send(events(50, share=1, first=300, start=LONG_AGO + 300), 0)
    watch.send(events(90, share=lingers, first=400, start=LONG_AGO - 100, step=4.4), 1)
    watch.round(lost={1})
    assert not watch.scout.has_seen_canary
    watch.round()
    assert watch.scout.has_seen_canary != lingers


@pytest.mark.parametrize("change", ["added", "cut back", "created again"])
def test_it_goes_on_when_the_topic_changes(store, change):
    watch = Watch(store)
    watch.send(events(300, share=0, step=1), 0)
    watch.round()
    if change != "added":
        watch.log[0].clear()
    if change == "cut back":
        watch.round()
    watch.send(events(50, share=1, first=300, start=LONG_AGO + 300), int(change == "added"))
    watch.round(topic_id="another" if change == "created again" else "log")
    assert watch.scout.has_seen_canary


def test_a_busy_second_sends_little_and_no_names_and_one_busy_user_hides_no_other(store):
    watch = Watch(store, '[assignment]\nscheme = "sha256"\n[slices]\nfields = ["team"]')
    busy = events(1, share=1, start=LONG_AGO + 300)
    busy = [busy[0] | {"team": "user-care"}] * 5000
    watch.send(events(5000, share=0, step=0), 0)
    watch.send(busy + events(19, share=1, first=1, start=LONG_AGO + 300, step=0), 0)
    (bundle,) = watch.round()
    assert len(bundle.events) < 10_000
    assert b"user-" not in bundle.events
    assert watch.scout.has_seen_canary
