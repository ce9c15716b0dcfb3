"""Answers for Argo Rollouts and Flagger. Whatever is unknown or in doubt lets no rollout climb."""

import time
from itertools import count
from typing import Literal, NamedTuple

from msgspec.structs import replace

from monitor.decide.report import Reason, Verdict
from monitor.runtime import ramp, runs
from monitor.runtime.service import Service, Unknown
from monitor.runtime.status import Served, Status, same_share

Hook = Literal[
    "pre-rollout", "confirm-traffic-increase", "confirm-promotion", "rollback", "post-rollout"
]


class Call(NamedTuple):
    """Who is asking about what. Only a `trusted` call changes anything."""

    experiment: str
    run: str | None
    control: str | None
    canary: str | None
    trusted: bool


class Answer(NamedTuple):
    verdict: Verdict
    reasons: tuple[Reason, ...]
    run: str | None = None
    share: float | None = None


def argo(service: Service, call: Call, share: float | None, *, finish: bool) -> Answer:
    """What to do at the step of `share`. With `finish`, a promotion also freezes the run."""
    try:
        status = (
            _prepare_argo(service, call, share, finish) if call.trusted else _find(service, call)
        )
    except Unknown as error:
        return _wait("unknown_experiment", f"{error}.")
    if status is None:
        return _unknown_run(call)
    served = status.at(time.time())
    answer = _answer(served)
    stage = status.stored.told_share if status.stored.override else served.report.share
    if served.shadow:
        return answer._replace(verdict="advance")
    if call.run is None and status.finished and served.action != "stop":
        message = "The last run is finished, and says nothing of this release: name a `run`."
        return _wait("finished", message)
    if served.action == "advance" and not same_share(share, stage):
        message = "The advance was earned at another share than this step's."
        return answer._replace(verdict="continue", reasons=_wait("next_stage", message).reasons)
    return answer


def flagger(service: Service, call: Call, hook: Hook) -> tuple[bool, Answer]:
    """Yes or no, and why. For `rollback`, yes means roll back."""
    with service.deciding():
        try:
            status = _flagger_run(service, call, hook)
        except Unknown as error:
            return hook == "post-rollout", _wait("unknown_experiment", f"{error}.")
        if status is None:
            return hook == "post-rollout", _unknown_run(call)
        served = status.at(time.time())
        climbing = hook not in ("rollback", "post-rollout")
        if climbing and not served.shadow and _is_over(service, status):
            return False, _wait("finished", "This attempt is over. Only a token starts another.")
        return _flagger_hook(service, call, hook, served), _answer(served)


def _prepare_argo(service: Service, call: Call, share: float | None, finish: bool) -> Status | None:
    with service.deciding():
        name = call.experiment
        if service.contract(name).rollout.automatic:
            share = None
        status = _find(service, call) or runs.start(
            service, name, call.run or "", call.control, call.canary, share
        )
        served = status.at(time.time())
        if status.finished or (served.action == "stop" and not served.shadow):
            return status
        if share is not None and share != status.stored.told_share:
            status = runs.tell_share(service, name, share)
        if finish and (served.action == "promote" or served.shadow):
            status = runs.finish(service, name)
        return status


def _find(service: Service, call: Call) -> Status | None:
    if call.run is None:
        return service.status(call.experiment)
    return service.status_of_run(call.experiment, call.run)


def _flagger_run(service: Service, call: Call, hook: Hook) -> Status | None:
    """The newest attempt at this checksum. Once that is over, `pre-rollout` starts the next."""
    newest = None
    for attempt in count(1):
        run_id = f"{call.run}.{attempt}" if attempt > 1 else call.run or ""
        if (found := service.status_of_run(call.experiment, run_id)) is None:
            break
        newest = found
    if call.trusted and hook == "pre-rollout" and (newest is None or newest.finished):
        automatic = service.contract(call.experiment).rollout.automatic
        share, labels = None if automatic else 0.0, (call.control, call.canary)
        return runs.start(service, call.experiment, run_id, *labels, share, call.run)
    return newest


def _flagger_hook(service: Service, call: Call, hook: Hook, served: Served) -> bool:
    status, name = served.status, call.experiment
    changing = call.trusted and not status.finished
    match hook:
        case "pre-rollout":
            # Flagger calls this only at weight 0, which is all that it ever says of its weight.
            if changing and not status.contract.rollout.automatic:
                runs.tell_share(service, name, 0.0)
            return True
        case "confirm-traffic-increase":
            return _increase(service, served, changing)
        case "confirm-promotion":
            passed = served.shadow or served.action == "promote"
            if passed and changing:  # Traffic now goes back to the primary, which is no fault.
                runs.finish(service, name)
            return passed
        case "rollback":
            # It is asked before `pre-rollout`, so a retry must not meet the last attempt's stop.
            return served.action == "stop" and not served.shadow and not status.stored.closed
        case "post-rollout":
            if changing:
                status = runs.finish(service, name)
            if call.trusted:
                runs.amend(service, replace(status.stored, closed=True), status.report)
            return True


def _increase(service: Service, served: Served, changing: bool) -> bool:
    """Saying yes moves us to the next stage, where the same evidence says yes no more."""
    status = served.status
    share, rollout = status.stored.told_share or 0.0, status.contract.rollout
    free = served.shadow or served.action == "promote"
    if not changing or rollout.automatic:
        return free
    earned = served.action == "advance" or (share == 0 and served.action != "stop")
    if (free or earned) and (following := ramp.next_share(rollout, share)) < 1:
        runs.tell_share(service, status.contract.name, following)
    return free or earned


def _is_over(service: Service, status: Status) -> bool:
    current = service.status(status.contract.name)
    return status.stored.closed or current.stored.run != status.stored.run


def _answer(served: Served) -> Answer:
    reasons, override = served.report.reasons, served.status.stored.override
    if override:
        message = f"Overridden to {override.verdict}: {override.reason}"
        reasons = (Reason(code="override", message=message), *reasons)
    if served.shadow:
        message = f"Shadow mode lets everything pass. The verdict is {served.report.verdict}."
        reasons = (Reason(code="shadow", message=message), *reasons)
    return Answer(served.action, reasons, served.report.run, served.report.share)


def _unknown_run(call: Call) -> Answer:
    return _wait("unknown_run", f"{call.experiment} has no such run. Only a token starts one.")


def _wait(code: str, message: str) -> Answer:
    return Answer("continue", (Reason(code=code, message=message),))
