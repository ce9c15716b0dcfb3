"""The gates, called in the order in which Argo Rollouts and Flagger call them."""

import json
import os
import time

import pytest

from monitor.rollout.status import Timing
from tests.parts import traffic
from tests.parts.monitor import TOKEN
from tests.parts.process import eventually
from tests.parts.threaded import ThreadedMonitor
from tests.parts.traffic import NAME, contract

STEPS = contract(shares="[0.2, 0.5]", more="[assignment]\nsettle = 0")
SHADOW = contract(shares="[0.2, 0.5]", rollout="shadow = true")
ANONYMOUS = {"Authorization": ""}
HASHES = {"control": "6d9f7c", "canary": "58b44e"}


def serve(monitor, share, errors=0.05, *, first=0, **keys):
    monitor.write(4000, errors, share=share, first=first, start=time.time(), step=0, **keys)
    monitor.wait_for(NAME, events=first + 4000)


def argo(monitor, headers=None, **keys):
    body = {"experiment": NAME, "run": "7", **keys}
    answer = monitor.http.post("/v1/gates/argo", json=body, headers=headers).raise_for_status()
    return json.loads(answer.text, parse_constant=pytest.fail)["verdict"]


class Flagger:
    """The controller's loop, one tick a call. It sends the token in its metadata."""

    def __init__(self, monitor, checksum="5f8c", token=TOKEN):
        self.monitor, self.weights, self.weight, self.outcome = monitor, [20, 50], 0, None
        self.body = {"name": NAME, "namespace": "shop", "phase": "Progressing"}
        self.body |= {"checksum": checksum, "metadata": {"token": token}}

    def hook(self, name):
        path = f"/v1/gates/flagger/{name}"
        return self.monitor.http.post(path, json=self.body, headers=ANONYMOUS).status_code <= 202

    def tick(self):
        if self.outcome:
            return
        if self.hook("rollback"):
            self.outcome, self.weight = "failed", 0
        elif self.weight == 0 and not self.hook("pre-rollout"):
            return
        elif self.hook("confirm-traffic-increase"):
            if self.weight < self.weights[-1]:
                self.weight = next(weight for weight in self.weights if weight > self.weight)
            elif self.hook("confirm-promotion"):
                self.outcome = "succeeded"
        if self.outcome:
            assert self.hook("post-rollout")

    def ticks(self):
        for _ in range(5):
            self.tick()
        return self.outcome or self.weight


def test_argo_starts_a_run_and_each_step_needs_its_own_evidence(tmp_path):
    labels = tuple(HASHES.values())
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        assert argo(monitor, **HASHES) == "continue"  # The background analysis comes first.
        assert argo(monitor, weight="20", **HASHES) == "continue"
        serve(monitor, 0.2, labels=labels)
        assert argo(monitor, weight="20", **HASHES) == "advance"
        assert argo(monitor, ANONYMOUS, share=0.5) == "continue"
        assert monitor.share() == 0.2
        assert argo(monitor, share="0.5", finish=True, **HASHES) == "continue"
        assert (monitor.share(), monitor.report(NAME)["verdict"]) == (0.5, "continue")
        serve(monitor, 0.5, first=4000, labels=labels)
        assert argo(monitor, share="0.5", finish=True, **HASHES) == "promote"
        assert monitor.report(NAME)["finished_at"]
        assert argo(monitor, run="8", **HASHES) == "continue"
        assert argo(monitor, **HASHES) == "promote"
        assert monitor.report(NAME)["run"] == "8"


