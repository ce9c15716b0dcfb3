"""The rollout state machine, on made-up looks."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor import Contract, Experiment
from monitor.contract import Rollout
from monitor.decide.report import Moment, Reason
from monitor.errors import Conflict
from monitor.rollout import gates
from monitor.rollout.machine import (
    AcceptGaps,
    Finish,
    Follow,
    Lost,
    Notify,
    SetOverride,
    SetShare,
    Stop,
    Tick,
    transition,
)
from monitor.rollout.state import MAX_BLIND_SECONDS, Decisions, RolloutState
from monitor.stats.interval import Interval
from tests.parts.traffic import contract

BLANK = Experiment(Contract.parse(contract())).look()
NOW = 1e9
TICK, LAG = Tick(NOW), (Reason(code="lag", message="Behind."),)
BREACH = Reason(code="breach", metric="error", message="Errors.")


def look(verdict="continue", share=0.2, *, code="breach", harm=None, time=NOW):
    """`harm` is the effect of a breach that stands now, to within 0.01."""
    moment = Moment(time=time, share=share, users=BLANK.users, events=BLANK.events)
    effect = Interval(harm, harm - 0.01, harm + 0.01) if harm else Interval()
    return replace(
        BLANK,
        verdict=verdict,
        share=share,
        decided=None if verdict == "continue" else moment,
        reasons=(replace(BREACH, code=code if verdict == "stop" else "other"),),
        alarms=(BREACH,) if harm else (),
        metrics={"error": replace(BLANK.metrics["error"], absolute=effect)},
    )


def after(*causes, state=None, **plan):
    """As in the service, a tick follows each cause."""
    if state is None:
        plan = Rollout(**{"shares": (0.2, 0.5), "automatic": True} | plan)
        state = RolloutState(plan, BLANK, Decisions(began_at=NOW), NOW)
        causes = (SetShare(0.2, by_person=False), *causes)
    for cause in causes:
        state, _ = transition(state, cause)
        if not isinstance(cause, Tick):
            state, _ = transition(state, Tick(state.now, state.source_holds))
    return state


def share(*causes, **keys):
    return after(*causes, **keys).decisions.published_share


PROMOTED = look("advance"), look("promote", 0.5)


def test_the_ramp_takes_one_step_for_each_stage_and_none_in_doubt():
    assert share(look("advance"), look("advance"), TICK) == 0.5
    assert share(*PROMOTED) == 1
    assert share(Tick(NOW, LAG), look("advance")) == 0.2
    assert share(Lost(("Lost.",)), look("advance")) == 0.2
    assert share(Lost(("Lost.",)), look("advance"), AcceptGaps("Few")) == 0.5


IDLE = replace(BLANK, reasons=(Reason(code="idle", message="Only the control."),))


def loaded(*causes, **plan):
    """A new state, for a contract with one share."""
    decisions = Decisions(began_at=NOW, assumed=True)
    state = RolloutState(Rollout(shares=(0.5,), **plan), IDLE, decisions, NOW)
    first = [SetShare(0.5, by_person=False)] * plan.get("automatic", False)
    return after(TICK, *first, *causes, state=state)


@pytest.mark.parametrize(
    ("causes", "plan", "code"),
    [
        ((), {}, "idle"),
        ((), {"automatic": True}, "no_canary"),
        ((), {"automatic": True, "shadow": True}, "idle"),
        ((SetShare(0.0),), {"automatic": True}, "idle"),
        ((SetShare(0.5),), {}, "no_canary"),
        ((Follow(),), {}, "no_canary"),
    ],
)
def test_a_service_is_not_idle_while_users_are_sent_to_a_canary(causes, plan, code):
    served = loaded(*causes, **plan).served
    assert (served.verdict, served.reasons[0].code) == ("continue", code)


def test_the_ramp_withdraws_a_canary_that_never_logs():
    state = loaded(Tick(NOW + MAX_BLIND_SECONDS), IDLE, automatic=True)
    assert state.decisions.published_share == 0
    assert share(look(share=0.5), state=state) == 0.5


@pytest.mark.parametrize("automatic", [False, True])
@pytest.mark.parametrize(
    ("before", "published"),
    [((), 0), ((Tick(NOW + 301),), 0.5), ((SetShare(0.0), SetShare(0.5)), 0.5)],
)
def test_only_a_new_state_believes_a_client_that_remembers_a_0(automatic, before, published):
    state = loaded(*before, Follow(was_told_zero=True), automatic=automatic)
    assert state.decisions.published_share == published
    assert share(SetShare(0.5), Follow(was_told_zero=True), state=state) == 0.5


def test_the_ramp_ignores_the_evidence_of_another_release():
    assert share(look("promote", 0.5)) == 0.2
    assert share(look("advance", time=NOW - 2 * 86_400)) == 0.2
    assert share(look("advance", time=NOW - 12 * 3600)) == 0.5


@pytest.mark.parametrize("told", [0.0, 0.2])
def test_nothing_passes_at_a_higher_share_than_the_run_was_told(told):
    state = after(SetShare(told, by_person=False), look("promote", 0.5), automatic=False)
    assert (state.action, state.served.reasons[0].code) == ("continue", "untold_share")
    assert after(SetShare(0.5), SetShare(0.2), state=state).action == "promote"


@pytest.mark.parametrize(
    ("causes", "plan", "kept"),
    [
        ((), {}, 0),
        ((look("advance"),), {"shadow": True}, 0),
        (PROMOTED, {}, 1),
        ((*PROMOTED, Tick(NOW, LAG)), {}, 1),
        ((SetOverride("promote", "Sure"),), {}, 1),
        ((look("stop", harm=0.1), SetOverride("continue", "Known")), {}, 0),
    ],
)
def test_only_a_promoted_canary_keeps_its_share_at_the_finish(causes, plan, kept):
    assert share(*causes, Finish(), **plan) == kept


def test_a_persons_0_holds_until_a_person_raises_it():
    paused = after(look("advance"), SetShare(0), look("promote", 0.5))
    assert (paused.decisions.published_share, paused.served.reasons[0].code) == (0, "paused")
    assert share(SetShare(0.5), state=paused) == 1
    paused = after(SetShare(0), automatic=False)
    assert gates.argo_commands(paused, 0.2, finish=True) == []
    assert not gates.flagger(paused, "confirm-traffic-increase", trusted=True, current=True)[0]


@pytest.mark.parametrize(
    ("later", "action"),
    [
        ([0.1, 0.115], "continue"),  # The harm that was accepted.
        ([0.05, None], "continue"),
        ([0.13], "stop"),  # Surely more.
        ([None, 0.05], "stop"),  # Gone, and back.
    ],
)
def test_an_override_excuses_only_the_harm_that_was_seen(later, action):
    looks = [look("stop", harm=harm) for harm in later]
    assert after(look("stop", harm=0.1), SetOverride("continue", "Known"), *looks).action == action


def test_an_override_of_max_events_ends_at_the_next_such_event():
    def failing(count):
        metric = replace(BLANK.metrics["error"], failing_events=count)
        alarms = (replace(BREACH, code="limit"),)
        return replace(look("stop", code="limit"), alarms=alarms, metrics={"error": metric})

    overridden = after(failing(1), SetOverride("continue", "A test"), failing(1))
    assert (overridden.action, after(failing(2), state=overridden).action) == ("continue", "stop")


def test_a_stop_is_dated_when_it_is_published_and_not_at_the_tick_before():
    state, _ = transition(after(), look("stop", harm=0.1))
    assert after(Tick(NOW + 5), Tick(NOW + 9), state=state).decisions.stopped_at == NOW + 5


def test_a_breach_after_a_budget_stop_is_served_and_told_once():
    state = after(look("stop", code="budget"))
    state, effects = transition(state, look("stop", code="budget", harm=0.5))
    assert [reason.code for reason in state.served.reasons] == ["breach", "budget"]
    assert [type(effect) for effect in effects] == [Notify]
    assert transition(state, look("stop", code="budget", harm=0.6))[1] == []


def test_a_rollback_in_the_log_is_followed_unless_this_run_ordered_it():
    assert share(look(), look(share=0)) == 0
    assert share(look(), look(share=0), SetShare(0.2)) == 0.2
    assert share(look(), SetShare(0), SetShare(0.2), look(share=0)) == 0.2


def test_a_long_blindness_withdraws_an_unpromoted_canary_while_it_lasts():
    blind = Tick(NOW, LAG), Tick(NOW + MAX_BLIND_SECONDS - 1, LAG)
    too_long = Tick(NOW + MAX_BLIND_SECONDS, LAG)
    state, effects = transition(after(look(), *blind), too_long)
    assert (share(look(), *blind), state.decisions.published_share) == (0.2, 0)
    assert Notify in map(type, effects)
    assert share(look(share=0), Tick(NOW + 9999), state=state) == 0.2
    assert share(*PROMOTED, *blind, too_long) == 1
    assert share(*blind, too_long, automatic=False) == 0.2


SHARES = st.sampled_from([0.0, 0.2, 0.5, 1.0])
VERDICTS = st.sampled_from(["continue", "advance", "promote"])
LOOKS = st.builds(look, VERDICTS | st.just("stop"), SHARES, harm=st.sampled_from([None, 0.1, 0.5]))
UNATTENDED = st.one_of(
    LOOKS,
    st.builds(Tick, st.sampled_from([NOW, NOW + 1000]), st.sampled_from([(), LAG])),
    st.just(Lost(("Lost.",))),
    st.tuples(st.just("argo"), SHARES),
    st.tuples(st.just("flagger"), st.sampled_from(gates.Hook.__args__)),
)
COMMANDS = st.one_of(
    st.builds(SetShare, SHARES),
    st.builds(SetOverride, VERDICTS | st.none(), st.just("Why")),
    st.sampled_from([Stop("Why"), Finish(), AcceptGaps("Why")]),
)


def meet(state, event):
    causes = [event]
    if isinstance(event, tuple) and event[0] == "argo":
        causes = gates.argo_commands(state, event[1], finish=True)
    elif isinstance(event, tuple):
        causes = gates.flagger(state, event[1], trusted=True, current=True)[2]
    elif isinstance(event, type(BLANK)) and state.report.verdict == "stop":  # A stop is final.
        causes = [replace(event, verdict="stop", reasons=state.report.reasons)]
    with suppress(Conflict):
        return after(*causes, state=state)
    return state


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.fixed_dictionaries({"automatic": st.booleans(), "shadow": st.booleans()}),
    st.lists(UNATTENDED | COMMANDS, max_size=12),
    st.sampled_from([Stop("Now"), SetShare(0.0)]),
    st.lists(UNATTENDED, max_size=6),
)
def test_in_any_state_a_person_sends_the_share_to_0_and_it_stays(plan, before, command, later):
    state = after(**plan)
    for event in before:
        state = meet(state, event)
        assert not (state.must_roll_back and state.decisions.published_share)
    state, _ = transition(state, command)
    for event in later:
        assert state.decisions.published_share == 0
        state = meet(state, event)
    assert state.decisions.published_share == 0


def test_a_stop_that_ends_an_override_gives_its_own_reason_first():
    state = after(look("stop", harm=0.1), SetOverride("continue", "Known"), Stop("It got worse"))
    assert [each.message for each in state.served.reasons] == ["It got worse", "Errors."]
