"""What all our uses of ONNX Runtime share."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto


def open_session(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask has the other cores
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def in_onnx_gate_order(weights: NDArray) -> NDArray:
    """Reorder an LSTM's (direction, 4 * unit, ...) from the order of Keras and PyTorch."""
    entry, forget, cell, output = np.split(weights, 4, axis=1)
    return np.concatenate([entry, output, forget, cell], axis=1)
