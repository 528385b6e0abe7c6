"""Rewriting a streaming ONNX graph, which takes one frame, to take many frames in one call.

Nearly all of a call for one frame is overhead. The time axis, of length 1, is followed
from the input through every node, and only the constants that assume that length are changed.
The rules cover the networks of this package, whose files are pinned by checksum. For any other
graph the result may be wrong, so the caller must compare it with the original.
"""

import math

import numpy as np
from onnx import ModelProto, NodeProto, helper

from dsense.enhancers.networks.editing import GraphEditor, attributes_of

_INITIAL_STATE = 5  # among a GRU's inputs
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_HAVE_AXES = ("Squeeze", "Unsqueeze", "ReduceMean", "ReduceSum")


def unroll(model: ModelProto, time_axis: int) -> ModelProto:
    """The first input and output get any length along `time_axis`; the states keep their shapes."""
    graph = GraphEditor(model)
    time_axes = {graph.old.input[0].name: time_axis}
    for node in graph.old.node:
        source = next((name for name in node.input if name in time_axes), None)
        if source and node.op_type in _ELEMENTWISE:
            _match_time_axes(graph, node, source, time_axes)
        if source and (axis := _stretch(graph, node, source, time_axes[source])) is not None:
            time_axes[node.output[0]] = axis
        graph.nodes.append(node)
    for ends in (graph.old.input, graph.old.output):
        ends[0].type.tensor_type.shape.dim[time_axis].dim_param = "frame"
    return graph.finished()


def _match_time_axes(
    graph: GraphEditor, node: NodeProto, source: str, time_axes: dict[str, int]
) -> None:
    """Two operands of one shape may have time on different axes of length 1. Move the second's."""
    other, axis, shape = node.input[1], time_axes[source], graph.shapes[source]
    if time_axes.get(other, axis) != axis and graph.shapes[other] == shape:
        node.input[1] = graph.node("Reshape", other, [*shape[:axis], -1, *shape[axis + 1 :]])


def _stretch(graph: GraphEditor, node: NodeProto, source: str, axis: int) -> int | None:
    """Adapt the node, and give the time axis of its output, or None if that is a state."""
    attributes, before, after = (
        attributes_of(node),
        graph.shapes[source],
        graph.shapes[node.output[0]],
    )
    if node.op_type in _HAVE_AXES and len(node.input) > 1:  # as newer operator sets give them
        attributes["axes"] = graph.constants[node.input[1]]
    match node.op_type:
        case "Transpose":
            return attributes["perm"].index(axis)
        case "Unsqueeze":
            added = np.mod(attributes["axes"], len(after))
            return [each for each in range(len(after)) if each not in added][axis]
        case "Squeeze" | "ReduceMean" | "ReduceSum" if len(after) < len(before):
            return axis - int(np.sum(np.mod(attributes["axes"], len(before)) < axis))
        case "Gather" if attributes["axis"] == axis:  # an unfold, with a window of one frame
            node.CopyFrom(helper.make_node("Unsqueeze", [source], node.output, axes=[axis]))
            return axis + 1
        case "Gather":
            return axis + (len(after) - len(before)) * (attributes["axis"] < axis)
        case "Reshape":
            outer = math.prod(before[:axis])
            ones = (each for each, size in enumerate(after) if size == 1)
            axis = max(each for each in ones if math.prod(after[:each]) == outer)
            node.input[1] = graph.constant([*after[:axis], -1, *after[axis + 1 :]])
            return axis
        case "Slice" if graph.constants[node.input[3]].item() == axis:
            if graph.constants[node.input[1]].item() < 0:  # the newest output
                node.input[1] = graph.constant([before[axis] - 1])
                return axis
            node.input[1] = graph.constant([-after[axis]])  # the history for the next call
            return None
        case "GRU" if axis == 1:  # along frequency from zeros, with frames as the batch
            del node.input[_INITIAL_STATE:]
            return 2
        case "GRU" | "LSTM":
            return 0
    return axis + len(after) - len(before)
