"""Rewriting a streaming ONNX graph, which takes one frame, to take a run of frames in one call.

A call costs about the same for one frame as for dozens. The time axis, of length 1, is followed
from the input through every node, and only the constants that assume that length are changed.
The rules cover the networks in `networks.py`, whose files are pinned by checksum.
"""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper

_INITIAL_STATE = 5  # among a GRU's inputs


def unroll(model: ModelProto, time_axis: int, n_frames: int) -> ModelProto:
    """The first input and output get `n_frames` along `time_axis`; the states keep their shapes."""
    graph = _Graph(onnx.shape_inference.infer_shapes(model), time_axis, n_frames)
    for node in graph.model.graph.node:
        graph.follow(node)
    return graph.finished()


class _Graph:
    def __init__(self, model: ModelProto, time_axis: int, n_frames: int) -> None:
        self.model, self._n_frames, graph = model, n_frames, model.graph
        self._constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._shapes = {
            each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in (*graph.input, *graph.value_info, *graph.output)
        }
        self._makers = {node.output[0]: node for node in graph.node}
        self._time_axes = {graph.input[0].name: time_axis}
        for ends in (graph.input, graph.output):
            ends[0].type.tensor_type.shape.dim[time_axis].dim_value = n_frames

    def follow(self, node: NodeProto) -> None:
        source = next((name for name in node.input if name in self._time_axes), None)
        if source is None:
            return
        axis = self._stretch(node, source)
        if axis is not None:
            self._time_axes[node.output[0]] = axis
        if node.op_type == "ConvTranspose":
            self._as_convolution(node)
        elif node.op_type == "Where":
            self._as_prelu(node)

    def finished(self) -> ModelProto:
        graph = self.model.graph
        needed, nodes = {each.name for each in graph.output}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [
            numpy_helper.from_array(value, name)
            for name, value in self._constants.items()
            if name in needed
        ]
        kept = helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, constants)
        return helper.make_model(
            kept, opset_imports=self.model.opset_import, ir_version=self.model.ir_version
        )

    def _stretch(self, node: NodeProto, source: str) -> int | None:
        """Adapt the node, and give the time axis of its output, or None if that is a state."""
        axis, settings = self._time_axes[source], _settings(node)
        before, after = self._shapes[source], self._shapes[node.output[0]]
        match node.op_type:
            case "Transpose":
                return settings["perm"].index(axis)
            case "Unsqueeze":
                added = np.mod(settings["axes"], len(after))
                return [each for each in range(len(after)) if each not in added][axis]
            case "Squeeze" | "ReduceMean" | "ReduceSum" if len(after) < len(before):
                return axis - int(np.sum(np.mod(settings["axes"], len(before)) < axis))
            case "Gather" if settings["axis"] == axis:  # an unfold, with a window of one frame
                self._replace(node, 1, np.arange(self._n_frames)[None])
                return axis + 1
            case "Gather":
                return axis + (len(after) - len(before)) * (settings["axis"] < axis)
            case "Reshape":
                outer = math.prod(before[:axis])
                ones = (each for each, size in enumerate(after) if size == 1)
                axis = max(each for each in ones if math.prod(after[:each]) == outer)
                self._replace(node, 1, np.array([*after[:axis], -1, *after[axis + 1 :]]))
                return axis
            case "Slice" if self._constants[node.input[3]].item() == axis:
                if self._constants[node.input[1]].item() < 0:  # the newest output
                    self._replace(node, 1, np.array([-self._n_frames]))
                    return axis
                self._replace(node, 1, np.array([self._n_frames]))  # the history for the next call
                return None
            case "GRU" if axis == 1:  # along frequency from zeros, with frames as the batch
                del node.input[_INITIAL_STATE:]
                return 2
            case "GRU" | "LSTM":
                return 0
        return axis + len(after) - len(before)

    def _as_convolution(self, node: NodeProto) -> None:
        """With no stride, a flipped kernel does the same, and ONNX Runtime is faster at that."""
        settings = _settings(node)
        if max(settings["strides"]) > 1:
            return
        kernel, groups = self._constants[node.input[1]], settings["group"]
        taps = kernel.shape[2:]
        grouped = kernel.reshape(groups, -1, *kernel.shape[1:])[..., ::-1, ::-1]
        self._replace(node, 1, grouped.swapaxes(1, 2).reshape(-1, len(kernel) // groups, *taps))
        reach = np.tile(np.multiply(settings["dilations"], np.subtract(taps, 1)), 2)
        pads = (reach - settings["pads"]).tolist()
        node.op_type = "Conv"
        del node.attribute[:]
        changed = {"pads": pads, "group": groups, "dilations": settings["dilations"]}
        node.attribute.extend(helper.make_attribute(*each) for each in changed.items())

    def _as_prelu(self, node: NodeProto) -> None:
        """`Where(x > 0, x, slope * x)`, in one pass."""
        slope, source = self._makers[node.input[2]].input
        node.op_type = "PRelu"
        node.input[:] = [source, slope]

    def _replace(self, node: NodeProto, position: int, value: NDArray) -> None:
        # Under a new name, since nodes share constants.
        node.input[position] = name = f"{node.output[0]}/unrolled"
        self._constants[name] = value


def _settings(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
