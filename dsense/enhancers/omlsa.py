"""OM-LSA (Cohen & Berdugo 2001) with IMCRA noise estimation (Cohen 2003)."""

import math
from typing import ClassVar

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.ndimage import convolve1d

from dsense.enhancers.base import GainEnhancer, Segment
from dsense.enhancers.gains import LOG_AMPLITUDE_CURVE, Curve, decision_directed, estimator_gain
from dsense.enhancers.noise import starting_noise
from dsense.stft import Stft

# The biases and time constants below hold for this framing alone.
_STFT = Stft(frame_samples=512, hop_samples=128, window="hamming")
_MINIMUM_BIAS = 1.66
_NOISE_BIAS = 1.47
_SUB_WINDOW_FRAMES = 15
_SUB_WINDOWS = 8


class OmLsa(GainEnhancer):
    """The log-amplitude gain where speech is present, and `min_gain_db` where it is absent."""

    version: ClassVar[int] = 1

    smoothing: float = Field(
        default=0.95, ge=0, lt=1
    )  # 0.92 in the papers, 0.95 in Cohen's program
    min_prior_snr_db: float = Field(default=-18.0, ge=-100, le=0)
    min_gain_db: float = Field(default=-18.0, ge=-100, le=0)

    @property
    def stft(self) -> Stft:
        return _STFT

    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        _, first_prior, prior, posterior, lsa_gain = self.track(noisy_power)
        presence = speech_presence(speech_absence(first_prior), prior, posterior)
        min_gain = 10 ** (self.min_gain_db / 20)
        return min_gain * (lsa_gain / min_gain) ** presence

    def track(self, noisy_power: NDArray) -> NDArray:
        """Map (frame, frequency) power to five arrays of that shape, stacked.

        They are IMCRA's noise power; the prior SNR before the frame's noise update; and after
        it, the prior SNR, the posterior SNR and the log-amplitude gain.
        """
        noisy_power = noisy_power.astype(np.float64)
        start = starting_noise(noisy_power, self.stft.hop_seconds)
        absence = _absence_from_minima(noisy_power, start)
        floor = 10 ** (self.min_prior_snr_db / 10)
        return _recurse(noisy_power, absence, start, LOG_AMPLITUDE_CURVE, self.smoothing, floor)


def speech_presence(absence: NDArray, prior_snr: NDArray, posterior_snr: NDArray) -> NDArray:
    """Posterior probability of speech, from the prior probability of its absence; any shape."""
    v = posterior_snr * prior_snr / (1 + prior_snr)
    return (1 - absence) / (1 - absence + absence * (1 + prior_snr) * np.exp(-np.minimum(v, 200)))


def speech_absence(prior_snr: NDArray) -> NDArray:
    """Map (frame, frequency) prior SNR to the prior probability that a cell has no speech."""
    smoothed = _smooth_in_time(prior_snr, np.zeros(prior_snr.shape[1]), 0.7)
    local = _ramp(_smooth_in_frequency(smoothed, 1))
    broad = _ramp(_smooth_in_frequency(smoothed, 15))
    level = smoothed.mean(axis=1)
    rising = (level > 0.1) & (np.diff(level, prepend=0) > 0)
    last_rise = np.maximum.accumulate(np.where(rising, np.arange(len(level)), -1))
    peak = np.where(last_rise >= 0, np.clip(level[last_rise], 1, 10), 1)
    whole_frame = np.where(rising, 1, _ramp(level / peak) * (level > 0.1))
    return np.minimum(1 - local * broad * whole_frame[:, None], 0.95)


def _absence_from_minima(noisy_power: NDArray, start: NDArray) -> NDArray:
    """IMCRA's two rounds of smoothing and minimum search; the second leaves out strong speech."""
    smoothed = _smooth_in_time(_smooth_in_frequency(noisy_power, 1), start, 0.9)
    floor = _MINIMUM_BIAS * _running_minimum(smoothed, start)
    quiet = ((noisy_power < 4.6 * floor) & (smoothed < 1.67 * floor)).astype(np.float64)
    with np.errstate(invalid="ignore"):  # NaN where no neighbour is quiet, which smoothing skips
        quiet_power = _smooth_in_frequency(quiet * noisy_power, 1) / _smooth_in_frequency(quiet, 1)
    floor = _MINIMUM_BIAS * _running_minimum(_smooth_in_time(quiet_power, start, 0.9), start)
    return np.clip((3 - noisy_power / floor) / 2, 0, 1) * (smoothed < 1.67 * floor)


def _ramp(snr: NDArray) -> NDArray:
    """0 up to -10 dB, 1 from -5 dB."""
    return np.clip(2 * np.log10(snr) + 2, 0, 1)


def _smooth_in_frequency(values: NDArray, half_width: int) -> NDArray:
    taps = np.hanning(2 * half_width + 3)[1:-1]
    return convolve1d(values, taps / taps.sum(), axis=1, mode="nearest")


@numba.njit(cache=True, nogil=True)
def _smooth_in_time(values: NDArray, start: NDArray, memory: float) -> NDArray:
    smoothed = np.empty_like(values)
    previous = start
    for frame in range(len(values)):
        for k in range(len(start)):
            value = previous[k] if math.isnan(values[frame, k]) else values[frame, k]
            smoothed[frame, k] = memory * previous[k] + (1 - memory) * value
        previous = smoothed[frame]
    return smoothed


@numba.njit(cache=True, nogil=True)
def _running_minimum(values: NDArray, start: NDArray) -> NDArray:
    minima = np.empty_like(values)
    running, current = start.copy(), start.copy()
    past = np.empty((_SUB_WINDOWS, len(start)))
    for window in range(_SUB_WINDOWS):
        for k in range(len(start)):
            past[window, k] = start[k]
    for frame in range(len(values)):
        for k in range(len(start)):
            minima[frame, k] = running[k] = min(running[k], values[frame, k])
            current[k] = min(current[k], values[frame, k])
        if (frame + 1) % _SUB_WINDOW_FRAMES == 0:
            for k in range(len(start)):
                past[frame // _SUB_WINDOW_FRAMES % _SUB_WINDOWS, k] = running[k] = current[k]
                current[k] = values[frame, k]
                for window in range(_SUB_WINDOWS):
                    running[k] = min(running[k], past[window, k])
    return minima


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _recurse(
    noisy_power: NDArray,
    absence: NDArray,
    start: NDArray,
    curve: Curve,
    memory: float,
    floor: float,
) -> NDArray:
    n_frames, n_bins = noisy_power.shape
    tracks = np.empty((5, n_frames, n_bins))
    average = start / _NOISE_BIAS
    speech_snr = np.ones(n_bins)
    for frame in range(n_frames):
        for k in range(n_bins):
            observed, q = noisy_power[frame, k], absence[frame, k]
            posterior = observed / (_NOISE_BIAS * average[k])
            first_prior = decision_directed(speech_snr[k], posterior, memory, floor)
            v = min(posterior * first_prior / (1 + first_prior), 200.0)
            presence = (1 - q) / (1 - q + q * (1 + first_prior) * math.exp(-v))
            average[k] += 0.15 * (1 - presence) * (observed - average[k])

            noise = _NOISE_BIAS * average[k]
            posterior = observed / noise
            prior = decision_directed(speech_snr[k], posterior, memory, floor)
            gain = estimator_gain(curve, prior, posterior)
            speech_snr[k] = gain**2 * posterior
            for index, value in enumerate((noise, first_prior, prior, posterior, gain)):
                tracks[index, frame, k] = value
    return tracks
