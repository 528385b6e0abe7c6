"""What the linear machines on a whole frame share: fitting all frequencies, and choosing C."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from dsense.dsp.stft import Stft
from dsense.settings import ONE_OR_MORE
from dsense.stackers.base import Arrays, Fit, SumOver, TrainingData
from dsense.stackers.frames import FrameStacker
from dsense.stackers.svm_solver import Curvature, Loss, Solution, solve

# Candidates for C are only compared, which a looser fit does as well.
_SEARCH_TOLERANCE = 1e-3


class _Trial(NamedTuple):
    solution: Solution
    arrays: Arrays
    sdr: float


class WholeFrame(FrameStacker):
    """`c` lists LIBLINEAR's C, to be chosen from on held-out speech."""

    c: Annotated[tuple[PositiveFloat, ...], ONE_OR_MORE] = (1e-4, 1e-3, 1e-2)
    tolerance: float = Field(default=1e-4, gt=0, le=0.1)

    @abstractmethod
    def objective(self) -> tuple[Loss, Callable[..., tuple]]:
        """The solver's loss, and the `moments` that go with it."""

    def calibrate(self, sums: SumOver, weights: NDArray) -> Arrays:
        """Further arrays for float32 `weights`, from held-out speech where there is any."""
        return {}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        n_features = self.count_features(stft, n_members)
        return arrays["weights"].shape == (len(stft.frequencies_hz), n_features)

    def fit(self, data: TrainingData) -> Fit:
        candidates, notes, (loss, moments) = sorted(set(self.c)), [], self.objective()
        c, tried = candidates[len(candidates) // 2], {}
        if data.can_validate:
            tried = self._search(data, candidates)
            c = max(tried, key=lambda c: tried[c].sdr)
        else:
            notes.append(f"There is too little speech to hold any out, so C is {c:g}.")
        sums, on_pass = data.over("all"), data.step(f"Training on all, C = {c:g}")
        start = tried[c].solution.weights if tried else None
        curvature = Curvature.of(*sums(moments))
        solution = solve(
            sums, curvature, c, loss=loss, start=start, tolerance=self.tolerance, on_pass=on_pass
        )
        if solution.unsettled:
            notes.append(
                f"{solution.unsettled} frequencies had not converged after {solution.passes} "
                f"passes. Try a smaller C or a larger tolerance."
            )
        facts = {
            "c": c,
            "held_out_sdr_by_c": {f"{c:g}": round(trial.sdr, 3) for c, trial in tried.items()},
            "passes": solution.passes + sum(trial.solution.passes for trial in tried.values()),
        }
        if not tried:
            return Fit(self._arrays(solution, sums), facts, notes)
        arrays = {**tried[c].arrays, "weights": solution.weights.astype(np.float32)}
        return Fit(arrays, facts, notes, without_held_out=tried[c].arrays)

    def _search(self, data: TrainingData, candidates: list[float]) -> dict[float, _Trial]:
        """Fit each C without the held-out speech, starting from the one before, and score it."""
        held, sums, (loss, moments) = data.over("held"), data.over("fit"), self.objective()
        tried, start, curvature = {}, None, None
        for c in candidates:
            on_pass = data.step(f"Trying C = {c:g}")
            curvature = curvature or Curvature.of(*sums(moments))
            tolerance = max(self.tolerance, _SEARCH_TOLERANCE)
            solution = solve(
                sums, curvature, c, loss=loss, start=start, tolerance=tolerance, on_pass=on_pass
            )
            arrays, start = self._arrays(solution, held), solution.weights
            tried[c] = _Trial(solution, arrays, data.validate(arrays))
        return tried

    def _arrays(self, solution: Solution, sums: SumOver) -> Arrays:
        weights = solution.weights.astype(np.float32)
        return {"weights": weights, **self.calibrate(sums, weights)}
