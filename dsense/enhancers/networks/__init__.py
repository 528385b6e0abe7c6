"""The neural enhancers GTCRN, UL-UNAS and DTLN, on ONNX Runtime.

Their published files take one frame and a state. dsense rewrites them to take many frames at once.
"""

import functools
import os
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np
import scipy  # which loads fft only at first use
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from dsense.dsp.levels import gain_to_level
from dsense.dsp.stft import Stft, overlap_add
from dsense.enhancers.base import Enhancer, Segment
from dsense.enhancers.networks.weights import FOLDER_VARIABLE, Weights
from dsense.tasks.devices import current_device

Stage = Callable[[NDArray], NDArray]


class Network(Enhancer):
    """A network's output depends on the level, so its input is scaled to `level_dbfs` RMS."""

    version: ClassVar[int] = 1
    weights: ClassVar[tuple[Weights, ...]]
    time_axis: ClassVar[int]

    level_dbfs: float = Field(default=-25.0, ge=-60, le=0)
    # The variable is read when the pipeline is loaded, so the workers do not need it.
    _folder: str | None = PrivateAttr(
        default_factory=lambda: (name := os.environ.get(FOLDER_VARIABLE)) and os.path.realpath(name)
    )

    @property
    def rate_hz(self) -> int:
        return 16_000

    @abstractmethod
    def stream(self, samples: NDArray, *stages: Stage) -> NDArray:
        """Enhance float32 (sample,) audio, given a function that runs each file of weights."""

    def weight_files(self) -> list[Path]:
        """Return the published file of each stage, downloading it if necessary."""
        return [each.fetch(self._folder) for each in self.weights]

    def has_weights(self) -> bool:
        """Whether it can run with no download."""
        return all(each.is_at_hand(self._folder) for each in self.weights)

    def check(self) -> None:
        self.weight_files()

    def stages(self) -> list[Stage]:
        """Return a function that runs each file of weights."""
        return [_stage(x, self._folder, self.time_axis, current_device()) for x in self.weights]

    def enhance(self, segment: Segment) -> NDArray:
        gain = gain_to_level(segment.samples, self.level_dbfs)
        return self.stream(segment.samples * gain, *self.stages()) / gain


class _SpectralNetwork(Network):
    stft: ClassVar[Stft]
    time_axis: ClassVar[int] = 2

    def stream(self, samples: NDArray, *stages: Stage) -> NDArray:
        [stage], spectrum = stages, self.stft.analyse(samples)
        parts = stage(spectrum.T[None, ..., None].view(np.float32))  # (1, frequency, frame, part)
        return self.stft.synthesise(parts.view(np.complex64)[0, ..., 0].T, len(samples))


class Gtcrn(_SpectralNetwork):
    """GTCRN, a grouped temporal convolutional recurrent network."""

    stft: ClassVar[Stft] = Stft(frame_samples=512, hop_samples=256, window="root-hann")
    weights: ClassVar[tuple[Weights, ...]] = (
        Weights(
            "gtcrn",
            "Xiaobin-Rong/gtcrn",
            "3862c44808dca492ea5a8a145d2dc2a1028d08c8",
            "stream/onnx_models/gtcrn_simple.onnx",
            "b4718df6228e7bdf1a8a435cf98f838636eb2fd331acabf86ba87c5192ebcb87",
        ),
    )


class UlUnas(_SpectralNetwork):
    """UL-UNAS, a small U-Net that was found by architecture search."""

    stft: ClassVar[Stft] = Stft(frame_samples=512, hop_samples=256, window="hann")
    weights: ClassVar[tuple[Weights, ...]] = (
        Weights(
            "ulunas",
            "Xiaobin-Rong/ul-unas",
            "00f7c700da43d38347f30a6ccebd86fcbc798e07",
            "ulunas_onnx/onnx_models/ulunas_stream_simple.onnx",
            "f2e804d54d6a88f4f82f44d86c9f1cf646db2509bfca935cfbfc5fcd8cbfac3b",
        ),
    )


class Dtln(Network):
    """DTLN, the dual-signal transformation LSTM network."""

    time_axis: ClassVar[int] = 1
    weights: ClassVar[tuple[Weights, ...]] = tuple(
        Weights(
            "dtln",
            "breizhn/DTLN",
            "1de1f15a8b5b7e1c44905618ff2ef70ca8277fbc",
            f"pretrained_model/model_{stage}.onnx",
            sha256,
        )
        for stage, sha256 in [
            (1, "22b91cae3855e5a0620e66a917ca6c82c58db0e842c770f58d86751c5e8d4ae3"),
            (2, "e20c92f9233fccf29cddf86970d0d0161a03aebccc26d6f4d5639c4d5ec2e639"),
        ]
    )

    def stream(self, samples: NDArray, *stages: Stage) -> NDArray:
        """Frames have no window. The first stage masks a spectrum; the second refines its frame."""
        (mask, refine), size, hop = stages, 512, 128
        lead = size - hop
        padded = np.pad(samples, (lead, lead + -len(samples) % hop))
        spectra = scipy.fft.rfft(sliding_window_view(padded, size)[None, ::hop])
        pieces = refine(scipy.fft.irfft(spectra * mask(np.abs(spectra)))).reshape(
            -1, size // hop, hop
        )
        return overlap_add(pieces)[lead:][: len(samples)]


@functools.cache
def _stage(weights: Weights, folder: str | None, time_axis: int, _device: str) -> Stage:
    # onnx is slow to import, and many pipelines have no network.
    import onnx

    from dsense.dsp.onnx_graph import open_session
    from dsense.enhancers.networks.dtln import second_stage
    from dsense.enhancers.networks.frames import FRAMES_PER_CALL, run_frames
    from dsense.enhancers.networks.optimising import optimise
    from dsense.enhancers.networks.unrolling import unroll

    model = onnx.load(weights.fetch(folder))
    if weights == Dtln.weights[1]:
        model = second_stage(model)
    else:
        model = unroll(optimise(model), time_axis)
    session = open_session(model)
    return functools.partial(run_frames, session, time_axis, FRAMES_PER_CALL, 1)
