"""Stackers that combine the members' masks bin by bin, and learn nothing."""

import numpy as np

from dsense.dsp.masks import PowerRatio, rounded, speech_dominates
from dsense.stackers.base import Arrays, Spectra, Stacker


class Mean(Stacker):
    """The mean of the members' masks."""

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        return rounded(spectra.masks[spectra.present].mean(axis=0))


class Median(Stacker):
    """The median of the members' masks."""

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        return rounded(np.median(spectra.masks[spectra.present], axis=0))


class Vote(Stacker):
    """Keeps a bin if more than half of the members keep more than half of its power."""

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        votes = speech_dominates(spectra.masks)[spectra.present]
        return PowerRatio((votes.mean(axis=0) > 0.5).astype(np.float32))
