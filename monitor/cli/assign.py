"""`monitor assign`."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.errors import InputError


def assign(
    contract: Annotated[Path, typer.Argument(metavar="CONTRACT", help="The contract's TOML file.")],
    users: Annotated[list[str], typer.Argument(metavar="USER", help="User ids.")],
    share: Annotated[float, typer.Option(metavar="S", help="The canary's share, from 0 to 1.")],
    run: Annotated[str | None, typer.Option(metavar="ID", help="A started run.")] = None,
) -> None:
    """Say which arm each user is in at a share.

    Prints one line a user: the id, a tab, the arm.

    \b
    Example:
      monitor assign checkout.toml --share 0.05 alice bob 42
    """
    from monitor.assignment import bucket
    from monitor.contract import Contract
    from monitor.contract.values import check_fraction

    terms = Contract.load(contract)
    try:
        check_fraction("--share", share)
    except ValueError as error:
        raise InputError(str(error)) from None
    if terms.assignment.scheme != "sha256":
        raise InputError(
            f'{contract}: under scheme = "{terms.assignment.scheme}" something else splits the'
            ' traffic. To assign users here, write scheme = "sha256" under [assignment]'
        )
    for user in users:
        if user.strip() in ("", "-") or not user.isprintable():
            raise InputError(f"{user!r} is not a user id")
    for user in users:
        in_canary = bucket(terms.salt(run), user.strip()) < share
        print(user, terms.events.canary if in_canary else terms.events.control, sep="\t")
