import json

import pytest

from tests.parts.command import monitor


@pytest.mark.parametrize(
    ("scenario", "code", "metric"),
    [
        ("harmless", "proven", None),
        ("slow-tail", "breach", {"latency_ms", "p95_ms"}),
        ("leak", "breach", {"errors"}),
        ("broken-split", "crossover", None),
    ],
)
def test_each_scenario_ends_for_the_right_reason(scenario, code, metric):
    done = monitor("demo", scenario, "--json")
    report = json.loads(done.out)
    assert done.code == 0
    assert report["reasons"][0]["code"] == code
    assert report["reasons"][0]["metric"] in (metric or {None})
    if scenario == "harmless":
        assert [stage["share"] for stage in report["stages"]] == [0.01, 0.05, 0.25, 0.5]


def test_piped_it_prints_one_plain_screen():
    done = monitor("demo")
    assert done.code == 0
    assert done.out.count("STOP") == 1
    assert "errors is" in done.out
    assert "the right verdict" in done.out
    assert "\x1b" not in done.out
