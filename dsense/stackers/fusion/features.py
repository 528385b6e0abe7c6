"""What the fusion's network sees, and how its output becomes a spectrum.

The network works on cells: single bins where harmonics are resolved, and groups of bins above.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft, power

N_SHARED_FEATURES = 8
N_SHARED_OUTPUTS = 4
"""Two that correct the sum, then the mixture's and silence's weights. The members' follow."""

_FINE_BELOW_HZ = 3_200
_BINS_PER_COARSE_CELL = 3
_LARGEST_RATIO = np.float32(2)
_POWER_FLOOR = np.float32(1e-7)  # of the mean cell


@dataclass(frozen=True)
class Grid:
    """`cell_of_bin` is (frequency,). `pooling` sums the bins after the first `n_fine` into cells.

    `advance` is the (n_fine,) turn of phase that undoes one hop at each bin's own frequency.
    """

    n_fine: int
    n_cells: int
    cell_of_bin: NDArray
    pooling: NDArray
    advance: NDArray

    def pooled(self, values: NDArray) -> NDArray:
        """Map (..., frequency) to (..., cell)."""
        coarse = values[..., self.n_fine :] @ self.pooling
        return np.concatenate([values[..., : self.n_fine], coarse], axis=-1)

    def spread(self, values: NDArray) -> NDArray:
        """Map (..., cell) to (..., frequency)."""
        coarse = values.take(self.cell_of_bin[self.n_fine :], axis=-1)
        return np.concatenate([values[..., : self.n_fine], coarse], axis=-1)


@functools.cache
def grid_of(stft: Stft, cells_per_band: int) -> Grid:
    """The last band is filled up with empty cells."""
    bins = np.arange(len(stft.frequencies_hz))
    n_fine = int(np.sum(stft.frequencies_hz[:-1] < _FINE_BELOW_HZ))
    coarse = n_fine + (bins - n_fine) // _BINS_PER_COARSE_CELL
    cell_of_bin = np.where(bins < n_fine, bins, coarse)
    cell_of_bin[-1] = cell_of_bin[-2]  # the Nyquist bin is not worth a cell
    n_cells = -(-(int(cell_of_bin[-1]) + 1) // cells_per_band) * cells_per_band
    pooling = cell_of_bin[n_fine:, None] == np.arange(n_fine, n_cells)
    advance = np.exp(-2j * np.pi * bins[:n_fine] * stft.hop_samples / stft.frame_samples)
    return Grid(
        n_fine, n_cells, cell_of_bin, pooling.astype(np.float32), advance.astype(np.complex64)
    )


def describe(
    noisy: NDArray, members: NDArray, present: NDArray, trust: NDArray, grid: Grid
) -> tuple[NDArray, NDArray]:
    """The network's input, the same at any level, and each member's ratio to the mixture.

    Parameters
    ----------
    noisy : (frame, frequency) complex
    members : (algorithm, frame, frequency) complex
    present : (algorithm,) bool
        An absent member is replaced by the others' average.
    trust : (algorithm,) positive
        The weights of that average.

    Returns
    -------
    features : (feature, frame, cell) float32
    ratios : (algorithm, part, frame, frequency) float32
        Real and imaginary parts. Limited in size, so that no member can add much that the mixture
        does not have.
    """
    cells = power(noisy)
    has_sound = cells.any(axis=1)  # digital silence must not drag the averages down
    sounding = has_sound if has_sound.any() and not has_sound.all() else slice(None)
    level = cells[sounding].mean() or np.float32(1)
    ratios = _limited_ratios(members * noisy.conj(), cells + level * np.float32(1e-12))
    shares = (trust * present / np.sum(trust * present)).astype(np.float32)
    if not present.all():
        ratios[~present] = np.tensordot(shares[present], ratios[present], 1)

    cells *= 1 / level
    pooled = grid.pooled(cells) + _POWER_FLOOR
    logs = np.log(pooled)
    parts = grid.pooled(ratios * cells)
    parts /= pooled
    average = np.square(np.tensordot(shares, parts, 1)).sum(axis=0)
    sizes = np.sqrt(np.einsum("ap...,ap...->a...", parts, parts))
    parts /= np.sqrt(sizes + np.float32(1e-3))[:, None]

    features = np.zeros((n_features(len(members)), *pooled.shape), np.float32)
    features[0] = logs / 4 + 1
    features[1] = (logs - logs[sounding].mean(axis=0)) / 4
    features[2] = np.exp(np.float32(0.15) * logs)
    features[3] = np.exp(np.float32(0.15) * np.log(average * pooled + _POWER_FLOOR))
    _write_phase_steps(noisy[:, : grid.n_fine], grid.advance, features[4:8, :, : grid.n_fine])
    features[N_SHARED_FEATURES:] = parts.reshape(-1, *pooled.shape)
    return features, ratios


def n_features(n_members: int) -> int:
    return N_SHARED_FEATURES + 2 * n_members


def complex_gain(outputs: Any, ratios: Any) -> tuple[Any, Any]:
    """The real and imaginary gain on the mixture, for NumPy's arrays or PyTorch's.

    A convex sum of the mixture, silence and the members, then scaled and turned a little. That
    correction fades as the mixture's weight nears 1, so clean speech can pass exactly.

    Parameters
    ----------
    outputs : (output, ..., frequency)
    ratios : (algorithm, part, ..., frequency)
    """
    stretch, turn, mixture = outputs[0], outputs[1], outputs[2]
    weights, freedom = outputs[N_SHARED_OUTPUTS:], 1 - mixture
    along, across = mixture, 0
    for weight, (real, imaginary) in zip(weights, ratios, strict=True):
        along, across = along + weight * real, across + weight * imaginary
    stretch, turn = 1 + freedom * stretch, freedom * turn
    return along * stretch - across * turn, along * turn + across * stretch


def _limited_ratios(products: NDArray, noisy_power: NDArray) -> NDArray:
    """From (algorithm, frame, frequency) products with the mixture's conjugate."""
    divisor = np.maximum(np.abs(products) / _LARGEST_RATIO, noisy_power)
    ratios = np.empty((len(products), 2, *noisy_power.shape), np.float32)
    np.divide(products.real, divisor, out=ratios[:, 0])
    np.divide(products.imag, divisor, out=ratios[:, 1])
    return ratios


def _write_phase_steps(noisy: NDArray, advance: NDArray, out: NDArray) -> None:
    """Into (4, frame, bin): how phase moves from the frame before, and from the bin below."""
    phase = noisy * (1 / np.maximum(np.abs(noisy), np.float32(1e-20)))
    in_time = phase[1:] * phase[:-1].conj() * advance
    in_frequency = -phase[:, 1:] * phase[:, :-1].conj()
    out[0, 1:], out[1, 1:] = in_time.real, in_time.imag
    out[2, :, 1:], out[3, :, 1:] = in_frequency.real, in_frequency.imag
