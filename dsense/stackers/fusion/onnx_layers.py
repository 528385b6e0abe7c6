"""Applying the fusion's network on ONNX Runtime. The graph is built here, from plain arrays."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.onnx_graph import Graph, floats, in_onnx_gate_order, open_session
from dsense.stackers.base import Arrays
from dsense.stackers.fusion.features import BANDS_PER_PATCH
from dsense.stackers.fusion.network import (
    KERNEL_BANDS,
    KERNEL_FRAMES,
    MARGIN_BANDS,
    Size,
    network,
    top_network,
)

RUN_BANDS = math.gcd(BANDS_PER_PATCH, KERNEL_BANDS)
"""Every kernel starts and ends at a multiple of this many bands."""
RUNS_PER_KERNEL = KERNEL_BANDS // RUN_BANDS

_FEATURES = "features"


def compile_network(
    weights: Arrays, size: Size, kind: type["OnnxLayers"]
) -> Callable[[NDArray], NDArray]:
    """A function from float32 (feature, frame, example, band) to (output, frame, example, band)."""
    n_features, n_bands = weights["skip.weight"].shape[1], size.n_patches * BANDS_PER_PATCH
    layers = kind(weights, n_bands)
    result = network(layers, _FEATURES, size)
    features = floats(_FEATURES, [n_features, 0, 0, n_bands])
    session = open_session(layers.model([features], [floats(result)], opset=17))
    return lambda features: session.run(None, {_FEATURES: features})[0]


def compile_top_network(weights: Arrays) -> Callable[[NDArray], NDArray]:
    """A function from float32 (frame, feature) to (frame, band) gains."""
    layers = OnnxLayers(weights, len(weights["top.output.bias"]))
    result = layers.node("Sigmoid", top_network(layers, _FEATURES))
    features = floats(_FEATURES, [0, 1, 1, weights["top.widen.weight"].shape[1]])
    session = open_session(layers.model([features], [floats(result)], opset=17))
    return lambda features: session.run(None, {_FEATURES: features[:, None, None]})[0][:, 0, 0]


class OnnxLayers(Graph):
    """`Layers` on tensors of (frame, example, item, channel).

    Bands are (channel, frame * example * band), which gives long rows to every loop and needs no
    transposes.
    """

    def __init__(self, weights: Arrays, n_bands: int) -> None:
        super().__init__()
        self.weights, self.n_bands = weights, n_bands

    def patches(self, name: str, features: str) -> str:
        # Conv is faster on many channels than on a wide kernel, so runs of bands become channels.
        flat, run = self.weights[f"{name}.weight"], RUN_BANDS
        kernel = flat.reshape(len(flat), -1, KERNEL_FRAMES, RUNS_PER_KERNEL, run)
        kernel = np.moveaxis(kernel, 4, 2).reshape(len(flat), -1, *kernel.shape[2:4])
        padded = self.node("Pad", features, [0, 0, 0, MARGIN_BANDS] * 2)
        runs = self.node("Reshape", padded, [0, 0, 0, -1, run])
        n_runs = (self.n_bands + 2 * MARGIN_BANDS) // run
        channels = self.node("Transpose", runs, perm=[2, 0, 4, 1, 3])
        patches = self.node(
            "Conv",
            self.node("Reshape", channels, [0, kernel.shape[1], -1, n_runs]),
            kernel,
            self.weights[f"{name}.bias"],
            strides=[1, BANDS_PER_PATCH // run],
            pads=[KERNEL_FRAMES // 2, 0] * 2,
        )
        return self.node("Transpose", patches, perm=[2, 0, 3, 1])

    def bands(self, name: str, patches: str, skip_name: str, features: str) -> str:
        weight, skip = self.weights[f"{name}.weight"], self.weights[f"{skip_name}.weight"]
        bias = self.weights[f"{name}.bias"].reshape(BANDS_PER_PATCH, -1)
        bias = bias + self.weights[f"{skip_name}.bias"]
        # The bias is the weight of a last channel of ones, which saves a pass over the bands.
        weight = np.hstack([weight, bias.reshape(-1, 1)]).reshape(*bias.shape, -1)
        rows = self.node("Pad", self.node("Flatten", patches, axis=3), [0, 0, 0, 1], np.float32(1))
        context = self.node("Flatten", self.node("MatMul", rows, weight.transpose(1, 2, 0)))
        return self.node("Gemm", skip, self.node("Flatten", features), context)

    def dense(self, name: str, x: str) -> str:
        return self.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def linear(self, x: str, weight: NDArray, bias: NDArray) -> str:
        """`weight` is (out, in), and `bias` is (out,)."""
        # Gemm adds the bias for nothing, but takes only matrices.
        rows = self.node("Reshape", x, [-1, weight.shape[1]])
        return self._shaped_as(x, self.node("Gemm", rows, weight, bias, transB=1))

    def norm(self, name: str, x: str) -> str:
        scale, shift = self.weights[f"{name}.scale"], self.weights[f"{name}.shift"]
        return self.node("LayerNormalization", x, scale, shift)

    def lstm(self, name: str, x: str) -> str:
        def both_ways(part: str) -> NDArray:
            ways = np.stack(
                [self.weights[f"{name}.{way}.{part}"] for way in ("forward", "backward")]
            )
            return in_onnx_gate_order(ways)

        recurrent = both_ways("state.weight")
        states = self.recur(
            self.node("Reshape", x, [0, -1, len(self.weights[f"{name}.scale"])]),
            both_ways("input.weight"),
            recurrent,
            np.hstack([both_ways("input.bias"), both_ways("state.bias")]),
            hidden_size=recurrent.shape[-1],
            direction="bidirectional",
        )
        return self._shaped_as(x, self.node("Transpose", states, perm=[0, 2, 1, 3]))

    def recur(
        self, x: str, weight: NDArray, recurrent: NDArray, bias: NDArray, **how: object
    ) -> str:
        """ONNX's LSTM operator, with its weights and attributes."""
        return self.node("LSTM", x, weight, recurrent, bias, **how)

    def silu(self, x: str) -> str:
        return self.node("Mul", x, self.node("Sigmoid", x))

    def add(self, x: str, y: str) -> str:
        return self.node("Add", x, y)

    def join(self, x: str, y: str) -> str:
        return self.node("Concat", x, y, axis=-1)

    def regroup(self, x: str, n_items: int) -> str:
        return self.node("Reshape", x, [0, 0, n_items, -1])

    def outputs(self, name: str, bands: str) -> str:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        x = self.node("Gemm", weight, bands, bias[:, None])
        corrections = self.node("Tanh", self.node("Slice", x, [0], [2]))
        # Spelled out by rows, because Softmax and reductions are slow along the first axis.
        logits = [self.node("Slice", x, [k], [k + 1]) for k in range(2, len(bias))]
        largest = self.node("Max", *logits)
        odds = [self.node("Exp", self.node("Sub", each, largest)) for each in logits]
        total = self.node("Sum", *odds)
        shares = [self.node("Div", each, total) for each in odds]
        both = self.node("Concat", corrections, *shares, axis=0)
        sizes = self.node("Shape", _FEATURES, start=1)
        return self.node("Reshape", both, self.node("Concat", [-1], sizes, axis=0))

    def _shaped_as(self, x: str, y: str) -> str:
        """`y` with the frames, examples and items of `x`."""
        shape = self.node("Concat", self.node("Shape", x, end=3), [-1], axis=0)
        return self.node("Reshape", y, shape)
