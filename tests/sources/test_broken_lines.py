"""Whose a broken line is, where services share a log."""

import json
import random

import pytest

from monitor.contract.condition import Filter
from monitor.sources.broken_lines import BrokenLines
from tests.parts import command, traffic
from tests.parts.threaded import ThreadedMonitor

OWN = [
    ({"app": "cart"}, {"app": "Cart"}),
    ({"app": "café"}, {"app": "café"}),
    ({"app": "team/api"}, {"app": "team/api"}),
    ({"app": 421}, {"app": 421}),
    ({"app": {"starts_with": "pay-"}}, {"app": "pay-eu"}),
    ({"k8s.app": "web"}, {"k8s": {"pod": "p", "app": "web"}}),
    ({"k8s.app": "web"}, {"k8s.app": "web"}),
    ({"app": "cart", "zone": "eu"}, {"app": "cart", "zone": "eu"}),
    ([{"app": "other"}, {"team": "pay"}], {"app": "cart", "team": "pay"}),
]
ANOTHERS = {"app": "search", "k8s": {"app": "search"}, "team": "find", "from": "/cart/web/pay-eu"}


@pytest.mark.parametrize(("where", "fields"), OWN)
def test_a_runs_own_line_counts_wherever_it_is_cut(where, fields):
    chance = random.Random(0)
    for _ in range(6):
        pairs = list((fields | {"arm": "canary", "status": 500}).items())
        line = json.dumps(dict(chance.sample(pairs, len(pairs)))).encode()
        lines = [line[:end] for end in range(2, len(line))]
        lines.append(json.dumps(ANOTHERS).encode()[:-9] + line)
        assert BrokenLines(lines).may_match(Filter.read(where)).all()


@pytest.mark.parametrize(("where", "fields"), OWN)
def test_a_line_that_names_another_service_does_not_whatever_else_it_mentions(where, fields):
    line = json.dumps(ANOTHERS).encode()[:-2]
    assert not BrokenLines([line, b"\xff" + line]).may_match(Filter.read(where)).any()


def test_a_replay_and_a_live_run_count_the_same_lines(tmp_path):
    terms = traffic.contract(more="[events]\nwhere.app = 'cart'")
    lines = ['{"app":"cart","a', '{"app":"search","from":"cart', '{"arm":"canary","ap', "Traceback"]
    with ThreadedMonitor(tmp_path, terms) as monitor:
        monitor.file.write_text("".join(f"{line}\n" for line in ['{"app":"x"}', *lines]) * 50)
        traffic.append(monitor.file, (event | {"app": "cart"} for event in traffic.events(4000)))
        live = monitor.wait_for(traffic.NAME, "continue", 4000)
    (tmp_path / "cart.toml").write_text(terms)
    replay = command.monitor("replay", tmp_path / "cart.toml", monitor.file, "--json")
    expected = {"filtered": 150, "not_json": 100}
    assert live["rejected"] == json.loads(replay.out)["rejected"] == expected
