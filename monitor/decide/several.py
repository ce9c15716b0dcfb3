"""One look at several canaries: each against the control, and then against each other.

Each is judged by the rules for one, at `alpha` over their number. By Bonferroni's inequality both
promises then hold for all together, however the shared control ties them.
"""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from monitor.contract import Contract, Run
from monitor.decide import proof, words
from monitor.decide.context import Context
from monitor.decide.estimates import Estimates
from monitor.decide.look import Look, evaluate
from monitor.decide.progress import check_budgets
from monitor.decide.report import Reason, Report
from monitor.decide.verdict import Decisions
from monitor.snapshot.pairs import pair
from monitor.snapshot.snapshot import Snapshot
from monitor.stats.boundary import OPEN

_HARM = ("breach", "limit")
_SPLIT = ("sample_ratio", "crossover", "silent_canary", "no_canary")
_NO_FINDING = ("budget", "manual")  # Such a stop does not show that a canary is not the best.


class Standings(Struct, frozen=True):
    """What lasts from look to look. A canary is known by its place in the contract, from 0."""

    decisions: tuple[Decisions, ...]
    chosen: int | None = None  # The one that may have all users, or the last to be stopped.

    @property
    def running(self) -> list[int]:
        return [place for place, each in enumerate(self.decisions) if not each.stop]

    @property
    def first(self) -> int:
        """A canary that is still served, if any is."""
        return next(iter(self.running), 0) if self.chosen is None else self.chosen


def may_decide(contract: Contract, snapshot: Snapshot, standings: Standings) -> bool:
    """False only if a look would leave the standings as they are, and would not stop."""
    decisions, running = standings.decisions, standings.running
    if decisions[standings.first].stop or not all(s.compared for s in snapshot.stages.values()):
        return True
    if standings.chosen is None and any(decisions[at].promote for at in running):
        return True  # The ranking may choose it at any look.
    terms = contract.for_one_canary
    return any(Look(terms, pair(snapshot, at + 1), decisions[at]).decides for at in running)


def evaluate_several(
    contract: Contract, digest: str, run: Run, snapshot: Snapshot, before: Standings
) -> tuple[Report, Standings]:
    """The report is that of the leading canary, with the verdict on the whole rollout."""
    names, terms = contract.events.names, contract.for_one_canary
    pairs = [pair(snapshot, place + 1) for place in range(len(names))]
    reports, decisions = zip(
        *(
            evaluate(terms, digest, run, *each)
            for each in zip(pairs, before.decisions, strict=True)
        ),
        strict=True,
    )
    after = Standings(decisions, _with_all_users(reports, before.chosen))
    running, ranking = after.running, _Ranking(terms, snapshot, reports)
    if after.chosen is None and not running:
        after = replace(after, chosen=ranking.ordered(before.running or range(len(names)))[0])
    # All arms come from one split, so doubt about one that runs is doubt about the control.
    doubted = any(each.code in _SPLIT for at in running for each in reports[at].reasons)
    if after.chosen is None and not doubted:
        spent = any(check_budgets(Context.of(terms, pairs[at], None, False)) for at in running)
        after = replace(after, chosen=ranking.winner(running, must_choose=spent))

    leader = ranking.ordered(running)[0] if after.chosen is None else after.chosen
    if after.chosen is None:
        report = _together(names, reports, running, leader, None if doubted else ranking.tied)
    else:
        report = _named(names[leader], reports[leader])
    notes = [
        _stopped(name, each)
        for place, (name, each) in enumerate(zip(names, reports, strict=True))
        if each.verdict == "stop" and place != leader
    ]
    if not running:
        others = [_named(names[at], reports[at]) for at in range(len(names)) if at != leader]
        if before.chosen is None or not decisions[leader].promote:
            reasons = (*report.reasons, *(each.reasons[0] for each in others))
            report, notes = replace(report, reasons=reasons), []
    tied = tuple(names[place] for place in ranking.tied)
    proven = len(tied) == 1 and ranking.is_proven(ranking.tied[0])
    return replace(
        report,
        notes=(*notes, *report.notes),
        canary=names[leader],
        best=tied[0] if proven else None,
        tied=tied if len(tied) > 1 else (),
        canaries={
            name: each if place == after.chosen else _not_chosen(each)
            for place, (name, each) in enumerate(zip(names, reports, strict=True))
        },
    ), after


