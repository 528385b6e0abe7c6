"""DTLN's second stage, as a graph that takes many frames in one call.

The published file writes out one step of each LSTM as arithmetic, which cannot be extended along
time. So this module puts the file's weights into a new graph with real LSTM nodes.
"""

import numpy as np
from onnx import ModelProto, numpy_helper

from dsense.dsp.onnx_graph import Graph, floats, in_onnx_gate_order

_FRAME_SAMPLES, _HIDDEN_SIZE = 512, 128


def second_stage(original: ModelProto) -> ModelProto:
    """Return a graph that maps (1, frame, sample) and four LSTM states to the same shapes."""
    weights = {}
    for each in original.graph.initializer:
        name = each.name.removeprefix("model_2/").removesuffix("/ReadVariableOp/resource:0")
        weights[name] = numpy_helper.to_array(each)

    graph, states = Graph(), []
    encoded = graph.node("MatMul", "frames", weights["conv1d_2/kernel:0"][..., 0].T)
    scale, shift = (weights[f"instant_layer_normalization_1/{x}"] for x in ("mul", "add_1"))
    x = graph.node("LayerNormalization", encoded, scale, shift, epsilon=1e-7)
    x = graph.node("Transpose", x, perm=[1, 0, 2])
    for layer in ("lstm_6", "lstm_7"):
        parts = (weights[f"{layer}/{part}"].T[None] for part in ("MatMul", "MatMul_1", "BiasAdd"))
        entry, recurrent, bias = map(in_onnx_gate_order, parts)
        biases, own = np.hstack([bias, np.zeros_like(bias)]), [f"{layer}/h", f"{layer}/c"]
        x = graph.node("LSTM", x, entry, recurrent, biases, "", *own, hidden_size=_HIDDEN_SIZE)
        graph.nodes[-1].output.extend(f"{state}/next" for state in own)
        x = graph.node("Squeeze", x, [1])
        states += own
    x = graph.node("Transpose", x, perm=[1, 0, 2])
    x = graph.node("MatMul", x, weights["dense_3/Tensordot/Reshape_1:0"])
    mask = graph.node("Sigmoid", graph.node("Add", x, weights["dense_3/BiasAdd"]))
    masked = graph.node("Mul", encoded, mask)
    refined = graph.node("MatMul", masked, weights["conv1d_3/kernel:0"][..., 0].T)

    frame_shape, state_shape = [1, 0, _FRAME_SAMPLES], [1, 1, _HIDDEN_SIZE]
    inputs = [floats("frames", frame_shape), *(floats(x, state_shape) for x in states)]
    outputs = [floats(refined, frame_shape), *(floats(f"{x}/next", state_shape) for x in states)]
    return graph.model(inputs, outputs, opset=17)
