"""Measuring and setting signal levels."""

import numpy as np
from numpy.typing import NDArray

_WINDOW_SECONDS = 4


def local_mean(values: NDArray, counts: NDArray, hop_seconds: float) -> NDArray:
    """(frame,) mean of the nearby (frame,) `values`, of which bool `counts` says which count;
    0 where none does."""
    window = np.ones(2 * round(_WINDOW_SECONDS / 2 / hop_seconds) + 1)
    from scipy.ndimage import convolve1d  # slow to import

    # Not a running sum, in which a loud passage would leave rounding error for a quiet one.
    sums, sizes = convolve1d([values * counts, counts], window, mode="constant")
    return sums / np.maximum(sizes, 1)


def rms(samples: NDArray) -> float:
    """Never quite zero, so that it can be divided by."""
    return max(float(np.sqrt(np.mean(np.square(samples, dtype=np.float64)))), 1e-20)


def gain_to_level(samples: NDArray, level_dbfs: float) -> float:
    """What brings the RMS to `level_dbfs`, or as near as it can come without clipping."""
    if not samples.any():
        return 1.0
    return float(min(10 ** (level_dbfs / 20) / rms(samples), 0.95 / np.abs(samples).max()))


def quantise(samples: NDArray, bits: int) -> NDArray:
    """Round float samples of any shape to the values of a `bits`-bit integer, and clip them.

    Full scale stays 1. Float32 holds 24 bits, so deeper samples are rounded to that.
    """
    steps = 2.0 ** (min(bits, 24) - 1)
    return np.clip(np.rint(samples * steps), -steps, steps - 1) / steps
