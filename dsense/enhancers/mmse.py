"""MMSE estimators of spectral amplitude and of its logarithm (Ephraim & Malah 1984, 1985)."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp.compiling import bins, recursion
from dsense.dsp.stft import Stft
from dsense.enhancers.base import GainEnhancer, Segment
from dsense.enhancers.gains import Curve, curve_of, decision_directed, estimator_gain
from dsense.enhancers.noise import track_noise

# The usual 10 ms hop, but frames of 40 ms, not 20: they resolve harmonics, and score higher.
_STFT = Stft(frame_samples=640, hop_samples=160, window="sine")
_MAX_POSTERIOR_SNR = np.float32(40)


class Mmse(GainEnhancer):
    """The MMSE estimator of the spectral amplitude.

    More `smoothing` gives less musical noise but duller onsets. A lower `min_prior_snr_db` gives
    quieter pauses. The decision-directed prior SNR lags behind the speech, so `bidirectional` also
    runs it backwards in time and averages the two gains.
    """

    version: ClassVar[int] = 1
    is_logarithmic: ClassVar[bool] = False

    smoothing: float = Field(default=0.98, ge=0, lt=1)
    min_prior_snr_db: float = Field(default=-25.0, ge=-100, le=0)
    bidirectional: bool = True

    @property
    def stft(self) -> Stft:
        return _STFT

    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        noise = segment.shared(
            (track_noise, self.stft), lambda: track_noise(noisy_power, self.stft.hop_seconds)
        )
        floor = np.float32(10 ** (self.min_prior_snr_db / 10))
        curve, smoothing = curve_of(self.is_logarithmic), np.float32(self.smoothing)
        return _recurse(noisy_power, noise, curve, smoothing, floor, 1 + self.bidirectional)


class LogMmse(Mmse):
    """The MMSE estimator of the log amplitude. It has the settings of `Mmse`."""

    is_logarithmic: ClassVar[bool] = True


@recursion
def _recurse(
    noisy_power: NDArray,
    noise: NDArray,
    curve: Curve,
    smoothing: np.float32,
    floor: np.float32,
    directions: int,
) -> NDArray:
    n_frames, n_bins = noisy_power.shape
    gain, share = np.zeros_like(noisy_power), np.float32(1 / directions)
    posterior, prior = np.empty(n_bins, np.float32), np.empty(n_bins, np.float32)
    for backwards in range(directions):
        speech_snr = np.ones(n_bins, np.float32)
        for step in range(n_frames):
            frame = n_frames - 1 - step if backwards else step
            observed, level, total = noisy_power[frame], noise[frame], gain[frame]
            for k in bins(n_bins):  # two short loops run faster than one long loop
                posterior[k] = np.minimum(observed[k] / level[k], _MAX_POSTERIOR_SNR)
                prior[k] = decision_directed(speech_snr[k], posterior[k], smoothing, floor)
            for k in bins(n_bins):
                value = estimator_gain(curve, prior[k], posterior[k])
                speech_snr[k] = value * value * posterior[k]
                total[k] += share * value
    return gain
