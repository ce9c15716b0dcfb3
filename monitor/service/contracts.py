"""The contracts that `monitor run` was given, as files and folders that may change."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from monitor.contract import Contract
from monitor.errors import InputError

_POLL_SECONDS = 0.5

Loaded = tuple[list[str], list[InputError]]  # The texts, and why any others cannot be read.


class ContractFiles:
    """Files are compared by size and time, through links, which is how Kubernetes swaps them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self.paths_of: dict[str, list[Path]] = defaultdict(list)  # By name, as last loaded.
        self._read = self._seen = self._fingerprint()
        self._polled_at = time.monotonic()

    def load(self) -> Loaded:
        texts, errors = [], []
        self.paths_of.clear()
        for path in self._files():
            try:
                if path.is_dir():
                    raise InputError(f"{path}: this folder holds no contract (*.toml)")
                contract, text = Contract.read(path)
                texts.append(text)
                self.paths_of[contract.name].append(path)
            except InputError as error:
                errors.append(error)
        return texts, errors

    def poll(self) -> Loaded | None:
        """What they hold, if they have changed and then stood still, so that none is half saved."""
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return None
        self._polled_at, before, self._seen = time.monotonic(), self._seen, self._fingerprint()
        if self._seen != before or self._seen == self._read:
            return None
        loaded = self.load()
        if self._fingerprint() != self._seen:
            return None
        self._read = self._seen
        return loaded

    def _files(self) -> Iterator[Path]:
        for path in self._paths:
            yield from sorted(path.glob("[!.]*.toml")) or [path]

    def _fingerprint(self) -> list[object]:
        found: list[object] = []
        for path in self._files():
            try:
                status = path.stat()
                found.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
            except OSError:
                found.append(path)
        return found
