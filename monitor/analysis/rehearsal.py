"""One rollout on a sample's traffic, decided by the code that decides real ones.

It looks whenever a stage has grown by 10% (`plan`) or 25% (`calibrate`). Harm is planted in one
metric at a time, for all canary users, from the start. With a limit and no margin, the distance to
the limit stands for the margin. For a claim of superiority, a good canary gains twice the margin,
or 5% if the margin is 0, and a promotion is wrong if it gains only the margin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.analysis.planting import ASSUMED_GAIN, Level, Plant, gain, planted
from monitor.analysis.sample import Sample
from monitor.arrays import CANARY, CONTROL, Floats
from monitor.assignment import Splitter
from monitor.decide.report import Reason, Report
from monitor.decide.words import percent
from monitor.events.batch import Events
from monitor.rollout.runner import SimulatedRamp
from monitor.rollout.schedule import events_to_next_look

_FIRST_LOOK_CANARY_EVENTS = 25
_LOOK_COSTS_EVENTS = 8_000  # About as many are folded in the time of one look.


@dataclass(frozen=True)
class Trial:
    """A split of the users, and what is planted in its canary."""

    seed: int
    split: int
    plants: tuple[Plant, ...] = ()
    growth: float = 0.25  # Of a stage's events, from one look to the next.


@dataclass(frozen=True)
class Outcome:
    """`report` is of the first `stop` or `promote`, or else of the end of the log."""

    report: Report
    stage_ends: tuple[int, ...]  # The row at which each stage was passed.
    end: int
    work: int  # Values folded (each event's user and metrics), with looks counted as events.
    stop_code: str | None  # Its first reason's, but "max_events" for that kind of `limit`.
    each_code: tuple[str | None, ...]  # The same of each canary.

    @property
    def promoted(self) -> bool:
        return self.report.verdict == "promote"

    @property
    def caught(self) -> bool:
        """Stopped on the evidence, not for running out."""
        return self.stop_code not in (None, "budget")

    @property
    def claims_harm(self) -> bool:
        """Stopped in a way that the promise on harmless canaries covers."""
        return bool({*self.each_code} - {None, "budget", "futility", "max_events"})

    @property
    def passed(self) -> bool:
        """Whether any canary had the verdict `promote`, although only one can go to all users."""
        return any(each.verdict == "promote" for each in _parts(self.report))


def rehearse(sample: Sample, trial: Trial, *, levels: dict[str, Level]) -> Outcome:
    """Ramp through the contract's shares, widening at each `advance` as an automatic ramp does."""
    split = _Split(sample, levels, trial)
    ramp = split.begin()
    done = stage_start = sample.history
    stage_ends, looks = [], 0
    while done < len(sample.events) and 0 < (share := ramp.share) < 1:
        cut = _next_look(sample, stage_start, done, share, trial.growth)
        ramp.runner.add(split.serve(done, cut, share))
        done, looks = cut, looks + 1
        # Several canaries may also go on when a hold ends, which `would_decide` does not tell.
        every = sample.contract.canaries > 1 or done >= len(sample.events)
        if every or ramp.runner.engine.would_decide():
            ramp.runner.look()
            ramp.step()
        if ramp.share > share:
            stage_ends.append(stage_start := done)
    report = ramp.runner.report
    work = (done + looks * _LOOK_COSTS_EVENTS * sample.contract.canaries) * (
        1 + len(sample.contract.metrics)
    )
    codes = tuple(_stop_code(sample, each) for each in _parts(report))
    return Outcome(report, tuple(stage_ends), done, work, _stop_code(sample, report), codes)


def _parts(report: Report) -> list[Report]:
    return [*report.by_canary.values()] or [report]


def observe(sample: Sample, trial: Trial, *, share: float, ends: Sequence[int]) -> list[Report]:
    """Reports at the rows `ends` of an untouched split at one share, whatever their verdicts."""
    split = _Split(sample, {}, trial)
    runner, done, reports = split.begin().runner, sample.history, []
    for end in ends:
        runner.add(split.serve(done, end, share))
        reports.append(runner.look())
        done = end
    return reports


def measure_levels(sample: Sample) -> dict[str, Level]:
    even = sample.contract.rollout.even_share
    (report,) = observe(sample, Trial(seed=0, split=0), share=even, ends=[len(sample.events)])
    return {name: Level.of(metric) for name, metric in report.metrics.items()}


def good_canary(sample: Sample, levels: dict[str, Level], but: Plant | None) -> tuple[Plant, ...]:
    """The plants of a canary that deserves promotion, `but` for one metric."""
    gains = [
        gain(name, metric)
        for name, metric in sample.contract.metrics.items()
        if metric.claim == "superior" and not np.isnan(levels[name].overall)
    ]
    return tuple({plant.metric: plant for plant in [*gains, but] if plant}.values())


def describe_gains(sample: Sample) -> Iterator[Reason]:
    for name, metric in sample.contract.metrics.items():
        if metric.claim == "superior":
            size = gain(name, metric).size
            by = percent(size.relative or 0) if size is ASSUMED_GAIN else "twice its margin"
            message = f"{name} must be superior, so a good canary is taken to gain {by} on it."
            yield Reason(code="gain", metric=name, message=message)


def _stop_code(sample: Sample, report: Report) -> str | None:
    if report.verdict != "stop":
        return None
    reason = report.reasons[0]
    if reason.code == "limit" and reason.metric:
        most = sample.contract.metrics[reason.metric].max_events
        if most is not None and (report.metrics[reason.metric].failing_events or 0) > most:
            return "max_events"
    return reason.code


def _next_look(sample: Sample, start: int, last: int, share: float, growth: float) -> int:
    """One of a replay's looks. They grow further apart from the `start` of the stage."""
    due = last + events_to_next_look(last - start, growth, _FIRST_LOOK_CANARY_EVENTS / share)
    return int(sample.cuts[sample.cuts[:-1].searchsorted(due)])


class _Split:
    """Users keep their place, so a canary user stays one as the share rises.

    Of several canaries, all get what harm is planted, and only the first gets a gain.
    """

    def __init__(self, sample: Sample, levels: dict[str, Level], trial: Trial) -> None:
        self._sample, metrics = sample, sample.contract.metrics
        self._splitter = Splitter(lambda users: [], canaries=sample.contract.canaries)
        self._gains = {
            plant.metric
            for plant in trial.plants
            if metrics[plant.metric].claim == "superior"
            and plant == gain(plant.metric, metrics[plant.metric])
        }
        seed = [trial.seed, trial.split]
        self._places = np.random.default_rng(seed).random(int(sample.unit.max()) + 1)
        self._planted: dict[str, Floats] = {
            plant.metric: planted(
                plant,
                sample.contract.metrics[plant.metric],
                levels[plant.metric],
                sample.events,
                sample.unit,
                [*seed, number],
            )
            for number, plant in enumerate(trial.plants, 1)
        }

    def begin(self) -> SimulatedRamp:
        ramp = SimulatedRamp(self._sample.contract)
        if self._sample.history:
            ramp.runner.add(self.serve(0, self._sample.history, 0.0))
        return ramp

    def serve(self, start: int, end: int, share: float) -> Events:
        events = self._sample.events[start:end]
        arms = self._splitter.arm(self._places.take(self._sample.unit[start:end]), share)
        changed = {
            name: np.where(
                arms == CANARY if name in self._gains else arms != CONTROL,
                values[start:end],
                events.values[name],
            )
            for name, values in self._planted.items()
        }
        return replace(
            events,
            served=arms.astype(np.int8),
            share=np.full(len(events), round(share, 6)),
            values=events.values | changed,
        )
