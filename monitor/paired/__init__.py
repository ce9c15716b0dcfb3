"""The offline gate: two systems on the same items, and checks of the judge that scores them."""

from monitor.paired.gate import compare, recompute
from monitor.paired.judges.judging import judge
from monitor.paired.planning import plan
from monitor.paired.report import Comparison

__all__ = ["Comparison", "compare", "judge", "plan", "recompute"]
