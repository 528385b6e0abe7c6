"""Applying the fusion's network on ONNX Runtime. The graph is built here, from plain arrays."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dsense.onnx_session import in_onnx_gate_order, open_session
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
    layers = _OnnxLayers(weights)
    result = network(layers, "features", size)
    n_features, n_cells = weights["skip.weight"].shape[1], size.n_bands * CELLS_PER_BAND
    graph = helper.make_graph(
        layers.nodes,
        "fusion",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [n_features, "T", n_cells])],
        [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)],
        layers.constants,
    )
    opset = helper.make_opsetid("", 17)
    session = open_session(helper.make_model(graph, opset_imports=[opset], ir_version=8))
    return lambda features: session.run(None, {"features": features})[0]


class _OnnxLayers:
    """`Layers` whose tensors are names in a graph, each of (frame, item, channel)."""

    def __init__(self, weights: Arrays) -> None:
        self._weights = weights
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def patches(self, name: str, features: str) -> str:
        flat = self._weights[f"{name}.weight"]
        bands = self._node(
            "Conv",
            self._node("Unsqueeze", features, [0]),
            flat.reshape(len(flat), -1, PATCH_FRAMES, PATCH_CELLS),
            self._weights[f"{name}.bias"],
            strides=[1, CELLS_PER_BAND],
            pads=[PATCH_FRAMES // 2, PATCH_MARGIN_CELLS] * 2,
        )
        return self.by_cell(self._node("Squeeze", bands, [0]))

    def by_cell(self, features: str) -> str:
        return self._node("Transpose", features, perm=[1, 2, 0])

    def offset(self, name: str, x: str) -> str:
        return self._node("Add", x, self._weights[name])

    def dense(self, name: str, x: str) -> str:
        # Gemm adds the bias for nothing, but takes only matrices.
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        rows = self._node("Reshape", x, [-1, weight.shape[1]])
        shape = self._node("Concat", self._node("Shape", x, end=2), [len(weight)], axis=0)
        return self._node("Reshape", self._node("Gemm", rows, weight, bias, transB=1), shape)

    def norm(self, name: str, x: str) -> str:
        scale, shift = self._weights[f"{name}.scale"], self._weights[f"{name}.shift"]
        return self._node("LayerNormalization", x, scale, shift)

    def lstm(self, name: str, x: str) -> str:
        def both_ways(part: str) -> NDArray:
            ways = np.stack(
                [self._weights[f"{name}.{way}.{part}"] for way in ("forward", "backward")]
            )
            return in_onnx_gate_order(ways)

        recurrent = both_ways("state.weight")
        states = self._node(
            "LSTM",
            x,
            both_ways("input.weight"),
            recurrent,
            np.hstack([both_ways("input.bias"), both_ways("state.bias")]),
            hidden_size=recurrent.shape[-1],
            direction="bidirectional",
        )
        return self._node("Reshape", self._node("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, -1])

    def silu(self, x: str) -> str:
        return self._node("Mul", x, self._node("Sigmoid", x))

    def add(self, x: str, y: str) -> str:
        return self._node("Add", x, y)

    def join(self, x: str, y: str) -> str:
        return self._node("Concat", x, y, axis=-1)

    def regroup(self, x: str, n_items: int) -> str:
        return self._node("Reshape", x, [0, n_items, -1])

    def outputs(self, x: str) -> str:
        x = self._node("Transpose", x, perm=[2, 0, 1])
        corrections = self._node("Tanh", self._node("Slice", x, [0], [2], [0]))
        logits = self._node("Slice", x, [2], [len(self._weights["output.bias"])], [0])
        # Spelled out, because Softmax is slow along any axis but a long last one.
        odds = self._node(
            "Exp", self._node("Sub", logits, self._node("ReduceMax", logits, axes=[0]))
        )
        shares = self._node("Div", odds, self._node("ReduceSum", odds, [0]))
        return self._node("Concat", corrections, shares, axis=0)

    def _node(self, kind: str, *inputs: str | ArrayLike, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"node{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, names, [name], None, None, None, None, **attributes)
        )
        return name

    def _constant(self, value: ArrayLike) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
