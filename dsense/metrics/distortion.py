"""BSS-Eval SDR (Vincent, Gribonval & Févotte 2006) and SI-SDR (Le Roux et al. 2019).

Both need only sums over samples, so a recording of any length is scored chunk by chunk.
"""

import contextlib

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg

from dsense.metrics.base import UndefinedError
from dsense.metrics.silence import MUTED_POWER

BOUND_DB = 100.0
_FILTER_TAPS = 512
# The filter explains about 512 samples' worth of any estimate. At this length, that is -5 dB.
_SHORTEST_SAMPLES = 4 * _FILTER_TAPS
_BLOCK_SAMPLES = 8_192
_SOLVER_TOLERANCE = 1e-7  # of the signal's or the distortion's energy, whichever is less


class Distortion:
    """Running sums for one reference and several estimates of it.

    Scores lie within ±BOUND_DB, and a silent estimate gets the lowest. A reference that is silent
    or too short raises `UndefinedError`.
    """

    def __init__(self, n_estimates: int) -> None:
        # Index 0 is the reference itself.
        self._correlations = np.zeros((1 + n_estimates, _FILTER_TAPS))
        self._energies = np.zeros(1 + n_estimates)
        self._sums = np.zeros(1 + n_estimates)
        self._n_samples = self._n_sounding = 0
        self._peak = 0.0
        self._earlier = np.zeros(_FILTER_TAPS)

    def add(self, reference: NDArray, estimates: NDArray) -> None:
        """Add the next (sample,) of the reference and (estimate, sample) of the estimates."""
        n_samples = len(reference)
        n_blocks = n_samples // _BLOCK_SAMPLES + 1
        signals = np.empty((len(self._sums), n_blocks * _BLOCK_SAMPLES))
        signals[0, :n_samples], signals[1:, :n_samples] = reference, estimates
        signals[:, n_samples:] = 0
        blocks = signals.reshape(len(signals), n_blocks, _BLOCK_SAMPLES)
        self._correlations += _correlations(blocks, self._earlier)
        self._energies += np.vecdot(signals, signals)
        self._sums += signals.sum(axis=1)
        self._n_samples += n_samples
        sizes = np.abs(reference)
        self._peak = float(sizes.max(initial=self._peak))
        self._n_sounding += int(np.count_nonzero(sizes > MUTED_POWER**0.5 * self._peak))
        self._earlier = np.concatenate([self._earlier, reference[-_FILTER_TAPS:]])[-_FILTER_TAPS:]

    @property
    def reference_energy(self) -> float:
        """With the mean removed."""
        return self._energies[0] - self._sums[0] ** 2 / max(self._n_samples, 1)

    def sdr(self) -> NDArray:
        """(estimate,) in dB. Whatever a causal 512-tap filter makes of the reference is signal."""
        self._require_reference()
        own, totals = self._correlations[0].copy(), self._energies[1:]
        own[0] *= 1 + 1e-12  # a band-limited reference is singular to rounding
        return _decibels(_projected_energies(own, self._correlations[1:], totals), totals)

    def si_sdr(self) -> NDArray:
        """(estimate,) in dB, with each signal's mean removed."""
        self._require_reference()
        means = self._sums / self._n_samples
        energies = self._energies - self._sums * means
        crossed = self._correlations[1:, 0] - self._sums[1:] * means[0]
        return _decibels(crossed**2 / energies[0], energies[1:])

    def _require_reference(self) -> None:
        if self.reference_energy <= 1e-12 * self._energies[0]:
            raise UndefinedError("the reference is silent")
        if self._n_sounding < _SHORTEST_SAMPLES:
            raise UndefinedError(
                f"the reference is too short, with under {_SHORTEST_SAMPLES:,} samples of sound"
            )


def sdr(reference: NDArray, estimates: NDArray) -> NDArray:
    """Map (sample,) and (estimate, sample) to (estimate,) BSS-Eval SDR in dB.

    >>> speech, noise = np.random.default_rng(0).normal(size=(2, 160_000))
    >>> sdr(speech, np.array([speech + noise / 10])).round()
    array([20.])
    """
    sums = Distortion(len(estimates))
    sums.add(reference, estimates)
    return sums.sdr()


def _correlations(blocks: NDArray, earlier: NDArray) -> NDArray:
    """(signal, tap) products of each signal with the first one, delayed by each tap.

    `blocks` is (signal, block, sample), and `earlier` (tap,) is the first signal's past.
    """
    spectra = fft.rfft(blocks)
    circular = _summed_over_blocks(spectra[0], spectra)[:, :_FILTER_TAPS]
    # That took each block's own tail for its past. Shorter transforms swap in the true one.
    tails = np.vstack([earlier, blocks[0, :, -_FILTER_TAPS:]])
    swaps = fft.rfft(tails[:-1] - tails[1:], 2 * _FILTER_TAPS)
    heads = fft.rfft(blocks[..., :_FILTER_TAPS], 2 * _FILTER_TAPS)
    return circular + _summed_over_blocks(swaps, heads)[:, _FILTER_TAPS:]


def _summed_over_blocks(delayed: NDArray, spectra: NDArray) -> NDArray:
    """Map (block, frequency) and (signal, block, frequency) to circular (signal, lag) products."""
    return fft.irfft(np.vecdot(delayed.T, spectra.mT))


def _projected_energies(own: NDArray, crossed: NDArray, totals: NDArray) -> NDArray:
    """(estimate,) energy that a filtered reference explains, out of the `totals`.

    `own` is the (tap,) autocorrelation of the reference, and `crossed` is (estimate, tap).
    Levinson's recursion is the quicker solver, but loses digits on a reference as narrow as a tone.
    """
    with contextlib.suppress(linalg.LinAlgError):
        filters = linalg.solve_toeplitz(own, crossed.T)
        energies = np.vecdot(filters.T, crossed)
        filtered = np.vecdot(filters.T, linalg.matmul_toeplitz(own, filters).T)
        allowed = _SOLVER_TOLERANCE * np.minimum(energies, totals - energies)
        if np.all(np.abs(filtered - energies) <= allowed):
            return energies
    filters = linalg.cho_solve(linalg.cho_factor(linalg.toeplitz(own)), crossed.T)
    return np.vecdot(filters.T, crossed)


def _decibels(signal: NDArray, total: NDArray) -> NDArray:
    least = 10 ** (-BOUND_DB / 10)
    share = np.divide(signal, total, out=np.zeros_like(signal), where=total > 0)
    share = np.clip(share, 0, 1)
    return 10 * np.log10(np.clip(share / np.maximum(1 - share, least), least, None))
