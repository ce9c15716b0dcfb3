"""Secrets, which come from the environment or a file and never from an argument."""

from collections.abc import Mapping
from pathlib import Path

from monitor.errors import InputError


def read_secret(name: str, environment: Mapping[str, str]) -> str | None:
    """The variable `name`, or what the file named by `name`_FILE holds. Empty is unset."""
    value, path = environment.get(name), environment.get(f"{name}_FILE")
    if value and path:
        raise InputError(f"{name} and {name}_FILE are both set: keep one")
    if not path:
        return value or None
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n") or None
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise InputError(f"{name}_FILE: {path}: {cause}") from None
