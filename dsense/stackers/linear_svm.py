"""One linear SVM per frequency, from a whole frame of masks to the binary mask."""

from collections.abc import Callable, Iterable
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import expit

from dsense.dsp.masks import PowerRatio, pack, rounded, speech_dominates
from dsense.dsp.stft import Stft, power
from dsense.settings import ANY_CASE
from dsense.stackers.base import Arrays, Spectra, SumOver
from dsense.stackers.calibration import logistic_curves, margin_histograms
from dsense.stackers.svm_solver import Examples, Loss, hinge, moments
from dsense.stackers.whole_frame import WholeFrame


class LinearSvm(WholeFrame):
    """An error in a cell costs its noisy power, relative to the row's mean, to `cost_exponent`.
    At 0 all cells count alike, as in the paper; at 0.5 the loud ones, which decide the SDR, count
    more.

    A "soft" `output` is the probability of speech, calibrated on the held-out speech.
    """

    version: ClassVar[int] = 1
    gain_is_probability: ClassVar[bool] = True

    cost_exponent: float = Field(default=0.5, ge=0, le=1)
    output: Annotated[Literal["binary", "soft"], ANY_CASE] = "binary"

    def partition(self, rows: Iterable[Spectra]) -> Examples:
        features, targets = [], []
        for row in rows:
            cells = power(row.noisy)
            costs = (cells / (cells.mean() or 1)) ** self.cost_exponent
            features.append(pack(self.frame_features(row)))
            targets.append(pack(np.where(speech_dominates(row.oracle), costs, -costs)))
        return Examples(np.concatenate(features), np.concatenate(targets))

    def objective(self) -> tuple[Loss, Callable[..., tuple]]:
        return hinge, moments

    def calibrate(self, sums: SumOver, weights: NDArray) -> Arrays:
        if self.output == "binary":
            return {}
        return {"curves": logistic_curves(*sums(margin_histograms, weights)).astype(np.float32)}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        has_curves = self.output == "binary" or arrays["curves"].shape == (
            len(arrays["weights"]),
            2,
        )
        return has_curves and super().accepts(arrays, stft, n_members)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        margins = self.frame_features(spectra) @ arrays["weights"].T
        if self.output == "binary":
            return PowerRatio((margins > 0).astype(np.float32))
        slopes, intercepts = arrays["curves"].T
        # The probability is the expected amplitude gain.
        return rounded(expit(slopes * margins + intercepts) ** 2)
