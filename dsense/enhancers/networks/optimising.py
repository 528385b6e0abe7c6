"""Replacing parts of a graph for one frame with equivalents that ONNX Runtime computes faster.

A pattern is checked only enough to recognise it in the pinned weight files. For any other graph the
result may be wrong, so the caller must compare it with the original.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from dsense.enhancers.networks.editing import GraphEditor, attributes_of

_BANDS_PER_GROUP = 3  # must divide the networks' 33 bands
_MOST_UNITS = 16  # a larger GRU gains nothing from a group


def optimise(model: ModelProto) -> ModelProto:
    """Return a faster graph that gives the same outputs, apart from rounding."""
    graph = GraphEditor(model)
    for node in graph.old.node:
        if (rewrite := _REWRITES.get(node.op_type)) and (result := rewrite(graph, node)):
            graph.replace(result, node.output[0])
        else:
            graph.nodes.append(node)
    return graph.finished()


def _wider_gru(graph: GraphEditor, node: NodeProto) -> str | None:
    """Run the GRUs of a group of bands as one wider GRU, with block-diagonal weights.

    One step of 24 units is much faster than three steps of 8.
    """
    source, *weights = node.input[:4]
    attributes = attributes_of(node)
    count, units = _BANDS_PER_GROUP, attributes["hidden_size"]
    if graph.shapes[source][1] % count or units > _MOST_UNITS:
        return None
    entry, recurrent, bias = (graph.constants[each] for each in weights)

    def block_diagonal(matrices: NDArray) -> NDArray:
        gates = np.split(matrices, 3, axis=1)
        return np.hstack([np.kron(np.eye(count, dtype=np.float32), each) for each in gates])

    outputs = graph.node(
        "GRU",
        graph.node("Reshape", source, [0, -1, count * entry.shape[-1]]),
        block_diagonal(entry),
        block_diagonal(recurrent),
        np.tile(bias.reshape(len(bias), -1, units), count).reshape(len(bias), -1),
        "",
        graph.node("Reshape", node.input[5], [0, -1, count * units]),
        **attributes | {"hidden_size": count * units},
    )
    graph.nodes[-1].output.append(last := f"{outputs}/last")
    graph.replace(graph.node("Reshape", last, [0, -1, units]), node.output[1])
    return graph.node("Reshape", outputs, [0, 0, -1, units])


def _leaky_relu(graph: GraphEditor, node: NodeProto) -> str:
    """GTCRN's PRelu has one slope for all channels, and only LeakyRelu is vectorised."""
    return graph.node("LeakyRelu", node.input[0], alpha=graph.constants[node.input[1]].item())


def _square(graph: GraphEditor, node: NodeProto) -> str | None:
    """Pow is slower than Mul."""
    x, exponent = node.input
    return graph.node("Mul", x, x) if np.all(graph.constants.get(exponent) == 2) else None


def _affine_prelu(graph: GraphEditor, node: NodeProto) -> str | None:
    """UL-UNAS's `scale * x + shift + Where(x > 0, x, slope * x)`, with no branch."""
    if not (choice := graph.chain(node.input[1], "Where")):
        return None
    shifting, scaling = graph.chain(node.input[0], "Add", "Mul")
    slope_name, x = graph.producers[choice[0].input[2]].input
    scale, shift, slope = (
        graph.constants[each] for each in (scaling.input[0], shifting.input[1], slope_name)
    )
    # BatchNormalization scales and shifts in one pass, if each value is a channel of its own.
    ones = np.ones(shift.size, np.float32)
    factors = (scale + slope).ravel(), shift.ravel(), 0 * ones, ones
    line = graph.node(
        "BatchNormalization", graph.node("Reshape", x, [1, -1]), *factors, epsilon=0.0
    )
    line = graph.node("Reshape", line, graph.shapes[x])
    return graph.node("Add", line, graph.node("Mul", graph.node("Relu", x), 1 - slope))


def _shuffle(graph: GraphEditor, node: NodeProto) -> str | None:
    """Interleaving two halves of the channels, in one copy."""
    found = graph.chain(node.input[0], "Transpose", "Concat", "Unsqueeze", "Slice")
    if not found:
        return None
    order = np.arange(graph.shapes[node.output[0]][1]).reshape(2, -1).T.ravel()
    return graph.node("Gather", found[-1].input[0], order, axis=1)


def _plain_convolution(graph: GraphEditor, node: NodeProto) -> str | None:
    """With no stride, a ConvTranspose is a Conv with a flipped kernel."""
    attributes = attributes_of(node)
    if max(attributes["strides"]) > 1:
        return None
    source, name, bias = node.input
    kernel, groups, dilations = graph.constants[name], attributes["group"], attributes["dilations"]
    taps = kernel.shape[2:]
    grouped = kernel.reshape(groups, -1, *kernel.shape[1:])[..., ::-1, ::-1]
    flipped = grouped.swapaxes(1, 2).reshape(-1, len(kernel) // groups, *taps)
    reach = np.tile(np.multiply(dilations, np.subtract(taps, 1)), 2)
    pads = (reach - attributes["pads"]).tolist()
    return graph.node("Conv", source, flipped, bias, pads=pads, group=groups, dilations=dilations)


# Each gives the tensor that replaces the node's output, or None if its pattern is not there.
_REWRITES: dict[str, Callable[[GraphEditor, NodeProto], str | None]] = {
    "GRU": _wider_gru,
    "PRelu": _leaky_relu,
    "Pow": _square,
    "Add": _affine_prelu,
    "Reshape": _shuffle,
    "ConvTranspose": _plain_convolution,
}
