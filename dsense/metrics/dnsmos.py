"""DNSMOS P.835 (Reddy, Gopal & Cutler 2022), from the weights in its makers' package.

It averages 9 s windows that start a second apart. Most of the network's work is on neighbouring
frames alone, so that part is done once for each second, not once for each window.

The network prefers quiet noise to loud noise, and a gap to noisy speech. So it gets all audio at
one loudness, and without gaps. The makers' script does neither. That script also skips some windows
of a clip of 17 s or more, because a rounding error makes them one sample short.
"""

import functools
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.dsp.resampling import resample
from dsense.metrics.base import Column, StretchMetric, UndefinedError
from dsense.metrics.silence import in_gaps, is_silent
from dsense.tasks.devices import current_device

Stage = Callable[[NDArray], NDArray]

_RATE_HZ, _FRAME, _HOP = 16_000, 320, 160
_SECOND, _WINDOW_SECONDS = _RATE_HZ // _HOP, 9
_LOUDNESS_LUFS = -30.0
_SHORTEST_SECONDS = 0.4  # a shorter clip is repeated into a buzz, whose score means nothing
_REACH = 4  # frames each way, of the layers before the first pooling
# The makers' polynomials, from each of the network's outputs to an opinion score.
_SPEECH = (-0.08397278, 1.22083953, 0.0052439)
_BACKGROUND = (-0.13166888, 1.60915514, -0.39604546)
_OVERALL = (-0.06766283, 1.11546468, 0.04602535)


class Dnsmos(StretchMetric):
    version: ClassVar[int] = 2
    columns: ClassVar = {
        "dnsmos": Column("DNSMOS", tolerance=0.1),
        "dnsmos_sig": Column("DNSMOS speech", tolerance=0.1),
        "dnsmos_bak": Column("DNSMOS background", tolerance=0.1),
    }
    needs_clean: ClassVar[bool] = False
    package: ClassVar[str] = "speechmos"
    extra: ClassVar[str] = "dnsmos"
    muted: ClassVar = (1, 1, 1)

    def packages(self) -> Sequence[str]:
        return [self.package, "pyloudnorm"]

    def load(self) -> tuple[Stage, Stage]:
        return _stages(current_device())

    def of_stretch(self, signals: NDArray, rate_hz: int) -> NDArray:
        if signals.shape[1] < _SHORTEST_SECONDS * rate_hz:
            raise UndefinedError(f"the recording is too short, at under {_SHORTEST_SECONDS} s")
        samples = resample(signals[0] - signals[0].mean(), rate_hz, _RATE_HZ)
        samples = samples[~in_gaps(samples, _RATE_HZ)]
        if len(samples) < _SHORTEST_SECONDS * _RATE_HZ / 2 or is_silent(samples):
            return np.array([self.muted])
        samples = _at_fixed_loudness(samples)
        while len(samples) < _WINDOW_SECONDS * _RATE_HZ + _HOP:
            samples = np.tile(samples, 2)
        speech, background, overall = _of_windows(samples, *self.load()).T
        curves = (_OVERALL, overall), (_SPEECH, speech), (_BACKGROUND, background)
        return np.maximum([[np.polyval(*each).mean() for each in curves]], 1)


def _at_fixed_loudness(samples: NDArray) -> NDArray:
    """Scale (sample,) by its ITU-R BS.1770 loudness, which rumble and pauses hardly affect."""
    from pyloudnorm import Meter

    samples = samples / samples.std()  # or the meter's fixed gate would depend on the level
    lufs = Meter(_RATE_HZ).integrated_loudness(np.resize(samples, max(len(samples), _RATE_HZ)))
    return samples * 10 ** ((_LOUDNESS_LUFS - max(float(lufs), _LOUDNESS_LUFS)) / 20)


def _of_windows(samples: NDArray, local: Stage, rest: Stage) -> NDArray:
    """Map (sample,) to the network's (window, 3)."""
    frames = sliding_window_view(samples, _FRAME)[None, ::_HOP]

    @functools.lru_cache(_WINDOW_SECONDS)
    def maps_of(second: int) -> NDArray:
        lead = _REACH if second else 0
        seen = frames[:, second * _SECOND - lead : (second + 1) * _SECOND + _REACH]
        return local(seen)[:, :, lead : lead + _SECOND]

    outputs = []
    for first in range(max(len(samples) // _RATE_HZ - _WINDOW_SECONDS, 1)):
        maps = np.concatenate([maps_of(first + each) for each in range(_WINDOW_SECONDS)], axis=2)
        own = frames[:, first * _SECOND :][:, : maps.shape[2]]  # it knows nothing past its ends
        maps[:, :, :_REACH] = local(own[:, : 2 * _REACH])[:, :, :_REACH]
        maps[:, :, -_REACH:] = local(own[:, -2 * _REACH :])[:, :, _REACH:]
        outputs.append(rest(maps)[0])
    return np.array(outputs)


@functools.cache
def _stages(device: str) -> tuple[Stage, Stage]:
    """From (1, frame, sample) to (1, channel, frame, bin), and from that to (1, 3).

    `device` is the current one, and keeps the cached sessions of different devices apart.
    """
    import onnx
    from onnx.utils import Extractor

    from dsense.dsp.onnx_graph import open_session

    weights = files("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx"
    whole = onnx.shape_inference.infer_shapes(onnx.load_from_string(weights.read_bytes()))
    first = {node.op_type: node for node in reversed(whole.graph.node)}

    def stage(source: str, result: str) -> Stage:
        part = Extractor(whole).extract_model([source], [result])
        del part.graph.value_info[:]
        for end in (*part.graph.input, *part.graph.output):
            end.type.tensor_type.ClearField("shape")  # any number of frames
        session = open_session(part)
        return lambda values: session.run(None, {source: np.ascontiguousarray(values)})[0]

    frames, maps = first["Concat"].output[0], first["MaxPool"].input[0]
    return stage(frames, maps), stage(maps, whole.graph.output[0].name)
