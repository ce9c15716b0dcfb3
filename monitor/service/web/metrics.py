"""The series. One scrape shows one report of each experiment."""

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from importlib.metadata import version
from typing import NamedTuple, get_args

from msgspec.structs import asdict, replace
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from monitor.decide import report as reports
from monitor.events.batch import ORDINARY, Rejection
from monitor.rollout.state import HOLD_CODES
from monitor.rollout.status import Served
from monitor.service.service import Service
from monitor.service.web.receiver import FINAL_STATUSES

_MAX_SERIES = 1 << 18
_ARMS = ("control", "canary")
_STATUSES = get_args(reports.Status)
_REJECTIONS = [reason.label for reason in Rejection if reason]

# Each series without its prefix "canary_", with its labels after `experiment`, and its help. The
# manual's tables come from here: after a change, run `make docs`.
SERIES: dict[str, tuple[str, str]] = {
    "verdict": ("verdict", "1 for the served verdict."),
    "action": ("action", "1 for what gates follow: the verdict, or a person's override."),
    "stop_reason": ("code", "1 while the run is stopped for this reason."),
    "reason": ("code", "1 for each reason of the served verdict."),
    "override": ("", "1 while an override is in force."),
    "shadow": ("", "1 in shadow mode."),
    "finished": ("", "1 once the run is finished."),
    "unwatched": ("", "1 while a finished run's unpromoted canary still gets users."),
    "run_info": ("run contract", "The run, and the start of its contract's hash."),
    "share_ratio": ("", "The canary's share in the events."),
    "published_share_ratio": ("", "The share that clients are given."),
    "users": ("arm", "Users in the run."),
    "events_total": ("arm", "Events that counted."),
    "crossed_users": ("", "Users who were served the wrong arm."),
    "rejected_events_total": ("reason", "Messages that did not count, even harmless ones."),
    "unreadable_events_total": ("", "Messages that could not be read."),
    "metric_value": ("metric arm", "A metric's estimate in one arm."),
    "metric_effect": ("metric scale bound", "Canary minus control, with its anytime-valid bounds."),
    "metric_margin": ("metric scale", "The tolerable harm."),
    "metric_limit": ("metric", "The bound on the canary's own value."),
    "metric_status": ("metric status", "1 for the metric's status, such as safe or breached."),
    "metric_missing_total": ("metric arm", "Events without a value."),
    "worse_slices": ("", "Slices in which a metric is worse."),
    "source_events_total": ("source", "Events of a source of outcomes."),
    "source_unmatched_events": ("source", "Outcomes that match no exposure so far."),
    "stale": ("", "1 when the data is stale, or there is none."),
    "lagging": ("", "1 when reading lags, even between two runs."),
    "lag_messages": ("", "Messages not yet counted."),
    "source_up": ("", "0 when reading or counting fails."),
    "gaps": ("", "Losses of messages that no one has accepted."),
    "caught_up_timestamp_seconds": ("", "Everything written before this has been evaluated."),
    "last_message_timestamp_seconds": ("", "When the newest counted message was produced."),
    "checkpoint_timestamp_seconds": ("", "When the state was last stored."),
}
# Only of experiments with several canaries, each of which is an `arm`.
ARM_SERIES: dict[str, tuple[str, str]] = {
    "arm_verdict": ("arm verdict", "1 for the canary's verdict."),
    "arm_stop_reason": ("arm code", "1 while the canary is stopped for this reason."),
    "arm_leading": ("arm", "1 for the leading canary."),
    "arm_best": ("arm", "1 once the canary is proven best."),
    "arm_tied": ("arm", "1 while the canary is tied for best."),
    "arm_published_share_ratio": ("arm", "The canary's published share."),
    "arm_users": ("arm", "The canary's users."),
    "arm_events_total": ("arm", "The canary's counted events."),
    "arm_metric_value": ("arm metric", "A metric's estimate in the canary."),
    "arm_metric_effect": ("arm metric scale bound", "Canary minus control, with its bounds."),
    "arm_metric_status": ("arm metric status", "1 for the metric's status."),
}
# These have no `experiment`.
PROCESS_SERIES: dict[str, tuple[str, str]] = {
    "monitor_info": ("version", "Always 1."),
    "webhooks_pending": ("", "Webhooks not yet delivered."),
    "contract_errors": ("", "Contracts that cannot be used."),
    "refused_batches_total": ("status", "Requests whose events the receiver refused for good."),
}

