"""The fusion's network with 8-bit matrix products, which a CPU computes about twice as fast.

A model keeps its float32 weights. They are rounded here, each time that the graph is built.
"""

import numpy as np
from numpy.typing import NDArray

from dsense.stackers.fusion.features import BANDS_PER_PATCH
from dsense.stackers.fusion.network import KERNEL_FRAMES, MARGIN_BANDS
from dsense.stackers.fusion.onnx_layers import RUN_BANDS, RUNS_PER_KERNEL, OnnxLayers

_LARGEST_WEIGHT = 63  # with 127, sums overflow on processors that lack the VNNI instructions
_ZERO, _FEATURE_STEP = np.uint8(128), np.float32(1 / 32)  # features almost never exceed 4
_FEWEST_CHANNELS = 64  # for a narrower layer, rounding its input costs more than it saves
_ORT = "com.microsoft"  # the domain of ONNX Runtime's own operators


class EightBitLayers(OnnxLayers):
    """Each layer's input is rounded to 256 steps, and its output is float32."""

    def patches(self, name: str, features: str) -> str:
        # There is no 8-bit convolution with a float output, so each kernel's input becomes a row.
        flat = self.weights[f"{name}.weight"]
        kernel = flat.reshape(len(flat), -1, KERNEL_FRAMES, RUNS_PER_KERNEL, RUN_BANDS)
        x = self.node("QuantizeLinear", features, _FEATURE_STEP, _ZERO)
        x = self.node("Pad", x, [0, KERNEL_FRAMES // 2, 0, MARGIN_BANDS] * 2, _ZERO)
        x = self.node("Reshape", x, [0, 0, 0, -1, RUN_BANDS])
        x = self.node("Reshape", self.node("Transpose", x, perm=[1, 2, 3, 0, 4]), [0, 0, 0, -1])
        ends = [*range(1 - KERNEL_FRAMES, 0), np.iinfo(np.int32).max]
        x = self.node(
            "Concat", *(self.node("Slice", x, [k], [end]) for k, end in enumerate(ends)), axis=3
        )
        firsts = np.arange(0, self.n_bands, BANDS_PER_PATCH) // RUN_BANDS
        x = self.node("Gather", x, firsts[:, None] + np.arange(RUNS_PER_KERNEL), axis=2)
        weight, scales = _rounded(kernel.transpose(0, 3, 2, 1, 4).reshape(flat.shape))
        rows, bias = self.node("Reshape", x, [0, 0, 0, -1]), self.weights[f"{name}.bias"]
        return self.node(
            "MatMulIntegerToFloat",
            rows,
            weight,
            _FEATURE_STEP,
            scales,
            _ZERO,
            "",
            bias,
            domain=_ORT,
        )

    def linear(self, x: str, weight: NDArray, bias: NDArray) -> str:
        if min(weight.shape) < _FEWEST_CHANNELS:
            return super().linear(x, weight, bias)
        return self.node("DynamicQuantizeMatMul", x, *_rounded(weight), "", bias, domain=_ORT)

    def recur(
        self, x: str, weight: NDArray, recurrent: NDArray, bias: NDArray, **how: object
    ) -> str:
        (weight, scales), (recurrent, own_scales) = _rounded(weight), _rounded(recurrent)
        zeros, unused = np.zeros(scales.shape, np.int8), [""] * 4
        inputs: list[str | NDArray] = [x, weight, recurrent, bias, *unused]
        inputs += scales, zeros, own_scales, zeros
        return self.node("DynamicQuantizeLSTM", *inputs, domain=_ORT, **how)


def _rounded(weight: NDArray) -> tuple[NDArray, NDArray]:
    """Map (..., out, in) to int8 (..., in, out), and the (..., out) sizes of its steps."""
    steps = np.maximum(np.abs(weight).max(axis=-1), np.float32(1e-20)) / _LARGEST_WEIGHT
    return np.rint(weight / steps[..., None]).astype(np.int8).swapaxes(-1, -2), steps
