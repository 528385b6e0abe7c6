import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from dsense.dsp.onnx_graph import Graph, floats

USE = """
from dsense.dsp.onnx_graph import Graph, floats, open_session
graph = Graph()
result = graph.node("Relu", "x")
open_session(graph.model([floats("x")], [floats(result)], opset=17)).run(None, {"x": [1.0]})
"""


def test_onnx_itself_accepts_a_graph_and_finds_nothing_unused_in_it():
    graph, x = Graph(), np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
    graph.node("Add", "x", np.float32(1))
    leaky = graph.node("LeakyRelu", graph.node("Transpose", "x", perm=[1, 0]), alpha=0.5)
    padded = graph.node("Pad", leaky, [1, 0, 0, 0], mode="edge")
    result = graph.node("Concat", padded, np.float32([[7, 8]]), axis=0)
    model = graph.model([floats("x", [0, 3])], [floats(result, [5, 0])], opset=17)
    onnx.checker.check_model(model, full_check=True)
    assert (len(model.graph.node), len(model.graph.initializer)) == (4, 2)
    [found] = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(found, [[1, -2], [1, -2], [-1, 5], [3, -3], [7, 8]])


@pytest.mark.slow
def test_a_session_keeps_no_telemetry(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, "-c", USE], env=environment | {"HOME": tmp_path}, check=True)
    assert not list(tmp_path.iterdir())
