"""Finding a stretch of an enhancer's output that its input cannot explain."""

import numpy as np
import scipy  # which loads ndimage only at first use
from numpy.typing import NDArray

from dsense.dsp.levels import rms
from dsense.dsp.stft import Stft, power

_WINDOW_FRAMES = 21  # about 0.4 s, which is a word
_BAND_HZ = (100, 8_000)  # where the words are
_LEAST_SHARE_OF_INPUT, _LEAST_SHARE_OF_LOUDEST = 0.02, 1e-4
# The mean cosine of the phase difference is over 0.8 for the networks, and under 0.1 for new words.
_IN_PHASE, _OUT_OF_PHASE = 0.7, 0.25
_MOST_ADDED = 0.2  # the networks add up to 0.05, and new words over 0.35
_TINY = 1e-30


def invented_seconds(noisy: NDArray, output: NDArray, rate_hz: int) -> float | None:
    """Return a time at which the aligned (sample,) `output` holds a sound that `noisy` lacks.

    An enhancer keeps the phase of what it lets through, and adds little. So a stretch is invented
    if it is audible, out of phase with the input, and has much of its power in time-frequency bins
    that are over 6 dB louder than the input's.
    """
    stft = Stft.speech_frames(rate_hz)
    if len(noisy) < _WINDOW_FRAMES * stft.hop_samples:
        return None
    band, scale = slice(*np.searchsorted(stft.frequencies_hz, _BAND_HZ)), rms(noisy)
    given, made = (stft.analyse((x / scale).astype(np.float32))[:, band] for x in (noisy, output))
    given_power, made_power = power(given), power(made)
    heard, total = _near(given_power), np.maximum(_near(made_power), _TINY)
    least = np.maximum(_LEAST_SHARE_OF_INPUT * heard, _LEAST_SHARE_OF_LOUDEST * heard.max())
    if not (is_audible := total > least + _TINY).any():
        return None
    agreement = _near(_phase_cosines(given, made) * made_power) / total
    if np.quantile(agreement[is_audible], 0.9) < _IN_PHASE:
        # A vocoder never keeps the phase, and it moves a little power to the bins nearby.
        given_power = scipy.ndimage.maximum_filter(given_power, (5, 3))
    added = _near(made_power * (made_power > 4 * given_power)) / total
    is_invented = is_audible & (agreement < _OUT_OF_PHASE) & (added > _MOST_ADDED)
    times = stft.times_seconds(len(added))[is_invented]
    return float(np.quantile(times, 0.5, method="lower")) if len(times) else None


def _phase_cosines(given: NDArray, made: NDArray) -> NDArray:
    """The (frame, frequency) cosine of the phase difference, less what a fixed filter explains."""
    cross = made * given.conj()
    phases = cross / np.maximum(np.abs(cross), _TINY)
    usual = (phases * np.minimum(np.abs(made), np.abs(given))).sum(axis=0)
    return (phases * np.exp(-1j * np.angle(usual))).real


def _near(values: NDArray) -> NDArray:
    """Sum (frame, frequency) over the window around each (frame,)."""
    sums = values.sum(axis=1, dtype=float)
    return scipy.ndimage.convolve1d(sums, np.ones(_WINDOW_FRAMES), mode="constant")
