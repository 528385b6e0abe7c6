"""What the fusion's network sees, and how its output becomes a spectrum.

The network works on bands: single bins where harmonics are resolved, and groups of bins above.
Neighbouring bands form a patch. `torch_layers` has the same steps on batches, for training.
"""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.compiling import bins, inline, recursion
from dsense.dsp.fast_math import ONE, decay, log
from dsense.dsp.stft import Stft

BANDS_PER_PATCH = 16
N_SHARED_FEATURES = 8
N_SHARED_OUTPUTS = 4
"""Two that correct the sum, then the mixture's and silence's weights. The members' follow."""
LARGEST_RATIO = 2.0
POWER_FLOOR = 1e-7  # of the mean bin

_FINE_BELOW_HZ = 3_200
_BINS_PER_COARSE_BAND = 3
_single = np.float32


class Grid:
    """`band_of_bin` is (frequency,). The last patch is filled up with empty bands.

    `advance` is the (n_fine,) turn of phase that undoes one hop at each bin's own frequency.
    `bins_of_band` is (4, coarse band). A band with fewer bins has one past the last bin instead.
    """

    def __init__(self, stft: Stft) -> None:
        bins = np.arange(len(stft.frequencies_hz), dtype=np.int32)
        self.n_fine = n_fine = int(np.sum(stft.frequencies_hz[:-1] < _FINE_BELOW_HZ))
        bands = np.minimum(bins, n_fine + (bins - n_fine) // _BINS_PER_COARSE_BAND)
        self.band_of_bin = bands.astype(np.uint32)  # numba would check signed indices
        self.band_of_bin[-1] = self.band_of_bin[-2]  # the Nyquist bin is not worth a band
        self.n_patches = int(self.band_of_bin[-1]) // BANDS_PER_PATCH + 1
        coarse = np.arange(n_fine, self.n_patches * BANDS_PER_PATCH)
        first, stop = (np.searchsorted(self.band_of_bin, coarse + each) for each in (0, 1))
        found = first + np.arange(_BINS_PER_COARSE_BAND + 1)[:, None]
        self.bins_of_band = np.where(found < stop, found, len(bins)).astype(np.uint32)
        turns = bins[:n_fine] * stft.hop_samples / stft.frame_samples
        self.advance = np.exp(-2j * np.pi * turns).astype(np.complex64)


grid_of = functools.cache(Grid)


def n_features(n_members: int) -> int:
    return N_SHARED_FEATURES + 2 * n_members


def describe(
    noisy: NDArray,
    heard: NDArray,
    members: Sequence[NDArray],
    present: NDArray,
    member_weights: NDArray,
    grid: Grid,
) -> tuple[NDArray, NDArray]:
    """The network's input, the same at any level, and each member's ratio to the mixture.

    Parameters
    ----------
    noisy, heard : (frame, frequency) complex64
        The mixture without its rumble, and as the members heard it.
    members : (algorithm, frame, frequency) complex64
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
    sizes = np.abs(noisy)
    peaks = (sizes if heard is noisy else np.abs(heard)).max(axis=1)
    # Digital silence must not drag the averages down.
    sounding = peaks > 0 if peaks.any() and not peaks.all() else slice(None)
    # To a peak of 1, since squares of very quiet audio would underflow.
    sizes *= (scale := np.float32(1 / max(float(peaks.max()), 1e-30)))
    level = np.einsum("tf,tf->t", sizes, sizes)[sounding].mean() / sizes.shape[1] or ONE

    ratios = np.empty((len(members), 2, *noisy.shape), np.float32)
    shares = (member_weights * present / np.sum(member_weights * present)).astype(np.float32)
    for output, ratio in zip(members, ratios, strict=True):
        _write_ratio(output, heard, scale, level * np.float32(1e-12), ratio)
    if not present.all():
        ratios[~present] = np.tensordot(shares[present], ratios[present], 1)

    n_bands = grid.n_patches * BANDS_PER_PATCH
    features = np.zeros((n_features(len(members)), len(noisy), n_bands), np.float32)
    _write_levels(sizes, ONE / level, ratios, shares, grid.bins_of_band, features)
    np.subtract(features[0], features[0, sounding].mean(axis=0), out=features[1])
    _write_phase_steps(noisy, sizes, scale, grid.advance, features[4:N_SHARED_FEATURES])
    return features, ratios


@recursion
def fused(noisy: NDArray, ratios: NDArray, outputs: NDArray, band_of_bin: NDArray) -> NDArray:
    """The complex64 (frame, frequency) speech, from the network's (output, frame, band) `outputs`.

    The gain on `noisy` is a convex sum of the mixture, silence and the members, then scaled and
    turned a little. That correction fades as the mixture's weight nears 1, so clean speech can
    pass exactly.
    """
    n_members, _, n_frames, n_bins = ratios.shape
    speech = np.empty((n_frames, n_bins, 2), np.float32)
    spread, summed = np.empty((len(outputs), n_bins), np.float32), np.empty((2, n_bins), np.float32)
    for t in range(n_frames):
        for output in bins(len(outputs)):
            for k in bins(n_bins):
                spread[output, k] = outputs[output, t, band_of_bin[k]]
        for k in bins(n_bins):
            summed[0, k], summed[1, k] = spread[2, k], 0
        for member in range(n_members):
            for part in bins(2):
                for k in bins(n_bins):
                    weight = spread[N_SHARED_OUTPUTS + member, k]
                    summed[part, k] += weight * ratios[member, part, t, k]
        for k in bins(n_bins):
            freedom = ONE - spread[2, k]
            stretch, turn = ONE + freedom * spread[0, k], freedom * spread[1, k]
            along, across = _product(summed[0, k], summed[1, k], stretch, turn)
            real, imaginary = _product(noisy[t, k].real, noisy[t, k].imag, along, across)
            speech[t, k, 0], speech[t, k, 1] = real, imaginary
    return speech.reshape(n_frames, 2 * n_bins).view(np.complex64)


@inline
def _product(a: np.float32, b: np.float32, c: np.float32, d: np.float32) -> tuple:
    """(a + ib)(c + id). NumPy's complex product may round otherwise than numba's."""
    return a * c - b * d, a * d + b * c


@recursion
def _write_ratio(
    output: NDArray, heard: NDArray, scale: np.float32, floor: np.float32, ratio: NDArray
) -> None:
    for t in bins(len(heard)):
        for k in bins(heard.shape[1]):
            a, b = output[t, k].real * scale, output[t, k].imag * scale
            c, d = heard[t, k].real * scale, heard[t, k].imag * scale
            power = _power(c, d)
            limit = np.sqrt(_power(a, b)) * np.sqrt(power) * _single(1 / LARGEST_RATIO)
            inverse = ONE / np.maximum(limit, power + floor)
            ratio[0, t, k], ratio[1, t, k] = _product(a, b, c * inverse, -d * inverse)


@recursion
def _write_levels(
    sizes: NDArray,
    scale: np.float32,
    ratios: NDArray,
    shares: NDArray,
    bins_of_band: NDArray,
    features: NDArray,
) -> None:
    """Features 0, 2 and 3, and those of the members. `scale` brings the mean power to 1."""
    (n_members, _, n_frames, n_bins), n_bands = ratios.shape, features.shape[2]
    # The power, then each part of each ratio times the power. The bin past the last stays 0.
    values = np.zeros((1 + 2 * n_members, n_bins + 1), np.float32)
    pooled = np.zeros((len(values), n_bands), np.float32)
    average, factor = np.empty((2, n_bands), np.float32), np.empty(n_bands, np.float32)
    for t in range(n_frames):
        for k in bins(n_bins):
            values[0, k] = sizes[t, k] * sizes[t, k] * scale
        for row in range(2 * n_members):
            for k in bins(n_bins):
                values[1 + row, k] = ratios[row // 2, row % 2, t, k] * values[0, k]
        _pool(values, bins_of_band, pooled)
        for k in bins(n_bands):
            pooled[0, k] += _single(POWER_FLOOR)
            average[0, k] = average[1, k] = 0
        for member in range(n_members):
            row, share = 1 + 2 * member, shares[member]
            for k in bins(n_bands):  # a ratio's size is compressed to its square root
                inverse = ONE / pooled[0, k]
                size = np.sqrt(_power(pooled[row, k], pooled[row + 1, k])) * inverse
                factor[k] = inverse / np.sqrt(size + _single(1e-3))
            for part in range(2):
                feature = features[N_SHARED_FEATURES + 2 * member + part, t]
                for k in bins(n_bands):
                    feature[k] = pooled[row + part, k] * factor[k]
                    average[part, k] += pooled[row + part, k] * share
        for k in bins(n_bands):
            logs = log(pooled[0, k])
            kept = _power(average[0, k], average[1, k]) / pooled[0, k] + _single(POWER_FLOOR)
            features[0, t, k] = logs * _single(0.25) + ONE
            features[2, t, k], features[3, t, k] = _compressed(logs), _compressed(log(kept))


@inline
def _pool(values: NDArray, bins_of_band: NDArray, pooled: NDArray) -> None:
    """Sum (row, frequency) into (row, band)."""
    n_fine = pooled.shape[1] - bins_of_band.shape[1]
    first, second, third, last = bins_of_band[0], bins_of_band[1], bins_of_band[2], bins_of_band[3]
    for row in range(len(values)):
        given, coarse = values[row], pooled[row, n_fine:]
        for k in bins(n_fine):
            pooled[row, k] = given[k]
        for k in bins(len(coarse)):
            coarse[k] = given[first[k]] + given[second[k]] + given[third[k]] + given[last[k]]


@inline
def _power(real: np.float32, imaginary: np.float32) -> np.float32:
    return real * real + imaginary * imaginary


@inline
def _compressed(logs: np.float32) -> np.float32:
    """A power to the 0.15, from its logarithm. The shift keeps `decay`'s argument positive."""
    return _single(np.exp(4)) * decay(_single(4) - _single(0.15) * logs)


@recursion
def _write_phase_steps(
    noisy: NDArray, sizes: NDArray, scale: np.float32, advance: NDArray, out: NDArray
) -> None:
    """Into (4, frame, band): how phase moves from the frame before, and from the bin below."""
    n_fine = len(advance)
    now, expected = np.zeros((2, n_fine), np.float32), np.zeros((2, n_fine), np.float32)
    real, imaginary = now[0, 1:], now[1, 1:]
    for t in range(len(noisy)):
        for k in bins(n_fine):
            inverse = ONE / np.maximum(sizes[t, k], _single(1e-20))
            a, b = noisy[t, k].real * scale * inverse, noisy[t, k].imag * scale * inverse
            out[0, t, k], out[1, t, k] = _product(a, b, expected[0, k], expected[1, k])
            expected[0, k], expected[1, k] = _product(a, -b, advance[k].real, advance[k].imag)
            now[0, k], now[1, k] = a, b
        along, across = out[2, t, 1:], out[3, t, 1:]
        for k in bins(n_fine - 1):
            along[k], across[k] = _product(real[k], imaginary[k], -now[0, k], now[1, k])
