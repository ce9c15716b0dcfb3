"""Exploratory metrics and slices, screened together for effects; and notes on the traffic's mix."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.arrays import ARMS, CANARY, CONTROL, Floats, Rows
from monitor.contract import Metric
from monitor.decide import evidence, proof, words
from monitor.decide.context import Context
from monitor.decide.estimates import Estimates
from monitor.decide.report import Counts, Reason, SliceReport, Status
from monitor.snapshot.timeline import ALL, RAW, USERS, VOLUME, histograms
from monitor.snapshot.windows import mean_scale
from monitor.stats import screening
from monitor.stats.comparison import Comparison, Unknown
from monitor.stats.families import Family
from monitor.stats.groups import USER_GROUPS, Sample, count_dispersion, deviance
from monitor.stats.interval import Interval
from monitor.stats.proportion import proven_outside
from monitor.stats.screening import Bounds

_SLICES_NAMED = 3
_DRIFT = 0.1  # The change in a slice's share of the traffic that is worth a note.
_LATELY = 1800.0  # Seconds.


_STATUSES: tuple[Status, ...] = ("worse", "better", "undecided", "no_data")


class _Figures(NamedTuple):
    """One metric in each slice."""

    key: str
    levels: Floats  # By slice and arm.
    absolute: Bounds
    relative: Bounds


class Screened(NamedTuple):
    statuses: dict[str, Status]  # Of the exploratory metrics.
    slices: list[SliceReport]  # The worst first.
    notes: list[Reason]


def screen(context: Context, all_estimates: list[Estimates]) -> Screened:
    exploratory = [each for each in all_estimates if each.metric.role == "exploratory"]
    strengths = [
        screening.log_evidence(each.declared, proof.precision(each.declared, each.metric.margin))
        for each in exploratory
    ]
    windows, alpha, metrics = context.windows, context.contract.alpha, context.contract.metrics
    if len(numbers := windows.segments("route", "slice")):
        numbers = numbers[windows.wholes.counts[numbers, :, RAW].any(axis=1)]
    if not (exploratory or len(numbers)):
        return Screened({}, [], [])
    sliced = [each for each in all_estimates if each.channels] if len(numbers) else []
    z = screening.slice_z(alpha / max(len(exploratory) + len(sliced) * len(numbers), 1))
    figures = [_describe(estimates, numbers, z) for estimates in sliced]

    evidences = [screening.slice_evidence(each.absolute, z) for each in figures]
    harms = np.concatenate(
        [
            np.array([each.metric.harm * each.declared.estimate.absolute for each in exploratory]),
            *(metrics[each.key].harm * each.absolute.estimate for each in figures),
        ]
    )
    discovered = screening.discoveries(np.concatenate([np.array(strengths), *evidences]), alpha)
    codes = np.where(np.isnan(harms), 3, np.where(discovered, harms <= 0, 2))  # Of `_STATUSES`.
    statuses = {each.key: _STATUSES[codes[at]] for at, each in enumerate(exploratory)}
    if not len(numbers):
        return Screened(statuses, [], [])
    slices = _reports(context, numbers, figures, codes[len(exploratory) :]) if figures else []
    worst = [
        Reason(
            code="slice",
            metric=each.metric,
            message=f"{each.metric} is worse{evidence.where((each.field, each.value))}:"
            f" {_arms(metrics[each.metric], each)}, over the whole run.",
        )
        for each in slices[:_SLICES_NAMED]
        if each.status == "worse"
    ]
    return Screened(statuses, slices, [*worst, *_check_mix(context, numbers)])


def _describe(estimates: Estimates, numbers: Rows, z: float) -> _Figures:
    assert estimates.channels
    wholes, quantile = estimates.context.windows.wholes, estimates.metric.quantile
    cells = (len(ARMS) * numbers[:, None] + ARMS).ravel()
    scales = mean_scale(wholes.counts).reshape(-1, 1).take(cells, axis=0)
    parts = (wholes.sums[column].reshape(-1, USER_GROUPS) for column in estimates.channels.value)
    arms = Sample(*(part.take(cells, axis=0) / scales for part in parts))
    if quantile is None:
        family = Family.SPARSE if estimates.metric.per_user == "sum" else estimates.family
        bounds = screening.mean_bounds(family, arms, z * math.sqrt(estimates.design_effect))
    else:
        edges, weights = histograms(wholes.pages[estimates.key], cells)
        bounds = screening.quantile_bounds(edges, weights, quantile, estimates.tail_sizes(arms), z)
    levels = bounds.estimate.reshape(-1, len(ARMS))
    return _Figures(estimates.key, levels, *screening.effects(bounds))


def _reports(
    context: Context, numbers: Rows, figures: list[_Figures], codes: Rows
) -> list[SliceReport]:
    """Those that are worse come first; then by the least harm that each may have; then by name."""
    windows, metrics = context.windows, context.contract.metrics
    names = [windows.timeline.segments[number][1:] for number in numbers.tolist()]
    counts = np.rint(windows.wholes.counts[numbers, :, USERS]).astype(np.intp).tolist()
    users = [Counts(control=control, canary=canary) for control, canary in counts]
    statuses = iter([_STATUSES[code] for code in codes.tolist()])
    reports = [
        SliceReport(
            field=field,
            value=value,
            metric=each.key,
            status=next(statuses),
            users=count,
            control=control,
            canary=canary,
            relative=relative,
            absolute=absolute,
        )
        for each in figures
        for (field, value), count, control, canary, relative, absolute in zip(
            names,
            users,
            *each.levels.T.tolist(),
            map(Interval, *(part.tolist() for part in each.relative)),
            map(Interval, *(part.tolist() for part in each.absolute)),
            strict=True,
        )
    ]
    hopes = [-f.relative.lower if metrics[f.key].harm > 0 else f.relative.upper for f in figures]
    by_name = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    rounded = np.concatenate(hopes).round(9)  # So that rounding errors break no tie.
    order = np.lexsort((np.tile(by_name, len(figures)), rounded, codes > 0))
    return [reports[at] for at in order.tolist()]


def _arms(metric: Metric, found: SliceReport) -> str:
    return words.arms(metric, Comparison(Unknown(found.control), Unknown(found.canary)))


def _check_mix(context: Context, numbers: Rows) -> Iterator[Reason]:
    """Notes where the arms, or the past and the present, are made of different traffic."""
    segments, alpha = (
        context.windows.timeline.segments,
        context.contract.alpha / (10 * len(numbers)),
    )
    by_field: dict[str, list[int]] = {}
    for number in numbers.tolist():
        by_field.setdefault(segments[number].field, []).append(number)
    for field, values in by_field.items():
        numbers = np.array(sorted(values, key=segments.__getitem__))
        if found := _between_arms(context, numbers, alpha):
            yield Reason(code="mix_differs", message=f"The mix of {field} {found}")
        if found := _drift(context, numbers, alpha):
            yield Reason(code="mix_drift", message=f"The mix of {field} {found}")


def _between_arms(context: Context, numbers: Rows, alpha: float) -> str | None:
    wholes = context.windows.wholes
    scales, parts = mean_scale(wholes.counts), wholes.sums[VOLUME].sum(axis=2)
    if not parts[ALL].all():
        return None
    volumes = (wholes.sums[VOLUME][numbers] / scales[numbers, :, None]).reshape(-1, USER_GROUPS)
    dispersions = count_dispersion(volumes).reshape(-1, len(ARMS)).max(axis=1)
    sizes = parts / scales
    odds = (
        sizes[ALL, CANARY] / sizes[ALL, CONTROL] * scales[numbers, CONTROL] / scales[ALL, CONTROL]
    )
    control, canary = sizes[numbers].T / dispersions
    trials, shares = control + canary, odds / (1 + odds)
    # No evidence is greater than the best likelihood ratio, which leaves few slices to test.
    most = trials * deviance(canary / np.maximum(trials, 1e-300), shares) / 2
    for at in np.flatnonzero(most > -math.log(alpha)).tolist():
        if proven_outside(canary[at], trials[at], shares[at], shares[at], alpha):
            value = context.windows.timeline.segments[numbers[at]].value
            before, after = map(words.percent, parts[numbers[at]] / parts[ALL])
            return (
                f'differs between the arms: "{value}" is {after} of the canary and {before}'
                " of the control. Either the split depends on it, or the canary changes it."
            )
    return None


def _drift(context: Context, numbers: Rows, alpha: float) -> str | None:
    windows, counts = context.windows, context.windows.wholes.counts
    if context.time is None or not (first := windows.starts.searchsorted(windows.now - _LATELY)):
        return None
    lately = windows.timeline.counts[:, RAW] * (windows.bucket >= first)
    recent = np.bincount(windows.timeline.segment, lately, len(counts))[numbers]
    earlier = counts[numbers, :, RAW].sum(axis=1) - recent
    if min(recent.sum(), earlier.sum()) < 1:
        return None
    at = int(np.abs(recent / recent.sum() - earlier / earlier.sum()).argmax())
    new, old = float(recent[at] / recent.sum()), float(earlier[at] / earlier.sum())
    # Events are not independent, so they count only for as many users as would send them.
    trials = (
        counts[numbers, :, USERS].sum()
        * min(recent.sum(), earlier.sum())
        / (recent + earlier).sum()
    )
    if not proven_outside(new * trials, trials, old - _DRIFT, old + _DRIFT, alpha):
        return None
    value = windows.timeline.segments[numbers[at]].value
    return (
        f'has drifted: "{value}" is {words.percent(new)} of recent events and was'
        f" {words.percent(old)} of earlier ones. Estimates describe the mix so far."
    )
