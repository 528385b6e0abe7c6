"""Noise power tracking by speech presence probability (Gerkmann & Hendriks 2012)."""

import math

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.compiling import bins, recursion
from dsense.dsp.fast_math import ONE, decay

_START_SECONDS = 1.5
_START_QUANTILE = 0.2
_SPEECH_SNR = np.float32(10 ** (15 / 10))
_STUCK = np.float32(0.99)
# Per 16 ms, for both averages. The paper's 0.8 for the noise lets more speech leak in.
_SMOOTHING = 0.9
# On steady noise the recursion settles about 1 dB low.
_BIAS = np.float32(1.29)


def starting_noise(noisy_power: NDArray, hop_seconds: float) -> NDArray:
    """Estimate the (frequency,) noise power at the start of (frame, frequency) power.

    No leading silence is needed, because a low quantile misses most speech. Noise power has an
    exponential distribution, so the bias of that quantile is known.
    """
    by_bin = noisy_power[: round(_START_SECONDS / hop_seconds)].T.copy()  # this order sorts faster
    by_bin.sort()
    return by_bin[:, int(_START_QUANTILE * by_bin.shape[1])] / -math.log(1 - _START_QUANTILE)


def track_noise(noisy_power: NDArray, hop_seconds: float) -> NDArray:
    """Map positive float32 (frame, frequency) power to noise power of the same shape."""
    step = np.float32(1 - _SMOOTHING ** (hop_seconds / 0.016))
    return _track(noisy_power, starting_noise(noisy_power, hop_seconds), step)


@recursion
def _track(noisy_power: NDArray, start: NDArray, step: np.float32) -> NDArray:
    noise = np.empty_like(noisy_power)
    level, odds_against = start.copy(), np.empty_like(start)
    mean_presence = np.full(len(start), 0.5, np.float32)
    for frame in range(len(noisy_power)):
        for k in bins(len(start)):
            evidence = noisy_power[frame, k] / level[k] * (_SPEECH_SNR / (ONE + _SPEECH_SNR))
            odds_against[k] = (ONE + _SPEECH_SNR) * decay(evidence)
        for k in bins(len(start)):
            observed, presence = noisy_power[frame, k], ONE / (ONE + odds_against[k])
            mean_presence[k] += step * (presence - mean_presence[k])
            # A bin that always seems to hold speech would never follow a rise in the noise.
            is_free = np.float32(mean_presence[k] <= _STUCK)
            presence = np.minimum(presence, np.maximum(is_free, _STUCK))
            level[k] += step * (ONE - presence) * (observed - level[k])
            noise[frame, k] = _BIAS * level[k]
    return noise
