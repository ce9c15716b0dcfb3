"""`monitor replay`."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import exits
from monitor.cli.options import (
    AsJson,
    ContractFile,
    Dates,
    Decimal,
    Encoding,
    From,
    PrometheusUrl,
    Separator,
    SourceFiles,
    To,
    named_files,
)
from monitor.cli.outputs import Html, RecordFile, check_outputs
from monitor.errors import InputError


def replay(
    contract: ContractFile,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE", help="CSV, JSON, Parquet or an access log, compressed or not."
        ),
    ] = None,
    prometheus: PrometheusUrl = None,
    start: From = None,
    end: To = None,
    source: SourceFiles = None,
    as_json: AsJson = False,
    html: Html = None,
    record: RecordFile = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Analyse a saved log as a live run would have.

    Gives the final estimates, and says when the verdict fell. The rows may be in any order. Exits
    with 0 for advance or promote, 1 for stop, 2 for bad input and 3 for undecided.

    \b
    Example:
      monitor replay checkout.toml monday.jsonl.gz tuesday.jsonl.gz
      monitor replay checkout.toml exposures.csv --source orders=orders.csv
      monitor replay shop.toml --prometheus http://localhost:9090 --from 3h
    """
    from monitor.analysis.replay import name_inputs, record_replay
    from monitor.analysis.replay import replay as replay_log
    from monitor.cli.reading import reading, reading_counters
    from monitor.render import terminal
    from monitor.sources.files import Dialect, Log
    from monitor.sources.period import Period

    files, period = files or [], Period.read(start, end)
    if prometheus and (files or source):
        raise InputError("--prometheus is the only source: give no file with it")
    if not (files or prometheus):
        raise InputError("Missing argument: give either the log's files, or --prometheus URL")
    dialect = Dialect(encoding, separator, decimal, dates)
    outcomes = named_files(source or ())
    check_outputs(chain([contract], files, *outcomes.values()), html=html, record=record)
    inputs = name_inputs(contract, files, outcomes) if record else ()
    opened = (
        reading_counters(contract, prometheus, period)
        if prometheus
        else reading(contract, files, dialect, outcomes)
    )
    with opened as (terms, log, progress):
        period = period if isinstance(log, Log) else log.period
        if html:
            from monitor.render.html.experiment import replay_file
            from monitor.rollout.runner import Runner

            runner = Runner.new(terms)
            runner.trail = ()
            report = replay_log(terms, log, progress, period, runner)
            html.write_bytes(replay_file(runner))
        else:
            report = replay_log(terms, log, progress, period=period)
    if record:
        record.write_bytes(record_replay(terms, report, inputs, dialect, period).to_json())
    if as_json:
        typer.echo(report.to_json())
    else:
        terminal.console().print(terminal.full_report(report))
        if report.verdict == "continue" and files:
            typer.echo("\nIf this test has ended, `monitor readout` says what it shows.")
    raise typer.Exit(exits.BY_VERDICT[report.verdict])
