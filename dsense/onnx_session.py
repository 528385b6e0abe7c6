"""Opening a graph in ONNX Runtime."""

from typing import Any

import onnxruntime
from onnx import ModelProto


def open_session(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask has the other cores
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
