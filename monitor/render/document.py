"""A page of plain blocks, drawn for a terminal or as Markdown. All text in it stays text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from monitor.decide.report import Reason
from monitor.render import terminal
from monitor.render.words import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])")
_LINKS = re.compile(r"@|(?<=\w):(?=[/\w])|(?<=www)\.", re.IGNORECASE)  # Also mentions and emoji.


@dataclass(frozen=True)
class Title:
    text: str
    verdict: str | None = None


@dataclass(frozen=True)
class Sentences:
    reasons: Sequence[Reason]
    verdict: str | None = None


@dataclass(frozen=True)
class Grid:
    """The first column holds names, and the others figures. A cell may have a second line."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | tuple[str, str]]]
    drawing: bool = False  # Whether the last column must keep its spacing.


Block = Title | Sentences | Grid | str


def for_terminal(blocks: Iterable[Block]) -> Group:
    return terminal.spaced(map(_drawn, blocks))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_written, blocks)))


def _drawn(block: Block) -> RenderableType | None:
    match block:
        case Title(text, verdict):
            badge = (terminal.badge(verdict), " ") if verdict else ()
            return Text.assemble(*badge, (printable(text), "bold"))
        case Sentences(reasons, verdict):
            return terminal.sentences(reasons, terminal.COLOURS.get(verdict or "", "dim"))
        case Grid(headings, rows, drawing):
            table = terminal.table(*map(printable, headings))
            table.columns[-1].no_wrap = drawing
            for row in rows:
                table.add_row(*map(_cell, row))
            return table if rows else None
    return Text(printable(block)) if block else None


def _cell(cell: str | tuple[str, str]) -> Text:
    if isinstance(cell, str):
        return Text(printable(cell))
    upper, lower = map(printable, cell)
    return Text.assemble(
        upper, "\n" * bool(lower), (lower, terminal.STATUS_COLOURS.get(lower, "dim"))
    )


def _written(block: Block) -> str:
    match block:
        case Title(text, verdict):
            return f"### {f'{verdict.upper()}: ' if verdict else ''}{_escaped(text)}"
        case Sentences(reasons, _):
            return "\n".join(f"- `{each.code}` {_escaped(each.message)}" for each in reasons)
        case Grid(headings, rows, drawing):
            lines = [[*map(_escaped, headings)], [":--", *["--:"] * (len(headings) - 1)]]
            for row in rows:
                cells = [[cell] if isinstance(cell, str) else cell for cell in row]
                lines.append(["<br>".join(map(_escaped, filter(None, cell))) for cell in cells])
                if drawing:
                    lines[-1][-1] = f"`{row[-1]}`"
            return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
    return _escaped(block)


def _escaped(text: str) -> str:
    r"""
    >>> print(_escaped("<b>a|b</b> cost_usd _x_"))
    \<b\>a\|b\</b\> cost_usd \_x\_
    """
    return _LINKS.sub(r"\g<0>&#8203;", _MARKUP.sub(r"\\\g<0>", printable(text)))
