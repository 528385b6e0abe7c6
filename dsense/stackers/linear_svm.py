"""One linear SVM per frequency, from a whole frame of continuous masks to a binary mask."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, field_validator

from dsense.masks import PowerRatio, pack, speech_dominates
from dsense.stackers.base import Arrays, Fit, Spectra, Stacker, TrainingData
from dsense.stackers.svm_solver import Curvature, Examples, Solution, moments, solve
from dsense.stft import power

# Candidates for C are only compared, which a looser fit does as well.
_SEARCH_TOLERANCE = 1e-3


class LinearSvm(Stacker):
    """`c` lists LIBLINEAR's C, to be chosen from on held-out speech.

    An error in a cell costs its noisy power, relative to the row's mean, to `cost_exponent`. At 0
    all cells count alike, as in the paper; at 0.5 the loud ones, which decide the SDR, count more.
    """

    version: ClassVar[int] = 1

    c: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1e-4, 1e-3, 1e-2)
    cost_exponent: float = Field(default=0.5, ge=0, le=1)
    tolerance: float = Field(default=1e-4, gt=0, le=0.1)

    @field_validator("c", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, int | float) else value

    def partition(self, rows: Iterable[Spectra]) -> Examples:
        features, targets = [], []
        for row in rows:
            cells = power(row.noisy)
            costs = (cells / (cells.mean() or 1)) ** self.cost_exponent
            features.append(pack(frame_features(row.masks)))
            targets.append(pack(np.where(speech_dominates(row.oracle), costs, -costs)))
        return Examples(np.concatenate(features), np.concatenate(targets))

    def fit(self, data: TrainingData) -> Fit:
        candidates = sorted(set(self.c))
        if len(candidates) == 1 or data.can_validate:
            notes = []
        else:
            candidates = [candidates[len(candidates) // 2]]
            notes = [f"There is too little speech to hold any out, so C is {candidates[0]:g}."]
        c, start, tried = candidates[0], None, {}
        if len(candidates) > 1:
            tried = self._search(data, candidates)
            c = max(tried, key=lambda c: tried[c][0])
            start = tried[c][1].weights
        on_pass = data.step(f"Training on all, C = {c:g}")
        sums = data.over("all")
        solution = solve(
            sums,
            Curvature.of(*sums(moments)),
            c,
            start=start,
            tolerance=self.tolerance,
            on_pass=on_pass,
        )
        if solution.unsettled:
            notes.append(
                f"{solution.unsettled} frequencies had not converged after {solution.passes} "
                f"passes. Try a smaller C or a larger tolerance."
            )
        facts = {
            "c": c,
            "held_out_sdr_by_c": {f"{c:g}": round(score, 3) for c, (score, _) in tried.items()},
            "passes": solution.passes + sum(each.passes for _, each in tried.values()),
        }
        return Fit(_arrays(solution), facts, notes)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        margins = frame_features(spectra.masks) @ arrays["weights"].T
        return PowerRatio((margins > 0).astype(np.float32))

    def _search(
        self, data: TrainingData, candidates: list[float]
    ) -> dict[float, tuple[float, Solution]]:
        """Each C's held-out SDR and solution; each starts from the one before."""
        sums, tried, start, curvature = data.over("fit"), {}, None, None
        for c in candidates:
            on_pass = data.step(f"Trying C = {c:g}")
            curvature = curvature or Curvature.of(*sums(moments))
            tolerance = max(self.tolerance, _SEARCH_TOLERANCE)
            solution = solve(sums, curvature, c, start=start, tolerance=tolerance, on_pass=on_pass)
            tried[c], start = (data.validate(_arrays(solution)), solution), solution.weights
        return tried


def frame_features(masks: PowerRatio) -> NDArray:
    """Map (algorithm, frame, frequency) to (frame, algorithm * frequency + 1), ending in a 1."""
    return np.hstack([*masks, np.ones((masks.shape[1], 1), np.float32)])


def _arrays(solution: Solution) -> Arrays:
    return {"weights": solution.weights.astype(np.float32)}
