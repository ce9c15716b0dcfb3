"""`monitor plan`."""

from typing import Annotated

import typer

from monitor.cli.options import (
    AsJson,
    ContractFile,
    Dates,
    Decimal,
    Encoding,
    History,
    Jobs,
    LogFiles,
    Seed,
    Separator,
)


def plan(
    contract: ContractFile,
    files: LogFiles,
    runs: Annotated[
        int, typer.Option(min=4, max=10_000, metavar="N", help="Rollouts to rehearse.")
    ] = 40,
    history: History = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Forecast a rollout from an earlier log.

    Gives the users and time that each stage will need, the harm that would be caught how soon, and
    a warning for any margin that this traffic can never prove. The log needs no arms.

    \b
    Example:
      monitor plan checkout.toml last-week.parquet
    """
    import msgspec

    from monitor.cli.reading import rehearsing
    from monitor.offline import plan as offline
    from monitor.render import rehearsals, terminal
    from monitor.sources.files import Dialect

    dialect = Dialect(encoding, separator, decimal, dates)
    with rehearsing(contract, files, dialect, history, jobs) as (sample, run, progress):
        found = offline.plan(sample, run, progress, runs=runs, seed=seed)
    if as_json:
        typer.echo(msgspec.json.encode(found))
    else:
        terminal.console().print(rehearsals.plan(found))
