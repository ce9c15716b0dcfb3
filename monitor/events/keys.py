"""Ids as 64-bit keys. Stored state holds these, so no key may ever change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.arrays import Keys, Mask, scramble
from monitor.events.columns import Column
from monitor.events.text import read_identities

_MAX_DIGITS = 18
_WORD, _MOST_WORDS = 8, 8  # In bytes and in words: enough for a UUID, or a SHA-256 in hexadecimal.
_LONGEST = _WORD * _MOST_WORDS
# An odd factor for each word, and the last for the length.
_FACTORS = scramble(np.arange(1, _MOST_WORDS + 2, dtype=np.uint64)) | np.uint64(1)
# By length: the bits of each word that belong to the text.
_OWN_BITS = (np.tri(_LONGEST + 1, _LONGEST, -1, np.uint8) * np.uint8(255)).view("<u8")


def read_keys(column: Column) -> Keys:
    """A stable 64-bit hash of each id; 0 where there is none.

    Plain whole numbers, however they are typed, are hashed as numbers.

    >>> keys = [read_keys(pa.array([id]))[0] for id in (42, "42", " 42", 42.0, "042", "-")]
    >>> [bool(key == keys[0]) for key in keys], int(keys[-1])
    ([True, True, True, True, False, False], 0)
    """
    if not len(column):
        return np.zeros(0, np.uint64)
    if pa.types.is_integer(column.type) and not column.null_count:
        numbers = column.to_numpy().astype(np.uint64)  # One below 0 becomes too large.
        if numbers.max() < 10**_MAX_DIGITS:
            return _of_numbers(numbers)
    text = read_identities(column)
    plain = _plain_numbers(text)
    if plain is not None and plain.all():
        return _of_numbers(text.cast(pa.uint64()).to_numpy())
    keys = _of_text(text)
    if plain is not None:
        keys[plain] = _of_numbers(text.filter(plain).cast(pa.uint64()).to_numpy())
    if text.null_count:
        keys[_mask(text.is_null())] = 0
    return keys


def _plain_numbers(text: Column) -> Mask | None:
    digits = pc.ascii_is_decimal(text)
    if not digits.true_count:
        return None
    lengths = np.diff(_offsets(text))
    padded = _mask(pc.starts_with(text, "0")) & (lengths > 1)
    return _mask(digits) & (lengths <= _MAX_DIGITS) & ~padded


def _of_numbers(numbers: Keys) -> Keys:
    return scramble(numbers + np.uint64(1))


def _of_text(text: Column) -> Keys:
    """A weighted sum of the scrambled words of each text, and of its length.

    A word of zeros adds nothing, so a key does not depend on the longest text beside it.
    """
    offsets = _offsets(text).astype(np.intp)
    starts, lengths = offsets[:-1] - offsets[0], offsets[1:] - offsets[:-1]
    longest = int(lengths.max())
    count = min(longest // _WORD + (longest % _WORD > 0), _MOST_WORDS) or 1
    width = count * _WORD
    data = b"".join((memoryview(text.buffers()[2] or b"")[offsets[0] : offsets[-1]], bytes(width)))
    from_each_byte = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    words = from_each_byte[starts].view("<u8").reshape(-1, count)
    words &= _OWN_BITS[:, :count].take(lengths, axis=0, mode="clip")
    keys: Keys = scramble(words) @ _FACTORS[:count] + lengths.view(np.uint64) * _FACTORS[-1]
    if longest > _LONGEST:
        rows = np.flatnonzero(lengths > _LONGEST)
        spans = zip(starts[rows].tolist(), (starts + lengths)[rows].tolist(), strict=True)
        keys[rows] = np.array([xxh3_64_intdigest(data[at:end]) for at, end in spans], np.uint64)
    return keys


def _offsets(text: Column) -> NDArray[np.int32]:
    """Where each value starts in the column's bytes, and where the last ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _mask(flags: Column) -> Mask:
    known = flags.fill_null(False) if flags.null_count else flags
    mask: Mask = known.to_numpy(zero_copy_only=False)
    return mask
