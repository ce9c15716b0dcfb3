"""All that shaped a run besides its events, each at its place in the log."""

import msgspec

from monitor.decide.report import Verdict

Offsets = dict[str, int]  # By partition, as "3", or "orders/3" in a source of outcomes.


class Step(msgspec.Struct, frozen=True, kw_only=True, tag_field="step"):
    """It happened when the messages below `offsets` had been counted, and no others."""

    offsets: Offsets


class Looked(Step, frozen=True, kw_only=True, tag="looked"):
    """A look at which a verdict fell that later looks remember."""

    verdict: Verdict
    share: float | None
    away: tuple[str, ...] = ()


class Told(Step, frozen=True, kw_only=True, tag="told"):
    share: float
    at: float


class Stopped(Step, frozen=True, kw_only=True, tag="stopped"):
    message: str


class Forewarned(Step, frozen=True, kw_only=True, tag="forewarned"):
    """The messages that waited for a lagging partition, up to `ahead`, passed a `max_events`."""

    ahead: Offsets


class Journal(msgspec.Struct, frozen=True, kw_only=True):
    firsts: Offsets = {}
    offsets: Offsets = {}
    away: tuple[str, ...] = ()  # The sources that could not be read.
    steps: tuple[Looked | Told | Stopped | Forewarned, ...] = ()
