"""The `monitor` command: one file a subcommand.

A subcommand imports what is heavy inside its function, so that `--help` is quick, and its
docstring ends with an example.
"""

import os
import sys
import traceback
from typing import NoReturn

import typer

from monitor.cli import assign, exits
from monitor.errors import InputError

app = typer.Typer(
    name="monitor",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(assign.assign)


@app.callback()
def _monitor() -> None:
    """Watch a canary, and say at any moment whether to stop, wait, widen or finish.

    \b
    Example:
      monitor demo
      monitor replay checkout.toml events.jsonl
    """


def main() -> NoReturn:
    """Run a command. Only a verdict exits with 1: Typer's own handling would let mishaps do so."""
    try:
        command = typer.main.get_command(app)
        with command.make_context("monitor", sys.argv[1:]) as context:
            command.invoke(context)
        code = exits.PASSED
    except typer.Exit as done:
        code = done.exit_code
    except (Exception, KeyboardInterrupt) as error:
        code = _explain(error)
    try:
        sys.stdout.flush()
    except OSError as error:
        code = _explain(error)
        # Or Python would flush again as it exits, and change the code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


def _explain(error: BaseException) -> int:
    """Say what went wrong, and give the exit code for it."""
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return exits.INTERRUPTED
    if isinstance(error, BrokenPipeError):
        return exits.BROKEN_PIPE
    if isinstance(error, InputError | OSError):
        typer.echo(f"error: {error}", err=True)
        return exits.BAD_INPUT
    if show_usage := getattr(error, "show", None):  # Typer does not export the class of these.
        show_usage()
        return exits.BAD_INPUT
    if os.environ.get("MONITOR_DEBUG"):
        traceback.print_exception(error)
    typer.echo(
        f"internal error: {error!r}\nThis is a bug, not a verdict. MONITOR_DEBUG=1 shows where.",
        err=True,
    )
    return exits.CRASHED
