"""Begins the runs that no one starts, and notices a canary that no run watches."""

import re
import time
from datetime import UTC, datetime

from monitor.contract import Run
from monitor.contract.contract import AUTO_RUN
from monitor.rollout.state import RolloutState
from monitor.rollout.status import Status
from monitor.service.experiments import Experiment, Experiments
from monitor.service.run import LiveRun
from monitor.service.scout import Scout


class AutoStart:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self.scouts: dict[str, Scout] = {}

    def tend(self, experiment: Experiment, ticked_at: float) -> Scout | None:
        """Call it under the run's lock. Returns a new scout, which has yet to join a reader."""
        run, contract, now = experiment.run, experiment.contract, time.time()
        experiments, state = self._experiments, run.runner.state
        scout, scouting = self.scouts.get(contract.name), _needs_scout(experiment, state)
        if scout and (not scouting or scout.contract is not contract):
            self.scouts.pop(contract.name).is_counting = False
        # Under an automatic ramp the share is ours to raise, so no canary may begin a run.
        elif scout and scout.has_seen_canary and not contract.rollout.automatic:
            experiments.replace_run(experiment, _auto_run(now, started_at=now), observing=True)
        elif scouting and not scout:
            origin = experiments.origin.of(contract).name
            scout = Scout(contract, experiment.text, run.status, origin, ticked_at)
            self.scouts[contract.name] = scout
            return scout
        elif state.is_untouched and run.progress.caught_up_at:
            if state.rests_on_old_events:
                experiments.replace_run(experiment, _auto_run(now, started_at=now))
            elif run.contract != contract and _is_idle(run):
                experiments.replace_run(experiment, _auto_run(now, run.stored.run.started_at))
        return None

    def is_unwatched(self, status: Status, now: float) -> bool:
        """Whether the run is finished, and yet users are on a canary that has not passed."""
        scout, decisions = self.scouts.get(status.contract.name), status.decisions
        if not (scout and status.finished and scout.sees_split(now)):
            return False
        has_passed = decisions.promoted or decisions.published_share > 0
        return scout.has_seen_canary or not has_passed

    def is_blind(self, status: Status, now: float) -> bool:
        """Whether the next canary would go unnoticed, because the log cannot be read."""
        scout = self.scouts.get(status.contract.name)
        return bool(scout and scout.read_at < now - status.timing.max_lag)


def _needs_scout(experiment: Experiment, state: RolloutState) -> bool:
    """Whether the run has had its say, so that the next canary would be another release's.

    Where the run itself has withdrawn its canary, the one that comes back is the same.
    """
    decisions = state.decisions
    is_through = decisions.promoted and not (state.plan.automatic or decisions.expects_zero)
    return not experiment.retired and (state.finished or is_through)


def _auto_run(now: float, started_at: float | None) -> Run:
    stamp = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds")
    return Run(AUTO_RUN + re.sub("[-:]", "", stamp[:-6]), started_at)


def _is_idle(run: LiveRun) -> bool:
    """Whether no one has started it, and no canary has come."""
    unstarted = run.stored.run.id is None or run.stored.run.began_by_itself
    return unstarted and not run.runner.report.events.canary