def test_argo_aborts_at_a_stop_unless_a_person_says_otherwise(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        argo(monitor, share=0.2)
        serve(monitor, 0.2, 0.5)
        assert [argo(monitor), argo(monitor, share=0.5), monitor.share()] == ["stop", "stop", 0]
        monitor.change("override", verdict="advance", reason="Known, and harmless")
        assert [argo(monitor, share=0.2), argo(monitor, share=0.5)] == ["advance", "continue"]


def test_argo_waits_on_whatever_is_unknown_and_on_stale_data(tmp_path):
    monitor = ThreadedMonitor(tmp_path)
    monitor.write(4000)
    os.utime(monitor.file, (0, time.time() - 3600))
    with monitor:
        monitor.wait_for(NAME, events=4000)
        assert argo(monitor, run=None) == "continue"
        monitor.write(1, first=4000)
        eventually(lambda: argo(monitor, run=None) == "promote")
        assert argo(monitor, experiment="chekout") == "continue"
        assert argo(monitor, ANONYMOUS, run="unknown") == "continue"
        assert monitor.report(NAME)["run"] is None
        for bad in ({"share": 20}, {"share": "NaN"}, {"shar": 0.2}, {"run": "{{args.run}}"}):
            body = {"experiment": NAME, **bad}
            assert monitor.http.post("/v1/gates/argo", json=body).status_code == 400


def test_flagger_leaves_0_at_once_and_then_climbs_only_on_evidence(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        flagger = Flagger(monitor)
        assert flagger.ticks() == 20
        serve(monitor, 0.2)
        assert flagger.ticks() == 50
        monitor.restart()
        monitor.wait_for(NAME)
        assert flagger.ticks() == 50
        serve(monitor, 0.5, first=4000)
        assert flagger.ticks() == "succeeded"
        assert monitor.report(NAME)["verdict"] == "promote"


def test_flagger_rolls_back_while_held_and_a_retry_starts_afresh(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        flagger = Flagger(monitor)
        flagger.ticks()
        serve(monitor, 0.2, 0.5)
        assert flagger.ticks() == "failed"
        assert Flagger(monitor).ticks() == 20
        assert monitor.report(NAME)["run"] == "5f8c.2"


def test_flagger_that_missed_the_first_yes_gets_it_again(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        assert [Flagger(monitor).ticks(), Flagger(monitor).ticks()] == [20, 20]


def test_flagger_does_not_climb_on_traffic_that_stopped_or_without_the_token(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS, timing=Timing(stale_after=0.5)) as monitor:
        assert [Flagger(monitor, token=token).ticks() for token in (None, "wrong")] == [0, 0]
        flagger = Flagger(monitor)
        flagger.ticks()
        serve(monitor, 0.2)
        eventually(lambda: [r["code"] for r in monitor.report(NAME)["reasons"]] == ["stale"])
        assert flagger.ticks() == 20


def test_shadow_mode_lets_a_stopped_canary_pass_and_keeps_the_verdict(tmp_path):
    with ThreadedMonitor(tmp_path, SHADOW) as monitor:
        flagger = Flagger(monitor)
        flagger.tick()
        serve(monitor, 0.2, 0.5)
        assert argo(monitor, run=None, share=0.2) == "advance"
        assert flagger.ticks() == "succeeded"
        assert monitor.report(NAME)["verdict"] == "stop"


def test_a_finished_runs_promotion_passes_no_later_release(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        flagger = Flagger(monitor)
        flagger.ticks()
        monitor.change("override", verdict="promote", reason="In a hurry")
        assert flagger.ticks() == "succeeded"
        assert argo(monitor, run=None, weight=20) == "continue"
        assert Flagger(monitor, token=None).ticks() == 0


def test_flagger_rolls_back_a_stop_though_another_run_has_started(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        flagger = Flagger(monitor)
        flagger.ticks()
        monitor.change("stop", reason="Complaints")
        monitor.change("start", run="next")
        assert flagger.ticks() == "failed"
        assert monitor.report(NAME)["run"] == "next"
        assert Flagger(monitor).ticks() == 20


def test_a_wrong_stop_is_cleared_after_the_rollback_and_nothing_climbs(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        flagger = Flagger(monitor)
        flagger.ticks()
        serve(monitor, 0.2, 0.5)
        assert flagger.ticks() == "failed"
        assert monitor.change("override", verdict="promote", reason="Wrong").status_code == 409
        monitor.change("override", verdict="continue", reason="A load test")
        monitor.restart()
        report = monitor.report(NAME)
        assert (report["verdict"], report["action"], monitor.share()) == ("stop", "continue", 0)
        last = monitor.http.get(f"/v1/experiments/{NAME}/records").json()["records"][-1]
        assert "Overridden to continue: A load test" in last["known_validity_limits"]
        assert "nothing would watch" in monitor.change("share", share=0.2).text
        assert (monitor.change("override", verdict=None).json()["action"], monitor.share()) == (
            "stop",
            0,
        )


def test_an_override_of_a_stop_ends_at_harm_that_comes_later(tmp_path):
    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        argo(monitor, share=0.2)
        monitor.change("stop", reason="A slip")
        monitor.change("override", verdict="continue", reason="It was a slip")
        assert (argo(monitor), monitor.share()) == ("continue", 0.2)
        serve(monitor, 0.2, 0.5)
        assert (argo(monitor), monitor.share()) == ("stop", 0)
        paging = f'canary_stop_reason{{code="breach",experiment="{NAME}"}} 1.0'
        assert paging in monitor.http.get("/metrics").text
        monitor.change("override", verdict="continue", reason="Seen, and accepted")
        assert argo(monitor) == "continue"


def test_an_override_of_a_stop_ends_at_a_split_that_breaks_later(tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        monitor.change("stop", reason="A slip")
        monitor.change("override", verdict="continue", reason="It was a slip")
        monitor.write(3000, share=0.1)
        report = monitor.wait_for(NAME, events=3000)
        assert (report["action"], report["reasons"][0]["code"]) == ("stop", "sample_ratio")


def test_an_override_of_advance_ends_when_the_events_show_another_stage(tmp_path):
    def serve_at(share, first):
        sent = traffic.events(50, share=share, first=first, start=time.time(), step=0)
        traffic.append(monitor.file, [event | {"share": share} for event in sent])
        return monitor.wait_for(NAME, events=first + 50)["action"]

    with ThreadedMonitor(tmp_path, STEPS) as monitor:
        serve_at(0.2, 0)
        monitor.change("override", verdict="advance", reason="In a hurry")
        assert [serve_at(0.2, 50), serve_at(0.5, 100)] == ["advance", "continue"]
