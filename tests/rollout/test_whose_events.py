"""Idle services, late canaries and wrong clocks, in a log that is read in its own order."""

import numpy as np
import pytest

from monitor.aggregate import arrival
from monitor.assignment import bucket
from monitor.contract import Contract, Run
from monitor.engine import Engine

START = 1_800_000_000.0
ERRORS = """
name = "shop"
metrics.error = { kind = "rate", better = "lower", margin = { relative = 1.0, absolute = 0.02 } }
"""
HALF = ERRORS + "rollout.shares = [0.5]\n"


def traffic(begin, seconds, share=0.5, *, rate=20, harm=0.01, named=None, users=20_000):
    random = np.random.default_rng(int(begin) % 1000)
    user = random.integers(users, size=int(seconds * rate))
    canary = user % 1000 < share * 1000
    events = {
        "ts": START + begin + np.arange(len(user)) / rate,
        "user_id": user,
        "arm": np.where(canary, "canary", "control"),
        "error": random.random(len(user)) < np.where(canary, harm, 0.01),
    }
    return events if named is None else events | {"share": np.full(len(user), named)}


def watch(text, *parts, run=None):
    engine = Engine(Contract.parse(text), run, merged=True)
    for part in parts:
        events = engine.read(part)
        for start in range(0, len(events), 2900):
            engine.add(events[start : start + 2900])
            report = engine.look()
    return report


def outcome(report):
    return report.verdict, report.reasons[0].code


def skewed(events, seconds, arms=("control", "canary"), *, part=0.05, chunk=1):
    picked = np.random.default_rng(3).random(len(events["ts"])) < part
    picked = np.repeat(picked, chunk)[: len(picked)] & np.isin(events["arm"], arms)
    picked[:100] &= chunk == 1
    return events | {"ts": events["ts"] + seconds * picked}


def test_an_idle_service_spends_no_budget_and_survives_stray_requests():
    text = HALF + 'rollout.max_duration = "5m"'
    stray = traffic(400, 0.1, 1.0)
    assert outcome(watch(text, traffic(0, 400, 0), stray, traffic(401, 700, 0))) == (
        "continue",
        "idle",
    )


@pytest.mark.parametrize(
    ("more", "run", "code"),
    [
        ("", None, "idle"),
        ("", Run("v2", START), "no_data"),
        ("rollout.automatic = true", None, "no_data"),
    ],
)
def test_a_log_at_share_0_is_idle_unless_a_canary_is_expected(more, run, code):
    assert outcome(watch(HALF + more, traffic(0, 60, 0, named=0.0), run=run)) == ("continue", code)


def test_a_run_that_began_by_itself_keeps_the_salt_that_routers_have():
    contract = Contract.parse(HALF)
    assert [contract.salt(run) for run in (None, "auto~1", "v2")] == ["shop", "shop", "shop/v2"]


@pytest.mark.parametrize("run", [None, Run("v2", START)])
@pytest.mark.parametrize(("harm", "verdict"), [(0.01, "promote"), (0.2, "stop")])
def test_a_rollout_begins_when_its_canary_appears(run, harm, verdict):
    report = watch(HALF, traffic(0, 150, 0), traffic(150, 700, harm=harm), run=run)
    assert outcome(report) == (verdict, "proven" if verdict == "promote" else "breach")
    assert report.stages[0].started_at == pytest.approx(START + 150, abs=1)
    counted = report.events.control + report.events.canary
    assert counted + report.rejected["outside_rollout"] == 850 * 20


def test_waiting_for_a_canary_is_no_part_of_its_stage():
    assert outcome(watch(HALF, traffic(0, 500, 0), traffic(500, 300)))[1] == "min_duration"


def test_an_announced_canary_that_never_comes_is_stopped():
    assert outcome(watch(HALF, traffic(0, 300, 0, named=0.5))) == ("continue", "no_canary")
    assert watch(HALF, traffic(0, 400, 0, named=0.5)).verdict == "stop"


def test_a_canary_that_logs_once_a_minute_is_not_awaited_for_ever():
    parts = [(traffic(at, 59, 0), traffic(at + 59, 0.05, 1.0)) for at in range(0, 720, 60)]
    assert watch(HALF, *(part for pair in parts for part in pair)).verdict == "stop"


