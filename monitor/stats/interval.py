"""An estimate with its bounds."""

import math

import msgspec


class Interval(msgspec.Struct, frozen=True):
    """Not knowing is a value: no estimate is NaN, and no bound is infinite."""

    estimate: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf

    def toward(self, sign: int) -> "Interval":
        """The interval of `sign` times the quantity.

        >>> Interval(1.0, 0.5, 3.0).toward(-1)
        Interval(estimate=-1.0, lower=-3.0, upper=-0.5)
        """
        return self if sign > 0 else Interval(-self.estimate, -self.upper, -self.lower)
