"""Two arms' means, each with a dispersion that a small arm cannot understate.

An arm's dispersion is its users' variance over the family's variance function. A small arm that
has not yet met a rare value looks too steady, but only on the side of the tail. There, it takes
the larger of its own dispersion and that of both arms pooled. On the side where values are bounded
there is nothing large left to meet, and its own dispersion serves once it has some users.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from monitor.stats.comparison import Comparison, Unknown
from monitor.stats.families import Family
from monitor.stats.summary import Moments

_USERS_TO_TRUST = 20  # An arm of this many users trusts its own dispersion by half.
_FEW_USERS = 2  # Real tails are heavier than any family's, which matters most for a handful.
# A count of rare events jumps over a boundary, by a third of an event on average (Siegmund 1985),
# where a Gaussian mean only touches it. Most of that can be given back at the same error rate.
_OVERSHOOT = 0.3
_ROOM_BELOW = 0.5  # The most dispersion that unseen small values can add to positive ones.
_MAX_LENT = 1.0  # Dispersion beyond an exponential's comes from a tail, which is above the mean.
_MAX_SKEW = 4.0


class MeanArm(Struct, frozen=True):
    family: Family
    estimate: float
    sizes: tuple[float, float]  # Effective sizes for the lower and the upper bound.
    freedoms: tuple[float, float]  # Degrees of freedom of the dispersion, likewise.
    users: float
    skew: float = 1.0  # Of positive values, as a multiple of the family's.

    def bound(self, side: int, z: float) -> float:
        mean, size = self.estimate, self.sizes[side > 0]
        if self.family in (Family.RATE, Family.SPARSE):
            rare = min(mean, 1 - mean) if self.family is Family.RATE else mean
            tail = 1 if rare == mean else -1
            if side == -tail and rare * size >= 1:
                mean += tail * _OVERSHOOT / size
            elif side == tail:
                # The other way there is no jump, and the root of the deviance is biased by a
                # sixth of the count's skewness.
                z += 1 / (6 * math.sqrt(rare * size + z * z / 2 + 1e-9))
        widened = _student(z, self.freedoms[side > 0])
        if side < 0 and self.skew != 1:  # A gamma that is shifted to have that skew.
            above = mean / self.skew
            return max(mean - above + self.family.bound(above, size / self.skew**2, widened, -1), 0)
        return self.family.bound(mean, size, widened, side)


class _RatioArm(Struct, frozen=True):
    """Its lower bound is as far below, in proportion, as its upper one is above."""

    arm: MeanArm

    @property
    def estimate(self) -> float:
        return self.arm.estimate

    def bound(self, side: int, z: float) -> float:
        if side < 0 and self.arm.family is Family.POSITIVE:
            return self.estimate**2 / self.arm.bound(1, z)
        return self.arm.bound(side, z)


def compare_means(family: Family, control: Moments, canary: Moments) -> Comparison:
    if not (users := control.users + canary.users):
        return Comparison(Unknown(), Unknown())
    control, canary = _inside(family, control), _inside(family, canary)
    if family is Family.POSITIVE and (
        (control.users and control.mean <= 0) or (canary.users and canary.mean <= 0)
    ):
        family = Family.SPARSE
    level = (_total(control) + _total(canary)) / users
    owns = _dispersion(family, control), _dispersion(family, canary)
    pooled, doubt = _pooled_dispersion(family, (control, canary), owns, level)
    freedom = users - bool(control.users) - bool(canary.users)
    freedom /= 1 + _kurtosis(family, pooled, level) / 2
    deviation = math.sqrt(pooled * family.variance(level))

    def interval_of(arm: Moments, own: float) -> tuple[MeanArm | Unknown, float]:
        """With its standard error."""
        if not arm.users:
            return Unknown(), math.inf
        own = pooled if math.isnan(own) else own + doubt * max(1 - own, 0.0)
        wary, error = max(own, pooled), deviation / math.sqrt(arm.users)
        few = 1.0 if family is Family.RATE else 1 + _FEW_USERS / arm.users
        above = arm.users / (wary * few)
        if family is Family.POSITIVE:
            below, skew = _below_positive(arm, own, wary)
            freedoms = 2 * (arm.users - 1), freedom
            return MeanArm(family, arm.mean, (below, above), freedoms, arm.users, skew), error
        calm = wary if family is Family.SIGNED else _trusting(arm, own, wary)
        below = arm.users / (calm * few)
        sizes = (above, below) if level > 0.5 and family is Family.RATE else (below, above)
        return MeanArm(family, arm.mean, sizes, (freedom, freedom), arm.users), error

    one, control_error = interval_of(control, owns[0])
    other, canary_error = interval_of(canary, owns[1])
    return Comparison(
        one,
        other,
        level=level,
        deviation=deviation,
        error=math.hypot(control_error, canary_error),
        canary_error=canary_error,
        trials=canary.users / pooled if family is Family.RATE else 0.0,
    )


def compare_ratios(
    family: Family, arms: tuple[Moments, Moments], users: tuple[float, float]
) -> Comparison:
    """A large denominator pulls a ratio down, so here either side may have a tail.

    An arm that has met none of those also looks worth more equal users than it is, so neither is
    taken to be more even than the other. `users` are the plain counts.
    """
    evenness = min(arm.users / max(count, 1) for arm, count in zip(arms, users, strict=True))
    if evenness:
        control, canary = (
            arm._replace(users=max(evenness * count, 1.0))
            for arm, count in zip(arms, users, strict=True)
        )
        arms = control, canary
    view = compare_means(family, *arms)
    wary = [
        _RatioArm(replace(arm, sizes=(min(arm.sizes),) * 2)) if isinstance(arm, MeanArm) else arm
        for arm in (view.control, view.canary)
    ]
    return replace(view, control=wary[0], canary=wary[1])


def _total(arm: Moments) -> float:
    return arm.users and arm.mean * arm.users


def _dispersion(family: Family, arm: Moments) -> float:
    """NaN where the arm cannot show one: a single user, or no events."""
    scale = family.variance(arm.mean)
    return arm.variance * arm.users / scale if arm.users and scale > 0 else math.nan


def _pooled_dispersion(
    family: Family, arms: tuple[Moments, Moments], owns: tuple[float, float], level: float
) -> tuple[float, float]:
    """The arms' common dispersion, and for a rate the weight in it of one imagined user.

    That user is all failures or all successes, the worst case. With few events seen the imagined
    user dominates, so that no events at all still give an honest bound.
    """
    # Where events are counted, an arm that has had next to none says nothing of how they clump.
    counted = family is Family.RATE or family is Family.SPARSE
    weighted = weights = seen = known = 0.0
    for arm, own in zip(arms, owns, strict=True):
        if not math.isnan(own):
            scale = family.variance(arm.mean) if counted else 1.0
            weights += (weight := (arm.users - 1) * scale)
            weighted += own * weight
            seen += arm.users * scale
            known += 1
    pooled, users = weighted / weights if weights > 0 else 0.0, arms[0].users + arms[1].users
    if family is Family.RATE:
        doubt = 1 / (1 + min(seen / max(pooled, 1e-12), users))
        return pooled + doubt * max(1 - pooled, 0.0), doubt
    if family is Family.SPARSE and not known:
        return level or 1.0, 0.0  # As if the next user had a value like those seen, or of 1.
    # Identical values do not prove that there is no noise: imagine one user who differs wholly.
    whole = (level * level or 1.0) / scale if (scale := family.variance(level)) else 1.0
    return (pooled if pooled > 1e-24 * whole else whole / users), 0.0


def _trusting(arm: Moments, own: float, lent: float) -> float:
    return own + max(lent - own, 0.0) * _USERS_TO_TRUST / (_USERS_TO_TRUST + arm.users)


def _below_positive(arm: Moments, own: float, wary: float) -> tuple[float, float]:
    """The effective size and the skew for a lower bound on positive values.

    Widely dispersed values may fall in two clumps, as hits and misses of a cache do. Those are less
    skewed than a gamma, so an arm gets the family's skew or more only by showing it.
    """
    size = arm.users / max(_trusting(arm, own, min(wary, _MAX_LENT)), min(wary, _ROOM_BELOW))
    shown = (arm.third / arm.mean) * (size / arm.mean) * (size / arm.mean) / 2
    return size, min(max(shown, 1 - min(wary, 2.0) / 10), _MAX_SKEW)


def _kurtosis(family: Family, dispersion: float, level: float) -> float:
    """The family's excess kurtosis. The heavier the tail, the less users tell of the variance."""
    if family is Family.POSITIVE:
        return 6 * dispersion
    return dispersion / level if family is Family.SPARSE and level > 0 else 0.0


def _inside(family: Family, arm: Moments) -> Moments:
    """Rounding can leave a mean a hair's breadth off the edge of its range."""
    if family is Family.SIGNED or not arm.users:
        return arm
    if family is Family.RATE and not 1e-13 < arm.mean < 1 - 1e-13:
        return arm._replace(mean=float(round(arm.mean)))
    return arm if arm.mean > 0 else arm._replace(mean=0.0)


def _student(z: float, freedom: float) -> float:
    """Student's t at the tail probability of the normal z (Wallace's approximation)."""
    if math.isinf(freedom):
        return z
    if freedom < 1 or z * z > 200 * (freedom - 0.5):
        return math.inf
    return math.sqrt(freedom * math.expm1(z * z / (freedom - 0.5)))
