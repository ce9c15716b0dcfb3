"""`monitor demo`."""

import time
from typing import Annotated

import typer

from monitor.cli.options import AsJson, Seed
from monitor.errors import InputError

SIMULATED_SECONDS_A_SECOND = 200


def demo(
    scenario: Annotated[
        str,
        typer.Argument(metavar="SCENARIO", help="errors, harmless, slow-tail, leak, broken-split."),
    ] = "errors",
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Watch a simulated rollout, with nothing to set up.

    The traffic is made up; the statistics and verdicts are those of a real run.

    \b
    Example:
      monitor demo
      monitor demo harmless
    """
    import numpy as np
    from rich.live import Live
    from rich.text import Text

    from monitor.contract import Contract
    from monitor.experiment import Experiment
    from monitor.render import rollout, terminal
    from monitor.sources import simulated

    if scenario not in simulated.SCENARIOS:
        raise InputError(f"no scenario {scenario!r}: choose from {', '.join(simulated.SCENARIOS)}")
    truth = simulated.SCENARIOS[scenario]
    contract = Contract.parse(simulated.CONTRACT)
    shares = contract.rollout.shares
    traffic = simulated.Traffic(truth, contract.salt(), np.random.default_rng(seed))
    reports = simulated.rollout(Experiment(contract), traffic, shares[0])
    if as_json:
        *_, report = reports
        typer.echo(report.to_json())
        return

    console = terminal.console()
    console.print(Text.assemble((contract.name, "bold"), ("  a simulated rollout", "dim")))
    console.print(f"{truth.story} The monitor has not been told.")
    steps: dict[tuple[float | None, str], Text] = {}
    with Live(console=console, refresh_per_second=12) as live:
        started = time.monotonic()
        for report in reports:
            if report.verdict != "continue":
                steps.setdefault((report.share, report.verdict), rollout.step(report))
            live.update(rollout.screen(report, shares, list(steps.values())))
            if console.is_interactive and report.time is not None:
                due = started + (report.time - simulated.START) / SIMULATED_SECONDS_A_SECOND
                time.sleep(max(0.0, due - time.monotonic()))

    right = "the right verdict" if report.verdict == truth.right_verdict else "a wrong verdict"
    other = "errors" if scenario == "harmless" else "harmless"
    console.line(1 if console.is_terminal else 2)  # Piped, `Live` leaves its last line open.
    console.print(f"That is {right}. Try: monitor demo {other}", style="dim")
