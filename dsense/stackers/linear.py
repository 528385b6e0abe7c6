"""A linear SVM or SVR for each frequency, from a whole frame of masks (Le Roux et al. 2013)."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from scipy.special import expit

from dsense.dsp.masks import PowerRatio, pack, rounded, speech_dominates
from dsense.dsp.stft import Stft, power
from dsense.settings import ANY_CASE, ONE_OR_MORE
from dsense.stackers.base import Arrays, Fit, Spectra, SumOver, TrainingData
from dsense.stackers.frames import FrameStacker
from dsense.stackers.svm_solver import Curvature, Examples, chunks, hinge, moments, solve

_SEARCH_TOLERANCE = 1e-3  # a loose fit is enough to compare the values of C
_MARGINS = np.linspace(-4, 4, 161)  # the centres of the histogram that calibration uses
# With little data, calibration leans towards the curve that has the squared hinge's slope at 0.
_PRIOR_CURVE, _PRIOR_FRAMES = expit(2 * _MARGINS), 2.0
_NEWTON_STEPS = 50


class _Linear(FrameStacker):
    """`c` lists values of LIBLINEAR's C. The one with the best SDR on held-out speech is used."""

    c: Annotated[tuple[PositiveFloat, ...], ONE_OR_MORE] = (1e-4, 1e-3, 1e-2)
    tolerance: float = Field(default=1e-4, gt=0, le=0.1)

    @abstractmethod
    def loss(self, examples: Examples, outputs: NDArray, weights: NDArray) -> tuple[NDArray, ...]:
        """The loss to minimise. It has the arguments and results of `svm_solver.hinge`."""

    def moments(self, examples: Examples) -> tuple[NDArray, NDArray]:
        """The sums from which the solver estimates the curvature of `loss`."""
        return moments(examples)

    def model_arrays(self, weights: NDArray, calibration: SumOver) -> Arrays:
        """The arrays to save, for float32 (frequency, feature) `weights`."""
        return {"weights": weights}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        n_features = self.count_features(stft, n_members)
        return arrays["weights"].shape == (len(stft.frequencies_hz), n_features)

    def fit(self, data: TrainingData) -> Fit:
        candidates, notes = sorted(set(self.c)), []
        if data.can_validate:
            trials, sdrs, passes = self._search(data, candidates)
            c = max(sdrs, key=sdrs.__getitem__)
        else:
            trials, sdrs, passes = {}, {}, 0
            c = candidates[len(candidates) // 2]
            notes.append(f"There is too little speech to hold any out, so C is {c:g}.")
        sums, trial = data.sum_over("all"), trials.get(c)
        on_pass = data.step(f"Training on all, C = {c:g}")
        start = trial["weights"] if trial else None
        curvature = Curvature.of(*sums(self.moments))
        solution = solve(sums, curvature, c, self.loss, start, self.tolerance, on_pass)
        if solution.unconverged:
            notes.append(
                f"{solution.unconverged} frequencies had not converged after {solution.passes} "
                f"passes. Try a smaller C or a larger tolerance."
            )
        facts = {
            "c": c,
            "held_out_sdr_by_c": {f"{c:g}": round(sdr, 3) for c, sdr in sdrs.items()},
            "passes": passes + solution.passes,
        }
        if trial is None:
            return Fit(self.model_arrays(solution.weights, sums), facts, notes)
        # The calibration on held-out speech is kept, because the final weights have seen it all.
        return Fit({**trial, "weights": solution.weights}, facts, notes, without_held_out=trial)

    def _search(
        self, data: TrainingData, candidates: list[float]
    ) -> tuple[dict[float, Arrays], dict[float, float], int]:
        """Fit each C without the held-out speech. Returns arrays and SDR by C, and the passes."""
        held, sums = data.sum_over("held"), data.sum_over("fit")
        tolerance = max(self.tolerance, _SEARCH_TOLERANCE)
        trials, sdrs, passes, weights, curvature = {}, {}, 0, None, None
        for c in candidates:
            on_pass = data.step(f"Trying C = {c:g}")
            curvature = curvature or Curvature.of(*sums(self.moments))
            weights, taken, _ = solve(sums, curvature, c, self.loss, weights, tolerance, on_pass)
            trials[c] = self.model_arrays(weights, held)
            sdrs[c] = data.validate(trials[c])
            passes += taken
        return trials, sdrs, passes


class LinearSvm(_Linear):
    """Classifies each time-frequency bin as speech or noise.

    An error costs the bin's noisy power, relative to the block's mean, to the power of
    `cost_exponent`. At 0 all bins count the same, as in the paper. At 0.5 the loud bins, which
    decide the SDR, count more. A "soft" `output` is the probability of speech.
    """

    gain_is_probability: ClassVar[bool] = True

    cost_exponent: float = Field(default=0.5, ge=0, le=1)
    output: Annotated[Literal["binary", "soft"], ANY_CASE] = "binary"

    def targets(self, block: Spectra) -> NDArray:
        powers = power(block.noisy)
        costs = (powers / (powers.mean() or 1)) ** self.cost_exponent
        return pack(np.where(speech_dominates(block.oracle), costs, -costs))

    def loss(self, examples: Examples, outputs: NDArray, weights: NDArray) -> tuple[NDArray, ...]:
        return hinge(examples, outputs, weights)

    def model_arrays(self, weights: NDArray, calibration: SumOver) -> Arrays:
        if self.output == "binary":
            return {"weights": weights}
        curves = logistic_curves(*calibration(margin_histograms, weights))
        return {"weights": weights, "curves": curves.astype(np.float32)}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        if self.output == "soft" and arrays["curves"].shape != (len(stft.frequencies_hz), 2):
            return False
        return super().accepts(arrays, stft, n_members)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        margins = self.frame_features(spectra) @ arrays["weights"].T
        if self.output == "binary":
            return PowerRatio((margins > 0).astype(np.float32))
        slopes, intercepts = arrays["curves"].T
        # The probability is the expected amplitude gain, so its square is the mask.
        return rounded(expit(slopes * margins + intercepts) ** 2)


class LinearSvr(_Linear):
    """Regression to the oracle mask. Each frequency minimises LIBLINEAR's primal objective:

    |w|^2 / 2 + C * sum(max(0, |target - w . [x, 1]| - epsilon)^2)
    """

    epsilon: float = Field(default=0.1, ge=0, lt=0.5)

    def targets(self, block: Spectra) -> NDArray:
        return pack(block.oracle)

    def loss(self, examples: Examples, outputs: NDArray, weights: NDArray) -> tuple[NDArray, ...]:
        loss, active = np.zeros(len(weights)), np.zeros(len(weights))
        gradient = np.zeros(weights.shape, np.float32)
        for features, targets in chunks(examples, outputs):
            excess = features @ weights.T - targets
            excess -= np.clip(excess, -self.epsilon, self.epsilon)
            loss += np.square(excess).sum(axis=0, dtype=np.float64)
            active += np.count_nonzero(excess, axis=0)
            gradient += excess.T @ features
        return loss, 2 * gradient, active

    def moments(self, examples: Examples) -> tuple[NDArray, NDArray]:
        unit_costs = np.full_like(examples.targets, pack(np.ones(1))[0])
        return moments(Examples(examples.features, unit_costs))

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        return rounded(np.clip(self.frame_features(spectra) @ arrays["weights"].T, 0, 1))


def margin_histograms(examples: Examples, weights: NDArray) -> tuple[NDArray]:
    """The (label, output, margin) total cost, for (output, feature) weights. Label 1 is speech."""
    outputs, shape = np.arange(len(weights)), (2, len(weights), len(_MARGINS))
    totals, step = np.zeros(np.prod(shape)), _MARGINS[1] - _MARGINS[0]
    for features, targets in chunks(examples, outputs):
        nearest = np.rint((features @ weights.T - _MARGINS[0]) / step).astype(int)
        index = np.ravel_multi_index(((targets > 0).astype(int), outputs, nearest), shape, "clip")
        totals += np.bincount(index.ravel(), np.abs(targets).ravel(), len(totals))
    return (totals.reshape(shape),)


def logistic_curves(histograms: NDArray) -> NDArray:
    """Platt scaling: map `margin_histograms` to the (output, 2) slope and intercept of log-odds."""
    prior = _PRIOR_FRAMES / len(_MARGINS)
    positives, totals = histograms[1] + prior * _PRIOR_CURVE, histograms.sum(axis=0) + prior
    terms = np.stack([_MARGINS, np.ones_like(_MARGINS)], axis=1)
    curves = np.zeros((len(totals), 2))
    for _ in range(_NEWTON_STEPS):
        probs = expit(curves @ terms.T)
        gradients = (totals * probs - positives) @ terms
        hessians = np.einsum("om,mi,mj->oij", totals * probs * (1 - probs), terms, terms)
        curves -= np.clip(np.linalg.solve(hessians, gradients[..., None])[..., 0], -1, 1)
    return curves
