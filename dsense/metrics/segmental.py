"""Segmental SNR (Hansen & Pellom 1998): the mean of short frames' SNRs, each within bounds."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.metrics.base import MUTED_POWER

_FRAME_SECONDS, _HOPS_PER_FRAME = 0.03, 4
_LOWEST_DB, _HIGHEST_DB = -10.0, 35.0


class SegmentalSnr:
    """Running sums for one reference and several estimates of it."""

    def __init__(self, n_estimates: int, rate_hz: int) -> None:
        self._weights = np.hanning(round(_FRAME_SECONDS * rate_hz) + 2)[1:-1] ** 2
        self._hop = len(self._weights) // _HOPS_PER_FRAME
        self._unused = np.zeros((1 + n_estimates, 0))  # squares of the reference, then of errors
        self._totals, self._n_frames = np.zeros(n_estimates), 0
        self._energies = np.zeros(1 + n_estimates)

    def add(self, reference: NDArray, estimates: NDArray) -> None:
        """Take in the next (sample,) of the reference and (estimate, sample) of the estimates."""
        signals = np.vstack([reference, estimates], dtype=np.float64)
        self._energies += signals.var(axis=1) * len(reference)
        signals[1:] -= signals[0]
        squares = np.hstack([self._unused, signals**2])
        if squares.shape[1] >= len(self._weights):
            frames = sliding_window_view(squares, len(self._weights), axis=1)[:, :: self._hop]
            self._totals += _bounded(np.einsum("ijk,k->ij", frames, self._weights)).sum(axis=1)
            self._n_frames += frames.shape[1]
            squares = squares[:, frames.shape[1] * self._hop :]
        self._unused = squares.copy()

    def mean(self) -> NDArray:
        """(estimate,) in dB. A muted one gets the lowest, not its 0 dB, which would beat noise."""
        is_short = not self._n_frames  # then all of it is one frame
        means = _bounded(self._unused.sum(axis=1)) if is_short else self._totals / self._n_frames
        return np.where(self._energies[1:] < MUTED_POWER * self._energies[0], _LOWEST_DB, means)


def _bounded(energies: NDArray) -> NDArray:
    """Map (1 + estimate, ...) energies of the reference and the errors to (estimate, ...) dB."""
    ratios = energies[0] / np.maximum(energies[1:], 1e-100)
    return 10 * np.log10(np.clip(ratios, 10 ** (_LOWEST_DB / 10), 10 ** (_HIGHEST_DB / 10)))
