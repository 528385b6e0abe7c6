"""Measuring and setting signal levels."""

import numpy as np
from numpy.typing import NDArray

_WINDOW_SECONDS = 4
_LARGE_OFFSET = 0.2  # of the RMS
_FEWEST_SAMPLES = 1_000  # the mean of fewer may be a part of a slow wave


def local_mean(values: NDArray, is_counted: NDArray, hop_seconds: float) -> NDArray:
    """Return the (frame,) mean of `values` over the 4 s around each frame.

    Only frames where the boolean `is_counted` is true take part. If there are none, the mean is 0.
    """
    from scipy.ndimage import convolve1d  # slow to import

    window = np.ones(2 * round(_WINDOW_SECONDS / 2 / hop_seconds) + 1)
    # A running sum would carry the rounding error of a loud passage into a quiet one.
    sums, sizes = convolve1d([values * is_counted, is_counted], window, mode="constant")
    return sums / np.maximum(sizes, 1)


def rms(samples: NDArray) -> float:
    """Return the root mean square. It is never exactly 0, so it is safe to divide by."""
    return max(float(np.sqrt(np.mean(np.square(samples, dtype=np.float64)))), 1e-20)


def without_large_offset(samples: NDArray) -> NDArray:
    """Map (sample,) to the same, less a DC offset that would leak into the low bins of an STFT.

    Without such an offset, the result is `samples` itself.
    """
    offset = float(samples.mean()) if len(samples) >= _FEWEST_SAMPLES else 0.0
    return samples - offset if abs(offset) > _LARGE_OFFSET * rms(samples) else samples


def gain_to_level(samples: NDArray, level_dbfs: float) -> float:
    """Return the gain that brings the RMS to `level_dbfs`, or less if that would clip."""
    if not samples.any():
        return 1.0
    return float(min(10 ** (level_dbfs / 20) / rms(samples), 0.95 / np.abs(samples).max()))


def quantise(samples: NDArray, bits: int) -> NDArray:
    """Round float samples of any shape to the values of a `bits`-bit integer, and clip them.

    Full scale stays 1. Float32 holds 24 bits, so deeper samples are rounded to that.
    """
    steps = 2.0 ** (min(bits, 24) - 1)
    return np.clip(np.rint(samples * steps), -steps, steps - 1) / steps
