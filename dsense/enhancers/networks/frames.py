"""Running an ONNX graph over many frames, with its states carried from each call to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

FRAMES_PER_CALL = 400  # more take memory, and are no faster


def run_frames(
    session: Any,
    time_axis: int,
    per_call: int,
    multiple: int,
    frames: NDArray,
    output_shape: Sequence[int] = (),
) -> NDArray:
    """Run a graph over all frames. Its other inputs are states, fed back from its other outputs.

    Each call gets at most `per_call` frames, padded with zeros to a `multiple`. Each call's output
    is given the `output_shape`, if there is one, which has -1 on the time axis.
    """
    audio, *others = inputs = session.get_inputs()
    names, states = [x.name for x in inputs], [np.zeros(x.shape, dtype_of(x)) for x in others]
    n_frames, outputs = frames.shape[time_axis], []
    padding = [(0, -n_frames % multiple * (axis == time_axis)) for axis in range(frames.ndim)]
    padded = np.pad(frames.astype(dtype_of(audio), copy=False), padding)
    for run in np.split(padded, range(per_call, n_frames, per_call), time_axis):
        output, *states = session.run(None, dict(zip(names, [run, *states], strict=True)))
        outputs.append(output.reshape(output_shape or output.shape))
    return np.split(np.concatenate(outputs, time_axis), [n_frames], time_axis)[0]


def dtype_of(tensor: Any) -> np.dtype:
    """Return the type of a session's input, which ONNX Runtime gives as "tensor(float)"."""
    name = tensor.type.removeprefix("tensor(").removesuffix(")").upper()
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))