Sample = tuple[str, tuple[str, ...], float]


class Series:
    """The client library spells each series once, and a scrape only puts the values beside them.

    Spelling them all takes it 50 ms for 50 experiments, and twice that while events are counted.
    """

    def __init__(self, service: Service, refused: Mapping[int, int]) -> None:
        """`refused` counts the receiver's refusals, by status."""
        self._service, self._refused = service, refused
        self._heads = {name: _spelled(_family(name)) for name in SERIES | ARM_SERIES}
        self._version = version("canary-monitor")

    def scrape(self) -> bytes:
        lines = {name: [head] for name, head in self._heads.items()}
        now = time.time()
        for status in self._service.statuses():
            served, experiment = status.at(now), status.report.experiment
            if self._service.is_blind(status):
                served = dataclasses.replace(served, lagging=True)
            for part in (_verdict, _counts, _metrics, _source, _canaries):
                for name, labels, value in part(served):
                    lines[name] += _series(name, experiment, labels), _number(value)
            unwatched = _number(self._service.is_unwatched(status))
            lines["unwatched"] += _series("unwatched", experiment, ()), unwatched
        lines = {name: each for name, each in lines.items() if name in SERIES or len(each) > 1}

        sender = self._service.webhook_sender
        refused: dict[tuple[str, ...], float] = {
            (str(each),): self._refused.get(each, 0) for each in FINAL_STATUSES
        }
        own = [
            _of_process("monitor_info", {(self._version,): 1}),
            _of_process("webhooks_pending", {(): sender.pending if sender else 0}),
            _of_process("contract_errors", {(): len(self._service.contract_errors)}),
            _of_process("refused_batches_total", refused),
        ]
        return b"".join([*map(b"".join, lines.values()), *map(_spelled, own)])


class _Alone(NamedTuple):
    """A collector of one family."""

    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


def _spelled(family: Metric) -> bytes:
    return generate_latest(_Alone(family))


def _of_process(name: str, values: Mapping[tuple[str, ...], float]) -> Metric:
    names, about = PROCESS_SERIES[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"canary_{name}", about, labels=names.split())
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family


def _family(name: str) -> CounterMetricFamily | GaugeMetricFamily:
    labels, about = (SERIES | ARM_SERIES)[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"canary_{name}", about, labels=["experiment", *labels.split()])


@lru_cache(_MAX_SERIES)
def _series(name: str, experiment: str, labels: tuple[str, ...]) -> bytes:
    """A sample's line, up to its value."""
    family = _family(name)
    family.add_metric([experiment, *labels], 0)
    return _spelled(family).split(b"\n")[-2].removesuffix(b"0.0")


@lru_cache(16)  # Most values are 0 or 1.
def _number(value: float) -> bytes:
    return f"{floatToGoString(value)}\n".encode()  # type: ignore[no-untyped-call]


def _flags(name: str, known: Iterable[str], raised: set[str], *labels: str) -> Iterator[Sample]:
    for value in sorted({*known, *raised}):
        yield name, (*labels, value), value in raised


def _verdict(served: Served) -> Iterator[Sample]:
    report, stored = served.report, served.status.stored
    codes = {reason.code for reason in report.reasons}
    stopping = codes & set(reports.STOP_CODES) if report.verdict == "stop" else set()
    yield from _flags("verdict", reports.VERDICTS, {report.verdict})
    yield from _flags("action", reports.VERDICTS, {served.action})
    yield from _flags("stop_reason", reports.STOP_CODES, stopping)
    yield from _flags("reason", (*reports.STOP_CODES, *HOLD_CODES), codes)
    yield "override", (), stored.decisions.override is not None
    yield "shadow", (), served.shadow
    yield "finished", (), served.status.finished
    yield "run_info", (report.run or "", report.contract[:12]), 1
    yield "share_ratio", (), math.nan if report.share is None else report.share
    yield "published_share_ratio", (), stored.decisions.published_share


