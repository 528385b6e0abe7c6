"""Synthesis by masking the noisy spectrum."""

from numpy.typing import NDArray

from dsense.masks import PowerRatio, amplitude_gain
from dsense.settings import Settings
from dsense.stft import Stft


class Masking(Settings):
    """Also called refiltering."""


def apply_mask(mask: PowerRatio, noisy: NDArray, stft: Stft, n_samples: int) -> NDArray:
    """Map a mask and a complex spectrum, both (frame, frequency), to (sample,) with noisy phase."""
    return stft.synthesise(noisy * amplitude_gain(mask), n_samples)
