"""Time-frequency masks. Each kind has its own type, because confusing them raises no error."""

from typing import NewType

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import power

PowerRatio = NewType("PowerRatio", np.ndarray)
"""Output power divided by input power, from 0 to 1. A store holds masks of this kind."""

AmplitudeGain = NewType("AmplitudeGain", np.ndarray)
"""The factor by which a complex spectrum is multiplied."""


def power_ratio(enhanced: NDArray, noisy: NDArray) -> PowerRatio:
    """Return the mask of an enhancer's output (Le Roux, Watanabe & Hershey 2013, equation 1).

    `enhanced` is a complex (..., frame, frequency) spectrum, and `noisy` is (frame, frequency).
    The mask is float32 with the shape of `enhanced`. It is at most 1, and 0 where `noisy` is 0.

    >>> power_ratio(np.array([[1j, 3, 1]]), np.array([[2, 2, 0]], complex)).tolist()
    [[0.25, 1.0, 0.0]]
    """
    noisy_power = power(noisy)
    kept = np.minimum(power(enhanced), noisy_power)
    ratio = kept / np.maximum(noisy_power, np.finfo(noisy_power.dtype).tiny)
    return rounded(ratio)


def rounded(ratio: NDArray) -> PowerRatio:
    """Round to 8 significant bits, so that a mask is the same in memory as in a store."""
    return PowerRatio(unpack(pack(ratio)))


def speech_dominates(mask: PowerRatio) -> NDArray:
    """Return a binary mask of the same shape: true where over half of the power is kept."""
    return mask > 0.5


def speech_exceeds_noise(clean: NDArray, noisy: NDArray) -> NDArray:
    """Return the ideal binary mask (Weiss & Ellis 2006) for two complex spectra of one shape."""
    return power(clean) > power(noisy - clean)


def amplitude_gain(mask: PowerRatio) -> AmplitudeGain:
    """Convert a power ratio of any shape to a float32 amplitude gain."""
    return AmplitudeGain(np.sqrt(mask, dtype=np.float32))


def pack(values: NDArray) -> NDArray:
    """Round to bfloat16, held as uint16. This halves the memory, and a `power_ratio` is exact."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x8000) >> 16).astype(np.uint16)


def unpack(packed: NDArray, out: NDArray | None = None) -> NDArray:
    """Convert the result of `pack` back to float32, in `out` if that is given."""
    bits = None if out is None else out.view(np.uint32)
    return np.left_shift(packed, 16, out=bits, dtype=np.uint32).view(np.float32)
