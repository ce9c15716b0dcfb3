"""Whether harm is proven to be within a margin."""

import math
from collections.abc import Callable

from monitor.contract import Margin
from monitor.decide import proof, words
from monitor.decide.breach import recent_past_margin
from monitor.decide.report import Reason
from monitor.decide.views import Views
from monitor.stats.comparison import Comparison, Level

Sureness = Callable[[Comparison, Margin], Level]

_FEW_EVENTS = 5  # With fewer expected in the control, a relative margin has nothing to stand on.


def doubt_at_stage(views: Views, margin: Margin, sure: Sureness, *, proven: bool) -> Reason | None:
    """Why the stage may not be left. Once `proven`, the estimate need only stay within bounds."""
    if not views.is_calm():
        return _not_calm(views)
    if proven:
        return _estimate_past(views, views.calm, margin, "in this stage")
    return _unproven(views, views.calm, margin, sure, "this stage's margin")


def doubt(views: Views, margin: Margin, sure: Sureness) -> Reason | None:
    """Why the metric is not yet safe. One average hides too much, so several views must agree."""
    if not views.is_calm():
        return _not_calm(views)
    if reason := _unproven(views, views.declared, margin, sure, "the margin"):
        return reason
    if reason := _unproven(views, views.calm, margin, sure, "the margin, in this stage alone,"):
        return reason
    if reason := _estimate_past(views, views.per_request, margin, "per request"):
        return reason
    lately = [(view, "lately") for view in views.recents(views.stage)[:2]]
    for view, scope in (*lately, (views.busiest(), "among the busiest users")):
        if recent_past_margin(views, view, margin):
            figures = "" if views.metric.quantile else f": {words.arms(views.metric, view)}"
            return _past(views, scope, figures)
    return None


def _unproven(
    views: Views, view: Comparison, margin: Margin, sure: Sureness, name: str
) -> Reason | None:
    metric, key, control = views.metric, views.key, view.control.estimate
    most = proof.harm_bound(metric, view, margin, 1, sure(view, margin))
    if most.size < most.margin:
        return None
    rare = metric.kind == "rate" and control * views.users_with_values(0) < _FEW_EVENTS
    if margin.absolute is None and (control == 0 or (rare and math.isinf(most.size))):
        return Reason(
            code="unprovable_margin",
            metric=key,
            message=f"{key} is {words.level(metric, control)} in the control, and a relative margin"
            " cannot be proven against next to nothing. If that is usual, add an absolute margin"
            f" to metrics.{key}.margin.",
        )
    advice = "Wait for more users."
    if not margin.at(1):
        advice = "With a margin of 0, only a canary that is better can pass."
    if metric.denominator and math.isnan(view.estimate.absolute):
        advice = f'"{metric.denominator}" has been 0 throughout in an arm.'
    extent = f"up to {most.spelled(metric)}" if math.isfinite(most.size) else "any amount"
    return Reason(
        code="undecided",
        metric=key,
        message=f"{key} is not yet proven within {name} of {words.margin(metric, margin, control)}:"
        f" it is {words.arms(metric, view)}, and could be worse by {extent}. {advice}",
    )


def _estimate_past(views: Views, view: Comparison, margin: Margin, scope: str) -> Reason | None:
    if not proof.past_margin(views.metric, view, margin):
        return None
    return _past(views, scope, f": {words.arms(views.metric, view)}")


def _past(views: Views, scope: str, figures: str) -> Reason:
    return Reason(
        code="undecided",
        metric=views.key,
        message=f"{views.key} looks worse than its margin {scope}{figures}. That may be chance;"
        " waiting until it clears or is proven.",
    )


def _not_calm(views: Views) -> Reason:
    return Reason(
        code="not_calm",
        metric=views.key,
        message=f"{views.key} in the control is over twice its usual level, so something other"
        " than the canary is wrong. Waiting until it has been calm for five minutes.",
    )
