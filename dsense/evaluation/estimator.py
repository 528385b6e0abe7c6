"""The regressions that turn a window's cues into estimates. scripts/fit_survey.py fits them."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.fs.content import read_arrays

BUNDLED = Path(__file__).parent.parent / "data" / "survey.npz"
DRIEST_DB = 25  # the speech of the fit has a room of its own, so no higher C50 is known
_LEAST_LOG_ODDS = 1  # six in seven of the fit's windows have speech, which favours it


class Regression(NamedTuple):
    """A linear term and one layer of tanh units.

    Cues are held between `low` and `high`, the range of the fit, so that nothing extrapolates.
    """

    low: NDArray  # (cue,)
    high: NDArray
    linear: NDArray
    bias: NDArray  # ()
    to_hidden: NDArray  # (cue, hidden)
    hidden_bias: NDArray  # (hidden,)
    from_hidden: NDArray

    def predict(self, cues: NDArray) -> NDArray:
        """Map (..., cue) to (...)."""
        cues = np.minimum(np.maximum(cues, self.low), self.high)
        hidden = np.tanh(cues @ self.to_hidden + self.hidden_bias)
        return cues @ self.linear + self.bias + hidden @ self.from_hidden


class Estimator(NamedTuple):
    """The first three give dB, for a window that has speech. The others give log odds."""

    snr: Regression
    si_sdr: Regression
    c50: Regression
    window_has_speech: Regression
    frame_has_speech: Regression

    @staticmethod
    @functools.cache
    def bundled() -> "Estimator":
        arrays = read_arrays(BUNDLED)
        parts = ([arrays[f"{name}.{x}"] for x in Regression._fields] for name in Estimator._fields)
        return Estimator(*map(Regression._make, parts))

    def arrays(self) -> dict[str, NDArray]:
        """As `bundled` reads them."""
        parts = self._asdict().items()
        return {f"{name}.{key}": x for name, part in parts for key, x in part._asdict().items()}

    def decibels(self, window_cues: NDArray) -> tuple[float, float, float]:
        """The SNR, the SI-SDR of the model's output, and C50."""
        snr_db, si_sdr_db, c50_db = (float(each.predict(window_cues)) for each in self[:3])
        return snr_db, si_sdr_db, min(c50_db, DRIEST_DB)

    def is_speech(self, window_cues: NDArray, frame_cues: NDArray) -> NDArray:
        """(frame,) bool."""
        has_speech = self.window_has_speech.predict(window_cues) > _LEAST_LOG_ODDS
        return has_speech & (self.frame_has_speech.predict(frame_cues) > 0)
