"""Time-frequency masks. Their kinds have separate types: mixing them up costs dB silently."""

from typing import NewType

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import power

PowerRatio = NewType("PowerRatio", np.ndarray)
"""Output power over input power, in [0, 1]. What a store holds."""

AmplitudeGain = NewType("AmplitudeGain", np.ndarray)
"""What a complex spectrum is multiplied by."""


def power_ratio(enhanced: NDArray, noisy: NDArray) -> PowerRatio:
    """The equivalent mask of Le Roux, Watanabe & Hershey (2013), equation 1, clipped to [0, 1].

    Parameters
    ----------
    enhanced : (..., frame, frequency) complex
    noisy : (frame, frequency) complex

    Returns
    -------
    (..., frame, frequency) float32
        Zero where `noisy` is.
    """
    noisy_power = power(noisy)
    kept = np.minimum(power(enhanced), noisy_power)
    ratio = kept / np.maximum(noisy_power, np.finfo(noisy_power.dtype).tiny)
    return rounded(ratio)


def rounded(ratio: NDArray) -> PowerRatio:
    """To 8 significant bits, so that a mask is the same in memory as in a store."""
    return PowerRatio(unpack(pack(ratio)))


def speech_dominates(mask: PowerRatio) -> NDArray:
    """The binary mask, of the same shape: true where more than half of the power is kept."""
    return mask > 0.5


def speech_exceeds_noise(clean: NDArray, noisy: NDArray) -> NDArray:
    """Weiss & Ellis's binary mask, for two complex spectra of the same shape."""
    return power(clean) > power(noisy - clean)


def amplitude_gain(mask: PowerRatio) -> AmplitudeGain:
    return AmplitudeGain(np.sqrt(mask, dtype=np.float32))


def pack(values: NDArray) -> NDArray:
    """Round to bfloat16, held as uint16: half the memory, and exact for a `power_ratio`."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x8000) >> 16).astype(np.uint16)


def unpack(packed: NDArray, out: NDArray | None = None) -> NDArray:
    """The float32 values of `pack`'s result."""
    bits = None if out is None else out.view(np.uint32)
    return np.left_shift(packed, 16, out=bits, dtype=np.uint32).view(np.float32)
