"""Whether a decision record follows from what it names.

For a live run, the log is read up to the record's offsets. On the way the run's journal is applied
at the same offsets: each share that was told, each look at which a verdict fell, a manual stop, and
when workers took a late canary to have come.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from monitor.analysis.replay import replay_again
from monitor.arrays import Mask
from monitor.contract import Contract
from monitor.decide.record import METHOD, Record
from monitor.decide.report import Report
from monitor.errors import InputError
from monitor.events.batch import Events
from monitor.rollout.audit import (
    Began,
    Forewarned,
    Journal,
    Looked,
    Offsets,
    Step,
    Stopped,
    Told,
    lanes,
    spans,
)
from monitor.rollout.ingestor import Ingestor
from monitor.rollout.runner import Runner
from monitor.rollout.stored import StoredRun
from monitor.service.records import Basis, make_record
from monitor.sources.prometheus.source import PrometheusOrigin, start_of
from monitor.sources.source import Origin, Position, Unavailable

TOLERANCE = 1e-9  # Sums that are taken in other steps differ in their last digits.
_NEARLY_ZERO = 1e-13
# Sentences, which a later version may word otherwise; and what was copied, not computed.
_NOT_COMPARED = {
    *("decision_id", "inputs", "settings", "contract_text", "version", "method"),
    *("estimand", "estimator", "repeat_policy", "sequential_rule", "known_validity_limits"),
}
# What any statistical method must find alike.
_FACTS = {
    *("mode", "name", "run", "evaluation_spec_hash", "item_manifest_hash"),
    *("counts", "invalid_outcome_counts", "offsets"),
}
# Offline, the method also says which results are failures, and so what kind of score they have.
_READ_FROM_SCORES = {"invalid_outcome_counts", "evaluation_spec_hash"}


class Difference(msgspec.Struct, frozen=True):
    field: str
    recorded: Any
    recomputed: Any


class Verification(msgspec.Struct, frozen=True):
    differences: list[Difference]  # None if the record holds.
    earlier_method: bool  # Then its bounds, estimates and verdict cannot be checked,
    method_differences: list[Difference]  # and this is what today's method makes of them.


def verify(
    record: Record, folder: Path, origin: Origin | None, contract_text: str | None
) -> Verification:
    """Recompute a record. Files that it names by a relative path are in `folder`."""
    method = record.method or 1
    if method > METHOD:
        raise InputError(
            f"this record was computed by method {method}, and this monitor has method {METHOD}:"
            " upgrade the monitor"
        )
    again = _recompute(record, folder, origin, contract_text)
    if record.mode == "live" and not record.inputs:
        method = min(method, _basis(record).journal.first_method or method)
    differences: list[Difference] = []
    excused: list[Difference] = []
    facts = _FACTS - _READ_FROM_SCORES if record.mode == "offline" else _FACTS
    for each in _differences("", _computed(record), _computed(again)):
        checked = method == METHOD or each.field.partition(".")[0] in facts
        (differences if checked else excused).append(each)
    if record.decision_id != record.content_id():
        differences.append(Difference("decision_id", record.decision_id, record.content_id()))
    return Verification(differences, method < METHOD, excused)


def _recompute(record: Record, folder: Path, origin: Origin | None, text: str | None) -> Record:
    if record.inputs and isinstance(origin, PrometheusOrigin) and not text:
        return replay_again(record, folder, origin.store)
    if record.inputs and (origin or text):
        raise InputError("this record names its own files, so it takes no log and no contract")
    if record.mode == "offline":
        from monitor.evaluation import recompute  # Slow to import.

        return recompute(record, folder)
    if record.inputs:
        return replay_again(record, folder)
    basis = _basis(record)
    if origin is None:
        raise InputError(
            f"this record is of a run that read {basis.origin}: give --kafka with --topic,"
            " --follow or --prometheus, as for `monitor run`, or --received with its --state"
        )
    if (text := text or record.contract_text) is None:
        raise InputError("this record was fetched without the token: give --contract FILE")
    contract = Contract.parse(text)
    if contract.digest != record.evaluation_spec_hash:
        raise InputError("that is not the contract of this record: the hashes differ")
    return make_record(text, rerun(contract, basis, origin), basis, record.selection_history or ())


def _basis(record: Record) -> Basis:
    try:
        return msgspec.convert(record.settings, Basis, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"the record's settings are damaged: {error}") from None


def _computed(record: Record) -> dict[str, Any]:
    fields = {key: value for key, value in record.to_dict().items() if key not in _NOT_COMPARED}
    results = fields.pop("slice_and_guardrail_results")
    return fields | {
        "reasons": sorted(f"{each.code} {each.metric or ''}".strip() for each in record.reasons),
        "results": {
            " in ".join(filter(None, [r["metric"], r["slice"], r.get("canary")])): r
            for r in results
        },
    }


def _differences(field: str, recorded: Any, again: Any) -> Iterator[Difference]:
    if isinstance(recorded, dict) and isinstance(again, dict):
        for key in recorded | again:
            yield from _differences(f"{field}.{key}", recorded.get(key), again.get(key))
    elif isinstance(recorded, float) and isinstance(again, float):
        if not math.isclose(recorded, again, rel_tol=TOLERANCE, abs_tol=_NEARLY_ZERO):
            yield Difference(field[1:], recorded, again)
    elif recorded != again:
        yield Difference(field[1:], recorded, again)


class _Missing(InputError):
    """The log lacks messages that the run counted."""


def rerun(contract: Contract, basis: Basis, origin: Origin) -> Report:
    """Read a run's log again, doing what its journal says, and look at the journal's offsets."""
    if basis.gaps or basis.accepted:
        raise InputError("the run's log had a gap, so what it counted cannot be read again")
    if basis.failed:
        raise InputError(
            "the run's counting had failed, so this record has no results to recompute"
        )
    if contract.prometheus and (firsts := basis.journal.firsts.values()):
        return _read(contract, basis, origin.of(contract), start_of(min(firsts), contract))
    try:
        return _read(contract, basis, origin.of(contract), basis.history_from)
    except _Missing:
        if basis.history_from is None:
            raise
    # Messages that were written later, but stamped earlier, are not found by their time.
    return _read(contract, basis, origin.of(contract), None)


def _read(contract: Contract, basis: Basis, origin: Origin, since: float | None) -> Report:
    stored = StoredRun(
        experiment=contract.name,
        run=basis.run,
        contract_text="",
        origin=origin.name,
        position=Position(since=since, written_by=basis.written_by or None),
        history_from=basis.history_from,
        zone_shift=basis.zone_shift,
    )
    runner = Runner.new(contract, basis.run)
    ingestor, script = Ingestor(contract, stored), _Script(runner, basis.journal)
    decoders = {
        name: origin.decoder(contract.fields_of(name)) for name in (None, *contract.sources)
    }
    with closing(origin.open(stored.position)) as source:
        while script.steps:
            if ingestor.history_read:
                raise _Missing(f"{origin.name} ends before the record's offsets")
            try:
                reading = source.read(ingestor.watermark.leading())
                decoded = decoders[reading.source].decode(reading.messages.values)
            except Unavailable as problem:
                raise InputError(f"{origin.name} cannot be read: {problem}") from None
            for problem_text in [*reading.away.values(), *(gap.message for gap in reading.gaps)]:
                raise InputError(f"{origin.name} cannot be read: {problem_text}")
            if events := ingestor.order(runner.engine, reading, decoded, basis.at):
                script.take(ingestor.as_counted(events))
            ingestor.history_read = ingestor.watermark.caught_up_at is not None
    return runner.report


class _Script:
    """Holds each event back until its step of the journal has come.

    Only the journal's looks are taken: any other might latch a verdict that the run never saw.
    """

    def __init__(self, runner: Runner, journal: Journal) -> None:
        self._runner, self._contract = runner, runner.engine.contract
        last = Looked(offsets=journal.offsets, verdict="continue", share=None, away=journal.away)
        self.steps = deque([*journal.steps, last])
        self._firsts, self._ends = journal.firsts, dict(journal.offsets)
        for step in journal.steps:
            for lane, end in step.ahead.items() if isinstance(step, Forewarned) else ():
                self._ends[lane] = max(end, self._ends.get(lane, 0))
        self._seen: Offsets = {}
        self._held: list[Events] = []
        self._act()

    def take(self, events: Events) -> None:
        firsts, ends = spans(self._contract, events)
        for lane in firsts.keys() & self._firsts.keys() - self._seen.keys():
            if firsts[lane] > self._firsts[lane]:
                raise _Missing(
                    f"partition {lane} now begins at {firsts[lane]}, and the run read it from"
                    f" {self._firsts[lane]}: those messages are no longer kept"
                )
        self._seen |= ends
        events = events[self._below(events, self._ends) & ~self._below(events, self._firsts)]
        if self.steps:
            self._offer(events)
            self._act()

    def _offer(self, events: Events) -> None:
        due = self._below(events, self.steps[0].offsets)
        self._runner.add(events[due])
        if not due.all():
            self._held.append(events[~due])

    def _act(self) -> None:
        while self.steps and self._has_come(self.steps[0]):
            match self.steps.popleft():
                case Began(absence=absence):
                    self._runner.engine.begin_like_shards(absence)
                case Told(share=share, at=at):
                    self._runner.tell_share(share, at)
                case Stopped(message=message, canary=canary):
                    self._runner.stop(message, canary)
                case Forewarned(ahead=ahead):
                    if self._held:
                        held = Events.concat(self._held)
                        self._runner.forewarn(held[self._below(held, ahead)])
                case Looked(away=away):
                    self._runner.mark_away(away)
                    self._runner.look()
            held_back, self._held = self._held, []
            for events in held_back if self.steps else ():
                self._offer(events)

    def _has_come(self, step: Step) -> bool:
        needed = step.offsets | (step.ahead if isinstance(step, Forewarned) else {})
        return all(self._seen.get(lane, 0) >= end for lane, end in needed.items())

    def _below(self, events: Events, offsets: Offsets) -> Mask:
        places, names = lanes(self._contract, events)
        return events.position < np.array([offsets.get(name, 0) for name in names]).take(places)
