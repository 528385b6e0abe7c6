"""Enhancing audio with a user's graph. This module runs in the member's host process."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from dsense.dsp.levels import gain_to_level
from dsense.enhancers.onnx_member.calling import stage_of
from dsense.enhancers.onnx_member.layout import layout_of
from dsense.enhancers.onnx_member.reading import read_model
from dsense.enhancers.onnx_member.settings import Framing, Wiring
from dsense.enhancers.outside import calibration_speech
from dsense.errors import MemberError
from dsense.tasks.devices import on_device

# For an input that is four times as large, a mask stays about the same and a signal grows with it.
_MOST_MASK_GROWTH, _LEAST_SIGNAL_GROWTH = 1.6, 2.5


class Driver:
    """Runs a graph on waveforms. It tries the graph on a test sentence to learn how to call it."""

    def __init__(self, model: ModelProto, wiring: Wiring, rate_hz: int) -> None:
        self.layout = layout = layout_of(model, wiring)
        axes = (layout.time_axis, layout.bin_axis, layout.part_axis)
        self._axes = [axis for axis in axes if axis is not None]
        speech = calibration_speech(rate_hz)
        example = speech * gain_to_level(speech, -25)
        if layout.frame_samples:
            example = _transform(Framing(), layout.frame_samples).stft(example).T
        self.stage = stage_of(model, layout, wiring, self._packed(example))
        self.returns = wiring.returns or self._kind_of_output(example)

    def enhance(self, samples: NDArray, framing: Framing) -> NDArray:
        """Map (sample,) to (sample,)."""
        if not (size := self.layout.frame_samples):
            output = self._output(samples)
            return output * samples if self.returns == "mask" else output
        transform = _transform(framing, size)
        padded = np.pad(samples, (0, max(size - len(samples), 0)))
        spectrum = transform.stft(padded, padding="even").T
        output = self._output(spectrum)
        if self.returns == "mask":
            output = output * spectrum
        elif not np.iscomplexobj(output):  # magnitudes, which keep the noisy phase
            output = output * np.exp(1j * np.angle(spectrum))
        return transform.istft(output.T, k1=len(padded))[: len(samples)]

    def _packed(self, signal: NDArray) -> NDArray:
        """Lay out (sample,) or complex (frame, frequency) as the graph takes it."""
        if self.layout.takes == "spectrum":
            signal = np.stack([signal.real, signal.imag], axis=-1)
        elif self.layout.takes == "magnitude":
            signal = np.abs(signal)
        shape = self.layout.shape_for(len(signal))
        return signal.transpose(np.argsort(self._axes)).astype(np.float32).reshape(shape)

    def _output(self, signal: NDArray) -> NDArray:
        """The graph's output for (sample,) or complex (frame, frequency), on the same axes."""
        n_axes = len(self._axes)
        output = np.moveaxis(self.stage(self._packed(signal)), self._axes, range(n_axes))
        output = output.reshape(output.shape[:n_axes]).astype(np.float32, order="C")
        if self.layout.takes != "spectrum":
            return output
        return (output.view(np.complex64) if np.size(output, -1) == 2 else output)[..., 0]

    def _kind_of_output(self, example: NDArray) -> str:
        if self.layout.takes == "waveform":
            return "signal"
        loudest = np.abs(example) >= np.quantile(np.abs(example), 0.99)
        soft, loud = (np.abs(self._output(example * x)[loudest]).mean() for x in (0.5, 2))
        if not np.isfinite(soft + loud) or not loud:
            raise MemberError("on a test sentence, it returned only zeros, or NaN.")
        if _MOST_MASK_GROWTH * soft < loud < _LEAST_SIGNAL_GROWTH * soft:
            raise MemberError(
                'its output behaves like neither a mask nor a signal. Set returns = "mask" or '
                '"signal". If the output is compressed, undo that inside the graph.'
            )
        return "mask" if loud <= _MOST_MASK_GROWTH * soft else "signal"


def enhance(
    samples: NDArray, rate_hz: int, path: str, wiring: dict, framing: dict, device: str
) -> NDArray:
    """The function that the host calls. `wiring` and `framing` are the member's settings."""
    return _driver(path, json.dumps(wiring), rate_hz, device).enhance(samples, Framing(**framing))


@functools.cache
def _driver(path: str, wiring: str, rate_hz: int, device: str) -> Driver:
    with on_device(device):
        return Driver(read_model(Path(path)), Wiring.model_validate_json(wiring), rate_hz)


def _transform(framing: Framing, frame_samples: int) -> Any:
    """The STFT with centred frames, as in PyTorch. Unlike `Stft`, it takes any window and hop."""
    from scipy.signal import ShortTimeFFT, windows  # slow to import

    size, hop = framing.sizes(frame_samples)
    hann, sine = windows.hann(size, sym=False), windows.cosine(size)
    window = {
        "hann": hann,
        "root-hann": np.sqrt(hann),
        "hamming": windows.hamming(size, sym=False),
        "sine": sine,
        "vorbis": np.sin(np.pi / 2 * sine**2),
        "none": np.ones(size),
    }[framing.window]
    spare = frame_samples - size
    return ShortTimeFFT(np.pad(window, (spare // 2, spare - spare // 2)), hop, 1, phase_shift=None)
