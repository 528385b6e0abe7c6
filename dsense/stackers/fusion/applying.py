"""Fusing a block of any length, window by window."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.fusion.features import describe, fused, grid_of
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
    filtered, centred, *waveforms = conditioned(
        given, spectra.waveforms, stft.sample_rate_hz, arrays
    )
    heard = spectra.noisy if centred is given else stft.analyse(centred)
    noisy = heard if filtered is centred else stft.analyse(filtered)
    members = [stft.analyse(each) for each in waveforms]
    whole, longest, overlap = (
        math.ceil(s / stft.hop_seconds) for s in (_WHOLE_SECONDS, _WINDOW_SECONDS, _OVERLAP_SECONDS)
    )
    fade_in = (np.arange(overlap, dtype=np.float32)[:, None] + 0.5) / overlap
    windows = _windows(len(noisy), whole if len(noisy) <= whole else longest, overlap)

    def described(window: slice) -> tuple[NDArray, NDArray]:
        raw, theirs = heard[window], [each[window] for each in members]
        own = raw if noisy is heard else noisy[window]
        return describe(own, raw, theirs, present, arrays["trust"], grid)

    # A GPU gains by a batch. A CPU is faster on one window, which fits its cache.
    batches = [[each] for each in windows] if current_device() == "cpu" else [windows]
    speech = np.empty_like(noisy)
    for batch in batches:
        features, ratios = zip(*map(described, batch), strict=True)
        outputs = np.moveaxis(network(np.stack(features, axis=2)), 2, 0)
        for window, its_ratios, its_outputs in zip(batch, ratios, outputs, strict=True):
            piece = fused(
                noisy[window], its_ratios, np.ascontiguousarray(its_outputs), grid.band_of_bin
            )
            if window.start:
                piece[:overlap] *= fade_in
                piece[:overlap] += (1 - fade_in) * speech[window][:overlap]
            speech[window] = piece
    return speech


def _network(arrays: Arrays, size: Size) -> Network:
    from dsense.stackers.fusion.eight_bit import EightBitLayers  # slow to import
    from dsense.stackers.fusion.onnx_layers import OnnxLayers, compile_network

    return compile_network(
        arrays, size, EightBitLayers if current_device() == "cpu" else OnnxLayers
    )


def _windows(n_frames: int, longest: int, overlap: int) -> list[slice]:
    """As few as will do, of one length. Neighbours share `overlap` frames, or one more."""
    count = max(math.ceil((n_frames - overlap) / (longest - overlap)), 1)
    length = math.ceil((n_frames - overlap) / count) + overlap
    starts = np.linspace(0, n_frames - length, count).astype(int).tolist()
    return [slice(start, start + length) for start in starts]


def compiled(build: Callable[..., Network], arrays: Arrays, *args: object) -> Network:
    """`build(arrays, *args)`. The last few are kept, since a build takes longer than a clip."""
    how = build, current_device()
    for known, its_way, network in _compiled[:]:
        if known is arrays and its_way == how:
            return network
    network = build(arrays, *args)
    _compiled[:] = [(arrays, how, network), *_compiled[:5]]
    return network
