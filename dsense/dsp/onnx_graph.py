"""Building ONNX graphs and running them. onnx is slow to import, so import this module late."""

import itertools
import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from dsense.errors import DeviceError
from dsense.tasks.devices import current_device

_IR_VERSION = 8  # ONNX Runtime refuses a format newer than itself
_SERIALS = itertools.count()  # names are unique over all graphs, since one can be built on another
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # by default it times them all, for each new length
    "arena_extend_strategy": "kSameAsRequested",  # other workers and PyTorch need memory too
    "use_tf32": "0",  # so that the output is the CPU's, but for rounding
}
_INSTALL = 'pip install "onnxruntime-gpu[cuda,cudnn]"'


class Graph:
    """Builds an ONNX graph node by node. A tensor is represented by its name."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, NDArray] = {}

    def node(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add an operator and return its output. An input is a tensor's name or a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"node{next(_SERIALS)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: ArrayLike) -> str:
        """Add a constant tensor and return its name."""
        name = f"constant{next(_SERIALS)}"
        self.constants[name] = np.asarray(value)
        return name

    def model(
        self, inputs: Iterable[ValueInfoProto], outputs: Iterable[ValueInfoProto], opset: int
    ) -> ModelProto:
        """Return the model, leaving out the nodes and constants that no output needs."""
        outputs = list(outputs)
        needed, nodes = {each.name for each in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        tensors = [numpy_helper.from_array(v, k) for k, v in self.constants.items() if k in needed]
        graph = helper.make_graph(nodes[::-1], "dsense", list(inputs), outputs, tensors)
        opsets = [helper.make_opsetid("", opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def floats(name: str, shape: Iterable[int] = ()) -> ValueInfoProto:
    """Declare a float32 input or output. A size of 0 may vary; with no shape, any shape fits."""
    sizes = [size or None for size in shape]
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes or None)


def open_session(model: ModelProto) -> Any:
    """Return an ONNX Runtime session that runs `model` on the current device, with one thread."""
    # The official builds send telemetry to Microsoft, unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Dask has the other cores
    options.log_severity_level = 4  # it also raises the errors that it would print
    if current_device() == "cpu":
        return onnxruntime.InferenceSession(model.SerializeToString(), options, [_CPU])
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceError(
            f"--device cuda: this ONNX Runtime is for the CPU only. "
            f"Uninstall onnxruntime, and then run: {_INSTALL}."
        )
    with redirect_stdout(sys.stderr):  # it prints its problems, and they must not spoil --json
        onnxruntime.preload_dlls()
        providers = [(_CUDA, _CUDA_OPTIONS), _CPU]
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    # After a failure, now or in a later call, it would go on with the CPU alone.
    session.disable_fallback()
    if _CUDA not in session.get_providers():
        raise DeviceError(
            f"--device cuda: ONNX Runtime could not start CUDA. Check with nvidia-smi that there "
            f"is a GPU with free memory, and add any missing library with: {_INSTALL}."
        )
    return session


def try_device() -> None:
    """Raise `DeviceError` unless ONNX Runtime can use the current device."""
    graph = Graph()
    open_session(graph.model([floats("x")], [floats(graph.node("Relu", "x"))], opset=17))


def in_onnx_gate_order(weights: NDArray) -> NDArray:
    """Reorder an LSTM's (direction, 4 * unit, ...) weights from the order of Keras and PyTorch."""
    entry, forget, cell, output = np.split(weights, 4, axis=1)
    return np.concatenate([entry, output, forget, cell], axis=1)
