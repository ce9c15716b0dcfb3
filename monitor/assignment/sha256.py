"""The `sha256` scheme."""

from hashlib import sha256


def bucket(salt: str, user: str) -> float:
    """A user's fixed place in [0, 1). The user is in the canary when it is below the share.

    >>> round(bucket("checkout-v2", "42"), 6)
    0.77153
    """
    return int.from_bytes(sha256(f"{salt}:{user}".encode()).digest()[:4]) / 2**32
