"""When two reports count as the same."""

import pytest


def roughly(part):
    """Sums that are taken in other steps differ in their last digits."""
    if isinstance(part, dict):
        return {key: roughly(value) for key, value in part.items()}
    if isinstance(part, list):
        return [roughly(value) for value in part]
    return pytest.approx(part, rel=1e-9, abs=0) if isinstance(part, float) else part
