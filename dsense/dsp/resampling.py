"""Changing sample rate without changing timing."""

import numpy as np
import soxr
from numpy.typing import NDArray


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
    return fix_length(samples, n_samples)


def fix_length(samples: NDArray, n_samples: int) -> NDArray:
    """(sample,) cut, or padded with zeros."""
    missing = n_samples - len(samples)
    return np.pad(samples, (0, missing)) if missing > 0 else samples[:n_samples]
