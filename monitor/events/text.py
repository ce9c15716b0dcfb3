"""Columns read as labels and as identities."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.arrays import Keys, scramble
from monitor.events.columns import Column

_ABSENT = pa.array(["", "-"])
# What code prints for an id that it does not have. Taken as an id, each would be one giant user.
_NO_IDENTITY = pa.array(["", "-", "null", "NULL", "None", "undefined", "nan", "NaN"])
_NULL = pa.scalar(None, pa.string())
_MAX_DIGITS = 18


def read_text(column: Column, absent: Column = _ABSENT) -> Column:
    """Trimmed text, null where absent. 42, 42.0 and "42" read alike."""
    if pa.types.is_floating(column.type):
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        whole = (np.abs(values) < 2**63) & (values == np.floor(values))
        integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        column = pc.if_else(whole, integers, pa.array(values, from_pandas=True).cast(pa.string()))
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    text = pc.utf8_trim_whitespace(column)
    blank = pc.is_in(text, absent)
    return pc.if_else(blank, _NULL, text) if blank.true_count else text


def read_identities(column: Column) -> Column:
    """The text of user or event ids."""
    return read_text(column, _NO_IDENTITY)


def map_labels(
    column: Column, meaning: Callable[[str], float], absent: float
) -> NDArray[np.float64]:
    """`meaning` of each value's lower-case text. It is called once for each distinct value."""
    encoded = column.dictionary_encode()
    labels = read_text(encoded.dictionary).to_pylist()
    meanings = [absent if label is None else meaning(label.lower()) for label in labels]
    indices = encoded.indices.fill_null(len(labels)) if column.null_count else encoded.indices
    found: NDArray[np.float64] = np.array([*meanings, absent], np.float64).take(indices.to_numpy())
    return found


def read_keys(column: Column) -> Keys:
    """A stable 64-bit hash of each id; 0 where there is none.

    Plain whole numbers, however they are typed, are hashed as numbers, which needs no loop.

    >>> keys = [read_keys(pa.array([id]))[0] for id in (42, "42", " 42", 42.0, "042", "-")]
    >>> [bool(key == keys[0]) for key in keys], int(keys[-1])
    ([True, True, True, True, False, False], 0)
    """
    if pa.types.is_integer(column.type) and not column.null_count and len(column):
        numbers = column.to_numpy()
        if numbers.min() >= 0 and numbers.max() < 10**_MAX_DIGITS:
            return scramble(numbers.astype(np.uint64) + 1)
    text = read_identities(column)
    keys = np.zeros(len(text), np.uint64)
    rest = text.is_valid().to_numpy(zero_copy_only=False)
    if (digits := pc.ascii_is_decimal(text)).true_count:
        lengths = pc.binary_length(text).to_numpy(zero_copy_only=False)
        padded = _mask(pc.starts_with(text, "0")) & (lengths > 1)
        plain = _mask(digits) & (lengths <= _MAX_DIGITS) & ~padded
        keys[plain] = scramble(text.filter(plain).cast(pa.uint64()).to_numpy() + 1)
        rest = rest & ~plain
    words = (text if rest.all() else text.filter(rest)).cast(pa.binary())
    spelled = words.to_numpy(zero_copy_only=False).tolist()
    keys[rest] = np.fromiter(map(xxh3_64_intdigest, spelled), np.uint64, len(spelled))
    return keys


def _mask(flags: Column) -> NDArray[np.bool_]:
    mask: NDArray[np.bool_] = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return mask
