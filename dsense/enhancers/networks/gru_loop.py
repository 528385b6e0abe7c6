"""A GRU along frequency, as a loop whose steps each work on all the frames at once.

On the CPU, ONNX Runtime's own GRU computes the gates of one sequence at a time. That is slow for a
few units.
"""

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto

from dsense.dsp.onnx_graph import Graph, floats


def gru_as_loop(
    graph: Graph, x: str, n_steps: int, entry: NDArray, recurrent: NDArray, bias: NDArray
) -> str:
    """Map (step, 1, feature, frame) to (step, direction, 1, unit, frame), starting from zeros.

    The weights are those of an ONNX GRU with `linear_before_reset`. Both directions share one loop.
    """
    n_directions, _, n_units = recurrent.shape

    def backwards(steps: str) -> str:
        return graph.node("Slice", steps, [-1], [-n_steps - 1], [0], [-1])

    x = graph.node("Reshape", x, [n_steps, entry.shape[-1], -1])
    if n_directions == 2:
        x = graph.node("Concat", x, backwards(x), axis=1)
    biases = [each.ravel() for each in np.split(bias, 6, axis=1)]
    # The reset gate multiplies the last recurrent bias. The other two join the input's.
    entry_biases = biases[0] + biases[3], biases[1] + biases[4], biases[2]
    gates = [
        graph.node("Conv", x, matrix[..., None], offsets)
        for matrix, offsets in zip(_by_gate(entry), entry_biases, strict=True)
    ]
    shape = graph.node("Slice", graph.node("Shape", gates[0]), [1], [3])
    step = _step(_by_gate(recurrent), biases[5])
    graph.node("Scan", graph.node("ConstantOfShape", shape), *gates, body=step, num_scan_inputs=3)
    graph.nodes[-1].output.append(states := f"{x}/states")
    if n_directions == 2:
        first, second = (graph.node("Slice", states, [k], [k + n_units], [1]) for k in (0, n_units))
        states = graph.node("Concat", first, backwards(second), axis=1)
    return graph.node("Reshape", states, [n_steps, n_directions, 1, n_units, -1])


def _by_gate(weights: NDArray) -> NDArray:
    """Map (direction, gate * unit, input) to a block-diagonal matrix for each of the 3 gates."""
    n_directions, _, n_inputs = weights.shape
    gates, eye = weights.reshape(n_directions, 3, -1, n_inputs), np.eye(n_directions, dtype="f")
    return np.einsum("dgui,de->gduei", gates, eye).reshape(3, -1, n_directions * n_inputs)


def _step(recurrent: NDArray, bias: NDArray) -> GraphProto:
    """From the (unit, frame) state and the input's part of each gate, to the next state, twice."""
    step, (update, reset, candidate) = Graph(), recurrent
    kept = step.node("Sigmoid", step.node("Gemm", update, "state", "update"))
    recalled = step.node("Sigmoid", step.node("Gemm", reset, "state", "reset"))
    memory = step.node("Mul", recalled, step.node("Gemm", candidate, "state", bias[:, None]))
    new = step.node("Tanh", step.node("Add", "candidate", memory))
    state = step.node("Add", new, step.node("Mul", kept, step.node("Sub", "state", new)))
    inputs = [floats(name, [len(bias), 0]) for name in ("state", "update", "reset", "candidate")]
    outputs = [floats(name, [len(bias), 0]) for name in (state, step.node("Identity", state))]
    return step.model(inputs, outputs, opset=11).graph
