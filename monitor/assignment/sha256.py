"""The `sha256` scheme."""

import math
from collections.abc import Sequence
from hashlib import sha256
from struct import iter_unpack


def bucket(salt: str, user: str) -> float:
    """A user's fixed place in [0, 1). The user is in the canary when it is below the share.

    >>> round(bucket("checkout-v2", "42"), 6)
    0.77153
    """
    return buckets(salt, [user])[0]


def buckets(salt: str, users: Sequence[str]) -> list[float]:
    digests = b"".join([sha256(f"{salt}:{user}".encode()).digest() for user in users])
    return [head / 2**32 for (head,) in iter_unpack(">I28x", digests)]


def cutoff(share: float) -> bytes:
    """Bytes that a user's whole digest sorts below just when their bucket is below `share`.

    >>> cutoff(0.25).hex()
    '40000000'
    """
    head = math.ceil(share * 2**32)
    return head.to_bytes(4) if head < 2**32 else b"\xff" * 33
