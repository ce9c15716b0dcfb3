"""Sequential tests of a share of independent trials. Exact at every sample size."""

import math


def log_evidence(hits: float, trials: float, lowest: float, highest: float) -> float:
    """The log of an e-value against every share from `lowest` to `highest`.

    It is the likelihood under Jeffreys' prior over the best likelihood in that range, so with a
    true share in the range it ever passes log(1 / alpha) with probability at most alpha.

    >>> log_evidence(0, 500, 0.05, 0.05) > math.log(1000) > log_evidence(20, 500, 0.05, 0.05)
    True
    """
    if trials <= 0:
        return 0.0
    hits = min(hits, trials)
    misses = trials - hits
    mixed = math.lgamma(hits + 0.5) + math.lgamma(misses + 0.5) - math.lgamma(trials + 1)
    share = min(max(hits / trials, lowest, 1e-300), highest)
    if (hits and share <= 0) or (misses and share >= 1):
        return math.inf
    best = (hits and hits * math.log(share)) + (misses and misses * math.log1p(-share))
    return mixed - math.log(math.pi) - best


def proven_outside(hits: float, trials: float, lowest: float, highest: float, alpha: float) -> bool:
    return log_evidence(hits, trials, lowest, highest) > -math.log(alpha)
