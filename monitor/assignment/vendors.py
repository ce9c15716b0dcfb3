"""Flag systems' hashes, each as users' places in [0, 1).

A `rollout` rule turns a flag on for a percentage of users. A `variants` rule deals users among
weighted variants. Some systems hash differently for the two.
"""

import math
from collections.abc import Sequence
from hashlib import sha1, sha256

_BELOW_ONE = math.nextafter(1, 0)
_UNLEASH_VARIANT_SEED = 86_028_157


def growthbook(seed: str, users: Sequence[str], *, version: int, rollout: bool) -> list[float]:
    """
    >>> growthbook("seed", ["a"], version=2, rollout=False)
    [0.0505]
    """
    if version == 1:
        steps, hashes = 1000, [_fnv1a(user + seed) for user in users]
    else:
        steps, hashes = 10_000, [_fnv1a(str(_fnv1a(seed + user))) for user in users]
    # A rollout rule includes the bucket that equals its percentage.
    nudge = 1e-6 if rollout else 0
    return [max(hashed % steps - nudge, 0) / steps for hashed in hashes]


def unleash_rollout(group: str, users: Sequence[str]) -> list[float]:
    return _unleash(group, users, seed=0, steps=100)


def unleash_variants(
    group: str, users: Sequence[str], *, version: int, total_weight: int
) -> list[float]:
    """`version` is that of the client specification, which changed the seed at 5."""
    seed = _UNLEASH_VARIANT_SEED if version >= 5 else 0
    return _unleash(group, users, seed=seed, steps=total_weight)


def flagd(flag_key: str, users: Sequence[str], *, version: int) -> list[float]:
    """An empty `flag_key` stands for a rule that names the id itself as what to hash."""
    import mmh3

    if version == 1:
        return [min(abs(mmh3.hash(flag_key + user)) / (2**31 - 1), _BELOW_ONE) for user in users]
    if version == 2:
        return [mmh3.hash(flag_key + user, signed=False) / 2**32 for user in users]
    import cbor2

    keys = (cbor2.dumps([flag_key, user] if flag_key else user) for user in users)
    return [mmh3.hash(key, signed=False) / 2**32 for key in keys]


def launchdarkly(prefix: str, users: Sequence[str]) -> list[float]:
    """`prefix` is "FLAG_KEY.SALT", or the rollout's seed if it has one."""
    digests = (sha1(f"{prefix}.{user}".encode(), usedforsecurity=False) for user in users)
    return [min(int(d.hexdigest()[:15], 16) / (2**60 - 1), _BELOW_ONE) for d in digests]


def statsig(salt: str, users: Sequence[str], *, rollout: bool) -> list[float]:
    """For a gate's rollout, `salt` is "GATE_SALT.RULE_SALT"."""
    steps = 10_000 if rollout else 1000
    return [_statsig_hash(f"{salt}.{user}") % steps / steps for user in users]


def _statsig_hash(text: str) -> int:
    return int.from_bytes(sha256(text.encode()).digest()[:8])


def _unleash(group: str, users: Sequence[str], *, seed: int, steps: int) -> list[float]:
    import mmh3

    return [mmh3.hash(f"{group}:{user}", seed, signed=False) % steps / steps for user in users]


def _fnv1a(text: str) -> int:
    """32-bit FNV-1a over UTF-16 code units, as JavaScript has them. Libraries hash bytes."""
    hashed = 0x811C9DC5
    for unit in memoryview(text.encode("utf-16")).cast("H")[1:]:  # [0] is the byte-order mark.
        hashed = (hashed ^ unit) * 0x01000193 & 0xFFFFFFFF
    return hashed
