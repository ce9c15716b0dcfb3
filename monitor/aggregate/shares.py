"""The share at which each event was served."""

import math
from itertools import pairwise

import numpy as np
from msgspec import Struct

from monitor.aggregate.counted import ShareFit
from monitor.aggregate.storage.table import StateStore
from monitor.arrays import CANARY, CONTROL, Codes, Floats, Keys, Mask
from monitor.contract import Contract, Run

_BLOCK = 256  # Events between two guesses.
_RECENT = 4096  # Events that a guess rests on. A user's repeats are dropped from them.
_SURE = math.log(1e6)  # The log likelihood ratio that it takes to change a guess.
_STRAYS = 0.01  # Control labels that are tolerated at share 1.


class _State(Struct):
    told: list[tuple[float, float]] = []
    guess: float = 0.0
    unguessed: int = 0
    promoted: bool = False
    began_at: float | None = None  # When the canary appeared, if that was after an absence.


class Shares:
    def __init__(self, store: StateStore, contract: Contract, run: Run) -> None:
        rollout = contract.rollout
        self._run, self._settle = run, float(contract.assignment.settle)
        self._automatic = rollout.automatic and not rollout.shadow and run.started_at is not None
        self._schedule = sorted((float(change.at), change.share) for change in rollout.schedule)
        declared = [round(share, 6) for share in rollout.shares if share > 0]
        self._candidates = declared or list(rollout.compared_shares)
        self._store, self._state = store, store.state("shares", _State)
        self.followed = CANARY  # Of several canaries, one that is served: its users show the share.
        self._recent = store.table("shares/recent", user=np.uint64, canary=np.bool_)

    @property
    def _started_at(self) -> float | None:
        return self._state.began_at or self._run.started_at

    @property
    def began_at(self) -> float | None:
        return self._state.began_at

    def begin_after(self, time: float) -> None:
        self._state.began_at = math.nextafter(time, math.inf)

    def tell(self, share: float, at: float) -> None:
        told = self._state.told
        if not told or told[-1][1] != share or at < told[-1][0]:
            told.append((at, share))
            told.sort(key=lambda change: change[0])

    @property
    def told(self) -> tuple[tuple[float, float], ...]:
        """Each change's time and share."""
        return tuple(self._state.told)

    @told.setter
    def told(self, changes: tuple[tuple[float, float], ...]) -> None:
        self._state.told = list(changes)

    @property
    def promoted_at(self) -> float | None:
        return self._state.guess if self.promoted else None

    @property
    def promoted(self) -> bool:
        return self._state.promoted

    def promote(self, share: float) -> None:
        """From now on traffic may move to share 1 without anyone saying so."""
        if not self.promoted:
            self._state.promoted, self._state.guess = True, self._state.guess or share

    def known(self, own: Floats, times: Floats) -> tuple[Floats, Mask]:
        """Each event's share, NaN where it must be guessed; and whether that share has settled."""
        shares, settled = own.copy(), np.ones(len(own), np.bool_)
        if len(unsaid := np.flatnonzero(np.isnan(own))):
            starts, values = self._changes()
            at = np.nan_to_num(times.take(unsaid), nan=np.finfo(np.float64).max)
            change = np.searchsorted(starts, at, side="right") - 1
            shares[unsaid] = values.take(change)
            settled[unsaid] = at >= starts.take(change) + self._settle
        if self._started_at is not None:
            shares[times < self._started_at] = 0.0
            settled &= ~(times < self._started_at + self._settle)
        return shares, settled

    def of_last_run(self, own: Floats, times: Floats) -> Mask:
        """Events from routers that have yet to hear of this run, known by the share they name.

        Under an automatic ramp no one else sets the share, so that holds however late they come.
        """
        if self._started_at is None:
            return np.zeros(len(own), np.bool_)
        until = math.inf if self._automatic else self._started_at + self._settle
        early = (times >= self._started_at) & (times < until)
        told = [round(share, 6) for _, share in self._state.told]
        foreign: Mask = early & ((own > 0) & ~np.isin(own, told) if told else own == 1)
        return foreign

    def of_absence(self, own: Floats, times: Floats) -> Mask:
        """Events of the time in which the canary was missing, however late they come."""
        start, end = self._run.started_at or -math.inf, self._state.began_at or -math.inf
        found: Mask = (times >= start) & (times < end) & (own != 0)
        return found

    def guess(self, users: Keys, served: Codes, batched: Mask | None = None) -> Floats:
        """The contract's share that recent users fit. Events before any canary's are history.

        A batch is one pod's, and so of one arm. Its events take the guess, and do not move it.
        """
        if batched is None or not batched.any():
            return self._guess(users, served)
        edges = [0, *(np.flatnonzero(np.diff(batched)) + 1).tolist(), len(users)]
        return np.concatenate(
            [self._guess(users[a:b], served[a:b], fixed=batched[a]) for a, b in pairwise(edges)]
        )

    def _guess(self, users: Keys, served: Codes, *, fixed: bool = False) -> Floats:
        state, shares = self._state, np.zeros(len(users))
        canary = served == self.followed
        done = 0
        if not state.guess:
            if not (served > CONTROL).any():
                return shares
            done, state.guess = int((served > CONTROL).argmax()), self._candidates[0]
        if fixed:
            shares[done:] = state.guess
            return shares
        recent = [self._recent[column][: self._recent.size] for column in ("user", "canary")]
        while done < len(users):
            part = slice(done, min(done + _BLOCK - state.unguessed, len(users)))
            shares[part] = state.guess
            recent = [
                np.concatenate([old, new[part]])[-_RECENT:]
                for old, new in zip(recent, (users, canary), strict=True)
            ]
            state.unguessed = (state.unguessed + part.stop - done) % _BLOCK
            done = part.stop
            if not state.unguessed and self._surprising(recent[1][-_BLOCK:]):
                newest = np.sort(np.unique(recent[0][::-1], return_index=True)[1])
                recent = [column[::-1].take(newest)[::-1] for column in recent]
                if (better := self._better_fit(recent[1][::-1])) is not None:
                    state.guess, recent = better, [column[:0] for column in recent]
        self._recent.clear()
        kept = self._recent.append(len(recent[0]))
        self._recent["user"][kept], self._recent["canary"][kept] = recent
        return shares

    def fit(self, times: Floats, served: Codes, counts: Floats) -> Floats:
        """As `guess`, for the rows of counters."""
        state, shares = self._state, np.zeros(len(times))
        begun = np.logical_or.accumulate(served == CANARY) | bool(state.guess)
        if begun.any():
            fit, guess = ShareFit(self._store, self._candidates), state.guess or self._candidates[0]
            shares[begun] = fit.guesses(guess, times[begun], served[begun], counts[begun])
            state.guess = float(shares[-1])
        return shares

    def _changes(self) -> tuple[Floats, Floats]:
        """When the share changed, and to what. What we were told overrides what was planned."""
        told = self._state.told
        only = self._candidates[0] if len(self._candidates) == 1 else math.nan
        changes = [(-math.inf, 0.0 if self._schedule else only)]
        changes += [change for change in self._schedule if not told or change[0] < told[0][0]]
        changes += told
        starts, values = (np.array(part, np.float64) for part in zip(*changes, strict=True))
        if self._started_at is not None:
            starts = np.r_[-np.inf, np.maximum(starts, self._started_at)]
            values = np.r_[0.0, values]
        return starts, np.round(values, 6)

    def _surprising(self, canary: Mask) -> bool:
        """Most blocks fit the guess, and then a better one is not worth looking for."""
        expected = self._state.guess * len(canary)
        miss = int(np.count_nonzero(canary)) - expected
        return bool(miss * miss > 4 * expected * (1 - self._state.guess))

    def _better_fit(self, canary: Mask) -> float | None:
        """Page's CUSUM over distinct users, newest first."""
        hits = np.cumsum(canary)
        misses = np.arange(1, len(canary) + 1) - hits
        candidates = [self._state.guess, *self._candidates, 1.0]
        shares = np.minimum(candidates, 1 - _STRAYS)[:, None]
        fits = hits * np.log(shares) + misses * np.log1p(-shares)
        gains = (fits - fits[0]).max(axis=1)
        return float(candidates[int(gains.argmax())]) if gains.max() > _SURE else None
