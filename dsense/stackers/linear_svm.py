"""One linear SVM per frequency, from a whole frame of continuous masks to the binary mask."""

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, field_validator
from scipy.special import expit

from dsense.masks import PowerRatio, pack, rounded, speech_dominates
from dsense.settings import ANY_CASE
from dsense.stackers.base import Arrays, Fit, Spectra, Stacker, SumOver, TrainingData
from dsense.stackers.calibration import logistic_curves, margin_histograms
from dsense.stackers.svm_solver import Curvature, Examples, Solution, moments, solve
from dsense.stft import Stft, power

# Candidates for C are only compared, which a looser fit does as well.
_SEARCH_TOLERANCE = 1e-3


class _Trial(NamedTuple):
    solution: Solution
    curves: NDArray | None
    sdr: float


class LinearSvm(Stacker):
    """`c` lists LIBLINEAR's C, to be chosen from on held-out speech.

    An error in a cell costs its noisy power, relative to the row's mean, to `cost_exponent`. At 0
    all cells count alike, as in the paper; at 0.5 the loud ones, which decide the SDR, count more.

    A "soft" `output` is the probability of speech, calibrated on the held-out speech.
    """

    version: ClassVar[int] = 1

    c: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1e-4, 1e-3, 1e-2)
    cost_exponent: float = Field(default=0.5, ge=0, le=1)
    output: Annotated[Literal["binary", "soft"], ANY_CASE] = "binary"
    tolerance: float = Field(default=1e-4, gt=0, le=0.1)

    @field_validator("c", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, int | float) else value

    def shapes(self, stft: Stft, n_members: int) -> dict[str, tuple[int, ...]]:
        n_bins = len(stft.frequencies_hz)
        curves = {"curves": (n_bins, 2)} if self.output == "soft" else {}
        return {"weights": (n_bins, n_members * n_bins + 1), **curves}

    def partition(self, rows: Iterable[Spectra]) -> Examples:
        features, targets = [], []
        for row in rows:
            cells = power(row.noisy)
            costs = (cells / (cells.mean() or 1)) ** self.cost_exponent
            features.append(pack(frame_features(row.masks)))
            targets.append(pack(np.where(speech_dominates(row.oracle), costs, -costs)))
        return Examples(np.concatenate(features), np.concatenate(targets))

    def fit(self, data: TrainingData) -> Fit:
        candidates, notes = sorted(set(self.c)), []
        c, tried = candidates[len(candidates) // 2], {}
        if data.can_validate:
            tried = self._search(data, candidates)
            c = max(tried, key=lambda c: tried[c].sdr)
        else:
            notes.append(f"There is too little speech to hold any out, so C is {c:g}.")
        sums, on_pass = data.over("all"), data.step(f"Training on all, C = {c:g}")
        start = tried[c].solution.weights if tried else None
        curvature = Curvature.of(*sums(moments))
        solution = solve(sums, curvature, c, start=start, tolerance=self.tolerance, on_pass=on_pass)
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
            return Fit(_arrays(solution, self._curves(sums, solution)), facts, notes)
        trial, curves, _ = tried[c]
        return Fit(_arrays(solution, curves), facts, notes, _arrays(trial, curves))

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        masks, present = spectra.masks, spectra.present
        if not present.all():  # the others' mean is the nearest thing to what it was trained on
            masks = PowerRatio(np.where(present[:, None, None], masks, masks[present].mean(axis=0)))
        margins = frame_features(masks) @ arrays["weights"].T
        if self.output == "binary":
            return PowerRatio((margins > 0).astype(np.float32))
        slopes, intercepts = arrays["curves"].T
        # The probability is the expected amplitude gain.
        return rounded(expit(slopes * margins + intercepts) ** 2)

    def _curves(self, sums: SumOver, solution: Solution) -> NDArray | None:
        if self.output == "binary":
            return None
        return logistic_curves(*sums(margin_histograms, solution.weights.astype(np.float32)))

    def _search(self, data: TrainingData, candidates: list[float]) -> dict[float, _Trial]:
        """Fit each C without the held-out speech, starting from the one before, and score it."""
        held, sums = data.over("held"), data.over("fit")
        tried, start, curvature = {}, None, None
        for c in candidates:
            on_pass = data.step(f"Trying C = {c:g}")
            curvature = curvature or Curvature.of(*sums(moments))
            tolerance = max(self.tolerance, _SEARCH_TOLERANCE)
            solution = solve(sums, curvature, c, start=start, tolerance=tolerance, on_pass=on_pass)
            curves, start = self._curves(held, solution), solution.weights
            tried[c] = _Trial(solution, curves, data.validate(_arrays(solution, curves)))
        return tried


def frame_features(masks: PowerRatio) -> NDArray:
    """Map (algorithm, frame, frequency) to (frame, algorithm * frequency + 1), ending in a 1."""
    return np.hstack([*masks, np.ones((masks.shape[1], 1), np.float32)])


def _arrays(solution: Solution, curves: NDArray | None) -> Arrays:
    learned = {"weights": solution.weights, "curves": curves}
    return {name: array.astype(np.float32) for name, array in learned.items() if array is not None}
