"""How long the fusion trains, how fast it learns at each step, and when it stops early."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

_CHECKS, _FEWEST_STEPS_BETWEEN_CHECKS = 16, 128
_WARM_UP_STEPS = 40
_STEADY_SHARE = 0.3
_COOLING_SHARE = 0.15  # of the steps taken, after stopping early


@dataclass(frozen=True)
class Schedule:
    """The rate runs in straight lines through `shares` of its peak at `knots`, which are steps.

    `stalled` counts the checks since the held-out score was best.
    """

    knots: list[int]
    shares: list[float]
    check_every: int
    step: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    stalled: int = 0

    @classmethod
    def of(cls, n_steps: int, steps_per_round: int) -> Self:
        steady = math.ceil(_STEADY_SHARE * n_steps)
        knots = [-1, min(_WARM_UP_STEPS, steady) - 1, steady - 1, n_steps]
        between = max(n_steps / _CHECKS, min(_FEWEST_STEPS_BETWEEN_CHECKS, n_steps / 2))
        rounds = math.ceil(between / steps_per_round)
        return cls(knots, [0, 1, 1, 0], rounds * steps_per_round)

    @property
    def end(self) -> int:
        return self.knots[-1]

    @property
    def is_check_due(self) -> bool:
        return self.step % self.check_every == 0 or self.step == self.end

    def next_shares(self, most: int) -> NDArray:
        """(step,) of the peak rate, for up to `most` steps from here."""
        steps = np.arange(self.step, min(self.step + most, self.end))
        return np.interp(steps, self.knots, self.shares)

    def scored(self, score: float, patience: int) -> Self:
        """After a check. Out of patience, it cools down before it stops, which still gains."""
        if score >= self.best_score:  # equal where no held-out row can be scored
            return replace(self, best_step=self.step, best_score=score, stalled=0)
        stalled = replace(self, stalled=self.stalled + 1)
        end = self.step + math.ceil(_COOLING_SHARE * self.step)
        if stalled.stalled < patience or end >= self.end:
            return stalled
        return replace(stalled, knots=[self.step, end], shares=[float(self.next_shares(1)[0]), 0])
