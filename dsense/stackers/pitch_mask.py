"""The pitch-based mask, with its thresholds tuned on the training data."""

from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Literal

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
    """Keeps the cells of voiced frames that agree with the pitch by more than their frequency's
    threshold. The thresholds and one `unvoiced_score` are those with the best "accuracy", or the
    least error in "magnitude"."""

    version: ClassVar[int] = 1

    tune_for: Annotated[Literal["accuracy", "magnitude"], ANY_CASE] = "accuracy"
    unvoiced_score: Annotated[tuple[_Score, ...], ONE_OR_MORE] = (0.2, 0.25, 0.3, 0.35, 0.4, 0.5)
    training_rows: PositiveInt | None = 300

    @property
    def needs_members(self) -> bool:
        return False

    def fit(self, data: TrainingData) -> Fit:
        [worth] = data.scan(
            "Tracking pitch", _worth_by_agreement, self.unvoiced_score, self.tune_for
        )
        above = np.cumsum(worth[..., ::-1], axis=2)  # from the highest threshold, which wins a tie
        best = above.max(axis=2).sum(axis=1).argmax()
        arrays = {
            "unvoiced_score": np.array(self.unvoiced_score[best], float),
            "thresholds": _THRESHOLDS[::-1][above[best].argmax(axis=1)],
        }
        return Fit(arrays, {"unvoiced_score": self.unvoiced_score[best]}, without_held_out=arrays)

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        shapes = arrays["unvoiced_score"].shape, arrays["thresholds"].shape
        return shapes == ((), stft.frequencies_hz.shape)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        correlogram = Correlogram(spectra.noisy_waveform, spectra.stft)
        agreement = correlogram.agreement(correlogram.track(float(arrays["unvoiced_score"])))
        return PowerRatio((agreement > arrays["thresholds"]).astype(np.float32))


def _worth_by_agreement(
    rows: Iterable[Spectra], unvoiced_scores: Sequence[float], tune_for: str
) -> tuple[NDArray]:
    """(unvoiced score, frequency, threshold): what is gained by keeping the cells whose agreement
    is above each threshold and no higher than the next."""
    totals = np.zeros(1)
    for row in rows:
        clean = row.stft.analyse(row.clean_waveform)
        worth = 2.0 * speech_exceeds_noise(clean, row.noisy) - 1
        if tune_for == "magnitude":
            errors = (np.abs(row.noisy) - np.abs(clean)) ** 2
            # Over a guess at the error that will be left, since rows are averaged in dB.
            worth = (power(clean) - errors) / (np.minimum(power(clean), errors).sum() or np.inf)
        correlogram, histograms = Correlogram(row.noisy_waveform, row.stft), []
        shape = (worth.shape[1], len(_THRESHOLDS) + 1)
        for score in unvoiced_scores:
            levels = np.searchsorted(_THRESHOLDS, correlogram.agreement(correlogram.track(score)))
            places = levels + shape[1] * np.arange(shape[0])
            sums = np.bincount(places.ravel(), worth.ravel(), shape[0] * shape[1])
            histograms.append(sums.reshape(shape)[:, 1:])
        totals = totals + np.array(histograms)
    return (totals,)
