"""DTLN's second stage for a run of frames.

Its file spells out one step of each LSTM in arithmetic, which cannot be stretched along time. So
the file's weights go into a graph with real LSTM nodes.
"""

import numpy as np
from onnx import ModelProto, numpy_helper, parser

from dsense.dsp.onnx_graph import in_onnx_gate_order

_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
refine (
    float[1, T, 512] frames,
    float[1, 1, 128] h1, float[1, 1, 128] c1, float[1, 1, 128] h2, float[1, 1, 128] c2
) => (
    float[1, T, 512] refined,
    float[1, 1, 128] h1_out, float[1, 1, 128] c1_out,
    float[1, 1, 128] h2_out, float[1, 1, 128] c2_out
) {
    direction = Constant <value_ints = [1]> ()
    encoded = MatMul(frames, encoder)
    normalised = LayerNormalization <epsilon = 1e-7> (encoded, scale, shift)
    x1 = Transpose <perm = [1, 0, 2]> (normalised)
    y1, h1_out, c1_out = LSTM <hidden_size = 128> (x1, w1, r1, b1, , h1, c1)
    x2 = Squeeze(y1, direction)
    y2, h2_out, c2_out = LSTM <hidden_size = 128> (x2, w2, r2, b2, , h2, c2)
    x3 = Squeeze(y2, direction)
    hidden = Transpose <perm = [1, 0, 2]> (x3)
    product = MatMul(hidden, dense)
    logit = Add(product, dense_bias)
    mask = Sigmoid(logit)
    masked = Mul(encoded, mask)
    refined = MatMul(masked, decoder)
}
"""


def second_stage(original: ModelProto) -> ModelProto:
    stored = {
        each.name.removeprefix("model_2/").removesuffix("/ReadVariableOp/resource:0"): (
            numpy_helper.to_array(each)
        )
        for each in original.graph.initializer
    }
    weights = {
        "encoder": stored["conv1d_2/kernel:0"][..., 0].T,
        "scale": stored["instant_layer_normalization_1/mul"],
        "shift": stored["instant_layer_normalization_1/add_1"],
        "dense": stored["dense_3/Tensordot/Reshape_1:0"],
        "dense_bias": stored["dense_3/BiasAdd"],
        "decoder": stored["conv1d_3/kernel:0"][..., 0].T,
    }
    for layer, name in enumerate(("lstm_6", "lstm_7"), 1):
        bias = in_onnx_gate_order(stored[f"{name}/BiasAdd"][None])
        weights[f"w{layer}"] = in_onnx_gate_order(stored[f"{name}/MatMul"].T[None])
        weights[f"r{layer}"] = in_onnx_gate_order(stored[f"{name}/MatMul_1"].T[None])
        weights[f"b{layer}"] = np.hstack([bias, np.zeros_like(bias)])
    model = parser.parse_model(_GRAPH)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model
