"""The `--html` option of `replay`, `compare` and `judge`."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.errors import InputError

Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the report as one HTML file.")
]
_OPENING = b"<!doctype html"


def check_html(target: Path | None) -> None:
    """Before the work. Only an HTML file is replaced: a slip must not cost a log or a contract."""
    if target is None:
        return
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"--html {target}: name a file in a folder that exists")
    if target.is_file() and target.suffix.lower() not in (".html", ".htm"):
        with target.open("rb") as file:
            if file.read(len(_OPENING)) not in (b"", _OPENING):
                raise InputError(
                    f"--html would overwrite {target}, which is no report: name another"
                )
