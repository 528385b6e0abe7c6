"""Fusing a block of any length, window by window."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.fusion.features import complex_gain, describe, grid_of
from dsense.stackers.fusion.network import Size

# A block much longer than the clips of training is cut into windows, each judged at its own level.
_WHOLE_SECONDS, _WINDOW_SECONDS, _OVERLAP_SECONDS = 10.5, 6, 2

_compiled: list[tuple[Arrays, Callable[[NDArray], NDArray]]] = []


def fuse(arrays: Arrays, size: Size, spectra: Spectra) -> NDArray:
    """(frame, frequency) complex."""
    stft, noisy, present = spectra.stft, spectra.noisy, spectra.present
    network, grid = _network(arrays, size), grid_of(stft)
    members = np.stack([stft.analyse(each) for each in spectra.waveforms])
    whole, longest, overlap = (
        math.ceil(s / stft.hop_seconds) for s in (_WHOLE_SECONDS, _WINDOW_SECONDS, _OVERLAP_SECONDS)
    )
    fade_in = (np.arange(overlap, dtype=np.float32)[:, None] + 0.5) / overlap
    fused = np.zeros_like(noisy)
    for window in _windows(len(noisy), whole if len(noisy) <= whole else longest, overlap):
        # To a peak of 1, since squares of very quiet audio would underflow.
        scale = np.float32(1 / max(float(np.abs(noisy[window]).max()), 1e-30))
        features, ratios = describe(
            noisy[window] * scale, members[:, window] * scale, present, arrays["trust"], grid
        )
        piece = np.empty_like(noisy[window])
        piece.real, piece.imag = complex_gain(grid.spread(network(features)), ratios)
        piece *= noisy[window]
        if window.start:
            piece[:overlap] = fade_in * piece[:overlap] + (1 - fade_in) * fused[window][:overlap]
        fused[window] = piece
    return fused


def _windows(n_frames: int, longest: int, overlap: int) -> list[slice]:
    """As few as will do, of equal length."""
    count = max(math.ceil((n_frames - overlap) / (longest - overlap)), 1)
    starts = np.linspace(0, n_frames - overlap, count + 1).astype(int).tolist()
    return [slice(starts[k], starts[k + 1] + overlap if count > 1 else None) for k in range(count)]


def _network(arrays: Arrays, size: Size) -> Callable[[NDArray], NDArray]:
    """Keeps the last few, since building one takes longer than a short clip does."""
    from dsense.stackers.fusion.onnx_layers import compile_network  # slow to import

    for known, network in _compiled[:]:
        if known is arrays:
            return network
    network = compile_network(arrays, size)
    _compiled[:] = [(arrays, network), *_compiled[:3]]
    return network