def test_a_mistyped_canary_label_is_not_taken_for_an_idle_service():
    assert outcome(watch(HALF + 'events.canary = "v3"', traffic(0, 600)))[1] == "no_canary"


def test_a_run_that_began_late_is_restored_whole():
    engine = Engine(Contract.parse(HALF), merged=True)
    saved = []
    for part in (traffic(0, 200, 0), traffic(200, 100), traffic(300, 50)):
        engine.ingest(part)
        saved.append(engine.changes())
    restored, report = Engine.restore(engine.contract, engine.run, saved).look(), engine.look()
    assert (restored.users, restored.events) == (report.users, report.events)
    assert report.events.control < 2000


@pytest.mark.parametrize("chunk", [1, 50])
@pytest.mark.parametrize("arms", [["control"], ["canary"], ["control", "canary"]])
@pytest.mark.parametrize("seconds", [180, 3600, -3600, 365 * 86_400])
def test_a_minority_of_clocks_neither_stops_nor_hurries_a_stage(seconds, arms, chunk):
    report = watch(HALF, skewed(traffic(0, 500), seconds, arms, chunk=chunk))
    assert outcome(report) == ("continue", "min_duration")
    assert report.time == pytest.approx(START + 500, abs=5)
    assert ("clocks_disagree" in [note.code for note in report.notes]) == (seconds > 0)


def test_the_only_canary_host_may_have_the_fast_clock():
    text = ERRORS + "rollout.shares = [0.1]"
    report = watch(text, skewed(traffic(0, 500, 0.1), 400, ["canary"], part=1.0))
    assert outcome(report) == ("continue", "min_duration")


@pytest.mark.parametrize(
    ("seconds", "arm", "part"),
    [
        (5, "canary", 1),
        (-45, "canary", 1),
        (45, "canary", 1),
        (9 * 3600, "canary", 1),
        (180, "control", 0.05),
    ],
)
def test_a_start_settles_for_both_arms_together_whatever_their_clocks(seconds, arm, part):
    engine = Engine(
        Contract.parse(ERRORS + "rollout.shares = [0.25]"), Run("v2", START), merged=True
    )
    events = engine.read(skewed(traffic(0, 340, 0.25, named=0.25), seconds, [arm], part=part))
    for at in range(0, len(events), 400):
        engine.add(events[at : at + 400])
        report = engine.look()
    assert (report.verdict, report.events.canary > 0) == ("continue", True)


def test_a_broken_split_is_still_found_when_clocks_differ():
    events = skewed(traffic(0, 400, 0.15), 5, ["canary"], part=1)
    assert outcome(watch(HALF, events, run=Run("v2", START))) == ("stop", "sample_ratio")


def verdicts(text, events, run=None, size=1000):
    engine = Engine(Contract.parse(text), run, merged=True)
    events = engine.read(events)
    for at in range(0, len(events), size):
        engine.add(events[at : at + size])
        yield outcome(engine.look())


@pytest.mark.parametrize("run", [None, Run("v2", START)])
@pytest.mark.parametrize(
    ("share", "arm", "seconds"),
    [(0.1, "canary", -420), (0.1, "control", -420), (0.5, "canary", -200), (0.5, "canary", 420)],
)
def test_a_whole_arms_clock_neither_stops_nor_hurries_a_good_canary(share, arm, seconds, run):
    events = skewed(traffic(0, 560, share, rate=10, named=share), seconds, [arm], part=1)
    found = verdicts(ERRORS + f"rollout.shares = [{share}]", events, run, 800)
    assert {verdict for verdict, _ in found} == {"continue"}


def only(events, picked):
    return {name: column[picked] for name, column in events.items()}


def arriving(events, arrival):
    order = np.argsort(arrival, kind="stable")[: np.count_nonzero(arrival <= events["ts"][-1])]
    return only(events, order)


def lagging(events, seconds, arm="canary"):
    """In the order of arrival, if that arm's log takes so much longer."""
    return arriving(events, events["ts"] + seconds * (events["arm"] == arm))


def late_control(events, seconds):
    return lagging(events, seconds, "control")


def in_chunks(events, seconds):
    """Each arm has three pods, and each pod sends what it has once in so many seconds."""
    pod = events["user_id"] % 3 * 2 + (events["arm"] == "canary")
    phase = START + seconds * (pod + 1) / 7
    return arriving(events, np.ceil((events["ts"] - phase) / seconds) * seconds + phase)


