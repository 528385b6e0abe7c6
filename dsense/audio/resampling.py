"""Changing sample rate without changing timing, and without losing the top band."""

import numpy as np
import soxr
from numpy.typing import NDArray

from dsense.stft import Stft, power


def resampled_length(n_samples: int, from_hz: int, to_hz: int) -> int:
    return -(-n_samples * to_hz // from_hz)


def resample(samples: NDArray, from_hz: int, to_hz: int, n_samples: int | None = None) -> NDArray:
    """Map float32 (sample,) to (n_samples,), by default of the same duration."""
    if n_samples is None:
        n_samples = resampled_length(len(samples), from_hz, to_hz)
    if from_hz != to_hz:
        # The padding makes up the sample that soxr's own rounding can leave out.
        padded = np.pad(samples, (0, -(-2 * from_hz // to_hz)))
        samples = soxr.resample(padded, from_hz, to_hz)
    return samples[:n_samples]


def restore_rate(
    enhanced: NDArray, noisy: NDArray, stft: Stft, original: NDArray, original_hz: int
) -> NDArray:
    """Bring enhanced speech back to its file's rate.

    The band that enhancement never saw is kept, and scaled frame by frame as the top octave of
    the rest was.

    Parameters
    ----------
    enhanced, noisy : (sample,)
        At the rate of `stft`.
    original : (original sample,)
        What `noisy` was resampled from.

    Returns
    -------
    (original sample,)
    """
    rate_hz, n_samples = stft.sample_rate_hz, len(original)
    restored = resample(enhanced, rate_hz, original_hz, n_samples)
    if original_hz <= rate_hz:
        return restored
    top_octave = stft.frequencies_hz >= rate_hz / 4
    kept, given = (power(stft.analyse(x)[:, top_octave]).sum(axis=1) for x in (enhanced, noisy))
    gains = np.sqrt(np.minimum(kept, given) / np.maximum(given, np.finfo(np.float32).tiny))
    envelope = np.interp(np.arange(n_samples), stft.times_seconds(len(gains)) * original_hz, gains)
    unseen = original - resample(noisy, rate_hz, original_hz, n_samples)
    return restored + envelope.astype(np.float32) * unseen
