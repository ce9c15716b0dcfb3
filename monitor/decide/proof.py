"""What a comparison proves about a margin. Harm is positive throughout, whichever way is better."""

import math
from dataclasses import dataclass, field

from msgspec import Struct

from monitor.contract import Margin, Metric
from monitor.decide import words
from monitor.decide.report import Reason, Status
from monitor.stats.boundary import SAFETY, Mixture, harm_mixture
from monitor.stats.comparison import Comparison, Level

NO_MARGIN = Margin(absolute=0.0)


@dataclass
class Finding:
    """One metric's part in a verdict."""

    status: Status
    levels: tuple[Level, Level]  # For the reported bounds on harm: the least, and the most.
    stops: list[Reason] = field(default_factory=list)
    holds: list[Reason] = field(default_factory=list)  # Against the next step.
    notes: list[Reason] = field(default_factory=list)


def precision(view: Comparison, margin: Margin | None) -> float:
    """The margin in standard errors. For want of one, a tenth of the spread between users."""
    return _scale(view, margin) / view.error if view.error > 0 else math.inf


def level(mixture: Mixture, view: Comparison, margin: Margin | None, alpha: float) -> Level:
    return Level(alpha, mixture.z(precision(view, margin), alpha))


def safety_level(view: Comparison, margin: Margin | None, alpha: float) -> Level:
    """A canary at the margin is what must be ruled out, so its variance sets the boundary."""
    scale = _scale(view, margin)
    error = view.error_at(scale)
    return Level(alpha, SAFETY.z(scale / error if error > 0 else math.inf, alpha))


def harm_level(view: Comparison, margin: Margin | None, alpha: float) -> Level:
    scale = _scale(view, margin)
    return level(harm_mixture(view.deviation / scale if scale else math.inf), view, margin, alpha)


def _scale(view: Comparison, margin: Margin | None) -> float:
    return (margin.at(view.level) if margin else 0.0) or view.deviation / 10


class Harm(Struct, frozen=True):
    """An amount of harm, and the margin in the same terms: relative or absolute."""

    size: float
    margin: float
    relative: bool

    def spelled(self, metric: Metric) -> str:
        size = abs(self.size)
        return words.percent(size) if self.relative else words.difference(metric, size, "")


def estimated_harm(metric: Metric, view: Comparison, margin: Margin) -> Harm:
    return Harm(metric.harm * view.estimate.absolute, margin.at(view.control.estimate), False)


def past_margin(metric: Metric, view: Comparison, margin: Margin) -> bool:
    """An estimate that is undefined is not past it."""
    harm = estimated_harm(metric, view, margin)
    return harm.size > harm.margin + 1e-12 * abs(view.control.estimate)


def harm_bound(
    metric: Metric, view: Comparison, margin: Margin, side: int, confidence: Level
) -> Harm:
    """The most (`side` 1) or the least (-1) harm that the data allow."""
    bound = view.bound(side * metric.harm, confidence)
    if words.is_relative(margin, view.control.estimate) and margin.relative:
        return Harm(metric.harm * bound.relative, margin.relative, True)
    return Harm(metric.harm * bound.absolute, margin.absolute or 0.0, False)


def proven_worse(metric: Metric, view: Comparison, confidence: Level) -> bool:
    return metric.harm * view.bound(-metric.harm, confidence).absolute > 0