def joined(*parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def slow_clock(events, seconds):
    return skewed(events, -seconds, ["canary"], part=1)


@pytest.mark.parametrize("run", [None, Run("v2", START)])
@pytest.mark.parametrize("behind", [lagging, slow_clock])
@pytest.mark.parametrize(("share", "seconds"), [(0.5, 5), (0.5, 50), (0.1, 20)])
def test_a_good_canary_that_is_steadily_behind_is_promoted(share, seconds, behind, run):
    events = behind(traffic(0, 720, share, users=200_000), seconds)
    *found, last = verdicts(ERRORS + f"rollout.shares = [{share}]", events, run)
    assert last == ("promote", "proven")
    assert "stop" not in dict(found)


@pytest.mark.parametrize("run", [None, Run("v2", START)])
@pytest.mark.parametrize("behind", [lagging, late_control, in_chunks])
@pytest.mark.parametrize("seconds", [8, 45])
def test_a_log_that_comes_unevenly_is_no_broken_split_when_the_share_rises(seconds, behind, run):
    parts = (
        traffic(begin, length, share, named=share, users=200_000)
        for begin, length, share in [(0, 200, 0.2), (200, 750, 0.5)]
    )
    text = ERRORS + "rollout.shares = [0.2, 0.5]"
    *found, last = verdicts(text, behind(joined(*parts), seconds), run, 300)
    assert last == ("promote", "proven")
    assert "stop" not in dict(found)


@pytest.mark.parametrize("behind", [lagging, slow_clock, in_chunks])
def test_one_of_several_canaries_may_be_behind(behind):
    events = traffic(0, 700, 0.3, users=200_000)
    events["arm"] = np.where(events["user_id"] % 1000 >= 700, "other", events["arm"])
    text = ERRORS + 'rollout.shares = [0.3]\nevents.canaries = ["canary", "other"]'
    engine = Engine(Contract.parse(text), merged=True)
    events = engine.read(behind(events, 20))
    for at in range(0, len(events), 450):
        engine.add(events[at : at + 450])
        report = engine.look()
    assert [each.verdict for each in report.canaries.values()] == ["promote", "promote"]


def test_a_canary_that_is_behind_is_not_silent_when_the_share_comes_back():
    parts = [traffic(200 * at, 200, share, named=share) for at, share in enumerate([0.2, 0.5, 0.2])]
    found = verdicts(ERRORS + "rollout.shares = [0.2, 0.5]", lagging(joined(*parts), 40), size=400)
    assert "stop" not in dict(found)


def late_pod(events, seconds, arm="canary", pods=2):
    late = (events["arm"] == arm) & (events["user_id"] % pods == 0)
    return arriving(events, events["ts"] + seconds * late)


@pytest.mark.parametrize("arm", ["control", "canary"])
@pytest.mark.parametrize(("seconds", "pods"), [(20, 2), (50, 2), (50, 3)])
def test_one_late_pod_neither_stops_a_good_canary_nor_keeps_it_waiting(seconds, pods, arm):
    events = late_pod(traffic(0, 700, rate=200, users=10**9), seconds, arm, pods)
    found = list(verdicts(HALF, events, size=2000))
    assert "stop" not in dict(found)
    assert set(found[-6:]) == {("promote", "proven")}


def test_an_arm_that_has_no_events_yet_is_not_blamed_on_the_contract():
    report = watch(HALF, traffic(0, 5, 1.0))
    (message,) = (reason.message for reason in report.reasons if reason.code == "no_events")
    assert message.startswith("error has counted no event in one arm yet.")


def test_a_late_pod_hides_no_loss_of_events():
    events = traffic(0, 700, rate=100, users=10**9)
    kept = (events["arm"] == "control") | (np.random.default_rng(1).random(70_000) < 0.85)
    found = list(verdicts(HALF, late_pod(only(events, kept), 50), size=2000))
    assert "promote" not in dict(found)
    assert found[-1][1] == "sample_ratio"


@pytest.mark.parametrize(("share", "seconds"), [(0.2, 400), (1.0, 200)])
def test_a_broken_split_holds_at_once_and_stops_when_no_delay_can_explain_it(share, seconds):
    events = traffic(0, seconds, share, users=200_000)
    found = list(verdicts(HALF, arriving(events, events["ts"] + events["user_id"] % 2)))
    assert found[0] == ("continue", "sample_ratio")
    assert found[-1] == ("stop", "sample_ratio")


@pytest.mark.parametrize("behind", [lagging, slow_clock])
def test_a_canary_that_is_behind_is_watched_for_the_whole_duration(behind):
    report = watch(HALF, behind(traffic(0, 590), 40), run=Run("v2", START - 60))
    assert outcome(report) == ("continue", "min_duration")


@pytest.mark.parametrize(
    ("delay", "end"), [(55, ("stop", "silent_canary")), (600, ("continue", "clock"))]
)
def test_old_events_that_straggle_in_do_not_get_a_dead_canary_promoted(delay, end):
    events = traffic(0, 750)
    events = only(events, (events["arm"] == "control") | (events["ts"] < START + 580))
    draws = np.random.default_rng(2).random((2, len(events["ts"])))
    late = (events["arm"] == "canary") & (draws[0] < 0.08)
    found = list(verdicts(HALF, arriving(events, events["ts"] + delay * draws[1] * late), size=200))
    assert "promote" not in dict(found)
    assert found[-1] == end


@pytest.mark.parametrize("run", [None, Run("v2", START)])
def test_a_canary_whose_clock_is_set_back_is_not_taken_for_dead(run):
    events = joined(traffic(0, 200, 0.25), slow_clock(traffic(200, 350, 0.25), 600))
    assert "stop" not in dict(verdicts(ERRORS + "rollout.shares = [0.25]", events, run, 300))


@pytest.mark.parametrize("behind", [lagging, slow_clock])
def test_a_canary_that_is_behind_and_then_dies_is_held_at_once_and_stopped(behind):
    def dead(seconds):
        after = traffic(500, seconds)
        return watch(HALF, behind(traffic(0, 500), 20), only(after, after["arm"] == "control"))

    assert outcome(dead(6)) == ("continue", "silent_canary")
    assert dead(130).verdict == "stop"


def test_a_canary_that_is_behind_and_loses_half_of_its_events_is_stopped():
    events = traffic(0, 700, users=2000)
    kept = (events["arm"] == "control") | (events["ts"] < START + 300)
    kept |= np.random.default_rng(1).random(len(kept)) < 0.4
    found = list(verdicts(HALF, lagging(only(events, kept), 20)))
    assert found[-1] == ("stop", "event_volume")
    assert "promote" not in dict(found)


@pytest.mark.parametrize("seconds", [100, 420])
def test_a_late_canarys_first_events_may_be_dated_before_the_log_begins(seconds):
    report = watch(HALF, traffic(0, 90, 0), slow_clock(traffic(90, 0.7), seconds))
    assert report.verdict == "continue"
    assert "clock" in [reason.code for reason in report.reasons]


@pytest.mark.parametrize("behind", [lagging, slow_clock])
def test_a_canary_that_is_over_a_minute_behind_is_held(behind):
    assert outcome(watch(HALF, behind(traffic(0, 800), 100))) == ("continue", "clock")


def test_a_canary_with_a_slow_clock_is_held_and_still_stopped_if_it_fails_or_dies():
    def slow(seconds, harm=0.01):
        return skewed(traffic(0, seconds, 0.25, harm=harm), -420, ["canary"], part=1)

    text, run = ERRORS + "rollout.shares = [0.25]", Run("v2", START)
    assert outcome(watch(text, slow(400), run=run)) == ("continue", "clock")
    assert outcome(watch(text, slow(500, 0.5), run=run)) == ("stop", "breach")
    assert outcome(watch(text, slow(500), traffic(500, 550, 0), run=run))[1] == "silent_canary"


@pytest.mark.parametrize("jump", [3600, 1800, -3600])
def test_a_change_of_clocks_is_no_part_of_a_stage(jump):
    text = HALF + f'rollout.max_duration = "{45 if abs(jump) == 3600 else 100}m"'
    before, after = traffic(0, 200, rate=10), traffic(200 + jump, 200, rate=10)
    assert outcome(watch(text, before, after)) == ("continue", "min_duration")
    if jump > 0:  # After a jump back, the stage's end stands still until time has caught up.
        assert watch(text, before, after, traffic(400 + jump, 500, rate=10)).verdict == "promote"


def test_a_log_that_comes_in_bursts_still_gets_through_its_stage():
    assert watch(HALF, *(traffic(at, 5, rate=200) for at in range(0, 1500, 300))).verdict == (
        "promote"
    )


def test_a_canary_that_never_logs_shows_by_its_missing_users():
    def control_only(begin, seconds, mute):
        events = traffic(begin, seconds, 0, rate=5)
        kept = [not (mute and bucket("shop", str(user)) < 0.5) for user in events["user_id"]]
        return {name: column[kept] for name, column in events.items()}

    text, idle = HALF + 'assignment.scheme = "sha256"', control_only(0, 900, False)
    assert outcome(watch(text, idle)) == ("continue", "idle")
    assert outcome(watch(text, idle, control_only(900, 300, True))) == ("continue", "no_canary")
    assert outcome(watch(text, idle, control_only(900, 400, True))) == ("stop", "silent_canary")
    assert outcome(watch(text, control_only(0, 400, True))) == ("stop", "silent_canary")
    late = traffic(1200, 20, 1.0)
    assert watch(text, idle, control_only(900, 300, True), late).stages[0].started_at > START + 1190


@pytest.mark.parametrize("named", [None, 0.0])
def test_an_idle_run_stops_growing_whatever_its_batches(named, monkeypatch):
    for name in ("_MOST_IDLE_USERS" if named is None else "_MOST_HISTORY_USERS", "_REVIEW_EVENTS"):
        monkeypatch.setattr(arrival, name, 1024)
    events, reports = traffic(0, 1000, 0, named=named, users=10**12), []
    for size in (777, 20_000):
        engine = Engine(Contract.parse(HALF), merged=True)
        for at in range(0, 20_000, size):
            engine.ingest({name: column[at : at + size] for name, column in events.items()})
            engine.changes()
        assert len(engine._aggregator._cohort.users) <= 2048
        reports.append(engine.look())
    assert reports[0].to_dict() == reports[1].to_dict()
    assert outcome(reports[0]) == ("continue", "idle")
    engine.ingest(traffic(1000, 300, harm=0.2, named=0.5))
    assert outcome(engine.look()) == ("stop", "breach")


def test_events_dated_next_year_do_not_keep_a_stage_alive():
    first = skewed(traffic(0, 700, 0.2, named=0.2), 365 * 86_400, part=0.01)
    report = watch(ERRORS + "rollout.shares = [0.2, 0.5]", first, traffic(700, 700, named=0.5))
    assert (report.verdict, report.share) == ("promote", 0.5)


@pytest.mark.parametrize("rate", [0.01, 1, 100])
def test_time_follows_a_log_that_pauses_or_is_sparse(rate):
    seconds = 3000 / rate
    parts = traffic(0, seconds, rate=rate), traffic(seconds + 50_000, seconds, rate=rate)
    report = watch(HALF, *parts)
    assert report.time == parts[1]["ts"][-1]
    assert "clocks_disagree" not in [note.code for note in report.notes]


def test_the_vote_on_clocks_does_not_depend_on_batches():
    events, reports = skewed(traffic(0, 100), 200, part=0.2), []
    for size in (37, 5000):
        engine = Engine(Contract.parse(HALF), merged=True)
        for at in range(0, 2000, size):
            engine.ingest({name: column[at : at + size] for name, column in events.items()})
            engine.changes()
        reports.append(engine.look())
    assert reports[0].stages == reports[1].stages
    assert reports[0].notes == reports[1].notes


def test_a_router_that_serves_the_last_release_moves_no_automatic_ramp():
    text = ERRORS + "rollout = { shares = [0.01, 0.5], automatic = true }"
    engine = Engine(Contract.parse(text), Run("v2", START), merged=True)
    engine.tell_share(0.01, START)
    engine.ingest(traffic(0, 1500, named=0.5))
    assert outcome(engine.look()) == ("continue", "no_data")


def test_a_run_at_full_share_stops_growing():
    engine, sizes = Engine(Contract.parse(HALF), merged=True), []
    for turn in range(3):
        engine.ingest(traffic(turn * 100, 100, 1.0, rate=2500, named=1.0, users=10**12))
        sizes.append(engine.weigh()[1])
    assert sizes[2] < 1.02 * sizes[1]
    assert engine.look().events.canary == 750_000
