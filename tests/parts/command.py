"""The `monitor` command, run in the test's own process."""

import contextlib
import io
import sys
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from monitor.cli import main


@dataclass(frozen=True)
class Finished:
    code: int
    out: str
    err: str


def monitor(*words: object) -> Finished:
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.object(sys, "argv", ["monitor", *map(str, words)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Finished(ended.value.code, *(each.buffer.getvalue().decode() for each in (out, err)))
