"""Small streaming graphs, unrolled, against ONNX Runtime's run of them one frame at a time."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from dsense.dsp.onnx_graph import open_session
from dsense.enhancers.networks.frames import run_frames
from dsense.enhancers.networks.unrolling import unroll
from dsense.tasks.devices import on_device

UNCHANGED = "next = Identity(state)"
ALONG_FREQUENCY = """
    steps = Reshape(x, by_step); all = {}<hidden_size = 2, {}>(steps, {}); y = Reshape(all, shape)
    next = Identity(state)"""
BODIES = {
    "a causal convolution": """
        both = Concat<axis = 2>(state, x); next = Slice(both, one, three, two)
        y = Conv<pads = [0, 1, 0, 1]>(both, kernel)""",
    "axes counted from the end": f"""
        a, b = Split<axis = -1>(x); c = Concat<axis = -1>(b, a); m = ReduceMax<axes = [-1]>(c)
        n = ReduceMean<axes = [-3]>(c); d = Sub(c, m); y = Mul(d, n); {UNCHANGED}""",
    "attention": f"""
        q = Transpose<perm = [0, 2, 1, 3]>(x); k = Transpose<perm = [0, 2, 3, 1]>(x)
        s = MatMul(q, k); p = Softmax<axis = 3>(s); v = MatMul(p, q)
        n = LayerNormalization(v, bins); y = Transpose<perm = [0, 2, 1, 3]>(n); {UNCHANGED}""",
    "a state made of the newest frame": "y = Add(x, bins); next = Concat<axis = 2>(y, x)",
    "a GRU along frequency": ALONG_FREQUENCY.format("GRU", "linear_before_reset = 1", "w, r, b6"),
    "a GRU of the other kind": ALONG_FREQUENCY.format("GRU", "linear_before_reset = 0", "w, r, b6"),
    "a GRU in both directions": ALONG_FREQUENCY.format(
        "GRU", 'linear_before_reset = 1, direction = "bidirectional"', "w2, r2, b12"
    ).replace("by_step", "by_pair"),
}


def streaming(body):
    ends = "(float[1, 2, 1, 6] {}, float[1, 2, 2, 6] {})".format
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g {ends("x", "state")} => {ends("y", "next")}'
        f"{{ {body.replace(';', ' ')} }}"
    )
    rng = np.random.default_rng(0)
    shapes = {"kernel": (2, 2, 3, 3), "bins": 6, "w": (1, 6, 2), "r": (1, 6, 2), "b6": (1, 12)}
    shapes |= {"w2": (2, 6, 4), "r2": (2, 6, 2), "b12": (2, 12)}
    values = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    values |= {"one": [1], "two": [2], "three": [3], "shape": [1, 2, 1, 6]}
    values |= {"by_step": [6, 1, 2], "by_pair": [3, 1, 4]}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(values[x]), x) for x in values)
    return model


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", BODIES)
def test_many_frames_a_call_equal_one_at_a_time(name, device):
    """The graph that is made for a GPU also runs on the CPU here."""
    model, frames = streaming(BODIES[name]), np.random.default_rng(1).normal(size=(1, 2, 20, 6))
    with on_device(device):
        unrolled = unroll(model, 2)
    expected = run_frames(open_session(model), 2, 1, 1, frames)
    ours = run_frames(open_session(unrolled), 2, 7, 1, frames)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
