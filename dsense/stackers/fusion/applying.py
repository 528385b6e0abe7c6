"""Fusing a block of any length, window by window."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.fusion.features import complex_gain, describe, grid_of
from dsense.stackers.fusion.network import Size
from dsense.stackers.fusion.rumble import conditioned
from dsense.tasks.devices import current_device

# A block much longer than the clips of training is cut into windows, each judged at its own level.
# Longer windows or less overlap would be faster, but keep quiet talkers and lone words less well.
_WHOLE_SECONDS, _WINDOW_SECONDS, _OVERLAP_SECONDS = 10.5, 6, 2

Network = Callable[[NDArray], NDArray]

_compiled: list[tuple[Arrays, object, Network]] = []


def fuse(arrays: Arrays, size: Size, spectra: Spectra) -> NDArray:
    """(frame, frequency) complex."""
    stft, present, given = spectra.stft, spectra.present, spectra.noisy_waveform
    network, grid = compiled(_network, arrays, size), grid_of(stft)
    filtered, centred, *outputs = conditioned(given, spectra.waveforms, stft.sample_rate_hz, arrays)
    heard = spectra.noisy if centred is given else stft.analyse(centred)
    noisy = heard if filtered is centred else stft.analyse(filtered)
    members = np.stack([stft.analyse(each) for each in outputs])
    whole, longest, overlap = (
        math.ceil(s / stft.hop_seconds) for s in (_WHOLE_SECONDS, _WINDOW_SECONDS, _OVERLAP_SECONDS)
    )
    fade_in = (np.arange(overlap, dtype=np.float32)[:, None] + 0.5) / overlap
    fused = np.zeros_like(noisy)
    for window in _windows(len(noisy), whole if len(noisy) <= whole else longest, overlap):
        # To a peak of 1, since squares of very quiet audio would underflow.
        scale = np.float32(1 / max(float(np.abs(heard[window]).max()), 1e-30))
        raw, theirs = heard[window] * scale, members[:, window] * scale
        own = raw if noisy is heard else noisy[window] * scale
        features, ratios = describe(own, raw, theirs, present, arrays["trust"], grid)
        piece = np.empty_like(noisy[window])
        piece.real, piece.imag = complex_gain(grid.spread(network(features)), ratios)
        piece *= noisy[window]
        if window.start:
            piece[:overlap] = fade_in * piece[:overlap] + (1 - fade_in) * fused[window][:overlap]
        fused[window] = piece
    return fused


def _network(arrays: Arrays, size: Size) -> Network:
    from dsense.stackers.fusion.eight_bit import EightBitLayers  # slow to import
    from dsense.stackers.fusion.onnx_layers import OnnxLayers, compile_network

    return compile_network(
        arrays, size, EightBitLayers if current_device() == "cpu" else OnnxLayers
    )


def _windows(n_frames: int, longest: int, overlap: int) -> list[slice]:
    """As few as will do, of equal length."""
    count = max(math.ceil((n_frames - overlap) / (longest - overlap)), 1)
    starts = np.linspace(0, n_frames - overlap, count + 1).astype(int).tolist()
    return [slice(starts[k], starts[k + 1] + overlap if count > 1 else None) for k in range(count)]


def compiled(build: Callable[..., Network], arrays: Arrays, *args: object) -> Network:
    """`build(arrays, *args)`. The last few are kept, since a build takes longer than a clip."""
    how = build, current_device()
    for known, its_way, network in _compiled[:]:
        if known is arrays and its_way == how:
            return network
    network = build(arrays, *args)
    _compiled[:] = [(arrays, how, network), *_compiled[:5]]
    return network
