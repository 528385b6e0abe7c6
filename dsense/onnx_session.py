"""What all our uses of ONNX Runtime share."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_SERIALS = itertools.count()  # shared, since one graph is made of another


class Graph:
    """A graph in the making. Tensors are names."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, NDArray] = {}

    def node(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"node{next(_SERIALS)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        name = f"constant{next(_SERIALS)}"
        self.constants[name] = np.asarray(value)
        return name

    def model(
        self, inputs: Iterable[ValueInfoProto], outputs: Iterable[ValueInfoProto], opset: int
    ) -> ModelProto:
        """Without what the outputs do not need."""
        outputs = list(outputs)
        needed, nodes = {each.name for each in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [
            numpy_helper.from_array(value, name)
            for name, value in self.constants.items()
            if name in needed
        ]
        graph = helper.make_graph(nodes[::-1], "dsense", list(inputs), outputs, constants)
        # Left to itself, onnx writes its newest format, which ONNX Runtime may not yet read.
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def floats(name: str, shape: list[int | str] | None = None) -> ValueInfoProto:
    """A graph's input or output."""
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def open_session(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Dask has the other cores
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def in_onnx_gate_order(weights: NDArray) -> NDArray:
    """Reorder an LSTM's (direction, 4 * unit, ...) from the order of Keras and PyTorch."""
    entry, forget, cell, output = np.split(weights, 4, axis=1)
    return np.concatenate([entry, output, forget, cell], axis=1)
