"""Checking that a noisy recording is its clean one plus something else."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

_SHORTEST_SECONDS = 0.25
_LEAST_CORRELATION = 0.3  # a true pair has this at an SNR of -10 dB
_AUDIBLE = 10 ** (-15 / 10)  # of the noisy power: speech this loud could not hide in a true pair
_WORST_GAIN = 2.0


def whitened_correlation(later: NDArray, earlier: NDArray, size: int) -> NDArray:
    """Of two (sample,), as a circular (size,) by the delay of `later`.

    Part whitening leaves one sharp peak, where a voice would give one for each pitch period.
    """
    cross = fft.rfft(later, size) * fft.rfft(earlier, size).conj()
    cross /= np.maximum(np.abs(cross), np.finfo(cross.real.dtype).tiny) ** 0.6
    return fft.irfft(cross, size)


def mismatch(noisy: NDArray, clean: NDArray, rate_hz: int) -> str:
    """How two (sample,) of equal length fail to be a pair; empty if they may be one."""
    noisy, clean = noisy.astype(float), clean.astype(float)
    energy, noisy_energy = float(clean @ clean), float(noisy @ noisy)
    if len(clean) < _SHORTEST_SECONDS * rate_hz or not energy:
        return ""
    size = fft.next_fast_len(2 * len(clean), real=True)
    peaks = np.abs(whitened_correlation(noisy, clean, size))
    delay = (int(peaks.argmax()) + size // 2) % size - size // 2
    product, delayed = noisy @ clean, np.roll(noisy, -delay) @ clean
    is_found = abs(delayed) > _LEAST_CORRELATION * np.sqrt(energy * noisy_energy)
    # On a steady tone the whitened peak comes from the signal's edges, and can be anywhere.
    if is_found and peaks[delay] > 2 * peaks[0] and abs(delayed) > abs(product):
        way = "late" if delay > 0 else "early"
        return f"the noisy side is {1_000 * abs(delay) / rate_hz:.2f} ms {way}"
    if 1 / _WORST_GAIN <= (gain := product / energy) <= _WORST_GAIN:
        return ""
    if is_found or (delay == 0 and energy > _AUDIBLE * noisy_energy):
        return f"the noisy side has the speech multiplied by {gain:.2g}"
    return "the clean speech is not in the noisy side" if energy > _AUDIBLE * noisy_energy else ""
