"""A hash of all that affects a decision."""

import hashlib
import json
from functools import cache

import msgspec

_fields = cache(msgspec.structs.fields)  # It is slow, since it reads the annotations.


def digest(section: msgspec.Struct) -> str:
    """SHA-256 of a section's meaning.

    Order, spelling and keys left at their default do not count, so a key that a later version
    adds changes no stored hash.
    """
    text = json.dumps(_plain(section), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return {
            field.name: _plain(getattr(value, field.name))
            for field in _fields(type(value))
            if getattr(value, field.name) not in (field.default, {})
        }
    if isinstance(value, dict):
        return {key: _plain(element) for key, element in value.items()}
    if isinstance(value, tuple):
        return [_plain(element) for element in value]
    return value
