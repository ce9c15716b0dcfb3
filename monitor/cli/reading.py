"""What the commands that read a saved log have in common."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from monitor.contract import Contract
from monitor.contract.values import Duration
from monitor.errors import InputError
from monitor.render.progress import progress_bar
from monitor.render.words import printable
from monitor.sources.files import Dialect, Log, Progress
from monitor.sources.period import Period

if TYPE_CHECKING:  # A replay of files has no use for these.
    from monitor.analysis.pool import Pool
    from monitor.analysis.sample import Sample
    from monitor.sources.prometheus.saved import SavedCounters


@contextmanager
def reading(
    contract: Path,
    files: Sequence[Path],
    dialect: Dialect,
    outcomes: Mapping[str, Sequence[Path]] | None = None,
    *,
    split: bool = True,
) -> Iterator[tuple[Contract, Log, Progress]]:
    """Open a contract and its log under a progress bar, and afterwards print the log's warnings."""
    terms = Contract.load(contract)
    if not split:
        from monitor.analysis.sample import check_rehearsable

        check_rehearsable(terms)
    log = Log(terms, files, dialect, outcomes, split=split)
    with _showing_progress() as progress:
        yield terms, log, progress
    for warning in log.warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)


@contextmanager
def reading_counters(
    contract: Path, url: str, period: Period
) -> Iterator[tuple[Contract, "SavedCounters", Progress]]:
    from monitor.sources.prometheus.saved import SavedCounters
    from monitor.sources.prometheus.server import Server

    terms = Contract.load(contract)
    counters = SavedCounters(Server(url, os.environ), terms, period)
    with _showing_progress() as progress:
        yield terms, counters, progress


@contextmanager
def _showing_progress() -> Iterator[Progress]:
    # By default SIGTERM skips clean-up, and would leave the terminal's cursor hidden.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with progress_bar() as progress:
            yield progress
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def rehearsing(
    contract: Path, files: Sequence[Path], dialect: Dialect, history: str | None, jobs: int | None
) -> Iterator[tuple["Sample", "Pool", Progress]]:
    """Read a log as traffic to rehearse on, and start the processes that will."""
    from monitor.analysis.pool import pool
    from monitor.analysis.sample import take_sample

    try:
        history_seconds = Duration.read(history or 0)
    except ValueError as error:
        raise InputError(f"--history: {error}") from None
    with reading(contract, files, dialect, split=False) as (terms, log, progress):
        with closing(log.events(progress, "Loading")) as events:
            sample = take_sample(terms, events, history_seconds)
        with pool(sample, jobs) as run:
            yield sample, run, progress
