"""What all our uses of ONNX Runtime share."""

import itertools
import os
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _messages() -> Any:
    """onnx's Protobuf classes alone. Importing the package brings ml_dtypes, which takes as long
    as enhancing two minutes of audio."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    assert spec and spec.loader, "onnx is a dependency"
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    import onnx as proto
else:
    proto = _messages()

_IR_VERSION = 8  # ONNX Runtime refuses a format newer than itself
_SERIALS = itertools.count()  # shared, since one graph is made of another


class Graph:
    """A graph in the making. Tensors are names."""

    def __init__(self) -> None:
        self.nodes: list[proto.NodeProto] = []
        self.constants: dict[str, NDArray] = {}

    def node(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        node = proto.NodeProto(op_type=kind, input=names, output=[f"node{next(_SERIALS)}"])
        node.attribute.extend(itertools.starmap(_attribute, attributes.items()))
        self.nodes.append(node)
        return node.output[0]

    def constant(self, value: ArrayLike) -> str:
        name = f"constant{next(_SERIALS)}"
        self.constants[name] = np.asarray(value)
        return name

    def model(
        self,
        inputs: Iterable[proto.ValueInfoProto],
        outputs: Iterable[proto.ValueInfoProto],
        opset: int,
    ) -> proto.ModelProto:
        """Without what the outputs do not need."""
        graph = proto.GraphProto(name="dsense", input=inputs, output=outputs)
        needed, nodes = {each.name for each in graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph.node.extend(nodes[::-1])
        graph.initializer.extend(_tensor(k, v) for k, v in self.constants.items() if k in needed)
        opsets = [proto.OperatorSetIdProto(version=opset)]
        return proto.ModelProto(graph=graph, opset_import=opsets, ir_version=_IR_VERSION)


def floats(name: str, shape: Iterable[int] = ()) -> proto.ValueInfoProto:
    """A graph's input or output. A size of 0 varies, and no shape means any."""
    end = proto.ValueInfoProto(name=name)
    end.type.tensor_type.elem_type = proto.TensorProto.FLOAT
    for size in shape:
        end.type.tensor_type.shape.dim.add(dim_value=size or None)
    return end


def open_session(model: proto.ModelProto) -> Any:
    # Its makers' builds report to Microsoft, unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Dask has the other cores
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def in_onnx_gate_order(weights: NDArray) -> NDArray:
    """Reorder an LSTM's (direction, 4 * unit, ...) from the order of Keras and PyTorch."""
    entry, forget, cell, output = np.split(weights, 4, axis=1)
    return np.concatenate([entry, output, forget, cell], axis=1)


def _attribute(name: str, value: float | str | bytes | list[int]) -> proto.AttributeProto:
    match value:
        case int():
            return proto.AttributeProto(name=name, type="INT", i=value)
        case float():
            return proto.AttributeProto(name=name, type="FLOAT", f=value)
        case str():
            return _attribute(name, value.encode())
        case bytes():
            return proto.AttributeProto(name=name, type="STRING", s=value)
    return proto.AttributeProto(name=name, type="INTS", ints=value)


def _tensor(name: str, array: NDArray) -> proto.TensorProto:
    kind = proto.TensorProto.DataType.Value(array.dtype.name.upper().replace("FLOAT32", "FLOAT"))
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return proto.TensorProto(name=name, dims=array.shape, data_type=kind, raw_data=content)
