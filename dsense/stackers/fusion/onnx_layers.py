"""Applying the fusion's network on ONNX Runtime. The graph is built here, from plain arrays."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.onnx_graph import Graph, floats, in_onnx_gate_order, open_session
from dsense.stackers.base import Arrays
from dsense.stackers.fusion.network import network
from dsense.stackers.fusion.weights import (
    CELLS_PER_BAND,
    PATCH_CELLS,
    PATCH_FRAMES,
    PATCH_MARGIN_CELLS,
    Size,
)


def compile_network(weights: Arrays, size: Size) -> Callable[[NDArray], NDArray]:
    """A function from float32 (feature, frame, cell) to (output, frame, cell)."""
    n_features, n_cells = weights["skip.weight"].shape[1], size.n_bands * CELLS_PER_BAND
    layers = _OnnxLayers(weights, n_cells)
    result = network(layers, "features", size)
    features = floats("features", [n_features, 0, n_cells])
    session = open_session(layers.model([features], [floats(result)], opset=17))
    return lambda features: session.run(None, {"features": features})[0]


class _OnnxLayers(Graph):
    """`Layers` on tensors of (frame, item, channel). Cells are (channel, frame * cell), which
    gives long rows to every loop and needs no transposes."""

    def __init__(self, weights: Arrays, n_cells: int) -> None:
        super().__init__()
        self._weights, self._n_cells = weights, n_cells

    def patches(self, name: str, features: str) -> str:
        # Conv is faster on many channels than on a wide kernel, so runs of cells become channels.
        flat, run = self._weights[f"{name}.weight"], math.gcd(CELLS_PER_BAND, PATCH_CELLS)
        kernel = flat.reshape(len(flat), -1, PATCH_FRAMES, PATCH_CELLS // run, run)
        kernel = np.moveaxis(kernel, 4, 2).reshape(len(flat), -1, *kernel.shape[2:4])
        padded = self.node("Pad", features, [0, 0, PATCH_MARGIN_CELLS] * 2)
        runs = self.node("Reshape", padded, [0, 0, -1, run])
        n_runs = (self._n_cells + 2 * PATCH_MARGIN_CELLS) // run
        channels = self.node("Transpose", runs, perm=[0, 3, 1, 2])
        bands = self.node(
            "Conv",
            self.node("Reshape", channels, [1, kernel.shape[1], -1, n_runs]),
            kernel,
            self._weights[f"{name}.bias"],
            strides=[1, CELLS_PER_BAND // run],
            pads=[PATCH_FRAMES // 2, 0] * 2,
        )
        return self.node("Transpose", self.node("Squeeze", bands, [0]), perm=[1, 2, 0])

    def cells(self, name: str, bands: str, skip_name: str, features: str) -> str:
        weight, skip = self._weights[f"{name}.weight"], self._weights[f"{skip_name}.weight"]
        bias = self._weights[f"{name}.bias"].reshape(CELLS_PER_BAND, -1)
        bias = bias + self._weights[f"{skip_name}.bias"]
        # The bias is the weight of a last channel of ones, which saves a pass over the cells.
        weight = np.hstack([weight, bias.reshape(-1, 1)]).reshape(*bias.shape, -1)
        rows = self.node("Pad", self.node("Flatten", bands, axis=2), [0, 0, 0, 1], np.float32(1))
        context = self.node("Flatten", self.node("MatMul", rows, weight.transpose(1, 2, 0)))
        return self.node("Gemm", skip, self.node("Flatten", features), context)

    def offset(self, name: str, x: str) -> str:
        return self.node("Add", x, self._weights[name])

    def dense(self, name: str, x: str) -> str:
        # Gemm adds the bias for nothing, but takes only matrices.
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        rows = self.node("Reshape", x, [-1, weight.shape[1]])
        shape = self.node("Concat", self.node("Shape", x, end=2), [len(weight)], axis=0)
        return self.node("Reshape", self.node("Gemm", rows, weight, bias, transB=1), shape)

    def norm(self, name: str, x: str) -> str:
        scale, shift = self._weights[f"{name}.scale"], self._weights[f"{name}.shift"]
        return self.node("LayerNormalization", x, scale, shift)

    def lstm(self, name: str, x: str) -> str:
        def both_ways(part: str) -> NDArray:
            ways = np.stack(
                [self._weights[f"{name}.{way}.{part}"] for way in ("forward", "backward")]
            )
            return in_onnx_gate_order(ways)

        recurrent = both_ways("state.weight")
        states = self.node(
            "LSTM",
            x,
            both_ways("input.weight"),
            recurrent,
            np.hstack([both_ways("input.bias"), both_ways("state.bias")]),
            hidden_size=recurrent.shape[-1],
            direction="bidirectional",
        )
        return self.node("Reshape", self.node("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, -1])

    def silu(self, x: str) -> str:
        return self.node("Mul", x, self.node("Sigmoid", x))

    def add(self, x: str, y: str) -> str:
        return self.node("Add", x, y)

    def join(self, x: str, y: str) -> str:
        return self.node("Concat", x, y, axis=-1)

    def regroup(self, x: str, n_items: int) -> str:
        return self.node("Reshape", x, [0, n_items, -1])

    def outputs(self, name: str, cells: str) -> str:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        x = self.node("Gemm", weight, cells, bias[:, None])
        corrections = self.node("Tanh", self.node("Slice", x, [0], [2], [0]))
        logits = self.node("Slice", x, [2], [len(bias)], [0])
        # Spelled out, because Softmax is slow along any axis but a long last one.
        odds = self.node("Exp", self.node("Sub", logits, self.node("ReduceMax", logits, axes=[0])))
        shares = self.node("Div", odds, self.node("ReduceSum", odds, [0]))
        both = self.node("Concat", corrections, shares, axis=0)
        return self.node("Reshape", both, [0, -1, self._n_cells])
