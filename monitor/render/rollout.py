"""A rollout as it happens: the ramp, the metrics, and what has been decided so far."""

from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from monitor.decide.report import Report
from monitor.render import terminal, words


def step(report: Report) -> Text:
    """One line on a verdict that has just fallen."""
    action = "roll back" if report.verdict == "stop" else "go on"
    if report.verdict != "stop" and report.next_share is not None:
        action = f"{'widen' if report.next_share < 1 else 'release'} to"
        action += f" {words.percent(report.next_share)}"
    return Text.assemble(
        (f"{_elapsed(report):>7}  ", "dim"),
        (f"{report.verdict:<9}", f"bold {terminal.COLOURS[report.verdict]}"),
        f"{action:<17}",
        (f"after {report.events.canary:,} canary events from {report.users.canary:,} users", "dim"),
    )


def screen(report: Report, shares: Sequence[float], steps: Sequence[Text]) -> Group:
    badge, metrics = terminal.badge(report.verdict), terminal.metrics(report)
    for column, width in zip(metrics.columns[1:4], (7, 7, 18), strict=True):
        column.min_width = width  # Or the table would shift as its figures change.
    return terminal.spaced(
        [
            Text.assemble(badge, " " * (12 - len(badge)), _ramp(report, shares)),
            metrics,
            Group(*steps, *([] if report.verdict in ("stop", "promote") else [_now(report)])),
            terminal.sentences(report.reasons[:2], terminal.COLOURS[report.verdict]),
        ]
    )


def _ramp(report: Report, shares: Sequence[float]) -> Text:
    """The stages as stations on a line."""
    reached = 1.0 if report.verdict == "promote" else report.share or 0.0
    line = Text()
    for share in (*shares, 1.0):
        if line:
            line.append(" ━━━━ " if share <= reached else " ──── ", _style(share <= reached))
        if share == reached:
            mark = {"stop": "✕", "promote": "✓"}.get(report.verdict, "●")
            line.append(
                f"{mark} {words.percent(share)}", f"bold {terminal.COLOURS[report.verdict]}"
            )
        else:
            mark = "✓" if share < reached else "○"
            line.append(f"{mark} {words.percent(share)}", _style(share < reached))
    return line


def _style(passed: bool) -> str:
    return "cyan" if passed else "dim"


def _now(report: Report) -> Text:
    return Text(
        f"{_elapsed(report):>7}  {'watching':<26}"
        f"{report.events.canary:,} canary events from {report.users.canary:,} users so far",
        "dim",
    )


def _elapsed(report: Report) -> str:
    start = report.stages[0].started_at if report.stages else None
    seconds = 0 if start is None or report.time is None else round(report.time - start)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
