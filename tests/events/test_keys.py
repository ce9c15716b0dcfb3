import uuid

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import chisquare

from monitor.events.keys import read_keys

COUNT = 1 << 17
IDS = {
    "numbers": str,
    "prefixed": "user-{}".format,
    "padded": "{:020}".format,
    "addresses": lambda n: f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}",
    "mail": "person.{}@example.com".format,
    "two counters, a word each": lambda n: f"{n >> 8:07}:{n & 255:07}:",
    "UUIDs in sequence": lambda n: str(uuid.UUID(int=n << 70)),
    "long": lambda n: f"{'x' * 70}{n}",
}


@pytest.mark.parametrize("kind", IDS)
def test_keys_are_distinct_and_even_in_every_part(kind):
    keys = read_keys(pa.array(map(IDS[kind], range(COUNT))))
    assert len(np.unique(keys)) == COUNT
    for part in keys.view(np.uint16).reshape(-1, 4).T:
        assert chisquare(np.bincount(part, minlength=1 << 16)).pvalue > 1e-4
    for half in keys.view(np.uint32).reshape(-1, 2).T:  # By chance, 2 collide.
        assert COUNT - len(np.unique(half)) < 12


def test_a_key_depends_on_every_byte_and_on_no_neighbour():
    ids = ["a" * length for length in range(1, 80)] + ["a\0", "a\0\0", "é", "7", "07", None]
    ids += ["a" * at + "b" + "a" * (length - at) for length in (63, 64) for at in range(length + 1)]
    column = pa.array(ids)
    keys = read_keys(column).tolist()
    assert len(set(keys)) == len(ids)
    assert keys == [read_keys(column[at : at + 1])[0] for at in range(len(ids))]


def test_keys_never_change():
    """Stored state holds them."""
    ids = ["42", "user-42", str(uuid.UUID(int=42)), "x" * 65]
    assert read_keys(pa.array(ids)).tolist() == [
        5695472266747893962,
        7086956149592226974,
        15670910671851072231,
        17979550226353564146,
    ]
