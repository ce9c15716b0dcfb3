"""The `monitor` command: one file a subcommand.

A subcommand imports what is heavy inside its function, so that `--help` is quick, and its
docstring ends with an example.
"""

import io
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from monitor.cli import (
    assign,
    calibrate,
    check,
    compare,
    control,
    correct,
    demo,
    exits,
    init,
    judge,
    plan,
    readout,
    replay,
    run,
    schema,
    sequential,
    status,
    verify,
    wait,
    work,
)
from monitor.cli.startup import start_light
from monitor.errors import InputError

_COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    init.init,
    check.check,
    replay.replay,
    readout.readout,
    plan.plan,
    calibrate.calibrate,
    compare.compare,
    sequential.sequential,
    judge.judge,
    correct.correct,
    run.run,
    work.work,
    status.status,
    wait.wait,
    control.start,
    control.finish,
    control.stop,
    control.override,
    control.accept_gap,
    control.share,
    control.add,
    control.retire,
    verify.record,
    verify.verify,
    assign.assign,
    schema.schema,
]


def _app_of(*commands: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    for command in commands:
        app.command()(command)
    return app


app = _app_of(*_COMMANDS)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("canary-monitor"))
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version.")


@app.callback(no_args_is_help=True)
def _monitor(version: Annotated[bool, _VERSION] = False) -> None:
    """Watch a canary, and say at any moment whether to stop, continue, advance or promote.

    \b
    Example:
      monitor demo
      monitor replay checkout.toml events.jsonl
    """


def main() -> NoReturn:
    """Run a command. Only a verdict exits with 1: Typer's own handling would let mishaps do so."""
    start_light(lasting=sys.argv[1:2] in (["run"], ["work"]))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be outside the locale.
    try:
        _dispatch(sys.argv[1:])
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


def _dispatch(words: list[str]) -> None:
    # Straight to the subcommand: Typer takes long to build the parsers of them all.
    chosen = [each for each in _COMMANDS if [each.__name__.replace("_", "-")] == words[:1]]
    command = typer.main.get_command(_app_of(*chosen) if chosen else app)
    name, words = (f"monitor {words[0]}", words[1:]) if chosen else ("monitor", words)
    with command.make_context(name, [*words], help_option_names=["-h", "--help"]) as context:
        _refuse_repeats(command, context, words)
        command.invoke(context)


def _refuse_repeats(command: Any, context: Any, words: list[str]) -> None:
    """Typer keeps only the last value of an option that takes one, and says nothing."""
    *_, given = command.make_parser(context).parse_args(words)
    for option, times in Counter(given).items():
        if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
            raise InputError(f"{option.opts[0]} is given {times} times, and takes one value")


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
