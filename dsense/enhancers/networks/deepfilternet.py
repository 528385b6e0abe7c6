"""DeepFilterNet3 (Schröter et al. 2023), a network for the full band at 48 kHz."""

import functools
import tarfile
from pathlib import PurePosixPath
from typing import Any, ClassVar

import numpy as np
import scipy  # which loads fft only at first use
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.dsp.stft import overlap_add, power
from dsense.enhancers.networks import Network, Stage
from dsense.enhancers.networks.weights import Weights
from dsense.tasks.devices import current_device

_RATE_HZ, _FRAME_SAMPLES, _HOP_SAMPLES = 48_000, 960, 480
_WINDOW = np.sin(
    np.pi / 2 * np.sin(np.pi * (np.arange(_FRAME_SAMPLES) + 0.5) / _FRAME_SAMPLES) ** 2
).astype(np.float32)  # Vorbis's
_BINS_PER_BAND = np.array(
    [*[2] * 13, 5, 5, 7, 7, 8, 10, 12, 13, 15, 18, 20, 24, 28, 31, 37, 42, 50, 56, 67]
)
_FILTERED_BINS, _TAPS, _LOOKAHEAD_FRAMES = 96, 5, 2
_SMOOTHING = 0.99
# The graphs take no state, and a minute in one call would need most of a worker's memory.
_FRAMES_PER_CALL, _WARM_UP_FRAMES = 1_000, 300
_FILL_FROM_HZ, _FILL_DBFS, _EMPTY_SHARE = 8_500, -60, 1e-3


class DeepFilterNet3(Network):
    """Predicts a gain for each of 32 bands, and a filter over five frames for each low bin."""

    weights: ClassVar[tuple[Weights, ...]] = (
        Weights(
            "deepfilternet3",
            "Rikorose/DeepFilterNet",
            "d375b2d8309e0935d165700c91da9de862a99c31",
            "models/DeepFilterNet3_onnx.tar.gz",
            "c94d91f70911001c946e0fabb4aa9adc37045f45a03b56008cb0c8244cb63616",
        ),
    )

    @property
    def rate_hz(self) -> int:
        return _RATE_HZ

    def stages(self) -> list[Stage]:
        sessions = _sessions(self.weights[0], self._folder, current_device())
        return [functools.partial(_filtered, sessions)]

    def stream(self, samples: NDArray, *stages: Stage) -> NDArray:
        [stage], hop = stages, _HOP_SAMPLES
        padded = np.pad(samples, (hop, (1 + _LOOKAHEAD_FRAMES) * hop + -len(samples) % hop))
        frames = sliding_window_view(padded, _FRAME_SAMPLES)[::hop]
        pieces = scipy.fft.irfft(
            stage(scipy.fft.rfft(frames * _WINDOW, norm="forward")), norm="forward"
        )
        return overlap_add((pieces * _WINDOW).reshape(-1, 2, hop))[hop:][: len(samples)]


def features(spectrum: NDArray) -> tuple[NDArray, NDArray]:
    """Map a (frame, 481) spectrum to normalised (frame, 32) levels and complex (frame, 96) bins."""
    starts, low = np.cumsum(_BINS_PER_BAND) - _BINS_PER_BAND, spectrum[:, :_FILTERED_BINS]
    levels_db = 10 * np.log10(np.add.reduceat(power(spectrum), starts, 1) / _BINS_PER_BAND + 1e-10)
    levels = (levels_db - _running_mean(levels_db, -60, -90)) / 40
    bins = low / np.sqrt(_running_mean(np.abs(low), 1e-3, 1e-4))
    return levels.astype(np.float32), bins.astype(np.complex64)


def _running_mean(values: NDArray, first: float, last: float) -> NDArray:
    """The mean of (frame, column) over time. It starts on a line from `first` to `last`."""
    from scipy.signal import lfilter  # slow to import

    start = _SMOOTHING * np.linspace(first, last, values.shape[1])[None]
    return lfilter([1 - _SMOOTHING], [1, -_SMOOTHING], values, axis=0, zi=start)[0]


def _with_empty_band_filled(spectrum: NDArray) -> NDArray:
    """Add faint noise above 8.5 kHz, if audio sampled at 16 kHz or less has left that band empty.

    The network then does better. The noise never reaches the output. Other audio gets worse if it
    is filled, even if only its highest bins are empty.
    """
    fill_power = 10 ** (_FILL_DBFS / 10) / 2 / _FRAME_SAMPLES
    is_high = scipy.fft.rfftfreq(_FRAME_SAMPLES, 1 / _RATE_HZ) > _FILL_FROM_HZ
    # The first and the last frames have the clicks of the signal's ends.
    inner = power(spectrum[1 : -2 - _LOOKAHEAD_FRAMES, is_high])
    if inner.sum() >= inner.size * fill_power * _EMPTY_SHARE:
        return spectrum
    parts = np.random.default_rng(0).standard_normal((*spectrum.shape, 2), np.float32)
    scales = np.sqrt(is_high * fill_power / 2, dtype=np.float32)
    return spectrum + scales * parts.view(np.complex64)[..., 0]


def _filtered(sessions: dict[str, Any], spectrum: NDArray) -> NDArray:
    """Enhance a (frame, 481) spectrum. Its last frames are only looked ahead to, and left out."""
    levels, bins = (x[_LOOKAHEAD_FRAMES:] for x in features(_with_empty_band_filled(spectrum)))
    low = np.pad(spectrum[:, :_FILTERED_BINS], ((_TAPS - 1 - _LOOKAHEAD_FRAMES, 0), (0, 0)))
    neighbours, output = sliding_window_view(low, _TAPS, axis=0), spectrum[: len(levels)].copy()
    for start in range(0, len(levels), _FRAMES_PER_CALL):
        warm_up, own = min(start, _WARM_UP_FRAMES), slice(start, start + _FRAMES_PER_CALL)
        heard = slice(start - warm_up, own.stop)
        gains, taps = (x[warm_up:] for x in _predict(sessions, levels[heard], bins[heard]))
        output[own] *= np.repeat(gains, _BINS_PER_BAND, axis=1)
        output[own, :_FILTERED_BINS] = np.einsum("tfk,tfk->tf", neighbours[own], taps)
    return output


def _predict(sessions: dict[str, Any], levels: NDArray, bins: NDArray) -> tuple[NDArray, NDArray]:
    """Map the `features` to (frame, 32) gains and complex (frame, 96, 5) filters."""
    tensors = {"feat_erb": levels[None, None], "feat_spec": np.stack([bins.real, bins.imag])[None]}
    for session in (sessions[name] for name in ("enc", "erb_dec", "df_dec")):
        results = session.run(None, {x.name: tensors[x.name] for x in session.get_inputs()})
        tensors.update(zip((x.name for x in session.get_outputs()), results, strict=True))
    return tensors["m"][0, 0], tensors["coefs"][0].view(np.complex64)


@functools.cache
def _sessions(weights: Weights, folder: str | None, _device: str) -> dict[str, Any]:
    """The archive's three graphs, by name. They are read from it without unpacking it."""
    import onnx  # slow to import

    from dsense.dsp.onnx_graph import open_session

    with tarfile.open(weights.fetch(folder)) as archive:
        return {
            PurePosixPath(each.name).stem: open_session(onnx.load_from_string(file.read()))
            for each in archive
            if each.name.endswith(".onnx") and (file := archive.extractfile(each))
        }
