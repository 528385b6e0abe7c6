"""BSS-Eval SDR (Vincent, Gribonval & Févotte 2006) and SI-SDR (Le Roux et al. 2019).

Both need only sums over samples, so a recording of any length is scored piece by piece.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg

METRICS = ("sdr", "si_sdr")
BOUND_DB = 100.0
_FILTER_TAPS = 512


class SilentReferenceError(ValueError):
    """No ratio to the reference exists."""


class Distortion:
    """Running sums for one reference and several estimates of it.

    Scores lie within ±BOUND_DB, and a silent estimate gets the lowest.
    """

    def __init__(self, n_estimates: int) -> None:
        # Row 0 is the reference itself.
        self._correlations = np.zeros((1 + n_estimates, _FILTER_TAPS))
        self._energies = np.zeros(1 + n_estimates)
        self._sums = np.zeros(1 + n_estimates)
        self._n_samples = 0
        self._earlier = np.zeros(_FILTER_TAPS - 1)

    def add(self, reference: NDArray, estimates: NDArray) -> None:
        """Take in the next (sample,) of the reference and (estimate, sample) of the estimates."""
        signals = np.vstack([reference, estimates], dtype=np.float64)
        extended = np.concatenate([self._earlier, signals[0]])
        size = fft.next_fast_len(len(extended), real=True)
        products = fft.irfft(fft.rfft(extended, size) * fft.rfft(signals, size).conj(), size)
        self._correlations += products[:, _FILTER_TAPS - 1 :: -1]
        self._energies += np.einsum("ij,ij->i", signals, signals)
        self._sums += signals.sum(axis=1)
        self._n_samples += len(reference)
        self._earlier = extended[1 - _FILTER_TAPS :]

    def sdr(self) -> NDArray:
        """(estimate,) in dB. Whatever a causal 512-tap filter makes of the reference is signal."""
        if self._energies[0] == 0:
            raise SilentReferenceError
        own, crossed = self._correlations[0].copy(), self._correlations[1:].T
        own[0] *= 1 + 1e-12  # a band-limited reference is singular to rounding
        filters = linalg.cho_solve(linalg.cho_factor(linalg.toeplitz(own)), crossed)
        return _decibels(np.sum(filters * crossed, axis=0), self._energies[1:])

    def si_sdr(self) -> NDArray:
        """(estimate,) in dB, with each signal's mean removed."""
        means = self._sums / max(self._n_samples, 1)
        energies = self._energies - self._sums * means
        if energies[0] <= 1e-12 * self._energies[0]:
            raise SilentReferenceError
        crossed = self._correlations[1:, 0] - self._sums[1:] * means[0]
        return _decibels(crossed**2 / energies[0], energies[1:])


def sdr(reference: NDArray, estimates: NDArray) -> NDArray:
    """Map (sample,) and (estimate, sample) to (estimate,) BSS-Eval SDR in dB."""
    sums = Distortion(len(estimates))
    sums.add(reference, estimates)
    return sums.sdr()


def _decibels(signal: NDArray, total: NDArray) -> NDArray:
    least = 10 ** (-BOUND_DB / 10)
    share = np.divide(signal, total, out=np.zeros_like(signal), where=total > 0)
    share = np.clip(share, 0, 1)
    return 10 * np.log10(np.clip(share / np.maximum(1 - share, least), least, None))
