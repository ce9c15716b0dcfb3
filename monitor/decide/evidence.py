"""One stop, one story: the figures behind a breach, and the sentence that gives them."""

import math

from msgspec import Struct

from monitor.contract import Margin
from monitor.contract.values import Duration
from monitor.decide import words
from monitor.decide.estimates import Estimates
from monitor.decide.report import Evidence, Range, Reason
from monitor.snapshot.timeline import ABSENT
from monitor.stats.comparison import Comparison, Level

BUSIEST = "(busiest)"  # As a value of the user field.


class Proof(Struct, frozen=True):
    """The comparison in which harm was found."""

    view: Comparison
    level: Level
    since: float  # Infinite without times.
    place: tuple[str, str] | None = None  # A field and its value.
    least: float = 0.0  # The harm that the test has shown, where the view's own bound is weaker.
    cold: bool = False  # Whether the hosts were warming up.


def breach(estimates: Estimates, margin: Margin, proof: Proof) -> Reason:
    metric, view = estimates.metric, proof.view
    control, harm = view.control.estimate, metric.harm
    near, far = (view.bound(side * harm, proof.level) for side in (-1, 1))
    least = max(harm * near.absolute, proof.least)
    relative = max(harm * near.relative, proof.least / abs(control) if control else -math.inf)
    if relative <= 0 < least:
        relative = least / abs(control) if control else math.inf
    found = Evidence(
        control=_finite(control),
        canary=_finite(view.canary.estimate),
        relative=_range(view.estimate.relative, harm * relative, far.relative),
        absolute=_range(view.estimate.absolute, harm * least, far.absolute),
        slice="=".join(proof.place) if proof.place else None,
        since=_finite(proof.since),
    )
    amount = words.difference(metric, harm * least)
    if words.is_relative(margin, control) and math.isfinite(relative):
        amount = words.percent(harm * relative, "+")
    message = (
        f"{_story(estimates, proof)}. That is past the margin of"
        f" {words.margin(metric, margin, control)}, and it is not chance: even the most hopeful"
        f" bound is {amount}.{_about_warming_up(estimates, proof)} Roll back."
    )
    return Reason(code="breach", metric=estimates.key, message=message, evidence=found)


def of_limit(control: float, canary: float, since: float) -> Evidence:
    """A limit is held against the canary's own value, so the effect has no bounds."""
    relative = (canary - control) / abs(control) if control else math.nan
    return Evidence(
        control=_finite(control),
        canary=_finite(canary),
        relative=_range(relative, -math.inf, math.inf),
        absolute=_range(canary - control, -math.inf, math.inf),
        slice=None,
        since=_finite(since),
    )


def suspicion(estimates: Estimates, proof: Proof) -> Reason:
    message = (
        f"{_story(estimates, proof)}. That may be chance, so wait until it clears or is proven."
    )
    return Reason(code="undecided", metric=estimates.key, message=message)


def since(time: float) -> str:
    """
    >>> since(1_900_000_000.0), since(math.inf)
    ('Since 2030-03-17 17:46:40 UTC, ', '')
    """
    if not abs(time) < 1e11 or time < -6e10:
        return ""
    return f"Since {words.moment(time)}, "


def where(place: tuple[str, str] | None) -> str:
    if place is None:
        return ""
    field, value = place
    if value == BUSIEST:
        return " among the busiest users"
    return f" in events with no {field}" if value == ABSENT else f' where {field} is "{value}"'


def _about_warming_up(estimates: Estimates, proof: Proof) -> str:
    if proof.cold:
        return " It is more than warming up can explain."
    context, metric = estimates.context, estimates.metric
    warmup = Duration(context.contract.rollout.warmup_seconds)
    by_event = not (metric.joined or metric.per_user or metric.method == "exact")
    spans_it = proof.since < context.start + warmup < (context.time or -math.inf)
    return f" These figures leave out a warm-up of {warmup}." if by_event and spans_it else ""


def _story(estimates: Estimates, proof: Proof) -> str:
    figures = words.arms(estimates.metric, proof.view)
    if proof.place == (estimates.context.contract.events.user[0], ABSENT):
        subject = f"the share of events that count as {estimates.key} and have no {proof.place[0]}"
    else:
        subject = f"{estimates.key}{where(proof.place)}"
    return f"{since(proof.since)}{subject} is {figures}"


def _range(estimate: float, one: float, other: float) -> Range:
    lower, upper = sorted((one, other))
    return Range(estimate=_finite(estimate), lower=_finite(lower), upper=_finite(upper))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