def _counts(served: Served) -> Iterator[Sample]:
    report = served.report
    parts = report.by_canary.values() or [report]  # A counter must not follow the lead.
    users = replace(report.users, canary=sum(part.users.canary for part in parts))
    events = replace(report.events, canary=sum(part.events.canary for part in parts))
    for arm in _ARMS:
        yield "users", (arm,), getattr(users, arm)
        yield "events_total", (arm,), getattr(events, arm)
    yield "crossed_users", (), report.crossed_users
    rejected = dict.fromkeys(_REJECTIONS, 0) | report.rejected
    for reason, count in rejected.items():
        yield "rejected_events_total", (reason,), count
    yield "unreadable_events_total", (), sum(rejected[key] for key in rejected.keys() - ORDINARY)
    for name, source in report.sources.items():
        yield "source_events_total", (name,), source.events
        yield "source_unmatched_events", (name,), source.unmatched
    worse = {(part.field, part.value) for part in report.slices if part.status == "worse"}
    yield "worse_slices", (), len(worse)


def _metrics(served: Served) -> Iterator[Sample]:
    parts = served.report.by_canary.values() or [served.report]
    for name, metric in served.report.metrics.items():
        missing = replace(metric.missing, canary=sum(p.metrics[name].missing.canary for p in parts))
        for arm in _ARMS:
            yield "metric_value", (name, arm), getattr(metric, arm)
            yield "metric_missing_total", (name, arm), getattr(missing, arm)
        for scale in ("relative", "absolute"):
            for bound in ("estimate", "lower", "upper"):
                yield "metric_effect", (name, scale, bound), getattr(getattr(metric, scale), bound)
            if (margin := getattr(metric.margin, scale, None)) is not None:
                yield "metric_margin", (name, scale), margin
        if metric.limit is not None:
            yield "metric_limit", (name,), metric.limit
        yield from _flags("metric_status", _STATUSES, {metric.status}, name)


def _canaries(served: Served) -> Iterator[Sample]:
    report, decisions = served.report, served.status.decisions
    running = decisions.served_canaries(served.status.report, served.state.plan)
    for arm, own in report.by_canary.items():
        codes = {reason.code for reason in own.reasons if own.verdict == "stop"}
        yield from _flags("arm_verdict", reports.VERDICTS, {own.verdict}, arm)
        yield from _flags("arm_stop_reason", reports.STOP_CODES, codes & {*reports.STOP_CODES}, arm)
        yield "arm_leading", (arm,), arm == report.canary
        yield "arm_best", (arm,), arm == report.best
        yield "arm_tied", (arm,), isinstance(report.tied, tuple) and arm in report.tied
        yield "arm_published_share_ratio", (arm,), decisions.published_share * (arm in running)
        yield "arm_users", (arm,), own.users.canary
        yield "arm_events_total", (arm,), own.events.canary
        for name, metric in own.metrics.items():
            yield "arm_metric_value", (arm, name), metric.canary
            for scale in ("relative", "absolute"):
                for bound, value in asdict(getattr(metric, scale)).items():
                    yield "arm_metric_effect", (arm, name, scale, bound), value
            yield from _flags("arm_metric_status", _STATUSES, {metric.status}, arm, name)


def _source(served: Served) -> Iterator[Sample]:
    progress, stored = served.status.progress, served.status.stored
    yield "stale", (), served.stale
    yield "lagging", (), served.lagging
    yield "lag_messages", (), progress.lag_messages
    yield "source_up", (), progress.problem is None
    yield "gaps", (), len(stored.decisions.gaps)
    yield "caught_up_timestamp_seconds", (), progress.caught_up_at or 0
    yield "last_message_timestamp_seconds", (), stored.written_at or 0
    yield "checkpoint_timestamp_seconds", (), stored.stored_at