class _Ranking:
    """By the first primary metric, among the canaries that no finding has put out.

    The leader is held against each rival at `alpha` over the number of canaries. A canary that is
    not the best can be named only by passing that test against the best of its rivals.
    """

    def __init__(self, terms: Contract, snapshot: Snapshot, reports: Sequence[Report]) -> None:
        self._terms, self._snapshot, self._reports = terms, snapshot, reports
        self._key = next((k for k, each in terms.metrics.items() if each.role == "primary"), None)
        self._known: dict[tuple[int, int], proof.Harm] = {}
        rivals = self.ordered(
            [
                place
                for place, each in enumerate(reports)
                if each.verdict != "stop" or each.reasons[0].code in _NO_FINDING
            ]
        )
        self.tied = [
            place
            for place in (rivals if self._key else ())
            if place == rivals[0] or not self._shortfall(rivals[0], place).size < 0
        ]

    def ordered(self, places: Sequence[int]) -> list[int]:
        """The best estimate first. Without a primary metric, in the contract's order."""

        def harm(place: int) -> float:
            if self._key is None:
                return 0.0
            value = self._reports[place].metrics[self._key].absolute.estimate
            return math.inf if math.isnan(value) else self._terms.metrics[self._key].harm * value

        return sorted(places, key=harm)

    def is_proven(self, place: int) -> bool:
        """Whether its claim against the control holds. The last one left need not be any good."""
        report = self._reports[place]
        unwanted = report.reasons[0].code == "manual"
        return bool(self._key and report.metrics[self._key].status == "proven" and not unwanted)

    def winner(self, running: list[int], *, must_choose: bool) -> int | None:
        """The best that has passed, once no other can be better than it by the margin."""
        passed = self.ordered([at for at in running if self._reports[at].verdict == "promote"])
        if not passed:
            return None
        rivals = [at for at in running if at != passed[0] and self._key and not must_choose]
        shortfalls = (self._shortfall(passed[0], rival) for rival in rivals)
        return passed[0] if all(each.size < each.margin for each in shortfalls) else None

    def _shortfall(self, place: int, rival: int) -> proof.Harm:
        """The most by which a canary can be worse than a rival."""
        if (place, rival) not in self._known:
            assert self._key
            terms, both = self._terms, pair(self._snapshot, place + 1, against=rival + 1)
            context, metric = Context.of(terms, both, None, False), terms.metrics[self._key]
            view, margin = Estimates(context, self._key).declared, metric.margin or proof.NO_MARGIN
            alpha = terms.alpha / (context.stages if metric.method == "exact" else 1)
            level = proof.level(OPEN, view, margin, alpha)
            self._known[place, rival] = proof.harm_bound(metric, view, margin, 1, level)
        return self._known[place, rival]


def _with_all_users(reports: Sequence[Report], chosen: int | None) -> int | None:
    """Whichever canary the log shows at a share of 1 has been chosen, once it has a verdict."""
    if reports[0].share != 1:
        return chosen
    served = [each.stages[-1].events.canary for each in reports]
    place = served.index(max(served))
    return place if served[place] and reports[place].verdict in ("stop", "promote") else chosen


def _together(
    names: Sequence[str],
    reports: Sequence[Report],
    running: list[int],
    leader: int,
    tied: list[int] | None,
) -> Report:
    """All canaries have one share, so it rises when each that is running may go on.

    `tied` is None while the split is in doubt, since more users would then settle nothing.
    """
    report = reports[leader]
    waiting = {at: reports[at] for at in running if reports[at].verdict == "continue"}
    advancing = [reports[at] for at in running if reports[at].verdict == "advance"]
    if advancing and not waiting:
        last = max(advancing, key=lambda each: (each.decided and each.decided.time) or 0.0)
        return replace(report, verdict="advance", reasons=last.reasons, decided=last.decided)
    holders: dict[Reason, list[str]] = {}
    for place, each in waiting.items():
        for reason in each.reasons:
            holders.setdefault(reason, []).append(names[place])
    reasons = [
        reason if len(who) == len(running) > 1 else said_of(", ".join(who), reason)
        for reason, who in holders.items()
    ]
    if tied is not None and any(reports[at].verdict == "promote" for at in running):
        close = [at for at in running if at in tied] if len(tied) > 1 else running
        message = (
            f"It is not yet known which of {words.listed([names[at] for at in close])} should have"
            " all users. Wait for more traffic, or choose by stopping the others."
        )
        reasons.insert(0, Reason(code="tied", message=message))
    return replace(report, verdict="continue", reasons=tuple(reasons), decided=None)


def _named(name: str, report: Report) -> Report:
    return replace(report, reasons=tuple(said_of(name, reason) for reason in report.reasons))


def said_of(name: str, reason: Reason) -> Reason:
    return replace(reason, message=f"{name}: {reason.message}")


def _stopped(name: str, report: Report) -> Reason:
    """The others go on, so it must not read as an order to roll all back."""
    why = report.reasons[0].message.removesuffix(" Roll back.")
    return Reason(code="canary_stopped", message=f"{name} is stopped: {why}")


def _not_chosen(report: Report) -> Report:
    if report.verdict == "promote":
        message = "It has passed, but only the canary that the rollout promotes may go to 100%."
        return replace(report, reasons=(Reason(code="proven", message=message),))
    if report.verdict != "stop":
        return report
    # A stopped canary has no more users, which is no fault of the split.
    return replace(report, alarms=tuple(each for each in report.alarms if each.code in _HARM))
