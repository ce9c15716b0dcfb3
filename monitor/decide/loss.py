"""A failing canary may destroy the evidence against it. So a proven, gross loss of it stops."""

import math
from collections.abc import Iterator

import numpy as np

from monitor.arrays import ARMS, CANARY, CONTROL, Floats, Rows
from monitor.decide import evidence
from monitor.decide.context import Context
from monitor.decide.report import Reason
from monitor.decide.split import Alarm, lag_between_arms, late_start
from monitor.decide.words import percent
from monitor.snapshot.timeline import ALL, VOLUME, Channel
from monitor.snapshot.windows import ANY_AGE, means
from monitor.stats import groups
from monitor.stats.boundary import STANDARD
from monitor.stats.families import Family
from monitor.stats.proportion import proven_outside

LOSS_SHARE = 0.01  # Of alpha.
# A loss is gross if it is proven past this, and estimated at twice this.
_EVENTS_LOST, _VALUES_LOST = 0.2, 0.1
_MAX_TESTS = 16


def check_losses(context: Context, *, armless: bool) -> Iterator[Alarm]:
    """While there are new failures that name no arm, any proven loss of events is gross."""
    windows, contract = context.windows, context.contract
    if not (len(windows) and context.live and context.live.compared):
        return
    segments = np.concatenate([[ALL], windows.segments("route")])
    alpha = contract.alpha * LOSS_SHARE / (2 * len(segments) * len(windows))
    guessed = any(stage.inferred for stage in context.snapshot.stages.values())
    if contract.rollout.declares_shares and not guessed:
        yield from _lost_events(context, segments, alpha, 0.0 if armless else _EVENTS_LOST)
    for key, channels in windows.channels.items():
        metric = contract.metrics[key]
        if channels.present and context.snapshot.metrics[key].any_missing and not metric.optional:
            yield from _lost_values(
                context, key, channels.present, segments, alpha / len(windows.channels)
            )


def _lost_events(context: Context, segments: Rows, alpha: float, gross: float) -> Iterator[Alarm]:
    """The canary's log may lag, so only a loss that is older than that can stop."""
    windows, health = context.windows, context.contract.health
    lost = gross + max(health.share_tolerance, health.volume_tolerance)
    volumes = windows.totals_for(segments, ANY_AGE)[..., VOLUME].take(segments, axis=0)
    by_bucket = (1 - lost - gross) * volumes[:, CONTROL] - volumes[:, CANARY]
    by_bucket[:, :-1] -= by_bucket[:, 1:]
    if not by_bucket.max() > 0:  # No bucket falls short, so no span of them does.
        return
    starts, until = np.maximum(windows.starts, context.start), len(windows)
    lasting = np.ones(until, np.bool_)
    # Events count here only once the share has settled.
    stages = (stage for stage in context.snapshot.stages.values() if stage.compared)
    since = np.maximum(starts, min(max(each.unsettled_until, each.clock.start) for each in stages))
    if context.time is not None and health.silence_tolerance:
        until = max(
            int(starts.searchsorted(windows.now - health.silence_tolerance, "right")) - 1, 0
        )
        lasting = since <= starts[until] - health.silence_tolerance
    served = ~(starts < context.start + late_start(context))
    stopping = {health.event_volume, health.sample_ratio, health.silent_canary} == {"stop"}
    lag, part = lag_between_arms(context), np.ones(len(windows))
    for end, allowed, stops in ((until, lasting, stopping), (len(windows), True, False)):
        if lag:
            part = 1 - lag / np.fmax(lag, np.append(starts, windows.now)[end] - since)
        spans = volumes - volumes[:, :, end : end + 1].sum(axis=2, keepdims=True)
        shortfall = (1 - lost - gross) * part * spans[:, CONTROL] - spans[:, CANARY]
        at, window = _worst(
            shortfall * (allowed & served) / np.sqrt(np.maximum(spans[:, CONTROL], 1)), least=1.5
        )
        if not len(at):
            continue
        rows = [
            windows.before(windows.rows(segments[at], arm, window, ANY_AGE), end) for arm in ARMS
        ]
        control, canary = (windows.sample(each, Channel(VOLUME, VOLUME)) for each in rows)
        odds = windows.scale(rows[CONTROL]) * (1 - lost) * part[window]
        dispersion = np.maximum(
            *(groups.count_dispersion(arm.weights) for arm in (control, canary))
        )
        for number in range(len(at)):
            hits, misses = (arm.weight[number] / dispersion[number] for arm in (canary, control))
            if proven_outside(hits, hits + misses, odds[number] / (1 + odds[number]), 1.0, alpha):
                span = spans[at[number], :, window[number]]
                message = (
                    f"{_since(context, window[number])}the canary has logged"
                    f" {percent(span[CANARY] / span[CONTROL])} of the events that its share should"
                    f" give it{_where(context, segments[at[number]])}. A canary that crashes logs"
                    " less. Check that it is up, and that no pod's log is missing or late."
                )
                yield Reason(code="event_volume", message=message[0].upper() + message[1:]), stops
                return


def _lost_values(
    context: Context, key: str, channel: Channel, segments: Rows, alpha: float
) -> Iterator[Alarm]:
    windows, metric = context.windows, context.contract.metrics[key]
    totals = windows.totals_for(segments, ANY_AGE)[segments]
    present = means(totals, channel)
    shortfall = (
        (1 - 2 * _VALUES_LOST) * present[:, CONTROL] - metric.missing_tolerance - present[:, CANARY]
    )
    at, window = _worst(
        shortfall * np.sqrt(np.maximum(totals[:, CANARY, :, channel.base], 0)), least=0.2
    )
    if not len(at):
        return
    control, canary = (
        windows.sample(windows.rows(segments[at], arm, window, ANY_AGE), channel) for arm in ARMS
    )
    tolerated = (1 - _VALUES_LOST) * control.sums - metric.missing_tolerance * control.weights
    test = groups.compare(
        Family.RATE, groups.Sample(tolerated, control.weights), canary, bursts=windows.bursts
    )
    for number in np.flatnonzero(test.widespread & (test.error > 0)).tolist():
        if -test.z[number] > STANDARD.critical(test.deviation[number] / test.error[number], alpha):
            message = (
                f"{_since(context, window[number])}{key} has a value for"
                f" {percent(canary.mean[number])} of the canary's events and"
                f" {percent(control.mean[number])} of the control's"
                f"{_where(context, segments[at[number]])}. Requests that fail often log none. If a"
                f" missing value is harmless, say what it means in metrics.{key}.missing."
            )
            stops = context.contract.health.missing_values == "stop"
            yield Reason(code="missing_values", metric=key, message=message), stops
            return


def _worst(shortfalls: Floats, least: float) -> tuple[Rows, Rows]:
    """The segments and windows that are worth a test, the worst first."""
    at, window = np.nonzero(shortfalls > least)
    order = np.argsort(-shortfalls[at, window], kind="stable")[:_MAX_TESTS]
    return at[order], window[order]


def _since(context: Context, window: int) -> str:
    timed = context.time is not None
    return evidence.since(max(context.windows.starts[window], context.start) if timed else math.inf)


def _where(context: Context, number: int) -> str:
    segment = context.windows.timeline.segments[number]
    return evidence.where((segment.field, segment.value) if number != ALL else None)
