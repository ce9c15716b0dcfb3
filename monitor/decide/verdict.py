"""The verdict, and what of it lasts."""

from typing import Any

import msgspec

from monitor.decide.report import Moment, Reason, Verdict
from monitor.decide.situation import Situation
from monitor.decide.words import percent


class Ruling:
    """A stop is final. A promotion stays, but for a health hold or a later stop."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    @property
    def promoted(self) -> bool:
        return "promote" in self._facts

    @property
    def advanced_at(self) -> float | None:
        """The share that last had its `advance`."""
        share: float | None = self._facts.get("advance", {}).get("moment", {}).get("share")
        return share

    def decide(
        self,
        situation: Situation,
        moment: Moment,
        *,
        stops: list[Reason],
        health: list[Reason],
        waits: list[Reason],
        budget: Reason | None,
    ) -> tuple[Verdict, list[Reason], Moment | None]:
        """`health` holds even a promotion that has fallen; `waits` only keep one from falling."""
        holds = health + waits
        if budget and not (stops or self.promoted or (situation.last and not holds)):
            stops = [budget, *holds]
        if stops or "stop" in self._facts:
            return self._latch("stop", stops, moment)
        if health or (waits and not self.promoted):
            return "continue", health if self.promoted else holds, None
        if self.promoted or situation.last:
            message = "Every guardrail and primary claim has passed at the last share. Go to 100%."
            return self._latch("promote", [Reason(code="proven", message=message)], moment)
        if not situation.advanced:
            self._facts.pop("advance", None)
        message = (
            f"No gross harm at a share of {percent(situation.share or 0)}."
            f" Go to {percent(situation.next_share or 1)}."
        )
        return self._latch("advance", [Reason(code="stage_passed", message=message)], moment)

    def stop(self, reason: Reason, moment: Moment) -> None:
        self._latch("stop", [reason], moment)

    def _latch(
        self, verdict: Verdict, reasons: list[Reason], moment: Moment
    ) -> tuple[Verdict, list[Reason], Moment]:
        if verdict not in self._facts:
            self._facts[verdict] = msgspec.to_builtins({"reasons": reasons, "moment": moment})
        kept = self._facts[verdict]
        return (
            verdict,
            msgspec.convert(kept["reasons"], list[Reason]),
            msgspec.convert(kept["moment"], Moment),
        )
