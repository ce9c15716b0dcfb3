import math

import pytest

from monitor.render.gauge import gauge
from monitor.stats.interval import Interval


@pytest.mark.parametrize(
    ("harm", "margin", "drawn"),
    [
        (Interval(-0.25, -0.75, 0.5), 1, "···━━●┿━━·┊········"),  # Short of the margin: safe.
        (Interval(1.5, 0.5, 2.0), 1, "······│·━━╋━●━━····"),  # Clear of zero: harm.
        (Interval(9.0, 8.0, 10.0), 1, "······│···┊·······▶"),
        (Interval(0.0, -math.inf, math.inf), 1, "◀━━━━━●━━━╋━━━━━━━▶"),
        (Interval(-3.0, -5.0, -1.0), None, "·━━●━━│············"),
        (Interval(), 1, ""),
    ],
)
def test_an_interval_lies_where_it_should(harm, margin, drawn):
    assert gauge(harm, margin, "red").plain == drawn
