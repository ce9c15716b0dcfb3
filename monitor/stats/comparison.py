"""Two arms' intervals combined into intervals for their difference and their ratio.

The method of variance estimates recovery reads each arm's variance off the end of its own
interval that matters, so skew carries over (Newcombe 1998; Zou and Donner 2008).
"""

import math
from typing import NamedTuple, Protocol

from msgspec import Struct

_BOUNDLESS = 1e70  # Far beyond any value, and its fourth power is still a float.


class Level(NamedTuple):
    """How sure a one-sided bound must be: its error rate over all looks, and z at this look."""

    alpha: float
    z: float


class Effect(NamedTuple):
    """Canary minus control; and that over the size of the control."""

    absolute: float
    relative: float


class Arm(Protocol):
    @property
    def estimate(self) -> float: ...

    def bound(self, side: int, z: float) -> float:
        """The upper (`side` 1) or lower (-1) end of the arm's own interval."""


class Unknown(Struct, frozen=True):
    """An arm with no bounds, and by default no values."""

    estimate: float = math.nan

    def bound(self, side: int, z: float) -> float:
        return side * math.inf


class Comparison(Struct, frozen=True):
    """`level`, `deviation` and the errors are what they would be if the arms did not differ."""

    control: Arm
    canary: Arm
    level: float = math.nan
    deviation: float = math.nan  # Between users.
    error: float = math.inf  # The standard error of the difference.
    canary_error: float = math.inf
    trials: float = 0.0  # Of a rate: as many independent events as the canary's are worth.

    def error_at(self, effect: float) -> float:
        """`error` if the canary's rare outcome were `effect` more common than in both arms."""
        if not self.trials:
            return self.error
        rare = min(self.level, 1 - self.level)
        worse = min(rare + effect, 0.5)
        return math.sqrt(self.error**2 + (worse * (1 - worse) - rare * (1 - rare)) / self.trials)

    @property
    def estimate(self) -> Effect:
        control = self.control.estimate
        difference = self.canary.estimate - control
        if control == 0:
            return Effect(difference, difference * math.inf if difference else math.nan)
        return Effect(difference, difference / abs(control))

    def canary_bound(self, side: int, level: Level) -> float:
        """A bound on the canary's own value."""
        return self.canary.bound(side, level.z)

    def bound(self, side: int, level: Level) -> Effect:
        """The upper (`side` 1) or lower (-1) bounds on the effect."""
        control, canary = self.control.estimate, self.canary.estimate
        if math.isnan(control + canary):
            return Effect(side * math.inf, side * math.inf)
        reach = abs(self.canary.bound(side, level.z) - canary)
        against = abs(self.control.bound(-side, level.z) - control)
        absolute = canary - control + side * math.hypot(reach, against)

        sign = -1 if control < 0 else 1
        away = side * (canary + side * reach) <= 0
        if (sign if away else -sign) == side:
            against = abs(self.control.bound(side, level.z) - control)
        ratio = _ratio_bound(canary, reach, abs(control), against, side, away)
        return Effect(absolute, ratio - sign)


def _ratio_bound(
    top: float, top_reach: float, bottom: float, bottom_reach: float, side: int, away: bool
) -> float:
    """The r on `side` at which top - r·bottom is as far from zero as its recovered error.

    `away` says that the end of the bottom's interval that matters lies away from zero.
    """
    if top_reach > _BOUNDLESS:
        return side * math.inf
    if bottom_reach > _BOUNDLESS:
        return 0.0 if away else side * math.inf
    slack = (bottom - bottom_reach) * (bottom + bottom_reach)
    root = math.sqrt(max((top * bottom_reach) ** 2 + top_reach**2 * slack, 0.0))
    if not away:
        return (top * bottom + side * root) / slack if slack > 0 else side * math.inf
    below = top * bottom - side * root
    return (top - top_reach) * (top + top_reach) / below if below else 0.0
