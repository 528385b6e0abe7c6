"""Rewriting a streaming ONNX graph, which takes one frame, to take many frames in one call.

Nearly all of a call for one frame is overhead. So each tensor that depends on the audio gets one
more axis, for the frames. That axis comes last, which makes ONNX Runtime's inner loops long.

The rules cover the networks of this package, whose files are pinned by checksum. For any other
graph the result may be wrong, so the caller must compare it with the original.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from dsense.enhancers.networks.editing import GraphEditor, attributes_of
from dsense.enhancers.networks.gru_loop import gru_as_loop
from dsense.tasks.devices import current_device

_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Greater", "Where"}
_END = 2**62


def unroll(model: ModelProto, time_axis: int) -> ModelProto:
    """The first input and output get any length along `time_axis`; the states keep their shapes."""
    graph = _Unroller(model)
    audio, (output, *states) = graph.old.input[0], graph.old.output
    graph.framed[audio.name] = graph.frames_last(audio.name, graph.shapes[audio.name], time_axis)
    for node in graph.old.node:
        graph.add(node)
    result = graph.frames_at(graph.framed[output.name], graph.shapes[output.name], time_axis)
    graph.replace(result, output.name)
    graph.keep_newest(each.name for each in states)
    for end in (audio, output):
        end.type.tensor_type.shape.dim[time_axis].dim_param = "frame"
    return graph.finished()


class _Unroller(GraphEditor):
    """`framed` maps an old tensor to the new one, which has the frames as its last axis.

    A convolution over time reads a frame together with earlier ones. For such an old tensor,
    `_windows` has the axis that they lie along. The new tensor has a length of 1 there, and the
    earlier frames at the start of its last axis.
    """

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        self.framed: dict[str, str] = {}
        self._windows: dict[str, int] = {}
        self._frames_first: dict[str, str] = {}
        self._kept: set[str] = set()

    def add(self, node: NodeProto) -> None:
        """Add the node for all the frames or, if it only updates a state, for the newest."""
        source = next((name for name in node.input if name in self.framed), None)
        if not source or self._updates_state(node, source):
            self.keep_newest(node.input)
            self.nodes.append(node)
            return
        window = self._windows.get(source)
        if window is not None and self.shapes[node.output[0]][window] > 1:
            self._windows[node.output[0]] = window
        self.framed[node.output[0]] = self._for_all_frames(node, source)

    def keep_newest(self, names: Iterable[str]) -> None:
        """Give these old tensors the values that they have in the last of the frames."""
        for name in names:
            if name in self.framed and name not in self._kept:
                shape, axis = self.shapes[name], self._windows.get(name)
                count = 1 if axis is None else shape[axis]
                newest = self.node("Slice", self.framed[name], [-count], [_END], [-1])
                newest = newest if axis is None else self.frames_at(newest, shape, axis)
                self.replace(self.node("Reshape", newest, shape), name)
                self._kept.add(name)

    def frames_last(self, x: str, shape: Sequence[int], axis: int) -> str:
        """Move the frames from `axis` to a new last axis. `shape` gives the other lengths."""
        before, after = shape[:axis], shape[axis + 1 :]
        x = self.node("Reshape", x, [math.prod(before), -1, math.prod(after)])
        x = self.node("Transpose", x, perm=[0, 2, 1])
        return self.node("Reshape", x, [*before, 1, *after, -1])

    def frames_at(self, x: str, shape: Sequence[int], axis: int) -> str:
        """The inverse of `frames_last`."""
        before, after = shape[:axis], shape[axis + 1 :]
        x = self.node("Reshape", x, [math.prod(before), math.prod(after), -1])
        x = self.node("Transpose", x, perm=[0, 2, 1])
        return self.node("Reshape", x, [*before, -1, *after])

    def _updates_state(self, node: NodeProto, source: str) -> bool:
        if node.op_type == "Slice" and source in self._windows:  # it drops the oldest frame
            return self.constants[node.input[1]].item() > 0
        return node.op_type == "ScatterND"

    def _for_all_frames(self, node: NodeProto, source: str) -> str:
        """The framed form of the node's first output."""
        attributes, x, window = attributes_of(node), self.framed[source], self._windows.get(source)
        inputs: list[Any] = [self.framed.get(name, name) for name in node.input]
        before, after = self.shapes[source], self.shapes[node.output[0]]
        rank = len(before)
        match node.op_type:
            case "Concat" if node.input[0] not in self.framed:  # earlier frames, from a state
                self._windows[node.output[0]] = axis = attributes["axis"] % rank
                inputs[0], attributes["axis"] = self.frames_last(inputs[0], before, axis), rank
            case "Slice" if window is not None:  # the output for the newest frame
                inputs = [x, [before[window] - 1], [_END], [rank]]
            case "Pad":
                pads = np.pad(self.constants[node.input[1]].reshape(2, rank), [(0, 0), (0, 1)])
                if window is not None:
                    pads[:, [window, rank]] = pads[:, [rank, window]]
                inputs[1] = pads.ravel()
            case "Transpose" if not _keeps_order(attributes["perm"], before):
                attributes["perm"] = [*attributes["perm"], rank]
            case "Transpose" | "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten":
                return self.node("Reshape", x, [*after, -1])
            case "Conv" | "ConvTranspose":
                return self._convolution(node)
            case "GRU" | "LSTM":
                return self._along_time(node) if before[0] == 1 else self._along_frequency(node)
            case "ReduceMean":
                return self._mean(node)
            case "MatMul" if node.input[1] in self.constants:
                inputs = [self.constants[node.input[1]].T, x]
            case "MatMul" | "Softmax" | "LayerNormalization":
                return self._with_frames_first(node)
            case kind if kind in _BROADCASTING:
                for at, name in enumerate(node.input):
                    if name not in self.framed:
                        inputs[at] = self.node("Reshape", name, [*self.shapes[name], 1])
            case kind:  # only an axis that is counted from the end needs a change
                for key in attributes.keys() & {"axis", "axes"}:
                    attributes[key] = np.mod(attributes[key], rank).tolist()
                at = 3 if kind == "Slice" else 1 if kind.startswith("Reduce") else len(inputs)
                inputs[at : at + 1] = (self.constants[axes] % rank for axes in inputs[at : at + 1])
        result = self.node(node.op_type, *inputs, **attributes)
        for name in node.output[1:]:
            self.nodes[-1].output.append(self.framed.setdefault(name, f"{name}/framed"))
        return result

    def _convolution(self, node: NodeProto) -> str:
        """The frames take the place of the axis of time. If there is none, they are a new axis."""
        (source, name, *bias), attributes = node.input, attributes_of(node)
        kernel, shape = self.constants[name], self.shapes[source]
        rank, time = len(shape), self._windows.get(source, [*shape, 1].index(1, 2))
        order = [*(axis for axis in range(2, rank) if axis != time), time]
        for key, usual in {"strides": 1, "dilations": 1, "output_padding": 0, "pads": 0}.items():
            if key in attributes:
                rows = np.reshape(attributes[key], (-1, rank - 2)).tolist()
                attributes[key] = [[*row, usual][axis - 2] for row in rows for axis in order]
        attributes.pop("kernel_shape", None)
        kernel = kernel[..., None] if time == rank else np.moveaxis(kernel, time, -1)
        x = self.node("Reshape", self.framed[source], [*shape[:time], *shape[time + 1 :], -1])
        x = self.node(node.op_type, x, kernel, *bias, **attributes)
        after = [1 if axis == time else n for axis, n in enumerate(self.shapes[node.output[0]])]
        return self.node("Reshape", x, [*after, -1])

    def _along_time(self, node: NodeProto) -> str:
        """A recurrent layer takes a step for each frame. Its other outputs are still the states."""
        (source, *others), (result, *states) = node.input, node.output
        x = self.frames_at(self.framed[source], self.shapes[source], 0)
        x = self.node(node.op_type, x, *others, **attributes_of(node))
        self.nodes[-1].output.extend(states)
        return self.frames_last(x, self.shapes[result], 0)

    def _along_frequency(self, node: NodeProto) -> str:
        """A recurrent layer that starts from zeros in each frame. The frames are its batch."""
        (source, *weights), attributes = node.input[:4], attributes_of(node)
        x, shape = self.framed[source], self.shapes[source]
        if attributes.get("linear_before_reset") and current_device() == "cpu":
            return gru_as_loop(self, x, shape[0], *(self.constants[name] for name in weights))
        x = self.node(node.op_type, self.frames_at(x, shape, 1), *weights, **attributes)
        return self.frames_last(x, self.shapes[node.output[0]], 2)

    def _mean(self, node: NodeProto) -> str:
        """Over adjacent axes, as a matrix product. That is several times as fast as ReduceMean."""
        source, shape = node.input[0], self.shapes[node.input[0]]
        axes = attributes_of(node).get("axes") or self.constants[node.input[1]]
        outer, count = math.prod(shape[: min(axes)]), math.prod(shape[axis] for axis in axes)
        x = self.node("Reshape", self.framed[source], [outer, count, -1])
        x = self.node("MatMul", np.full((1, count), 1 / count, np.float32), x)
        return self.node("Reshape", x, [*self.shapes[node.output[0]], -1])

    def _with_frames_first(self, node: NodeProto) -> str:
        """For an operator that works on the last axes, as those of attention do."""
        shape, attributes = self.shapes[node.output[0]], attributes_of(node)
        if attributes.get("axis", -1) >= 0:
            attributes["axis"] += 1
        first = self._frames_first
        for name in (x for x in node.input if x in self.framed and x not in first):
            first[name] = self.frames_at(self.framed[name], [1, *self.shapes[name]], 0)
        x = self.node(node.op_type, *(first.get(name, name) for name in node.input), **attributes)
        first[node.output[0]] = x
        return self.node("Reshape", self.frames_last(x, [1, *shape], 0), [*shape, -1])


def _keeps_order(perm: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a transposition moves only axes of length 1."""
    long_axes = [axis for axis in perm if shape[axis] > 1]
    return long_axes == sorted(long_axes)
