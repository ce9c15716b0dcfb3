"""Names for the kinds of array that the layers pass to each other, and the hash of their keys."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Codes = NDArray[np.int8]

ARMS = CONTROL, CANARY = 0, 1
NO_ARM = -1


def scramble(numbers: Keys) -> Keys:
    """Spread numbers evenly over 64 bits, one to one: the finaliser of SplitMix64.

    Stored state holds these, so the function can never change.

    >>> scramble(np.array([0, 1], np.uint64)).tolist()
    [0, 6238072747940578789]
    """
    mixed: Keys = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed
