"""What the fusion's network sees, and how its output becomes a spectrum.

The network works on bands: single bins where harmonics are resolved, and groups of bins above.
Neighbouring bands form a patch.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft, power

BANDS_PER_PATCH = 16
N_SHARED_FEATURES = 8
N_SHARED_OUTPUTS = 4
"""Two that correct the sum, then the mixture's and silence's weights. The members' follow."""
LARGEST_RATIO = 2.0
POWER_FLOOR = 1e-7  # of the mean bin

_FINE_BELOW_HZ = 3_200
_BINS_PER_COARSE_BAND = 3


class Grid:
    """`band_of_bin` is (frequency,). The last patch is filled up with empty bands.

    `advance` is the (n_fine,) turn of phase that undoes one hop at each bin's own frequency.
    """

    def __init__(self, stft: Stft) -> None:
        bins = np.arange(len(stft.frequencies_hz))
        self.n_fine = n_fine = int(np.sum(stft.frequencies_hz[:-1] < _FINE_BELOW_HZ))
        self.band_of_bin = np.minimum(bins, n_fine + (bins - n_fine) // _BINS_PER_COARSE_BAND)
        self.band_of_bin[-1] = self.band_of_bin[-2]  # the Nyquist bin is not worth a band
        self.n_patches = int(self.band_of_bin[-1]) // BANDS_PER_PATCH + 1
        coarse = np.arange(n_fine, self.n_patches * BANDS_PER_PATCH)
        self.pooling = (self.band_of_bin[n_fine:, None] == coarse).astype(np.float32)
        turns = bins[:n_fine] * stft.hop_samples / stft.frame_samples
        self.advance = np.exp(-2j * np.pi * turns).astype(np.complex64)

    def pooled(self, values: NDArray) -> NDArray:
        """Map (..., frequency) to (..., band)."""
        coarse = values[..., self.n_fine :] @ self.pooling
        return np.concatenate([values[..., : self.n_fine], coarse], axis=-1)

    def spread(self, values: NDArray) -> NDArray:
        """Map (..., band) to (..., frequency)."""
        coarse = values.take(self.band_of_bin[self.n_fine :], axis=-1)
        return np.concatenate([values[..., : self.n_fine], coarse], axis=-1)


grid_of = functools.cache(Grid)


def describe(
    noisy: NDArray,
    heard: NDArray,
    members: NDArray,
    present: NDArray,
    member_weights: NDArray,
    grid: Grid,
) -> tuple[NDArray, NDArray]:
    """The network's input, the same at any level, and each member's ratio to the mixture.

    Parameters
    ----------
    noisy, heard : (frame, frequency) complex
        The mixture without its rumble, and as the members heard it.
    members : (algorithm, frame, frequency) complex
    present : (algorithm,) bool
        An absent member is replaced by the others' average.
    member_weights : (algorithm,) positive
        The weights of that average.

    Returns
    -------
    features : (feature, frame, band) float32
    ratios : (algorithm, part, frame, frequency) float32
        Real and imaginary parts. Limited in size, so that no member can add much that the mixture
        does not have.
    """
    powers = power(noisy)
    heard_powers = powers if heard is noisy else power(heard)
    has_sound = heard_powers.any(axis=1)  # digital silence must not drag the averages down
    sounding = has_sound if has_sound.any() and not has_sound.all() else slice(None)
    level = powers[sounding].mean() or np.float32(1)
    ratios = _limited_ratios(members * heard.conj(), heard_powers + level * np.float32(1e-12))
    shares = (member_weights * present / np.sum(member_weights * present)).astype(np.float32)
    if not present.all():
        ratios[~present] = np.tensordot(shares[present], ratios[present], 1)

    powers *= 1 / level
    pooled = grid.pooled(powers) + POWER_FLOOR
    logs = np.log(pooled)
    parts = grid.pooled(ratios * powers)
    parts /= pooled
    average = np.square(np.tensordot(shares, parts, 1)).sum(axis=0)
    sizes = np.sqrt(np.einsum("ap...,ap...->a...", parts, parts))
    parts /= np.sqrt(sizes + np.float32(1e-3))[:, None]

    features = np.zeros((n_features(len(members)), *pooled.shape), np.float32)
    features[0] = logs / 4 + 1
    features[1] = (logs - logs[sounding].mean(axis=0)) / 4
    features[2] = np.exp(np.float32(0.15) * logs)
    features[3] = np.exp(np.float32(0.15) * np.log(average * pooled + POWER_FLOOR))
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
    divisor = np.maximum(np.abs(products) / LARGEST_RATIO, noisy_power)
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
