"""Combining the members' masks cell by cell, with nothing learned."""

from typing import ClassVar

import numpy as np

from dsense.dsp.masks import PowerRatio, rounded, speech_dominates
from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays, Fit, Spectra, Stacker, TrainingData


class _Untrained(Stacker):
    version: ClassVar[int] = 1

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        return not arrays

    def fit(self, data: TrainingData) -> Fit:
        return Fit({}, {}, without_held_out={})


class Mean(_Untrained):
    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        return rounded(spectra.masks[spectra.present].mean(axis=0))


class Median(_Untrained):
    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        return rounded(np.median(spectra.masks[spectra.present], axis=0))


class Vote(_Untrained):
    """A cell is kept if more than half of the members keep more than half of its power."""

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        votes = speech_dominates(spectra.masks)[spectra.present]
        return PowerRatio((votes.mean(axis=0) > 0.5).astype(np.float32))
