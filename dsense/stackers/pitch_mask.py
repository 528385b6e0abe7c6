"""The pitch-based mask, with its thresholds tuned on the training data."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from dsense.dsp.masks import PowerRatio, speech_exceeds_noise
from dsense.dsp.pitch import Correlogram
from dsense.dsp.stft import Stft, power
from dsense.settings import ANY_CASE, ONE_OR_MORE
from dsense.stackers.base import Arrays, Fit, Spectra, Stacker, TrainingData

_Score = Annotated[float, Field(ge=-1, le=1)]
_THRESHOLDS = np.linspace(-1, 1, 101)


class PitchMask(Stacker):
    """In voiced frames, keeps the bins whose agreement with the pitch is above a threshold.

    Training chooses a threshold for each frequency, and one of the values of `unvoiced_score`.
    It looks for the best "accuracy", or for the least error in "magnitude".
    """

    tune_for: Annotated[Literal["accuracy", "magnitude"], ANY_CASE] = "accuracy"
    unvoiced_score: Annotated[tuple[_Score, ...], ONE_OR_MORE] = (0.2, 0.25, 0.3, 0.35, 0.4, 0.5)
    training_rows: PositiveInt | None = 300

    @property
    def needs_members(self) -> bool:
        return False

    def fit(self, data: TrainingData) -> Fit:
        [benefit] = data.scan(
            "Tracking pitch", _benefit_by_agreement, self.unvoiced_score, self.tune_for
        )
        above = np.cumsum(
            benefit[..., ::-1], axis=2
        )  # from the highest threshold, which wins a tie
        best = above.max(axis=2).sum(axis=1).argmax()
        arrays = {
            "unvoiced_score": np.array(self.unvoiced_score[best], float),
            "thresholds": _THRESHOLDS[::-1][above[best].argmax(axis=1)],
        }
        return Fit(arrays, {"unvoiced_score": self.unvoiced_score[best]})

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        shapes = arrays["unvoiced_score"].shape, arrays["thresholds"].shape
        return shapes == ((), stft.frequencies_hz.shape)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        correlogram = Correlogram(spectra.noisy_waveform, spectra.stft)
        agreement = correlogram.agreement(correlogram.track(float(arrays["unvoiced_score"])))
        return PowerRatio((agreement > arrays["thresholds"]).astype(np.float32))


def _benefit_by_agreement(
    blocks: Iterable[Spectra], unvoiced_scores: Sequence[float], tune_for: str
) -> tuple[NDArray]:
    """The (unvoiced score, frequency, threshold) benefit of keeping the time-frequency bins whose
    agreement lies between each threshold and the next."""
    totals = np.zeros(1)
    for block in blocks:
        clean = block.stft.analyse(block.clean_waveform)
        benefit = 2.0 * speech_exceeds_noise(clean, block.noisy) - 1
        if tune_for == "magnitude":
            errors = (np.abs(block.noisy) - np.abs(clean)) ** 2
            # Blocks are averaged in dB, so divide by an estimate of the error that will remain.
            benefit = (power(clean) - errors) / (np.minimum(power(clean), errors).sum() or np.inf)
        correlogram, histograms = Correlogram(block.noisy_waveform, block.stft), []
        shape = (benefit.shape[1], len(_THRESHOLDS) + 1)
        for score in unvoiced_scores:
            levels = np.searchsorted(_THRESHOLDS, correlogram.agreement(correlogram.track(score)))
            index = levels + shape[1] * np.arange(shape[0])
            sums = np.bincount(index.ravel(), benefit.ravel(), shape[0] * shape[1])
            histograms.append(sums.reshape(shape)[:, 1:])
        totals = totals + np.array(histograms)
    return (totals,)
