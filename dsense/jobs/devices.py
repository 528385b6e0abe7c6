"""Checking, before any work, that the workers can use the GPUs that were asked for."""

from dsense.cluster.cluster import Cluster
from dsense.pipeline import Pipeline
from dsense.stackers.fusion import Fusion
from dsense.tasks.devices import torch_device


def check_device(cluster: Cluster, *trained: Pipeline) -> None:
    """For a job that runs a model. `trained` are the pipelines that it will also train."""
    needs_torch = any(isinstance(each.stacker, Fusion) for each in trained)
    cluster.require_device(_try_onnx_runtime, *[torch_device] * needs_torch)


def _try_onnx_runtime() -> None:
    from dsense.dsp.onnx_graph import try_device  # slow to import

    try_device()
