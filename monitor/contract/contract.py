"""A whole contract, and a run of it."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from monitor.contract.condition import Filter
from monitor.contract.decode import decode
from monitor.contract.digest import digest
from monitor.contract.metric import Metric
from monitor.contract.sections import Assignment, Fields, Health, Rollout, Slices
from monitor.contract.values import Section
from monitor.errors import InputError

MAX_METRICS = 200
MAX_BYTES = 1 << 20
_NAME = re.compile(r"\w[\w.-]{0,99}")


@dataclass(frozen=True)
class Run:
    """One release under a contract. The default is the run of a contract that is simply loaded.

    Events before `started_at` are history. `control` and `canary` replace the contract's labels.
    """

    id: str | None = None
    started_at: float | None = None
    control: str | None = None
    canary: str | None = None


class Contract(Section, frozen=True, kw_only=True):
    """What is decided, and how.

    >>> Contract.parse('''
    ...     name = "checkout"
    ...     metrics.errors = { kind = "rate", better = "lower", margn = { relative = 0.25 } }
    ... ''')
    Traceback (most recent call last):
    monitor.errors.InputError: metrics.errors: unknown key "margn": did you mean "margin"?
    """

    name: str
    alpha: float = 0.05
    about: dict[str, str | list[str]] = {}  # noqa: RUF012 - msgspec copies an empty default
    events: Fields = Fields()
    assignment: Assignment = Assignment()
    rollout: Rollout = Rollout()
    health: Health = Health()
    slices: Slices = Slices()
    metrics: dict[str, Metric] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                "name: it goes into URLs and file names, so write up to 100 letters, digits,"
                ' ".", "_" and "-", such as "checkout-v2"'
            )
        if not 1e-6 <= self.alpha <= 0.25:
            raise ValueError("alpha is an error rate from 0.000001 to 0.25: for 5%, write 0.05")
        if named := {*self.slices.fields, self.events.host} & {*self.events.user, self.events.id}:
            raise ValueError(f'"{named.pop()}" holds ids, which cannot be slices or hosts: drop it')
        for name, metric in self.metrics.items():
            if metric.per_user and self.assignment.scheme == "per_request":
                raise ValueError(
                    f"metrics.{name}: `per_user` needs users who stay in one arm; drop it, or"
                    " change assignment.scheme"
                )

    @staticmethod
    def load(path: str | Path) -> "Contract":
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                return Contract.parse(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{path}: not UTF-8 text; save the contract as UTF-8") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @staticmethod
    def parse(text: str) -> "Contract":
        if len(text) > MAX_BYTES:
            raise InputError("a contract is at most 1 MiB: is this the log?")
        try:
            table = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"not valid TOML: {error}") from None
        metrics = table.pop("metrics", {})
        sections = msgspec.structs.asdict(decode(table, Contract))
        sections["metrics"] = _metrics(metrics)
        try:
            return Contract(**sections)
        except ValueError as error:
            raise InputError(str(error)) from None

    @property
    def digest(self) -> str:
        """A hash of all that affects a decision. State built under one refuses another."""
        return digest(msgspec.structs.replace(self, about={}))

    @property
    def fields(self) -> tuple[str, ...]:
        """Every field of an event that is read. "a.b" is a key of that name, or b inside a."""
        events = self.events
        names = [*events.user, events.arm, events.time, events.id, events.share]
        names += [events.host] if events.host else []
        names += [self.rollout.cost] if self.rollout.max_cost else []
        names += [*(events.where or Filter()).fields, *(events.exclude or Filter()).fields]
        names += self.slices.fields
        for metric in self.metrics.values():
            names += metric.fields
        return tuple(dict.fromkeys(names))

    def salt(self, run_id: str | None = None) -> str:
        if self.assignment.salt is not None:
            return self.assignment.salt
        return f"{self.name}/{run_id}" if run_id else self.name


def _metrics(tables: Any) -> dict[str, Metric]:
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise InputError("metrics: give each metric a table of its own, such as [metrics.errors]")
    if len(tables) > MAX_METRICS:
        raise InputError(f"metrics: a contract has at most {MAX_METRICS}")
    metrics = {
        name: decode({"field": name, **table}, Metric, f"metrics.{name}")
        for name, table in tables.items()
    }
    if not any(metric.decides for metric in metrics.values()):
        raise InputError(
            "the contract decides nothing: add a guardrail, such as [metrics.errors] with"
            ' kind = "rate", better = "lower" and margin = { relative = 0.25 }'
        )
    return metrics
